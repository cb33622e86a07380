"""The data of a run as it is stored with the draws, from which predictions start.

The group `constant_data` has each array that the model read and `observed_data` lacks, with a
labelled column as its codes. Each name in `coords` has the coordinate `<name> labels`.
"""

from collections.abc import Container

import numpy as np
import pandas as pd
import xarray as xr

from gibbsdsl.tracing.graph import Graph

_LABELS = " labels"
_LARGE = 2**22
"""Integers that are more than this many are stored in as few bytes as hold them."""


def _escaped(name: str) -> str:
    """A tree takes a slash for a path."""
    return name.replace("/", "%2F")


def _unescaped(name: object) -> str:
    return str(name).replace("%2F", "/")


def _copied(array: np.ndarray) -> np.ndarray:
    """A caller may write new values into the same array and then predict."""
    if array.dtype.kind == "i" and array.size > _LARGE:
        return array.astype(np.min_scalar_type(min(int(array.min()), -int(array.max()) - 1)))
    return array.copy()


def constant_data(graph: Graph, stored_elsewhere: Container[str]) -> xr.Dataset:
    arrays = {
        _escaped(name): _copied(array)
        for name, array in (graph.covariates | graph.observed).items()
        if name not in stored_elsewhere
    }
    return xr.Dataset(
        {n: ([f"{n}_dim_{axis}" for axis in range(a.ndim)], a) for n, a in arrays.items()},
        {
            _escaped(name) + _LABELS: np.asarray(labels)
            for name, labels in graph.coords.items()
            if isinstance(labels, pd.Index)
        },
    )


def stored_data(draws: xr.DataTree) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The columns and the labels that `draws` were sampled with."""
    groups = [draws.children[g] for g in ("constant_data", "observed_data") if g in draws.children]
    columns = {_unescaped(n): a.to_numpy() for group in groups for n, a in group.data_vars.items()}
    labels = {
        _unescaped(name).removesuffix(_LABELS): array.to_numpy()
        for name, array in groups[0].coords.items()
        if str(name).endswith(_LABELS)
    }
    return columns, labels
