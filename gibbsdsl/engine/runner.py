"""Running the chains: rounds short enough to show progress and to stop on Ctrl-C."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from gibbsdsl.engine.chains import Advance, Group, Leg
from gibbsdsl.engine.recording import LONGEST_SEGMENT, Moments, Record

_ROUND_SECONDS = 0.2


@dataclass(frozen=True)
class Schedule:
    start: int
    """The number of the first sweep, which is not 0 if this run continues another."""
    warmup: int
    draws: int
    thin: int

    @property
    def end(self) -> int:
        return self.start + self.warmup + self.draws * self.thin


@dataclass
class Run:
    """What the chains have produced. Arrays start with an axis for chains."""

    record: Record
    halves: list[tuple[int, dict[str, Moments]]]
    """For each half of the run, how many draws it has and their moments."""
    groups: list[Group]
    sweep: int
    draws: int = 0
    interrupted: bool = False


def thread_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    def __init__(
        self,
        advance: Advance,
        seed: np.ndarray,
        schedule: Schedule,
        groups: list[Group],
        chains: int,
        context: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self.advance, self.seed, self.schedule, self.chains, self._context = (
            advance,
            seed,
            schedule,
            chains,
            context,
        )
        rows, blank = advance.run.results[1], advance.begin.results.moments
        record = jax.tree.map(
            lambda row: np.empty((chains, schedule.draws, *row.shape[2:]), row.dtype), rows
        )
        self._zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), blank)
        halves = [
            (0, jax.tree.map(lambda a: np.zeros((chains, *a.shape[1:])), blank)) for _ in range(2)
        ]
        self.run = Run(record, halves, groups, schedule.start)
        self._segment_start = 0

    def __call__(self, threads: int, progress: bool) -> Run:
        run, schedule, sweeps = self.run, self.schedule, 1
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules  # Logs get no bar.
        bar = tqdm(
            total=schedule.end - schedule.start, unit="sweep", disable=not (progress and watched)
        )
        with bar, ThreadPoolExecutor(threads) as pool:
            while run.sweep < schedule.end and not run.interrupted:
                try:
                    legs, began, before = self._legs(sweeps), time.perf_counter(), run.sweep
                    bar.set_description(
                        "warm-up" if before < schedule.start + schedule.warmup else "sampling",
                        False,
                    )
                    shares = [range(first, len(run.groups), threads) for first in range(threads)]
                    futures = [pool.submit(self._work, share, legs) for share in shares]
                    self._finish_round(futures, legs)
                    taken = (time.perf_counter() - began) / (run.sweep - before)
                    sweeps = int(np.clip(_ROUND_SECONDS / taken, 1, 64 * sweeps))
                    bar.update(run.sweep - before)
                except KeyboardInterrupt:
                    run.interrupted = True
        self._close_segment()
        values, statistics = jax.tree.map(lambda array: array[:, : run.draws], run.record)
        run.record = Record(self.advance.recorder.by_name(values), statistics)
        return run

    def _finish_round(self, futures: Sequence[Any], legs: list[tuple[int, Leg]]) -> None:
        run = self.run
        try:
            wait(futures)
        except KeyboardInterrupt:
            run.interrupted = True
        advanced = dict(item for future in futures for item in future.result())
        drawn, last = legs[-1]
        sweep = int(last.sweep + last.first + max(last.draws - 1, 0) * last.thin)
        run.groups, run.sweep, run.draws = (
            [advanced[i] for i in range(len(advanced))],
            sweep,
            drawn + int(last.draws),
        )
        if run.draws == self._segment_end():
            self._close_segment()

    def _segment_end(self) -> int:
        """Segments of the moments end at fixed draws, so that timing changes no result."""
        half, draws = self.schedule.draws // 2, self.schedule.draws
        return min(
            half if self._segment_start < half else draws,
            self._segment_start + LONGEST_SEGMENT if self._zeros else draws,
        )

    def _legs(self, sweeps: int) -> list[tuple[int, Leg]]:
        """About `sweeps` more sweeps, as legs, each with the number of draws before it."""
        schedule, sweep, drawn = self.schedule, self.run.sweep, self.run.draws
        legs: list[tuple[int, Leg]] = []
        sampling = schedule.start + schedule.warmup
        while sweeps > 0 and sweep < schedule.end and (drawn < self._segment_end() or not legs):
            due = sampling + (drawn + 1) * schedule.thin - sweep
            first = min(sweeps, sampling - sweep if sweep < sampling else due)
            draws = (
                min(
                    1 + (sweeps - due) // schedule.thin,
                    self._segment_end() - drawn,
                    self.advance.capacity,
                )
                if first == due
                else 0
            )
            numbers = (sweep, first, schedule.thin, draws, drawn - self._segment_start, sampling)
            legs.append((drawn, Leg(*map(np.int32, numbers))))
            length = first + max(draws - 1, 0) * schedule.thin
            sweep, drawn, sweeps = sweep + length, drawn + draws, sweeps - length
        return legs

    def _work(self, share: range, legs: list[tuple[int, Leg]]) -> list[tuple[int, Group]]:
        advanced = []
        with self._context():
            for position in share:
                group, first = self.run.groups[position], position * self.advance.width
                count = min(self.advance.width, self.chains - first)
                for drawn, leg in legs:
                    moved, buffers = self.advance.run(self.seed, group, leg)
                    group = moved if leg.draws else moved._replace(moments=group.moments)
                    for kept, buffer in zip(
                        jax.tree.leaves(self.run.record), jax.tree.leaves(buffers), strict=True
                    ):
                        rows = np.asarray(buffer)[: leg.draws, :count]
                        kept[first : first + count, drawn : drawn + leg.draws] = rows.swapaxes(0, 1)
                advanced.append((position, group))
        return advanced

    def _close_segment(self) -> None:
        run, count = self.run, self.run.draws - self._segment_start
        if count:
            half = int(self._segment_start >= self.schedule.draws // 2)
            before, totals = run.halves[half]
            found = gathered([group.moments for group in run.groups], self.chains)
            run.halves[half] = (
                before + count,
                {n: totals[n].merged(before, found[n].centred(count), count) for n in found},
            )
            run.groups = [group._replace(moments=self._zeros) for group in run.groups]
        self._segment_start = run.draws


def gathered(trees: Sequence[Any], chains: int) -> Any:
    """The groups' trees as one on the host, without the chains that only fill the last group."""
    return jax.tree.map(lambda *arrays: np.concatenate(jax.device_get(arrays))[:chains], *trees)
