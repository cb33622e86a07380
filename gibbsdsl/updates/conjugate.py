"""Exact Gibbs where a conditional's statistics are those of a known family.

The coefficients of the statistics are then its natural parameters, so there is no list of
conjugate pairs. Here x is the stored value's natural scale: itself, its exponential, or, for a
logit, the probability. Any shift and scale from a variable's own ends is already in the algebra.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from gibbsdsl.analysis.algebra import (
    INVERSE,
    LINEAR,
    LOG,
    LOG_COMPLEMENT,
    LOG_DET,
    SQUARE,
    Statistic,
)
from gibbsdsl.analysis.block import Block
from gibbsdsl.families.spaces import Between, Continuous, HalfLine, PositiveDefinite, Simplex, Space
from gibbsdsl.ir.bounds import Bounds
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.random import variates
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, by_site, select
from gibbsdsl.updates.multivariate import MultivariateNormal

Natural = Mapping[Statistic, Array]
_LARGEST_NORMAL = 2048


def _normal(source: Source, shape: Shape, natural: Natural) -> Array:
    precision = -2 * natural[SQUARE]
    # On a CPU, `rsqrt` costs as much as the normal draw.
    return (natural.get(LINEAR, 0) + source.normal(shape) * jnp.sqrt(precision)) / precision


def _truncated_normal(space: Space) -> Callable[[Source, Shape, Natural], Array]:
    high = 1.0 if isinstance(space, Between) else math.inf

    def draw(source: Source, shape: Shape, natural: Natural) -> Array:
        bend, slope = -natural[SQUARE], natural.get(LINEAR, jnp.zeros(shape))
        # Measure from the end that is nearer to the mode.
        mirrored = slope > bend * high
        rate, scale = jnp.where(mirrored, slope - 2 * bend * high, -slope), (2 * bend) ** -0.5
        near, slight = rate * scale, (rate * scale > 3) | (high < scale)
        standard = variates.truncated_normal(source[0], shape, near, near + high / scale)
        bent = variates.bent_exponential(source[1], shape, rate, jnp.where(slight, bend, 0), high)
        stored = space.encode(jnp.clip(jnp.where(slight, bent, (standard - near) * scale), 0, high))
        return jnp.where(mirrored, -stored, stored)

    return draw


def _gamma(source: Source, shape: Shape, natural: Natural) -> Array:
    """Under x^s exp(-b x^p), x^p is Gamma((s + 1) / p, b)."""
    (statistic,) = natural.keys() - {LOG}
    concentration = _positive((natural.get(LOG, jnp.zeros(shape)) + 1) / statistic.power)
    log = variates.log_gamma(source, shape, concentration) - jnp.log(-natural[statistic])
    return log / statistic.power


def _beta(source: Source, shape: Shape, natural: Natural) -> Array:
    powers = [natural.get(statistic, jnp.zeros(shape)) for statistic in (LOG, LOG_COMPLEMENT)]
    return variates.logit_beta(source, shape, *(_positive(power + 1) for power in powers))


def _dirichlet(source: Source, shape: Shape, natural: Natural) -> Array:
    logs = variates.log_gamma(source, natural[LOG].shape, _positive(natural[LOG] + 1))
    return jnp.moveaxis(jax.nn.log_softmax(logs, 0), 0, -1)


def _wishart(source: Source, shape: Shape, natural: Natural) -> Array:
    """Under det(X)^s exp(-tr(R X) / 2), or the same in the inverse of X, by Bartlett's factors."""
    (statistic,) = natural.keys() - {LOG_DET}
    size, sign = math.isqrt(len(natural[statistic])), statistic.power
    halved = jnp.moveaxis(natural[statistic], 0, -1).reshape(*shape, size, size)
    root = jnp.linalg.cholesky(-halved - halved.mT)
    freedom = sign * (2 * natural.get(LOG_DET, jnp.zeros(shape)) + size + 1)
    halves = _positive((freedom[..., None] - jnp.arange(size)) / 2)
    diagonal = jnp.sqrt(2 * jnp.exp(variates.log_gamma(source[0], halves.shape, halves)))
    factor = jnp.tril(source[1].normal(root.shape), -1) + diagonal[..., None] * jnp.eye(size)
    if sign > 0:
        half = solve_triangular(root, factor, lower=True, trans="T").mT
    else:
        half = solve_triangular(factor, root.mT, lower=True)
    return (half[..., :, :, None] * half[..., :, None, :]).sum(-3)


def _inverse_gaussian(sign: int) -> Callable[[Source, Shape, Natural], Array]:
    """Under x^(-3/2) exp(-a x - b / x), or, with `sign` -1, the same in 1 / x."""

    def draw(source: Source, shape: Shape, natural: Natural) -> Array:
        a, b = -natural[Statistic(sign)], -natural[Statistic(-sign)]
        return sign * jnp.log(variates.inverse_gaussian(source, shape, jnp.sqrt(a / b), 2 * b))

    return draw


def _positive(concentration: Array) -> Array:
    return jnp.where(concentration > 0, concentration, jnp.nan)


def _statistic(statistic: Statistic, space: Space, stored: Array) -> Array:
    if statistic == LOG_DET:
        return jnp.linalg.slogdet(stored)[1]
    if isinstance(space, PositiveDefinite):
        return stored if statistic == LINEAR else jnp.linalg.inv(stored)
    if statistic == LOG_COMPLEMENT:
        return jax.nn.log_sigmoid(-stored)
    if type(space) is Continuous:
        return stored ** int(statistic.power)
    log = jax.nn.log_sigmoid(stored) if isinstance(space, Between) else stored
    return log if statistic == LOG else jnp.exp(statistic.power * log)


def _log_ratio(natural: Natural, space: Space, shape: Shape, x: Array, y: Array) -> Array:
    """For each site, log p(x) - log p(y), apart from what the coefficients do not touch."""
    total = jnp.zeros(shape)
    for statistic, coefficient in natural.items():
        # A difference of squares is factored, since values may lie far from zero.
        squared = statistic == SQUARE
        first, second = (_statistic(LINEAR if squared else statistic, space, v) for v in (x, y))
        change = (first - second) * (first + second if squared else 1)
        total += (jnp.moveaxis(by_site(change, shape), -1, 0) * coefficient).sum(0)
    return total


@dataclass(frozen=True)
class Conjugate(Update):
    family: str
    draw: Callable[[Source, Shape, Natural], Array] = field(compare=False)
    exact = True
    view = "natural"

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"Gibbs, {self.family}"

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        shape, current = conditional.shape, conditional.current
        natural, space = conditional.natural_parameters(), conditional.block.latents[0].space
        drawn = source.draw(
            lambda source: self.draw(source, shape, natural),
            partial(_log_ratio, natural, space, shape),
        )
        drawn = by_site(drawn, shape)
        values = (drawn.reshape(current[0].shape),)
        # An improper conditional has no draw. The site stays, and the run is reported as frozen.
        return Move(select(jnp.isfinite(drawn).all(-1), values, current))


def may_be_conjugate(block: Block) -> bool:
    """Whether some family lives on the space of one site of `block`."""
    spaces = [latent.space for latent in block.latents]
    if all(type(space) is Continuous for space in spaces):
        return block.site_size <= _LARGEST_NORMAL
    if isinstance(spaces[0], Simplex | PositiveDefinite):
        return 1 < block.site_size == math.prod(spaces[0].event)
    return block.site_size == 1 and isinstance(spaces[0], HalfLine | Between)


def match(block: Block, statistics: Mapping[Statistic, Bounds]) -> Update | None:
    """The family with these statistics on this space, if there is one.

    Each statistic comes with the bounds of its coefficient.
    """
    space, found = block.latents[0].space, set(statistics)
    quadratic = SQUARE in found and found <= {LINEAR, SQUARE}
    if type(space) is Continuous:
        if not quadratic:
            return None
        return Conjugate("normal", _normal) if block.site_size == 1 else MultivariateNormal()
    if isinstance(space, PositiveDefinite):
        names = {frozenset({LINEAR}): "Wishart", frozenset({INVERSE}): "inverse Wishart"}
        family = names.get(frozenset(found - {LOG_DET}))
        return Conjugate(family, _wishart) if family else None
    if isinstance(space, Simplex):
        return Conjugate("Dirichlet", _dirichlet) if found == {LOG} else None
    if isinstance(space, Between) and found <= {LOG, LOG_COMPLEMENT}:
        return Conjugate("beta", _beta)
    if isinstance(space, HalfLine) and len(found - {LOG}) == 1:
        (statistic,) = found - {LOG}
        known = {LINEAR: "gamma", INVERSE: "inverse gamma"}
        return Conjugate(known.get(statistic, f"gamma in {statistic}"), _gamma)
    if isinstance(space, HalfLine) and found == {INVERSE, LINEAR, LOG}:
        for sign, name in ((1, "inverse Gaussian"), (-1, "reciprocal inverse Gaussian")):
            if statistics[LOG] == (-1 - sign / 2,) * 2:
                return Conjugate(name, _inverse_gaussian(sign))
    # On a bounded range a density is proper even if it is not concave, but is then not normal.
    if quadratic and statistics[SQUARE][1] < 0:
        return Conjugate(
            "truncated normal",
            _truncated_normal(Between() if isinstance(space, Between) else HalfLine()),
        )
    return None
