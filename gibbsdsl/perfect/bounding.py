"""A bounding chain (Huber 2004): for each site, a set of values that holds that of every chain.

A site takes the value whose logit plus Gumbel noise is highest, which is an exact Gibbs update.
Given the neighbours' sets, a value x can still win only if every value that would surely outscore
it may be forbidden, and the factors can forbid that many at once: in a colouring, one a neighbour.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.ir.platforms import fence
from gibbsdsl.perfect.factors import FactorGraph
from gibbsdsl.perfect.schedule import Batch, Links, by_site, links_of, schedule, written


class Range(NamedTuple):
    """What each link may add to each of its site's logits, by link, value and draw."""

    most: Array
    least: Array
    """Of the amounts that are finite."""
    forbids: Array
    """Whether it may add -inf."""
    capacity: Array
    """For each link, the most values that it forbids at once."""


class BoundingChain:
    """A state has axes for the site, the value and the draw."""

    name = "bounding chain"

    def __init__(self, model: FactorGraph) -> None:
        groups = [own for links in map(links_of, model.factors) for own in _prepared(links)]
        self.batches = schedule(model, model.fields, groups)
        self._allowed = np.isfinite(
            model.fields[np.arange(len(model.sizes) + 1) % len(model.sizes)]
        )
        values = model.fields.shape[1]
        self.cost = model.fields.size * (4 + values // 8) + 3 * sum(g.tables.size for g in groups)
        self.noise: tuple[int, ...] = (self.batches.sites.shape[1], values)

    def everything(self, width: int) -> Array:
        return jnp.broadcast_to(self._allowed[..., None], (*self._allowed.shape, width))

    def update(self, state: Array, batch: Batch, uniforms: Array) -> Array:
        high = low = batch.fields[..., None] - jnp.log(-jnp.log(uniforms))
        ranges = [(links, _range(links, state)) for links in batch.links]
        for links, own in ranges:
            high, low = (
                high + by_site(own.most, links, batch),
                low + by_site(own.least, links, batch),
            )
        high, low = fence((high, jnp.where(high > -jnp.inf, low, -jnp.inf)))
        at_risk, spare = jnp.zeros(high.shape, np.int32), jnp.zeros(high.shape, np.int32)
        for links, own in ranges:
            best = jnp.where(own.forbids, low[links.site], -jnp.inf).max(1, keepdims=True)
            helps = (best > high[links.site]) * own.capacity[:, None, None].astype(np.int32)
            at_risk += by_site(own.forbids.astype(np.int32), links, batch)
            spare += by_site(helps, links, batch)
        rivals = (low[:, :, None] > high[:, None]).sum(1, dtype=np.int32)
        unbeatable = jnp.where(at_risk > 0, -jnp.inf, low).max(1, keepdims=True)
        return written(state, batch, (high > -jnp.inf) & (unbeatable <= high) & (rivals <= spare))

    def outcome(self, state: Array) -> tuple[Array, Array]:
        return jnp.argmax(state[:-1], 1).T.astype(np.int32), (state[:-1].sum(1) == 1).all(0)


def _prepared(links: Links) -> list[Links]:
    """Links that ask only whether two sites agree keep just a diagonal. Others are centred."""
    tables, (count, settings, values) = links.tables, links.tables.shape
    potts, groups = np.zeros(count, bool), []
    if settings == values > 2:
        apart = tables[:, ~np.eye(values, dtype=bool)]
        potts = (apart == apart[:, :1]).all(1) & np.isfinite(apart[:, 0])
        diagonals = tables[potts].diagonal(0, 1, 2) - apart[potts, :1]
        groups.append(Links(links.site[potts], links.others[potts], diagonals))
    # Adding a function of the other sites changes no conditional, and this one narrows the ranges.
    tables = tables[~potts]
    finite = np.isfinite(tables)
    means = np.where(finite, tables, 0).sum(-1) / np.maximum(finite.sum(-1), 1)
    groups.append(Links(links.site[~potts], links.others[~potts], tables - means[..., None]))
    return [group for group in groups if len(group.site)]


def _range(links: Links, state: Array) -> Range:
    sets = [state[column] for column in links.others.T]
    if links.tables.ndim == 2:
        same, diagonal = sets[0], links.tables[..., None]
        other = same.sum(1, keepdims=True, dtype=np.int32) > same
        forbids = same & (diagonal == -jnp.inf)
        return Range(
            jnp.maximum(jnp.where(same, diagonal, -jnp.inf), jnp.where(other, 0, -jnp.inf)),
            jnp.minimum(
                jnp.where(same & ~forbids, diagonal, jnp.inf), jnp.where(other, 0, jnp.inf)
            ),
            forbids,
            jnp.ones(len(same), np.int32),
        )
    possible = sets[0]
    for own in sets[1:]:
        possible = (possible[:, :, None] & own[:, None]).reshape(len(own), -1, own.shape[-1])
    # No chain is ever in a setting that forbids every value.
    finite = links.tables > -jnp.inf
    feasible = finite.any(-1)
    possible = (possible & feasible[..., None])[:, :, None]
    tables, finite = links.tables[..., None], finite[..., None]
    return Range(
        jnp.where(possible, tables, -jnp.inf).max(1),
        jnp.where(possible & finite, tables, jnp.inf).min(1),
        (possible & ~finite).any(1),
        jnp.where(feasible, (~finite[..., 0]).sum(-1), 0).max(1),
    )
