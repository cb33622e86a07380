"""Exact Gibbs for sites that are normal vectors, each drawn from its precision matrix.

Where rounding has swamped that matrix, as with collinear covariates, a draw from it would be wrong.
Such a site takes Metropolis steps of that shape, judged by the density itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.algebra import LINEAR, SQUARE
from gibbsdsl.random.gaussian import from_precision
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, Values, select
from gibbsdsl.updates.coordinates import Coordinates

_LEAST_PIVOT = 1e4
"""As a share of its diagonal entry, in units of rounding."""
_WALK_STEPS = 16


@dataclass(frozen=True)
class MultivariateNormal(Update):
    family: str = "multivariate normal"
    name = "Gibbs, multivariate normal"
    exact = True
    view = "natural"

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        natural = conditional.natural_parameters()
        square = natural[SQUARE]
        shift = natural.get(LINEAR, jnp.zeros(square.shape[1:]))

        def run(source: Source) -> tuple[Array, Array]:
            drawn, pivot = from_precision(_precision(square), shift, source.normal(shift.shape))
            sound = (pivot > _LEAST_PIVOT * jnp.finfo(pivot.dtype).eps) & jnp.isfinite(drawn).all(0)
            return jnp.moveaxis(drawn, 0, -1), sound

        def log_ratio(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
            x, y = (jnp.moveaxis(own[0], -1, 0) for own in (first, second))
            slope = shift - (_precision(square) * (x + y)).sum(1) / 2
            return jnp.where(first[1] & second[1], ((x - y) * slope).sum(0), jnp.nan)

        drawn, sound = source[0].draw(run, log_ratio)
        coordinates = Coordinates(conditional.block, conditional.shape)
        walked = _walk(conditional, coordinates, square, source[1], ~sound.all())
        free = jnp.where(sound[..., None], drawn, walked)
        return Move(coordinates.moved(conditional.current, free))


def _precision(square: Array) -> Array:
    return -square - square.swapaxes(0, 1)


def _walk(
    conditional: Conditional, coordinates: Coordinates, square: Array, source: Source, needed: Array
) -> Array:
    size, shape = len(square), conditional.shape

    def attempt(turn: Array, carry: Values) -> Values:
        own, diagonal = source[turn], jnp.eye(size).reshape(size, size, *[1] * len(shape))
        lifted = _precision(square) * (1 + 4 * size * jnp.finfo(square.dtype).eps * diagonal)
        noise = own[0].normal((size, *shape)) * 2.38 / math.sqrt(size)
        step, _ = from_precision(lifted, jnp.zeros_like(noise), noise, seldom=True)
        # Every other step is of any length, so that a distant start is left quickly.
        reach = jnp.exp(turn % 2 * 16 * own[1].uniform((*shape, 1)) ** 2)
        # The first turn only weighs the start.
        candidate = carry[0] + jnp.where(turn > 0, reach * jnp.moveaxis(step, 0, -1), 0)
        density = conditional.log_density(coordinates.moved(conditional.current, candidate))
        return select(own[2].accept(density - carry[1]), (candidate, density), carry)

    start: Values = (coordinates.of(conditional.current), jnp.full(shape, -jnp.inf, float))
    return _seldom(jnp.where(needed, 1 + _WALK_STEPS, 0), attempt, start)[0]


def _seldom[T](turns: Array, body: Callable[[Array, T], T], start: T) -> T:
    """A loop that costs nothing when it has no turns. Under `vmap`, a branch would always run."""
    jaxpr = jax.make_jaxpr(body)(turns, start)

    def tied(turn: Array, carry: T) -> T:
        # Unless all that it reads is tied to the turn, XLA moves work in front of the loop.
        read, turn = lax.optimization_barrier((list(jaxpr.consts), turn))
        results = jax.core.eval_jaxpr(jaxpr.jaxpr, read, turn, *jax.tree.leaves(carry))
        return jax.tree.unflatten(jax.tree.structure(carry), results)

    return lax.fori_loop(0, turns, tied, start)
