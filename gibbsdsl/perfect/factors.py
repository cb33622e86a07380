"""A finite model as one table for each set of sites that a term reads together.

Which sites an element reads comes from the term graph. Its table is then complete, not a sample,
so what is read off the tables, such as monotonicity, is proved.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy import sparse

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.colouring import colour_sites
from gibbsdsl.analysis.factors import FORBIDDEN, Factors, Probe, TooWide
from gibbsdsl.analysis.structure import block_terms
from gibbsdsl.engine.programs import Program
from gibbsdsl.errors import ModelError
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.tracing.graph import Graph

MOST_ENTRIES = 2**26
"""The most numbers in the tables, counting each once for each site that it reads."""
_MOST_WORK = 2**29


class Tables(NamedTuple):
    """Factors that read equally many sites."""

    sites: np.ndarray
    """A row for each factor, in increasing order."""
    tables: np.ndarray
    """Its log-density, with an axis for each site. A site with few values repeats its last."""


@dataclass(frozen=True)
class FactorGraph:
    sizes: np.ndarray
    """How many values each site has. The sites are the elements of all latents, end to end."""
    fields: np.ndarray
    """For each site and value, the terms that read no other site."""
    factors: list[Tables]
    colours: np.ndarray


def finite_factors(graph: Graph) -> Factors:
    block = Block(tuple(graph.latents), 0)
    try:
        factors = Factors(block, block_terms(graph, block), most=_MOST_WORK)
    except TooWide:
        raise _too_large() from None
    values = float(factors.counts.max())
    arities = [(probe.scopes >= 0).sum(1) for probe in factors.probes]
    entries = len(factors.counts) * values + sum((own * values**own).sum() for own in arities)
    if max(entries, sum(probe.size for probe in factors.probes) / 4) > MOST_ENTRIES:
        raise _too_large()
    return factors


def scope_at(factors: Factors, values: Sequence[Array]) -> Scope:
    return Scope(dict(zip(factors.block.leaves, values, strict=True)))


def tabulated(factors: Factors, device: Any) -> FactorGraph:
    sizes, by_arity = factors.counts, defaultdict(list)
    probed = Program(lambda: factors.tables(partial(scope_at, factors), None), device)()
    for probe, table in zip(factors.probes, probed, strict=True):
        for own in _by_site(probe, np.asarray(table), sizes):
            by_arity[own.sites.shape[1]].append(own)
    merged = {arity: _merged(by_arity[arity]) for arity in sorted(by_arity)}
    fields = np.where(np.arange(sizes.max()) < sizes[:, None], 0.0, -np.inf)
    if single := merged.pop(1, None):
        fields[single.sites[:, 0]] += single.tables
    groups = list(merged.values())
    return FactorGraph(sizes, fields, groups, _coloured(groups, len(sizes)))


def _by_site(probe: Probe, table: np.ndarray, sizes: np.ndarray) -> Iterator[Tables]:
    """From a probe's values by combination of colours to an axis for each site."""
    arities, codes = (probe.scopes >= 0).sum(1), np.arange(sizes.max())
    for arity in np.unique(arities).tolist():
        rows = np.flatnonzero(arities == arity)
        order = np.argsort(probe.scopes[rows, :arity])
        sites, places = (own[rows[:, None], order] for own in (probe.scopes, probe.places))
        combinations = np.zeros((len(rows), 1), int)
        for site, place in zip(sites.T[..., None], places.T[..., None], strict=True):
            digits = np.minimum(codes, sizes[site] - 1) * place
            combinations = (combinations[..., None] + digits[:, None]).reshape(len(rows), -1)
        logs = table[combinations, rows[:, None]].reshape(-1, *[len(codes)] * arity)
        yield Tables(sites, np.where(logs > FORBIDDEN, logs, -np.inf))


def _merged(parts: Sequence[Tables]) -> Tables:
    """One factor for each set of sites, since a sum is bounded more tightly than its parts."""
    sites, tables = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort(sites.T[::-1])
    sites = sites[order]
    firsts = np.flatnonzero(np.append(True, (sites[1:] != sites[:-1]).any(1)))
    flat = tables[order].reshape(len(sites), math.prod(tables.shape[1:]))
    summed = flat if len(firsts) == len(sites) else np.add.reduceat(flat, firsts)
    return Tables(sites[firsts], summed.reshape(-1, *tables.shape[1:]))


def _coloured(groups: Sequence[Tables], count: int) -> np.ndarray:
    if not groups:
        return np.zeros(count, int)
    sites = np.concatenate([own.sites.ravel() for own in groups])
    widths = np.concatenate([[0], *(np.full(*own.sites.shape) for own in groups)])
    touches = np.ones(len(sites), bool), sites, np.cumsum(widths)
    return colour_sites(sparse.csc_array(touches, (count, len(widths) - 1)))


def _too_large() -> ModelError:
    return ModelError(
        f"gd.perfect_sample lists every value of every term, in at most {MOST_ENTRIES:,} numbers, "
        "and this model needs more. If its widest term reads many elements, write that as a sum of "
        "narrow ones, such as `s[:, None] * s` for `s.sum() ** 2`. Otherwise use gd.sample."
    )
