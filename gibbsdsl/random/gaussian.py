"""Many normal vectors at once, each from its precision matrix."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

_MOST_UNROLLED = 12


def from_precision(precision: Array, shift: Array, noise: Array) -> tuple[Array, Array]:
    """Draws from N(P^-1 h, P^-1), as L'^-1 (L^-1 h + z) with P = L L'.

    The axes of a vector come first and the batch last, which lets small factorisations run as
    plain arithmetic across the batch. Also gives each least pivot as a share of its diagonal entry,
    which is how much of the precision of P the draw keeps.
    """
    size, diagonal = len(shift), jnp.moveaxis(jnp.diagonal(precision), -1, 0)
    if size > _MOST_UNROLLED:
        root = lax.linalg.cholesky(jnp.moveaxis(precision, (0, 1), (-2, -1)))
        h, z = (jnp.moveaxis(vector, 0, -1)[..., None] for vector in (shift, noise))
        drawn = solve_triangular(
            root, solve_triangular(root, h, lower=True) + z, lower=True, trans="T"
        )
        pivots = jnp.moveaxis(jnp.diagonal(root, 0, -2, -1), -1, 0)
        return jnp.moveaxis(drawn[..., 0], -1, 0), (pivots**2 / diagonal).min(0)
    # With h as a last row, eliminating a column gives a column of L and an entry of L^-1 h.
    rest, columns = jnp.concatenate([precision, shift[None]]), []
    for _ in range(size):
        column = lax.optimization_barrier(rest[:, 0] * lax.rsqrt(rest[0, 0]))
        rest = lax.optimization_barrier(rest[1:, 1:] - column[1:, None] * column[None, 1:-1])
        columns.append(column)
    solved = jnp.zeros((0, *shift.shape[1:]))
    for column, z in zip(columns[::-1], noise, strict=True):
        entry = (column[-1] + z - (column[1:-1] * solved).sum(0)) / column[0]
        solved = lax.optimization_barrier(jnp.concatenate([entry[None], solved]))
    pivots = jnp.stack([column[0] for column in columns])
    return solved, (pivots**2 / diagonal).min(0)
