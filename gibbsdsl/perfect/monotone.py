"""The sandwich of Propp and Wilson (1996): two extreme states, between which all others stay.

If every factor is supermodular in each pair of its sites, raising a neighbour raises a site's
conditional in likelihood ratio, so drawing by the inverse distribution function keeps states in
order. The order of any site's values may be reversed to make that so, as on one side of a bipartite
antiferromagnet.
"""

from __future__ import annotations

from itertools import combinations
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gibbsdsl.perfect.factors import FactorGraph
from gibbsdsl.perfect.schedule import Batch, by_site, links_of, schedule, written


def reversals(model: FactorGraph) -> np.ndarray | None:
    """The sites whose order to reverse so that the model is monotone, if that can be done."""
    count = len(model.sizes)
    ends = [np.zeros((2, 0), int)]
    for sites, tables in model.factors:
        if not np.isfinite(tables).all():
            return None
        rounding = 1e-14 * abs(tables).reshape(len(sites), -1).max(1, keepdims=True)
        for first, second in combinations(range(sites.shape[1]), 2):
            mixed = np.diff(np.diff(tables, axis=1 + first), axis=1 + second)
            mixed = mixed.reshape(len(sites), mixed[0].size)
            # In the double cover, a site's copy stands for it with its order reversed.
            for shift, tied in ((0, mixed > rounding), (count, mixed < -rounding)):
                pairs = sites[tied.any(1)][:, [first, second]].T + np.array([[0], [shift]])
                ends += [pairs, (pairs + count) % (2 * count)]
    rows, columns = np.hstack(ends)
    cover = sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), (2 * count,) * 2)
    own, copy = connected_components(cover, directed=False)[1].reshape(2, count)
    return None if (own == copy).any() else own > copy


class Sandwich:
    """A state has axes for the site, the lowest or highest chain, and the draw."""

    name = "monotone"

    def __init__(self, model: FactorGraph, reversed_sites: np.ndarray) -> None:
        self._values = model.fields.shape[1]
        # Logits count from that of the first value, which is thus left out.
        groups = [
            links._replace(tables=links.tables[..., 1:] - links.tables[..., :1])
            for links in map(links_of, model.factors)
        ]
        self.batches = schedule(model, model.fields, groups)
        flipped, top = np.append(reversed_sites, False), np.append(model.sizes - 1, 0)
        self._extremes = np.column_stack([top * flipped, top * ~flipped]).astype(np.int32)
        self._flipped = flipped
        self.cost = 2 * self._values * (len(top) + sum(len(links.site) for links in groups))
        self.noise: tuple[int, ...] = self.batches.sites.shape[1:]

    def everything(self, width: int) -> Array:
        return jnp.broadcast_to(self._extremes[..., None], (*self._extremes.shape, width))

    def update(self, state: Array, batch: Batch, uniforms: Array) -> Array:
        """`uniforms` has an axis for the batch's sites, and one for the draws."""
        gains: Any = jnp.zeros((len(batch.sites), *state.shape[1:], self._values - 1))
        for links in batch.links:
            rows, settings = links.tables.shape[:2]
            setting = jnp.arange(rows, dtype=np.int32)[:, None, None]
            for column in links.others.T:
                setting = setting * self._values + state[column]
            gains += by_site(links.tables.reshape(rows * settings, -1)[setting], links, batch)
        flipped = jnp.asarray(self._flipped)[batch.sites, None]
        uniforms, fields = jnp.where(flipped, 1 - uniforms, uniforms)[:, None], batch.fields
        if self._values == 2:
            odds = jnp.exp(gains[..., 0] + (fields[:, 1] - fields[:, 0])[:, None, None])
            return written(state, batch, uniforms * (1 + odds) > 1)
        logits = jnp.pad(gains, [(0, 0)] * 3 + [(1, 0)]) + fields[:, None, None]
        weights = jnp.exp(logits - logits.max(-1, keepdims=True))
        running = jnp.where(weights > 0, jnp.cumsum(weights, -1), 0)
        passed = running > (uniforms * running.max(-1))[..., None]
        return written(state, batch, jnp.argmax(passed, -1))

    def outcome(self, state: Array) -> tuple[Array, Array]:
        return state[:-1, 0].T, (state[:-1, 0] == state[:-1, 1]).all(0)
