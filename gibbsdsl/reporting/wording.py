"""The report's sentences: its verdict, and what it says of its own limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gibbsdsl.reporting.advice import Problem, listed
from gibbsdsl.reporting.result import Result
from gibbsdsl.reporting.rows import Rows
from gibbsdsl.reporting.survey import Survey


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def verdict(problems: Sequence[Problem], summary: pd.DataFrame) -> str:
    if problems:
        names = list(dict.fromkeys(name for problem in problems for name in problem.variables))
        return (
            f"Do not rely on these draws yet: the run has not converged for {listed(names)}. "
            f"Here is what to do about {'it' if len(problems) == 1 else 'each problem'}."
        )
    figures = []
    if "r_hat" in summary and summary["r_hat"].notna().any():
        figures.append(f"the highest R-hat is {summary['r_hat'].max():.3f}")
    if "ess_bulk" in summary and summary["ess_bulk"].notna().any():
        figures.append(f"the lowest effective sample size is {summary['ess_bulk'].min():,.0f}")
    return f"The chains look converged{': ' * bool(figures)}{', and '.join(figures)}."


def settings(result: Result) -> str:
    attrs = result.attrs
    parts = [f"{_count(result.chains, 'chain')} of {_count(result.draws, 'draw')}"]
    parts += [f"in {result.superchains} groups"] * bool(result.superchains)
    parts += [f"{name} {attrs[name]}" for name in ("warmup", "thin", "seed") if name in attrs]
    if version := attrs.get("inference_library_version"):
        parts.append(f"{attrs.get('inference_library', 'version')} {version}")
    return ", ".join(parts) + "."


def notes(result: Result, surveys: Sequence[Survey], problems: Sequence[Problem]) -> Iterator[str]:
    if problems:
        yield "If the first call had fix= or updates=, keep those too."
    troubled = {name for problem in problems for name in problem.variables}
    surveys = [own for own in surveys if own.variable.name not in troubled]
    if names := [own.variable.name for own in surveys if not np.isfinite(own.mean).all()]:
        yield f"Some draws of {listed(names)} are infinite or NaN."
    if names := [own.variable.name for own in surveys if not own.sd.any()]:
        yield (
            f"No draw of {listed(names)} differs from another, so other values are either rare or "
            "out of the sampler's reach."
        )
    if result.faults and (target := result.attrs.get("target_ess")):
        yield f"The run stopped short of target_ess={target:g} for {listed([*result.faults])}."
    if result.chains == 1:
        yield "One chain cannot show that it has missed a mode. Run several."
    if result.unrecorded:
        yield f"Not recorded, and so judged only through the rest: {listed(result.unrecorded)}."


def on_the_summary(
    result: Result, surveys: Sequence[Survey], shown: Sequence[Rows]
) -> Iterator[str]:
    if len(shown) < len(surveys):
        yield f"Showing {len(shown)} of {len(surveys):,} variables: the worst, and a sample."
    if parts := [
        f"{len(own.elements)} of the {own.survey.variable.size:,} elements of {own.name}"
        for own in shown
        if len(own.elements) < own.survey.variable.size
    ]:
        yield f"Showing {listed(parts)}: the worst by R-hat, and a random sample of the others."
    total = result.chains * result.draws
    if parts := [
        f"{own.looked_at:,} for {own.variable.name}"
        for own in surveys
        if own.draws is not None and own.looked_at < total
    ]:
        yield (
            f"The search for the worst elements, and the maps, use a sample of the {total:,} "
            f"draws: {listed(parts)}."
        )
    used = [own.draws.shape[:2] for own in shown if own.draws is not None]
    if used and (chains := min(chains for chains, _ in used)) < result.chains:
        yield (
            f"Intervals, ESS and Monte Carlo errors come from a sample of {chains:,} of the "
            f"{result.chains:,} chains, scaled to the whole run"
            + "." * bool(result.superchains)
            + ". R-hat is of plain moments, so as to include every chain."
            * (not result.superchains)
        )
    if used and (length := min(length for _, length in used)) < result.draws:
        yield (
            f"ESS and Monte Carlo errors come from a sample of {length:,} draws in each chain, so "
            "the run is at least as good as they say."
        )
    if result.superchains:
        yield "R-hat is nested: it compares groups of chains that shared a start."
    if names := [own.name for own in shown if own.draws is None]:
        yield (
            f"Only running moments were stored for {listed(names)}, so its R-hat and Monte Carlo "
            "error compare whole chains."
        )


def on_the_plots(result: Result, surveys: Sequence[Survey], count: int, most_chains: int) -> str:
    sentences = [
        "Each colour is a chain. Good traces overlap, their ranks are flat, and their "
        "autocorrelation soon falls to zero. The black bar holds 89% of the posterior."
    ]
    if count < sum(own.variable.size for own in surveys if own.draws is not None):
        sentences.append("The worst elements of each variable are shown.")
    if result.chains > most_chains:
        sentences.append(
            f"Lines are for {most_chains} of the {result.chains:,} chains: those with the lowest "
            "and highest means, and a sample between."
        )
    return " ".join(sentences)
