"""The end of a run as it is stored with the draws, from which `init=draws` continues.

Format 1 is the group `sampler_state`. Its attributes are `format`, `seed` and `sweep`. Each
variable has a leading `chain` axis: `value <name>` is a latent's stored value, `tuning <update>
<n>` the n-th array of an update's tuning, and `cursor` and `order` the place in a scan.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import xarray as xr

from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Space
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.tracing.graph import Graph

GROUP = "sampler_state"
FORMAT = 1


def _labels(kernel: Kernel) -> list[str]:
    names = [f"{step.update} of {' '.join(step.variables)}" for step in kernel.plan.steps]
    return [f"tuning {name}" + "+" * names[:i].count(name) for i, name in enumerate(names)]


def _arrays(kernel: Kernel, state: State) -> dict[str, Any]:
    """Everything in a state but its values, by name."""
    arrays = {"cursor": state.cursor, "order": state.order}
    for label, tuning in zip(_labels(kernel), state.tuning, strict=True):
        arrays |= {f"{label} {i}": leaf for i, leaf in enumerate(jax.tree.leaves(tuning))}
    return arrays


def _space_words(space: Space) -> str:
    details = (
        getattr(space, field) for field in ("values", "name", "sign") if hasattr(space, field)
    )
    return " ".join([type(space).__name__, *map(str, details)])


def save(kernel: Kernel, state: State, seed: int, sweep: int) -> xr.Dataset:
    """`state` is on the host, and its arrays have a leading axis for chains."""
    arrays = _arrays(kernel, state)
    for latent in kernel.graph.latents:
        arrays[f"value {latent.name}"] = kernel.layouts[latent.leaf].join_on_host(
            state.stored[latent.name]
        )
    variables = {
        name: (("chain", *(f"{name} axis {axis}" for axis in range(1, array.ndim))), array)
        for name, array in arrays.items()
        if array.size
    }
    dataset = xr.Dataset(variables, attrs={"format": FORMAT, "seed": str(seed), "sweep": sweep})
    for latent in kernel.graph.latents:
        dataset[f"value {latent.name}"].attrs["space"] = _space_words(latent.space)
    return dataset


@dataclass(frozen=True)
class Continuation:
    seed: int
    sweep: int
    saved: xr.Dataset

    @property
    def chains(self) -> int:
        return int(self.saved.sizes["chain"])

    def values(self, graph: Graph) -> list[dict[str, np.ndarray]]:
        """Each chain's stored values."""
        found = {}
        for latent in graph.latents:
            array = self.saved.get(f"value {latent.name}")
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
        return [
            {name: array[chain] for name, array in found.items()} for chain in range(self.chains)
        ]

    def restored(self, kernel: Kernel, fresh: State, chains: np.ndarray) -> State | None:
        """`fresh` with the saved tuning of these chains, or nothing if the plan has changed."""
        wanted = {name: array for name, array in _arrays(kernel, fresh).items() if array.size}
        if any(
            name not in self.saved or self.saved[name].shape[1:] != a.shape[1:]
            for name, a in wanted.items()
        ):
            return None
        found = {
            name: self.saved[name].to_numpy()[chains].astype(a.dtype) for name, a in wanted.items()
        }
        tuning = [
            jax.tree.unflatten(
                jax.tree.structure(own),
                [found.get(f"{label} {i}", leaf) for i, leaf in enumerate(jax.tree.leaves(own))],
            )
            for label, own in zip(_labels(kernel), fresh.tuning, strict=True)
        ]
        return fresh._replace(
            tuning=tuning,
            cursor=found["cursor"] % kernel.colours,
            order=found.get("order", fresh.order),
        )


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
    return Continuation(int(saved.attrs["seed"]), int(saved.attrs["sweep"]), saved)
