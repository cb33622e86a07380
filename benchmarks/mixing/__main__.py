"""Print ESS/s for default `gd.sample` beside JAGS, NumPyro and nutpie.

Each cell has the least bulk ESS of the top-level parameters for each second of warm-up and
sampling, and then the seconds that a first run of 4 x (1,000 + 1,000) takes with compilation.
Models marked + are held out: they were written after the planner was tuned.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Mapping

import numpy as np

from benchmarks.mixing.contestants import CONTESTANTS, Result
from benchmarks.mixing.data import CASES, HELD_OUT
from benchmarks.mixing.protocol import DRAWS, Task

OURS, _WIDTH = "gibbsdsl", 21
_MARKS = {
    "?": "R-hat is over 1.05.",
    "!": "A median is over 5 standard errors from that of the contestant with the least error.",
    "*": "The run was cut short of 1,000 draws, to save time.",
}


def _marks(result: Result, results: Mapping[str, Result]) -> str:
    best = min(results.values(), key=lambda other: np.mean(other.errors / result.errors))
    apart = np.abs(result.medians - best.medians) > 5 * np.hypot(result.errors, best.errors)
    holds = (not result.r_hat <= 1.05, apart.any(), result.draws < DRAWS)
    return "".join(mark for mark, held in zip(_MARKS, holds, strict=True) if held)


def _print_mean(label: str, ratios: Mapping[str, float]) -> None:
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        mean = np.prod(list(ratios.values())) ** (1 / len(ratios))
        print(f"{label}: the geometric mean of {len(ratios)} ratios is {mean:.3g}x.", end=" ")
        print(f"Least: {ratios[worst]:.3g}x, on {worst}.")


def table(models: list[str], names: list[str], seconds: float, cap: float, minutes: float) -> None:
    heads = "".join(f"{name:>{_WIDTH - 3}}   " for name in names)
    print(f"{'model':18}{heads}  to best peer", flush=True)
    ratios, used, deadline = {}, set(), time.monotonic() + 60 * minutes
    for model in models:
        if time.monotonic() > deadline:
            print(f"{model:18}skipped: out of time")
            continue
        try:
            task = Task(model, CASES[model].load(), CASES[model].top_level, seconds)
        except FileNotFoundError:
            print(f"{model:18}skipped: its reference data is absent", flush=True)
            continue
        outcomes = {name: CONTESTANTS[name].measure(task, cap) for name in names}
        results = {name: r for name, r in outcomes.items() if isinstance(r, Result)}
        row = f"{model + ' +' * (model in HELD_OUT):18}"
        for outcome in outcomes.values():
            marks = _marks(outcome, results) if isinstance(outcome, Result) else ""
            if isinstance(outcome, Result):
                outcome = f"{outcome.rate:,.0f} ({outcome.first_seconds:4.1f} s)"
            row += f"{outcome:>{_WIDTH - 3}}{marks:3}"
            used.update(marks)
        peers = {name: result.rate for name, result in results.items() if name != OURS}
        if peers and OURS in names:
            best = max(peers, key=peers.__getitem__)
            # A run of ours that gave nothing must not drop out of the mean.
            ratios[model] = results[OURS].rate / peers[best] if OURS in results else 0.0
            row += f"{ratios[model]:7.3g}x {best}"
        print(row, flush=True)
    _print_mean("All", ratios)
    _print_mean("Held out (+)", {name: r for name, r in ratios.items() if name in HELD_OUT})
    for mark in filter(used.__contains__, _MARKS):
        print(mark, _MARKS[mark])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mixing", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"models, of {list(CASES)}; and contestants, of {list(CONTESTANTS)}. Default: all",
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of a timed run")
    parser.add_argument("--cap", type=float, default=90, help="seconds for one cell of the table")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no row after this")
    parser.add_argument("--peers-only", action="store_true", help=f"leave {OURS} out")
    options = parser.parse_args()
    for name in set(options.names) - {*CASES, *CONTESTANTS}:
        parser.error(f"{name!r} is neither a model nor a contestant")
    chosen = [name for name in CONTESTANTS if name in options.names] or list(CONTESTANTS)
    names = [] if options.peers_only else [OURS]
    for name in (name for name in chosen if name != OURS):
        if reason := CONTESTANTS[name].why_absent():
            print(f"Skipping {name}: {reason}")
        else:
            names.append(name)
    models = [name for name in options.names if name in CASES] or list(CASES)
    try:
        table(models, names, options.seconds, options.cap, options.minutes)
    finally:
        for contestant in CONTESTANTS.values():
            contestant.stop()


if __name__ == "__main__":
    main()
