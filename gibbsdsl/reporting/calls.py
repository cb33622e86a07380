"""`gd.report`."""

from __future__ import annotations

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gibbsdsl.api import Names
from gibbsdsl.engine.files import write_atomically
from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.reporting import layout, pictures, tables, wording
from gibbsdsl.reporting.advice import Adviser, Problem
from gibbsdsl.reporting.findings import examine
from gibbsdsl.reporting.layout import Opening, Section
from gibbsdsl.reporting.result import Result, Variable
from gibbsdsl.reporting.rows import choose_rows, joined
from gibbsdsl.reporting.survey import survey

_SURVEY_BUDGET = 2**27
"""How many stored values are looked at, over all variables."""


def report(draws: Any, names: Names | None = None) -> Report:
    """Judge a run. The result shows in a notebook, prints as text, and saves as one HTML file.

    Args:
        draws: The result of `sample`, its posterior alone, or the path of its file or store.
        names: The variables to judge and show; by default, all.

    >>> import xarray as xr
    >>> noise = np.random.default_rng(0).normal(size=(4, 1000))
    >>> report(xr.Dataset({"x": (("chain", "draw"), noise)})).ok
    True
    >>> report(xr.Dataset({"x": (("chain", "draw"), noise.cumsum(1))})).problems[0].variables
    ('x',)
    """
    result = Result(draws)
    if not result.draws or not result.chains:
        raise ModelError("There are no draws to report on.")
    wanted = result.variables if names is None else [names] if isinstance(names, str) else names
    variables = []
    for name in dict.fromkeys(wanted):
        if name not in result.variables and name != "lp":
            raise ModelError(
                f"`names` has {name!r}, which was neither kept nor summarised in these draws."
                f"{suggestion(name, result.variables)}"
            )
        variables += [result.variables[name]] if name in result.variables else []
    with _quietly():
        return Report(result, variables, names is None or not variables)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Constant, short and overflowing draws make ArviZ and NumPy say what the report says."""
    import arviz  # noqa: F401

    logger = logging.getLogger("arviz_stats")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


class Report:
    """The verdict on a run, with the evidence for it."""

    def __init__(self, result: Result, variables: list[Variable], with_density: bool) -> None:
        self._result = result
        sizes = np.array([v.size * (not v.summarized) for v in variables])
        # Half is shared equally, so that a large variable does not crowd out the small.
        budgets = _SURVEY_BUDGET // 2 * (1 / max(len(sizes), 1) + sizes / (sizes.sum() or 1))
        self._surveys = [
            survey(variable, result, int(budget))
            for variable, budget in zip(variables, budgets, strict=True)
            if variable.size
        ]
        self._density = None
        if with_density and "lp" in result.statistics:
            self._density = survey(Variable("lp", result.statistics["lp"]), result, _SURVEY_BUDGET)
        self._rows = choose_rows(self._surveys, result)
        rows = {own.survey: own for own in self._rows}
        judged = [*self._surveys, *filter(None, [self._density])]
        findings = [found for own in judged if (found := examine(own, rows.get(own), result))]

        self.problems: list[Problem] = Adviser(result, self._rows).problems(findings)
        """Strings, each with its `variables`, its `message` and the code of its `fix`."""
        self.ok = not self.problems
        self.summary = joined(self._rows)
        """ArviZ's summary of the elements that are shown, as a data frame."""
        self.verdict = wording.verdict(self.problems, self.summary)
        self.notes = list(wording.notes(result, self._surveys, self.problems))
        """What the verdict does not cover."""

    @cached_property
    def _opening(self) -> Opening:
        model = self._result.attrs.get("model")
        title = f"Report on {model}" if model else "Report"
        return Opening(
            title, wording.settings(self._result), self.verdict, self.problems, self.notes
        )

    @cached_property
    def _sections(self) -> list[Section]:
        result = self._result
        plan = tables.plan(str(result.attrs.get("plan", "")))
        sections = [Section("Plan", ["These draws do not record their plan."] * (not plan), plan)]
        with _quietly():
            if self._rows:
                remarks = list(wording.on_the_summary(result, self._surveys, self._rows))
                sections.append(Section("Summary", remarks, [tables.summary(self.summary)], True))
            if rates := tables.acceptance(result):
                sections.append(Section("Acceptance rates", (), [rates], True))
            elif result.statistics:
                sections.append(Section("Acceptance rates", ["No update of this run rejects."]))
            if shares := tables.frequencies(self._rows):
                sections.append(Section("Frequencies of discrete values", (), [shares]))
        return sections

    @cached_property
    def _html(self) -> str:
        from matplotlib import style

        from gibbsdsl.reporting import plots

        troubled = {name for problem in self.problems for name in problem.variables}
        with _quietly(), style.context(plots.STYLE):
            elements = list(pictures.of_elements(self._rows, self._density, troubled, self._result))
            fields = list(pictures.of_fields(self._surveys))
        remark = wording.on_the_plots(self._result, self._surveys, len(elements), plots.MOST_CHAINS)
        drawn = [
            Section("Trace, rank, autocorrelation and posterior", [remark], pictures=elements),
            Section("Mean and uncertainty maps", pictures=fields),
        ]
        sections = [*self._sections, *(section for section in drawn if section.pictures)]
        return layout.as_html(self._opening, sections)

    def __repr__(self) -> str:
        return layout.as_text(self._opening, self._sections)

    def _repr_html_(self) -> str:
        return self._html

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one HTML file that needs no other. An old file is replaced only by a whole one."""
        page = layout.as_page(self._opening.title, self._html)
        write_atomically(Path(path), page.encode(errors="replace"))
        return Path(path)
