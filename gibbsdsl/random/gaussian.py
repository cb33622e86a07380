"""Many normal vectors at once, each from its precision matrix.

The axes of a vector come first and the batch last, which lets small factorisations run as plain
arithmetic across the batch.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from gibbsdsl.ir.platforms import fence, on_cpu

_SMALL, _SMALL_ON_A_GPU, _MOST_UNROLLED = 12, 6, 32
_MANY = 256


@partial(jax.jit, static_argnames="seldom")
def from_precision(
    precision: Array, shift: Array, noise: Array, seldom: bool = False
) -> tuple[Array, Array]:
    """Draws from N(P^-1 h, P^-1), as L'^-1 (L^-1 h + z) with P = L L'.

    Also gives each least pivot as a share of its diagonal entry, which is how much of the precision
    of P the draw keeps. Code that runs `seldom` is chosen to compile quickly.
    """
    size, many = len(shift), math.prod(shift.shape[1:]) >= _MANY
    # On a CPU, a call to LAPACK stops XLA from making one kernel of a small model's sweep.
    small = _SMALL if on_cpu() else _SMALL_ON_A_GPU
    unrolled = size <= _MOST_UNROLLED and not seldom if many else size <= small
    drawn, shares = (_unrolled if unrolled else _by_library)(precision, shift, noise)
    return drawn, shares.min(0)


def _by_library(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    matrices = jnp.moveaxis(precision, (0, 1), (-2, -1))
    root = lax.linalg.cholesky(matrices, symmetrize_input=False)
    h, z = (jnp.moveaxis(vector, 0, -1)[..., None] for vector in (shift, noise))
    drawn = solve_triangular(root, solve_triangular(root, h, lower=True) + z, lower=True, trans="T")
    shares = jnp.diagonal(root, 0, -2, -1) ** 2 / jnp.diagonal(matrices, 0, -2, -1)
    return jnp.moveaxis(drawn[..., 0], -1, 0), jnp.moveaxis(shares, -1, 0)


def _unrolled(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    """Gaussian elimination of (P, h). Each row of the result is a row of L' times its pivot's root.

    The barriers stop XLA from working a row out again in each later one.
    """
    both = jnp.concatenate([precision, shift[:, None]], 1)
    # Flat, or XLA may leave the batch first in memory.
    both = lax.optimization_barrier(both.ravel()).reshape(both.shape)
    rows: list[Array] = []
    inverses: list[Array] = []
    for j in range(len(shift)):
        row = both[j, j:]
        for k, (above, inverse) in enumerate(zip(rows, inverses, strict=True)):
            row -= above[j - k :] * (above[j - k] * inverse)
        rows.append(lax.optimization_barrier(row))
        inverses.append(fence(1 / rows[-1][0]))
    drawn: list[Array] = []
    for row, inverse, z in zip(rows[::-1], inverses[::-1], noise, strict=True):
        later = sum(row[k] * x for k, x in enumerate(drawn, 1))
        drawn.insert(
            0, lax.optimization_barrier((row[-1] + z * jnp.sqrt(row[0]) - later) * inverse)
        )
    return jnp.stack(drawn), jnp.stack([row[0] / both[j, j] for j, row in enumerate(rows)])
