"""Simulated walks: each step inverts its row's distribution function from a guide table.

A row of d entries cuts the unit interval into d cells (Chen and Asau 1974). The guide gives the
first entry that ends in each cell or later, and a short bisection finds the rest.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.finite.transitions import Integers, Transitions, per_entry

_TILE = 2**18
"""The steps of all walks in one call, which has one shape however long they are."""
_WIDTH = 512


class Rows(NamedTuple):
    """The rows of a CSR array, as running sums."""

    starts: Array
    targets: Array
    sums: Array
    guide: Array


class Stepper:
    """Moves states by uniforms: one for the step, and one more if the chain has hubs."""

    def __init__(self, transitions: Transitions) -> None:
        graph, self.size = transitions.graph, transitions.size
        degrees = np.diff(graph.indptr)
        sums = np.empty(graph.nnz)
        order = np.argsort(degrees, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(degrees[order])) + 1):
            entries = graph.indptr[rows, None] + np.arange(degrees[rows[0]])
            running = np.cumsum(graph.data[entries], axis=1)
            sums[entries] = running / running[:, -1:]
        lengths = per_entry(graph, degrees)
        cells = np.minimum((sums * lengths).astype(lengths.dtype), lengths - 1)
        crowds = np.bincount(per_entry(graph, graph.indptr[:-1]) + cells, minlength=graph.nnz)
        guide = (np.cumsum(crowds) - crowds).astype(graph.indptr.dtype)
        groups = np.split(crowds, [graph.indptr[self.size]] if transitions.hubs else [])
        self.depths = tuple(int(group.max()).bit_length() for group in groups)
        with jax.enable_x64(True):
            self.rows = Rows(*jax.device_put((graph.indptr, graph.indices, sums, guide)))

    def walks(self, starts: Integers, steps: int, random: np.random.Generator) -> Integers:
        """A row for each start: the start, and the state after each step."""
        paths = np.empty((steps + 1, len(starts)), self.rows.targets.dtype)
        paths[0] = starts
        width = min(_WIDTH, 1 << (len(starts) - 1).bit_length())
        length = min(_TILE // width, max(64, 1 << (steps - 1).bit_length()))

        def fill(first: int, stream: np.random.Generator) -> None:
            group = paths[:, first : first + width]
            with jax.enable_x64(True):
                here = jnp.asarray(np.resize(group[0], width), self.rows.targets.dtype)
                for done in range(0, steps, length):
                    uniforms = stream.random((length, len(self.depths), width))
                    here, tile = _walked(self.rows, here, uniforms, self.size, self.depths)
                    window = group[1 + done : 1 + done + length]
                    window[:] = np.asarray(tile)[: len(window), : window.shape[1]]

        firsts = range(0, len(starts), width)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, firsts, random.spawn(len(firsts))))
        return paths.T


def moved(rows: Rows, here: Array, uniforms: Array, size: int, depths: tuple[int, ...]) -> Array:
    here = _next(rows, here, uniforms[0], depths[0])
    if len(depths) > 1:
        here = jnp.where(here < size, here, _next(rows, here, uniforms[1], depths[1]))
    return here


@partial(jax.jit, static_argnames=("size", "depths"))
def _walked(
    rows: Rows, here: Array, uniforms: Array, size: int, depths: tuple[int, ...]
) -> tuple[Array, Array]:
    def step(here: Array, uniforms: Array) -> tuple[Array, Array]:
        here = moved(rows, here, uniforms, size, depths)
        return here, here

    return lax.scan(step, here, uniforms)


def _next(rows: Rows, here: Array, uniform: Array, depth: int) -> Array:
    """The first entry of each row whose running sum exceeds the uniform. The last sum is 1."""

    def read(table: Array, at: Array) -> Array:
        return table.at[at].get(mode="promise_in_bounds", wrap_negative_indices=False)

    # Fused into one loop, each look-up would wait for the last one's cache miss: twice as slow.
    apart = lax.optimization_barrier
    first, end = apart((read(rows.starts, here), read(rows.starts, here + 1)))
    cell = apart(jnp.minimum(first + (uniform * (end - first)).astype(first.dtype), end - 1))
    at = apart(read(rows.guide, cell))
    for level in reversed(range(depth)):
        passed = read(rows.sums, jnp.minimum(at + (2**level - 1), end - 1)) <= uniform
        at = apart(at + (passed.astype(at.dtype) << level))
    return apart(read(rows.targets, at))
