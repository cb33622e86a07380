"""Where a run is going, and how far it has got."""

from __future__ import annotations

from dataclasses import dataclass, replace

import jax
import numpy as np

from gibbsdsl.engine.recording import LONGEST_SEGMENT, Moments

MOST_SWEEPS = 2**31 - 1
Halves = list[tuple[int, dict[str, Moments]]]
"""For each half of the run, how many draws it has and their moments."""


@dataclass(frozen=True)
class Schedule:
    start: int
    """The number of the first sweep, which is not 0 if this run continues another."""
    warmup: int
    draws: int
    thin: int

    @property
    def sampling(self) -> int:
        return self.start + self.warmup

    @property
    def end(self) -> int:
        return self.sampling + self.draws * self.thin


@dataclass(frozen=True)
class Progress:
    schedule: Schedule
    sweep: int
    halves: Halves
    draws: int = 0
    summarised: int = 0
    """How many draws `halves` holds. The moments of the rest, a segment, are with the chains."""
    doublings: int = 0

    @property
    def segment_end(self) -> int:
        """Segments end at fixed draws, so that timing changes no result."""
        half, draws = self.schedule.draws // 2, self.schedule.draws
        if not self.halves[0][1]:
            return draws
        return min(half if self.summarised < half else draws, self.summarised + LONGEST_SEGMENT)

    def with_segment(self, segment: dict[str, Moments]) -> Progress:
        count, halves = self.draws - self.summarised, list(self.halves)
        if count:
            half = int(self.summarised >= self.schedule.draws // 2)
            centred = {name: moments.centred(count) for name, moments in segment.items()}
            halves[half] = merged([halves[half], (count, centred)])
        return replace(self, halves=halves, summarised=self.draws)

    def doubled(self, tuning: int) -> Progress:
        """A finished run, with twice the draws to make.

        If `tuning` is not 0, all its sweeps so far become warm-up, and that many more follow.
        """
        schedule = replace(self.schedule, draws=2 * self.schedule.draws)
        blank = (0, jax.tree.map(np.zeros_like, self.halves[0][1]))
        if tuning:
            schedule = replace(schedule, warmup=self.sweep - schedule.start + tuning)
            return Progress(schedule, self.sweep, [blank, blank], doublings=self.doublings + 1)
        halves = [merged(self.halves), blank]
        return replace(self, schedule=schedule, halves=halves, doublings=self.doublings + 1)


def merged(halves: Halves) -> tuple[int, dict[str, Moments]]:
    (count, first), (other_count, second) = halves
    return count + other_count, {
        name: first[name].merged(count, second[name], other_count) for name in first
    }
