"""`target_ess`: doubling a run until ArviZ's R-hat and bulk and tail ESS are good enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from gibbsdsl.diagnostics.autocorrelation import integrated_time
from gibbsdsl.diagnostics.convergence import FROZEN_APART, OVERFLOW, is_flat, of_summaries
from gibbsdsl.diagnostics.elements import blocks, varying
from gibbsdsl.engine.options import Options
from gibbsdsl.engine.progress import MOST_SWEEPS, Progress
from gibbsdsl.engine.runner import Run, Runner
from gibbsdsl.planning.plan import Plan

Faults = dict[str, str]
R_HAT = 1.01
MOST_DOUBLINGS = 10
_HOPELESS_DOUBLINGS = 5
"""Chains that are still frozen apart by then are given up."""
_LEAST_DRAWS = 50
"""Shorter chains hide their own autocorrelation."""
_JUDGED = 256
"""How many of a variable's slowest elements ArviZ judges, at several milliseconds each."""
_RARE = 25
"""An element with fewer draws than this away from one value has an unknown ESS."""
_PATIENCE = 128
"""A rare value is awaited for this many times the target in draws,"""
_CHEAP_WORK = 2**25
"""or for as many draws as this much work allows."""


@dataclass(frozen=True)
class Target:
    plan: Plan
    options: Options
    ess: float

    def pursue(self, runner: Runner, screen: Callable[[Run], Faults]) -> tuple[Run, Faults, str]:
        """The last run, its faults, and what stopped it short if it has any."""
        options, by_first = self.options, runner.fleet.hosts.by_first
        while True:
            run = runner.finish()
            unsettled = screen(run)
            if run.interrupted:
                return run, unsettled, "it was interrupted"
            # Draws from chains that disagree are no sample, and may come of poor tuning.
            tuning = max(options.warmup, options.draws * options.thin) << runner.progress.doublings
            doubled = runner.progress.doubled(tuning if unsettled else 0)
            stop = self._stop(runner, doubled, unsettled)
            found = unsettled or by_first(partial(self._faults, run, last=bool(stop)))
            if stop or not found:
                return run, found, stop
            if runner.interrupted():
                return run, found, "it was interrupted"
            runner.progress = doubled

    def _faults(self, run: Run, last: bool) -> Faults:
        """One shortfall is enough to go on, and the last run names several."""
        return dict(islice(self._shortfalls(run, patient=not last), 9 if last else 1))

    def _stop(self, runner: Runner, doubled: Progress, unsettled: Faults) -> str:
        options, draws = self.options, doubled.schedule.draws
        if draws > (options.max_draws or options.draws << MOST_DOUBLINGS):
            return "twice the draws would pass `max_draws`"
        if doubled.schedule.end > MOST_SWEEPS:
            return "a chain can make no more sweeps"
        hopeless = {FROZEN_APART, OVERFLOW} & set(unsettled.values())
        if hopeless and doubled.doublings > _HOPELESS_DOUBLINGS:
            return "running longer did not help"
        if not all(runner.fleet.hosts.exchange(runner.sink.has_room(draws))):
            return "twice the draws would not fit in memory without `store`"
        return ""

    def _shortfalls(self, run: Run, patient: bool) -> Iterator[tuple[str, str]]:
        chains, superchains = self.options.chains, self.options.superchains
        kept = {**run.record.values, "lp": run.record.statistics["lp"]}
        # In groups whose means agree, each chain is worth one draw at least.
        if run.draws < (4 if superchains and chains >= self.ess else _LEAST_DRAWS):
            yield "lp", "too few draws to judge"
            return
        for name, draws in kept.items():
            with np.errstate(all="ignore"):
                phrase = self._shortfall(name, draws, patient)
            if phrase:
                yield name, phrase
        for name, (means, variances, _, _) in of_summaries(run, superchains):
            between = means.var(0, ddof=1)
            moves = between > (1e-15 * means[0]) ** 2
            if name not in kept and moves.any():
                ess = len(means) * np.median(1 + variances.mean(0)[moves] / between[moves])
                if ess < self.ess:
                    yield name, f"about {ess:.0f} effective draws"

    def _shortfall(self, name: str, draws: Any, patient: bool) -> str | None:
        elements, total = math.prod(draws.shape[2:]), math.prod(draws.shape[:2])
        rare, may_be_rare = 0, name != "lp" and self._may_hide_a_value(name)
        for _, block in blocks(draws):
            if name == "lp" and is_flat(block):
                return None
            moves = varying(block, draws.dtype)
            if may_be_rare:
                away = (block != block[:, :1, :1], block != block[:, -1:, -1:])
                rare += int((np.minimum(*(a.sum((1, 2)) for a in away)) < _RARE).sum())
            judged, block = math.ceil(_JUDGED * len(block) / elements), block[moves]
            if len(block) > judged:
                block = block[np.argsort(-integrated_time(block))[:judged]]
            for element in block:
                if phrase := self._by_arviz(element):
                    return phrase
        if patient and rare and total < self._patience(name, rare == elements):
            return "too rare a value to have an ESS"
        return None

    def _may_hide_a_value(self, name: str) -> bool:
        graph = self.plan.graph
        if name in graph.by_name:
            space = graph.by_name[name].space
            return space.discrete and len(getattr(space, "values", range(2))) > 1
        return bool(graph.values[name].node.inputs)

    def _patience(self, name: str, everywhere: bool) -> float:
        """How many draws to wait for a rare value. A mixture has many labels that never change."""
        size = sum(step.structure.cost + step.sites for step in self.plan.steps)
        cheap, usual = _CHEAP_WORK / (max(size, 32) * self.options.thin), _PATIENCE * self.ess
        if not everywhere:
            return min(cheap, usual)
        return max(cheap, usual) if name in self.plan else usual

    def _by_arviz(self, draws: np.ndarray) -> str | None:
        from arviz_stats.base import array_stats

        if self.options.superchains:
            ids = self.options.superchain_ids
            kind, r_hat = "nested R-hat", array_stats.rhat_nested(draws, ids)
        else:
            several = draws if len(draws) > 1 else draws[:, draws.size % 2 :].reshape(2, -1)
            kind, r_hat = "R-hat", array_stats.rhat(several)
        if r_hat > R_HAT:
            return f"{kind} {r_hat:.3f}"
        # The tails of Vehtari et al., and those that ArviZ reports by default.
        for method, share in (("bulk", None), ("tail", 0.95), ("tail", 0.89)):
            if not (ess := array_stats.ess(draws, method=method, prob=share)) >= self.ess:
                return f"{method} ESS {ess:.0f}"
        return None

    def never_varied(self, run: Run) -> list[str]:
        """The discrete variables that could take another value, and have not."""
        return [
            name
            for name, draws in run.record.values.items()
            if draws.size
            and (name in self.plan or draws.dtype.kind != "f")
            and self._may_hide_a_value(name)
            and not any(varying(block, draws.dtype).any() for _, block in blocks(draws))
        ]
