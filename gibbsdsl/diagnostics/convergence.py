"""The screen behind `ConvergenceWarning`.

It takes R-hat and a batch-means effective sample size from plain moments, since ArviZ's rank-based
versions would take minutes on an image. It passes no verdict on a good run.

Chains that start in groups get nested R-hat (Margossian et al. 2024), which compares the groups'
means and so needs no long chains. Other chains get split R-hat.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gibbsdsl.diagnostics.elements import evenly
from gibbsdsl.engine.progress import merged
from gibbsdsl.engine.runner import Run
from gibbsdsl.tracing.graph import Graph, Latent

WORST_R_HAT = 1.05
WORST_NESTED_R_HAT = 1.01
LEAST_ESS = 50
FROZEN_APART = "frozen, at values that differ between chains"
OVERFLOW = "its draws overflow"
_MOST_DIVERGING = 0.01
_FALSE_ALARMS = 1e-4
"""How often chance alone may put a variable's nested R-hat over its limit."""
_BUDGET = 2**21
"""How many stored values of one variable are looked at."""


class Pieces(NamedTuple):
    """A variable's means and variances by element, in each half chain, or each chain of a group."""

    means: np.ndarray
    variances: np.ndarray
    draws: int
    ess: np.ndarray | None = None


def faults(graph: Graph, run: Run, dispersed: bool, superchains: int = 0) -> dict[str, str]:
    """A phrase for each variable in trouble. `dispersed` says that the chains started apart."""
    kept = {**run.record.values, "lp": run.record.statistics["lp"]}
    with np.errstate(all="ignore"):
        pieces = ((name, _of_draws(name, draws, superchains)) for name, draws in kept.items())
        forbidden = {} if np.isfinite(kept["lp"]).all() else {"lp": "not finite"}
        if (share := np.mean(run.record.statistics.get("diverging", 0))) > _MOST_DIVERGING:
            forbidden["NUTS"] = f"{share:.1%} of its trajectories diverged"
        return forbidden | {
            name: phrase
            for found in (pieces, of_summaries(run, superchains))
            for name, own in found
            if own and (phrase := _judge(own, graph.by_name.get(name), dispersed, superchains))
        }


def fault(name: str, draws: Any, superchains: int | None = None) -> str | None:
    """The same for one array of shape (chain, draw, ...), taken as a deterministic."""
    with np.errstate(all="ignore"):
        pieces = _of_draws(name, draws, superchains or 0)
        return _judge(pieces, None, True, superchains or 0) if pieces else None


def r_hat_limit(elements: int, worst: float = WORST_R_HAT) -> float:
    """The largest of many R-hats is above one by chance alone."""
    return 1 + (worst - 1) * (1 + math.log10(max(elements, 1)) / 2)


def is_flat(lp: np.ndarray) -> bool:
    """Whether these log-densities differ only by rounding."""
    return bool(np.ptp(lp) < 1e-4 * abs(lp.flat[0]) ** 0.5 + 1e-6)


def _of_draws(name: str, draws: Any, superchains: int) -> Pieces | None:
    chains, length = draws.shape[:2]
    if not draws.size or (length < 4 and not superchains):
        return None
    wanted = np.clip(_BUDGET // chains // min(math.prod(draws.shape[2:]), 64), 16, 2000)
    flat, parts = evenly(draws, max(length // wanted, 1), _BUDGET), 1 if superchains else 2
    if name == "lp" and is_flat(flat):
        return None
    count = flat.shape[1] // parts
    pieces = flat[:, : parts * count].astype(float).reshape(parts * chains, count, -1)
    origin = pieces[0, 0].copy()
    pieces -= origin  # So that a constant has a variance of exactly zero.
    means = pieces.mean(1)
    batch = max(count // 4, 1)
    batches = pieces[:, : count // batch * batch].reshape(-1, batch, pieces.shape[2]).mean(1)
    pieces -= means[:, None]
    squares = np.einsum("pde,pde->pe", pieces, pieces)
    ess = len(batches) * (squares.mean(0) / count + means.var(0)) / batches.var(0, ddof=1)
    return Pieces(means + origin, squares / max(count - 1, 1), count, ess)


def of_summaries(run: Run, superchains: int) -> Iterator[tuple[str, Pieces]]:
    parts = [merged(run.halves)] if superchains else run.halves
    count = min(count for count, _ in parts)
    for name in parts[0][1] if count > (0 if superchains else 1) else ():
        means = np.concatenate([moments[name].mean for _, moments in parts])
        variances = np.concatenate([moments[name].squares / max(n - 1, 1) for n, moments in parts])
        if means.size:
            flat = (len(means), -1)
            yield name, Pieces(means.reshape(flat), variances.reshape(flat), count)


def nested_variances(pieces: Pieces, superchains: int) -> tuple[np.ndarray, ...]:
    """Within the groups, between their means, and the part of the latter that chance explains."""
    means = pieces.means.reshape(superchains, -1, pieces.means.shape[1])
    among = means.var(1, ddof=1).mean(0)
    return among + pieces.variances.mean(0), means.mean(1).var(0, ddof=1), among / means.shape[1]


def _judge(pieces: Pieces, latent: Latent | None, dispersed: bool, superchains: int) -> str | None:
    means, variances, count, ess = pieces
    if latent and not np.isfinite(means).all():
        return OVERFLOW
    within, between, chance = variances.mean(0), means.var(0, ddof=1), np.zeros(())
    if superchains:
        within, between, chance = nested_variances(pieces, superchains)
    # Rounding alone makes a constant deterministic differ in its last digits.
    varies = np.sqrt(within + between) > 1e-15 * np.abs(means).max(0)
    if not varies.any():
        can_move = latent and len(getattr(latent.space, "values", range(2))) > 1
        return "frozen at its start" if can_move and not dispersed else None
    if (varies & (within == 0)).any():
        return FROZEN_APART
    # A variable that underflows to zero can look constant while its log moves.
    stuck = (variances == 0) & (means != 0) & (means != 1) & varies
    if latent and not latent.space.discrete and count >= 50 and stuck.any():
        return "frozen in some chains"
    ratios, elements = (between / within)[varies], int(varies.sum())
    if superchains:
        from scipy.special import fdtri

        freedom = superchains - 1, len(means) - superchains
        allowed = fdtri(*freedom, 1 - _FALSE_ALARMS / elements) * (chance / within)[varies]
        if (ratios - allowed).max() > r_hat_limit(elements, WORST_NESTED_R_HAT) ** 2 - 1:
            return f"nested R-hat {np.sqrt(1 + ratios.max()):.2f}"
    elif (r_hat := np.sqrt((count - 1) / count + ratios.max())) > r_hat_limit(elements):
        return f"R-hat {r_hat:.2f}"
    if ess is not None and np.median(ess[varies]) < LEAST_ESS:
        return f"about {np.median(ess[varies]):.0f} effective draws"
    return None
