"""A run as ArviZ's `DataTree`."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from gibbsdsl.diagnostics.constants import constant_data
from gibbsdsl.engine.continuation import GROUP
from gibbsdsl.engine.progress import Halves, merged
from gibbsdsl.engine.runner import Run
from gibbsdsl.errors import ModelError
from gibbsdsl.tracing.graph import Graph
from gibbsdsl.version import VERSION


def _dims(graph: Graph, name: str, rank: int) -> tuple[str, ...]:
    named = graph.dims.get(name, ())
    return (*named, *(f"{name}_dim_{axis}" for axis in range(len(named), rank)))


def check_names(graph: Graph, names: list[str]) -> None:
    """Refuse a variable that xarray would silently turn into a coordinate."""
    dims = {dim for name in names for dim in graph.dims[name]}
    for name in sorted({"chain", "draw"} & dims):
        raise ModelError(f"The dimension {name!r} is ArviZ's own. Give the model's another name.")
    for name in names:
        if name in dims or name in ("chain", "draw") or "/" in name:
            raise ModelError(
                f"The variable {name!r} cannot have that name in ArviZ, which takes it for a "
                "dimension or a path. Rename the variable or the dimension."
            )


def as_dataset(
    graph: Graph,
    arrays: dict[str, tuple[str, np.ndarray]],
    leading: tuple[str, ...],
    attrs: dict[str, Any],
) -> xr.Dataset:
    """Each array is named for the result, and comes with the variable whose dims it has."""
    variables = {
        label: (leading + _dims(graph, name, a.ndim - len(leading)), a)
        for label, (name, a) in arrays.items()
    }
    sizes = {dim: n for dims, a in variables.values() for dim, n in zip(dims, a.shape, strict=True)}
    coords: dict[str, Any] = {
        dim: np.asarray(graph.coords[dim]) if dim in graph.coords else np.arange(n)
        for dim, n in sizes.items()
    }
    return xr.Dataset(variables, coords, attrs)


def summaries(halves: Halves) -> dict[str, tuple[str, np.ndarray]]:
    """Each chain's means and standard deviations, with the variable that they are of."""
    count, moments = merged(halves)
    found = {}
    for name, (mean, squares) in moments.items():
        with np.errstate(divide="ignore", invalid="ignore"):
            found[f"{name}_mean"] = (name, mean if count else mean * np.nan)
            found[f"{name}_sd"] = (name, np.sqrt(squares / max(count - 1, 0)))
    return found


def as_tree(
    graph: Graph, run: Run, state: xr.Dataset | None, settings: dict[str, Any]
) -> xr.DataTree:
    attrs = {
        "inference_library": "gibbsdsl",
        "inference_library_version": VERSION,
        "model": graph.name,
        **settings,
    }
    kept = {
        name: (name, run.record.values[name]) for name in graph.values if name in run.record.values
    }
    by_draw = ("chain", "draw")
    groups = {
        "posterior": as_dataset(graph, kept, by_draw, attrs),
        "sample_stats": as_dataset(
            graph, {n: ("", a) for n, a in run.record.statistics.items()}, by_draw, attrs
        ),
    }
    if summary := summaries(run.halves):
        groups["summary"] = as_dataset(graph, summary, ("chain",), {"draws": run.draws})
    # Data named like a dimension is that dimension's codes, which the coordinates already give.
    observed = {
        n: (n, a.copy())
        for n, a in graph.observed.items()
        if not any(n in dims for dims in graph.dims.values())
    }
    if observed:
        groups["observed_data"] = as_dataset(graph, observed, (), {})
    groups["constant_data"] = constant_data(graph, observed)
    if state is not None:
        groups[GROUP] = state
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
