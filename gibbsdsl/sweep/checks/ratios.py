"""The exact check of a conditional that is a distribution: its density ratios are the model's."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.random.source import Source
from gibbsdsl.sweep.checks.views import WORK, Finding, Named, View, perturbed, worst
from gibbsdsl.tracing.graph import UserSampler
from gibbsdsl.updates.base import select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.user import draw


def compare_ratios(
    sampler: UserSampler, view: View, source: Source, values: Named, stage: int, colour: Array
) -> Finding:
    """Compare log p(x') - log p(x) with the conditional's, for a typical x and x' of all sorts."""
    conditional = view.conditional(values, stage, colour)
    laws = [sampler.laws[sampler.latents.index(latent)] for latent in conditional.block.latents]
    current, shape, real = conditional.current, conditional.shape, view.real(stage, colour)
    free_shape = (*shape, Coordinates(conditional.block, shape).size)
    precision = float(jnp.finfo(jnp.result_type(float)).eps)

    def scores(turn: Array) -> tuple[Array, Array, Array]:
        """Turns cycle through a draw, a step away from one, and a step away from the state."""
        own = source[turn]
        drawn, valid = draw(sampler, conditional, own[0])
        scale = jnp.exp(8 * own[1].uniform(shape) - 6)
        near = select(jnp.broadcast_to(turn % 3 == 1, shape), drawn, current)
        other, inside = perturbed(
            conditional, own[2], near, scale[..., None] * own[3].normal(free_shape), scale
        )
        point = select((turn % 3 == 0) | ~inside, drawn, other)
        density = conditional.log_density(point)
        return (
            density,
            conditional.log_law(laws, point, current),
            (turn % 3 == 0) & ~(valid & jnp.isfinite(density)),
        )

    turns = 3 * int(np.clip(WORK // view.cost // 64, 2, 16))
    density, law, outside = lax.map(scores, jnp.arange(turns))
    expected, found = density - density[0], jnp.where(jnp.isnan(law), -jnp.inf, law) - law[0]
    size = jnp.abs(density[0]) + jnp.abs(law[0]) + jnp.abs(jnp.nan_to_num(expected, neginf=0))
    tolerance = 10 * math.sqrt(precision) * 100 ** (precision < 1e-10) + 3e3 * precision * size
    # Where both give a point next to no weight, the conditional's parameters may have rounded it.
    floor = 0.4 * math.log(precision)
    misses = (found == -jnp.inf) & (
        expected
        > (
            floor
            if conditional.block.latents[0].space.discrete
            else 0.9 * math.log(jnp.finfo(found.dtype).tiny)
        )
    )
    counts = real & ((jnp.maximum(expected, found) > floor) | misses) & jnp.isfinite(density[0])
    gap = jnp.nan_to_num(jnp.abs(expected - found), nan=jnp.inf, posinf=jnp.inf)
    return worst(Finding(outside & real, jnp.where(counts, gap / tolerance, 0), expected, found))
