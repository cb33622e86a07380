"""Colouring a block's sites so that no term reads two of one colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.lattices import Lattice, find_lattice
from gibbsdsl.ir.nodes import Shape

_SMALLEST_LATTICE = 256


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
    return Lattice(tuple((range(n),) for n in sites), (((0,) * len(sites),),))


def colour(terms: Sequence[Term], sites: Shape, lattices: bool = True) -> Colouring:
    coupling = [term for term in terms if not term.single]
    if not coupling:
        return _whole(sites)
    if any(term.dense for term in coupling):
        return one_at_a_time(sites)
    if (
        lattices
        and math.prod(sites) >= _SMALLEST_LATTICE
        and (lattice := find_lattice(coupling, sites))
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
