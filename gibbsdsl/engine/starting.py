"""Finding each chain's start."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gibbsdsl.engine.chains import REPAIR, STARTS, batched, seeded
from gibbsdsl.engine.inits import Given
from gibbsdsl.engine.programs import Program
from gibbsdsl.errors import ModelError
from gibbsdsl.sweep.repair import Repair
from gibbsdsl.sweep.starts import Spread, Start, assess, find_start
from gibbsdsl.tracing.graph import Graph

_SPARE_CHAIN = 2**31
"""Probes take their randomness from chain numbers that no run reaches."""


class Starter:
    def __init__(
        self, graph: Graph, seed: np.ndarray, given: Sequence[Given], device: Any, width: int = 1
    ) -> None:
        self.graph, self.seed, self.given, self.device = graph, seed, given, device
        self.has_repaired = False
        self._width = width
        start = batched(seeded(partial(find_start, graph), STARTS), width)
        self._start = Program(start, device, *self._stacked([(0, given[0], Spread())]))
        self.example: Start = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), self._start.results
        )

    def _stacked(self, jobs: list[tuple[int, Given, Spread]]) -> Any:
        """The arguments for one group, which copies of the last job fill up."""
        chains, given, spreads = zip(*jobs, *jobs[-1:] * (self._width - len(jobs)), strict=True)
        return (
            np.tile(self.seed, (self._width, 1)),
            np.array(chains, np.uint32),
            {name: np.stack([one[name] for one in given]) for name in given[0]},
            Spread(*np.array(spreads, jnp.result_type(float)).T.copy()),
        )

    def _attempts(self, jobs: list[tuple[int, Given, Spread]]) -> Iterator[Start]:
        for first in range(0, len(jobs), self._width):
            group = jobs[first : first + self._width]
            yield from _unstacked(self._start(*self._stacked(group)), len(group))

    def _assessed(self, states: Sequence[Given]) -> Iterator[Start]:
        def stacked(first: int) -> Given:
            group = [states[min(first + i, len(states) - 1)] for i in range(self._width)]
            return {name: np.stack([one[name] for one in group]) for name in states[0]}

        function = batched(lambda own: assess(self.graph, own, {}), self._width)
        program = Program(function, self.device, stacked(0))
        for first in range(0, len(states), self._width):
            yield from _unstacked(program(stacked(first)), min(self._width, len(states) - first))

    def probes(self, spreads: Sequence[Spread]) -> Iterator[Start]:
        """A state for each of `spreads`, which may be infeasible and ignores `init`."""
        free = {name: np.full_like(value, np.nan) for name, value in self.given[0].items()}
        return self._attempts([(_SPARE_CHAIN + i, free, s) for i, s in enumerate(spreads)])

    @cached_property
    def repair(self) -> Repair:
        held = [
            name
            for name in self.given[0]
            if not all(np.isnan(one[name]).any() for one in self.given)
        ]
        return Repair(self.graph, held)

    @cached_property
    def _repair(self) -> Program:
        return Program(
            seeded(self.repair, REPAIR), self.device, self.seed, np.uint32(0), self.example
        )

    def starts(self, earlier: Sequence[Given] | None = None) -> list[Given]:
        """Feasible stored values for each chain. `earlier` has those at which another run ended."""
        jobs = [(chain, given, Spread()) for chain, given in enumerate(self.given)]
        found = self._assessed(earlier) if earlier else self._attempts(jobs)
        return [self._feasible(chain, start) for chain, start in enumerate(found)]

    def _feasible(self, chain: int, start: Start) -> Given:
        for name, holds in start.holds.items():
            if not holds:
                raise ModelError(
                    f"The `init` of {name!r} lies outside the variable's support. Start it inside."
                )
        if not np.isfinite(start.totals).all():
            refuse_invalid(self.graph, start)
            self.has_repaired = True
            start = jax.device_get(self._repair(self.seed, np.uint32(chain), start))
            refuse_invalid(self.graph, start)
        if not np.isfinite(start.totals).all():
            advice = (
                "Change `init` to a state that the model allows"
                if self.given[0]
                else "If the model allows any state, pass one as `init`"
            )
            raise ModelError(
                "No feasible start was found: the log-density is -inf in "
                f"{_culprits(self.graph, start.totals == -np.inf)}. {advice}; otherwise check the "
                "constraints, the distributions' parameters (probabilities must sum to 1), and "
                "that the data lies in their supports."
            )
        return start.values


def _unstacked(starts: Start, count: int) -> Iterator[Start]:
    arrays, tree = jax.tree.flatten(jax.device_get(starts))
    return (jax.tree.unflatten(tree, [a[i] for a in arrays]) for i in range(count))


def _culprits(graph: Graph, flags: np.ndarray) -> str:
    origins = (str(f.origin) for f, flag in zip(graph.factors, flags, strict=True) if flag)
    return " and ".join(list(dict.fromkeys(origins))[:3])


def refuse_invalid(graph: Graph, start: Start) -> None:
    """A NaN or +inf is a fault, unless another term forbids the state anyway."""
    if not (start.totals == -np.inf).any() and not np.isfinite(start.totals).all():
        kind = "NaN" if np.isnan(start.totals).any() else "+inf"
        raise ModelError(
            f"The log-density is {kind} in {_culprits(graph, ~np.isfinite(start.totals))}, at a "
            "state within the variables' domains. Look for a log or root of a negative number, 0 "
            "* inf, 0 / 0, or data at the very end of its support. Narrow the domain, or forbid "
            "such states with jnp.where(allowed, term, -jnp.inf)."
        )
