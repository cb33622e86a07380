"""From logits and a uniform to an index, by the inverse of the running sum."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.platforms import fence

_MANY = 256


def index_at(logits: Array | list[Array], uniform: Array) -> Array:
    if isinstance(logits, list) and len(logits) == 2:
        log_odds = fence(_forbid_nan(logits[0]) - _forbid_nan(logits[1]))
        return (uniform * (1 + jnp.exp(log_odds)) < 1).astype(np.int32)
    return invert(relative_weights(logits), uniform)


def probabilities(logits: Array | list[Array]) -> Array:
    """The probability that `Source.choose` gives each index, along the first axis."""
    logits = _forbid_nan(jnp.stack(logits) if isinstance(logits, list) else logits)
    top = logits.max(0)
    first = (jnp.arange(len(logits)) == 0).reshape(-1, *[1] * top.ndim)
    weights = jnp.where(top > -jnp.inf, jnp.where(logits == top, 1, jnp.exp(logits - top)), first)
    return weights / weights.sum(0)


def relative_weights(logits: Array | list[Array]) -> Array | list[Array]:
    """exp(`logits`), scaled along the first axis so that the largest is one."""
    if isinstance(logits, list):
        return _listed_weights(fence(logits))
    logits = _forbid_nan(logits)
    return fence(jnp.exp(logits - logits.max(0)))


def _listed_weights(logits: list[Array]) -> list[Array]:
    logits = [_forbid_nan(logit) for logit in logits]
    top = reduce(jnp.maximum, logits)
    return [jnp.exp(logit - top) for logit in logits]


def invert(weights: Array | list[Array], uniform: Array) -> Array:
    """The index at which the running sum of `weights` passes the share `uniform` of their total."""
    if isinstance(weights, list):
        sums = list(accumulate(weights))
        return count_true([partial <= uniform * sums[-1] for partial in sums[:-1]], uniform.shape)
    if uniform.size >= _MANY:
        return _invert_in_turn(weights, uniform * weights.sum(0))
    # Rounding in a parallel sum must not give a forbidden value a sliver of probability.
    running = jnp.where(weights > 0, jnp.cumsum(weights, 0), 0)
    return jnp.argmax(running > uniform * running.max(0), 0).astype(np.int32)


def _invert_in_turn(weights: Array, target: Array) -> Array:
    """Value by value, which is several times quicker than `cumsum` when the sites are many."""

    def visit(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Any, None]:
        (left, found), (weight, index) = carry, row
        return (left - weight, jnp.where((left >= 0) & (weight > 0), index, found)), None

    rows = weights, jnp.arange(len(weights), dtype=np.int32)
    start = target, jnp.zeros(target.shape, np.int32)
    return lax.scan(visit, start, rows, unroll=16)[0][1]


def count_true(flags: list[Array], shape: Sequence[int]) -> Array:
    return sum((flag.astype(np.int32) for flag in flags), jnp.zeros(shape, np.int32))


def _forbid_nan(logits: Array) -> Array:
    return jnp.where(logits > -jnp.inf, logits, -jnp.inf)
