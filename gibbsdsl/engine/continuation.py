"""The end of a run as it is stored with the draws, from which `init=draws` continues.

Format 1 is the group `sampler_state`. Its attributes are `format`, `seed` and `sweep`, and
optionally `superchains` and `updates`. Each variable has a leading `chain` axis: `value <name>` is
a latent's stored value, with the attributes `space` and, for a pool, optionally `members`;
`tuning <update> <n>` is the n-th array of an update's tuning, `cursor` and `order` the place in a
scan, and the optional `counts <n>` the acceptances since the last draw.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
import xarray as xr

from gibbsdsl.engine.chains import Group
from gibbsdsl.engine.rows import Rows
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Space
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.tracing.graph import Graph, Latent

GROUP = "sampler_state"
FORMAT = 1
_FIRST_FIELDS = {"visits", "scale", "mean", "root", "inverse"}
"""The fields of tuning in the release that saved no `updates`."""


def _labels(kernel: Kernel) -> list[str]:
    names = [f"{step.update} of {' '.join(step.variables)}" for step in kernel.plan.steps]
    return [f"tuning {name}" + "+" * names[:i].count(name) for i, name in enumerate(names)]


def _keyed(kernel: Kernel, state: State) -> State:
    """`state` without its values, and with the name of each array in the array's place."""

    def keyed(label: str, tree: Any) -> Any:
        leaves, shape = jax.tree.flatten(tree)
        if isinstance(tree, jax.Array | np.ndarray | jax.ShapeDtypeStruct) and " " not in label:
            return label
        return jax.tree.unflatten(shape, [f"{label} {i}" for i in range(len(leaves))])

    fields = {name: keyed(name, tree) for name, tree in state._asdict().items()}
    tuning = [keyed(*pair) for pair in zip(_labels(kernel), state.tuning, strict=True)]
    return State(**fields)._replace(stored={}, tuning=tuning)


def _arrays(kernel: Kernel, state: State) -> dict[str, Any]:
    """Everything in a state but its values, by name."""
    names, arrays = map(jax.tree.leaves, (_keyed(kernel, state), state._replace(stored={})))
    return {name: array for name, array in zip(names, arrays, strict=True) if array.size}


def _fields(tuning: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tuning)]


def updates_in_words(kernel: Kernel, state: State) -> str:
    """What a saved tuning is for. Arrays of the right shape may mean something else."""
    return "\n".join(
        f"{step.update} of {' '.join(step.variables)}: {step.sites} sites, {step.colours} "
        f"colours, tuned by {' '.join(_fields(tuning)) or 'nothing'}"
        for step, tuning in zip(kernel.plan.steps, state.tuning, strict=True)
    )


def _space_words(space: Space) -> str:
    details = (
        getattr(space, field) for field in ("values", "name", "sign") if hasattr(space, field)
    )
    return " ".join([type(space).__name__, *map(str, details)])


def _members(graph: Graph, latent: Latent) -> dict[str, tuple[int, int]]:
    """If `latent` is a pool, where each of its variables begins and ends among its numbers."""
    slots = graph.slots.items() if latent.parts else ()
    own = {name: slot for name, slot in slots if graph.by_name[name] is latent}
    rows = {n: (s, s + 1) if isinstance(s, int) else (s.start, s.stop) for n, s in own.items()}
    size = math.prod(latent.leaf.shape[1:])
    return {name: (first * size, last * size) for name, (first, last) in rows.items()}


def save(kernel: Kernel, state: State, seed: int, sweep: int, superchains: int = 0) -> xr.Dataset:
    """`state` is on the host, and its arrays have a leading axis for chains."""
    arrays, notes = _arrays(kernel, state), {}
    for latent in kernel.graph.latents:
        name = f"value {latent.name}"
        arrays[name] = kernel.layouts[latent.leaf].join_on_host(state.stored[latent.name])
        notes[name] = {"space": _space_words(latent.space)}
        if members := _members(kernel.graph, latent):
            notes[name]["members"] = json.dumps(members)
    attrs = {"format": FORMAT, "seed": str(seed), "sweep": sweep, "superchains": superchains}
    return state_dataset(arrays, notes, attrs | {"updates": updates_in_words(kernel, state)})


def state_dataset(
    arrays: dict[str, np.ndarray], notes: dict[str, Any], attrs: dict[str, Any]
) -> xr.Dataset:
    variables = {
        name: (("chain", *(f"{name} axis {i}" for i in range(1, a.ndim))), a, notes.get(name))
        for name, a in arrays.items()
    }
    return xr.Dataset(variables, attrs=attrs)


@dataclass(frozen=True)
class Continuation:
    saved: xr.Dataset

    @property
    def seed(self) -> int:
        return int(self.saved.attrs["seed"])

    @property
    def sweep(self) -> int:
        return int(self.saved.attrs["sweep"])

    @property
    def superchains(self) -> int:
        return int(self.saved.attrs.get("superchains", 0))

    @property
    def chains(self) -> int:
        return int(self.saved.sizes["chain"])

    @cached_property
    def _by_name(self) -> dict[str, tuple[np.ndarray, str]]:
        """Each saved array and each member of one, with a row for each chain, and its space."""
        found: dict[str, tuple[np.ndarray, str]] = {}
        for key, array in self.saved.variables.items():
            if (name := str(key).removeprefix("value ")) != key:
                rows, space = array.values.reshape(self.chains, -1), array.attrs["space"]
                spans = {name: (None, None)} | json.loads(array.attrs.get("members", "{}"))
                found |= {own: (rows[:, slice(*span)], space) for own, span in spans.items()}
        return found

    def values(self, graph: Graph) -> Rows:
        """Each chain's stored values. Another plan may have pooled the variables otherwise."""
        found = {}
        for latent in graph.latents:
            members, shape = _members(graph, latent), (self.chains, *latent.leaf.shape)
            choices = sorted(members, key=members.__getitem__), [latent.name], latent.parts
            names = next((own for own in choices if own and self._by_name.keys() >= {*own}), ())
            arrays = [self._by_name[name] for name in names]
            whole = self.saved.variables.get(f"value {latent.name}")
            if (
                {space for _, space in arrays} != {_space_words(latent.space)}
                or sum(rows.size for rows, _ in arrays) != math.prod(shape)
                or (whole is not None and not members and whole.shape != shape)
            ):
                raise ModelError(
                    f"The draws in `init` have no {latent.name!r} of this shape and support. "
                    "Continue with the same model, or pass starting values as a dict."
                )
            rows = np.concatenate([rows for rows, _ in arrays], 1)
            found[latent.name] = rows.reshape(shape).astype(latent.leaf.dtype, copy=False)
        return Rows(found)

    def fits(self, kernel: Kernel, example: State) -> bool:
        """Whether the saved tuning is that of this plan and scan."""
        if "updates" in self.saved.attrs:
            same = self.saved.attrs["updates"] == updates_in_words(kernel, example)
        else:
            same = {f.rpartition(".")[2] for f in _fields(example.tuning)} <= _FIRST_FIELDS
        wanted = {n: a.shape[1:] for n, a in _arrays(kernel, example).items()}
        found = {str(n): a.shape[1:] for n, a in self.saved.variables.items()}
        needed = [n for n in wanted if not n.startswith("counts ")]
        needed += [n for n in found if n.startswith("tuning ")]
        return same and all(wanted.get(n) == found.get(n) for n in needed)

    def restored(self, kernel: Kernel, group: Group) -> Group:
        """A fresh group, with what was saved of its chains. The tuning must fit."""
        saved, chains = self.saved.variables, np.asarray(group.chains)

        def restore(name: str, fresh: Any) -> Any:
            present = fresh.size and name in saved
            return saved[name].values[chains].astype(fresh.dtype) if present else fresh

        fresh = group.state
        state = jax.tree.map(restore, _keyed(kernel, fresh), fresh._replace(stored={}))
        state = state._replace(stored=fresh.stored, cursor=state.cursor % kernel.colours)
        return group._replace(state=state)


def load(draws: xr.DataTree) -> Continuation:
    if GROUP not in draws.children:
        raise ModelError(
            f"The draws in `init` have no {GROUP!r} group. Pass the whole result of gd.sample, or "
            "a dict of values."
        )
    saved = draws[GROUP].to_dataset()
    if saved.attrs["format"] > FORMAT:
        raise ModelError(
            f"The draws in `init` have format {saved.attrs['format']}, which needs a newer "
            "gibbsdsl."
        )
    return Continuation(saved.compute())
