"""Chains in groups: one compiled program advances a group, and threads share the groups out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.engine.programs import Program
from gibbsdsl.engine.recording import Moments, Record, Recorder
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.updates.base import Clock

STARTS, SWEEPS, REPAIR, CHECKS = range(4)
"""The branches of a chain's random source."""
# XLA compiles a loop to a single kernel only while it touches under a megabyte.
_BUFFER_BYTES = 2**19
_DEVICE_BUFFER_BYTES = 2**28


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


def _put(turn: Array, buffer: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(buffer, row, turn, 0, allow_negative_indices=False)


class Advance:
    """The compiled loop. Its lengths are arguments, so one compilation serves the whole run."""

    def __init__(self, recorder: Recorder, width: int, device: Any) -> None:
        self.recorder, self.kernel, self.width = recorder, recorder.kernel, width
        row = width * sum(recorder.bytes_per_draw().values())
        budget = _BUFFER_BYTES if row < 1024 else max(2**22, min(16 * row, 2**24))
        budget = budget if device.platform == "cpu" else _DEVICE_BUFFER_BYTES
        self.capacity = int(np.clip(budget // row, 1, 2**14))
        latents = self.kernel.graph.latents
        values = {
            x.name: jax.ShapeDtypeStruct((width, *x.leaf.shape), x.leaf.dtype) for x in latents
        }
        self.begin = Program(
            batched(self._begin, width), device, jax.ShapeDtypeStruct((width,), np.uint32), values
        )
        example = Leg(*[np.int32(0)] * len(Leg._fields))
        self.run = Program(self._run, device, np.zeros(2, np.uint32), self.begin.results, example)

    def groups(
        self, starts: Sequence[Mapping[str, np.ndarray]], firsts: Sequence[int] | None = None
    ) -> list[Group]:
        """The chains at their starts: all groups, or those that begin with the chains `firsts`.

        Copies of the last chain fill up the last group.
        """
        groups = []
        for first in range(0, len(starts), self.width) if firsts is None else firsts:
            chains = np.minimum(np.arange(first, first + self.width), len(starts) - 1).astype(
                np.uint32
            )
            groups.append(
                self.begin(
                    chains,
                    {
                        name: np.stack([starts[c][name] for c in chains.tolist()])
                        for name in starts[0]
                    },
                )
            )
        return groups

    def _begin(self, chain: Array, values: dict[str, Array]) -> Group:
        return Group(chain, self.kernel.initial(values), self.recorder.blank_moments())

    def _run(self, seed: Array, group: Group, leg: Leg) -> tuple[Group, Record]:
        words = jax.vmap(seeded(Source.key_words, SWEEPS), (None, 0))(seed, group.chains)

        def sweep(number: Array, state: State) -> State:
            clock = Clock(number, leg.warmup)
            one = lambda words, state: self.kernel.sweep(state, Source(words)[number], clock)  # noqa: E731
            return batched(one, self.width)(words, state)

        def record(state: State, moments: dict[str, Moments], count: Array) -> Any:
            return batched(partial(self.recorder.record, count=count), self.width)(state, moments)

        def draw(turn: Array, carry: tuple[State, dict[str, Moments], Record]) -> Any:
            state, moments, buffers = carry
            end = leg.sweep + leg.first + turn * leg.thin
            state = lax.fori_loop(
                jnp.where(turn == 0, leg.sweep, end - leg.thin), end, sweep, state
            )
            moments, found = record(state, moments, (leg.summarised + turn + 1).astype(float))
            # A leg that ends between two draws must leave the acceptances for the second.
            read = (leg.draws > 0) | (end <= leg.warmup)
            state = state._replace(counts=[jnp.where(read, 0, own) for own in state.counts])
            return state, moments, jax.tree.map(partial(_put, turn), buffers, found)

        rows = jax.eval_shape(record, group.state, group.moments, jnp.ones(()))[1]
        buffers = jax.tree.map(lambda row: jnp.zeros((self.capacity, *row.shape), row.dtype), rows)
        start = (group.state, group.moments, buffers)
        state, moments, buffers = lax.fori_loop(
            jnp.int32(0), jnp.maximum(leg.draws, 1), draw, start
        )
        return Group(group.chains, state, moments), buffers
