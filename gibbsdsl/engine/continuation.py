"""The end of a run as it is stored with the draws, from which `init=draws` continues.

Format 1 is the group `sampler_state`. Its attributes are `format`, `seed` and `sweep`, and
optionally `superchains` and `updates`. Each variable has a leading `chain` axis: `value <name>` is
a latent's stored value, `tuning <update> <n>` the n-th array of an update's tuning, `cursor` and
`order` the place in a scan, and the optional `counts <n>` the acceptances since the last draw.
"""

from __future__ import annotations

from dataclasses import dataclass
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


def save(kernel: Kernel, state: State, seed: int, sweep: int, superchains: int = 0) -> xr.Dataset:
    """`state` is on the host, and its arrays have a leading axis for chains."""
    arrays, notes = _arrays(kernel, state), {}
    for latent in kernel.graph.latents:
        name = f"value {latent.name}"
        arrays[name] = kernel.layouts[latent.leaf].join_on_host(state.stored[latent.name])
        notes[name] = {"space": _space_words(latent.space)}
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

    def values(self, graph: Graph) -> Rows:
        """Each chain's stored values."""
        found = {}
        for latent in graph.latents:
            array = self.saved.get(f"value {latent.name}", self._joined(latent))
            if (
                array is None
                or array.shape[1:] != latent.leaf.shape
                or array.attrs["space"] != _space_words(latent.space)
            ):
                raise ModelError(
                    f"The draws in `init` have no {latent.name!r} of this shape and support. "
                    "Continue with the same model, or pass starting values as a dict."
                )
            found[latent.name] = array.to_numpy().astype(latent.leaf.dtype)
        return Rows(found)

    def _joined(self, pool: Latent) -> xr.DataArray | None:
        """The value of a pool whose parts were saved apart."""
        names = [f"value {name}" for name in pool.parts]
        if not names or not all(name in self.saved for name in names):
            return None
        shape = (self.chains, -1, *pool.leaf.shape[1:])
        rows = np.concatenate([self.saved[name].values.reshape(shape) for name in names], 1)
        return xr.DataArray(rows, attrs=self.saved[names[0]].attrs)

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
