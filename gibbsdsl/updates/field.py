"""Latent Gaussian fields: all their elements at once, and their hyperparameters with them.

Given hyperparameters h, the field is x = m(h) + L(h)'^-1 u, where N(m, (L L')^-1) is the
`Reference`. If the field is Gaussian, u is white noise: x is drawn exactly, and moving h at fixed u
samples h with x integrated out.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.random.cholesky import Factor
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, Values, select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.elliptical import elliptical, initial_fit
from gibbsdsl.updates.reference import Reference


class Gaussian(NamedTuple):
    anchor: Array
    factor: Factor
    shift: Array
    """L' (m - anchor)."""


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
    ) -> Gaussian:
        which = None if fixed is None else False
        parts = self.reference.entries(scope, which), self.reference.gradient(scope, which)
        entries, gradient = parts if fixed is None else map(jnp.add, parts, fixed)
        factor = self.cholesky.factor(lax.optimization_barrier(entries))
        return Gaussian(anchor, factor, self.cholesky.forward(factor, gradient))

    def coloured(self, gaussian: Gaussian, u: Array) -> Array:
        return gaussian.anchor + self.cholesky.backward(gaussian.factor, gaussian.shift + u)

    def whitened(self, gaussian: Gaussian, x: Array) -> Array:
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
        parts = Parts(conditional, self.reference, self.count)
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
