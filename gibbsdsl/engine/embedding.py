"""One chain as pure functions, for use inside the caller's own JAX code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.engine.probing import checked_starts
from gibbsdsl.engine.starting import Starter
from gibbsdsl.ir.nodes import Tensor
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.sweep.starts import Spread, find_start
from gibbsdsl.updates.base import Clock


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ChainState(Mapping[str, Array]):
    """A pytree. `state[name]` is a variable or deterministic, under any axes that JAX has added."""

    inner: State
    sweeps: Array
    kernel: Kernel = field(metadata={"static": True}, repr=False)

    def _value(self, tensor: Tensor) -> Array:
        def evaluate(inner: State) -> Array:
            return self.kernel.scope(inner).tensor(tensor)

        for _ in self.sweeps.shape:
            evaluate = jax.vmap(evaluate)
        return evaluate(self.inner)

    @property
    def log_density(self) -> Array:
        return self._value(Tensor(self.kernel.graph.log_density(), ()))

    def __getitem__(self, name: str) -> Array:
        return self._value(self.kernel.graph.values[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernel.graph.recorded)

    def __len__(self) -> int:
        return len(self.kernel.graph.recorded)


class Sampler(NamedTuple):
    init: Callable[[Array], ChainState]
    step: Callable[[Array, ChainState], ChainState]


def _source(key: Array) -> Source:
    return Source(jax.random.bits(key, (2,), np.uint32))


def embed(kernel: Kernel, starter: Starter, warmup: int) -> Sampler:
    # Faults are raised here, since `init` cannot raise under `jit`.
    (fallback,) = checked_starts(kernel.plan, starter)

    def init(key: Array) -> ChainState:
        source = _source(key)
        start = find_start(kernel.graph, source[0], starter.given[0], Spread())
        if starter.has_repaired:
            start = starter.repair(source[1], start)
        # A start that is known to be feasible backs up a search that has failed.
        values = jax.tree.map(
            lambda own, known: jnp.where(start.feasible, own, known), start.values, fallback
        )
        return ChainState(kernel.initial(values), jnp.int32(0), kernel)

    def step(key: Array, state: ChainState) -> ChainState:
        inner = kernel.sweep(state.inner, _source(key), Clock(state.sweeps, warmup))
        return ChainState(inner, jnp.minimum(state.sweeps, 2**31 - 2) + 1, kernel)

    return Sampler(jax.jit(init), jax.jit(step))
