"""The caller's `init`, as one array for each latent that it names."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.model.data import aligned, numeric
from gibbsdsl.tracing.graph import Graph

Given = dict[str, np.ndarray]


def read_init(graph: Graph, init: Any, chains: int) -> list[Given]:
    """For each chain, the same names with the values that it was given, and NaN elsewhere."""
    each = [init or {}] if isinstance(init, Mapping | None) else init
    if not isinstance(each, Sequence) or not all(isinstance(one, Mapping) for one in each):
        raise ModelError(
            "`init` must be a dict, a list of one for each chain, or earlier draws, but got "
            f"{type(init).__name__}."
        )
    if each is init and len(each) != chains:
        raise ModelError(
            f"`init` lists {len(each)} starts for {chains} chains. Give one for each, or a single "
            "dict."
        )
    named = dict.fromkeys(name for one in each for name in one if not _is_fixed(graph, name))
    for name in named:
        if name not in graph.by_name:
            raise ModelError(
                f"`init` names {name!r}, which is not a free "
                f"variable.{suggestion(name, graph.by_name)}"
            )
    found = []
    for one in each:
        latents = (graph.by_name[name] for name in named)
        given = {x.name: np.full(x.shape, np.nan, jnp.result_type(float)) for x in latents}
        for name in named.keys() & one.keys():
            target = given[graph.by_name[name].name]
            target = target[graph.slots[name], ...] if name in graph.slots else target
            target[...] = _free_cells(graph, name, one[name]).reshape(target.shape)
        found.append(given)
    return found * (chains // len(found))


def _is_fixed(graph: Graph, name: str) -> bool:
    return name in graph.recorded and not graph.values[name].node.inputs


def _free_cells(graph: Graph, name: str, value: Any) -> np.ndarray:
    latent, shape = graph.by_name[name], graph.values[name].shape
    what, dims = f"The `init` of {name!r}", graph.dims[name]
    array = numeric(what, aligned(what, value, graph.coords.get(dims[0]) if dims else None))
    if array.ndim > len(shape) or array.shape != shape[len(shape) - array.ndim :]:
        raise ModelError(f"`init` gives {name!r} the shape {array.shape}, but it has {shape}.")
    array = np.broadcast_to(array, shape)
    has_known_cells = latent.cells is not None and array.size > math.prod(latent.shape)
    return array[latent.cells] if has_known_cells else array


def share_a_start(given: Sequence[Given]) -> bool:
    """Whether some variable starts at one value in every chain."""
    return len(given) == 1 or any(
        all(np.array_equal(value, other[name]) for other in given)
        for name, value in given[0].items()
    )
