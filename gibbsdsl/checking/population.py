"""Many independent chains under one plan, advanced together."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.engine.programs import Program, find_device
from gibbsdsl.planning.plan import Plan
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.sweep.scans import Scan, SystematicScan
from gibbsdsl.updates.base import Clock

type Rows = dict[str, np.ndarray]
"""Each latent's stored value, with a leading axis for chains."""


def cost(plan: Plan) -> int:
    """About how many numbers a sweep works on."""
    return sum(step.structure.cost + step.sites + 20 * step.colours for step in plan.steps)


def fresh_seed(random: np.random.Generator) -> np.ndarray:
    return random.integers(2**32, size=2, dtype=np.uint32)


def row(rows: Rows, which: Any) -> Rows:
    return {name: values[which] for name, values in rows.items()}


class Population:
    def __init__(
        self, plan: Plan, rows: Rows, random: np.random.Generator, scan: Scan | None = None
    ) -> None:
        self._kernel, self._random = Kernel(plan, scan or SystematicScan()), random
        self._start = Program(jax.vmap(self._kernel.initial), find_device(None), rows)
        self._state, self._sweep = self._start(rows), 0
        self._advance = Program(self._swept, find_device(None), *self._arguments(0, False))

    @property
    def tuning(self) -> list[Array]:
        return jax.tree.leaves(self._state.tuning)

    def restart(self, rows: Rows) -> None:
        """Put the chains at `rows`, with the tuning that they have."""
        self._state = self._start(rows)._replace(tuning=self._state.tuning)

    def advance(self, sweeps: int, adapting: bool = False) -> Rows:
        self._state, rows = self._advance(*self._arguments(sweeps, adapting))
        self._sweep += sweeps
        return jax.device_get(rows)

    def _arguments(self, sweeps: int, adapting: bool) -> tuple[Any, ...]:
        end = self._sweep + sweeps
        clock = map(np.int32, (self._sweep, end, end if adapting else 0))
        return fresh_seed(self._random), self._state, *clock

    def _swept(
        self, seed: Array, states: State, first: Array, end: Array, warmup: Array
    ) -> tuple[State, dict[str, Array]]:
        def sweep(chain: Array, turn: Array, state: State) -> State:
            return self._kernel.sweep(state, Source(seed)[chain][turn], Clock(turn, warmup))

        def run(chain: Array, state: State) -> tuple[State, dict[str, Array]]:
            state = lax.fori_loop(first, end, partial(sweep, chain), state)
            return state, self._kernel.values(state)

        chains = jnp.arange(len(states.cursor))
        if self.tuning and find_device(None).platform == "cpu":
            # Tuned updates loop, and in a batch every chain would wait for the slowest.
            return lax.map(lambda own: run(*own), (chains, states))
        return jax.vmap(run)(chains, states)
