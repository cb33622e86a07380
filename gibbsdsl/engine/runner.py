"""Running the chains: rounds short enough to show progress, to save it and to stop on Ctrl-C."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from gibbsdsl.engine.chains import Leg
from gibbsdsl.engine.fleet import Fleet, Legs
from gibbsdsl.engine.progress import Halves, Progress
from gibbsdsl.engine.recording import Record
from gibbsdsl.engine.sinks import Sink

_ROUND_SECONDS = 0.2
_GROUPS_PER_ROUND = 40
"""More groups of chains than this get a longer round, or calling them would take most of it."""


@dataclass
class Run:
    """What the chains have produced. Arrays start with an axis for chains, and may be on disk."""

    record: Record
    halves: Halves
    draws: int
    interrupted: bool = False


def thread_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress_bar(shown: bool, **options: Any) -> Any:
    from tqdm import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules  # Logs get no bar.
    return tqdm(disable=not (shown and watched), **options)


class Runner:
    def __init__(self, fleet: Fleet, progress: Progress, sink: Sink, shown: bool) -> None:
        self.fleet, self.progress, self.sink = fleet, progress, sink
        self._shown = shown and fleet.hosts.index == 0
        self._signalled, self._sweeps = False, 1
        self._threads = fleet.threads(thread_count())
        groups = fleet.chains / fleet.advance.width
        self._seconds = _ROUND_SECONDS * max(groups / _GROUPS_PER_ROUND, 1)
        blank = fleet.advance.begin.results.moments
        self._zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), blank)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C ends the run after the round that is under way. A second one raises as usual."""
        usual = signal.default_int_handler
        main = threading.current_thread() is threading.main_thread()
        if not main or signal.getsignal(signal.SIGINT) is not usual:
            yield
            return

        def note(*_: Any) -> None:
            self._signalled = True
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)

    def interrupted(self) -> bool:
        return any(self.fleet.hosts.exchange(self._signalled))

    def finish(self) -> Run:
        """Run to the end of the schedule."""
        schedule = self.progress.schedule
        self.sink.begin(self.progress)
        done, total = (end - schedule.start for end in (self.progress.sweep, schedule.end))
        bar = progress_bar(self._shown, initial=done, total=total, unit="sweep")
        with bar, ThreadPoolExecutor(self._threads) as pool:
            while self.progress.sweep < schedule.end and not self.interrupted():
                before = self.progress.sweep
                self._round(pool)
                bar.set_description(("sampling", "warm-up")[before < schedule.sampling], False)
                bar.update(self.progress.sweep - before)
        now = self.progress.with_segment(self.fleet.gathered("moments"))
        return Run(self.sink.end(self.progress), now.halves, now.draws, now.sweep < schedule.end)

    def _round(self, pool: ThreadPoolExecutor) -> None:
        before, began = self.progress, time.perf_counter()
        record, window = self.sink.window(before.draws)
        legs, sweep, draws = self._legs(window)
        self.fleet.move(legs, record, pool, self._threads)
        self.progress = replace(before, sweep=sweep, draws=draws)
        if draws == before.segment_end:
            self.progress = self.progress.with_segment(self.fleet.gathered("moments"))
            self.fleet.change(lambda group: group._replace(moments=self._zeros))
        taken = max(self.fleet.hosts.exchange(time.perf_counter() - began)) / (sweep - before.sweep)
        self._sweeps = int(np.clip(self._seconds / taken, 1, min(64 * self._sweeps, 2**30)))
        self.sink.advanced(self.progress)

    def _legs(self, window: range) -> tuple[Legs, int, int]:
        """The legs of the next round, and the counts of sweeps and draws after them."""
        progress, sweeps = self.progress, self._sweeps
        schedule, sweep, drawn = progress.schedule, progress.sweep, progress.draws
        sampling, thin, last = (
            schedule.sampling,
            schedule.thin,
            min(progress.segment_end, window.stop),
        )
        legs: list[tuple[int, Leg]] = []
        while sweeps > 0 and drawn < last:
            due = sampling + (drawn + 1) * thin - sweep
            first = min(sweeps, sampling - sweep if sweep < sampling else due)
            room = min(last - drawn, self.fleet.advance.capacity)
            draws = min(1 + (sweeps - due) // thin, room) if first == due else 0
            numbers = (sweep, first, thin, draws, drawn - progress.summarised, sampling)
            legs.append((drawn - window.start, Leg(*map(np.int32, numbers))))
            length = first + max(draws - 1, 0) * thin
            sweep, drawn, sweeps = sweep + length, drawn + draws, sweeps - length
        return legs, sweep, drawn
