"""Linear problems of a chain of any size, by watching it on ever fewer states.

Sparse chains first lose independent sets of states, for as long as that keeps them sparse, which
finishes paths, rings, bands and trees. A small remainder goes to `gth`, and a large one to `wells`.
The notation is that of `gth`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gibbsdsl.finite import gth, wells
from gibbsdsl.finite.gth import TINY, Solver
from gibbsdsl.finite.transitions import (
    Floats,
    Integers,
    Mask,
    Matrix,
    dense,
    divide_rows,
    off_diagonal,
    per_entry,
)

SMALL = 200
"""With this few states, dense elimination is the fastest."""
CORE = 2500
"""The most states of a sparse chain that are eliminated as a dense block."""


@dataclass(frozen=True)
class _Level:
    """Some states, none next to another, that were eliminated."""

    gone: Integers
    kept: Integers
    totals: Floats
    """The rate of leaving each of them."""
    into: Matrix
    """The rates from the kept states to them."""
    onward: Matrix
    """The chance that each kept state is the next after them."""

    def joined(self, gone: Floats, kept: Floats) -> Floats:
        both = np.empty((len(gone) + len(kept), *kept.shape[1:]))
        both[self.gone], both[self.kept] = gone, kept
        return both


def stationary(rates: Matrix) -> Floats:
    """Weights w with w A = 0, for an irreducible chain with no exit."""
    levels, rates, _ = _reduced(rates, np.zeros(rates.shape[0]))
    weights = wells.stationary(rates) if sparse.issparse(rates) else gth.stationary(rates)
    for level in reversed(levels):
        weights = level.joined(weights @ level.into / level.totals, weights)
        weights /= weights.max()
    return weights


def solver(rates: Matrix, exits: Floats) -> Solver:
    """The function from the columns b to the x with A x = b. Every state must lead to an exit."""
    levels, rates, exits = _reduced(rates, exits)
    core = wells.solver(rates, exits) if sparse.issparse(rates) else gth.solver(rates, exits)

    def solve(sides: Floats) -> Floats:
        own = []
        for level in levels:
            own.append(sides[level.gone] / level.totals[:, None])
            sides = sides[level.kept] + level.into @ own[-1]
        values = core(sides)
        for level in reversed(levels):
            values = level.joined(own.pop() + level.onward @ values, values)
        return values

    return solve


def _reduced(rates: Matrix, exits: Floats) -> tuple[list[_Level], Matrix, Floats]:
    levels: list[_Level] = []
    if not sparse.issparse(rates) or len(exits) <= SMALL:
        return levels, dense(rates), exits
    rates = off_diagonal(rates)
    random = np.random.default_rng(0)
    while len(exits) > SMALL:
        totals = rates.sum(axis=1) + exits
        chosen = _cheap_states(rates, totals > TINY, random)
        if chosen.mean() < 0.03:
            break
        gone, kept = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        staying = rates[kept]
        onward = divide_rows(rates[gone][:, kept], totals[gone])
        level = _Level(gone, kept, totals[gone], staying[:, gone], onward)
        levels.append(level)
        rates = off_diagonal(staying[:, kept] + level.into @ onward)
        exits = exits[kept] + level.into @ (exits[gone] / level.totals)
    return levels, (dense(rates) if len(exits) <= CORE else rates), exits


def _cheap_states(rates: Matrix, allowed: Mask, random: np.random.Generator) -> Mask:
    """An independent set of the states whose removal adds few more edges than it takes away."""
    size = len(allowed)
    outs, ins = np.diff(rates.indptr), np.bincount(rates.indices, minlength=size)
    cheap = allowed & (outs * ins <= outs + ins + 3) & (outs + ins < size / 2)
    if cheap.mean() < 0.1:
        return np.zeros(size, bool)
    rank = np.where(cheap, random.permutation(size), size)
    sources = per_entry(rates, np.arange(size, dtype=rates.indices.dtype))
    cheap[np.where(rank[sources] > rank[rates.indices], sources, rates.indices)] = False
    return cheap
