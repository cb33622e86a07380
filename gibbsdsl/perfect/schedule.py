"""A sweep as equal batches of sites, no two of which in a batch share a factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gibbsdsl.ir.platforms import fence
from gibbsdsl.perfect.factors import FactorGraph, Tables


class Links(NamedTuple):
    """Factors as one of their sites sees them: a row for each such pair."""

    site: Any
    others: Any
    tables: Any
    """By row, then by any number of further axes."""


class Batch(NamedTuple):
    """In a schedule, each array has a leading axis for the batches."""

    sites: Any
    """Padding names a spare site past the last, which nothing reads."""
    fields: Any
    links: list[Links]
    """Here a link's `site` is a place in `sites`. That of padding is past the last."""


def links_of(factors: Tables) -> Links:
    """The tables have an axis for the values of the other sites together, then the site's own."""
    sites, tables = factors
    places, values = range(sites.shape[1]), tables.shape[-1]
    views = (np.moveaxis(tables, 1 + p, -1).reshape(len(sites), -1, values) for p in places)
    others = [np.delete(sites, place, 1) for place in places]
    return Links(sites.T.ravel(), np.concatenate(others), np.concatenate(list(views)))


def schedule(model: FactorGraph, fields: np.ndarray, groups: Sequence[Links]) -> Batch:
    count, colours = len(model.sizes), model.colours
    weights = 1 + sum((np.bincount(g.site, minlength=count) for g in groups), np.zeros(count, int))
    # Large colours are cut up, so that padding the small ones to their size costs little.
    totals = np.bincount(colours, weights)
    pieces = np.maximum(np.round(totals / max(totals.mean(), weights.max())), 1).astype(int)
    order = np.argsort(colours, kind="stable")
    before = np.empty(count)
    before[order] = np.cumsum(weights[order]) - weights[order]
    share = (before - (np.cumsum(totals) - totals)[colours]) / totals[colours]
    batch = (np.cumsum(pieces) - pieces)[colours] + (share * pieces[colours]).astype(int)
    members = grouped(np.argsort(batch, kind="stable"), batch, pieces.sum())
    sites, place = np.where(members < 0, count, members), np.empty(count + 1, np.int32)
    place[sites] = np.arange(sites.shape[1])
    placed = []
    for site, others, tables in groups:
        rows = grouped(np.lexsort((site, batch[site])), batch[site], len(sites))
        places = np.where(rows < 0, sites.shape[1], place[site[rows]]).astype(np.int32)
        placed.append(Links(places, others[rows].astype(np.int32), tables[rows]))
    return Batch(sites.astype(np.int32), fields[members], placed)


def written(state: Array, batch: Batch, values: Array) -> Array:
    return state.at[batch.sites].set(fence(values.astype(state.dtype)))


def by_site(values: Array, links: Links, batch: Batch) -> Array:
    return jax.ops.segment_sum(values, links.site, len(batch.sites), indices_are_sorted=True)


def grouped(order: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """A row for each label of the items in `order` that have it, padded with -1."""
    sizes = np.bincount(labels, minlength=count)
    table = np.full((count, sizes.max()), -1)
    table[np.arange(sizes.max()) < sizes[:, None]] = order
    return table
