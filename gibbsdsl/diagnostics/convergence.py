"""The screen behind `ConvergenceWarning`.

It takes split R-hat and a batch-means effective sample size from plain moments, since ArviZ's
rank-based versions would take minutes on an image. It passes no verdict on a good run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from gibbsdsl.engine.runner import Run
from gibbsdsl.tracing.graph import Graph, Latent

_WORST_R_HAT = 1.05
_LEAST_ESS = 50
_BUDGET = 2**21
"""How many stored values of one variable are looked at."""


class _Halves(NamedTuple):
    """One variable's mean and variance in each half of each chain, by element."""

    name: str
    means: np.ndarray
    variances: np.ndarray
    draws: int
    ess: np.ndarray | None = None


def problems(graph: Graph, run: Run, dispersed: bool) -> list[str]:
    """A phrase for each variable in trouble. `dispersed` says that the chains started apart."""
    with np.errstate(all="ignore"):
        faults = {
            halves.name: fault
            for halves in chain(_of_draws(run), _of_summaries(run))
            if (fault := _judge(halves, graph.by_name.get(halves.name), dispersed))
        }
    return [f"{name} ({fault})" for name, fault in faults.items()]


def _of_draws(run: Run) -> Iterator[_Halves]:
    for name, draws in {**run.record.values, "lp": run.record.statistics["lp"]}.items():
        if draws.shape[1] < 4 or not draws.size:
            continue
        chains, length = draws.shape[:2]
        flat = draws.reshape(chains, length, -1)
        wanted = np.clip(_BUDGET // chains // min(flat.shape[2], 64), 16, 2000)
        flat = flat[:, :: max(length // wanted, 1)]
        flat = flat[:, :, :: math.ceil(flat.size / _BUDGET)]
        half = flat.shape[1] // 2
        halves = flat[:, : 2 * half].astype(float).reshape(2 * chains, half, -1)
        origin = halves[0, 0].copy()
        halves -= origin  # So that a constant has a variance of exactly zero.
        if name == "lp" and np.ptp(halves) < 1e-4 * abs(origin[0]) ** 0.5 + 1e-6:
            continue  # A flat density differs between states only by rounding.
        batch = max(half // 4, 1)
        batches = halves[:, : half // batch * batch].reshape(-1, batch, halves.shape[2]).mean(1)
        ess = len(batches) * halves.var((0, 1)) / batches.var(0, ddof=1)
        yield _Halves(name, halves.mean(1) + origin, halves.var(1, ddof=1), half, ess)


def _of_summaries(run: Run) -> Iterator[_Halves]:
    counts = [count for count, _ in run.halves]
    for name in run.halves[0][1] if min(counts) > 1 else ():
        means = np.concatenate([moments[name].mean for _, moments in run.halves])
        variances = np.concatenate([moments[name].squares / (n - 1) for n, moments in run.halves])
        flat = (len(means), -1)
        yield _Halves(name, means.reshape(flat), variances.reshape(flat), counts[0])


def _judge(halves: _Halves, latent: Latent | None, dispersed: bool) -> str | None:
    _, means, variances, count, ess = halves
    if latent and not np.isfinite(means).all():
        return "its draws overflow"
    within, between = variances.mean(0), means.var(0, ddof=1)
    # Rounding alone makes a constant deterministic differ in its last digits.
    varies = np.sqrt(within + between) > 1e-15 * np.abs(means).max(0)
    if not varies.any():
        can_move = latent and len(getattr(latent.space, "values", range(2))) > 1
        return "frozen at its start" if can_move and not dispersed else None
    if (varies & (within == 0)).any():
        return "frozen, at values that differ between chains"
    # A variable that underflows to zero can look constant while its log moves.
    stuck = (variances == 0) & (means != 0) & (means != 1) & varies
    if latent and not latent.space.discrete and count >= 50 and stuck.any():
        return "frozen in some chains"
    r_hat = np.sqrt((count - 1) / count + between / within)[varies].max()
    # The largest of many R-hats is above one by chance alone.
    if r_hat > 1 + (_WORST_R_HAT - 1) * (1 + math.log10(varies.sum()) / 2):
        return f"R-hat {r_hat:.2f}"
    if ess is not None and np.median(ess[varies]) < _LEAST_ESS:
        return f"about {np.median(ess[varies]):.0f} effective draws"
    return None
