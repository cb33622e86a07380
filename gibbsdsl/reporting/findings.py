"""Which variables cannot be trusted, and how far each is from it.

Whatever `sample` warns of is a finding. Beyond that quick screen, a report holds each variable's
worst elements to the same R-hat, and asks for 400 effective draws (Vehtari and others, 2021).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gibbsdsl.diagnostics.convergence import OVERFLOW, WORST_R_HAT, fault, r_hat_limit
from gibbsdsl.reporting.result import UNKNOWN, Result
from gibbsdsl.reporting.rows import Rows
from gibbsdsl.reporting.survey import Survey

ENOUGH_ESS = 400


@dataclass(frozen=True, eq=False)
class Finding:
    survey: Survey
    rows: Rows | None
    symptom: str
    shortfall: float
    """By what factor the run is too short, if a longer one would help."""
    stray: bool = False

    @property
    def name(self) -> str:
        return self.survey.variable.name

    @property
    def frozen(self) -> bool:
        return "frozen" in self.symptom and self.widespread

    @property
    def widespread(self) -> bool:
        """A few sites of a discrete field that lag behind need only time."""
        r_hats = self.survey.r_hat[self.survey.varying]
        few = len(r_hats) and np.mean(r_hats > r_hat_limit(len(r_hats))) < 0.1
        return not (few and self.survey.variable.discrete)

    def __str__(self) -> str:
        return f"{self.name} ({self.symptom})"


def examine(survey: Survey, rows: Rows | None, result: Result) -> Finding | None:
    variable = survey.variable
    if (variable.space or variable.name == "lp") and not np.isfinite(survey.mean).all():
        return Finding(survey, rows, OVERFLOW, 1.0)
    warned = (result.faults or {}).get(variable.name)
    if survey.draws is not None and not (survey.partial and result.faults is not None):
        # The draws may have been cut or relabelled since `sample` judged them.
        warned = warned if warned and "frozen" in warned and _still(survey) else None
        if not survey.partial:
            warned = fault(variable.name, survey.draws, result.superchains) or warned
        immobile = result.draws >= 4 and not survey.draws[:, :, :64].std(1).any()
        continuous = variable.space not in (None, UNKNOWN) and not variable.discrete
        if continuous and immobile and not survey.sd.any():
            warned = warned or "frozen at its start"
    if variable.name == "lp":
        return Finding(survey, rows, warned, 2.0) if warned else None
    r_hat, where = _highest_r_hat(survey, rows)
    ess, shortfall = _scarcity(survey, rows, result)
    disagree = not result.superchains and r_hat > _limit(survey)
    if not (warned or disagree) and (chain := _stray_chain(survey)) is not None:
        return Finding(survey, rows, f"chain {chain} stays far from the others{where}", 2.0, True)
    if not (warned or disagree or shortfall > 1):
        return None
    if disagree or warned:
        # R-hat squared is about 1 + (autocorrelation time) / (draws in half a chain).
        shortfall = max(shortfall, 2.0, min((r_hat**2 - 1) / (1.02**2 - 1), 100))
    if warned and "R-hat" not in warned and not warned.startswith("about"):
        return Finding(survey, rows, warned, shortfall)
    if r_hat == np.inf and not survey.partial:
        return Finding(survey, rows, f"frozen{where}, at values that differ by chain", shortfall)
    parts = []
    if disagree or "R-hat" in (warned or ""):
        parts.append(f"R-hat {r_hat:.2f}{where}" if disagree else str(warned))
    if ess < ENOUGH_ESS:
        parts.append(f"{ess:.0f} effective draws")
    return Finding(survey, rows, ", ".join(parts) or str(warned), shortfall)


def _limit(survey: Survey) -> float:
    """In a few draws of a long run, chance alone gives some element a high R-hat."""
    from scipy.special import fdtri

    elements = max(len(survey.varying), 1)
    if survey.draws is None or not survey.partial:
        return r_hat_limit(elements)
    halves, count = 2 * len(survey.draws), max(survey.draws.shape[1] // 2, 2)
    chance = fdtri(halves - 1, halves * (count - 1), 1 - 1e-4 / elements)
    return max(r_hat_limit(elements), math.sqrt(1 + chance / count))


def _still(survey: Survey) -> bool:
    """Whether some element stays put in some chain."""
    assert survey.draws is not None
    draws = survey.draws[:, :, survey.worst if len(survey.worst) else [0]]
    return bool((draws == draws[:, :1]).all(1).any())


def _stray_chain(survey: Survey) -> int | None:
    """One of thousands of chains can be lost without a trace in R-hat."""
    if survey.draws is None or survey.draws.shape[1] < 50 or not len(survey.worst):
        return None
    draws = survey.draws[:, :: max(survey.draws.shape[1] // 200, 1), survey.worst[0]].astype(float)
    distances = np.abs(np.median(draws, 1) - np.median(draws))
    return int(distances.argmax()) if distances.max() > 5 * draws.std() > 0 else None


def _highest_r_hat(survey: Survey, rows: Rows | None) -> tuple[float, str]:
    if rows is None or rows.table["r_hat"].isna().all():
        return survey.highest_r_hat, ""
    r_hats = rows.table["r_hat"]
    if survey.partial:  # Ranks cap R-hat near what chance gives in so few draws.
        r_hats = r_hats.clip(lower=survey.r_hat[rows.elements])
    return float(r_hats.max()), f" at {r_hats.idxmax()}" * (survey.variable.size > 1)


def _scarcity(survey: Survey, rows: Rows | None, result: Result) -> tuple[float, float]:
    """The effective sample size that falls furthest short, and by what factor."""
    if not len(survey.varying):
        return np.inf, 0.0
    if survey.draws is None:
        # The variance of the chains' means, pooled over elements, and less its own noise.
        means = survey.variable.array.to_numpy().reshape(result.chains, -1)[:, survey.varying]
        share = np.mean(means.var(0, ddof=1) / survey.sd[survey.varying] ** 2)
        ess = float(min(result.chains / share, survey.looked_at))
        noise = 1 + 4 * math.sqrt(2 / ((result.chains - 1) * len(survey.varying)))
        return ess, ENOUGH_ESS / min(ess * noise, survey.looked_at)
    if rows is None or rows.draws is None:
        return np.inf, 0.0
    ess = rows.table["ess_bulk"].to_numpy()
    needed = np.full(len(ess), float(ENOUGH_ESS))
    if survey.variable.discrete:
        # A value that is almost certain needs fewer draws for the same error in its probability.
        flat = rows.draws.reshape(-1, len(ess))
        usual = np.maximum((flat == np.median(flat, 0)).mean(0), 0.5)
        needed *= 4 * usual * (1 - usual)
    if rows.draws.shape[1] < result.draws:
        # Thinned draws that look independent put no upper limit on the sample size.
        needed = np.minimum(needed, result.chains * rows.draws.shape[1] / 2)
    shortfalls = np.nan_to_num(needed / ess)
    worst, fair = int(shortfalls.argmax()), np.flatnonzero(~rows.worst & ~np.isnan(ess))
    # The lowest of many estimates is low by chance, as the highest R-hat is high.
    slack = (r_hat_limit(len(survey.varying)) - 1) / (WORST_R_HAT - 1)
    typical = float(np.median(shortfalls[fair])) if len(fair) else 0.0
    short = typical > 1 or (shortfalls[worst] > slack and not survey.partial)
    return float(ess[worst]), float(shortfalls[worst]) * short
