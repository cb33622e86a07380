"""The caller's data, as clean NumPy arrays: widened, coded by `coords`, with NaN for missing."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.model import frames
from gibbsdsl.model.model import Model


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
    if array.dtype.kind in "mM":
        raise ModelError(
            f"{what} must hold numbers, but it holds dates or durations. Convert them to a "
            "unit, such as days since the first, or name the column in `coords` to code them."
        )
    if array.dtype == object and array.ndim == 1 and any(map(np.ndim, array[:1])):
        return numeric(what, array.tolist())  # A column of lists.
    if array.dtype == object:
        missing = np.asarray(pd.isna(array))
        present = np.array([float(x) if isinstance(x, Decimal) else x for x in array[~missing]])
        if present.ndim == 1 and present.dtype.kind in "biuf":
            array = (
                np.full(array.shape, np.nan)
                if missing.any()
                else np.empty(array.shape, present.dtype)
            )
            array[~missing] = present
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        cells = pd.Series(np.asarray(value, dtype=object).ravel()).dropna()
        sample = next((x for x in cells if not isinstance(x, int | float)), "")
        raise ModelError(
            f"{what} must hold numbers, but it holds {sample!r}. To use labels as codes from 0, "
            "name the column in `coords`."
        )
    if array.dtype.kind == "b":
        return array
    if isinstance(value, list) and not array.size:
        array = array.astype(int)  # An empty list may be of indices, and NumPy takes it for floats.
    dtype = np.dtype(jnp.result_type(int if array.dtype.kind in "iu" else float))
    with np.errstate(over="ignore"):
        widened = array.astype(dtype, copy=False)
    if np.can_cast(array.dtype, dtype):
        return widened
    lost = widened != array if dtype.kind == "i" else np.isinf(widened) != np.isinf(array)
    if lost.any():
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


def as_coords(coords: Mapping[str, Any] | Iterable[str] | None) -> dict[str, Any]:
    """Each name's labels, or `None` where they are to be taken from the data."""
    coords = [coords] if isinstance(coords, str) else coords or {}
    return dict(coords) if isinstance(coords, Mapping) else dict.fromkeys(coords)


class Dataset:
    """The data and coordinates of one call. A column is converted when it is first read.

    What the data says of itself counts where the `model` uses it: a categorical column is coded,
    and xarray's coordinates label the model's dimensions.
    """

    def __init__(
        self,
        data: Any,
        coords: Mapping[str, Any] | Iterable[str] | None,
        model: Model | None = None,
    ) -> None:
        self._data, self.names = frames.table(data)
        declarations = model.declared() if isinstance(model, Model) else []
        self._dims = {d.name: d.dims for d in declarations if d.kind == "observed"}
        defined = {d.name for d in declarations}
        read = ({name for d in declarations for name in d.inputs} - defined) | set(self._dims)
        dims = {dim for d in declarations for dim in d.dims}
        labelled = as_coords(coords)
        self._asked = set(labelled)
        self._beside = {
            name: column
            for name, column in frames.row_labels(self._data).items()
            if name not in self and (name in read or labelled.get(name, ()) is None)
        }
        self.names += list(self._beside)
        used = {name: self._given(name) for name in self.names if name in read}
        for name, value in used.items():
            own = frames.categories(value)
            # Categories that are numbers may be meant as numbers, unless they label a dimension.
            if own is not None and (name in dims or own.dtype.kind not in "biuf"):
                labelled.setdefault(name)
        self._coded = {name for name in labelled if name in self}
        self.coords: dict[str, Any] = {n: self._labels(n, own, used) for n, own in labelled.items()}
        """Labels by name. They are a plain array if a column of that name keeps its values."""
        self._order = dict(self.coords)
        for value in (self._data, *used.values()):
            indexes = value.indexes if isinstance(value, xr.Dataset | xr.DataArray) else {}
            for dim, own in indexes.items():
                if own.is_unique and own.nlevels == 1:
                    self._order.setdefault(dim, own)
                    if dim in dims:
                        self.coords.setdefault(dim, own.to_numpy() if dim in self else own)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def _given(self, name: str) -> Any:
        if self.names.count(name) > 1:
            raise ModelError(f"The data has several columns named {name!r}. Keep one.")
        return frames.portable(self._beside[name] if name in self._beside else self._data[name])

    def _labels(self, name: str, labels: Any, used: Mapping[str, Any]) -> pd.Index:
        if labels is None and name in self:
            column = self._given(name)
            column = column if isinstance(column, pd.Series | pd.Categorical) else np.ravel(column)
            if name in self._beside and pd.Index(column).is_unique:
                return pd.Index(column)
            return pd.Index(pd.Categorical(column).categories)
        if labels is None:
            found = (axis for value in used.values() for axis in frames.axes(value).values())
            labels = next((own for dim, own in found if dim == name), None)
        if labels is None:
            raise ModelError(
                f"`coords` takes the labels of {name!r} from the data, which has no such "
                f"column.{suggestion(name, self.names)}"
            )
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

    def follow(self, trained: Mapping[Any, pd.Index]) -> None:
        """Take an earlier run's order where the labels are the same, or code a column."""
        for dim, labels in trained.items():
            own = self._order.get(dim, labels)
            same = len(own) == len(labels) and own.isin(labels).all()
            if dim not in self._asked and (same or dim in self._coded):
                self._order[dim] = labels
                if dim in self.coords:
                    self.coords[dim] = labels

    def ordered(self, name: str) -> Any:
        """The data of this name, with its labelled axes in the order of the coordinates."""
        value, order = self._given(name), dict(self._order)
        for dim, own in frames.axes(value).values():
            # Rows that a column of the same labels will look up stay where they are.
            if dim in self._coded and np.array_equal(self._given(dim), own):
                order.pop(dim, None)
        return frames.in_order(f"The data {name!r}", value, self._dims.get(name, ()), order)

    def column(self, name: str) -> Any:
        """The data of this name, as codes if it is named in `coords`."""
        value = self.ordered(name)
        if name not in self._coded:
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
    real = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    if real and (missing := np.isnan(value)).any():
        raise ModelError(
            f"{what} is missing (NaN){first_position(missing)}, but is a plain covariate. Fill or "
            "drop those cells, or give it a distribution with @model.observed to impute them."
        )
    return value
