"""An earlier run: its draws, its data, and how new data differs from that."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from gibbsdsl.diagnostics.constants import stored_data
from gibbsdsl.errors import ModelError
from gibbsdsl.ir.nodes import Node, Tensor, placeholder
from gibbsdsl.model.data import Dataset, argument, as_coords, first_position
from gibbsdsl.model.model import Model
from gibbsdsl.tracing.namespace import Namespace


class Fit:
    def __init__(self, draws: Any) -> None:
        if not isinstance(draws, xr.DataTree) or {"posterior", "constant_data"} - {*draws.children}:
            arrived = list(getattr(draws, "children", ())) or type(draws).__name__
            raise ModelError(
                "`draws` must be the whole result of gd.sample, with its posterior and "
                f"constant_data groups, but got {arrived}."
            )
        self.posterior = draws.children["posterior"].to_dataset()
        if not all(self.posterior.sizes.get(dim) for dim in ("chain", "draw")):
            raise ModelError(
                "The posterior in `draws` must have at least one chain and one draw, as "
                "dimensions. Keep some variables, and select by lists: draws.sel(chain=[0])."
            )
        self.leading = self.posterior.sizes["chain"], self.posterior.sizes["draw"]
        self.columns, self.labels = stored_data(draws)
        groups = (draws.children.get(name) for name in ("observed_data", "posterior"))
        self.sizes = {dim: n for g in groups if g is not None for dim, n in g.sizes.items()}
        self.arrays: dict[Node, np.ndarray] = {}
        """For each input that `variable` has made, its values by chain and draw."""
        self._variables: dict[str, Tensor] = {}

    def variable(self, name: str) -> Tensor:
        """One draw of a name in the posterior."""
        if name not in self._variables:
            if name not in self.posterior.data_vars:
                raise ModelError(
                    f"The draws have no {name!r}, which is needed here. Sample again with it in "
                    "`keep`: a summarized variable has no draws."
                )
            array = self.posterior[name].transpose("chain", "draw", ...).to_numpy()
            dtype = jnp.result_type(float if array.dtype.kind == "f" else int)
            leaf = placeholder(name, array.shape[2:], dtype)
            self.arrays[leaf], self._variables[name] = array, Tensor(leaf, leaf.shape)
        return self._variables[name]


class _Coded(Dataset):
    """Data whose labelled columns are codes already."""

    def column(self, name: str) -> Any:
        return self._data[name]


class Change:
    """The data of a prediction beside the data of its fit."""

    def __init__(self, model: Model, fit: Fit, data: Any, coords: Any) -> None:
        old, observed = (
            fit.columns,
            [declaration.name for declaration in model.declared("observed")],
        )
        coded = {name: labels for name, labels in fit.labels.items() if name in old}
        asked = {name: labels for name, labels in as_coords(coords).items() if name not in coded}
        given = Dataset(data, asked, model)
        given.follow({dim: pd.Index(labels) for dim, labels in fit.labels.items()})
        read = {name for d in model.declared() for name in d.inputs if name not in model}
        given.warn_of_near_misses(read.union(observed))
        new = {
            name: _codes(name, given.ordered(name), coded[name])
            if name in coded
            else (given.column if name in asked else given.ordered)(name)
            for name in given.names
            if name in read or name in model
        }
        new = old | new if data is None else new
        defaults = {name: v for d in model.declared() for name, v in d.defaults.items()}
        before = {name: np.asarray(v) for name, v in defaults.items() if name in new} | old
        after = {name: argument(f"The data {name!r}", new[name]) for name in before if name in new}
        self.changed = {name for name in after if not _same(before[name], after[name])}

        self.rows: dict[str, frozenset[int]] = {}
        """For each array that has new rows or has lost its own, the axes along which those lie."""
        self.resized: dict[int, int] = {}
        """For each training length of rows that have changed, their new length."""
        self.lengths: set[int] = set()
        """The training lengths of all the axes in `rows`."""
        counts = {old[name].shape[0] for name in observed if name in old and old[name].ndim}
        for name in sorted(self.changed):
            was, now = before[name].shape, np.shape(after[name])
            if was and len(was) == len(now):
                axes = [axis for axis, n in enumerate(was) if n != now[axis]]
                axes = axes or [next((axis for axis, n in enumerate(was) if n in counts), 0)]
                self.resized |= {was[axis]: now[axis] for axis in axes}
                self._add_rows(name, was, axes)
            elif was:
                self._add_rows(name, was, [0])
        replaced = set(self.lengths)
        for name in old.keys() - new.keys():
            axes = [axis for axis, n in enumerate(old[name].shape) if n in replaced]
            if name in observed or axes:
                self._add_rows(name, old[name].shape, axes or [0][: old[name].ndim])
            else:
                new[name] = old[name]

        self.labels = {dim: labels for dim, labels in given.coords.items() if dim not in coded}
        """The labels that the caller gave for dimensions."""
        kept = {dim: labels for dim, labels in fit.labels.items() if len(labels) not in replaced}
        unknown = {name: value for name, value in new.items() if name not in before}
        self.training = Namespace(model, _Coded(unknown | old, fit.labels), {}, partial=True)
        self.new = Namespace(model, _Coded(new, kept | self.labels | coded), {}, partial=True)

    def _add_rows(self, name: str, shape: tuple[int, ...], axes: list[int]) -> None:
        self.rows[name] = frozenset(axis - len(shape) for axis in axes)
        self.lengths.update(shape[axis] for axis in axes)


def _codes(name: str, column: Any, labels: np.ndarray) -> Any:
    values = np.asarray(column, dtype=object)
    unseen = ~(pd.Index(values.ravel()).isin(labels).reshape(values.shape) | pd.isna(values))
    if unseen.any():
        raise ModelError(
            f"The data {name!r} holds {values[unseen][0]!r}{first_position(unseen)}, which is not "
            "among the labels that the model was trained with. To predict for it, sample with it "
            f"in coords={{{name!r}: labels}}: a label needs no rows."
        )
    return Dataset({name: column}, {name: labels}).column(name)


def _same(before: np.ndarray, after: Any) -> bool:
    after = np.asarray(after)
    if before.dtype.kind not in "biuf" or after.dtype.kind not in "biuf":
        return bool(np.array_equal(before, after))
    # A run in float32 has stored its data rounded.
    rounded = after.astype(before.dtype) if before.dtype.kind == "f" else after
    return bool(np.array_equal(before, rounded, equal_nan=True))
