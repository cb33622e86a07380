"""A costly joint move that stands by if warm-up shows that plain updates mix well without it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update
from gibbsdsl.updates.coordinates import Coordinates

_ARRIVAL, _WATCHED = 10, 60
_MOST_CORRELATION = 0.85
_STANDBY_CHANCE = 1 / 64


class _Watch(NamedTuple):
    visits: Array
    last: Array
    """Where this move left the block."""
    mean: Array
    squares: Array
    jumps: Array
    """The sum of the squares of how far the plain updates moved it from there."""
    needed: Array


@dataclass(frozen=True)
class Standby(Update):
    """For a block that is one site, and an `update` that never rejects."""

    update: Update
    exact = True
    view = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.update.name

    def initial_tuning(self, block: Block, shape: Shape) -> tuple[Any, _Watch]:
        zeros = [jnp.zeros(Coordinates(block, shape).size)] * 4
        watch = _Watch(jnp.zeros(()), *zeros, needed=jnp.asarray(True))  # type: ignore[misc]
        return self.update.initial_tuning(block, shape), watch

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        (own, watch), coordinates = tuning, Coordinates(conditional.block, ())
        watching = clock.adapting & (watch.visits < _ARRIVAL + _WATCHED)

        def move() -> Move:
            values, tuned, _ = self.update.step(conditional, source[1], own, clock)
            before, after = coordinates.of(conditional.current), coordinates.of(values)
            seen = lax.cond(watching, lambda: _seen(watch, before, after), lambda: watch)
            return Move(values, (tuned, seen))

        chance = source[0].accept(jnp.full((), math.log(_STANDBY_CHANCE), float))
        # The first sweep of all still makes the move, which takes a distant start to the data.
        due = (watch.needed | chance) & (~clock.settling | (clock.sweep == 0))
        return lax.cond(due, move, lambda: Move(conditional.current, tuning))


def _seen(watch: _Watch, before: Array, after: Array) -> _Watch:
    count = watch.visits + 1 - _ARRIVAL
    offset = jnp.where(count > 0, after - watch.mean, 0)
    mean = watch.mean + offset / jnp.maximum(count, 1)
    squares = watch.squares + offset * (after - mean)
    jumps = watch.jumps + jnp.where(count > 0, (before - watch.last) ** 2, 0)
    # Under a lag-one correlation r, the mean square of a jump is 2 (1 - r) variances.
    quick = (count == _WATCHED) & (jumps > 2 * (1 - _MOST_CORRELATION) * squares).all()
    return _Watch(watch.visits + 1, after, mean, squares, jumps, ~quick)
