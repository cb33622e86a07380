"""Rough solutions of (I - Q) x = b: by sparse LU where the graph is thin, and else by Krylov."""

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


class Rough:
    def __init__(self, jumps: Matrix) -> None:
        self.jumps, self.size = jumps, jumps.shape[0]
        self._width, self._length = extent(jumps)
        self._direct = self._width <= _THIN
        self._preconditioner = cache(lambda flip: TwoLevel(jumps.T.tocsr() if flip else jumps))

    def prefer_factors(self) -> None:
        """Use LU from now on, if the graph is flat enough for its factors to stay sparse."""
        if self._width <= min(2 * self._length, _WIDEST):
            self._direct = True
            self._preconditioner.cache_clear()

    def solve(self, side: Floats, transposed: bool, error: float, leak: float = 0.0) -> Floats:
        if not self._direct:
            values = self._iterated(side, transposed, error, leak)
            if values is not None:
                return values
            if self._width > _WIDEST:
                raise not_converged(self.size)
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


def not_converged(size: int) -> ModelError:
    return ModelError(
        f"The equations of this chain did not converge, and {size:,} of its states are too "
        "entangled to eliminate. `teleport()` gives a chain that mixes faster."
    )
