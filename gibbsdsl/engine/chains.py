"""Chains in groups: one compiled program advances a group, and threads share the groups out."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.engine.programs import Program
from gibbsdsl.engine.recording import Moments, Record, Recorder
from gibbsdsl.engine.rows import Rows, padded
from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.source import Source
from gibbsdsl.random.stock import Stock, stocked
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.updates.base import Clock

STARTS, SWEEPS, REPAIR, CHECKS = range(4)
"""The branches of a chain's random source."""
# XLA compiles a loop to a single kernel only while it touches under a megabyte.
_BLOCK_BYTES = 2**19
# A call costs as much as a thousand sweeps of a small model, so it fills several blocks.
_BUFFER_BYTES = 2**22
_LARGEST_BUFFER_BYTES = 2**24


def seeded(function: Callable[..., Any], branch: int) -> Callable[..., Any]:
    """`function` of a seed and a chain's number, in place of that chain's source."""
    return lambda seed, chain, *arguments: function(Source(seed)[chain][branch], *arguments)


def group_width(kernel: Kernel, chains: int, platform: str) -> int:
    """How many chains one program batches. It never depends on the threads, so draws do not."""
    size = sum(step.structure.cost + step.sites for step in kernel.plan.steps)
    if platform == "cpu":
        widest = min(1024 // size, chains // 8, 32) if kernel.in_order else 1
    else:
        widest = 2**28 // size
    return math.ceil(chains / math.ceil(chains / max(widest, 1)))


class Leg(NamedTuple):
    """A stretch of a run: `first` sweeps, then, if `draws` is not 0, that many `thin` apart."""

    sweep: Any
    first: Any
    thin: Any
    draws: Any
    summarised: Any
    """How many draws the moments hold already."""
    warmup: Any


class Group(NamedTuple):
    """Chains that advance together. Every array has a leading axis for them."""

    chains: Any
    state: State
    moments: dict[str, Moments]


def batched(function: Callable[..., Any], width: int) -> Callable[..., Any]:
    """`function` over a leading axis. One chain is not batched, so that its branches stay real."""
    if width > 1:
        return jax.vmap(function)

    def alone(*arguments: Any) -> Any:
        return jax.tree.map(lambda a: a[None], function(*jax.tree.map(lambda a: a[0], arguments)))

    return alone


def _in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: lax.map(lambda own: function(*own), arguments)


Carry = tuple[tuple[State, Stock], dict[str, Moments], Record]


def _put(first: Array, buffer: Array, rows: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(buffer, rows, first, 1, allow_negative_indices=False)


class Advance:
    """The compiled loop. Its lengths are arguments, so one compilation serves the whole run."""

    def __init__(self, recorder: Recorder, width: int, device: Any) -> None:
        self.recorder, self.kernel, self.width = recorder, recorder.kernel, width
        row = width * sum(recorder.bytes_per_draw().values())
        on_cpu = device.platform == "cpu"
        budget = np.clip((16 if on_cpu else 1024) * row, _BUFFER_BYTES, _LARGEST_BUFFER_BYTES)
        self._block = _BLOCK_BYTES // row if on_cpu and row < _BLOCK_BYTES // 64 else None
        """For short rows, how many draws the innermost buffers hold."""
        self.capacity = int(np.clip(budget // row, 1, 2**17 if self._block else 2**14))
        self.capacity -= self.capacity % (self._block or 1)
        searches = any(step.kernel.searches for step in self.kernel.plan.steps)
        self._in_turn = on_cpu and width > 1 and searches
        """Whether chains sweep one after another, since in a batch all would await the slowest."""
        latents = self.kernel.graph.latents
        values = {
            x.name: jax.ShapeDtypeStruct((width, *x.leaf.shape), x.leaf.dtype) for x in latents
        }
        self.begin = Program(
            batched(self._begin, width), device, jax.ShapeDtypeStruct((width,), np.uint32), values
        )
        example = Leg(*[np.int32(0)] * len(Leg._fields))
        seed, group = np.zeros(2, np.uint32), self.begin.results
        self._rows = jax.eval_shape(self._record, group.state, group.moments, 1.0)[1]
        self.run = Program(self._run, device, seed, group, example, self.blank(), reuses_last=True)

    def blank(self, draws: int | None = None, chains: int | None = None) -> Record:
        """Room for draws; by default, the buffers that `run` fills."""
        lead = chains or self.width, self.capacity if draws is None else draws
        return jax.tree.map(lambda row: np.empty(lead + row.shape[1:], row.dtype), self._rows)

    def group(self, starts: Rows, rows: np.ndarray, first: int) -> Group:
        """The group that begins with chain `first`. Copies of the last chain fill up the last."""
        chains = padded(first, self.width, len(rows))
        return self.begin(chains.astype(np.uint32), starts[rows[chains]])

    def _begin(self, chain: Array, values: dict[str, Array]) -> Group:
        return Group(chain, self.kernel.initial(values), self.recorder.blank_moments())

    def _record(self, state: State, moments: dict[str, Moments], count: Array) -> Any:
        summarized, found = batched(self.recorder.record, self.width)(state)
        # Taken with the chains' axis, and from finished values, moments change in place.
        summarized = fence(summarized)
        return {n: own.with_draw(summarized[n], count) for n, own in moments.items()}, found

    def _run(self, seed: Array, group: Group, leg: Leg, buffers: Record) -> tuple[Group, Record]:
        words = jax.vmap(seeded(Source.key_words, SWEEPS), (None, 0))(seed, group.chains)
        sweep, stock = stocked(
            lambda number, source, state: self.kernel.sweep(
                state, source, Clock(number, leg.warmup)
            ),
            words,
            group.state,
            _in_turn if self._in_turn else partial(batched, width=self.width),
        )

        def draw(first: Array, place: Array, carry: Carry) -> Carry:
            (chain, moments, buffers), turn = carry, first + place
            end = leg.sweep + leg.first + turn * leg.thin
            state, stock = lax.fori_loop(
                jnp.where(turn == 0, leg.sweep, end - leg.thin), end, sweep, chain
            )
            count = (leg.summarised + turn + 1).astype(float)
            moments, found = self._record(state, moments, count)
            # A leg that ends between two draws must leave the acceptances for the second.
            read = (leg.draws > 0) | (end <= leg.warmup)
            state = state._replace(counts=[jnp.where(read, 0, own) for own in state.counts])
            rows = jax.tree.map(lambda row: row[:, None], found)
            return (state, stock), moments, jax.tree.map(partial(_put, place), buffers, rows)

        def block(number: Array, carry: Carry) -> Carry:
            (chain, moments, buffers), first = carry, number * size
            chain, moments, found = lax.fori_loop(
                zero,
                jnp.minimum(turns - first, size),
                partial(draw, first),
                (chain, moments, jax.tree.map(jnp.zeros_like, self.blank(size))),
            )
            return chain, moments, jax.tree.map(partial(_put, first), buffers, found)

        zero, turns, size = jnp.int32(0), jnp.maximum(leg.draws, 1), self._block or 1
        (state, _), moments, buffers = lax.fori_loop(
            zero,
            -(-turns // size),
            block if self._block else partial(draw, zero),
            ((group.state, stock), group.moments, buffers),
        )
        return Group(group.chains, state, moments), buffers
