"""Elliptical slice sampling under a Student t fitted in warm-up (Nishihara, Murray and Adams 2014).

Where the fit is good, about two evaluations give a nearly independent draw of a few coordinates.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.random.cholesky import small_root
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, select
from gibbsdsl.updates.coordinates import Coordinates

MOST_COORDINATES = 8
_FREEDOM = 6
_MOST_SHRINKS = 100


class Fit(NamedTuple):
    visits: Array
    mean: Array
    covariance: Array
    root: Array
    inverse: Array


def initial_fit(size: int) -> Fit:
    return Fit(jnp.zeros(()), jnp.zeros(size), jnp.eye(size), jnp.eye(size), jnp.eye(size))


def refitted(fit: Fit, free: Array, clock: Clock) -> Fit:
    """Visit t has a weight of about t^7, which forgets the approach from a distant start."""

    def learn() -> Fit:
        offset = jnp.where(fit.visits > 0, free - fit.mean, 0)
        gain = 8 / (fit.visits + 16 + 8 * len(free))
        covariance = (1 - gain) * (fit.covariance + gain * offset[:, None] * offset)
        floor = jnp.diagonal(covariance) * jnp.finfo(free.dtype).eps ** 0.75
        mean = free - (1 - gain) * offset
        return Fit(fit.visits + 1, mean, covariance, *small_root(covariance, floor))

    return lax.cond(clock.adapting, learn, lambda: fit)


class _Search(NamedTuple):
    turn: Array
    angle: Array
    left: Array
    right: Array
    level: Array
    waiting: Array
    free: Array
    extra: Any


def elliptical[T](
    source: Source,
    fit: Fit,
    free: Array,
    evaluate: Callable[[Array], tuple[Array, T]],
    extra: T,
    current: Array | None = None,
) -> tuple[Array, T]:
    """New coordinates, and what else `evaluate` gave beside their log-density.

    If the `current` log-density is not known, the loop's first turn finds it. Should that not be
    finite, `free` and `extra` come back unchanged.
    """
    size = len(free)
    white, normal = (fit.inverse * (free - fit.mean)).sum(1), source[0].normal((2 * size + _FREEDOM,))
    # The t is a normal with a random scale, which is drawn first.
    scale = jnp.sqrt((_FREEDOM + (white**2).sum()) / (normal[size:] ** 2).sum())
    other = scale * normal[:size]
    height, first = source[1].uniform((2,))
    first *= 2 * math.pi

    def log_t(point: Array) -> Array:
        return -(_FREEDOM + size) / 2 * jnp.log(_FREEDOM + (point**2).sum())

    def shrink(search: _Search) -> _Search:
        angle, starting = search.angle, search.turn == 0
        point = white * jnp.cos(angle) + other * jnp.sin(angle)
        trial = lax.optimization_barrier(free + (fit.root * (point - white)).sum(1))
        found, own = evaluate(trial)
        found = lax.optimization_barrier(found - log_t(point))
        inside = found > search.level
        left = jnp.where(angle < 0, angle, search.left)
        right = jnp.where((angle > 0) & (search.turn > 1), angle, search.right)
        following = left + (right - left) * source[2][search.turn].uniform()
        return _Search(
            search.turn + 1,
            jnp.where(starting, first, following),
            left,
            right,
            jnp.where(starting, found + jnp.log(height), search.level),
            inside == starting,
            *jax.tree.map(
                lambda new, old: jnp.where(inside, new, old), (trial, own), (search.free, search.extra)
            ),
        )

    start = _Search(
        jnp.uint32(current is not None),
        first * (current is not None),
        first - 2 * math.pi,
        first,
        jnp.full((), -jnp.inf, float) if current is None else current - log_t(white) + jnp.log(height),
        jnp.asarray(True) if current is None else jnp.isfinite(current),
        free,
        extra,
    )
    end = lax.while_loop(lambda s: s.waiting & (s.turn < _MOST_SHRINKS), shrink, start)
    return end.free, end.extra


class EllipticalSlice(Update):
    """For a block that is one site."""

    name = "elliptical slice"

    def initial_tuning(self, block: Block, shape: Shape) -> Fit:
        return initial_fit(Coordinates(block, shape).size)

    def step(self, conditional: Conditional, source: Source, tuning: Fit, clock: Clock) -> Move:
        coordinates, current = Coordinates(conditional.block, ()), conditional.current

        def evaluate(free: Array) -> tuple[Array, None]:
            return coordinates.log_density(conditional, coordinates.moved(current, free)), None

        start = coordinates.of(current)
        free, _ = elliptical(source, tuning, start, evaluate, None)
        values = select((free != start).any(), coordinates.moved(current, free), current)
        return Move(values, refitted(tuning, free, clock))
