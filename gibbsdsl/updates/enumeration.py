"""Exact Gibbs for finite sites: weigh every value, and draw one."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.families.spaces import Finite
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update

_MOST_UNROLLED, _MOST_TABULATED = 4, 16
_BATCH_SIZE = 2**16


def log_states(block: Block) -> float:
    """The natural log of how many values one site of `block` has."""
    return sum(
        math.prod(block.events(latent)) * math.log(len(latent.space.values))
        if isinstance(latent.space, Finite)
        else math.inf
        for latent in block.latents
    )


def site_value(block: Block, state: Any) -> tuple[Any, ...]:
    """The codes of the `state`-th value of a site: the digits of that number."""
    values, place = [], 1
    for latent in block.latents:
        assert isinstance(latent.space, Finite)
        base, events = len(latent.space.values), block.events(latent)
        places = place * base ** np.arange(math.prod(events), dtype=np.int32).reshape(events)
        digits = state.reshape(state.shape + (1,) * len(events))
        if events or len(block.latents) > 1:
            digits = digits // places % base
        values.append(digits.astype(latent.space.dtype))
        place *= base ** math.prod(events)
    return tuple(values)


class Enumeration(Update):
    name = "Gibbs by enumeration"
    exact = True
    view = "logits"

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        block = conditional.block
        count = round(math.exp(log_states(block)))
        listed = np.arange(count if count <= _MOST_TABULATED else 0, dtype=np.int32)
        values = [site_value(block, np.array(state)) for state in listed]
        if values and (classes := conditional.classes(values)):
            drawn = source.choose_by_class(classes.chances, classes.of_sites)
            return Move(site_value(block, drawn))
        if count > _MOST_UNROLLED:
            room = max(_BATCH_SIZE, count * math.prod(conditional.shape))
            batch = min(count, max(room // conditional.width, 1))
            # Equal batches compile once; the states past the end repeat the last.
            states = jnp.minimum(jnp.arange(-(-count // batch) * batch, dtype=np.int32), count - 1)
            logits = lax.map(
                lambda state: conditional.log_density_at(site_value(block, state)),
                states,
                batch_size=batch if batch > 1 else None,
            )
            return Move(site_value(block, source.choose(logits[:count])))
        return Move(site_value(block, source.choose(list(map(conditional.log_density_at, values)))))
