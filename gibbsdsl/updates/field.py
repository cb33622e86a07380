"""Latent Gaussian fields: all their elements at once, and their hyperparameters with them.

Given hyperparameters h, the field is x = m(h) + L(h)'^-1 u, where N(m, (L L')^-1) is the
`Reference`. If the field is Gaussian, u is white noise: x is drawn exactly, and moving h at fixed u
samples h with x integrated out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.cholesky import Factor, least_pivot
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, Values, select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.elliptical import Fit, elliptical, initial_fit
from gibbsdsl.updates.reference import Reference

_RIDGE = 8
"""A ridge is this many times the least pivot that can be trusted."""


class Gaussian(NamedTuple):
    anchor: Array
    factor: Factor
    shift: Array
    """L' (m - anchor)."""
    diagonal: Array
    """That of the precision."""


class Parts:
    """A block as the field, which is its first `count` latents, and the hyperparameters."""

    def __init__(self, conditional: Conditional, reference: Reference, count: int) -> None:
        latents = conditional.block.latents
        self.conditional, self.reference, self.cholesky = conditional, reference, reference.cholesky
        self._field, self._hyper = (
            Coordinates(Block(part, 0), ()) for part in (latents[:count], latents[count:])
        )
        self._leaves = conditional.block.leaves[count:]
        self._own, self.hypers = conditional.current[:count], conditional.current[count:]
        self.x, self.free = (
            reference.from_field(self._field.of(self._own)),
            self._hyper.of(self.hypers),
        )

    @property
    def cost(self) -> int:
        return self.conditional.width + int(self.cholesky.cost)

    def at(self, free: Array) -> Values:
        """The hyperparameters, which keep their stored bits if they have not moved."""
        moved = self._hyper.moved(self.hypers, free)
        return select((free != self.free).any(), moved, self.hypers)

    def values(self, x: Array, hypers: Values = ()) -> Values:
        return self._field.moved(self._own, self.reference.to_field(x)) + hypers

    def log_density(self, x: Array, hypers: Values) -> Array:
        values = self.values(fence(x), hypers)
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
        self, anchor: Array, scope: Scope, fixed: tuple[Array, Array] | None, whole: bool = False
    ) -> Gaussian:
        """`fixed` stands for the fixed parts of the reference or, with `whole`, is added to it."""
        which = None if fixed is None or whole else False
        parts = self.reference.entries(scope, which), self.reference.gradient(scope, which)
        entries, gradient = parts if fixed is None else map(jnp.add, parts, fixed)
        factor = self.cholesky.factor(fence(entries))
        shift = self.cholesky.forward(factor, gradient)
        return Gaussian(anchor, factor, shift, self.cholesky.diagonal(entries))

    def resolves(self, gaussian: Gaussian, x: Array, free: Array) -> Array:
        """Whether the hyperparameters may move to `free`, where floats must still show x's spread.

        Otherwise x can equal its data to the last bit, and a scale then falls to zero for good.
        """
        rounding = jnp.finfo(x.dtype).eps * x
        return (gaussian.diagonal * rounding**2 < 1).all() | (free == self.free).all()

    def coloured(self, gaussian: Gaussian, u: Array) -> Array:
        return gaussian.anchor + self.cholesky.backward(gaussian.factor, gaussian.shift + u)

    def whitened(self, gaussian: Gaussian, x: Array) -> Array:
        return self.cholesky.whiten(gaussian.factor, x - gaussian.anchor) - gaussian.shift


class _Tuning(NamedTuple):
    ridge: Array
    """Zero, unless warm-up has found the precision too ill-conditioned to factorise."""
    fit: Fit

    @property
    def suffices(self) -> Array:
        return self.fit.suffices


@dataclass(frozen=True)
class GaussianField(Update):
    """With a ridge R, the field is drawn given an auxiliary v ~ N(x, R^-1). That keeps the target,
    and restrains only the directions in which rounding would have spoilt the draw.
    """

    reference: Reference
    count: int
    name = "Gibbs, sparse multivariate normal"
    searches = True
    exact = True

    def initial_tuning(self, block: Block, shape: Shape) -> _Tuning:
        size = Coordinates(Block(block.latents[self.count :], 0), ()).size
        return _Tuning(jnp.zeros(self.reference.size), initial_fit(size))

    def step(self, conditional: Conditional, source: Source, tuning: _Tuning, clock: Clock) -> Move:
        parts, (ridge, fit) = Parts(conditional, self.reference, self.count), tuning
        # Any anchor gives the same Gaussian. The current value loses the fewest digits.
        scope, shape, root = parts.prepared(parts.x, None), parts.x.shape, jnp.sqrt(ridge)
        noise = lax.cond(ridge.any(), lambda: source[2].normal(shape), lambda: ridge)
        added = self.reference.on_diagonal(ridge), root * noise
        if parts.hypers:
            u = source[0].normal(shape)

            def evaluate(free: Array) -> tuple[Array, tuple[Array, Array]]:
                hypers = parts.at(free)
                gaussian = parts.gaussian(parts.x, parts.given(scope, hypers), added, True)
                x, factor = parts.coloured(gaussian, u), gaussian.factor
                restraint = ((root * (x - parts.x) - noise) ** 2).sum() / 2
                marginal = parts.log_density(x, hypers) - restraint - factor.log_det
                sound = factor.sound & parts.resolves(gaussian, x, free)
                return jnp.where(sound, marginal, -jnp.inf), (x, factor.least)

            free, (x, least), fit = elliptical(
                source[1], fit, clock, parts.cost, evaluate, parts.free, (parts.x, jnp.zeros(()))
            )
            hypers = parts.at(free)
        else:
            gaussian, hypers = parts.gaussian(parts.x, scope, added, True), ()
            maps = partial(parts.coloured, gaussian), partial(parts.whitened, gaussian)
            x, least = source[0].gaussian(*maps, shape), gaussian.factor.least
            # A factor that rounding has spoilt would give wrong draws, so it gives none.
            x = jnp.where(gaussian.factor.sound & jnp.isfinite(x).all(), x, parts.x)

        def needed() -> Array:
            diagonal = parts.cholesky.diagonal(self.reference.entries(parts.given(scope, hypers)))
            return jnp.nan_to_num(_RIDGE * least_pivot() * jnp.abs(diagonal), posinf=0)

        # A ridge itself lifts the least pivot to a few times its own share.
        limit = jnp.where(ridge.any(), 16 * _RIDGE, 2) * least_pivot()
        kept = jnp.where(clock.adapting, 0, ridge)
        ridge = lax.cond(clock.adapting & (least < limit), needed, lambda: kept)
        return Move(parts.values(x, hypers), _Tuning(ridge, fit))
