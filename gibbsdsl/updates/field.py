"""Latent Gaussian fields: all their elements at once, and their hyperparameters with them.

Given hyperparameters h, the field is x = m(h) + L(h)'^-1 u, where N(m, (L L')^-1) is the
`Reference`. If the field is Gaussian, u is white noise: x is drawn exactly, and moving h at fixed u
samples h with x integrated out. Otherwise u is nearly white. It moves by Hamiltonian steps that
solve the Gaussian part exactly (Shahbaba et al. 2014), and moving h at fixed u is the partly
non-centred update, which is interwoven with the centred one of h (Yu and Meng 2011).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.random.cholesky import Factor
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, Values, select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.elliptical import Fit, elliptical, initial_fit
from gibbsdsl.updates.reference import Reference

_TARGET_ACCEPTANCE = 0.85
_MOST_LEAPS = 64
_MOST_NEWTON_STEPS = 100
_REFRESH = 16


class _Gaussian(NamedTuple):
    anchor: Array
    factor: Factor
    shift: Array
    """L' (m - anchor)."""


class _Parts:
    """A block as the field, which is its first `count` latents, and the hyperparameters."""

    def __init__(self, conditional: Conditional, reference: Reference, count: int) -> None:
        latents = conditional.block.latents
        self.conditional, self.reference, self.cholesky = conditional, reference, reference.cholesky
        self._field, self._hyper = (
            Coordinates(Block(part, 0), ()) for part in (latents[:count], latents[count:])
        )
        self._leaves = conditional.block.leaves[count:]
        self._own, self.hypers = conditional.current[:count], conditional.current[count:]
        self.x, self.free = self._field.of(self._own), self._hyper.of(self.hypers)

    @property
    def cost(self) -> int:
        return self.conditional.width + int(self.cholesky.cost)

    def at(self, free: Array) -> Values:
        """The hyperparameters, which keep their stored bits if they have not moved."""
        moved = self._hyper.moved(self.hypers, free)
        return select((free != self.free).any(), moved, self.hypers)

    def values(self, x: Array, hypers: Values = ()) -> Values:
        return self._field.moved(self._own, x) + hypers

    def log_density(self, x: Array, hypers: Values) -> Array:
        values = self.values(lax.optimization_barrier(x), hypers)
        return Coordinates(self.conditional.block, ()).log_density(self.conditional, values)

    def scope(self, x: Array) -> Scope:
        return self.conditional.scope(self.values(x))

    def prepared(self, anchor: Array, fixed: bool | None) -> Scope:
        scope = self.scope(anchor)
        scope.prepare(self.reference.roots(fixed), self._leaves)
        return scope

    def given(self, scope: Scope, hypers: Values) -> Scope:
        return scope.bind(dict(zip(self._leaves, hypers, strict=True)))

    def gaussian(
        self, anchor: Array, scope: Scope, fixed: tuple[Array, Array] | None = None
    ) -> _Gaussian:
        which = None if fixed is None else False
        parts = self.reference.entries(scope, which), self.reference.gradient(scope, which)
        entries, gradient = parts if fixed is None else map(jnp.add, parts, fixed)
        factor = self.cholesky.factor(lax.optimization_barrier(entries))
        return _Gaussian(anchor, factor, self.cholesky.forward(factor, gradient))

    def coloured(self, gaussian: _Gaussian, u: Array) -> Array:
        return gaussian.anchor + self.cholesky.backward(gaussian.factor, gaussian.shift + u)

    def whitened(self, gaussian: _Gaussian, x: Array) -> Array:
        return self.cholesky.whiten(gaussian.factor, x - gaussian.anchor) - gaussian.shift


@dataclass(frozen=True)
class GaussianField(Update):
    reference: Reference
    count: int
    couples: bool = True
    name = "Gibbs, sparse multivariate normal"
    exact = True

    def initial_tuning(self, block: Block, shape: Shape) -> Any:
        size = Coordinates(Block(block.latents[self.count :], 0), ()).size
        return initial_fit(size) if size else ()

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        parts = _Parts(conditional, self.reference, self.count)
        # Any anchor gives the same Gaussian. The current value loses the fewest digits.
        scope = parts.prepared(parts.x, None)
        if not parts.hypers:
            gaussian = parts.gaussian(parts.x, scope)
            maps = partial(parts.coloured, gaussian), partial(parts.whitened, gaussian)
            x = source.gaussian(*maps, parts.x.shape)
            # A factor that rounding has spoilt would give wrong draws, so it gives none.
            usable = gaussian.factor.sound & jnp.isfinite(x).all()
            return Move(parts.values(jnp.where(usable, x, parts.x)))
        u = source[0].normal(parts.x.shape)

        def evaluate(free: Array) -> tuple[Array, Array]:
            hypers = parts.at(free)
            gaussian = parts.gaussian(parts.x, parts.given(scope, hypers))
            x = parts.coloured(gaussian, u)
            marginal = parts.log_density(x, hypers) - gaussian.factor.log_det
            return jnp.where(gaussian.factor.sound, marginal, -jnp.inf), x

        free, x, tuning = elliptical(
            source[1], tuning, clock, parts.cost, evaluate, parts.free, parts.x
        )
        return Move(parts.values(x, parts.at(free)), tuning)


class _Tuning(NamedTuple):
    visits: Array
    anchor: Array
    fixed: tuple[Array, Array]
    """The fixed parts of the reference at the anchor."""
    mean: Array
    """A running mean of the field, which becomes the anchor every so often in warm-up."""
    log_step: Array
    fit: Fit


@dataclass(frozen=True)
class NewtonField(Update):
    reference: Reference
    count: int
    name = "Newton-guided Hamiltonian"
    rejects = True

    def initial_tuning(self, block: Block, shape: Shape) -> _Tuning:
        zeros = jnp.zeros(self.reference.size)
        size = Coordinates(Block(block.latents[self.count :], 0), ()).size
        fixed = (jnp.zeros(self.reference.cholesky.entries), zeros)
        return _Tuning(
            jnp.zeros(()), zeros, fixed, zeros, jnp.full((), -0.7, float), initial_fit(size)
        )

    def step(self, conditional: Conditional, source: Source, tuning: _Tuning, clock: Clock) -> Move:
        parts = _Parts(conditional, self.reference, self.count)
        gaussian, fixed = _anchored(parts, tuning, clock)
        u = parts.whitened(gaussian, parts.x)
        # Warm-up leaves a distant start at once, since the gradient there can be far too steep.
        lost = (
            clock.adapting
            & ~((u * u).sum() < 25 * len(u) + 400)
            & jnp.isfinite(gaussian.shift).all()
        )
        u = jnp.where(lost, 0, u)
        u, x, density, chance, accepted = _hamiltonian(
            parts, gaussian, u, source[0], tuning.log_step
        )
        x, free, fit = jnp.where(accepted | lost, x, parts.x), parts.free, tuning.fit
        if parts.hypers:
            scope = parts.prepared(gaussian.anchor, False)

            def evaluate(free: Array) -> tuple[Array, Array]:
                hypers = parts.at(free)
                own = parts.gaussian(gaussian.anchor, parts.given(scope, hypers), fixed)
                x = parts.coloured(own, u)
                return parts.log_density(x, hypers) - own.factor.log_det, x

            current = jnp.where(clock.settling, -jnp.inf, density - gaussian.factor.log_det)
            free, x, fit = elliptical(source[1], fit, clock, parts.cost, evaluate, free, x, current)
        visits = tuning.visits + (clock.adapting | (tuning.visits == 0))
        gain = clock.adapting * jnp.minimum(1, 2 * visits**-0.6)
        log_step = jnp.clip(tuning.log_step + gain * (chance - _TARGET_ACCEPTANCE), -12, 1.5)
        mean = tuning.mean + clock.adapting * jnp.minimum(1, 6 / visits) * (x - tuning.mean)
        tuning = _Tuning(visits, gaussian.anchor, fixed, mean, log_step, fit)
        return Move(parts.values(x, parts.at(free)), tuning, accepted)


def _anchored(parts: _Parts, tuning: _Tuning, clock: Clock) -> tuple[_Gaussian, Any]:
    """The reference. Its anchor is the mode at first, by Newton's method, and later the mean."""
    searching = (tuning.visits == 0) | clock.settling
    refreshed = clock.adapting & ~searching & (tuning.visits % _REFRESH == 0)

    def expand(anchor: Array, fixed: Any) -> tuple[_Gaussian, Any]:
        def afresh() -> tuple[Array, Array]:
            scope = parts.scope(anchor)
            return parts.reference.entries(scope, True), parts.reference.gradient(scope, True)

        fixed = lax.cond(searching | refreshed, afresh, lambda: fixed)
        return parts.gaussian(anchor, parts.given(parts.scope(anchor), parts.hypers), fixed), fixed

    def newton(gaussian: _Gaussian) -> Array:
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

    anchor = jnp.where(refreshed, tuning.mean, tuning.anchor)
    factor = jax.eval_shape(parts.cholesky.factor, tuning.fixed[0])
    blank = _Gaussian(anchor, jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), factor), anchor)
    return lax.while_loop(
        lambda carry: (carry[0] == 0) | (carry[1] != carry[2][0].anchor).any(),
        improve,
        (jnp.int32(0), anchor, (blank, tuning.fixed)),
    )[2]


def _hamiltonian(
    parts: _Parts, gaussian: _Gaussian, start: Array, source: Source, log_step: Array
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
        return lax.optimization_barrier((cos * u + sin * p, cos * p - sin * u))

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
