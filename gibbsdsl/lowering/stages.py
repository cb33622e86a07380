"""Stages: the sites that one copy of an update's code moves.

A stage is a sublattice, or a run of colours of like size that a loop visits in turn. Every table
in this package has a last axis for those colours, of length one where it is the same for all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gibbsdsl.analysis.lattices import Comb, Lattice, Sublattice
from gibbsdsl.analysis.structure import Structure
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.tables import along

_FREE_PADDING = 2048


@dataclass(frozen=True, eq=False)
class Stage:
    shape: Shape
    numbers: np.ndarray
    """Which of the block's colours it holds."""
    sites: tuple[np.ndarray, ...]
    """For each of the block's axes, where each site lies along it."""
    real: np.ndarray
    """False for the sites that only pad a small colour to the stage's shape."""
    sublattice: Sublattice | None = None
    whole: bool = False

    @property
    def colours(self) -> int:
        return len(self.numbers)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def make_stages(structure: Structure, degrees: np.ndarray | None) -> list[tuple[Stage, ...]]:
    """Runs of colours. Each is one listed stage, or the sublattices of a single colour.

    With `degrees`, a listed colour has its busiest sites first.
    """
    colouring, sites = structure.colouring, structure.block.shape
    if isinstance(colouring, Lattice):
        return [
            tuple(_sublattice(colouring.combs, own, number) for own in members)
            for number, members in enumerate(colouring.classes)
        ]
    work = np.ones(math.prod(sites))
    for term in structure.terms:
        if not term.dense and not term.latent:
            work += sum(np.diff(part.indptr) for part in term.incidence) * (
                math.prod(term.shape) // math.prod(term.span)
            )
    costs = np.bincount(colouring.colours, work)
    keys = [colouring.colours] if degrees is None else [-degrees, colouring.colours]
    by_colour = np.lexsort(keys).astype(np.int32)
    counts = np.bincount(colouring.colours)
    starts = np.cumsum(counts) - counts
    stages: list[tuple[Stage, ...]] = []
    for run in _runs(costs):
        slots = np.arange(counts[run].max())[:, None]
        real = slots < counts[run]
        members = by_colour[starts[run] + np.where(real, slots, 0)]
        stages.append((Stage((len(slots),), run, np.unravel_index(members, sites), real),))
    return stages


def _sublattice(combs: Sequence[Comb], sublattice: Sublattice, number: int) -> Stage:
    strands = [comb[strand] for comb, strand in zip(combs, sublattice, strict=True)]
    tables = tuple(
        along(np.arange(own.start, own.stop, own.step), axis - 1)
        for axis, own in enumerate(strands, -len(strands))
    )
    whole = all(len(comb) == 1 for comb in combs)
    shape = tuple(map(len, strands))
    return Stage(shape, np.array([number]), tables, np.array(True), sublattice, whole)


def _runs(costs: np.ndarray) -> list[np.ndarray]:
    """Colours in runs, so that padding those of a run to its largest adds little to a sweep."""
    left = np.argsort(-costs, kind="stable")
    allowance, runs = max(costs.sum() / 16, _FREE_PADDING), []
    while len(left):
        padding = np.cumsum(costs[left[0]] - costs[left])
        count = int(np.searchsorted(padding, allowance, side="right"))
        runs.append(np.sort(left[:count]))
        left = left[count:]
    return runs
