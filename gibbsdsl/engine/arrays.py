"""A result as a zarr hierarchy, whose arrays of draws grow as the run goes."""

from __future__ import annotations

import asyncio
import math
import warnings
from pathlib import Path
from typing import Any

import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore

from gibbsdsl.engine.files import write_atomically

BY_DRAW = ("posterior", "sample_stats")
"""The groups that hold the two parts of a `Record`."""
_CHUNK_BYTES = 2**22


class _Durable(LocalStore):
    """Each chunk reaches the disk before a checkpoint can count it."""

    def set_sync(self, key: str, value: Any) -> None:
        write_atomically(self.root / key, value.as_buffer_like())

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self.set_sync, key, value)


def write_group(folder: Path, group: str, dataset: xr.Dataset, window: int = 0) -> None:
    """Replace a group. If it is by draw, each of its chunks will hold `window` draws."""
    encoding = {}
    for name, array in dataset.data_vars.items() if group in BY_DRAW else ():
        # The digits of a float are noise, which is not worth compressing.
        packing = [] if array.dtype.kind == "f" else [BloscCodec(cname="lz4")]
        chunks = _chunks([len(array), window, *array.shape[2:]], array.dtype.itemsize)
        encoding[name] = {"chunks": chunks, "compressors": [*packing, Crc32cCodec()]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)  # Of labels.
        dataset.drop_vars(["draw"] * (group in BY_DRAW), errors="ignore").to_zarr(
            _Durable(folder),
            group=group,
            mode="w",
            encoding=encoding,
            consolidated=False,
            write_empty_chunks=True,
            zarr_format=3,
        )


def write_root(folder: Path, attrs: dict[str, Any]) -> None:
    zarr.open_group(_Durable(folder), mode="a", zarr_format=3).update_attributes(attrs)


def read_root(folder: Path) -> xr.Dataset:
    return xr.Dataset(attrs=dict(zarr.open_group(folder, mode="r").attrs))


def _chunks(shape: list[int], itemsize: int) -> tuple[int, ...]:
    """Elements are split up first, so that reading the trace of one reads few others."""
    shape = [max(n, 1) for n in shape]
    while math.prod(shape) * itemsize > _CHUNK_BYTES and max(shape[:1] + shape[2:]) > 1:
        axis = max(range(2, len(shape)), key=shape.__getitem__, default=0)
        axis = axis if shape[axis] > 1 else 0
        shape[axis] = math.ceil(shape[axis] / 2)
    return tuple(shape)


def open_for_writing(folder: Path, group: str, name: str, draws: int | None = None) -> Any:
    # An empty chunk is written too, so that a missing one is known to be lost.
    with zarr.config.set({"array.write_empty_chunks": True}):
        array = zarr.open_array(_Durable(folder), path=f"{group}/{name}", mode="r+")
    if draws is not None and array.shape[1] != draws:
        array.resize((array.shape[0], draws, *array.shape[2:]))
    return array


def read_group(folder: Path, group: str, names: list[str], draws: int) -> xr.Dataset:
    """Lazily. A chunk that is lost or damaged raises an error when it is read."""
    with zarr.config.set({"array.read_missing_chunks": False}), warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        backend = xr.backends.ZarrStore.open_group(folder, "r", group=group, consolidated=False)
        stored, attrs = backend.load()
    if group in BY_DRAW and names:
        # Arrays grow one at a time, so they may agree in length only once they are cut.
        cut = {name: stored[name][:, :draws] for name in names}
        stored = {**stored, **cut, "draw": ("draw", range(draws))}
    found = xr.decode_cf(xr.Dataset(stored, attrs=attrs))
    variables = {name: found.variables[name] for name in names}
    return xr.Dataset(variables, found.coords, found.attrs).drop_encoding()
