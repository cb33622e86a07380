"""The folder behind `store=`: draws stream into zarr, and a checkpoint says how many count.

Every file is replaced atomically, and draws are written before the checkpoint that counts them.
Whatever a dead run wrote beyond its checkpoint, the next one writes again.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from filelock import FileLock, Timeout

from gibbsdsl.engine import arrays, checkpoints
from gibbsdsl.engine.arrays import BY_DRAW
from gibbsdsl.engine.checkpoints import Checkpoint
from gibbsdsl.engine.files import PARTIAL
from gibbsdsl.engine.fleet import Fleet
from gibbsdsl.engine.hosts import Hosts
from gibbsdsl.engine.progress import Progress
from gibbsdsl.engine.recording import Record
from gibbsdsl.engine.sinks import blank_record, named
from gibbsdsl.errors import ModelError

_MARKER = "gibbsdsl.store"
"""An empty file, which comes first and tells a store from a folder of someone's own files."""
_LOCK = "writer.lock"
_WINDOW_BYTES = 2**25
_LEAST_SECONDS = 1.0
_OVERHEAD = 0.05
"""The share of the time that checkpoints may take."""


@contextmanager
def locked(folder: Path, hosts: Hosts) -> Iterator[Checkpoint | None]:
    """The sole right to write, and the last checkpoint. The system unlocks if the process dies."""
    with ExitStack() as stack:
        yield hosts.by_first(lambda: _claim(folder, stack))


def _claim(folder: Path, stack: ExitStack) -> Checkpoint | None:
    taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    if taken and not (folder / _MARKER).exists():
        raise ModelError(f"{folder} exists and is not a store. Give `store` a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    try:
        stack.enter_context(FileLock(folder / _LOCK, timeout=0))
    except Timeout:
        raise ModelError(
            f"Another run is writing to the store {folder}. Wait for it to end, read its draws "
            "so far with gd.open_store, or use another folder."
        ) from None
    for partial in list(folder.rglob("*" + PARTIAL)):
        partial.unlink()
    if (folder / checkpoints.FILE).exists():
        return Checkpoint.read(folder)
    if (folder / "sample_stats" / "lp" / "c").exists():
        raise ModelError(
            f"The store {folder} has draws, but has lost its {checkpoints.FILE}. Restore that "
            "from a copy, or use another folder."
        )
    return None


class Store:
    """A `Sink`. Every host has one, and the first writes."""

    def __init__(
        self,
        folder: Path,
        fleet: Fleet,
        call: dict[str, Any],
        frame: xr.DataTree,
        state: Callable[[int], xr.Dataset],
    ) -> None:
        """`frame` is the result without draws, and `state` its `sampler_state` at a sweep."""
        self.folder, self._fleet, self._call, self._state = folder, fleet, call, state
        row = fleet.chains * sum(fleet.advance.recorder.bytes_per_draw().values())
        self._window = max(min(_WINDOW_BYTES // row, max(call["draws"], 2**10), 2**15), 1)
        self._record = blank_record(fleet, self._window)
        self._arrays: list[dict[str, Any]] = []
        self._written, self._due = 0, 0.0
        self._names = self._write(lambda: self._open(frame))

    def _write[T](self, action: Callable[[], T]) -> T:
        try:
            return self._fleet.hosts.by_first(action)
        except OSError as error:
            error.add_note(
                f"The store {self.folder} keeps its last checkpoint. Once it can be written to, "
                "the same call resumes the run."
            )
            raise

    def _open(self, frame: xr.DataTree) -> dict[str, list[str]]:
        """Each group's variables. A store keeps its own, though a later release has other rates."""
        if (self.folder / checkpoints.FILE).exists():
            return Checkpoint.read(self.folder).names
        arrays.write_root(self.folder, dict(frame.attrs))
        for group in frame.children:
            arrays.write_group(self.folder, group, frame[group].to_dataset(), self._window)
        return {group: list(map(str, frame[group].data_vars)) for group in frame.children}

    def has_room(self, draws: int) -> bool:
        return True

    def begin(self, progress: Progress) -> None:
        def resize() -> None:
            draws = progress.schedule.draws
            self._arrays = [
                {
                    n: arrays.open_for_writing(self.folder, group, n, draws)
                    for n in self._names[group]
                }
                for group in BY_DRAW
            ]

        # First, since the last checkpoint may count draws that this schedule writes over.
        self._written = progress.draws
        self._save(progress)
        self._write(resize)

    def window(self, drawn: int) -> tuple[Record, range]:
        first = drawn - drawn % self._window
        return self._record, range(first, first + self._window)

    def advanced(self, progress: Progress) -> None:
        if progress.draws % self._window == 0:
            self._flush(progress.draws)
        if self._fleet.hosts.by_first(lambda: time.monotonic() >= self._due):
            self._save(progress)

    def end(self, progress: Progress) -> Record:
        self._save(progress)
        groups = (
            arrays.read_group(self.folder, g, self._names[g], progress.draws) for g in BY_DRAW
        )
        return Record(*({str(n): g.variables[n] for n in g.data_vars} for g in groups))

    def complete(self, progress: Progress, attrs: dict[str, Any], summary: dict[str, Any]) -> None:
        """The summary is for other readers of zarr, since the checkpoint has its moments."""

        def write() -> None:
            for name, values in summary.items():
                arrays.open_for_writing(self.folder, "summary", name)[...] = values

        self._write(write)
        self._save(progress, attrs)

    def _flush(self, drawn: int) -> None:
        def write() -> None:
            first = self._written % self._window
            new = named(self._fleet, self._record, slice(first, first + drawn - self._written))
            for targets, blocks in zip(self._arrays, new, strict=True):
                for name, array in targets.items():
                    if array.size:
                        absent = np.nan if array.dtype.kind == "f" else 0
                        array[:, self._written : drawn] = blocks.get(name, absent)

        if drawn > self._written:
            self._write(write)
            self._written = drawn

    def _save(self, progress: Progress, attrs: dict[str, Any] | None = None) -> None:
        began = time.monotonic()
        self._flush(progress.draws)
        state, segment = self._state(progress.sweep), self._fleet.gathered("moments")
        checkpoint = Checkpoint(self._call, self._names, attrs or {}, progress, state, segment)
        self._write(lambda: checkpoint.write(self.folder))
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, (now - began) / _OVERHEAD)
