"""Draws against integer thresholds, eight to each hash.

A hash gives two words, h and l, and site k of eight takes a_k h + b_k l modulo 2^32. Each of those
is exactly uniform, and together they are a random point of a lattice of 2^64 points in the
8-dimensional cube. The outcomes of eight draws are a box in that cube. By the box's Fourier series,
its share of the points is its volume to within 2^-33 for average multipliers. These were chosen by
the spectral test.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.platforms import fence, on_cpu

WHOLE = np.uint32(2**31)
"""Stands for a probability of one."""
MULTIPLIERS = np.array(
    [
        [1, 0, 0xBBEA5339, 0x8B462AB1, 0xB92A8D72, 0xB4BCFAE9, 0xD9C743C1, 0xDFFB9C29],
        [0, 1, 0x0249EFC9, 0x61DD2212, 0xE59F2051, 0x0767D7D3, 0xF624D61C, 0xBEC5CC45],
    ],
    np.uint32,
)
_SITES = MULTIPLIERS.shape[1]
Hash = Callable[[Array], tuple[Array, Array]]


def words(hashed: Hash, shape: Sequence[int]) -> Array:
    """Integers below `WHOLE`."""
    count = math.prod(shape)
    high, low = hashed(lax.iota(np.uint32, -(-count // _SITES)))
    if on_cpu():
        # A vector takes one site from each of many hashes.
        with jax.enable_x64(True):
            # As one array, or XLA would work each hash out twice.
            both = fence(high.astype(np.uint64) << 32 | low.astype(np.uint64))
            high, low = (both >> 32).astype(np.uint32), both.astype(np.uint32)
        first, second = MULTIPLIERS[..., None]
    else:
        # A thread takes neighbouring sites from one hash.
        high, low = (word[:, None] for word in lax.optimization_barrier((high, low)))
        first, second = MULTIPLIERS
    points = (high * first + low * second) >> 1
    if count % _SITES or shape[0] != _SITES:
        points = fence(points)  # Or finding each one's hash takes a division.
    return points.ravel()[:count].reshape(shape)


def look_up(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def draw_by_class(thresholds: list[Array], classes: Array, hashed: Hash) -> Array:
    """For each element, how many of its class's `thresholds` a random word reaches."""
    # Fences keep the look-up, which cannot be vectorised, in one loop with long rows.
    long_rows = (-1,) if classes.size % _SITES else (_SITES, -1)
    rows = fence(classes.reshape(long_rows if on_cpu() else classes.shape))
    thresholds = lax.optimization_barrier(thresholds)
    chance = words(hashed, rows.shape)
    passed = ((look_up(table, rows) <= chance).astype(np.int8) for table in thresholds)
    drawn = fence(sum(passed, jnp.zeros(rows.shape, np.int8)))
    return drawn.reshape(classes.shape)
