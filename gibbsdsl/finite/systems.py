"""The sparse system (I - Q) x = b, where Q holds the jumps of a walk that soon ends."""

import numpy as np
from scipy.sparse import csgraph

from gibbsdsl.finite.solvers import Rough, not_converged
from gibbsdsl.finite.transitions import Floats, Integers, Matrix, part

_RESIDUAL = 2e-14
"""How far each equation may be from holding, relative to its own terms."""
_FAINT = 1e-6
"""Jumps whose probabilities sum to this are too rare to slow the corrections down."""
_MOST_PIECES = 128


class System:
    """Rough solutions are corrected until every equation holds.

    Pieces that only faint jumps join are corrected apart, each at its own scale.
    """

    def __init__(self, jumps: Matrix) -> None:
        self.jumps, self.size = jumps, jumps.shape[0]
        self._pieces = [
            (own, Rough(jumps if len(own) == self.size else part(jumps, own, own)))
            for own in _pieces(jumps)
        ]

    def lingering_state(self) -> int | None:
        """A state that walks visit so often that solutions would be inaccurate, if there is one."""
        most, visits = 1000.0 * self.size, np.empty(self.size)
        for own, rough in self._pieces:
            # The leak keeps this solvable however long the walks are.
            visits[own] = abs(rough.solve(np.ones(len(own)), True, 1e-4, 0.1 / most))
        return int(np.argmax(visits)) if visits.max() > most else None

    def solve(self, sides: Floats, transposed: bool = False) -> Floats:
        jumps = self.jumps.T if transposed else self.jumps
        # A sum of many terms has more rounding error.
        allowed = _RESIDUAL * np.sqrt(1 + (jumps != 0).sum(axis=1) / 16)
        return np.column_stack([self._refined(side, transposed, allowed) for side in sides.T])

    def _refined(self, side: Floats, transposed: bool, allowed: Floats) -> Floats:
        """The tiny equations must hold too: they carry the rare crossings."""
        jumps, values = self.jumps.T if transposed else self.jumps, np.zeros(self.size)
        for turn in range(100):
            residual = side + jumps @ values - values
            excess = abs(residual) / (allowed * (abs(side) + jumps @ abs(values)) + 1e-290)
            if excess.max() <= 1:
                return values
            # What is already at the level of rounding would drown the smaller equations.
            residual[excess < 0.05] = 0
            for own, rough in self._pieces:
                if (worst := excess[own].max()) <= 1:
                    continue
                if turn and np.mean(excess[own] > 1e11) > 0.1:
                    # Each turn reaches 9 more orders of magnitude, and LU reaches them all.
                    rough.prefer_factors()
                scale, error = abs(residual[own]).max(), float(np.clip(0.01 / worst, 1e-9, 1e-3))
                values[own] += scale * rough.solve(residual[own] / scale, transposed, error)
            values = side + jumps @ values
        raise not_converged(self.size)


def _pieces(jumps: Matrix) -> list[Integers]:
    """The states of each large piece that is left without the faint jumps, and all the others."""
    least = np.sort(jumps.data[jumps.data < _FAINT])
    strong = jumps >= np.append(least, _FAINT)[np.searchsorted(np.cumsum(least), _FAINT)]
    labels = csgraph.connected_components(strong, directed=False)[1]
    labels[np.bincount(labels)[labels] < len(labels) / _MOST_PIECES] = -1
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
