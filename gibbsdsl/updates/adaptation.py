"""Warm-up tuning, site by site: a step size, and the covariance of a site's coordinates."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.ir.nodes import Shape
from gibbsdsl.updates.base import Clock

_MOST_UNROLLED = 16


class Spread(NamedTuple):
    """A running mean, and a square root R of the running covariance with its inverse."""

    visits: Array
    mean: Array
    root: Array
    inverse: Array


class Tuning(NamedTuple):
    visits: Array
    """How often each site has been tuned. A site that is seldom picked keeps a large gain."""
    scale: Array
    spread: Spread | None

    def colour(self, noise: Array) -> Array:
        """White noise with the covariance of the site."""
        if self.spread is None:
            return noise
        if noise.shape[-1] > _MOST_UNROLLED:
            return _times(self.spread.root, noise)
        # XLA adds columns in vectors, but the entries of a row one by one.
        columns = (self.spread.root[..., i] * noise[..., i, None] for i in range(noise.shape[-1]))
        return reduce(jnp.add, columns)


def initial(shape: Shape, scale: Array, size: int) -> Tuning:
    """Tuning for sites of this `shape`, with a covariance if `size` is more than one."""
    spread = None
    if size > 1:
        identity = jnp.broadcast_to(jnp.eye(size), (*shape, size, size))
        spread = Spread(jnp.zeros(shape), jnp.zeros((*shape, size)), identity, identity)
    return Tuning(jnp.zeros(shape), scale, spread)


def adapted(
    tuning: Tuning, clock: Clock, observe: Callable[[], tuple[Array, Array, Array]]
) -> Tuning:
    """One Robbins-Monro step in warm-up, and none after it.

    `observe` gives how much too small the scale was (zero on average when it is right), the
    site's new coordinates, and the standard deviation that the scale implies for them.
    """

    def adapt() -> Tuning:
        shortfall, free, width = observe()
        visits = tuning.visits + 1
        gain = jnp.minimum(1, 2 * visits**-0.6)
        gain = gain.reshape(gain.shape + (1,) * (shortfall.ndim - gain.ndim))
        limit = jnp.finfo(gain.dtype).max ** 0.4
        scale = jnp.clip(tuning.scale * jnp.exp(gain * shortfall), 1 / limit, limit)
        # The approach from a distant start says nothing of the covariance.
        arrived = clock.sweep >= clock.warmup // 7
        return Tuning(visits, scale, tuning.spread and _learn(tuning.spread, free, arrived, width))

    return lax.cond(clock.adapting, adapt, lambda: tuning)


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[..., None, :]).sum(-1)


def _learn(spread: Spread, free: Array, arrived: Array, width: Array) -> Spread:
    """C <- C + g d d', as rank-one changes to R and its inverse (Suttorp, Hansen and Igel 2009).

    The offset d from the running mean is measured in units of `width`, and capped. The gain g
    falls as 3 / visits, which forgets early sweeps. Only the shape of C is
    learnt: its determinant stays one, and the tuned scale gives its size.
    """
    size = free.shape[-1]
    visits, width = (spread.visits * arrived + 1)[..., None], width[..., None]
    offset = jnp.where(visits > 1, free - spread.mean, 0)
    white = _times(spread.inverse, offset)
    square = (white * white).sum(-1, keepdims=True)
    direction = jnp.where(square > 0, white * lax.rsqrt(square), 0)
    gain = 3 / (visits + 5 * size**2)
    stretch = jnp.sqrt(1 + gain * jnp.minimum(square / width**2, 4 * size))[..., None]
    column, row = direction[..., :, None], direction[..., None, :]
    root = spread.root + (stretch - 1) * _times(spread.root, direction)[..., :, None] * row
    inverse = spread.inverse + (1 / stretch - 1) * column * (column * spread.inverse).sum(
        -2, keepdims=True
    )
    volume = stretch ** (1 / size)
    return Spread(
        visits[..., 0],
        free - offset * (1 - jnp.minimum(1, 3 / visits)),
        root / volume,
        inverse * volume,
    )
