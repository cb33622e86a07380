"""Random-walk Metropolis on every space (Metropolis et al. 1953).

Continuous latents take a normal step in their free coordinates, and the others a symmetric jump.
Warm-up tunes each site's step towards the best acceptance rate for its dimension.
"""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.families.spaces import Jumping
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.source import Source
from gibbsdsl.updates import adaptation
from gibbsdsl.updates.adaptation import Tuning
from gibbsdsl.updates.base import (
    Clock,
    Conditional,
    Move,
    Update,
    Values,
    by_site,
    per_site,
    select,
)
from gibbsdsl.updates.coordinates import Coordinates

_LARGEST_COVARIANCE = 512
_BEST_STEP = 2.38


def jumped(
    conditional: Conditional, source: Source, values: Values, scale: Array
) -> tuple[Values, Array]:
    """`values` with a jump in the latents that have no free coordinates, and where it is valid."""
    block, shape = conditional.block, conditional.shape
    jumping = [(i, x, x.space) for i, x in enumerate(block.latents) if isinstance(x.space, Jumping)]
    count = sum(math.prod(block.events(latent)) for _, latent, _ in jumping)
    moved, valid = list(values), jnp.ones(shape, bool)
    for i, latent, space in jumping:
        batch = shape + block.events(latent)
        scales = jnp.broadcast_to(scale.reshape(shape + (1,) * (len(batch) - len(shape))), batch)
        moved[i], inside = space.jump(source[i][0], values[i], scales)
        if len(block.latents) > 1 or count > 1:
            # Any subset of a site can jump, but usually few events do, so that jumps are accepted.
            chosen = source[i][1].chance(min(0.75, 2 / count), batch)
            moved[i], inside = (
                jnp.where(per_site(chosen, moved[i]), moved[i], values[i]),
                inside | ~chosen,
            )
        valid &= by_site(inside, shape).all(-1)
    return tuple(moved), valid


def _walked(source: Source, free: Array, tuning: Tuning) -> Array:
    scale, spread = tuning.scale[..., None], tuning.spread

    def whiten(step: Array) -> Array:
        return (step if spread is None else jnp.matvec(spread.inverse, step)) / scale

    return source.walk(free, lambda noise: scale * tuning.colour(noise), whiten)


class RandomWalk(Update):
    name = "Metropolis"
    rejects = True

    def initial_tuning(self, block: Block, shape: Shape) -> Tuning:
        size = Coordinates(block, shape).size
        scale = jnp.full(shape, _BEST_STEP / math.sqrt(max(size, 1)))
        return adaptation.initial(shape, scale, size if size <= _LARGEST_COVARIANCE else 1)

    def step(self, conditional: Conditional, source: Source, tuning: Tuning, clock: Clock) -> Move:
        coordinates = Coordinates(conditional.block, conditional.shape)
        size = max(coordinates.size, 1)
        target = 0.234 + 0.206 / size

        def attempt(
            source: Source, values: Values, log_density: Array, tuning: Tuning
        ) -> tuple[Values, Array, Tuning, Array]:
            candidate = values
            if coordinates.size:
                free = _walked(source[0], coordinates.of(values), tuning)
                candidate = coordinates.moved(values, free)
            candidate, valid = jumped(conditional, source[1], candidate, tuning.scale)
            candidate = fence(candidate)
            proposed = jnp.where(valid, coordinates.log_density(conditional, candidate), -jnp.inf)
            accepted = fence(source[2].accept(proposed - log_density))
            values = select(accepted, candidate, values)

            def observe() -> tuple[Array, Array, Array]:
                chance = jnp.nan_to_num(jnp.exp(jnp.minimum(proposed - log_density, 0)))
                return (
                    chance - target,
                    coordinates.of(values),
                    tuning.scale * math.sqrt(size) / _BEST_STEP,
                )

            tuning = adaptation.adapted(tuning, clock, observe)
            return values, jnp.where(accepted, proposed, log_density), tuning, accepted

        start = (
            conditional.current,
            coordinates.log_density(conditional, conditional.current),
            tuning,
        )
        count = max(
            getattr(latent.space, "jumps_per_sweep", 1) for latent in conditional.block.latents
        )
        if count == 1:
            values, _, tuning, accepted = attempt(source, *start)
            return Move(values, tuning, accepted)

        def repeat(
            carry: tuple[Values, Array, Tuning], turn: Array
        ) -> tuple[tuple[Values, Array, Tuning], Array]:
            values, log_density, tuning, accepted = attempt(source[turn], *carry)
            return (values, log_density, tuning), accepted

        (values, _, tuning), accepted = lax.scan(repeat, start, jnp.arange(count))
        return Move(values, tuning, accepted.mean(0, dtype=float))
