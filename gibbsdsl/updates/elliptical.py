"""Elliptical slice sampling under a Student t fitted in warm-up (Nishihara, Murray and Adams 2014).

Where the fit is good, about two evaluations give a nearly independent draw of a few coordinates.
Where it is close, one does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.cholesky import small_root
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, select
from gibbsdsl.updates.coordinates import Coordinates

MOST_COORDINATES = 8
_RECENT, _YOUNG = 20, 100
_ANGLE = 0.58 * math.pi
"""Just past a quarter turn, so that the moves that are taken make up for those that are not."""
_WIDER = 3.0
_MOST_SHRINKS = 100
MOST_REPEATS = 24
_REPEATED_ROWS = 4096
"""The moves of one visit evaluate about this many rows at most, unless one move takes more."""


class Fit(NamedTuple):
    visits: Array
    mean: Array
    covariance: Array
    root: Array
    inverse: Array
    recent: Array
    """The mean square of each coordinate's distance from the mean, over the last few visits."""
    hits: Array
    """The share of moves whose first trial is taken."""
    jumps: Array
    """The mean square of each coordinate's change in one move."""
    repeats: Array
    suffices: Array
    """Whether the moves alone give nearly independent draws."""

    @property
    def gain(self) -> Array:
        """Early visits are soon forgotten, as they come from a distant start. Later ones last."""
        lead = self.visits + 16 + 8 * len(self.mean)
        return jnp.minimum(8 / lead, 1.5 / jnp.maximum(self.visits - 150, 1))


def initial_fit(size: int) -> Fit:
    eye = jnp.eye(size)
    moves = jnp.ones(size), jnp.zeros(()), jnp.ones(size), jnp.int32(1), jnp.asarray(False)
    return Fit(jnp.zeros(()), jnp.zeros(size), eye, eye, eye, *moves)


def _refitted(fit: Fit, free: Array, hits: Array, jumps: Array, least: int, most: int) -> Fit:
    gain = fit.gain
    offset = jnp.where(fit.visits > 0, free - fit.mean, 0)
    covariance = (1 - gain) * (fit.covariance + gain * offset[:, None] * offset)
    variances, jumps = jnp.diagonal(covariance), fit.jumps + gain * (jumps - fit.jumps)
    roots = small_root(covariance, variances * jnp.finfo(free.dtype).eps ** 0.75)
    # With a lag-one correlation r, the jump is 2 (1 - r) variances and the time (1 + r) / (1 - r).
    time = jnp.nan_to_num(4 * variances / jumps - 1).max()
    repeats = jnp.clip(time * jnp.clip(time / 4, 0.9, 1.5) + 0.3, least, most).astype(jnp.int32)
    recent = fit.recent + (offset**2 - fit.recent) / _RECENT
    # A chain that arrived late leaves the fit far too wide, which must then be forgotten too.
    stale = (_RECENT * recent < variances).any()
    visits = jnp.minimum(fit.visits + 1, jnp.where(stale, _YOUNG, jnp.inf))
    # The noise of the fit makes even a normal target slower with each coordinate.
    suffices = (visits > _YOUNG + 4 * len(free)) & (time < 2.5 + len(free) / 4)
    mean = free - (1 - gain) * offset
    hits = fit.hits + gain * (hits - fit.hits)
    return Fit(visits, mean, covariance, *roots, recent, hits, jumps, repeats, suffices)


class _Point(NamedTuple):
    free: Array
    log_density: Array
    extra: Any


class _Search(NamedTuple):
    turn: Array
    angle: Array
    left: Array
    right: Array
    waiting: Array
    point: _Point


def elliptical[T](
    source: Source,
    fit: Fit,
    clock: Clock,
    rows: int,
    evaluate: Callable[[Array], tuple[Array, T]],
    free: Array,
    extra: T,
    current: Array | None = None,
    most: int = MOST_REPEATS,
    rough: bool = False,
) -> tuple[Array, T, Fit]:
    """New coordinates, what else `evaluate` gave there beside their log-density, and the new fit.

    If the `current` log-density is not finite, `free` and `extra` come back unchanged.
    A `rough` density may have far shelves, as a mixture has where a component empties.
    """

    def move(turn: Array, carry: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        before, hits, jumps = carry
        own = _widened(fit, jnp.where(turn % 2 == 1, _WIDER, 1.0)) if rough else fit
        point, hit = _move(source[turn], own, evaluate, before, (turn == 0) & (current is None))
        return point, hits + hit * share, jumps + (point.free - before.free) ** 2 * share

    start = _Point(free, jnp.zeros(()) if current is None else current, extra)
    share, sums = 1 / fit.repeats.astype(float), (jnp.zeros(()), jnp.zeros_like(free))
    end, hits, jumps = lax.fori_loop(jnp.int32(0), fit.repeats, move, (start, *sums))
    most = min(max(_REPEATED_ROWS // max(rows, 1), 1), most)
    # Little data makes moves cheap, and tails that warm-up has not seen likely.
    least = max(most // (3 if rough else 8), 1)
    refitted = partial(_refitted, fit, end.free, hits, jumps, least, most)
    return end.free, end.extra, lax.cond(clock.adapting, refitted, lambda: fit)


def _widened(fit: Fit, by: Array) -> Fit:
    return fit._replace(root=fit.root * by, inverse=fit.inverse / by, hits=fit.hits / by)


def _move(
    source: Source,
    fit: Fit,
    evaluate: Callable[[Array], tuple[Array, Any]],
    start: _Point,
    unknown: Array,
) -> tuple[_Point, Array]:
    """The new point, and whether it was the first trial.

    If the density at the start is `unknown`, a turn 0 finds it, with no second copy of code.
    """
    size = len(start.free)
    # With many coordinates, heavy tails would spread the distance from the mean too widely.
    freedom = max(4, 3 * size - 8)
    white = (fit.inverse * (start.free - fit.mean)).sum(1)
    normal = source[0].normal((2 * size + freedom,))
    # The t is a normal with a random scale, which is drawn first.
    other = normal[:size] * jnp.sqrt((freedom + (white**2).sum()) / (normal[size:] ** 2).sum())
    height, place, kind = source[1].uniform((3,))
    # One trial at a fixed angle is a Metropolis step, which is the better use of a close fit.
    single = (fit.hits > 0.75 - size / 100) & (fit.visits > _YOUNG) & (kind < 0.8)
    first = jnp.where(single, _ANGLE, 2 * math.pi * place)

    def shrink(search: _Search) -> _Search:
        angle, starting = search.angle, search.turn == 0
        point = white * jnp.cos(angle) + other * jnp.sin(angle)
        trial = fence(start.free + (fit.root * (point - white)).sum(1))
        found = _Point(trial, *fence(evaluate(trial)))
        widths = (freedom + (point**2).sum()) / (freedom + (white**2).sum())
        ratio = (
            found.log_density - search.point.log_density + (freedom + size) / 2 * jnp.log(widths)
        )
        inside = jnp.where(starting, found.log_density > -jnp.inf, ratio > jnp.log(height))
        left = jnp.where(angle < 0, angle, search.left)
        right = jnp.where(angle > 0, angle, search.right)
        following = left + (right - left) * source[2][search.turn].uniform()
        return _Search(
            search.turn + 1,
            jnp.where(starting, first, following),
            left,
            right,
            (inside == starting) & (starting | ~single),
            jax.tree.map(partial(jnp.where, inside), found, search.point),
        )

    start = start._replace(log_density=jnp.where(unknown, -jnp.inf, start.log_density))
    usable = unknown | (start.log_density > -jnp.inf)
    search = _Search(
        (~unknown).astype(jnp.uint32), first * ~unknown, first - 2 * math.pi, first, usable, start
    )
    end = lax.while_loop(lambda s: s.waiting & (s.turn < _MOST_SHRINKS), shrink, search)
    return end.point, (end.turn == 2) & (end.point.free != start.free).any()


@dataclass(frozen=True)
class EllipticalSlice(Update):
    """For a block that is one site."""

    most_repeats: int
    rough: bool
    name = "elliptical slice"
    searches = True

    def initial_tuning(self, block: Block, shape: Shape) -> Fit:
        return initial_fit(Coordinates(block, shape).size)

    def step(self, conditional: Conditional, source: Source, tuning: Fit, clock: Clock) -> Move:
        coordinates, current = Coordinates(conditional.block, ()), conditional.current

        def evaluate(free: Array) -> tuple[Array, None]:
            return coordinates.log_density(conditional, coordinates.moved(current, free)), None

        start, effort = coordinates.of(current), (self.most_repeats, self.rough)
        free, _, tuning = elliptical(
            source, tuning, clock, conditional.width, evaluate, start, None, None, *effort
        )
        return Move(
            select((free != start).any(), coordinates.moved(current, free), current), tuning
        )
