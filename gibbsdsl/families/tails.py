"""Log-probabilities of tails and intervals, without the clipping in NumPyro's own."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.special import gammainc, gammaincc

from gibbsdsl.ir.special import log_ndtr

Tail = Callable[[Any, Array], Array]


def log_complement(log: Array) -> Array:
    """log(1 - exp(`log`))."""
    return jnp.where(log > -0.693, jnp.log(-jnp.expm1(log)), jnp.log1p(-jnp.exp(log)))


def _symmetric(below: Callable[[Any, Array], Array]) -> tuple[Tail, Tail]:
    """Both tails of a symmetric family, from the lower tail of its standard form."""
    return (
        lambda d, x: below(d, (x - d.loc) / d.scale),
        lambda d, x: below(d, (d.loc - x) / d.scale),
    )


def _from_upper(above: Tail) -> tuple[Tail, Tail]:
    return lambda d, x: log_complement(above(d, x)), above


def _laplace(_: Any, z: Array) -> Array:
    return jnp.where(z < 0, z - jnp.log(2), jnp.log1p(-jnp.exp(-jnp.abs(z)) / 2))


_NORMAL = _symmetric(lambda _, z: log_ndtr(z))
_TAILS: dict[type, tuple[Tail, Tail]] = {
    dist.Normal: _NORMAL,
    dist.Logistic: _symmetric(lambda _, z: log_sigmoid(z)),
    dist.Laplace: _symmetric(_laplace),
    dist.Cauchy: _symmetric(lambda _, z: jnp.log(jnp.arctan2(1.0, -z) / jnp.pi)),
    dist.StudentT: _symmetric(lambda d, z: jnp.log(dist.StudentT(d.df).cdf(z))),
    dist.SoftLaplace: _symmetric(lambda _, z: jnp.log(dist.SoftLaplace(0.0, 1.0).cdf(z))),
    dist.LogNormal: (
        lambda d, x: _NORMAL[0](d, jnp.log(x)),
        lambda d, x: _NORMAL[1](d, jnp.log(x)),
    ),
    dist.HalfNormal: _from_upper(lambda d, x: jnp.log(2) + log_ndtr(-x / d.scale)),
    dist.Exponential: _from_upper(lambda d, x: -d.rate * x),
    dist.Weibull: _from_upper(lambda d, x: -((x / d.scale) ** d.concentration)),
    dist.Gamma: (
        lambda d, x: jnp.log(gammainc(d.concentration, d.rate * x)),
        lambda d, x: jnp.log(gammaincc(d.concentration, d.rate * x)),
    ),
}
_ANY: tuple[Tail, Tail] = (lambda d, x: jnp.log(d.cdf(x)), lambda d, x: jnp.log1p(-d.cdf(x)))


def log_below(distribution: Any, x: Array) -> Array:
    return _TAILS.get(type(distribution), _ANY)[0](distribution, jnp.asarray(x, float))


def log_above(distribution: Any, x: Array) -> Array:
    return _TAILS.get(type(distribution), _ANY)[1](distribution, jnp.asarray(x, float))


def log_between(distribution: Any, low: Array | None, high: Array | None) -> Array:
    """log P(`low` < X < `high`), from whichever tail is the smaller. An end may be `None`."""
    if low is None:
        assert high is not None
        return log_below(distribution, high)
    above_low = log_above(distribution, low)
    if high is None:
        return above_low
    below_high = jnp.where(high == jnp.inf, 0, log_below(distribution, high))
    above_low = jnp.where(low == -jnp.inf, 0, above_low)
    below_low = jnp.where(low == -jnp.inf, -jnp.inf, log_below(distribution, low))
    above_high = jnp.where(high == jnp.inf, -jnp.inf, log_above(distribution, high))
    upper = above_low < below_high
    outer, inner = jnp.where(upper, above_low, below_high), jnp.where(upper, above_high, below_low)
    return outer + log_complement(inner - outer)
