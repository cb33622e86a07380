"""Running pairs: one chain to tune, a pilot to choose the lag and the coupling, then the rest."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from gibbsdsl.coupling.pairs import Group, Pairs, Settings
from gibbsdsl.engine.chains import group_width
from gibbsdsl.engine.inits import Given
from gibbsdsl.engine.probing import checked_starts
from gibbsdsl.engine.recording import Moments
from gibbsdsl.engine.runner import progress_bar, thread_count
from gibbsdsl.engine.starting import Starter
from gibbsdsl.errors import ModelError
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.sweep.scans import RandomScan

_PILOT_PAIRS = 32
_REACHES = (np.inf, 4.0, 0.5)
_WORK_PER_CALL = 2**24
_TUNING, _PILOT, _MAIN = range(3)


class Lengths(NamedTuple):
    """How long pairs run. The first two are multiples of the pilot's longest meeting time."""

    skipped: int
    lag: int
    least_lag: int


FOR_BOUND, FOR_ESTIMATES = Lengths(1, 2, 8), Lengths(2, 10, 200)


@dataclass
class Meetings:
    """What some pairs have shown. They stop at the first group in which a pair has not met."""

    settings: Settings
    times: list[int] = field(default_factory=list)
    """For each pair, how many coupled sweeps it made before it met or was given up."""
    unmet: int = 0
    moments: dict[str, Moments] = field(default_factory=dict)
    """Of the pairs' unbiased estimates."""

    def add(self, group: Group, count: int) -> None:
        for name, sums in group.sums.items():
            values = sums[:count] / max(self.settings.lag - self.settings.skipped, 1)
            own = Moments(values.mean(0), values.var(0) * count)
            earlier = self.moments.get(name)
            self.moments[name] = earlier.merged(len(self.times), own, count) if earlier else own
        self.times += group.sweeps[:count].tolist()
        self.unmet += int(group.apart[:count].sum())


def sweep_cost(kernel: Kernel) -> int:
    return sum(step.structure.cost + step.sites for step in kernel.plan.steps)


def pair_width(kernel: Kernel, pairs: int, platform: str) -> int:
    """Under a random scan a batch runs every update at each step, which pays only while small."""
    if platform != "cpu":
        return group_width(kernel, 2 * pairs, platform) // 2 or 1
    cost = sweep_cost(kernel) * (1 if kernel.in_order else len(kernel.plan.steps))
    return int(np.clip(2048 // cost, 1, _PILOT_PAIRS))


class Experiment:
    """Each chain starts independently, from one of `given` picked at random."""

    def __init__(
        self, pairs: Pairs, given: Sequence[Given], seed: int, device: Any, progress: bool
    ) -> None:
        self.pairs, self._given, self._seed, self._progress = pairs, given, seed, progress
        kernel, width = pairs.kernel, pairs.width
        self._starter = Starter(kernel.graph, self._words(_TUNING), given, device, width)
        self._dispersed = self._starter
        checked_starts(kernel.plan, self._starter)
        if given[0]:
            self._dispersed = Starter(kernel.graph, self._words(_TUNING), [{}], device, width)
        steps = kernel.scan.steps or kernel.colours
        self._pass = -(-kernel.colours // steps)
        self._period = kernel.colours // math.gcd(steps, kernel.colours)
        """A lag that is a multiple of this leaves both chains at one point of their scan."""
        if isinstance(kernel.scan, RandomScan):
            self._period = 1
        self._chunk = max(
            _WORK_PER_CALL * kernel.colours // (sweep_cost(kernel) * width * steps), 1
        )
        self._tuning: Any = None

    def run(
        self, count: int, lengths: Lengths, lag: int | None, most: int, warmup: int
    ) -> Meetings:
        """The meetings of `count` pairs within `most` sweeps, or of a pilot that failed."""
        self._tune(warmup)
        pilot = self._pilot(most)
        if pilot.unmet:
            return pilot
        longest = max(pilot.times)
        lag = self._whole(lag or max(lengths.lag * longest, lengths.least_lag))
        settings = Settings(lag, min(lengths.skipped * longest, lag // 2), pilot.settings.reach)
        return self._run(_MAIN, count, settings, most)

    def _words(self, *address: int) -> np.ndarray:
        return np.random.SeedSequence(self._seed, spawn_key=address).generate_state(2)

    def _starts(self, starter: Starter, *address: int) -> dict[str, np.ndarray]:
        starter.seed = self._words(*address)
        given = self._given if starter is self._starter else [{}]
        picks = np.random.default_rng(starter.seed).integers(len(given), size=self.pairs.width)
        starter.given = [given[pick] for pick in picks.tolist()]
        return starter.starts().arrays

    def _group(self, stage: int, number: int) -> Group:
        # Chains from one `init` can meet at once in a mode that they cannot leave. So the pilot's
        # leaders are dispersed, unless no feasible start can be found without the `init`.
        try:
            leaders = self._starts(
                self._dispersed if stage == _PILOT else self._starter, stage, number, 0
            )
        except ModelError:
            if stage != _PILOT or self._dispersed is self._starter:
                raise
            self._dispersed = self._starter
            return self._group(stage, number)
        followers = self._starts(self._starter, stage, number, 1)
        numbers = np.arange(self.pairs.width, dtype=np.uint32)
        group = self.pairs.begin(self._words(stage, number), numbers, leaders, followers)
        if self._tuning is None:
            return group
        return group._replace(leader=group.leader._replace(tuning=self._tuning))

    def _spans(self, sweeps: int) -> Iterator[tuple[int, int]]:
        """Stretches short enough that Ctrl-C is heard."""
        return ((i, min(i + self._chunk, sweeps)) for i in range(0, sweeps, self._chunk))

    def _tune(self, warmup: int) -> None:
        """Warm up one chain, whose tuning all will share, and measure how far its sweeps move."""
        pairs, group = self.pairs, self._group(_TUNING, 0)
        tuned = any(leaf.size for leaf in jax.tree.leaves(group.leader.tuning))
        if not tuned and not pairs.continuous:
            return
        warmup = (warmup if tuned else 50) * self._pass
        settings = Settings(0, 2**31 - 1, warmup=warmup)
        for span in self._spans(warmup):
            group = jax.block_until_ready(pairs.lead(group, *span, settings))
        totals = jax.tree.map(lambda unit: np.zeros((2, *unit.shape)), pairs.units)
        for first in range(warmup, warmup + 16 * self._pass, self._pass):
            before, group = group, pairs.lead(group, first, first + self._pass, settings)
            for name, parts in totals.items():
                ends = zip(
                    parts, before.leader.stored[name], group.leader.stored[name], strict=True
                )
                for total, old, new in ends:
                    moves = np.abs(np.subtract(new, old))
                    total += np.stack([moves.sum(0), (moves > 0).sum(0)])
        pairs.units = jax.tree.map(lambda t: np.where(t[1], t[0], 1) / np.fmax(t[1], 1), totals)
        # Even without warm-up, an update may set itself up on its first visit.
        self._tuning = jax.tree.map(
            lambda a: a[np.zeros(pairs.width, int)], jax.device_get(group.leader.tuning)
        )

    def _pilot(self, most: int) -> Meetings:
        """The best of the first couplings to join all their pairs, or else one that failed."""
        lag, cap = self._whole(8), 64 * self._pass
        while True:
            reaches = _REACHES if self.pairs.continuous else _REACHES[:1]
            tried = [
                self._run(_PILOT, _PILOT_PAIRS, Settings(lag, lag, reach), min(cap, most))
                for reach in reaches
            ]
            best = min(tried, key=lambda own: (own.unmet > 0, np.square(own.times).mean()))
            if not best.unmet or cap >= most:
                return best
            cap *= 4

    def _whole(self, lag: int) -> int:
        return -(-lag // self._period) * self._period

    def _run(self, stage: int, count: int, settings: Settings, most: int) -> Meetings:
        pairs, found, stop = self.pairs, Meetings(settings), threading.Event()

        def finish(group: Group) -> Group:
            with jax.enable_x64(True):
                for span in self._spans(settings.lag):
                    if not stop.is_set():
                        group = jax.block_until_ready(pairs.lead(group, *span, settings))
                for span in self._spans(most):
                    if stop.is_set() or not np.any(np.asarray(group.apart)):
                        break
                    group = pairs.meet(group, *span, settings, pairs.units)
            leader = group.leader._replace(stored={}, tuning=[])
            return jax.device_get(group._replace(leader=leader, follower={}, moves={}))

        bar = progress_bar(self._progress and stage == _MAIN, total=count, unit="pair")
        groups, waiting = -(-count // pairs.width), deque[Future[Group]]()
        with bar, ThreadPoolExecutor(threads := thread_count()) as pool:
            try:
                for number in range(groups + threads):
                    if number < groups:
                        waiting.append(pool.submit(finish, self._group(stage, number)))
                    if number >= threads:
                        wanted = min(pairs.width, count - len(found.times))
                        found.add(waiting.popleft().result(), wanted)
                        bar.update(wanted)
                    if found.unmet:
                        break
            finally:
                stop.set()
        return found
