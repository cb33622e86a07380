"""Colouring a block's sites so that no term reads two of one colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.references import Reference
from gibbsdsl.ir.nodes import Shape

_SMALLEST_LATTICE = 256
_MOST_SUBLATTICES = 16
Residues = tuple[int, ...]


@dataclass(frozen=True)
class Lattice:
    """Colours made of sublattices: the sites with given residues modulo `periods`.

    Periods of one make a single colour of the whole block.
    """

    periods: tuple[int, ...]
    classes: tuple[tuple[Residues, ...], ...]

    @property
    def count(self) -> int:
        return len(self.classes)


@dataclass(frozen=True, eq=False)
class Listed:
    """A colour for each site, in row-major order."""

    colours: np.ndarray

    @property
    def count(self) -> int:
        return int(self.colours.max()) + 1


Colouring = Lattice | Listed


def one_at_a_time(sites: Shape) -> Colouring:
    size = math.prod(sites)
    return Listed(np.arange(size, dtype=np.int32)) if size > 1 else _whole(sites)


def _whole(sites: Shape) -> Lattice:
    return Lattice((1,) * len(sites), (((0,) * len(sites),),))


def colour(terms: Sequence[Term], sites: Shape, lattices: bool = True) -> Colouring:
    coupling = [term for term in terms if not term.single]
    if not coupling:
        return _whole(sites)
    if any(term.dense for term in coupling):
        return one_at_a_time(sites)
    if (
        lattices
        and math.prod(sites) >= _SMALLEST_LATTICE
        and (lattice := _lattice(coupling, sites))
    ):
        return lattice
    touches = sparse.hstack([sum(t.incidence[1:], t.incidence[0]) for t in coupling], format="csc")
    widths = np.diff(touches.indptr)
    if not widths.size or widths.max() < 2:
        return _whole(sites)
    if widths.max() > max(1024, math.prod(sites) // 4):
        return one_at_a_time(sites)
    return Listed(colour_sites(touches))


def colour_sites(touches: sparse.csc_array) -> np.ndarray:
    """A colour for each row, so that no column touches two rows of one colour."""
    widths = np.diff(touches.indptr)
    if widths.max() < 2:
        return np.zeros(touches.shape[0], np.int32)
    touches = touches[:, widths > 1]
    colours = _two_colours(touches) if widths.max() == 2 else None
    return _greedy(touches.tocsr()) if colours is None else colours


def _lattice(terms: Sequence[Term], sites: Shape) -> Lattice | None:
    """The smallest periods under which any two references of a term differ in some residue."""
    references = [reference for term in terms for reference in term.references]
    if any(
        r.members is not None or any(t.size != max(t.shape, default=1) for t in r.tables)
        for r in references
    ):
        return None
    couples = [couple for term in terms for couple in combinations(term.references, 2)]
    offsets = [_offsets(*couple, sites) for couple in couples]
    if any(steps is None for steps in offsets):
        return None
    steps = np.concatenate([s for s in offsets if s is not None])
    choices = product(*(range(1, min(n, 8) + 1) for n in sites)) if len(sites) <= 4 else ()
    for periods in sorted((p for p in choices if math.prod(p) <= _MOST_SUBLATTICES), key=math.prod):
        shifts = steps % periods
        if shifts.any(1).all():
            return Lattice(periods, _join_sublattices(periods, np.unique(shifts, axis=0)))
    return None


def _offsets(first: Reference, second: Reference, sites: Shape) -> np.ndarray | None:
    """The distinct steps from one reference to the other, if they are few, as in a stencil."""
    differences = [b - a for a, b in zip(first.tables, second.tables, strict=True)]
    if any(len(np.unique(difference.flat[:256])) > 16 for difference in differences):
        return None
    both = first.mask.value & second.mask.value
    by_axis = []
    for difference in differences:
        shape = np.broadcast_shapes(difference.shape, both.shape)
        by_axis.append(np.unique(np.broadcast_to(difference, shape)[np.broadcast_to(both, shape)]))
    if any(len(steps) > 4 for steps in by_axis):
        return None
    return np.array(list(product(*by_axis)), int).reshape(-1, len(sites))


def _join_sublattices(
    periods: tuple[int, ...], shifts: np.ndarray
) -> tuple[tuple[Residues, ...], ...]:
    clashing = {tuple(shift) for shift in np.concatenate([shifts, -shifts % periods]).tolist()}
    classes: list[list[Residues]] = []
    for residues in product(*map(range, periods)):
        for members in classes:
            if not any(
                tuple((np.subtract(residues, m) % periods).tolist()) in clashing for m in members
            ):
                members.append(residues)
                break
        else:
            classes.append([residues])
    return tuple(map(tuple, classes))


def _two_colours(touches: sparse.csc_array) -> np.ndarray | None:
    """Two colours for a bipartite graph: in its double cover, no site meets its own copy."""
    count = touches.shape[0]
    first, second = touches.indices.reshape(-1, 2).T
    ends = (np.concatenate([first, first + count]), np.concatenate([second + count, second]))
    cover = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (2 * count, 2 * count))
    own, copy = connected_components(cover, directed=False)[1].reshape(2, count)
    return None if (own == copy).any() else (own > copy).astype(np.int32)


def _greedy(touches: sparse.csr_array) -> np.ndarray:
    """The first free colour for each site, busiest first. Each term keeps its colours as bits."""
    starts, terms = touches.indptr.data, touches.indices.data
    used = [0] * touches.shape[1]
    colours = np.zeros(touches.shape[0], np.int32)
    chosen = colours.data
    for site in np.argsort(-np.diff(touches.indptr), kind="stable").data:
        own, taken = terms[starts[site] : starts[site + 1]].tolist(), 0
        for term in own:
            taken |= used[term]
        lowest_free = ~taken & (taken + 1)
        for term in own:
            used[term] |= lowest_free
        chosen[site] = lowest_free.bit_length() - 1
    return colours
