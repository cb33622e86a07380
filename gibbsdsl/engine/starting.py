"""Finding each chain's start, and the checks of a model that need values to look at."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gibbsdsl.engine.chains import CHECKS, REPAIR, STARTS, chain_source
from gibbsdsl.engine.inits import Given
from gibbsdsl.engine.programs import Program
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Finite
from gibbsdsl.ir.bounds import is_finite
from gibbsdsl.planning.plan import Plan
from gibbsdsl.sweep.checks.conditionals import explain, make_check
from gibbsdsl.sweep.repair import Repair
from gibbsdsl.sweep.starts import ATTEMPTS, Spread, Start, assess, find_start
from gibbsdsl.tracing.indexing import out_of_range

_PROBE_WORK = 2**22
_SPARE_CHAIN = 2**31
"""Probes take their randomness from chain numbers that no run reaches."""


def _from_seed(
    function: Callable[..., Any], branch: int, seed: Any, chain: Any, *arguments: Any
) -> Any:
    return function(chain_source(seed, chain, branch), *arguments)


class Starter:
    def __init__(self, plan: Plan, seed: np.ndarray, given: Sequence[Given], device: Any) -> None:
        self.plan, self.graph, self.seed, self.given, self.device = (
            plan,
            plan.graph,
            seed,
            given,
            device,
        )
        self._float = jnp.result_type(float).type

        start = partial(_from_seed, partial(find_start, self.graph), STARTS)
        self._start = Program(start, device, seed, np.uint32(0), given[0], self._spread())
        self.has_repaired = False
        self._checks = []
        for step in plan.steps:
            if (check := make_check(self.graph, step)) is not None:
                run = partial(_from_seed, check, CHECKS)
                self._checks.append(
                    (step, Program(run, device, seed, np.uint32(0), self._start.results.values))
                )

    def _spread(
        self, radius: float = 2.0, position: float = np.nan, attempts: int = ATTEMPTS
    ) -> Spread:
        return Spread(self._float(radius), self._float(position), np.int32(attempts))

    def _attempt(self, chain: int, given: Given, spread: Spread) -> Start:
        return jax.device_get(self._start(self.seed, np.uint32(chain), given, spread))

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
        run = partial(_from_seed, self.repair, REPAIR)
        return Program(run, self.device, self.seed, np.uint32(0), self._start.results)

    def starts(self, earlier: Sequence[Given] | None = None) -> list[Given]:
        """A feasible start for each chain, once the model has passed its checks.

        `earlier` holds the stored values at which another run ended.
        """
        self._probe(look_for_nan=not earlier and not self.given[0])
        if earlier:
            assessed = Program(
                lambda values: assess(self.graph, values, {}), self.device, earlier[0]
            )
            found = (jax.device_get(assessed(values)) for values in earlier)
        else:
            found = (
                self._attempt(chain, given, self._spread())
                for chain, given in enumerate(self.given)
            )
        starts = [self._feasible(chain, start) for chain, start in enumerate(found)]
        self._check_conditionals(starts)
        return starts

    def _feasible(self, chain: int, start: Start) -> Given:
        for name, holds in start.holds.items():
            if not holds:
                raise ModelError(
                    f"The `init` of {name!r} lies outside the variable's support. Start it inside."
                )
        if not np.isfinite(start.totals).all():
            self._refuse_invalid(start)
            self.has_repaired = True
            start = jax.device_get(self._repair(self.seed, np.uint32(chain), start))
            self._refuse_invalid(start)
        if not np.isfinite(start.totals).all():
            advice = (
                "Change `init` to a state that the model allows"
                if self.given[0]
                else "If the model allows any state, pass one as `init`"
            )
            raise ModelError(
                "No feasible start was found: the log-density is -inf in "
                f"{self._culprits(start.totals == -np.inf)}. {advice}; otherwise check the "
                "constraints, the distributions' parameters, and that the data lies in their "
                "supports."
            )
        return start.values

    def _culprits(self, flags: np.ndarray) -> str:
        origins = dict.fromkeys(
            str(f.origin) for f, flag in zip(self.graph.factors, flags, strict=True) if flag
        )
        return " and ".join(list(origins)[:3])

    def _refuse_invalid(self, start: Start) -> None:
        """A NaN or +inf is a fault, unless another term forbids the state anyway."""
        if not (start.totals == -np.inf).any() and not np.isfinite(start.totals).all():
            kind = "NaN" if np.isnan(start.totals).any() else "+inf"
            raise ModelError(
                f"The log-density is {kind} in {self._culprits(~np.isfinite(start.totals))}, at a "
                "state within the variables' domains. Look for a log or root of a negative "
                "number, 0 * inf or 0 / 0. Narrow the domain, or forbid such states with "
                "jnp.where(allowed, term, -jnp.inf)."
            )

    def _probes(self, radius: float) -> Iterator[Start]:
        """States with every finite element at each value in turn, and then at random."""
        size = sum(factor.terms.node.size for factor in self.graph.factors) + 1000
        count = int(np.clip(_PROBE_WORK // size, 2, 32))
        values = max(
            (len(x.space.values) for x in self.graph.latents if isinstance(x.space, Finite)),
            default=0,
        )
        positions = [*np.linspace(0, 1, min(values, count)), *[np.nan] * count]
        free = {name: np.full_like(value, np.nan) for name, value in self.given[0].items()}
        for number, position in enumerate(positions):
            yield self._attempt(_SPARE_CHAIN + number, free, self._spread(radius, position, 1))

    def _probe(self, look_for_nan: bool) -> None:
        if self.graph.index_uses:
            for start in self._probes(-0.8 * np.log(np.finfo(self._float).eps)):
                for use, (low, high) in zip(self.graph.index_uses, start.index_ranges, strict=True):
                    if high > use.most and use.inside:
                        raise ModelError(
                            f"In {use.origin}, an index inside a `{use.inside}` is out of range. "
                            "Indices start at 0."
                        )
                    if low < 0 or high > use.most:
                        fault = out_of_range(use.origin, int(low if low < 0 else high), use.most)
                        raise ModelError(
                            f"{fault} A latent index must be in range over its whole support."
                        )
        if look_for_nan and not all(is_finite(f.terms.node) for f in self.graph.factors):
            # Close to the centre, so that a NaN is not just an overflow.
            for start in self._probes(0.01):
                self._refuse_invalid(start)

    def _check_conditionals(self, starts: list[dict[str, np.ndarray]]) -> None:
        if not self._checks:
            return
        # Values such as 0 and 1, which users like to start from, hide many slips.
        free = {name: np.full_like(value, np.nan) for name, value in self.given[0].items()}
        others = (self._attempt(_SPARE_CHAIN + number, free, self._spread()) for number in range(3))
        states = ([start.values for start in others if np.isfinite(start.totals).all()] + starts)[
            :4
        ]
        for step, program in self._checks:
            for turn, values in enumerate(states):
                fault = explain(step, jax.device_get(program(self.seed, np.uint32(turn), values)))
                if fault:
                    raise ModelError(fault)
