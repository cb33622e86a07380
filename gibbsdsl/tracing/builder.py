"""From a model and its data to a `Graph`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import convert, is_literal, reshape
from gibbsdsl.ir.nodes import Data, Shape, Tensor, placeholder
from gibbsdsl.model.data import Dataset, is_boolean
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.model.model import Model, checked
from gibbsdsl.tracing import latents
from gibbsdsl.tracing.definitions import Definition, choose_space, define
from gibbsdsl.tracing.densities import check_shape, check_support, distribution_terms, written_terms
from gibbsdsl.tracing.dimensions import Dimensions
from gibbsdsl.tracing.functions import Traced
from gibbsdsl.tracing.graph import Factor, Graph, Latent
from gibbsdsl.tracing.namespace import VALUES, Namespace, as_argument
from gibbsdsl.tracing.repeats import Repeats
from gibbsdsl.tracing.samplers import add_sampler


def trace(
    model: Model, data: Any = None, fix: Mapping[str, Any] | None = None, coords: Any = None
) -> Graph:
    model, data = checked(model).bound(data)
    namespace = Namespace(model, Dataset(data, coords, model), fix or {})
    # An observed function may read its own data, so a first pass with stand-ins for the missing
    # cells finds the supports that their latents need.
    first_pass = Builder(namespace, None)
    gaps = [d for d in model.declared("observed") if np.isnan(namespace.known[d.name]).any()]
    return Builder(namespace, {d.name: first_pass.definition(d) for d in gaps}).build()


class Builder:
    def __init__(self, namespace: Namespace, incomplete: dict[str, Definition] | None) -> None:
        self.namespace, self.model, self.incomplete = namespace, namespace.model, incomplete
        self.graph = Graph(self.model.name, coords=dict(namespace.dataset.coords))
        self.dimensions = Dimensions(namespace.dataset.coords)
        self.values: dict[str, Any] = {}
        self._traced: dict[str, Traced] = {}
        self._definitions: dict[str, Definition] = {}
        self._repeats = Repeats()
        self._open: dict[str, None] = {}
        for declaration in self.model.declared("observed"):
            if declaration.name in namespace.known:
                self.dimensions.record(declaration, namespace.known[declaration.name].shape)

    def build(self) -> Graph:
        for declaration in self.model.declared(*VALUES):
            self.value(declaration.name)
        for declaration in self.model.declared("variable", "observed"):
            self._add_distribution(declaration)
        for declaration in self.model.declared("logdensity"):
            terms = self.traced(declaration)(written_terms)
            self.graph.factors += (Factor(declaration, part, "log-density") for part in terms)
        for declaration in self.model.declared("conditional", "proposal"):
            add_sampler(self.graph, self.model, self.traced(declaration))
        if not self.graph.latents:
            raise ModelError(
                f"The model {self.model.name!r} has nothing to sample. Declare a latent variable "
                "with @model.variable or model.declare, and leave it out of `fix`."
            )
        self.graph.covariates = self.namespace.given()
        return self.graph

    def traced(self, declaration: Declaration) -> Traced:
        if declaration.name not in self._traced:
            arguments = [
                self.value(name)
                if self.namespace.defines(name)
                else self.namespace.covariate(name, declaration)
                for name in declaration.inputs
            ]
            self._traced[declaration.name] = Traced(
                declaration, arguments, self.graph.index_uses, self._repeats
            )
        return self._traced[declaration.name]

    def definition(self, declaration: Declaration) -> Definition:
        if declaration.name not in self._definitions:
            self._definitions[declaration.name] = define(self.traced(declaration))
        return self._definitions[declaration.name]

    def _needs(self, name: str) -> list[str]:
        declaration = self.model[name]
        inputs = () if declaration.kind == "observed" else declaration.inputs
        return [read for read in inputs if self.namespace.defines(read) and read not in self.values]

    def value(self, name: str) -> Any:
        """What functions receive for this name. A stack, since chains of names can be long."""
        stack = [] if name in self.values else [name]
        while stack:
            current = stack[-1]
            self._open[current] = None
            needs = self._needs(current)
            if needs and needs[0] in self._open:
                cycle = list(self._open)[list(self._open).index(needs[0]) :]
                raise ModelError(
                    f"These read each other in a cycle: {' -> '.join([*cycle, needs[0]])}. Give "
                    "one a domain, such as gd.Real(shape), and put the terms in a logdensity."
                )
            if needs:
                stack.append(needs[0])
            else:
                self.values[current] = self._make(self.model[current])
                del self._open[stack.pop()]
        return self.values[name]

    def _seek(self, dim: str) -> None:
        for other in self.model.declared("variable", "deterministic"):
            if dim in other.dims and dim not in self.dimensions and other.name not in self.values:
                opened = dict(self._open)
                try:
                    if other.name not in opened:
                        self.value(other.name)
                except ModelError:
                    self._open = opened  # It waits on this one. Any real fault is met again later.

    def _make(self, declaration: Declaration) -> Any:
        name, known = declaration.name, self.namespace.known.get(declaration.name)
        if declaration.kind == "deterministic":
            return self._deterministic(declaration)
        if declaration.kind == "observed":
            assert known is not None
            return self._observed(declaration, known)
        definition = self.definition(declaration)
        shape = self.dimensions.expand(
            declaration, definition.shape, definition.event_rank, self._seek
        )
        if known is not None:
            known = self.namespace.known[name] = fixed_values(name, known, shape)
        elif 0 in shape:
            known = np.zeros(shape)
        if known is None or (np.isnan(known).all() and known.size):
            value = latents.decoded(
                self._add_latent(name, name, definition, shape, None), self._repeats
            )
        elif np.isnan(known).any():
            latent = self._add_latent(name, name, definition, shape, np.isnan(known))
            value = latents.merged(known, latent, latents.decoded(latent, self._repeats))
        else:
            value = as_argument(known.astype(latents.value_dtype(definition)))
        return self._record(name, value, declaration.dims)

    def _add_latent(
        self, name: str, alias: str, definition: Definition, shape: Shape, free: np.ndarray | None
    ) -> Latent:
        latent = latents.make_latent(name, definition, shape, free)
        self.graph.latents.append(latent)
        self.graph.by_name[name] = self.graph.by_name[alias] = latent
        return latent

    def _record(self, name: str, value: Tensor, dims: tuple[str, ...], kept: bool = True) -> Tensor:
        self.graph.values[name], self.graph.dims[name] = value, dims
        if kept:
            self.graph.recorded.append(name)
        return value

    def _deterministic(self, declaration: Declaration) -> Any:
        def finish(result: Any) -> Any:
            if result is None or isinstance(result, str | dict) or hasattr(result, "log_prob"):
                raise ModelError(f"expected an array, but got {type(result).__name__}.")
            return jnp.asarray(result)

        node, shape = self.traced(declaration)(finish)
        value = Tensor(node, self.dimensions.expand(declaration, shape, 0, self._seek))
        self._record(
            declaration.name, value, declaration.dims, declaration.record and bool(node.inputs)
        )
        whole_number = isinstance(node, Data) and not value.shape and node.dtype.kind == "i"
        return node.value.item() if whole_number else value

    def _observed(self, declaration: Declaration, known: np.ndarray) -> Any:
        name, missing = declaration.name, np.isnan(known)
        self.graph.observed[name], self.graph.dims[name] = known, declaration.dims
        if not missing.any():
            return as_argument(known)
        boolean = is_boolean(self.namespace.dataset.column(name))
        if self.incomplete is None:
            whole = (missing | (known == np.floor(known))).all()
            stand_in = placeholder(
                name, known.shape, bool if boolean else jnp.result_type(int if whole else float)
            )
            return Tensor(stand_in, known.shape)
        check_shape(declaration, self.incomplete[name].shape, known.shape)
        label = f"{name}_missing"
        if label in self.model:
            raise ModelError(f"The name {label!r} is needed for the missing cells of {name!r}.")
        latent = self._add_latent(label, name, self.incomplete[name], known.shape, missing)
        value = latents.decoded(latent, self._repeats)
        count, cell = (int(missing.sum()),), f"{label}_cell"
        self._record(label, Tensor(reshape(*value, count), count), (cell,))
        self.label_cells(declaration, cell, missing)
        node, shape = latents.merged(known, latent, value)
        if boolean and bounds(node) == (0, 1) and latent.space.discrete:
            node = convert(node, bool)
        return self._record(name, Tensor(node, shape), declaration.dims, False)

    def label_cells(self, declaration: Declaration, cell: str, missing: np.ndarray) -> None:
        """Label each missing cell by its position: one label, or for a table "row, column"."""
        axes = []
        for axis, places in enumerate(np.nonzero(np.atleast_1d(missing))):
            labels = (
                self.graph.coords.get(declaration.dims[axis])
                if axis < len(declaration.dims)
                else None
            )
            axes.append(places if labels is None else np.asarray(labels)[places])
        # ArviZ cannot summarise a variable with more coordinates than dimensions.
        self.graph.coords[cell] = (
            axes[0] if len(axes) == 1 else [", ".join(map(str, c)) for c in zip(*axes, strict=True)]
        )

    def _add_distribution(self, declaration: Declaration) -> None:
        name, definition = declaration.name, self.definition(declaration)
        value, known = self.values[name], self.namespace.known.get(name)
        traced, latent, missing = self.traced(declaration), self.graph.by_name.get(name), None
        if known is not None:
            check_shape(declaration, definition.shape, known.shape)
            check_support(traced, definition, known)
        if declaration.kind == "observed" and latent and known is not None:
            limits = choose_space(name, definition, value.shape)[2]
            latents.add_hints(latent, limits, definition.centre)
            batch = value.shape[: len(value.shape) - definition.event_rank]
            missing = np.isnan(known).reshape(*batch, -1).all(-1)
        in_bounds = known is None and latent is not None and latent.limits == (None, None)
        terms = traced(partial(distribution_terms, missing, in_bounds), value)
        if not is_literal(terms.node, 0):
            self.graph.factors.append(Factor(declaration, terms, definition.form))


def fixed_values(name: str, known: np.ndarray, shape: Shape) -> np.ndarray:
    if known.ndim and known.shape != shape:
        raise ModelError(f"`fix` gives {name!r} the shape {known.shape}, but it has {shape}.")
    return np.broadcast_to(known, shape)
