"""Exact variate generators that reject in one batched loop."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.platforms import fence, on_cpu
from gibbsdsl.ir.special import inverse_root
from gibbsdsl.random.choices import invert
from gibbsdsl.random.source import Source

_FEW, _FEW_ON_A_GPU = 64, 4096
_GAMMA_ATTEMPTS = 16
"""Each fails less than once in 20, so all of them fail less than once in 10^20."""


def _reject(
    source: Source,
    shape: Shape,
    attempt: Callable[[Source], tuple[Array, Array]],
    early: bool = False,
) -> Array:
    """Repeat `attempt`, which gives values and which of them to refuse, until all have one.

    With `early`, a small first attempt comes before the loop, where its numbers are in stock.
    """

    def retry(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, values, waiting = carry
        candidates, refused = attempt(source[1][count])
        return count + 1, jnp.where(waiting, candidates, values), waiting & refused

    start = (jnp.uint32(0), jnp.zeros(shape), jnp.ones(shape, np.bool_))
    if early and math.prod(shape) <= _FEW:
        start = (start[0], *attempt(source[0]))
    return lax.while_loop(lambda carry: carry[2].any(), retry, start)[1]


def log_gamma(source: Source, shape: Shape, concentration: Array) -> Array:
    """The log of a Gamma(`concentration`, 1) variate (Marsaglia and Tsang 2000).

    A small concentration a uses Gamma(a) = Gamma(a + 1) U^(1/a), whose log cannot underflow.
    """
    small = concentration < 1
    d = jnp.where(small, concentration + 1, concentration) - 1 / 3
    c = inverse_root(9 * d)

    def attempt(source: Source, shape: Shape = shape) -> tuple[Array, Array]:
        normal = source[0].normal(shape)
        root = 1 + c * normal
        log_cube = 3 * jnp.log(root)
        bound = normal * normal / 2 + d * (1 - root**3 + log_cube)
        # Written so that an invalid concentration ends the loop, with NaN.
        return log_cube, (root <= 0) | (jnp.log(source[1].uniform(shape)) >= bound)

    boost = jnp.where(small, jnp.log(source[1].uniform(shape)) / concentration, 0)
    if on_cpu() or math.prod(shape) > _FEW_ON_A_GPU:
        return jnp.log(d) + _reject(source[0], shape, attempt, early=True) + boost
    # On a GPU a loop costs more than all the attempts that it could ever need, made at once.
    candidates, refused = attempt(source[0], (_GAMMA_ATTEMPTS, *shape))
    log_cube = jnp.full(shape, jnp.nan)
    for candidate, unfit in zip(candidates, refused, strict=True):
        log_cube = jnp.where(unfit, log_cube, candidate)
    return jnp.log(d) + log_cube + boost


def logit_beta(source: Source, shape: Shape, a: Array, b: Array) -> Array:
    """The logit of a Beta(`a`, `b`) variate: the log of a ratio of gammas."""
    first, second = log_gamma(source, (2, *shape), jnp.stack([a, b]))
    return first - second


def truncated_normal(source: Source, shape: Shape, low: Array, high: Array) -> Array:
    """A standard normal variate between `low` and `high`, however far out they lie.

    Near the centre this inverts the distribution function. In a tail it proposes from a
    truncated Rayleigh law (Marsaglia 1964; Botev 2017).
    """
    mirrored = high < -low
    near, far = jnp.where(mirrored, -high, low), jnp.where(mirrored, -low, high)
    in_tail = (near > 3) & (near < far)
    rayleigh_mass = -jnp.expm1((near - far) * (near + far) / 2)

    def attempt(source: Source) -> tuple[Array, Array]:
        value = jnp.sqrt(near**2 - 2 * jnp.log1p(-source[0].uniform(shape) * rayleigh_mass))
        return value, in_tail & (source[1].uniform(shape) * value > near)

    beyond = ndtr(-far)
    central = -ndtri(beyond + source[1].uniform(shape) * (ndtr(-near) - beyond))
    value = jnp.clip(jnp.where(in_tail, _reject(source[0], shape, attempt), central), near, far)
    return jnp.where(mirrored, -value, value)


def inverse_gaussian(
    source: Source, shape: Shape, inverse_mean: Array, concentration: Array
) -> Array:
    """By the smaller root of Michael, Schucany and Haas (1976), written without a subtraction."""
    half = source[0].normal(shape) ** 2 / (2 * concentration)
    root = 1 / (inverse_mean + half + jnp.sqrt(half * (half + 2 * inverse_mean)))
    smaller = source[1].uniform(shape) * (1 + root * inverse_mean) <= 1
    return jnp.where(smaller, root, 1 / (inverse_mean**2 * root))


def bent_exponential(source: Source, shape: Shape, rate: Array, bend: Array, high: float) -> Array:
    """From exp(-rate x - bend x^2) on (0, `high`), for a `bend` that is slight over that range.

    This is a truncated normal so far out, or so narrow, that standardising it would lose x.
    """

    def attempt(source: Source) -> tuple[Array, Array]:
        uniform = source[0].uniform(shape)
        flat = jnp.abs(rate) * high < jnp.finfo(uniform.dtype).eps
        x = jnp.where(flat, uniform * high, -jnp.log1p(uniform * jnp.expm1(-rate * high)) / rate)
        return x, jnp.log(source[1].uniform(shape)) > -bend * x * x

    return _reject(source, shape, attempt)


def log_concave(source: Source, fall: Callable[[Array], Array], left: Array, right: Array) -> Array:
    """From exp(`fall`(d)) on (-`left`, `right`), where `fall` is concave with its peak of 0 at 0.

    The envelope is flat out to where `fall` is about -1, and follows that chord from there on
    (Devroye 1986, chapter VII).
    """
    shape, room = left.shape, jnp.stack([left, right])
    side = jnp.array([-1.0, 1.0]).reshape(2, *[1] * len(shape))

    def narrow(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        width, factor = carry
        steep = ~(fall(side * jnp.minimum(width, room)) > -1)
        return width * jnp.where(steep, 1 / factor, factor), jnp.sqrt(factor)

    start = jnp.ones(room.shape), jnp.exp(jnp.full((), 20, room.dtype))
    width = jnp.minimum(lax.fori_loop(0, 8, narrow, start)[0], room)
    drop = jnp.where(width < room, -fall(side * width), 0)
    rate = jnp.maximum(jnp.where(width < room, drop / width, 1), jnp.finfo(room.dtype).tiny)
    share = -jnp.expm1(-rate * (room - width))
    masses = fence([*width, *(jnp.exp(-drop) * share / rate)])
    # An improper density has no finite envelope. It ends the loop, with NaN.
    proper, sides = jnp.isfinite(sum(masses)), fence((width, drop, rate, share))

    def attempt(source: Source) -> tuple[Array, Array]:
        choice, place, height = (fence(source[i].uniform(shape)) for i in range(3))
        piece = fence(invert(masses, choice))
        flat, leftwards = piece < 2, piece % 2 == 0
        width, drop, rate, share = (jnp.where(leftwards, a[0], a[1]) for a in sides)
        fallen = fence(-jnp.log1p(-place * share))
        distance = jnp.where(flat, place * width, width + fallen / rate)
        step, envelope = (
            jnp.where(leftwards, -distance, distance),
            jnp.where(flat, 0, -drop - fallen),
        )
        return jnp.where(proper, step, jnp.nan), proper & (jnp.log(height) + envelope > fall(step))

    return _reject(source, shape, attempt)
