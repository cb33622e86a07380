"""Exact and approximate inverses of I - Q, for a sparse substochastic Q or its transpose."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from gibbsdsl.finite.classes import depths
from gibbsdsl.finite.transitions import Floats, Matrix, part

_COARSE_WIDTH = 1000


def extent(graph: Matrix) -> tuple[int, int]:
    """The width and the length of a graph, from the levels of a search through each part of it."""
    graph = graph + graph.T
    parts = csgraph.connected_components(graph, connection="strong")[1]
    levels = depths(graph, np.unique(parts, return_index=True)[1]).astype(int)
    widths = sparse.csr_array((np.ones(len(parts)), (parts, levels)))
    return int(widths.max()), int(levels.max()) + 1


def factored(matrix: Matrix, order: str = "MMD_AT_PLUS_A") -> linalg.SuperLU:
    """An M-matrix needs no pivoting. SuperLU's default panels would take 400 bytes a state."""
    options = {"SymmetricMode": True, "Equil": False}
    return linalg.splu(
        sparse.csc_array(matrix), order, diag_pivot_thresh=0.0, panel_size=4, options=options
    )


def shifted(jumps: Matrix) -> Matrix:
    """I - Q, with just enough added that no pivot can round to zero."""
    return (1 + 1e-15) * sparse.eye_array(jumps.shape[0]) - jumps


class TwoLevel:
    """A preconditioner for graphs in which walks take long to get anywhere.

    Gauss-Seidel sweeps in the order of a search follow any drift. Between them, the chain among
    neighbourhoods is solved exactly, which takes care of diffusion.
    """

    def __init__(self, jumps: Matrix) -> None:
        size = jumps.shape[0]
        roots = np.unique(csgraph.connected_components(jumps)[1], return_index=True)[1]
        self._order = np.argsort(depths(jumps, roots), kind="stable")
        jumps = part(jumps, self._order, self._order)
        self._below, self._above = (
            sparse.tril(jumps, format="csr"),
            sparse.triu(jumps, format="csr"),
        )
        self._forward = factored(shifted(self._below), "NATURAL")
        self._backward = factored(shifted(self._above).T, "NATURAL")
        count, undirected = size // 32 + 1, jumps + jumps.T
        while True:
            centres = np.random.default_rng(0).choice(size, count, replace=False)
            nearest = csgraph.dijkstra(
                undirected,
                indices=centres,
                unweighted=True,
                min_only=True,
                return_predecessors=True,
            )[2]
            self._group = np.unique(nearest, return_inverse=True)[1]
            members = sparse.csr_array((np.ones(size), (np.arange(size), self._group)))
            coarse = members.T @ (shifted(jumps) @ members)
            if extent(abs(coarse))[0] <= _COARSE_WIDTH:
                break
            count //= 4
        self._coarse = factored(coarse)

    def __call__(self, side: Floats) -> Floats:
        side = side[self._order]
        values = self._forward.solve(side)
        values += self._coarse.solve(np.bincount(self._group, self._above @ values))[self._group]
        side[self._order] = self._backward.solve(side + self._below @ values, "T")
        return side
