"""Finding each chain's start."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gibbsdsl.engine.chains import REPAIR, STARTS, batched, seeded
from gibbsdsl.engine.inits import Given
from gibbsdsl.engine.programs import Program
from gibbsdsl.engine.reuse import Memo
from gibbsdsl.engine.rows import Rows, joined, padded
from gibbsdsl.errors import ModelError
from gibbsdsl.sweep.repair import Repair
from gibbsdsl.sweep.starts import Spread, Start, assess, find_start
from gibbsdsl.tracing.graph import Graph

_SPARE_CHAIN = 2**31
"""Probes take their randomness from chain numbers that no run reaches."""


class Starter:
    def __init__(
        self,
        graph: Graph,
        seed: np.ndarray,
        given: Sequence[Given],
        device: Any,
        width: int = 1,
        memo: Memo | None = None,
    ) -> None:
        self.graph, self.seed, self.given, self.device = graph, seed, given, device
        self.has_repaired = False
        self._width, self._memo = width, memo or Memo()
        start = batched(seeded(partial(find_start, graph), STARTS), width)
        self._start = self.program(
            ("start", *given[0]), start, *self._arguments([0], given, [Spread()], 0)
        )
        self.example: Start = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), self._start.results
        )

    def program(self, name: Hashable, function: Callable[..., Any], *examples: Any) -> Program:
        """A program that later calls with this model and data find again by its `name`."""
        key = name, self._width, self.device
        return self._memo(key, lambda: Program(function, self.device, *examples))

    def _arguments(
        self, chains: Sequence[int], given: Sequence[Given], spreads: Sequence[Spread], first: int
    ) -> Any:
        """Those of the group that begins at `first`."""
        rows = padded(first, self._width, len(chains)).tolist()
        return (
            np.tile(self.seed, (self._width, 1)),
            np.array([chains[i] for i in rows], np.uint32),
            {name: np.stack([given[i][name] for i in rows]) for name in given[0]},
            Spread(*np.array([spreads[i] for i in rows], jnp.result_type(float)).T.copy()),
        )

    def _attempts(
        self, chains: Sequence[int], given: Sequence[Given], spreads: Sequence[Spread]
    ) -> Iterator[Start]:
        """One group after another."""
        for first in range(0, len(chains), self._width):
            found = jax.device_get(self._start(*self._arguments(chains, given, spreads, first)))
            yield _at(found, slice(len(chains) - first))

    def _assessed(self, states: Rows) -> Iterator[Start]:
        function = batched(lambda own: assess(self.graph, own, {}), self._width)
        for first in range(0, len(states), self._width):
            group = states[padded(first, self._width, len(states))]
            found = jax.device_get(self.program("assess", function, group)(group))
            yield _at(found, slice(len(states) - first))

    def probes(self, spreads: Sequence[Spread]) -> Iterator[Start]:
        """A state for each of `spreads`, which may be infeasible and ignores `init`."""
        free = {name: np.full_like(value, np.nan) for name, value in self.given[0].items()}
        chains = range(_SPARE_CHAIN, _SPARE_CHAIN + len(spreads))
        for group in self._attempts(chains, [free] * len(spreads), spreads):
            yield from (_at(group, row) for row in range(len(group.totals)))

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

    def starts(self, earlier: Rows | None = None) -> Rows:
        """Feasible stored values for each chain. `earlier` has those at which another run ended."""
        count = len(self.given)
        attempts = self._attempts(range(count), self.given, [Spread()] * count)
        groups = self._assessed(earlier) if earlier else attempts
        found: Start = jax.tree.map(lambda *arrays: joined(arrays), *groups)
        sound = np.all([np.isfinite(found.totals).all(1), *found.holds.values()], 0)
        values = found.values if sound.all() else jax.tree.map(np.copy, found.values)
        for chain in np.flatnonzero(~sound):
            for name, value in self._feasible(chain, _at(found, chain)).items():
                values[name][chain] = value
        return Rows(values)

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


def _at(starts: Start, rows: int | slice) -> Start:
    return jax.tree.map(lambda array: array[rows], starts)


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
