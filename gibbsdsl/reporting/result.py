"""What a report reads from a result: its variables, and what is recorded about the run."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gibbsdsl import api
from gibbsdsl.engine.continuation import GROUP
from gibbsdsl.errors import ModelError

UNKNOWN = "unknown"
"""The space of every variable of a result that has lost its sampler's state."""
_LARGEST_LOADED = 2**29
_DISCRETE = ("Finite", "Integer", "Permutation", "Counts")
_UPDATE = re.compile(r"^(.*?) of (.*): (\d+) sites", re.MULTILINE)


class Update(NamedTuple):
    """One step of the plan, as the sampler's state records it."""

    name: str
    variables: str
    """Their names, each between spaces."""
    sites: int


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    array: xr.DataArray
    """Draws by chain and draw, or, if there is a `spread`, each chain's mean."""
    spread: xr.DataArray | None = None
    space: str | None = None
    """The sampler's words for where a latent variable lives. A deterministic has none."""

    @property
    def summarized(self) -> bool:
        return self.spread is not None

    @property
    def dims(self) -> tuple[Any, ...]:
        return self.array.dims[1 if self.summarized else 2 :]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.sizes[dim] for dim in self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def discrete(self) -> bool:
        return self.array.dtype.kind in "biu" or (self.space or "").startswith(_DISCRETE)

    @property
    def values(self) -> Sequence[float] | None:
        """Those that each element can take, if it is finite."""
        if not self.space or not self.space.startswith("Finite"):
            return None
        words = re.findall(r"(?<![\w.])-?\d[\d.e+-]*", self.space)
        return range(*map(int, words)) if "range" in self.space else list(map(float, words))

    def label(self, element: int) -> str:
        places = zip(self.dims, np.unravel_index(element, self.shape), strict=True)
        labels = [self.array.get_index(dim)[place] for dim, place in places]
        return f"{self.name}[{', '.join(map(str, labels))}]" if labels else self.name


class Result:
    def __init__(self, source: Any) -> None:
        tree = open_draws(source)
        groups = {name: child.to_dataset() for name, child in tree.children.items()}
        posterior, summary, statistics, state = (
            groups.get(name, xr.Dataset())
            for name in ("posterior", "summary", "sample_stats", GROUP)
        )
        self.attrs = posterior.attrs | tree.attrs
        self.statistics = _by_draw(statistics)
        kept = _by_draw(posterior)
        if not kept and not summary and "lp" not in self.statistics:
            raise ModelError(
                "gd.report needs a posterior with the dimensions chain and draw, but the groups "
                f"are {list(groups)}. Pass the result of gd.sample, and select from it by lists, "
                "as in draws.sel(chain=[0])."
            )
        sizes = {**summary.sizes, **statistics.sizes, **posterior.sizes}
        self.chains = int(sizes["chain"])
        self.summarized_draws = int(summary.attrs.get("draws", 0))
        self.draws = int(sizes.get("draw", self.summarized_draws))
        groups_of_chains = int(self.attrs.get("superchains", 0))
        whole = groups_of_chains and len(self.attrs["superchain_ids"]) == self.chains
        self.superchains = groups_of_chains if whole else None
        self.faults: dict[str, str] | None = json.loads(self.attrs.get("faults", "null"))
        """What `sample` warned of, if the result says."""
        self.updates = [
            Update(name, f" {variables} ", int(sites))
            for name, variables, sites in _UPDATE.findall(state.attrs.get("updates", ""))
        ]
        moments = [n.removesuffix("_mean") for n in map(str, summary) if n.endswith("_mean")]
        spaces = _spaces(state, [*kept, *moments])
        self.variables = {n: Variable(n, array, None, spaces.get(n)) for n, array in kept.items()}
        for name in moments:
            mean, spread = summary[f"{name}_mean"], summary[f"{name}_sd"]
            self.variables.setdefault(name, Variable(name, mean, spread, spaces.get(name)))
        self.labelled = [str(name) for name in groups.get("constant_data", xr.Dataset()).coords]
        """Where the labels of `coords` are among the constant data."""
        self.unrecorded = [name for name in spaces if name not in self.variables]


def open_draws(source: Any) -> xr.DataTree:
    """The tree of a result, a posterior, a netCDF file or a store."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir():
            return api.open_store(path)
        if not path.is_file():
            raise ModelError(f"There is no file of draws {path}.")
        try:
            large = path.stat().st_size > _LARGEST_LOADED
            return (xr.open_datatree if large else xr.load_datatree)(path, engine="h5netcdf")
        except (OSError, ValueError) as error:
            raise ModelError(
                f"{path} is not a whole netCDF file of draws, as `gibbsdsl run --out` writes."
            ) from error
    if isinstance(source, xr.DataTree) and not source.children:
        source = source.to_dataset()
    if isinstance(source, xr.Dataset):
        return xr.DataTree.from_dict({"posterior": source})
    if not isinstance(source, xr.DataTree):
        raise ModelError(
            f"Expected the result of gd.sample, or its file, but got {type(source).__name__}."
        )
    return source


def _by_draw(group: xr.Dataset) -> dict[str, xr.DataArray]:
    return {
        str(name): array.transpose("chain", "draw", ...)
        if array.dims[:2] != ("chain", "draw")
        else array
        for name, array in group.data_vars.items()
        if {"chain", "draw"} <= set(array.dims) and array.dtype.kind in "biuf"
    }


def _spaces(state: xr.Dataset, names: list[str]) -> dict[str, str]:
    """Each latent variable's space. Those that were pooled are stored as "first to last"."""
    if not state:
        return dict.fromkeys(names, UNKNOWN)
    spaces: dict[str, str] = {}
    for key, array in state.data_vars.items():
        if str(key).startswith("value "):
            name = str(key).removeprefix("value ")
            first, _, last = name.partition(" to ")
            pooled = first in names and last in names
            members = names[names.index(first) : names.index(last) + 1] if pooled else [name]
            whole = not pooled or len(members) == array.shape[1]
            spaces |= dict.fromkeys(members if whole else (first, last), array.attrs["space"])
    return spaces
