"""States of the target to test at, found without the functions that are under test."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from gibbsdsl.checking.invariance import Draws, Events, Statistics
from gibbsdsl.checking.population import Population, Rows, cost, fresh_seed, row
from gibbsdsl.checking.signs import Tally
from gibbsdsl.engine.inits import Given
from gibbsdsl.engine.probing import checked_starts
from gibbsdsl.engine.programs import Program, find_device
from gibbsdsl.engine.starting import Starter
from gibbsdsl.errors import ModelError
from gibbsdsl.exact.states import States, list_states, require_few
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.tracing.graph import Graph

STARTS = 16
_MOST_LISTED = 2**16
_WORK = 2**28


class Target:
    def __init__(
        self,
        graph: Graph,
        given: Sequence[Given],
        prior: Callable[[int], Given | None],
        random: np.random.Generator,
    ) -> None:
        """`prior` gives so many draws of each latent, if the target is a prior."""
        self.graph, self._prior, self._random = graph, prior, random
        self._plan = make_plan(replace(graph, samplers=[]), (), list(graph.by_name))
        starter = Starter(self._plan.graph, fresh_seed(random), given, find_device(None))
        self._starts: Rows = checked_starts(self._plan, starter).arrays

    @cached_property
    def listed(self) -> States | None:
        """Every state, if they are few."""
        try:
            require_few(self.graph)
            return list_states(self.graph, _MOST_LISTED, find_device("cpu"))
        except ModelError:
            return None

    @cached_property
    def states(self) -> list[Rows]:
        """Typical states, where the sampler will be, and dispersed ones, where priors tell."""
        if self.listed is not None:
            typical = self._from_list(4)
        else:
            sweeps = int(np.clip(_WORK // 16 // cost(self._plan), 10, 200))
            chains = Population(self._plan, row(self._starts, slice(4)), self._random)
            typical = chains.advance(sweeps, adapting=True)
        return [row(rows, i) for i in range(4) for rows in (typical, self._starts)]

    @cached_property
    def draws(self) -> Draws:
        count = int(np.clip(_WORK // 256 // cost(self._plan), 256, 8192))
        if self.listed is not None:
            return Draws(self._from_list(count), "exact draws", True)
        if (rows := self._from_prior(count)) is not None:
            return Draws(rows, "exact draws of the prior", True)
        chains = Population(self._plan, row(self._starts, np.arange(count) % STARTS), self._random)
        sweeps, events = 16, None
        while True:
            earlier, rows = chains.advance(sweeps, adapting=True), chains.advance(sweeps)
            events = events or Events(self.graph, rows)
            origin = "ends of independent chains of the library's own updates"
            if _settled(events, events.statistics(earlier), events.statistics(rows)):
                return Draws(chains.advance(2 * sweeps), f"{origin}, taken as converged", True)
            if 4 * sweeps * count * cost(self._plan) > _WORK and sweeps >= 64:
                return Draws(rows, f"{origin}, which had not converged", False)
            sweeps *= 2

    def _from_list(self, count: int) -> Rows:
        assert self.listed is not None
        target = self.listed.target
        return row(self.listed.stored, self._random.choice(len(target), count, p=target))

    def _from_prior(self, count: int) -> Rows | None:
        values = self._prior(count)
        if values is None or any(latent.ends for latent in self.graph.latents):
            return None
        # A draw that underflowed is not a draw of the stored logarithm.
        if any(((a != 0) & (abs(a) < 1e-290)).any() for a in values.values()):
            return None

        def encode(values: dict[str, jax.Array]) -> tuple[dict[str, jax.Array], jax.Array]:
            stored = {x.name: x.space.encode(values[x.name]) for x in self.graph.latents}
            return stored, self.graph.scope(stored)(self.graph.log_density())

        rows, logs = jax.device_get(Program(jax.vmap(encode), find_device(None), values)(values))
        extreme = any(
            a.dtype.kind == "f" and (a == np.log(np.finfo(float).tiny)).any() for a in rows.values()
        )
        return rows if np.isfinite(logs).all() and not extreme else None


def _settled(events: Events, earlier: Statistics, later: Statistics) -> bool:
    """Whether the chains have stopped drifting, and have forgotten where they were."""
    from scipy.stats import rankdata

    tally = Tally()
    events.compare(earlier, later, tally, 0)
    old, new = (rankdata(np.hstack(list(own.values())), axis=0) for own in (earlier, later))
    old, new = old - old.mean(0), new - new.mean(0)
    memory = (old * new).mean(0) / np.maximum(old.std(0) * new.std(0), 1e-9)
    return not tally.evidence(0.1) and memory.max() < max(0.1, 4.5 / np.sqrt(len(old)))
