"""A transition matrix, P = B + U V, whose dense jumps U V are never written out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gibbsdsl.errors import ModelError

type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]
type Matrix = Any  # a NumPy array or a SciPy CSR array

DENSE_STATES = 5000
"""The most states for which a question about every pair of them is answered."""
DENSE_ENTRIES = 10**8
"""The most numbers in any one dense answer."""


@dataclass(frozen=True)
class Transitions:
    """From state i, move to j by `moves[i, j]`, or by `leaves[i, h]` to a hub h.

    A hub takes no time, and sends the walk on to j by `lands[h, j]`.
    """

    moves: Matrix
    leaves: Floats
    lands: Floats

    @classmethod
    def of(cls, moves: Matrix) -> "Transitions":
        size = moves.shape[0]
        return cls(moves, np.zeros((size, 0)), np.zeros((0, size)))

    @property
    def size(self) -> int:
        return self.moves.shape[0]

    @property
    def hubs(self) -> int:
        return len(self.lands)

    @cached_property
    def graph(self) -> Matrix:
        """The sparse matrix of the chain with its hubs as states, which come last."""
        moves = sparse.csr_array(self.moves)
        if not self.hubs:
            return moves
        leaves, lands = sparse.csr_array(self.leaves), sparse.csr_array(self.lands)
        among_hubs = sparse.csr_array((self.hubs, self.hubs))
        return sparse.block_array([[moves, leaves], [lands, among_hubs]], format="csr")

    @cached_property
    def rates(self) -> Matrix:
        """The same as `graph`, but dense where that is the faster to eliminate."""
        if sparse.issparse(self.moves) or np.count_nonzero(self.moves) < 0.05 * self.size**2:
            return self.graph
        return self.moves

    def forward(self, laws: Floats) -> Floats:
        """Each row of `laws`, a step later."""
        moved = laws @ self.moves
        return moved + (laws @ self.leaves) @ self.lands if self.hubs else moved

    def dense(self) -> Floats:
        return dense(self.moves) + self.leaves @ self.lands if self.hubs else dense(self.moves)

    def mixed(self, keep: Floats, stay: float = 0.0, to: Floats | None = None) -> "Transitions":
        """State i moves as before with probability `keep[i]`, and else stays, or jumps by `to`."""
        moves = sparse.diags_array(keep) @ self.moves
        if stay:
            moves = moves + stay * sparse.eye_array(self.size)
        if not sparse.issparse(moves):
            return Transitions.of(moves if to is None else moves + np.outer(1 - keep, to))
        leaves, lands = keep[:, None] * self.leaves, self.lands
        if to is not None:
            leaves, lands = np.column_stack([leaves, 1 - keep]), np.vstack([lands, to])
        used = leaves.any(axis=0)
        return Transitions(tidy(moves), leaves[:, used], lands[used])


def dense(matrix: Matrix) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def tidy(matrix: Matrix) -> Matrix:
    """A CSR copy in which each stored entry is one edge, with indices as narrow as they can be."""
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if max(matrix.nnz, *matrix.shape) < 2**31:
        matrix.indices, matrix.indptr = (
            part.astype(np.int32, copy=False) for part in (matrix.indices, matrix.indptr)
        )
    return matrix


def per_entry(matrix: Matrix, by_row: NDArray[Any]) -> NDArray[Any]:
    """The value of its row, for each stored entry of a CSR array."""
    return np.repeat(by_row, np.diff(matrix.indptr))


def divide_rows(matrix: Matrix, by: Floats) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix / by[:, None]
    entries = matrix.data / per_entry(matrix, by)
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), shape=matrix.shape)


def part(matrix: Matrix, rows: Integers, columns: Integers) -> Matrix:
    return matrix[rows][:, columns] if sparse.issparse(matrix) else matrix[np.ix_(rows, columns)]


def off_diagonal(matrix: Matrix) -> Matrix:
    return sparse.csr_array(matrix - sparse.diags_array(matrix.diagonal()))


def require_room(rows: int, columns: int, what: str, fix: str) -> None:
    if rows * columns > DENSE_ENTRIES:
        raise ModelError(
            f"{what} would hold {rows:,} x {columns:,} numbers, and the limit is "
            f"{DENSE_ENTRIES:,}. {fix}"
        )
