"""The invariance test, for any updates: from independent draws X of the target, make moves to Y.

If the updates leave the target invariant, Y has the law of X. Then for any event, as many chains
should enter it as leave it, whether or not the updates are reversible. With draws from the prior of
a model that declares its data as variables, this is Geweke's (2004) test.
"""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import jax
import numpy as np

from gibbsdsl.checking.population import Population, Rows, row
from gibbsdsl.checking.result import Outcome
from gibbsdsl.checking.signs import Tally
from gibbsdsl.engine.programs import Program, find_device
from gibbsdsl.planning.plan import Plan
from gibbsdsl.planning.tempering import Ladder
from gibbsdsl.sweep.scans import Scan
from gibbsdsl.sweep.starts import assess
from gibbsdsl.tracing.graph import Graph

_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
_MOVES = (1, 15)
_WARMUP = 50
_COLUMNS = 16

type Statistics = dict[str, np.ndarray]
"""Columns of numbers that describe each chain's state, by the words for them."""


class Draws(NamedTuple):
    """Independent draws of the target."""

    rows: Rows
    origin: str
    trusted: bool


class Events:
    """Statistics of states, and the events that they lie under certain quantiles."""

    def __init__(self, graph: Graph, rows: Rows) -> None:
        """The first eighth of `rows` sets the scales, and is left out of every test."""
        self._totals = Program(
            jax.vmap(lambda values: assess(graph, values, {}).totals), find_device(None), rows
        )
        self._pilot = len(next(iter(rows.values()))) // 8
        pilot = {name: _flat(values[: self._pilot]) for name, values in rows.items()}
        self._scales = {name: (np.median(a, 0), a.std(0) + 1e-300) for name, a in pilot.items()}
        self._limits = {
            what: np.quantile(columns[: self._pilot], _QUANTILES, 0, method="lower")
            for what, columns in self._describe(rows).items()
        }

    def statistics(self, rows: Rows) -> Statistics:
        return {what: columns[self._pilot :] for what, columns in self._describe(rows).items()}

    def compare(self, before: Statistics, after: Statistics, tally: Tally, group: int) -> None:
        for what, limits in self._limits.items():
            old, new = (_flat(own[what][:, None] <= limits) for own in (before, after))
            tally.add(f"the distribution of {what} shifts", new - old, group)

    def _describe(self, rows: Rows) -> Statistics:
        totals = np.asarray(self._totals(rows))
        found = {"the log-density": np.column_stack([_few(totals), totals.sum(1)])}
        shown = []
        for name, (centre, spread) in self._scales.items():
            z = np.clip((_flat(rows[name]) - centre) / spread, -1e6, 1e6)
            sums = [z.sum(1), (z**2).sum(1), (z[:, 1:] * z[:, :-1]).sum(1)]
            found[repr(name)] = np.column_stack([_few(z), abs(_few(z)), *sums])
            shown.append(_few(z))
        if pairs := list(combinations(_few(np.hstack(shown)).T, 2)):
            found["products of the variables"] = np.column_stack([a * b for a, b in pairs])
        return found


def check_invariance(
    plan: Plan,
    draws: Draws,
    random: np.random.Generator,
    false_alarm: float,
    scan: Scan | None = None,
) -> Outcome:
    """Whether the steps of `plan`, which need not move every variable, preserve the target."""
    if any(isinstance(step.kernel, Ladder) for step in plan.steps):
        reason = "Tempering also holds hot replicas, of which there are no draws to start from."
        return Outcome("not verified", reason)
    chains, events = Population(plan, draws.rows, random, scan), Events(plan.graph, draws.rows)
    count = len(next(iter(draws.rows.values())))
    if any(leaf.size for leaf in chains.tuning):
        # Tuning is learnt from the draws that no test uses, so that it is independent of the start.
        chains.restart(row(draws.rows, np.arange(count) % (count // 8)))
        chains.advance(_WARMUP, adapting=True)
        chains.restart(draws.rows)
    before, tally = events.statistics(draws.rows), Tally()
    for moves in _MOVES:
        rows = chains.advance(moves)
        after = events.statistics(rows)
        if not np.isfinite(after["the log-density"]).all():
            return Outcome("FAILED", "It moves to states that the log-density forbids.")
        events.compare(before, after, tally, moves)
    start = f"{count:,} {draws.origin}"
    if evidence := tally.evidence(false_alarm):
        if draws.trusted:
            return Outcome("FAILED", f"It does not preserve the target: from {start}, {evidence}.")
        return Outcome("not verified", f"From {start}, {evidence}; but they may be at fault.")
    if all(np.array_equal(values, draws.rows[name]) for name, values in rows.items()):
        return Outcome("not verified", f"It never moved from {start}.")
    return Outcome("passed" if draws.trusted else "not verified", f"It preserves {start}.")


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).astype(float)


def _few(columns: np.ndarray) -> np.ndarray:
    return columns[:, :: max(-(-columns.shape[1] // _COLUMNS), 1)]
