"""The sparse system (I - Q) x = b, where Q holds the jumps of a walk that soon ends."""

from functools import cache, cached_property

import numpy as np
from scipy.sparse import linalg

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.factoring import TwoLevel, extent, factored, shifted
from gibbsdsl.finite.transitions import Floats, Matrix

_THIN, _WIDEST = 300, 5000
"""Widths of a graph: under which sparse LU is the fastest, and over which it is too large."""
_LONG = 40
"""A graph longer than this needs a preconditioner."""
_RESIDUAL = 2e-14
"""How far each equation may be from holding, relative to its own terms."""


class System:
    """Solved by sparse LU where the graph is thin, and else by a Krylov method."""

    def __init__(self, jumps: Matrix) -> None:
        self.jumps, self.size = jumps, jumps.shape[0]
        self._width, self._length = extent(jumps)
        self._direct = self._width <= _THIN
        self._preconditioner = cache(lambda flip: TwoLevel(jumps.T.tocsr() if flip else jumps))

    def lingering_state(self) -> int | None:
        """A state that walks visit so often that solutions would be inaccurate, if there is one."""
        most = 1000.0 * self.size
        # The leak keeps this solvable however long the walks are.
        visits = abs(self._roughly(np.ones(self.size), True, 1e-4, 0.1 / most))
        return int(np.argmax(visits)) if visits.max() > most else None

    def solve(self, sides: Floats, transposed: bool = False) -> Floats:
        return np.column_stack([self._refined(side, transposed) for side in sides.T])

    def _refined(self, side: Floats, transposed: bool) -> Floats:
        """Correct until every equation holds, the tiny ones too: they carry the rare crossings."""
        jumps = self.jumps.T if transposed else self.jumps
        # A sum of many terms has more rounding error.
        allowed = _RESIDUAL * np.sqrt(1 + (jumps != 0).sum(axis=1) / 16)
        values = np.zeros(self.size)
        for turn in range(100):
            residual = side + jumps @ values - values
            excess = abs(residual) / (allowed * (abs(side) + jumps @ abs(values)) + 1e-290)
            if excess.max() <= 1:
                return values
            flat = self._width <= min(2 * self._length, _WIDEST)
            if turn and flat and np.mean(excess > 1e11) > 0.1:
                # Each turn reaches 9 more orders of magnitude, and LU reaches them all.
                self._direct = True
                self._preconditioner.cache_clear()
            # What is already at the level of rounding would drown the smaller equations.
            residual[excess < 0.05] = 0
            scale = abs(residual).max()
            error = float(np.clip(0.01 / excess.max(), 1e-9, 1e-3))
            values += scale * self._roughly(residual / scale, transposed, error)
            values = side + jumps @ values
        raise self._failure()

    def _roughly(self, side: Floats, transposed: bool, error: float, leak: float = 0.0) -> Floats:
        if not self._direct:
            values = self._iterated(side, transposed, error, leak)
            if values is not None:
                return values
            if self._width > _WIDEST:
                raise self._failure()
            self._direct = True
        return self._factors.solve(side, "N" if transposed else "T")

    def _iterated(self, side: Floats, transposed: bool, error: float, leak: float) -> Floats | None:
        jumps = self.jumps.T if transposed else self.jumps
        matrix = linalg.LinearOperator(
            jumps.shape, lambda x: (1 + leak) * x - jumps @ x, dtype=float
        )
        # From zero, a side with few entries makes BiCGSTAB break down.
        start = np.random.default_rng(0).random(self.size) * abs(side).mean()
        for method in (linalg.bicgstab, linalg.bicgstab, linalg.gcrotmk):
            inverse = None
            if self._length > _LONG:
                preconditioner = self._preconditioner(transposed)
                inverse = linalg.LinearOperator(jumps.shape, preconditioner, dtype=float)
            with np.errstate(all="ignore"):
                values, _ = method(matrix, side, start, rtol=error, maxiter=150, M=inverse)
                if np.linalg.norm(matrix @ values - side) <= 2e-3 * np.linalg.norm(side):
                    return values
            if inverse is not None and self._width <= _WIDEST:
                break
            self._length = max(self._length, _LONG + 1)
        return None

    @cached_property
    def _factors(self) -> linalg.SuperLU:
        return factored(shifted(self.jumps).T)

    def _failure(self) -> ModelError:
        return ModelError(
            f"The equations of this chain did not converge, and {self.size:,} of its states are "
            "too entangled to eliminate. `teleport()` gives a chain that mixes faster."
        )
