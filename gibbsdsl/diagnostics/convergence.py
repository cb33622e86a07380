"""The screen behind `ConvergenceWarning`.

It takes split R-hat and a batch-means effective sample size from plain moments, since ArviZ's
rank-based versions would take minutes on an image. It passes no verdict on a good run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gibbsdsl.engine.runner import Run
from gibbsdsl.tracing.graph import Graph

_WORST_R_HAT = 1.05
_LEAST_ESS = 50
_BUDGET = 2**21
"""How many stored values of one variable are looked at."""


def problems(graph: Graph, run: Run, dispersed: bool) -> list[str]:
    """A phrase for each variable in trouble. `dispersed` says that the chains started apart."""
    found = {}
    with np.errstate(all="ignore"):
        for name, means, variances, count, ess in _moments(graph, run):
            moves = name in graph.by_name and _can_move(graph, name)
            overflows = name in graph.by_name and not np.isfinite(means).all()
            fault = (
                "its draws overflow"
                if overflows
                else _judge(
                    means,
                    variances,
                    count,
                    ess,
                    moves and not dispersed,
                    moves
                    and not graph.by_name[name].space.discrete
                    and graph.by_name[name].cells is None,
                )
            )
            if fault:
                found[name] = f"{name} ({fault})"
    return list(found.values())


def _can_move(graph: Graph, name: str) -> bool:
    return len(getattr(graph.by_name[name].space, "values", "many")) > 1


def _moments(
    graph: Graph, run: Run
) -> Iterator[tuple[str, np.ndarray, np.ndarray, int, np.ndarray | None]]:
    """For each variable, the mean and variance of each half of each chain, by element."""
    for name, draws in {**run.record.values, "lp": run.record.statistics["lp"]}.items():
        chains, length = draws.shape[:2]
        flat = draws.reshape(chains, length, -1)
        if length < 4 or not flat.size:
            continue
        stride = max(length // max(min(2000, _BUDGET // chains // min(flat.shape[2], 64)), 16), 1)
        flat = flat[:, ::stride]
        flat = flat[:, :, :: math.ceil(flat.size / _BUDGET)]
        half = flat.shape[1] // 2
        halves = flat[:, : 2 * half].astype(float).reshape(2 * chains, half, -1)
        halves -= halves[0, 0].copy()
        if name == "lp" and np.ptp(halves) < 1e-4 * abs(draws[0, 0]) ** 0.5 + 1e-6:
            continue  # A flat density differs between states only by rounding.
        batch = max(half // 4, 1)
        batches = halves[:, : half // batch * batch].reshape(-1, batch, halves.shape[2]).mean(1)
        ess = len(batches) * batch * halves.var((0, 1)) / (batch * batches.var(0, ddof=1))
        yield name, halves.mean(1), halves.var(1, ddof=1), half, ess
    (first_count, first), (second_count, second) = run.halves
    if min(first_count, second_count) > 1:
        for name in first:
            means = np.concatenate([first[name].mean, second[name].mean])
            variances = np.concatenate(
                [first[name].squares / (first_count - 1), second[name].squares / (second_count - 1)]
            )
            yield (
                name,
                means.reshape(len(means), -1),
                variances.reshape(len(means), -1),
                first_count,
                None,
            )


def _judge(
    means: np.ndarray,
    variances: np.ndarray,
    count: int,
    ess: np.ndarray | None,
    must_move: bool,
    each_must_move: bool,
) -> str | None:
    within, between = variances.mean(0), means.var(0, ddof=1)
    # Rounding alone makes a constant deterministic differ in its last digits.
    varies = np.sqrt(within + between) > 1e-13 * np.abs(means).max(0)
    if not varies.any():
        return "frozen at its start" if must_move and np.isfinite(means).all() else None
    if (varies & (within == 0)).any():
        return "frozen, at values that differ between chains"
    if each_must_move and count >= 50 and (variances[:, varies] == 0).any():
        return "frozen in some chains"
    r_hat = np.sqrt((count - 1) / count + between / within)[varies].max()
    # The largest of many R-hats is above one by chance alone.
    if r_hat > 1 + (_WORST_R_HAT - 1) * (1 + math.log10(varies.sum()) / 2):
        return f"R-hat {r_hat:.2f}"
    if ess is not None and np.median(ess[varies]) < _LEAST_ESS:
        return f"about {np.median(ess[varies]):.0f} effective draws"
    return None
