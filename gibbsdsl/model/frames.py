"""The containers of pandas, polars, Arrow and xarray: their columns, and their axes' labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gibbsdsl.errors import ModelError


def _library(value: Any) -> str:
    """Told by name, so that none of these libraries need be installed or imported."""
    return type(value).__module__.partition(".")[0]


def table(data: Any) -> tuple[Any, list[Any]]:
    """Something that gives the caller's data by name, and those names."""
    if data is None:
        return {}, []
    if isinstance(data, xr.DataTree):
        data = data.to_dataset()
    if isinstance(data, xr.DataArray) and data.name is not None:
        data = data.to_dataset()
    if isinstance(data, xr.Dataset):
        return data, list(data.data_vars)
    if _library(data) == "polars" and hasattr(data, "collect"):
        data = data.collect()
    if hasattr(data, "column_names"):
        return data, list(data.column_names)
    if hasattr(data, "columns"):
        return data, list(data.columns)
    if hasattr(data, "keys"):
        return data, list(data.keys())
    raise ModelError(f"`data` must be a mapping or a data frame, but got {type(data).__name__}.")


def row_labels(data: Any) -> dict[Any, Any]:
    """What a container holds beside its columns: a frame's named index, or xarray's coordinates."""
    if isinstance(data, xr.Dataset):
        return dict(data.coords)
    if isinstance(data, pd.DataFrame):
        levels = [name for name in data.index.names if name is not None]
        return {n: pd.Series(data.index.get_level_values(n), data.index) for n in levels}
    return {}


def portable(value: Any) -> Any:
    """A column of polars or Arrow as one of pandas. Anything else stays as it is."""
    if _library(value) in ("polars", "pyarrow") and hasattr(value, "to_pandas"):
        kind = type(getattr(value, "dtype", None)).__name__
        # Otherwise integers beside a null become floats, which cannot hold a long id.
        value = value.to_pandas(integer_object_nulls=True)
        if kind == "Categorical":  # Unlike an Enum's, these are in no order and may be shared.
            value = value.astype(object).astype("category")
    if isinstance(getattr(getattr(value, "dtype", None), "categories", None), pd.IntervalIndex):
        value = pd.Categorical(value).rename_categories(str)  # No file format holds intervals.
    return value


def categories(value: Any) -> pd.Index | None:
    """The labels of a categorical column, in their own order."""
    dtype = getattr(value, "dtype", None)
    return dtype.categories if isinstance(dtype, pd.CategoricalDtype) else None


def axes(value: Any, dims: Sequence[str] = ()) -> dict[int, tuple[Any, pd.Index]]:
    """The name and labels of each labelled axis. One with no name has its own among `dims`."""
    if isinstance(value, xr.DataArray):
        return {i: (d, value.indexes[d]) for i, d in enumerate(value.dims) if d in value.indexes}
    found = {}
    for axis, index in enumerate(value.axes if isinstance(value, pd.Series | pd.DataFrame) else ()):
        if index.name is not None:
            found[axis] = index.name, index
        elif axis < len(dims) and index.dtype.kind not in "iu":  # Integers may be row numbers.
            found[axis] = dims[axis], index
    return found


def in_order(what: str, value: Any, dims: Sequence[str], coords: Mapping[Any, Any]) -> Any:
    """A labelled array with its axes in the order of `dims`, and its labels in that of `coords`.

    A label that it lacks gives missing cells. An axis with repeated labels is one of rows, and
    one that shares no label with `coords` is taken by position.
    """
    if isinstance(value, xr.DataArray) and set(dims) <= set(value.dims):
        value = value.transpose(*dims, ...)
    elif isinstance(value, pd.DataFrame) and (value.columns.name, value.index.name) == tuple(dims):
        value = value.T
    for axis, (dim, own) in axes(value, dims).items():
        if dim not in coords or not own.is_unique:
            continue
        labels = pd.Index(coords[dim])
        known = own.isin(labels)
        if own.equals(labels) or not known.any():
            continue
        if not known.all():
            raise ModelError(
                f"{what} has the label {own[~known].tolist()[0]!r}, which is not among the "
                f"`coords` of {dim!r}. Add it there, or drop it from the data."
            )
        if isinstance(value, xr.DataArray):
            value = value.reindex({dim: np.asarray(labels)})
        else:
            value = value.reindex(**{("index", "columns")[axis]: labels})
    return value
