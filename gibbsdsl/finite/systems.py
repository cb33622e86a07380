"""The sparse system (I - Q) x = b, where Q holds the jumps of a walk that soon ends."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.classes import depths
from gibbsdsl.finite.transitions import Floats, Matrix

_WIDEST = 5000
"""The widest cut through a graph whose sparse LU factors are worth their memory."""
_RESIDUAL = 2e-14
"""How far each equation may be from holding, relative to its own terms."""


class System:
    """Solved by sparse LU where the graph is long and thin, and else by a Krylov method."""

    def __init__(self, jumps: Matrix) -> None:
        self.jumps = jumps
        self.size = jumps.shape[0]
        self.most_visits = 1000.0 * self.size
        self.width, length = _extent(jumps)
        self.direct = self.width <= min(3 * length, _WIDEST)
        self.iterations = 300 if self.width <= _WIDEST else 5000

    def lingering_state(self) -> int | None:
        """A state that walks visit so often that solutions would be inaccurate, if there is one."""
        # The leak keeps this solvable however long the walks are.
        visits = abs(self._roughly(np.ones(self.size), True, 1e-5, 0.1 / self.most_visits))
        return int(np.argmax(visits)) if visits.max() > self.most_visits else None

    def solve(self, sides: Floats, transposed: bool = False) -> Floats:
        return np.column_stack([self._refined(side, transposed) for side in sides.T])

    def _refined(self, side: Floats, transposed: bool) -> Floats:
        """Correct until every equation holds, the tiny ones too: they carry the rare crossings."""
        jumps = self.jumps.T if transposed else self.jumps
        # A sum of many terms has more rounding error.
        allowed = _RESIDUAL * np.sqrt(1 + (jumps != 0).sum(axis=1) / 16)
        values = np.zeros(self.size)
        for _ in range(100):
            residual = side + jumps @ values - values
            excess = abs(residual) / (allowed * (abs(side) + jumps @ abs(values)) + 1e-290)
            if excess.max() <= 1:
                return values
            # What is already at the level of rounding would drown the smaller equations.
            residual[excess < 0.05] = 0
            scale = abs(residual).max()
            values += scale * self._roughly(residual / scale, transposed, 1e-8)
            values = side + jumps @ values
        raise self._failure()

    def _roughly(self, side: Floats, transposed: bool, error: float, leak: float = 0.0) -> Floats:
        if not self.direct:
            jumps = self.jumps.T if transposed else self.jumps
            matrix = linalg.LinearOperator(
                jumps.shape, lambda x: (1 + leak) * x - jumps @ x, dtype=float
            )
            # From zero, a side with few entries makes BiCGSTAB break down.
            start = np.random.default_rng(0).random(self.size) * abs(side).mean()
            with np.errstate(all="ignore"):
                values, _ = linalg.bicgstab(
                    matrix, side, start, rtol=error, maxiter=self.iterations
                )
                if np.linalg.norm(matrix @ values - side) <= 1e-3 * np.linalg.norm(side):
                    return values
            if self.width > _WIDEST:
                values, failed = linalg.gcrotmk(matrix, side, rtol=max(error, 1e-5), maxiter=200)
                if failed:
                    raise self._failure()
                return values
            self.direct = True
        return self._factors.solve(side, "N" if transposed else "T")

    @cached_property
    def _factors(self) -> linalg.SuperLU:
        """The factors of the transpose, shifted so that no pivot can round to zero."""
        matrix = sparse.csc_array(((1 + 1e-15) * sparse.eye_array(self.size) - self.jumps).T)
        options = {"SymmetricMode": True}
        return linalg.splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options)

    def _failure(self) -> ModelError:
        return ModelError(
            f"The equations of this chain did not converge, and {self.size:,} of its states are "
            "too entangled to eliminate. `teleport()` gives a chain that mixes faster."
        )


def _extent(graph: Matrix) -> tuple[int, int]:
    """The width and the length of a graph, from the levels of a search through each part of it."""
    graph = graph + graph.T
    parts = sparse.csgraph.connected_components(graph, connection="strong")[1]
    levels = depths(graph, np.unique(parts, return_index=True)[1]).astype(int)
    widths = sparse.csr_array((np.ones(len(parts)), (parts, levels)))
    return int(widths.max()), int(levels.max()) + 1
