"""A source that draws nothing: it marks each draw in the traced code with its probabilities."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching

from gibbsdsl.random.choices import probabilities
from gibbsdsl.random.source import Source, stride_chance

FORK = Primitive("fork")
"""An independent index for each element, from the probabilities along a last axis."""
FORK.def_abstract_eval(lambda table: jax.core.ShapedArray(table.shape[:-1], np.int32))
_LONGEST_ORDER = 8


def _fork_batched(tables: Sequence[Array], axes: Sequence[int]) -> tuple[Array, int]:
    return FORK.bind(jnp.moveaxis(tables[0], axes[0], 0)), 0


batching.primitive_batchers[FORK] = _fork_batched


class Unlisted(Exception):
    """A draw whose outcomes cannot be listed."""


class TooMany(Exception):
    """The outcomes could be listed, but are too many."""


def _fork(table: Any, shape: Sequence[int]) -> Array:
    return FORK.bind(jnp.broadcast_to(jnp.asarray(table, float), (*shape, np.shape(table)[-1])))


@dataclass(frozen=True)
class Enumerating(Source):
    """Every draw is independent of the others, so there are no addresses to keep."""

    words: Any = None
    most_listed = 2**20

    def __getitem__(self, child: int | Array) -> Self:
        return self

    def _hash(self, counter: Array) -> tuple[Array, Array]:
        raise Unlisted

    def chance(self, probability: float, shape: Sequence[int]) -> Array:
        return _fork([1 - probability, probability], shape) == 1

    def integer(self, count: int, shape: Sequence[int] = ()) -> Array:
        return _fork(np.full(count, 1 / count), shape)

    def pick(self, thresholds: Array) -> Array:
        return _fork(jnp.diff(thresholds, prepend=0.0, append=1.0), ())

    def permutation(self, count: int) -> Array:
        if count > _LONGEST_ORDER:
            raise TooMany
        orders = jnp.array(list(permutations(range(count))), np.int32)
        return orders[self.integer(math.factorial(count))]

    def stride(self, start: Array, scale: Array, most: int) -> Array:
        chances = stride_chance(jnp.arange(-most, most + 1), scale[..., None], most)
        return start + (_fork(chances, start.shape).astype(int) - most)

    def accept(self, log_ratio: Array) -> Array:
        log = jnp.where(jnp.isnan(log_ratio), -jnp.inf, jnp.minimum(log_ratio, 0))
        return _fork(jnp.stack([-jnp.expm1(log), jnp.exp(log)], -1), log.shape) == 1

    def choose(self, logits: Array | list[Array]) -> Array:
        return FORK.bind(jnp.moveaxis(probabilities(logits), 0, -1))

    def choose_by_class(self, chances: list[Array], classes: Array) -> Array:
        return FORK.bind(jnp.stack(chances, -1)[classes])
