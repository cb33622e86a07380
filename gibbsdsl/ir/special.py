"""Special functions that the graph and the families share."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

# B_2k / (2k (2k - 1)), where B are the Bernoulli numbers.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SHIFT = 8


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The sum of `coefficients[k]` x^k."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@jax.jit
def log_gamma(x: Array) -> Array:
    """log Gamma(x) for x >= 0: Stirling's series, after Gamma(x + 1) = x Gamma(x) for small x.

    XLA compiles a small loop to one kernel only if it calls no library routine, as its own does.
    """
    small = x < _SHIFT
    z = jnp.where(small, x + _SHIFT, x)
    rising = math.prod((x + k for k in range(1, _SHIFT)), start=x)
    inverse = 1 / z
    series = polynomial(_STIRLING, inverse * inverse) * inverse
    stirling = (z - 0.5) * (jnp.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    return stirling - jnp.log(jnp.where(small, rising, 1))


@jax.jit
def log_ndtr(x: Array) -> Array:
    """JAX's own, under a name that the compiler knows."""
    return jax.scipy.special.log_ndtr(x)


@jax.jit
def positive_log_det(matrix: Array) -> Array:
    """log det of positive definite matrices, and NaN for others. The compiler knows its name."""
    return 2 * jnp.log(jnp.diagonal(jnp.linalg.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)


@jax.jit
def positive_inverse(matrix: Array) -> Array:
    """The inverse of positive definite matrices, and NaN for others. Known by name likewise."""
    identity = jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
    return cho_solve((jnp.linalg.cholesky(matrix), True), identity)
