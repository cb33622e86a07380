"""Findings, grouped by their cause, each with the call that should cure it."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Self

from gibbsdsl.diagnostics.convergence import OVERFLOW
from gibbsdsl.planning.tempering import Ladder
from gibbsdsl.reporting import causes
from gibbsdsl.reporting.findings import ENOUGH_ESS, Finding
from gibbsdsl.reporting.result import Result, Variable
from gibbsdsl.reporting.rows import Rows

_MOST_NAMED = 8
_MOST_SLICED = 8
_MOST_STATES = 2**16
_MOST_STORED = 2**25


class Problem(str):
    """The text of a problem, with its `variables`, its `message` and the code of its `fix`."""

    variables: tuple[str, ...]
    message: str
    fix: str

    def __new__(cls, variables: Sequence[str], message: str, fix: str) -> Self:
        problem = super().__new__(cls, f"{message}\n{fix}")
        problem.variables, problem.message, problem.fix = tuple(variables), message, fix
        return problem

    def __getnewargs__(self) -> tuple[tuple[str, ...], str, str]:  # type: ignore[override]
        return self.variables, self.message, self.fix


def listed(items: Sequence[object]) -> str:
    words = [str(item) for item in items[:_MOST_NAMED]]
    words += [f"{len(items) - _MOST_NAMED:,} more"] * (len(items) > _MOST_NAMED)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _quoted(names: Collection[str]) -> str:
    return ", ".join(json.dumps(name, ensure_ascii=False) for name in names)


def _rounded_up(factor: float) -> int:
    power = 10 ** math.floor(math.log10(max(factor, 1)))
    return next(step * power for step in (1, 2, 3, 5, 10) if step * power >= factor)


class Adviser:
    def __init__(self, result: Result, rows: Sequence[Rows]) -> None:
        self.result = result
        self.latents = [own for own in rows if own.survey.variable.space]

    def problems(self, findings: Sequence[Finding]) -> list[Problem]:
        if self.result.draws < 4 and not self.result.superchains:
            names = list(self.result.variables)
            return [
                Problem(
                    names,
                    f"Chains of under four draws cannot show whether {listed(names) or 'the run'} "
                    "converged. Draw more:",
                    self._call("init=draws", "draws=1000"),
                )
            ]
        # What is computed from a variable in trouble is in trouble with it.
        derived = [f for f in findings if not f.survey.variable.space]
        left = [f for f in findings if f not in derived]
        left, derived = (left, derived) if left else (derived, [])
        problems = []
        for rule in (self._overflow, self._labels, self._frozen, self._modes, self._tied):
            for problem in list(rule(left)):
                problems.append(problem)
                left = [f for f in left if f.name not in problem.variables]
        if left:
            problems.append(self._longer(left + derived))
        elif derived:
            names, first = [f.name for f in derived], problems[0]
            cause, _, remedy = first.message.rpartition(". ")
            message = f"{cause}. This also affects {listed(names)}. {remedy}"
            problems[0] = Problem([*first.variables, *names], message, first.fix)
        return [*problems, *self._divergences()]

    def _call(self, *options: str) -> str:
        """A call with this run's labels, which stores no more than it did."""
        variables = self.result.variables.values()
        summarized = [v.name for v in variables if v.summarized]
        kept = [v.name for v in variables if not v.summarized]
        stored = [f"summarize=[{_quoted(summarized)}]"] * bool(summarized)
        stored += [f"keep=[{_quoted(kept)}]"] * bool(self.result.unrecorded)
        labels = ", ".join(
            f"{_quoted([name.removesuffix(' labels')])}: draws.constant_data[{_quoted([name])}]"
            for name in self.result.labelled
        )
        arguments = ["model", "data", *options, *stored, *[f"coords={{{labels}}}"] * bool(labels)]
        return f"draws = gd.sample({', '.join(arguments)})"

    def _overflow(self, findings: Sequence[Finding]) -> Iterator[Problem]:
        if names := [f.name for f in findings if f.symptom == OVERFLOW]:
            yield Problem(
                names,
                f"Some draws of {listed(names)} are infinite or NaN, as when a posterior is "
                "improper. Give each a prior on the scale of the data, and see what it allows:",
                "prior = gd.simulate(model, data)",
            )

    def _divergences(self) -> Iterator[Problem]:
        if symptom := (self.result.faults or {}).get("NUTS"):
            moved = "".join(own.variables for own in self.result.updates if own.name == "NUTS")
            yield Problem(
                [name for name in self.result.variables if f" {name} " in moved] or ["NUTS"],
                f"NUTS may miss a narrow part of the posterior: {symptom}. Write effects with an "
                "unknown scale as that scale times standard ones, or tune for longer:",
                self._call(self._longer_warmup()),
            )

    def _longer_warmup(self) -> str:
        return f"warmup={10 * max(int(self.result.attrs.get('warmup', 0)), 1000)}"

    def _labels(self, findings: Sequence[Finding]) -> Iterator[Problem]:
        count = next(filter(None, map(causes.switched_labels, findings[:32])), None)
        own = [
            f
            for f in findings
            if count in f.survey.variable.shape or (count and f.survey.variable.discrete)
        ]
        if own:
            # All of them, since a dispersed start of any could shuffle the labels again.
            kept = [v.name for v in self.result.variables.values() if v.space and not v.summarized]
            yield Problem(
                [f.name for f in own],
                f"The chains find the same {count} components in different orders: {listed(own)}. "
                "Their means are not meaningful, although whatever ignores the order is. Start "
                "all chains from one numbering:",
                f"start = {{name: draws.posterior[name][0, -1].values for name in "
                f"[{_quoted(kept)}]}}\n{self._call('init=start')}",
            )

    def _frozen(self, findings: Sequence[Finding]) -> Iterator[Problem]:
        own = [f for f in findings if f.frozen]
        variables = [f.survey.variable for f in own]
        if not own:
            return
        said = f"Some values never change: {listed(own)}."
        if update := self._block(variables):
            advice = "One at a time they may have no way to move. Draw them together:"
            fix = self._call(f"updates=[{update}]")
        else:
            advice, fix = self._explore()
        yield Problem([f.name for f in own], f"{said} {advice}", fix)

    def _modes(self, findings: Sequence[Finding]) -> Iterator[Problem]:
        if own := [f for f in findings if f.stray or (f.widespread and causes.settled_apart(f))]:
            advice, fix = self._explore()
            yield Problem(
                [f.name for f in own],
                f"The chains have settled in different modes: {listed(own)}. The share of chains "
                f"in a mode is not its probability. {advice}",
                fix,
            )

    def _explore(self) -> tuple[str, str]:
        if not any(update.name == Ladder.name for update in self.result.updates):
            advice = "A longer run is unlikely to help, but tempering can cross barriers:"
            return advice, self._call("updates=[gd.Tempering()]")
        return (
            "See whether more chains and a longer warm-up end in one place:",
            self._call(f"chains={max(self.result.chains, 8)}", self._longer_warmup()),
        )

    def _tied(self, findings: Sequence[Finding]) -> Iterator[Problem]:
        for names, correlation in causes.ties(findings, self.latents):
            variables = [v for v in self.result.variables.values() if v.name in names]
            if not (update := self._block(variables)):
                continue
            own, ordered = [f for f in findings if f.name in names], [v.name for v in variables]
            who = listed(ordered) if len(names) > 1 else f"The elements of {ordered[0]}"
            exact = f", or with gd.Gibbs({_quoted(ordered)}) if they have an exact joint draw"
            yield Problem(
                ordered,
                f"{who} are tied together (correlation up to {min(correlation, 0.99):.2f}) and "
                f"mix slowly: {listed(own)}. As they are, they need a run {self._times(own)}. "
                f"Move them in one block{'' if update.startswith('gd.Gibbs') else exact}:",
                self._call(f"updates=[{update}]"),
            )

    def _block(self, variables: Sequence[Variable]) -> str | None:
        """An update that can move these as one, unless the plan has done so already."""
        names, size = [v.name for v in variables], sum(v.size for v in variables)
        for update in self.result.updates:
            if update.sites == 1 and all(f" {name} " in update.variables for name in names):
                return None
        if size < 2 or not all(v.space for v in variables):
            return None
        arguments = _quoted(names) + ', sites="joint"' * (size > len(names))
        if not any(v.discrete for v in variables):
            return (
                f"gd.Slice({arguments})" if size <= _MOST_SLICED else f"gd.NUTS({_quoted(names)})"
            )
        states = sum(v.size * math.log(len(v.values)) if v.values else math.inf for v in variables)
        return f"gd.Gibbs({arguments})" if states <= math.log(_MOST_STATES) else None

    def _factor(self, findings: Sequence[Finding]) -> int:
        """With a margin, since the estimate comes from a run that was too short."""
        return _rounded_up(1.5 * max(1.0, *(f.shortfall for f in findings)))

    def _times(self, findings: Sequence[Finding]) -> str:
        factor = self._factor(findings)
        return f"{'at least' if factor >= 30 else 'about'} {factor:,} times as long"

    def _longer(self, findings: Sequence[Finding]) -> Problem:
        result = self.result
        thin = int(result.attrs.get("thin", 1))
        width = result.chains * sum(v.size for v in result.variables.values() if not v.summarized)
        fewest = math.ceil(2 * ENOUGH_ESS / result.chains)
        wanted = max(result.draws * self._factor(findings), fewest)
        draws = min(wanted, max(result.draws, fewest, min(_MOST_STORED // max(width, 1), 10_000)))
        thin = math.ceil(thin * wanted / draws)
        moving = [f.name for f in findings if causes.drifts(f)]
        drift = f" {listed(moving)} still drifted after warm-up, which was too short."
        return Problem(
            [f.name for f in findings],
            f"The run is too short for {listed(findings)}.{drift * bool(moving)} Continue from "
            f"its end, for {self._times(findings)}:",
            self._call("init=draws", f"draws={draws}", *[f"thin={thin}"] * (thin > 1)),
        )
