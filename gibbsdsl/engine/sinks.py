"""Where draws go as they are made."""

from __future__ import annotations

from typing import Any, Protocol

import jax

from gibbsdsl.engine.fleet import Fleet
from gibbsdsl.engine.progress import Progress
from gibbsdsl.engine.recording import Record, free_memory


class Sink(Protocol):
    def has_room(self, draws: int) -> bool: ...

    def begin(self, progress: Progress) -> None:
        """Make room for the schedule's draws, and keep those that `progress` counts."""

    def window(self, drawn: int) -> tuple[Record, range]:
        """The arrays that take the next draw, and the numbers of the draws that they hold."""

    def advanced(self, progress: Progress) -> None:
        """A round has ended."""

    def end(self, progress: Progress) -> Record:
        """The draws so far, by name."""


def blank_record(fleet: Fleet, draws: int) -> Record:
    return fleet.advance.blank(draws, fleet.chains)


def named(fleet: Fleet, record: Record, draws: slice) -> Record:
    values, statistics = jax.tree.map(lambda array: array[:, draws], record)
    return Record(fleet.advance.recorder.by_name(values), statistics)


class InMemory:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._record, self._draws = fleet, blank_record(fleet, 0), 0

    def has_room(self, draws: int) -> bool:
        row = sum(self._fleet.advance.recorder.bytes_per_draw().values())
        return self._fleet.chains * draws * row < free_memory() / 2

    def begin(self, progress: Progress) -> None:
        def copy(new: Any, old: Any) -> None:
            new[:, : progress.draws] = old[:, : progress.draws]

        self._draws = progress.schedule.draws
        record = blank_record(self._fleet, self._draws)
        jax.tree.map(copy, record, self._record)
        self._record = record

    def window(self, drawn: int) -> tuple[Record, range]:
        return self._record, range(self._draws)

    def advanced(self, progress: Progress) -> None:
        pass

    def end(self, progress: Progress) -> Record:
        return named(self._fleet, self._record, slice(progress.draws))
