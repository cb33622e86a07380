"""Tracing one Python function on nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.nodes import Data, Tensor
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.random.source import as_key
from gibbsdsl.tracing.graph import KEY, IndexUse
from gibbsdsl.tracing.jaxprs import Reader
from gibbsdsl.tracing.opaque import opaque
from gibbsdsl.tracing.repeats import Repeats, stage


def trace_own(
    function: Callable[..., Any], *inputs: Tensor, repeats: Repeats | None = None
) -> Tensor:
    """The result of one of the library's own functions."""
    jaxpr, _ = (repeats or Repeats()).jaxpr(function, inputs, function)
    return Reader("the library", checking=False).read(jaxpr, inputs)[0]


class Traced:
    """A user's function with its arguments, which are tensors or plain Python values.

    Data is first traced abstractly, so that NumPy folds it without compiling anything and every
    index in it is checked. A function that needs the values (`y[mask]`, an `if`) gets them.
    """

    def __init__(
        self,
        origin: Declaration,
        arguments: Sequence[Any],
        uses: list[IndexUse],
        repeats: Repeats | None = None,
    ) -> None:
        self.origin, self.arguments, self._uses = origin, arguments, uses
        self._repeats = repeats or Repeats()
        self._known = [
            i for i, a in enumerate(arguments) if isinstance(a, Tensor) and isinstance(a.node, Data)
        ]
        self._concrete = False

    def __call__(self, finish: Callable[..., Any], *extra: Tensor, draws: bool = False) -> Any:
        """The tree of tensors that `finish(result, *extra)` returns.

        With `draws`, it also gets a key, and the whole is one opaque call. `finish` is not run
        if an equal one has been, on an equal function.
        """
        try:
            return self._by_need(finish, extra, draws)
        except ModelError as error:
            if repr(self.origin.name) in str(error):
                raise
            raise ModelError(f"In {self.origin}: {error}") from error
        except Exception as error:
            raise ModelError(self._explain(error)) from error

    def _by_need(self, finish: Callable[..., Any], extra: Sequence[Tensor], draws: bool) -> Any:
        if not self._concrete:
            try:
                return self._trace(finish, extra, draws, None)
            except ModelError:
                raise
            except Exception:
                self._concrete = True
            # Indexing that runs at once goes unchecked, so look at each index array by itself.
            for i in self._known:
                if self.arguments[i].node.dtype.kind == "i" and not draws:
                    self._check_indices(finish, extra, set(self._known) - {i})
        return self._trace(finish, extra, draws, self._known)

    def _check_indices(
        self, finish: Callable[..., Any], extra: Sequence[Tensor], concrete: set[int]
    ) -> None:
        try:
            self._trace(finish, extra, False, concrete)
        except ModelError:
            raise
        except Exception:
            return  # The function needs this array's values, so it cannot be looked at alone.

    def _trace(
        self,
        finish: Callable[..., Any],
        extra: Sequence[Tensor],
        draws: bool,
        concrete: Collection[int] | None,
    ) -> Any:
        values = list(self.arguments)
        for i in concrete or ():
            node, shape = values[i]
            values[i] = jax.device_put(np.broadcast_to(node.value, shape))
        abstract = [i for i, value in enumerate(values) if isinstance(value, Tensor)]
        inputs = [*(values[i] for i in abstract), *extra, *([Tensor(KEY, KEY.shape)] * draws)]

        def run(*arrays: Any) -> Any:
            for i, array in zip(abstract, arrays, strict=False):
                values[i] = array
            rest = list(arrays[len(abstract) :])
            if draws:
                rest[-1] = as_key(rest[-1])
            eagerly = contextlib.nullcontext if concrete is None else jax.ensure_compile_time_eval
            with eagerly():
                result = self.origin.call(values, rest[-1] if draws else None)
            return jax.tree.map(jnp.asarray, finish(result, *rest))

        if concrete is None and not draws:
            plain = [Tensor if isinstance(value, Tensor) else value for value in values]
            names = () if self.origin.positional else self.origin.inputs
            jaxpr, shapes = self._repeats.jaxpr(
                run, inputs, self.origin.function, finish, *plain, names
            )
        else:
            jaxpr, shapes = stage(run, inputs)
        if draws:
            results = opaque(jaxpr, inputs, self.origin.name)
        else:
            reader = Reader(str(self.origin), constants_are_data=concrete is not None)
            results = reader.read(jaxpr, inputs)
            self._uses += reader.indexer.uses
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    def _explain(self, error: Exception) -> str:
        shapes = ", ".join(
            f"{name} {argument.shape}"
            for name, argument in zip(self.origin.inputs, self.arguments, strict=True)
            if isinstance(argument, Tensor)
        )
        advice = f" Its inputs have the shapes: {shapes}." if shapes else ""
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            advice = (
                " A latent variable has no value while the model is compiled: use jax.numpy "
                "(also for a table that it indexes), and jnp.where in place of `if` or a boolean "
                "mask."
            )
        summary = str(error).strip().partition("\n")[0].rstrip(".")
        return f"Tracing {self.origin} failed with {type(error).__name__}: {summary}.{advice}"
