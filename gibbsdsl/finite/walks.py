"""Simulated walks: each step inverts its row's distribution function by bisection."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.finite.transitions import Integers, Transitions

_TILE = 2**18
"""The steps of all walks in one call, which has one shape however long they are."""
_WIDTH = 512


class Rows(NamedTuple):
    """The rows of a CSR array, as running sums."""

    starts: Array
    targets: Array
    sums: Array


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
        groups = np.split(degrees, [self.size] if transitions.hubs else [])
        self.depths = tuple(int(group.max() - 1).bit_length() for group in groups)
        with jax.enable_x64(True):
            self.rows = Rows(*map(jnp.asarray, (graph.indptr, graph.indices, sums)))

    def walks(self, starts: Integers, steps: int, random: np.random.Generator) -> Integers:
        """A row for each start: the start, and the state after each step."""
        paths = np.empty((len(starts), steps + 1), np.int64)
        paths[:, 0] = starts
        width = min(_WIDTH, 1 << (len(starts) - 1).bit_length())
        length = min(_TILE // width, max(64, 1 << (steps - 1).bit_length()))

        def fill(first: int, stream: np.random.Generator) -> None:
            group = paths[first : first + width]
            with jax.enable_x64(True):
                here = jnp.asarray(np.resize(group[:, 0], width), self.rows.targets.dtype)
                for done in range(0, steps, length):
                    uniforms = stream.random((length, len(self.depths), width))
                    here, tile = _walked(self.rows, here, uniforms, self.size, self.depths)
                    window = group[:, 1 + done : 1 + done + length]
                    window[:] = np.asarray(tile)[: len(window), : window.shape[1]]

        firsts = range(0, len(starts), width)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, firsts, random.spawn(len(firsts))))
        return paths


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

    last, path = lax.scan(step, here, uniforms)
    return last, path.T


def _next(rows: Rows, here: Array, uniform: Array, depth: int) -> Array:
    """The first entry of each row whose running sum exceeds the uniform. The last sum is 1."""

    def read(table: Array, at: Array) -> Array:
        return table.at[at].get(mode="promise_in_bounds", wrap_negative_indices=False)

    at, last = read(rows.starts, here), read(rows.starts, here + 1) - 1

    def halve(level: Array, at: Array) -> Array:
        stride = jnp.left_shift(1, depth - 1 - level).astype(at.dtype)
        passed = read(rows.sums, jnp.minimum(at + stride - 1, last)) <= uniform
        return jnp.where(passed, at + stride, at)

    return read(rows.targets, lax.fori_loop(0, depth, halve, at))
