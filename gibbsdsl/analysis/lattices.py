"""Stencils in any dimension, coloured by sublattices that are found from the sides alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import combinations, product

import numpy as np

from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.references import Reference
from gibbsdsl.ir.nodes import Shape, varying_axes

# Each sublattice is compiled apart, which only a large lattice repays many times over.
_FEW_SUBLATTICES, _MOST_SUBLATTICES, _SITES_EACH = 16, 128, 2048
Comb = tuple[range, ...]
"""An axis cut into strands: one for each residue, and then any single positions left over."""
Sublattice = tuple[int, ...]
"""A strand of each axis."""
_Link = list[np.ndarray]
"""For each axis, two rows: the positions at which two references of a term read together."""


@dataclass(frozen=True)
class Lattice:
    """Colours made of sublattices. Combs of one strand make a single colour of the whole block."""

    combs: tuple[Comb, ...]
    classes: tuple[tuple[Sublattice, ...], ...]

    @property
    def count(self) -> int:
        return len(self.classes)

    @property
    def periods(self) -> Shape:
        return tuple(comb[0].step for comb in self.combs)


def locate(comb: Comb, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strand of each position, and its place along that strand."""
    period, end = comb[0].step, comb[0].stop
    places, strands = np.divmod(positions, period)
    return np.where(positions < end, strands, period + positions - end), places * (positions < end)


def find_lattice(terms: Sequence[Term], sites: Shape) -> Lattice | None:
    """The fewest sublattices under which no term reads two sites of one."""
    references = [reference for term in terms for reference in term.references]
    if any(
        r.members is not None or any(len(varying_axes(t.shape)) > 1 for t in r.tables)
        for r in references
    ):
        return None
    links: list[_Link] = []
    for couple in (pair for term in terms for pair in combinations(term.references, 2)):
        if (link := _link(*couple)) is None:
            return None
        links.append(link)
    reach = [
        max(np.abs(np.subtract(*link[a])).max(initial=0) for link in links)
        for a in range(len(sites))
    ]

    def comb(axis: int, period: int) -> Comb:
        # An axis that wraps round must end on a whole period, so the rest stand alone.
        n = sites[axis]
        end = n - n % period * bool(2 * reach[axis] > n)
        alone = (range(i, i + 1) for i in range(end, n))
        return (*(range(residue, end, period) for residue in range(period)), *alone)

    @cache
    def meetings(axis: int, own: Comb) -> list[np.ndarray]:
        """For each link, which strands it joins."""
        found = np.zeros((len(links), len(own), len(own)), bool)
        for table, link in zip(found, links, strict=True):
            table[*locate(own, link[axis])[0]] = True
        return list(found)

    most = min(max(math.prod(sites) // _SITES_EACH, _FEW_SUBLATTICES), _MOST_SUBLATTICES)
    choices: list[tuple[Comb, ...]] = [()]
    for axis, n in enumerate(sites):
        options = [comb(axis, p) for p in range(1, min(n, 8 if reach[axis] else 1) + 1)]
        choices = [(*c, own) for c in choices for own in options if _parts(c) * len(own) <= most]
    for combs in sorted(choices, key=_parts):
        by_link = list(zip(*(meetings(*pair) for pair in enumerate(combs)), strict=True))
        if not any(all(table.diagonal().any() for table in link) for link in by_link):
            return Lattice(combs, _joined(combs, by_link))
    return None


def _parts(combs: Sequence[Comb]) -> int:
    return math.prod(map(len, combs))


def _link(first: Reference, second: Reference) -> _Link | None:
    """There is none unless the steps from one reference to the other are few, as in a stencil."""
    link = []
    for ends in zip(first.tables, second.tables, strict=True):
        spans = varying_axes(*(end.shape for end in ends))
        if len(spans) > 1 or len(np.unique((ends[1] - ends[0]).flat[:256])) > 16:
            return None
        masks = (r.mask.value for r in (first, second))
        one, other = (m.any(tuple({*range(-m.ndim, 0)} - {*spans}), keepdims=True) for m in masks)
        *ends_read, both = np.broadcast_arrays(*ends, one & other)
        link.append(np.stack([end[both] for end in ends_read]))
        if len(np.unique(np.subtract(*link[-1]))) > 4:
            return None
    return link


def _joined(
    combs: Sequence[Comb], links: Sequence[Sequence[np.ndarray]]
) -> tuple[tuple[Sublattice, ...], ...]:
    """Sublattices that no link joins, put together greedily."""
    clashes = np.zeros((_parts(combs),) * 2, bool)
    for link in links:
        clashes |= reduce(np.kron, link)
    clashes |= clashes.T
    classes: list[list[int]] = []
    for part, row in enumerate(clashes):
        if all(row[members].any() for members in classes):
            classes.append([])
        next(members for members in classes if not row[members].any()).append(part)
    names = list(product(*(range(len(comb)) for comb in combs)))
    return tuple(tuple(names[part] for part in members) for members in classes)
