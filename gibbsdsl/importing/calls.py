"""`from_numpyro`, and the model that it returns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gibbsdsl.errors import ModelError
from gibbsdsl.importing.declaring import Replay, Translation
from gibbsdsl.importing.padding import anchor_padding
from gibbsdsl.importing.program import Source, is_array, trace_program
from gibbsdsl.model.data import Dataset, numeric
from gibbsdsl.model.model import Model


def from_numpyro(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Model:
    """The NumPyro model `fn(*args, **kwargs)` as a `Model`, with its data bound.

    Sites keep their names, and plates become dims. Discrete sites are sampled, not summed out.
    What has no exact counterpart, such as subsampling or a `param`, raises `ModelError`.

    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> from gibbsdsl import plan
    >>> def coin(tosses, heads):
    ...     bias = numpyro.sample("bias", dist.Beta(1.0, 1.0))
    ...     numpyro.sample("heads", dist.Binomial(tosses, bias), obs=heads)
    >>> plan(from_numpyro(coin, 10, heads=7))["bias"].exact
    True
    """
    return Imported(Source.of(fn, args, kwargs))


class Imported(Model):
    """A model that carries its data. Declarations can be added, replaced and removed as usual."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.name)
        with jax.enable_x64(True):
            first = Translation(trace_program(source))
            anchor_padding(first)
        self._source, self._first, self._by_precision = source, first, {True: first}
        self._declarations.update({d.name: d for d in first.model.declared()})

    def bound(self, data: Any, new_rows: bool = False) -> tuple[Model, Any]:
        """The model at the current precision, and its data with whatever the caller adds.

        `new_rows` is for predictions, which are in float64. Their `data` may give new arguments,
        or new values of observed sites.
        """
        wide = new_rows or bool(jax.config.jax_enable_x64)
        if wide not in self._by_precision:
            self._by_precision[wide] = Translation(trace_program(self._source))
        own, dataset = self._by_precision[wide], Dataset(data, None)
        given = {name: dataset.column(name) for name in dataset.names}
        new = {name: given[name] for name in given if name in self._source.parameters}
        if new_rows and new:
            with jax.enable_x64(True):
                other, columns = self._on_new_rows(own, new)
            rest = {name: value for name, value in given.items() if name not in new}
            return self._with_functions(other, own), columns | rest
        for name in () if new_rows else sorted(given.keys() & {*new, *own.data}):
            raise ModelError(
                f"The data has {name!r}, but the model {self.name!r} was imported with its data "
                "bound. Leave it out, or call gd.from_numpyro again with the new arguments."
            )
        return self._with_functions(own, None), self._first.data | given

    def _on_new_rows(
        self, own: Translation, new: dict[str, Any]
    ) -> tuple[Translation, dict[str, Any]]:
        """The model run on new arguments. Those that had the same rows as these are absent."""
        old, traced = self._source.arguments, own.program.arrays
        new = {
            name: numeric(f"The data {name!r}", value) if _has_rows(old.get(name), value) else value
            for name, value in new.items()
        }
        rows = {len(old[n]): len(v) for n, v in new.items() if _has_rows(old.get(n), v)}
        absent = [n for n, v in old.items() if n not in new and is_array(v) and len(v) in rows]
        for name in absent:
            # A model may take None for a covariate to mean that its term is left out.
            if name not in traced and not any(_holds(old[name], a) for a in own.data.values()):
                raise ModelError(f"The new data has no {name!r}, whose rows it replaces. Pass it.")
        stand_ins = {
            name: np.resize(traced[name], (rows[len(old[name])], *old[name].shape[1:]))
            if name in traced
            else None
            for name in absent
        }
        source = replace(self._source, arguments={**old, **new, **stand_ins})
        observed = [site.name for site in own.program.sites if site.kind == "observed"]
        other = Translation(trace_program(source, traced), observed, absent)
        _warn_of_summaries(new.keys() - other.program.arrays.keys(), old)
        columns = {
            name: value
            for name, value in other.data.items()
            if name not in other.model
            or new.keys() & {name, *other.origins[name]}
            or not np.array_equal(value, own.data.get(name, ()), equal_nan=True)
        }
        return other, columns

    def _with_functions(self, translation: Translation, training: Translation | None) -> Model:
        """A plain model like this one, whose imported functions are those of `translation`."""
        model = Model(self.name)
        for declaration in self.declared():
            name = declaration.name
            if isinstance(declaration.function, Replay):
                if name not in translation.model:
                    continue
                declaration = translation.model[name]
                function = declaration.function
                if training and isinstance(function, Replay):
                    if training.model[name].inputs == declaration.inputs:
                        function = replace(function, otherwise=training.model[name].function)  # type: ignore[arg-type]
                    declaration = replace(declaration, function=function)
            model._declarations[name] = declaration
        return model


def _has_rows(old: Any, new: Any) -> bool:
    return is_array(old) and np.ndim(new) > 0


def _holds(argument: Any, observed: np.ndarray) -> bool:
    """Whether an argument is these observations, in the cells that both have."""
    given = np.asarray(argument, float)
    return given.shape == observed.shape and not np.nan_to_num(given - observed).any()


def _warn_of_summaries(untraced: Collection[str], old: Any) -> None:
    if names := sorted(name for name in untraced if np.ndim(old.get(name))):
        warnings.warn(
            f"The NumPyro model uses {names} outside JAX, so any summary that it takes of them, "
            "such as a mean, is taken again of the new rows, as in NumPyro's Predictive.",
            stacklevel=2,
        )
