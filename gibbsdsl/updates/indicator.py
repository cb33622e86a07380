"""An indicator and its normal coefficient together: the first with the second integrated out.

Apart, a narrow spike traps them: the coefficient is too small ever to favour the slab.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.analysis.algebra import LINEAR, SQUARE
from gibbsdsl.families.spaces import Continuous, Finite
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, select


class Indicator(Update):
    name = "Gibbs, indicator with its normal coefficient"
    exact = True

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        shape, space = conditional.shape, conditional.block.latents[0].space
        assert isinstance(space, Finite)
        means, scales, logits = [], [], []
        for code in range(len(space.values)):
            natural = conditional.natural_parameters(
                Continuous(), (jnp.asarray(code, space.dtype),)
            )
            means.append(natural.get(LINEAR, 0) / (-2 * natural[SQUARE]))
            scales.append(lax.rsqrt(-2 * natural[SQUARE]))
            # A normal's integral is its height at the mean times its width.
            peak = conditional.log_density((jnp.full(shape, code, space.dtype), means[-1]))
            logits.append(peak + jnp.log(scales[-1]))
        chosen = source[0].choose(logits)
        mean, scale = (lax.select_n(chosen, *options) for options in (means, scales))

        def whiten(x: Array) -> Array:
            return (x - mean) / scale

        value = source[1].gaussian(lambda z: mean + scale * z, whiten, shape, len(shape))
        proper = (jnp.stack(logits) < np.inf).all(0) & jnp.isfinite(value)
        return Move(select(proper, (chosen.astype(space.dtype), value), conditional.current))
