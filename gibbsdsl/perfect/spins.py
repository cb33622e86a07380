"""The quick case: sites with two values, tied in pairs, with about equally many neighbours.

Each site keeps a lower and an upper bound, as two bits. The least log-odds of a site come from the
lower bound of each neighbour that attracts it and the upper bound of each that repels it. In a
monotone model these bounds are the two extreme chains, and otherwise they are a bounding chain.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.platforms import fence
from gibbsdsl.perfect.factors import FactorGraph
from gibbsdsl.perfect.schedule import grouped, links_of, schedule

_MOST_NEIGHBOURS = 12


class Row(NamedTuple):
    """A batch of sites, which are stored side by side from `first`."""

    first: Any
    fields: Any
    neighbours: list[Any]
    couplings: list[Any]


def are_spins(model: FactorGraph) -> bool:
    if model.fields.shape[1] != 2 or len(model.factors) != 1:
        return False
    sites, tables = model.factors[0]
    few = np.bincount(sites.ravel()).max() <= _MOST_NEIGHBOURS
    return sites.shape[1] == 2 and bool(few and np.isfinite(tables).all())


class Spins:
    """A state has axes for the site and the draw. Bit 0 is the lower bound, and bit 1 the upper."""

    def __init__(self, model: FactorGraph, name: str) -> None:
        self.name, count = name, len(model.sizes)
        site, others, tables = links_of(model.factors[0])
        odds = tables[..., 1] - tables[..., 0]
        fields = np.diff(model.fields)[:, 0] + np.bincount(site, odds[:, 0], count)
        sites, fields, _ = schedule(model, fields, [])
        self._places = np.empty(count + 1, np.int32)
        self._places[sites.ravel()] = np.arange(sites.size)
        links = grouped(np.argsort(site, kind="stable"), site, count + 1).T[:, sites]
        couplings = np.where(links < 0, 0, (odds[:, 1] - odds[:, 0])[links])
        first = np.arange(0, sites.size, sites.shape[1])
        self.batches = Row(first, fields, list(self._places[others[links, 0]]), list(couplings))
        self.cost, self._size = links.size + 4 * sites.size, sites.size
        self.noise: tuple[int, ...] = sites.shape[1:]

    def everything(self, width: int) -> Array:
        return jnp.full((self._size, width), 2, np.uint8)

    def update(self, state: Array, row: Row, uniforms: Array) -> Array:
        around = [
            state.at[column].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for column in row.neighbours
        ]
        low = high = row.fields[:, None]
        # The look-ups cannot be vectorised, but apart from them the arithmetic can.
        for bits, coupling in zip(fence(around), row.couplings, strict=True):
            ends = [jnp.where((bits & bit) > 0, coupling[:, None], 0) for bit in (1, 2)]
            low, high = low + jnp.minimum(*ends), high + jnp.maximum(*ends)
        lower, upper = (uniforms * (1 + jnp.exp(odds)) > 1 for odds in (low, high))
        bits = fence(lower.astype(np.uint8) + 2 * upper.astype(np.uint8))
        return lax.dynamic_update_slice_in_dim(state, bits, row.first, 0)

    def outcome(self, state: Array) -> tuple[Array, Array]:
        bits = state[self._places[:-1]]
        return (bits & 1).T.astype(np.int32), (bits != 2).all(0)
