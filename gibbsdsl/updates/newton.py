"""Fields that are not Gaussian, but are close to their `Reference`.

In the notation of `field`, u is then nearly white. It moves by Hamiltonian steps that solve the
Gaussian part exactly (Shahbaba et al. 2014). Moving h at fixed u is the partly non-centred update,
which is interwoven with the centred one of h (Yu and Meng 2011).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.elliptical import Fit, elliptical, initial_fit
from gibbsdsl.updates.field import Gaussian, Parts
from gibbsdsl.updates.reference import Reference

_TARGET_ACCEPTANCE = 0.85
_MOST_LEAPS = 64
_MOST_NEWTON_STEPS = 100
_REFRESH = 16
_LEARNT = 150
_ASTRAY = 1e6
"""In variances of the reference, for each element."""


class _Tuning(NamedTuple):
    visits: Array
    anchor: Array
    fixed: tuple[Array, Array]
    """The fixed parts of the reference at the anchor."""
    mean: Array
    """A running mean of the field, which becomes the anchor every so often in warm-up."""
    drift: Array
    """Its running covariance with the hyperparameters."""
    log_step: Array
    fit: Fit


@dataclass(frozen=True)
class NewtonField(Update):
    reference: Reference
    count: int
    follows: bool
    """Whether the anchor follows the hyperparameters, as it must if they scale the predictors."""
    name = "Newton-guided Hamiltonian"
    searches = True
    rejects = True

    def initial_tuning(self, block: Block, shape: Shape) -> _Tuning:
        zeros = jnp.zeros(self.reference.size)
        size = Coordinates(Block(block.latents[self.count :], 0), ()).size
        fixed = (jnp.zeros(self.reference.cholesky.entries), zeros)
        drift, log_step = jnp.zeros((len(zeros), size * self.follows)), jnp.full((), -0.7, float)
        return _Tuning(jnp.zeros(()), zeros, fixed, zeros, drift, log_step, initial_fit(size))

    def step(self, conditional: Conditional, source: Source, tuning: _Tuning, clock: Clock) -> Move:
        parts, fit = Parts(conditional, self.reference, self.count), tuning.fit
        searching = (tuning.visits == 0) | clock.settling

        def lean(free: Array) -> Array | float:
            """The field's regression on the hyperparameters, once that rests on enough visits."""
            if not self.follows:
                return 0.0
            white = fit.inverse.T @ (fit.inverse @ (free - fit.mean))
            return jnp.where(fit.visits > _LEARNT, tuning.drift @ white, 0)

        refreshed = clock.adapting & (self.follows | (tuning.visits % _REFRESH == 0)) & ~searching
        anchor = jnp.where(refreshed, tuning.mean, tuning.anchor)
        fixed = None if self.follows else tuning.fixed
        gaussian, fixed = _anchored(parts, anchor + lean(parts.free), fixed, searching, refreshed)
        anchor = jnp.where(searching, gaussian.anchor - lean(parts.free), anchor)
        u = parts.whitened(gaussian, parts.x)
        # Warm-up leaves a distant start at once, since the gradient there can be far too steep.
        far = ~((u * u).sum() < 25 * len(u) + 400) & jnp.isfinite(gaussian.shift).all()
        lost = clock.adapting & far
        u, x, density, chance, accepted = _hamiltonian(
            parts, gaussian, jnp.where(lost, 0, u), source[0], tuning.log_step
        )
        moved = accepted | (lost & (density > -jnp.inf))
        x, free, moved_fit = jnp.where(moved, x, parts.x), parts.free, fit
        if parts.hypers:
            shared = None if self.follows else parts.prepared(anchor, False)

            def evaluate(free: Array) -> tuple[Array, Array]:
                hypers, at = parts.at(free), anchor + lean(free)
                own = parts.gaussian(at, parts.given(shared or parts.scope(at), hypers), fixed)
                x = parts.coloured(own, u)
                marginal = parts.log_density(x, hypers) - own.factor.log_det
                return jnp.where(parts.resolves(own, x, free), marginal, -jnp.inf), x

            current = jnp.where(searching, -jnp.inf, density - gaussian.factor.log_det)
            free, x, moved_fit = elliptical(
                source[1], fit, clock, parts.cost, evaluate, free, x, current
            )
        visits = tuning.visits + (clock.adapting | (tuning.visits == 0))
        gain = clock.adapting * jnp.minimum(1, 2 * visits**-0.6)
        log_step = jnp.clip(tuning.log_step + gain * (chance - _TARGET_ACCEPTANCE), -12, 1.5)
        # A mean would remember one wild visit for ever, and as an anchor it would cost all digits.
        gap = parts.cholesky.whiten(gaussian.factor, parts.x - tuning.mean)
        afresh = (visits == 1) | ~((gap * gap).mean() < _ASTRAY)
        # A regression needs the same weights as the fit of the hyperparameters has.
        gain = jnp.where(afresh, 1, fit.gain if self.follows else jnp.minimum(1, 6 / visits))
        gain, offset, drift = clock.adapting * gain, x - tuning.mean, tuning.drift
        if self.follows:
            drift = (1 - gain) * (drift + gain * offset[:, None] * (free - fit.mean))
        mean = (1 - gain) * tuning.mean + gain * x
        tuning = _Tuning(visits, anchor, fixed or tuning.fixed, mean, drift, log_step, moved_fit)
        return Move(parts.values(x, parts.at(free)), tuning, accepted)


def _anchored(
    parts: Parts, anchor: Array, fixed: Any, searching: Array, refreshed: Array
) -> tuple[Gaussian, Any]:
    """The reference at `anchor`, or if `searching`, at the mode that Newton's method finds."""

    def expand(anchor: Array, fixed: Any) -> tuple[Gaussian, Any]:
        def afresh() -> tuple[Array, Array]:
            scope = parts.scope(anchor)
            return parts.reference.entries(scope, True), parts.reference.gradient(scope, True)

        fixed = fixed and lax.cond(searching | refreshed, afresh, lambda: fixed)
        return parts.gaussian(anchor, parts.given(parts.scope(anchor), parts.hypers), fixed), fixed

    def newton(gaussian: Gaussian) -> Array:
        step = parts.cholesky.backward(gaussian.factor, gaussian.shift)

        def halve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            turn, before, _ = carry
            found = parts.log_density(trial(turn), parts.hypers)
            return turn + 1, jnp.where(turn == 0, found, before), found

        def trial(turn: Array) -> Array:
            return gaussian.anchor + jnp.where(turn == 0, 0, step * 0.5 ** (turn - 1))

        turn, before, after = lax.while_loop(
            lambda c: (c[0] < 60) & ~(c[2] > c[1]), halve, (jnp.zeros(()),) * 3
        )
        return jnp.where(after > before, trial(turn - 1), gaussian.anchor)

    def improve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        turn, anchor, (_, fixed) = carry
        gaussian, fixed = expand(anchor, fixed)
        far = searching & ((gaussian.shift**2).sum() > 0.01) & (turn < _MOST_NEWTON_STEPS)
        return turn + 1, lax.cond(far, newton, lambda _: anchor, gaussian), (gaussian, fixed)

    factor = jax.eval_shape(parts.cholesky.factor, jnp.zeros(parts.cholesky.entries))
    zeros = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), factor)
    blank = Gaussian(anchor, zeros, anchor, anchor)
    return lax.while_loop(
        lambda carry: (carry[0] == 0) | (jnp.abs(carry[1] - carry[2][0].anchor) > 0).any(),
        improve,
        (jnp.int32(0), anchor, (blank, fixed)),
    )[2]


def _hamiltonian(
    parts: Parts, gaussian: Gaussian, start: Array, source: Source, log_step: Array
) -> tuple[Array, ...]:
    """The new u and x, their log-density, the chance of accepting, and whether that happened."""
    length, jitter = source[0].uniform((2,))
    # A quarter turn gives an independent draw. An occasional fine step gets out of a steep tail.
    angle = math.pi * (0.45 + 0.4 * length)
    step = jnp.exp(log_step) * jnp.where(jitter < 0.05, 0.25, 0.7 + 0.6 * jitter)
    leaps = jnp.ceil(angle / step)
    step, leaps = angle / leaps, jnp.minimum(leaps, _MOST_LEAPS).astype(jnp.int32)
    cos, sin = jnp.cos(step / 2), jnp.sin(step / 2)

    def rotated(u: Array, p: Array) -> tuple[Array, Array]:
        return fence((cos * u + sin * p, cos * p - sin * u))

    def leap(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        u, p = rotated(*carry)
        scope = parts.given(parts.scope(parts.coloured(gaussian, u)), parts.hypers)
        force = parts.cholesky.forward(gaussian.factor, parts.reference.gradient(scope)) + u
        return rotated(u, p + step * force)

    def assess(u: Array) -> tuple[Array, Array]:
        x = parts.coloured(gaussian, u)
        return x, parts.log_density(x, parts.hypers)

    momentum = source[1].normal(start.shape)
    end, p = lax.fori_loop(jnp.int32(0), leaps, leap, (start, momentum))
    both = jnp.stack([start, end])
    xs, densities = lax.map(assess, both)
    log_ratio = densities[1] - densities[0] + ((momentum - p) * (momentum + p)).sum() / 2
    accepted = source[2].accept(log_ratio)
    chosen = (jnp.where(accepted, pair[1], pair[0]) for pair in (both, xs, densities))
    return *chosen, jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0))), accepted
