"""The result that a store holds."""

from __future__ import annotations

from pathlib import Path

import xarray as xr

from gibbsdsl.diagnostics.results import summaries
from gibbsdsl.engine import checkpoints
from gibbsdsl.engine.arrays import BY_DRAW, read_group, read_root
from gibbsdsl.engine.continuation import GROUP
from gibbsdsl.errors import ModelError

_LOADED_BYTES = 2**26


def read_result(folder: Path) -> xr.DataTree:
    if not (folder / checkpoints.FILE).is_file():
        raise ModelError(
            f"{folder} has no checkpoint. Give the folder that gd.sample(store=...) wrote, once "
            "its chains have started."
        )
    checkpoint = checkpoints.Checkpoint.read(folder)
    progress = checkpoint.progress.with_segment(checkpoint.segment)
    groups = {"": read_root(folder)} | {
        group: read_group(folder, group, names, progress.draws)
        for group, names in checkpoint.names.items()
    }
    for group in ("", *BY_DRAW):
        groups[group].attrs |= {"warmup": progress.schedule.warmup, **checkpoint.attrs}
    groups[""].attrs["complete"] = int(bool(checkpoint.attrs))
    if found := summaries(progress.halves):
        groups["summary"] = groups["summary"].copy(data={n: a for n, (_, a) in found.items()})
        groups["summary"].attrs["draws"] = progress.draws
    tree = xr.DataTree.from_dict(
        {**{f"/{g}": d for g, d in groups.items()}, GROUP: checkpoint.state}
    )
    return tree.load() if sum(groups[g].nbytes for g in BY_DRAW) <= _LOADED_BYTES else tree
