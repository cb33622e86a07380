"""Joint moves for finite variables that are tied to each other."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.colouring import Lattice
from gibbsdsl.analysis.factors import Factors, TooWide
from gibbsdsl.analysis.ordering import eliminate, neighbours
from gibbsdsl.analysis.structure import Structure, block_terms, whole
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.planning.plan import Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.clusters import ferromagnet
from gibbsdsl.updates.elimination import Elimination

_CONSTANT_ENTRIES = 2**22
_MOVING_ENTRIES = 2**14
"""Tables that are summed in every sweep may have this many entries, or a few for each term."""
_MOVING_WIDE_VALUES = 2**18
"""A term of many sites has a table far larger than itself, which only a constant one repays."""
_MOST_SITES = 2**17
_MOST_TANGLED = 2048
_MOST_CLUSTERED = 2**22
_MOST_BLOCKS = 8
_TIED = 3.0
"""An interaction of this size makes some states of its sites about e^-6 as likely as others."""
_CRITICAL = 1.05
_FRUSTRATED = 1.5


class Joint(NamedTuple):
    steps: list[Step]
    complete: bool = False
    """Whether the steps draw every site, so that no other update is needed."""
    glassy: bool = False
    """Whether separate modes are likely to remain."""


def exact_draw(graph: Graph, latents: tuple[Latent, ...], reason: str) -> Step:
    """Raises `TooWide` if the tables would be too large."""
    block = Block(latents, 0)
    if block.site_size > _MOST_SITES:
        raise TooWide
    return _eliminated(graph, Factors(block, block_terms(graph, block)), _CONSTANT_ENTRIES, reason)


def _eliminated(graph: Graph, factors: Factors, entries: float, reason: str) -> Step:
    order = eliminate(neighbours(factors), factors.counts, entries / len(factors.counts))
    update = Elimination(factors, order, entries)
    return Step(whole(graph, factors.block.latents), update, f"{reason}; treewidth {update.width}")


def joint_moves(graph: Graph, structures: Mapping[Latent, Structure]) -> Joint:
    """For a group of finite variables that share terms."""
    block = Block(tuple(structures), 0)
    sheet = any(map(_is_sheet, structures.values()))
    narrow = block.site_size <= _MOST_SITES and not sheet
    if not narrow and (
        block.site_size > _MOST_CLUSTERED or not all(map(_may_order, structures.values()))
    ):
        return Joint([])
    try:
        factors = Factors(block, block_terms(graph, block))
    except TooWide:
        return Joint([])
    wide = (math.prod(p.radices) * p.node.size for p in factors.probes if p.scopes.shape[1] > 4)
    if not factors.constant and sum(wide) > _MOVING_WIDE_VALUES:
        return Joint([])
    pulls = [np.tanh(sizes) for sizes in factors.interactions] if factors.constant else []
    if factors.constant and _by_site(factors, pulls).max() < 0.8:
        return Joint([])
    edges = sum(len(p.rows) * (p.scopes.shape[1] - 1) for p in factors.probes)
    if narrow and (block.site_size <= _MOST_TANGLED or edges <= 3 * block.site_size):
        entries = _CONSTANT_ENTRIES if factors.constant else _MOVING_ENTRIES + 4 * factors.cost
        with suppress(TooWide):
            return Joint([_eliminated(graph, factors, entries, "its sites are tied")], True)
    if not factors.constant:
        return Joint(_tied_blocks(graph, factors))
    pull, squares = _by_site(factors, pulls), _by_site(factors, [p * p for p in pulls])
    # How many further sites one site sways, on a tree of these degrees.
    branching = (pull**2 - squares).sum() / pull.sum()
    if branching > _CRITICAL and _weak_fields(factors) and (update := ferromagnet(factors)):
        reason = "a ferromagnet that is near its critical coupling, or past it"
        return Joint([Step(whole(graph, block.latents), update, reason)])
    soft = max(sizes.max() for sizes in factors.interactions) < 1e3
    # Priors are not tempered, so a network of them alone would gain nothing.
    heated = any(
        f.origin.kind != "variable" and f.terms.node.reads(block.leaves) for f in graph.factors
    )
    glassy = soft and heated and branching > _FRUSTRATED and _weak_fields(factors)
    return Joint([] if glassy else _tied_blocks(graph, factors), glassy=glassy)


def _is_sheet(structure: Structure) -> bool:
    """Whether this is a lattice that is wide in two coupled directions."""
    if not isinstance(structure.colouring, Lattice):
        return False
    axes = zip(structure.block.shape, structure.colouring.periods, strict=True)
    return sum(length >= 16 and period > 1 for length, period in axes) > 1


def _may_order(structure: Structure) -> bool:
    """Whether bounds alone leave room for strong couplings and weak fields. This saves tables."""
    pull = field = 0.0
    for term in structure.terms:
        low, high = bounds(term.node)
        share = math.prod(term.shape) / structure.block.size
        if not term.node.inputs <= set(structure.block.leaves):
            return False
        if term.single:
            field += (high - low) * share
        else:
            pull += 2 * share * math.tanh((high - low) / 2)
    return pull > _CRITICAL and not field > 1


def _by_site(factors: Factors, by_row: list[np.ndarray]) -> np.ndarray:
    sums = np.zeros(len(factors.counts) + 1)
    for probe, values in zip(factors.probes, by_row, strict=True):
        np.add.at(sums, probe.scopes, values[:, None])
    return sums[:-1]


def _weak_fields(factors: Factors) -> bool:
    """Whether most sites are left to their neighbours. Strong fields pin a model to one mode."""
    ranges = [
        np.ptp(table, axis=0) * ((probe.scopes >= 0).sum(1) == 1)
        for probe, table in zip(factors.probes, factors.known_tables, strict=True)
    ]
    return bool(np.median(_by_site(factors, ranges)) <= 1.5)


def _tied_blocks(graph: Graph, factors: Factors) -> list[Step]:
    """Overlapping blocks of low treewidth, which keep tied sites together where they can."""
    if len(factors.counts) > _MOST_TANGLED:
        return []
    ties = neighbours(factors, [sizes > _TIED for sizes in factors.interactions])
    groups, links = connected_components(ties, directed=False)[1], neighbours(factors)
    waiting, steps = np.diff(ties.indptr) > 0, list[Step]()
    visits = np.zeros(len(groups))
    largest = max(64, factors.counts.max() ** 2)
    while waiting.any() and len(steps) < _MOST_BLOCKS:
        # Groups that are still waiting go one after another, so that the last ones stay whole.
        priority = np.where(waiting, 1 + groups - visits / 4, 0)
        order = eliminate(links, factors.counts, largest, priority)
        held = ~np.isin(np.arange(len(groups)), list(order))
        try:
            update = Elimination(
                Factors(factors.block, factors.terms, held), order, _CONSTANT_ENTRIES
            )
        except TooWide:
            break
        reason = f"{len(order)} of its sites, with those tied by zeros or near-zeros together"
        steps.append(Step(whole(graph, factors.block.latents), update, reason))
        waiting &= np.isin(groups, groups[held])
        visits += ~held
    return steps
