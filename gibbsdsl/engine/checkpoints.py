"""The one file that says how far a stored run has got, and holds all that it needs to go on.

Format 1 is a NumPy `.npz` archive. `header` is JSON with `format` and the plain fields of
`Checkpoint`. `state/<name>` is a variable of the result's `sampler_state`. `moments/<part>/<0 or
1>/<name>` are a summarised variable's `Moments`, for the two halves and then the open segment.
"""

from __future__ import annotations

import io
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import xarray as xr

from gibbsdsl.engine.continuation import state_dataset
from gibbsdsl.engine.files import write_atomically
from gibbsdsl.engine.progress import Progress, Schedule
from gibbsdsl.engine.recording import Moments
from gibbsdsl.errors import ModelError

FILE = "checkpoint.npz"
FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    call: dict[str, Any]
    """What a later call must match to resume."""
    names: dict[str, list[str]]
    """The groups of the result, each with its variables in order."""
    attrs: dict[str, Any]
    """Attributes of the result that are known only once it has ended."""
    progress: Progress
    state: xr.Dataset
    segment: dict[str, Moments]

    def write(self, folder: Path) -> None:
        parts = [*(moments for _, moments in self.progress.halves), self.segment]
        header = {
            "format": FORMAT,
            "call": self.call,
            "names": self.names,
            "attrs": self.attrs,
            "progress": asdict(replace(self.progress, halves=[]))
            | {"halves": [count for count, _ in self.progress.halves]},
            "summarized": list(self.segment),
            "state": self.state.attrs,
            "variables": {name: array.attrs for name, array in self.state.variables.items()},
        }
        arrays: dict[str, Any] = {f"state/{n}": a.data for n, a in self.state.variables.items()}
        for part, moments in enumerate(parts):
            arrays |= {f"moments/{part}/{i}/{n}": moments[n][i] for n in moments for i in (0, 1)}
        contents = io.BytesIO()
        np.savez(contents, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
        write_atomically(folder / FILE, contents.getbuffer())

    @staticmethod
    def read(folder: Path) -> Checkpoint:
        try:
            with np.load(folder / FILE) as archive:
                arrays = dict(archive)
            header = json.loads(arrays["header"].tobytes())
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise ModelError(
                f"The checkpoint of the store {folder} is damaged ({error}). Restore it from a "
                "copy, or use another folder."
            ) from error
        if header["format"] > FORMAT:
            raise ModelError(
                f"The store {folder} has format {header['format']}, which needs a newer gibbsdsl."
            )
        *halves, segment = (
            {
                name: Moments(*(arrays[f"moments/{part}/{i}/{name}"] for i in (0, 1)))
                for name in header["summarized"]
            }
            for part in range(3)
        )
        fields, variables = header["progress"], header["variables"]
        fields["schedule"] = Schedule(**fields["schedule"])
        fields["halves"] = list(zip(fields["halves"], halves, strict=True))
        state = state_dataset(
            {n: arrays[f"state/{n}"] for n in variables}, variables, header["state"]
        )
        return Checkpoint(
            header["call"], header["names"], header["attrs"], Progress(**fields), state, segment
        )
