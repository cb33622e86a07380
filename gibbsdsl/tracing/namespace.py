"""The names that a model's functions read: where each comes from, and in what order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.ir.nodes import Tensor, data
from gibbsdsl.model.data import Dataset, aligned, complete, numeric
from gibbsdsl.model.declarations import Declaration, Kind
from gibbsdsl.model.model import Model

VALUES: tuple[Kind, ...] = ("variable", "observed", "deterministic")


def as_argument(value: Any) -> Any:
    """An array of data as a tensor; a Python value as itself."""
    return Tensor(data(value, given=True), value.shape) if isinstance(value, np.ndarray) else value


class Namespace:
    """A model joined to its data, checked for names that clash or lead nowhere."""

    def __init__(
        self, model: Model, dataset: Dataset, fix: Mapping[str, Any], partial: bool = False
    ) -> None:
        """`partial` data may lack what the model observes, and what no traced function reads."""
        self.model, self.dataset, self._partial = model, dataset, partial
        self._covariates: dict[Any, Any] = {}
        self._defaults: dict[str, list[Declaration]] = {}
        declarations = model.declared()
        for declaration in declarations:
            for name in declaration.defaults:
                self._defaults.setdefault(name, []).append(declaration)
        read = {name for declaration in declarations for name in declaration.inputs}
        observed = {declaration.name for declaration in model.declared("observed")}
        dataset.warn_of_near_misses({name for name in read if not self.defines(name)} | observed)
        for declaration in declarations:
            self._check(declaration)
        self.known = {
            name: numeric(f"The data {name!r}", dataset.column(name))
            for name in observed
            if name in dataset
        }
        """The values of observed and fixed variables, with NaN in their free cells."""
        if not isinstance(fix, Mapping):
            raise ModelError(f"`fix` must be a dict of values, but got {fix!r}.")
        for name, value in fix.items():
            if name not in model or model[name].kind != "variable":
                variables = [declaration.name for declaration in model.declared("variable")]
                raise ModelError(
                    f"`fix` names {name!r}, which is not a latent "
                    f"variable.{suggestion(name, variables)}"
                )
            what, dims = f"The fixed value of {name!r}", model[name].dims
            self.known[name] = numeric(
                what, aligned(what, value, dataset.coords.get(dims[0]) if dims else None)
            )

    def defines(self, name: str) -> bool:
        return name in self.model and self.model[name].kind in VALUES

    def _check(self, declaration: Declaration) -> None:
        name, kind = declaration.name, declaration.kind
        if kind == "observed" and name not in self.dataset and not self._partial:
            raise ModelError(
                f"The data has no {name!r}, which the model observes."
                f"{suggestion(name, self.dataset.names)} Pass it, with NaN for any missing cell."
            )
        if kind in ("variable", "deterministic") and name in self.dataset:
            fix = f"Hold it at a value with fix={{{name!r}: ...}}, or use @model.observed."
            raise ModelError(
                f"The data has {name!r}, but the model declares that as a {kind}. "
                + (fix if kind == "variable" else "Rename one of them.")
            )
        for outside in sorted(declaration.outside_names()):
            if self.defines(outside):
                raise ModelError(
                    f"The function of {declaration} reads a Python variable {outside!r} from "
                    f"outside, but the model has its own {outside!r}. Add it as a parameter, or "
                    "rename the Python variable."
                )
        if not self._partial:
            self.check_inputs(declaration)

    def check_inputs(self, declaration: Declaration) -> None:
        for read in declaration.inputs:
            if not (self.defines(read) or read in self.dataset or read in self._defaults):
                known = [*self.dataset.names, *(d.name for d in self.model.declared(*VALUES))]
                raise ModelError(
                    f"The function of {declaration} reads {read!r}, which is not a variable, a "
                    f"deterministic or in the data.{suggestion(read, known)}"
                )

    def covariate(self, name: str, reader: Declaration) -> Any:
        """The data of this name, or else the default that `reader` or another function gives it."""
        owner = None if name in self.dataset else self._default_owner(name, reader)
        key = (name, owner and owner.name)
        if key not in self._covariates:
            if owner is None:
                value = self.dataset.covariate(name)
            else:
                value = owner.defaults[name]
                if not isinstance(value, tuple) and (
                    np.ndim(value) or isinstance(value, float | np.generic)
                ):
                    value = complete(f"The default of {name!r} in {owner}", value)
            self._covariates[key] = as_argument(value)
        return self._covariates[key]

    def given(self) -> dict[str, np.ndarray]:
        """The numbers and arrays that functions have read from the data."""
        return {
            name: np.asarray(value.node.value if isinstance(value, Tensor) else value)  # type: ignore[attr-defined]
            for (name, owner), value in self._covariates.items()
            if owner is None and isinstance(value, Tensor | int)
        }

    def _default_owner(self, name: str, reader: Declaration) -> Declaration:
        if name in reader.defaults:
            return reader
        first, *others = self._defaults[name]
        for other in others:
            if not np.array_equal(first.defaults[name], other.defaults[name]):
                raise ModelError(
                    f"The function of {reader} reads {name!r}, for which {first} and {other} have "
                    "different defaults. Pass it in the data."
                )
        return first
