"""The elements that a report shows one by one, with ArviZ's summary of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from gibbsdsl.diagnostics.convergence import Pieces, nested_variances
from gibbsdsl.reporting.result import Result
from gibbsdsl.reporting.survey import Survey, evenly, split_moments

_MOST_ROWS = 80
_MOST_OF_A_LARGE_VARIABLE = 12
_ARVIZ_BUDGET = 2**20
"""ArviZ takes about a microsecond for each value."""
_FEWEST_CHAINS = 4
_SIZES, _ERRORS = ["ess_bulk", "ess_tail"], ["mcse_mean", "mcse_sd"]


@dataclass(frozen=True, eq=False)
class Rows:
    """Some elements of one variable."""

    survey: Survey
    elements: np.ndarray
    worst: np.ndarray
    """Which of them were picked for their R-hat, where the others are a fair sample."""
    table: pd.DataFrame
    draws: np.ndarray | None = None
    """By chain, draw and row: those that ArviZ was given."""

    @property
    def name(self) -> str:
        return self.survey.variable.name


def _shares(surveys: Sequence[Survey], total: int) -> dict[Survey, int]:
    """How many rows each variable gets. Where not all can have one, the worst half come first."""
    if len(surveys) > total:
        worst = set(sorted(surveys, key=lambda own: -own.highest_r_hat)[: total // 2])
        others = [own for own in surveys if own not in worst]
        chosen = worst.union(others[i] for i in evenly(len(others), total - len(worst)))
        return {own: 1 for own in surveys if own in chosen}
    counts, left = {}, total
    for position, own in enumerate(sorted(surveys, key=lambda own: own.variable.size)):
        fair = left // (len(surveys) - position)
        size = own.variable.size
        counts[own] = size if size <= fair else min(fair, _MOST_OF_A_LARGE_VARIABLE)
        left -= counts[own]
    return {own: counts[own] for own in surveys}


def choose_rows(surveys: Sequence[Survey], result: Result) -> list[Rows]:
    total = int(np.clip(2**26 // (result.chains * result.draws), 24, _MOST_ROWS))
    shown = {own: own.shown(count) for own, count in _shares(surveys, total).items()}
    budget = _ARVIZ_BUDGET // max(sum(len(elements) for elements, _ in shown.values()), 1)
    found = []
    for own, (elements, worst) in shown.items():
        if own.draws is None:
            table, draws = _of_moments(own, elements, result), None
        else:
            table, draws = _of_draws(own.draws[:, :, elements], result, budget)
        table.index = pd.Index([own.variable.label(element) for element in elements])
        found.append(Rows(own, elements, worst, table, draws))
    return found


def joined(shown: Sequence[Rows]) -> pd.DataFrame:
    """One table, in the order of ArviZ's, without the diagnostics that no row has."""
    table = pd.concat([own.table for own in shown] or [pd.DataFrame()])
    order = ("mean", "sd", "eti", "hdi", "ess", "r_hat", "mcse")
    columns = [column for start in order for column in table if column.startswith(start)]
    return table[[c for c in columns if c in order[:2] or table[c].notna().any()]]


def _of_moments(survey: Survey, elements: np.ndarray, result: Result) -> pd.DataFrame:
    """The chains are independent, so the spread of their means gives the error of the mean."""
    means = survey.variable.array.to_numpy().reshape(result.chains, -1)[:, elements]
    error = means.std(0) / math.sqrt(result.chains - 1) if result.chains > 1 else np.nan
    columns = {"mean": survey.mean, "sd": survey.sd, "r_hat": survey.r_hat}
    return pd.DataFrame({name: a[elements] for name, a in columns.items()} | {"mcse_mean": error})


def _of_draws(draws: np.ndarray, result: Result, budget: int) -> tuple[pd.DataFrame, np.ndarray]:
    """ArviZ's summary of at most `budget` draws: of fewer chains if need be, then thinned."""
    import arviz as az

    chains, length, _ = draws.shape
    picked = evenly(chains, max(budget // length, _FEWEST_CHAINS))
    part = draws[picked, :: math.ceil(length * len(picked) / budget) if length > 16 else 1]
    part = part.astype(float)
    dataset = xr.Dataset({"x": (("chain", "draw", "row"), part)})
    table = az.summary(dataset, round_to="none", kind="all" if length >= 4 else "stats")
    table = pd.DataFrame(table).astype(float)
    mean, sd, r_hat = split_moments(draws)
    if part.size < draws.size:
        table["mean"], table["sd"] = mean, sd
    table = table.reindex(columns=table.columns.union([*_SIZES, *_ERRORS, "r_hat"], sort=False))
    if length < 16 and chains >= 32:
        # These are too short for autocorrelations, but their means are independent.
        table[_SIZES + _ERRORS] = np.nan
        table["mcse_mean"] = draws.mean(1, dtype=float).std(0, ddof=1) / math.sqrt(result.chains)
        table["ess_bulk"] = (sd / table["mcse_mean"]) ** 2
    else:
        table[_SIZES] *= result.chains / len(picked)
        table[_ERRORS] /= math.sqrt(result.chains / len(picked))
    # ArviZ gives a constant a full sample size, and one chain no R-hat.
    table.loc[~(sd > 1e-15 * np.abs(mean)), _SIZES + _ERRORS] = np.nan
    if (groups := result.superchains) and chains == result.chains:
        # With fewer chains in a group, its mean would be noisier, and this higher.
        table["r_hat"] = [_nested_r_hat(draws[:, :, row], groups) for row in range(len(table))]
    elif len(picked) < chains:
        table["r_hat"] = r_hat
    else:
        unusable = table["r_hat"].isna().to_numpy() | ~np.isfinite(r_hat)
        table["r_hat"] = np.where(unusable, r_hat, table["r_hat"])
    return table, part


def _nested_r_hat(draws: np.ndarray, superchains: int) -> float:
    draws = (draws.astype(float) - draws[0, 0])[..., None]
    variances = draws.var(1, ddof=int(draws.shape[1] > 1))
    pieces = Pieces(draws.mean(1), variances, draws.shape[1])
    within, between, _ = nested_variances(pieces, superchains)
    return float(np.sqrt(1 + between / within)[0])
