"""Dense elimination without subtraction (Grassmann, Taksar and Heyman 1985), in blocks.

R holds the rates between states and e the rates of exit, and A = diag(R 1 + e) - R. A pivot is the
sum of the rates that remain in its row, never a difference, so each number in the factors of A is
right to rounding however nearly the chain falls apart. The diagonal of R is never read.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, solve_triangular

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.transitions import Floats

type Solver = Callable[[Floats], Floats]

TINY = 1e-295
"""A rate under this has underflowed."""


def solver(rates: Floats, exits: Floats) -> Solver:
    """The function from b to the x with A x = b."""
    factors = _factored(rates, exits)
    if (factors.diagonal() <= TINY).any():
        raise _underflow()

    def solve(sides: Floats) -> Floats:
        half = solve_triangular(factors, sides, lower=True, check_finite=False)
        return solve_triangular(factors, half, unit_diagonal=True, check_finite=False)

    return solve


def stationary(rates: Floats) -> Floats:
    """Weights w with w A = 0, for an irreducible chain with no exit."""
    size = len(rates)
    order = np.arange(size)
    factors = _factored(rates, np.zeros(size))
    if (stuck := np.flatnonzero(factors.diagonal()[:-1] <= TINY)).size:
        # The rest are too improbable to be seen from this state, so it must be the last to go.
        order = np.append(np.delete(order, stuck[0]), stuck[0])
        factors = _factored(rates[np.ix_(order, order)], np.zeros(size))
        if (factors.diagonal()[:-1] <= TINY).any():
            raise _underflow()
    weights = np.ones(size)
    for k in range(size - 2, -1, -1):
        weights[k] = abs(weights[k + 1 :] @ factors[k + 1 :, k]) / factors[k, k]
        if weights[k] > 1:
            weights[k:] /= weights[k]
    return weights[np.argsort(order)]


def _factored(rates: Floats, exits: Floats) -> Floats:
    factors = np.negative(rates, order="F")
    _eliminate(factors, -exits)
    return factors


def _eliminate(block: Floats, beyond: Floats) -> None:
    """Overwrite `block` with L and the unit triangle U. `beyond` sums the columns to its right."""
    size = len(block)
    if size <= 32:
        work = np.column_stack([block, beyond])
        for k in range(size):
            row = work[k, k + 1 :]
            work[k, k] = pivot = max(-row.sum(), TINY)
            row /= pivot
            work[k + 1 :, k + 1 :] -= work[k + 1 :, k, None] * row
        block[:] = work[:, :-1]
        return
    head, rest = slice(size // 2), slice(size // 2, None)
    _eliminate(block[head, head], beyond[head] + block[head, rest].sum(axis=1))
    corner = np.asfortranarray(block[head, head])
    block[head, rest] = right = blas.dtrsm(1.0, corner, block[head, rest], lower=1)
    block[rest, head] = below = blas.dtrsm(1.0, corner, block[rest, head], side=1, diag=1)
    block[rest, rest] = blas.dgemm(-1.0, below, right, 1.0, block[rest, rest])
    beyond = blas.dgemv(-1.0, below, blas.dtrsv(corner, beyond[head], lower=1), 1.0, beyond[rest])
    del corner, right, below
    _eliminate(block[rest, rest], beyond)


def _underflow() -> ModelError:
    return ModelError(
        f"Some states are left with a probability under {TINY:g} a step, which float64 cannot "
        "follow. Study those parts of the chain as chains of their own."
    )
