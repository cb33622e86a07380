"""A model traced forwards from its posterior draws, on its training data or on new data."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.build import read
from gibbsdsl.ir.nodes import Shape, Tensor
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.prediction.fit import Change, Fit
from gibbsdsl.prediction.forward import Forward, ancestors, completed
from gibbsdsl.prediction.summaries import Summaries
from gibbsdsl.tracing.functions import Traced
from gibbsdsl.tracing.namespace import Namespace, as_argument


class Trained(Forward):
    """Variables are their posterior draws, and observed variables their data."""

    def __init__(self, namespace: Namespace, fit: Fit, redrawn: Collection[str]) -> None:
        super().__init__(namespace)
        self.fit, self._redrawn = fit, redrawn

    def _is_drawn(self, name: str) -> bool:
        """Whether the functions that read this name receive a fresh draw in some cell."""
        absent = self.model[name].kind == "observed" and name not in self.namespace.known
        return absent or name in self._redrawn

    def _needs(self, name: str) -> list[str]:
        runs = self.model[name].kind == "deterministic" or self._is_drawn(name)
        return super()._needs(name) if runs else []

    def _make(self, declaration: Declaration) -> Any:
        name = declaration.name
        if declaration.kind == "deterministic" or self._is_drawn(name):
            return super()._make(declaration)
        if declaration.kind == "variable":
            return self._variable(declaration)
        known = self.namespace.known[name]
        missing = np.isnan(known)
        if not missing.any():
            return as_argument(known)
        slots = np.maximum(missing.cumsum() - 1, 0).reshape(known.shape)
        imputed = read(self.fit.variable(f"{name}_missing").node, [slots])
        return completed(known, Tensor(imputed, known.shape))

    def _variable(self, declaration: Declaration) -> Tensor:
        value = self.fit.variable(declaration.name)
        self.dimensions.record(declaration, value.shape)
        return value

    def _seek(self, dim: str) -> None:
        if dim in self.fit.sizes:
            self.dimensions.assume(dim, self._length(self.fit.sizes[dim]), "the draws")

    def _length(self, trained: int) -> int:
        return trained


class Predictor(Trained):
    """`Trained` on other data, with the summaries of the training data as they were."""

    def __init__(self, fit: Fit, change: Change, redrawn: Collection[str] = ()) -> None:
        super().__init__(change.new, fit, redrawn)
        self.change = change
        self._summaries = Summaries(Trained(change.training, fit, redrawn), change)

    def traced(self, declaration: Declaration) -> Traced:
        self.namespace.check_inputs(declaration)
        if declaration.name not in self._traced:
            for name in filter(self.namespace.defines, declaration.inputs):
                self.value(name)
            self._summaries.check(declaration)
        return super().traced(declaration)

    def drawn(self) -> list[str]:
        """The names that have been drawn afresh so far."""
        return list(self._draws)

    def by_row(self) -> list[str]:
        """The variables read so far that have a value for each of the rows that were resized."""
        return [
            name
            for name, array in self.fit.posterior.data_vars.items()
            if isinstance(name, str)
            and name in self.model
            and self.model[name].kind == "variable"
            and name in (self.values | self._open)
            and name not in self._redrawn
            and any(self._length(n) != n for n in array.shape[2:])
        ]

    def _length(self, trained: int) -> int:
        return self.change.resized.get(trained, trained)

    def _is_drawn(self, name: str) -> bool:
        known = self.namespace.known.get(name)
        is_new = name in self.change.changed or name not in self.fit.columns
        has_new_gaps = known is not None and is_new and bool(np.isnan(known).any())
        return has_new_gaps or super()._is_drawn(name)

    def _is_circular(self, name: str) -> bool:
        declaration, model = self.model[name], self.model
        runs = lambda read: model[read].kind == "deterministic" or self._is_drawn(read)  # noqa: E731
        return declaration.kind == "observed" and name in ancestors(model, declaration.inputs, runs)

    def _needs(self, name: str) -> list[str]:
        return [] if self._summaries.is_summary(name) else super()._needs(name)

    def _make(self, declaration: Declaration) -> Any:
        name, known = declaration.name, self.namespace.known.get(declaration.name)
        if self._summaries.is_summary(name):
            self._record(name, self._summaries.trained.result(name), declaration.dims)
            return self._summaries.trained.value(name)
        if known is None or not self._is_drawn(name):
            return super()._make(declaration)
        if self._is_circular(name):
            return completed(known, self._stand_in(declaration, known))
        return self._with_draws(declaration, known)

    def _variable(self, declaration: Declaration) -> Tensor:
        for dim in filter(self.fit.labels.__contains__, declaration.dims):
            labels = self.graph.coords.setdefault(dim, self.fit.labels[dim])
            if not np.array_equal(labels, self.fit.labels[dim]):
                raise ModelError(
                    f"The draws of {declaration.name!r} are for the training labels of {dim!r}, "
                    "but `coords` gives others. Leave those out, or draw it afresh from its "
                    f"prior with redraw={declaration.name!r}."
                )
        return super()._variable(declaration)

    def _shape(self, declaration: Declaration) -> Shape:
        """Where its distribution leaves an axis open, a name keeps the shape that it had."""
        name, described = declaration.name, self.definition(declaration).shape
        old = self.fit.columns.get(name)
        if name in self.namespace.known or old is None or old.ndim < len(described):
            return super()._shape(declaration)
        padded = (1,) * (old.ndim - len(described)) + described
        if old.ndim and self._length(len(old)) != len(old) == padded[0] and self.by_row():
            raise ModelError(f"The distribution of {name!r} still has {len(old)} rows.")
        shape = [
            n if n != 1 else self._length(was) for n, was in zip(padded, old.shape, strict=True)
        ]
        for axis, dim in enumerate(declaration.dims):
            shape[axis] = 1 if padded[axis] == 1 and dim in self.dimensions else shape[axis]
        event_rank = self.definition(declaration).event_rank
        return self.dimensions.expand(declaration, tuple(shape), event_rank, lambda _: None)
