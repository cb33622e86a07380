"""Coupling from the past (Propp and Wilson 1996).

Chains start from every state at time -T and share their randomness. If they have met by time 0,
their state is that of a chain from the infinite past. If not, T doubles, and each time keeps the
randomness that it had: it is addressed by draw and by time, so T has no effect on the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.engine.programs import Program
from gibbsdsl.errors import ModelError
from gibbsdsl.finite.walks import Stepper, moved
from gibbsdsl.ir.platforms import fence
from gibbsdsl.perfect.bounding import BoundingChain
from gibbsdsl.perfect.factors import FactorGraph
from gibbsdsl.perfect.monotone import Sandwich, reversals
from gibbsdsl.perfect.spins import Spins, are_spins
from gibbsdsl.random.source import Source

_FIRST = 8
_THREADS = 4

type Noise = Callable[[Array, tuple[int, ...]], Array]
"""The uniforms of a numbered moment, with a last axis for the draws."""


class Coupling(NamedTuple):
    run: Callable[[Noise, int, Array], tuple[Array, Array]]
    """For so many draws, from so many sweeps back: each one's state, and whether it is exact."""
    cost: int
    """About how many numbers one sweep of one draw works on."""
    name: str


def of_model(model: FactorGraph) -> Coupling:
    flips = reversals(model)
    bounds: Spins | Sandwich | BoundingChain
    if are_spins(model):
        bounds = Spins(model, BoundingChain.name if flips is None else Sandwich.name)
    else:
        bounds = BoundingChain(model) if flips is None else Sandwich(model, flips)
    count = len(bounds.batches.fields)

    def run(noise: Noise, width: int, sweeps: Array) -> tuple[Array, Array]:
        def update(turn: Array, state: Array) -> Array:
            moment = sweeps * count - 1 - turn
            batch = jax.tree.map(lambda a: jnp.asarray(a)[moment % count], bounds.batches)
            return bounds.update(state, batch, noise(moment, bounds.noise))

        return bounds.outcome(lax.fori_loop(0, sweeps * count, update, bounds.everything(width)))

    return Coupling(run, bounds.cost, bounds.name)


def of_chain(stepper: Stepper) -> Coupling:
    """Every state is followed, by composing each earlier step with the map from there to time 0."""
    size, draws = stepper.size, len(stepper.depths)

    def run(noise: Noise, width: int, steps: Array) -> tuple[Array, Array]:
        states = jnp.broadcast_to(jnp.arange(size, dtype=np.int32)[:, None], (size, width))

        def earlier(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            moment, ends = carry
            # Shared uniforms join most chains fastest, but only separate ones are sure to.
            own = noise(moment, (draws, size + 2))
            uniforms = jnp.where(own[0, -1] < 0.75, own[:, -2:-1], own[:, :size])
            step = moved(stepper.rows, states, uniforms, size, stepper.depths)
            return moment + 1, jnp.take_along_axis(ends, step, 0)

        def apart(carry: tuple[Array, Array]) -> Array:
            return (carry[0] < steps) & (carry[1] != carry[1][0]).any()

        ends = lax.while_loop(apart, earlier, (0 * steps, states))[1]
        return ends[0], (ends == ends[0]).all(0)

    return Coupling(run, size * (4 + sum(stepper.depths)), "all states")


class Past:
    def __init__(self, coupling: Coupling, words: np.ndarray, draws: int, device: Any) -> None:
        room = 2**15 if device.platform == "cpu" else 2**26
        self.width = min(max(room // coupling.cost, 1), 1 << (draws - 1).bit_length(), room // 128)
        self._name, self._words, self._draws = coupling.name, words, draws

        def run(words: Array, numbers: Array, sweeps: Array) -> tuple[Array, Array]:
            def noise(moment: Array, shape: tuple[int, ...]) -> Array:
                def own(number: Array) -> Array:
                    return Source(words)[number][moment].uniform(shape)

                return fence(jax.vmap(own, out_axes=-1)(numbers))

            return coupling.run(noise, self.width, sweeps)

        self._program = Program(run, device, words, np.zeros(self.width, np.uint32), np.int64(0))

    def groups(self, budget: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The draws in order, `width` at a time, with how far back each was known to be exact."""
        firsts = range(0, self._draws, self.width)
        states, sweeps = self._group(0, _FIRST, budget)
        yield states, sweeps
        usual = int(sweeps.max())
        pool = ThreadPoolExecutor(_THREADS)
        try:
            yield from pool.map(lambda first: self._group(first, usual, budget), firsts[1:])
        finally:
            pool.shutdown(cancel_futures=True)

    def _group(self, first: int, back: int, budget: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.arange(first, min(first + self.width, self._draws), dtype=np.uint32)
        sweeps, back = np.zeros(len(numbers), int), min(back, budget)
        while True:
            with jax.enable_x64(True):
                found = self._program(self._words, np.resize(numbers, self.width), np.int64(back))
            states, met = (np.asarray(own)[: len(numbers)] for own in found)
            sweeps[met & (sweeps == 0)] = back
            if met.all():
                return states, sweeps
            if back == budget:
                raise ModelError(
                    f"The chains of draw {numbers[np.argmin(met)]} had not met from {budget:,} "
                    f"sweeps in the past, which is the budget `max_sweeps` (method: {self._name}). "
                    "No draws are returned, since those that finish early are biased. Raise "
                    "`max_sweeps`; or, if the model is strongly coupled or tightly constrained, "
                    "use gd.sample."
                )
            back = min(2 * back, budget)
