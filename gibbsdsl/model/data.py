"""The caller's data, as clean NumPy arrays: widened, coded by `coords`, with NaN for missing."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from gibbsdsl.errors import ModelError, suggestion


def numeric(what: str, value: Any) -> np.ndarray:
    """`value` as booleans, or as the widest integers or floats in use. Missing cells are NaN."""
    if np.ma.isMaskedArray(value):
        value = value.astype(object).filled(np.nan) if np.ma.is_masked(value) else value.data
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError as error:
        raise ModelError(
            f"{what} is traced by JAX. Call gibbsdsl outside `jit`, on concrete data."
        ) from error
    except ValueError as error:
        raise ModelError(
            f"{what} must be a rectangular array, but its rows differ in length."
        ) from error
    if array.dtype == object:
        missing = np.asarray(pd.isna(array))
        present = np.array(array[~missing].tolist())
        if present.ndim == 1 and present.dtype.kind in "biuf":
            array = (
                np.full(array.shape, np.nan)
                if missing.any()
                else np.empty(array.shape, present.dtype)
            )
            array[~missing] = present
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        sample = next((x for x in array.ravel().tolist() if not isinstance(x, int | float)), "")
        raise ModelError(
            f"{what} must hold numbers, but it holds {sample!r}. To use labels as codes from 0, "
            "name the column in `coords`."
        )
    if array.dtype.kind == "b":
        return array
    if isinstance(value, list) and not array.size:
        array = array.astype(int)  # An empty list may be of indices, and NumPy takes it for floats.
    dtype = jnp.result_type(int if array.dtype.kind in "iu" else float)
    with np.errstate(over="ignore"):
        widened = array.astype(dtype, copy=False)
    lost = widened != array if dtype.kind == "i" else np.isinf(widened) != np.isinf(array)
    if widened is not array and lost.any():
        raise ModelError(f"{what} holds {array[lost].flat[0]}, which does not fit in {dtype}.")
    return widened


def is_boolean(value: Any) -> bool:
    """Whether the cells of `value` that are present are True and False."""
    array = np.asarray(value)
    if array.dtype != object:
        return array.dtype == bool
    return all(isinstance(cell, bool | np.bool_) for cell in array[~np.asarray(pd.isna(array))])


def aligned(what: str, value: Any, labels: pd.Index | None) -> Any:
    """A labelled pandas Series in the order of `labels`, with NaN for those that it lacks."""
    if not isinstance(value, pd.Series) or labels is None or isinstance(value.index, pd.RangeIndex):
        return value
    for label in value.index.difference(labels):
        raise ModelError(f"{what} has the label {label!r}, which is not among the `coords`.")
    return value.reindex(labels)


def argument(what: str, value: Any) -> Any:
    """What a function receives: a Python int, an array, or a setting that is not a number."""
    if value is None or isinstance(value, str | Mapping) or callable(value):
        return value
    array = numeric(what, value)
    return array.item() if array.ndim == 0 and array.dtype.kind != "f" else array


def first_position(mask: np.ndarray) -> str:
    """Words for where `mask` is first true."""
    return f" at position {np.argwhere(mask)[0].tolist()}" if mask.ndim else ""


class Dataset:
    """The data and coordinates of one call. A column is converted when it is first read."""

    def __init__(self, data: Any, coords: Mapping[str, Any] | Iterable[str] | None) -> None:
        data = {} if data is None else data
        if not hasattr(data, "keys") and not hasattr(data, "columns"):
            raise ModelError(
                f"`data` must be a mapping or a data frame, but got {type(data).__name__}."
            )
        self._data = data
        self.names = list(data.columns if hasattr(data, "columns") else data.keys())
        coords = [coords] if isinstance(coords, str) else coords or {}
        labelled = coords if isinstance(coords, Mapping) else dict.fromkeys(coords)
        self.coords = {name: self._labels(name, labels) for name, labels in labelled.items()}

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def _labels(self, name: str, labels: Any) -> pd.Index:
        if labels is None:
            if name not in self:
                raise ModelError(
                    f"`coords` takes the labels of {name!r} from the data, which has no such "
                    f"column.{suggestion(name, self.names)}"
                )
            column = self._data[name]
            column = column if isinstance(column, pd.Series | pd.Categorical) else np.ravel(column)
            return pd.Index(pd.Categorical(column).categories)
        if np.ndim(labels) != 1:
            raise ModelError(
                f"The `coords` of {name!r} must be a list of labels, but got {labels!r}."
            )
        index = pd.Index(labels if isinstance(labels, list | tuple) else np.asarray(labels))
        if name in self:
            return index.dropna().unique()
        for label in index[index.duplicated()]:
            raise ModelError(f"The `coords` of {name!r} have the label {label!r} more than once.")
        return index

    def column(self, name: str) -> Any:
        """The data of this name, as codes if it is named in `coords`."""
        if self.names.count(name) > 1:
            raise ModelError(f"The data has several columns named {name!r}. Keep one.")
        value = self._data[name]
        if name not in self.coords:
            return value
        labels = np.asarray(value, dtype=object)
        codes = self.coords[name].get_indexer(pd.Index(labels.ravel())).reshape(labels.shape)
        missing = np.asarray(pd.isna(labels))
        unknown = (codes < 0) & ~missing
        if unknown.any():
            raise ModelError(
                f"The data {name!r} holds {labels[unknown][0]!r}{first_position(unknown)}, which "
                f"is not among its `coords`. Add the label, or pass coords={{{name!r}: None}}."
            )
        return np.where(missing, np.nan, codes) if missing.any() else codes

    def covariate(self, name: str) -> Any:
        """Data that no distribution describes, and that therefore must be complete."""
        return complete(f"The data {name!r}", self.column(name))

    def warn_of_near_misses(self, read: Collection[str]) -> None:
        """Warn of each unread key that looks like a misspelling of a name that the data lacks."""
        absent = [name for name in read if name not in self]
        for name in self.names:
            if name not in read and name not in self.coords and (hint := suggestion(name, absent)):
                warnings.warn(f"The model does not read the data {name!r}.{hint}", stacklevel=2)


def complete(what: str, value: Any) -> Any:
    value = argument(what, value)
    if isinstance(value, np.ndarray) and (missing := np.isnan(value)).any():
        raise ModelError(
            f"{what} is missing (NaN){first_position(missing)}, but is a plain covariate. Fill or "
            "drop those cells, or give it a distribution with @model.observed to impute them."
        )
    return value
