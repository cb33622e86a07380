"""A model traced forwards: each name as a tensor of what it reads, and of `KEY` if it is drawn."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.errors import ModelError
from gibbsdsl.families.density import requirements
from gibbsdsl.families.table import family_of
from gibbsdsl.ir.build import apply, convert, substitute
from gibbsdsl.ir.nodes import Node, Shape, Tensor, data, placeholder
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.model.model import Model
from gibbsdsl.random.source import Source, as_key
from gibbsdsl.tracing.builder import Builder, fixed_values
from gibbsdsl.tracing.definitions import as_distribution
from gibbsdsl.tracing.densities import check_shape, check_support
from gibbsdsl.tracing.functions import Traced
from gibbsdsl.tracing.latents import filled, value_dtype
from gibbsdsl.tracing.namespace import Namespace, as_argument
from gibbsdsl.tracing.samplers import draw_parameters


def ancestors(model: Model, names: Iterable[str], through: Callable[[str], bool]) -> set[str]:
    """`names`, and whatever is read by those of them, and of their inputs, that are `through`."""
    found, stack = set(), list(names)
    while stack:
        if (name := stack.pop()) not in found:
            found.add(name)
            stack += model[name].inputs if name in model and through(name) else ()
    return found


def refuse_ignored_terms(model: Model, drawn: Collection[str], advice: str) -> None:
    """A draw from a name's own distribution is wrong if a log-density also reads the name."""
    for term in model.declared("logdensity"):
        read = ancestors(model, term.inputs, lambda name: model[name].kind == "deterministic")
        for name in sorted(read.intersection(drawn)):
            raise ModelError(
                f"Drawing {name!r} from its own distribution would ignore {term}, which reads "
                f"it. {advice}"
            )


def parameter_arrays(result: Any) -> list[Any]:
    """Every array in the distribution that a function returned."""
    unwrapped = as_distribution(result)
    leaves = jax.tree.leaves((unwrapped.base, unwrapped.mask))
    return [leaf for leaf in leaves if isinstance(leaf, Array)]


def _is_valid(result: Any) -> Array:
    unwrapped = as_distribution(result)
    needs = (need.holds | ~unwrapped.mask for need in requirements(unwrapped.base) if need.cheap)
    return reduce(jnp.logical_and, map(jnp.all, needs), jnp.asarray(True))


def _draw(stream: int, shape: Shape, dtype: Any, result: Any, key: Array) -> Array:
    unwrapped = as_distribution(result)._replace(shape=shape)
    source, family = Source(jax.random.key_data(key))[stream], family_of(unwrapped.base)
    if family and (draw := family.draw):
        value = draw.space.decode(
            draw.run(source, unwrapped.batch, *draw_parameters(unwrapped, draw))
        )
    else:
        try:
            value = unwrapped.base.expand(unwrapped.batch).sample(as_key(source.key_words()))
        except NotImplementedError as error:
            raise ModelError(
                f"{type(unwrapped.base).__name__} has no `sample` method to draw with."
            ) from error
    return value.reshape(shape).astype(dtype)


def completed(known: np.ndarray, free: Tensor) -> Tensor:
    """`known`, with `free` in its missing cells."""
    rest = convert(data(filled(known), given=True), free.node.dtype)
    return Tensor(apply("where", data(np.isnan(known)), free.node, rest), known.shape)


def missing_by_event(known: np.ndarray, event_rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Which events have a missing cell, and which have some present cell as well."""
    missing, axes = np.isnan(known), tuple(range(-event_rank, 0))
    return missing.any(axes), missing.any(axes) & ~missing.all(axes)


class Forward(Builder):
    """Traces only the names that are asked for. Itself, it draws all that is not fixed."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace, None)
        self.validity: dict[str, Node] = {}
        """For each drawn name, whether its distribution's parameters are allowed."""
        self._draws: dict[str, Tensor] = {}
        self._stand_ins: dict[Node, str] = {}
        self._streams = {name: i for i, name in enumerate(self.model)}

    def traced(self, declaration: Declaration) -> Traced:
        self.namespace.check_inputs(declaration)
        return super().traced(declaration)

    def draw(self, name: str) -> Tensor:
        """A draw of a variable or an observed variable, given what its function reads."""
        if name not in self._draws:
            declaration = self.model[name]
            traced, definition = self.traced(declaration), self.definition(declaration)
            if definition.form in ("domain", "ImproperUniform"):
                raise ModelError(
                    f"Nothing can be drawn for {declaration}, which has only a domain. Give it a "
                    "distribution, or a value with `fix`."
                )
            traced(parameter_arrays)  # A draw is opaque, so its indices are checked here.
            self.validity[name] = traced(_is_valid).node
            shape, dtype = self._shape(declaration), value_dtype(definition)
            self._draws[name] = traced(
                partial(_draw, self._streams[name], shape, dtype), draws=True
            )
            self.graph.dims[name] = declaration.dims
        return self._draws[name]

    def result(self, name: str) -> Tensor:
        """What is reported for a name. For an observed variable that is a draw, not its data."""
        if self.model[name].kind == "observed":
            return self.draw(name)
        self.value(name)
        return self.graph.values[name]

    def resolved(self, node: Node) -> Node:
        """`node`, with the draw of each observed variable in the place of its stand-in."""
        for _ in self._stand_ins:
            done: dict[Node, Node] = {}
            for leaf in node.inputs.intersection(self._stand_ins):
                if (drawn := self.draw(self._stand_ins[leaf]).node).dtype == leaf.dtype:
                    done[leaf] = drawn
            node = substitute(node, done, partial(Node.reads, inputs=list(done)))
        for name in sorted(self._stand_ins[n] for n in node.inputs if n in self._stand_ins):
            raise ModelError(
                f"The distribution of {name!r} depends on the values of {name!r} itself, so it "
                "cannot be drawn in order. Pass the values that are read under another name."
            )
        return node

    def _shape(self, declaration: Declaration) -> Shape:
        definition, known = self.definition(declaration), self.namespace.known.get(declaration.name)
        if declaration.kind == "observed" and known is not None:
            check_shape(declaration, definition.shape, known.shape)
            return known.shape
        return self.dimensions.expand(
            declaration, definition.shape, definition.event_rank, self._seek
        )

    def _is_circular(self, name: str) -> bool:
        declaration = self.model[name]
        return declaration.kind == "observed" and name in ancestors(
            self.model, declaration.inputs, lambda _: True
        )

    def _needs(self, name: str) -> list[str]:
        if self._is_circular(name):
            return []
        inputs = self.model[name].inputs
        return [read for read in inputs if self.namespace.defines(read) and read not in self.values]

    def _make(self, declaration: Declaration) -> Any:
        name, known = declaration.name, self.namespace.known.get(declaration.name)
        if declaration.kind == "deterministic":
            return self._deterministic(declaration)
        if self._is_circular(name):
            return self._stand_in(declaration, known)
        if declaration.kind == "observed" or known is None:
            return self._record(name, self.draw(name), declaration.dims)
        known = fixed_values(name, known, self._shape(declaration))
        check_support(self.traced(declaration), self.definition(declaration), known)
        return self._record(name, self._with_draws(declaration, known), declaration.dims)

    def _stand_in(self, declaration: Declaration, known: np.ndarray | None) -> Tensor:
        """An observed variable for the functions that it reads, which may want only its shape."""
        name = declaration.name
        if known is None:
            raise ModelError(
                f"The data has no {name!r}, which is read on the way to its own distribution. "
                "Pass it, with NaN in every cell if only its shape is read."
            )
        present = known[~np.isnan(known)]
        whole = known.dtype.kind != "f" or (0 < present.size < known.size and not any(present % 1))
        leaf = placeholder(name, known.shape, jnp.result_type(int if whole else float))
        self._stand_ins[leaf] = name
        return Tensor(leaf, known.shape)

    def _with_draws(self, declaration: Declaration, known: np.ndarray) -> Tensor:
        """`known`, with a draw in each missing cell."""
        definition = self.definition(declaration)
        missing, split = missing_by_event(known, definition.event_rank)
        if split.any():
            raise ModelError(
                f"Only part of one event of {declaration.name!r} is known, and the rest cannot be "
                "drawn apart from it. Give all of it, or none."
            )
        if missing.any():
            return completed(known, self.draw(declaration.name))
        return as_argument(known.astype(value_dtype(definition)))
