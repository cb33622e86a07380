"""The files that a command writes. None replaces an input, or is ever seen half written."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from gibbsdsl.engine.files import write_atomically
from gibbsdsl.errors import ModelError

_LARGEST_COPIED = 2**29


def check_outputs(options: Mapping[str, Any]) -> None:
    """Before any sampling, so that a path that cannot be written costs no run."""
    inputs = [*options.get("data", ()), options.get("model"), options.get("draws")]
    taken = {path.resolve(): "the input" for path in inputs if isinstance(path, Path)}
    for option in ("out", "report"):
        if (path := options.get(option)) is None:
            continue
        if path.resolve() in taken:
            raise ModelError(
                f"--{option} would overwrite {taken[path.resolve()]} {path}. Choose another name."
            )
        if option == "report" and path.suffix.lower() not in (".html", ".htm") and path.exists():
            raise ModelError(f"The report would overwrite {path}. Give it a name ending in .html.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ModelError(f"Cannot write {path}: it must be a file in a folder that exists.")
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise ModelError(f"Cannot write {path}: {error.strerror}.") from error
        taken[path.resolve()] = "the draws in"


def save_draws(draws: xr.DataTree, path: Path) -> None:
    """HDF5 can crash after a write fails, so it writes to memory, or to a disk that has room."""
    target = path.resolve()
    try:
        if draws.nbytes <= _LARGEST_COPIED:
            write_atomically(target, draws.to_netcdf(engine="h5netcdf"))
            return
        if shutil.disk_usage(target.parent).free < 1.05 * draws.nbytes:
            raise OSError(f"the disk has no room for {draws.nbytes / 1e9:.1f} GB")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".gibbsdsl-") as folder:
            partial = Path(folder) / "draws.nc"
            draws.to_netcdf(partial, engine="h5netcdf")
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(target)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror or error}.") from error


def beside(path: Path) -> Path:
    """Where an interrupted run's output goes, so that it replaces no complete one."""
    return path.with_suffix(".partial" + path.suffix) if path.exists() else path
