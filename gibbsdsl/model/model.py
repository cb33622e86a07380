"""The `Model`: a namespace of decorated functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.model.declarations import Declaration, Kind, declare
from gibbsdsl.model.picture import factor_graph

Function = Callable[..., Any]
Names = str | Sequence[str] | None


class Model:
    """A set of plain JAX functions that together define a log-density.

    A function's name is the thing that it defines. Its parameters name the variables,
    deterministics or data that it reads. Every decorator returns its function unchanged, and
    also works as a call with `name=` and `inputs=[...]`, which are passed by position.

    >>> import numpyro.distributions as dist
    >>> model = Model("coin")
    >>> model.declare(bias=dist.Beta(1.0, 1.0))
    >>> @model.observed
    ... def heads(bias, tosses):
    ...     return dist.Binomial(tosses, bias)
    >>> list(model)
    ['bias', 'heads']
    """

    def __init__(self, name: str = "model") -> None:
        self.name = name
        self._declarations: dict[str, Declaration] = {}

    def declare(self, /, **variables: Any) -> None:
        """Declare variables by distributions or domains that read nothing."""
        for name, definition in variables.items():
            self.variable(partial(_identity, definition), name=name)

    def variable(
        self,
        function: Function | None = None,
        *,
        name: str | None = None,
        inputs: Names = None,
        dims: Names = None,
    ) -> Any:
        """Declare a latent variable. The function returns its prior, or a domain."""
        return self._add("variable", function, name, inputs, dims=_dims(dims))

    def observed(
        self,
        function: Function | None = None,
        *,
        name: str | None = None,
        inputs: Names = None,
        dims: Names = None,
    ) -> Any:
        """Declare the distribution of the data of this name. Missing cells become latent."""
        return self._add("observed", function, name, inputs, dims=_dims(dims))

    def logdensity(
        self, function: Function | None = None, *, name: str | None = None, inputs: Names = None
    ) -> Any:
        """Add unnormalized terms: a scalar, an array or a tuple of arrays, all summed."""
        return self._add("logdensity", function, name, inputs)

    def deterministic(
        self,
        function: Function | None = None,
        *,
        name: str | None = None,
        inputs: Names = None,
        dims: Names = None,
        record: bool = True,
    ) -> Any:
        """Declare a derived value, recorded unless `record=False` or it reads only data."""
        return self._add("deterministic", function, name, inputs, dims=_dims(dims), record=record)

    def conditional(
        self, *variables: Any, name: str | None = None, inputs: Names = None, joint: bool = False
    ) -> Any:
        """Give the full conditional of a variable or a block.

        The function returns a distribution or, if it takes `key`, a draw (a dict for a block).
        If it reads its own variable, it describes each element given all the others and is
        applied colour by colour; `joint=True` says that it moves the whole block itself.
        """
        targets, function = _targets("conditional", variables)
        return self._add("conditional", function, name, inputs, targets=targets, joint=joint)

    def proposal(
        self,
        *variables: Any,
        name: str | None = None,
        inputs: Names = None,
        symmetric: bool = False,
    ) -> Any:
        """Give a Metropolis-Hastings proposal for a variable or a block.

        The function returns a distribution or, if it takes `key`, the candidate and
        log q(current | candidate) - log q(candidate | current). With `symmetric=True` it returns
        the candidate alone.
        """
        targets, function = _targets("proposal", variables)
        return self._add("proposal", function, name, inputs, targets=targets, symmetric=symmetric)

    def _add(
        self, kind: Kind, function: Function | None, name: str | None, inputs: Names, **options: Any
    ) -> Any:
        def register(function: Function) -> Function:
            own = name
            if (
                own is None
                and kind == "conditional"
                and getattr(function, "__name__", "") == "<lambda>"
            ):
                own = "_".join(options["targets"]) + "_conditional"
            declaration = declare(kind, function, own, inputs, **options)
            if declaration.name in declaration.targets:
                raise ModelError(
                    f"The {kind} of {declaration.name!r} has the variable's own name, and would "
                    f"replace it. Call it something else, such as {declaration.name}_{kind}."
                )
            self._declarations[declaration.name] = declaration
            return function

        return register if function is None else register(function)

    def __getitem__(self, name: str) -> Declaration:
        if name not in self:
            raise KeyError(f"The model declares no {name!r}.{suggestion(name, self)}")
        return self._declarations[name]

    def __delitem__(self, name: str) -> None:
        del self._declarations[self[name].name]

    def __contains__(self, name: object) -> bool:
        return name in self._declarations

    def __iter__(self) -> Iterator[str]:
        return iter(self._declarations)

    def declared(self, *kinds: Kind) -> list[Declaration]:
        """The declarations of these kinds, or all of them, in order."""
        return [d for d in self._declarations.values() if not kinds or d.kind in kinds]

    def bound(self, data: Any, new_rows: bool = False) -> tuple[Model, Any]:
        """The model and data to trace. A model that carries its own data overrides this."""
        return self, data

    def __repr__(self) -> str:
        lines = (f"  {d.kind} {d.name}({', '.join(d.inputs)})" for d in self.declared())
        return "\n".join([f"Model {self.name!r}", *lines])

    def _repr_svg_(self) -> str:
        """The factor graph, which a notebook shows."""
        return factor_graph(self.name, self.declared())

    def _repr_html_(self) -> str:
        return f'<div style="overflow-x:auto">{self._repr_svg_()}</div>'


def checked(model: Any) -> Model:
    if not isinstance(model, Model):
        raise ModelError(f"Expected a gd.Model, but got {type(model).__name__}.")
    return model


def _identity(value: Any) -> Any:
    return value


def _dims(dims: Names) -> tuple[str, ...]:
    names = (dims,) if isinstance(dims, str) else tuple(dims or ())
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ModelError(f"`dims` must be distinct names, one for each axis, but got {dims!r}.")
    return names


def _targets(kind: str, given: tuple[Any, ...]) -> tuple[tuple[str, ...], Function | None]:
    names = tuple(item for item in given if isinstance(item, str))
    functions = [item for item in given if not isinstance(item, str)]
    if not names or len(functions) > 1 or len(set(names)) < len(names):
        raise ModelError(f'model.{kind} needs its variables\' names, as in @model.{kind}("x").')
    return names, functions[0] if functions else None
