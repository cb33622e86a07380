"""The report's tables, as rows of text under a header."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gibbsdsl.reporting.result import Result
from gibbsdsl.reporting.rows import Rows
from gibbsdsl.reporting.survey import evenly

Table = list[list[str]]
_RATE = "acceptance_rate_"
_MOST_VALUES = 8
_MOST_ROWS = 30


def _number(value: float, sd: float) -> str:
    """To three digits of the standard deviation, however large the value is beside it."""
    if not math.isfinite(value) or not math.isfinite(sd) or sd <= 0:
        return "" if math.isnan(value) else f"{value:.6g}"
    places = 2 - math.floor(math.log10(sd))
    if -4 <= places <= 7 and abs(value) < 1e12:
        return f"{value:z.{max(places, 0)}f}"
    return f"{value:.{int(np.clip(math.log10(abs(value) / sd + 1) + 2, 2, 15))}e}"


def _cell(column: str, value: float, sd: float) -> str:
    if math.isnan(value):
        return ""
    if column.startswith("ess"):
        return f"{value:.0f}"
    if column == "r_hat":
        return f"{value:.3f}" if value < 10 else f"{value:.3g}"
    return f"{value:.2g}" if column.startswith("mcse") else _number(value, sd)


def _scale(row: pd.Series) -> float:
    """The spread, or less where tails inflate it or the run has fixed the mean more finely."""
    ends = row.filter(regex="_[lu]b$")
    scales = (row["sd"], ends.max() - ends.min(), 100 * row.get("mcse_mean", 0))
    return min((scale for scale in scales if scale > 0), default=0.0)


def summary(table: pd.DataFrame) -> Table:
    columns = [str(column) for column in table.columns]
    return [["", *columns]] + [
        [str(label), *(_cell(column, row[column], scale) for column in columns)]
        for label, row in table.iterrows()
        for scale in [_scale(row)]
    ]


def plan(text: str) -> list[Table]:
    """The printed plan, cut where its headers' columns begin, so that a page can wrap its cells."""
    tables = []
    for lines in filter(None, map(str.splitlines, text.split("\n\n")[1:])):
        starts = [match.start() for match in re.finditer(r"(?:^|(?<=  ))\S", lines[0])]
        cells = list(map(slice, starts, [*starts[1:], None]))
        tables.append([[line[cell].strip() for cell in cells] for line in lines])
    return tables


def acceptance(result: Result) -> Table:
    """For each update that can reject, its rate overall and in the extreme chains."""
    rows = []
    for name in [name for name in result.statistics if name.startswith(_RATE)][:_MOST_ROWS]:
        thinned = result.statistics[name][:, :: math.ceil(result.draws / 2000)]
        rates = thinned.mean("draw").to_numpy()
        figures = (np.nanmean(rates), np.nanmin(rates), np.nanmax(rates))
        rows.append([name.removeprefix(_RATE), *(f"{figure:.1%}" for figure in figures)])
    return [["update of", "accepted", "lowest chain", "highest chain"], *rows] if rows else []


def _shares(values: np.ndarray) -> str:
    levels, counts = np.unique(values, return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_VALUES])
    parts = [f"{levels[i]:.12g}: {counts[i] / values.size:.1%}" for i in common]
    if others := len(levels) - len(common):
        parts.append(f"{others} more: {1 - counts[common].sum() / values.size:.1%}")
    return ", ".join(parts)


def frequencies(shown: Sequence[Rows]) -> Table:
    """The commonest values of discrete elements, and of a large variable as a whole."""
    rows = []
    for own in shown:
        draws, variable = own.survey.draws, own.survey.variable
        if draws is None and len(variable.values or ()) == 2:
            low, high = sorted(variable.values or ())
            means = {f"all of {variable.name}": own.survey.mean.mean()} if variable.shape else {}
            for label, mean in (means | own.table["mean"].to_dict()).items():
                share = (mean - low) / (high - low)
                rows.append([label, f"{low:.12g}: {1 - share:z.1%}, {high:.12g}: {share:z.1%}"])
        if draws is None or not variable.discrete:
            continue
        chains, length, size = draws.shape
        some = evenly(chains, 4096), evenly(length, max(2**18 // min(chains, 4096), 1))
        if len(own.elements) < size:
            sample = np.random.default_rng(0).integers(draws.shape, size=(2**18, 3))
            rows.append([f"all of {variable.name}", _shares(draws[tuple(sample.T)])])
        for label, element in zip(own.table.index, own.elements, strict=True):
            rows.append([str(label), _shares(draws[:, :, element][np.ix_(*some)])])
    return [["", "value: share of the draws"], *rows] if rows else []
