"""What the benchmark and its contestants say to each other, and how long a contestant runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

CHAINS, WARMUP, DRAWS, MOST_DRAWS = 4, 1000, 1000, 200_000
_AMORTISED_DRAWS, _AMORTISED_SECONDS = 3000, 8.0


class Task(NamedTuple):
    name: str
    data: dict[str, Any]
    top_level: tuple[str, ...]
    seconds: float
    """How long the timed run should last."""


class Timed(NamedTuple):
    seconds: float
    """Of warm-up and sampling, without compilation."""
    draws: dict[str, np.ndarray]
    """By chain and draw."""


Run = Callable[[int], Timed]
"""Warms up, and then makes so many draws."""


def measure(prepare: Callable[[Task], Run], task: Task, lazy: bool) -> tuple[float, Timed]:
    """The seconds to a first run of the default length, with compilation; and the timed run.

    That lasts about `task.seconds`, and longer where a few more seconds bring warm-up down to a
    quarter of it. A `lazy` contestant compiles during its first run.
    """
    began, draws = time.perf_counter(), DRAWS
    run = prepare(task)
    timed = run(draws)
    first = time.perf_counter() - began
    if lazy:
        timed = run(draws)
    # The first estimate counts fixed costs as sweeps, so a fast sampler needs a second.
    for _ in range(2):
        pace = timed.seconds / (WARMUP + draws)
        wanted = min(int(task.seconds / pace) - WARMUP, MOST_DRAWS)
        if pace * (WARMUP + _AMORTISED_DRAWS) < _AMORTISED_SECONDS:
            wanted = max(wanted, _AMORTISED_DRAWS)
        if wanted > 1.5 * draws:
            draws, timed = wanted, run(wanted)
    return first, timed
