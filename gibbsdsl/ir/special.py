"""Special functions that the graph and the families share."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

# B_2k / (2k (2k - 1)), where B are the Bernoulli numbers.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SHIFT = 8
_ATANH = [2 / (2 * k + 1) for k in range(16)]
_MILLS = (1, -1, 3, -15, 105, -945, 10395)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The sum of `coefficients[k]` x^k."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def inverse_root(x: Array) -> Array:
    """1 / sqrt(x), in a form that XLA does not turn into its own, which is four times slower."""
    return jnp.sqrt(1 / x)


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


@jax.custom_jvp
@jax.jit
def softplus(x: Array) -> Array:
    """log(1 + e^x), by log(1 + t) = 2 atanh(t / (2 + t)), which costs half of XLA's `log1p`."""
    small = jnp.exp(-jnp.abs(x))
    ratio = small / (2 + small)
    return jnp.maximum(x, 0) + ratio * polynomial(_ATANH[: 2 * x.dtype.itemsize], ratio * ratio)


softplus.defjvps(lambda change, _, x: change * lax.logistic(x))


@jax.custom_jvp
@jax.jit
def quick_log_ndtr(x: Array) -> Array:
    """log Phi(x) with one `erfc` and one log, where JAX's own has several of each."""
    tail = lax.erfc(jnp.abs(x) * math.sqrt(0.5)) / 2
    far = x < (-30 if x.dtype.itemsize == 8 else -10)
    inverse = 1 / x
    mills = -inverse * polynomial(_MILLS, inverse * inverse) / math.sqrt(2 * math.pi)
    log = jnp.log(jnp.where(far, mills, jnp.where(x > 0, 1 - tail, tail)))
    near_one = -tail * polynomial([1 / k for k in range(1, 9)], tail)
    return jnp.where(x > 2.3, near_one, log - jnp.where(far, x * x / 2, 0))


quick_log_ndtr.defjvps(
    lambda change, log, x: change * jnp.exp(-x * x / 2 - math.log(2 * math.pi) / 2 - log)
)


@jax.jit
def positive_log_det(matrix: Array) -> Array:
    """log det of positive definite matrices, and NaN for others. The compiler knows its name."""
    return 2 * jnp.log(jnp.diagonal(jnp.linalg.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)


@jax.jit
def positive_inverse(matrix: Array) -> Array:
    """The inverse of positive definite matrices, and NaN for others. Known by name likewise."""
    identity = jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
    return cho_solve((jnp.linalg.cholesky(matrix), True), identity)
