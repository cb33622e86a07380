"""Slice sampling with shrinkage (Neal 2003), along each axis of a site's learnt covariance.

The first interval has a random width with a heavy tail, in place of stepping out. That reaches
across heavy-tailed targets, and leaves one loop for all the sites of a colour to share.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.source import Source
from gibbsdsl.updates import adaptation
from gibbsdsl.updates.adaptation import Tuning
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, select
from gibbsdsl.updates.coordinates import Coordinates

_LARGEST_COVARIANCE = 32
_WIDTH_PER_JUMP = 8.0
_MOST_SHRINKS = 200


class _Search(NamedTuple):
    """Offsets along a line are measured from the current point."""

    turn: Array
    left: Array
    right: Array
    offset: Array
    log_density: Array
    waiting: Array


class SliceSampling(Update):
    name = "slice"
    searches = True

    def initial_tuning(self, block: Block, shape: Shape) -> Tuning:
        size = Coordinates(block, shape).size
        widths = jnp.full((*shape, size), _WIDTH_PER_JUMP)
        return adaptation.initial(shape, widths, size if size <= _LARGEST_COVARIANCE else 1)

    def step(self, conditional: Conditional, source: Source, tuning: Tuning, clock: Clock) -> Move:
        coordinates, shape = Coordinates(conditional.block, conditional.shape), conditional.shape

        if not coordinates.size:
            return Move(conditional.current, tuning)

        def log_density(free: Array) -> Array:
            return coordinates.log_density(
                conditional, coordinates.moved(conditional.current, free)
            )

        def along(
            source: Source, axis: Array | int, free: Array, current: Array
        ) -> tuple[Array, Array, Array]:
            direction = tuning.colour((jnp.arange(coordinates.size) == axis).astype(float))
            height, stretch, place = source[0].uniform((3, *shape))
            level, width = current + jnp.log(height), tuning.scale[..., axis] / stretch
            # The interval is a cell of a grid, so that chains which share their uniforms can meet.
            white = free if tuning.spread is None else jnp.matvec(tuning.spread.inverse, free)
            cells = white[..., axis] / width
            place += cells - jnp.floor(cells)
            place -= jnp.floor(place)

            def shrink(search: _Search) -> _Search:
                span = search.right - search.left
                trial = fence(search.left + span * source[1][search.turn].uniform(shape))
                found = fence(log_density(free + trial[..., None] * direction))
                inside = search.waiting & (found >= level)
                return _Search(
                    search.turn + 1,
                    jnp.where(trial < 0, trial, search.left),
                    jnp.where(trial < 0, search.right, trial),
                    jnp.where(inside, trial, search.offset),
                    jnp.where(inside, found, search.log_density),
                    search.waiting & ~inside,
                )

            start = _Search(
                jnp.uint32(0),
                -width * place,
                width * (1 - place),
                jnp.zeros(shape),
                current,
                jnp.isfinite(current),
            )
            end = lax.while_loop(
                lambda s: s.waiting.any() & (s.turn < _MOST_SHRINKS), shrink, start
            )
            return free + end.offset[..., None] * direction, end.log_density, end.offset

        def scan(carry: tuple[Array, Array], axis: Array) -> tuple[tuple[Array, Array], Array]:
            free, current, offset = along(source[axis], axis, *carry)
            return (free, current), offset

        free = coordinates.of(conditional.current)
        current = coordinates.log_density(conditional, conditional.current)
        if coordinates.size == 1:
            free, _, offset = along(source, 0, free, current)
            offsets = offset[..., None]
        else:
            (free, _), offsets = lax.scan(scan, (free, current), jnp.arange(coordinates.size))
            offsets = jnp.moveaxis(offsets, 0, -1)

        def observe() -> tuple[Array, Array, Array]:
            shortfall = jnp.minimum(_WIDTH_PER_JUMP * jnp.abs(offsets) / tuning.scale - 1, 2)
            return shortfall, free, jnp.exp(jnp.log(tuning.scale).mean(-1)) / _WIDTH_PER_JUMP

        # A site that has not moved keeps its stored value to the last bit.
        values = select(
            (offsets != 0).any(-1),
            coordinates.moved(conditional.current, free),
            conditional.current,
        )
        return Move(values, adaptation.adapted(tuning, clock, observe))
