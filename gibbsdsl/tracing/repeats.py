"""One jaxpr for all the copies of a function that a loop has made."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import jax
import numpy as np

from gibbsdsl.ir.nodes import Tensor

_DEPTH, _MOST_ITEMS = 8, 64
_PLAIN_OBJECTS = ("numpyro.distributions.", "gibbsdsl.families.", "gibbsdsl.model.domains")
"""The instances of classes in these modules are nothing but their attributes."""
Staged = tuple[Any, Any]


def stage(function: Callable[..., Any], inputs: Sequence[Tensor]) -> Staged:
    """The jaxpr of `function`, and the tree of its results' shapes."""
    examples = (jax.ShapeDtypeStruct(shape, node.dtype) for node, shape in inputs)
    return jax.make_jaxpr(function, return_shape=True)(*examples)


class Repeats:
    """It lasts for one trace of a model, during which no global or enclosing variable changes."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, tuple[Any, list[Staged]]] = {}

    def jaxpr(self, function: Callable[..., Any], inputs: Sequence[Tensor], *parts: Any) -> Staged:
        """As `stage`, for a function that `parts` determine."""
        types = tuple((shape, node.dtype) for node, shape in inputs)
        # `parts` are kept, so that no other object takes the address of one.
        _, earlier = self._seen.setdefault((types, *map(_likeness, parts)), (parts, []))
        if len(earlier) < 2:
            earlier.append(stage(function, inputs))
            return earlier[-1]
        # A function that draws its own constants differs from its copy, and is not shared.
        if earlier[0] is not earlier[1] and not _same(earlier[0][0], earlier[1][0]):
            return stage(function, inputs)
        earlier[1] = earlier[0]
        return earlier[0]


def _same(first: Any, second: Any) -> bool:
    return str(first) == str(second) and all(map(np.array_equal, first.consts, second.consts))


def _likeness(value: Any, depth: int = _DEPTH) -> Hashable:
    """Equal for values that are sure to behave alike. At worst it is an address."""
    kind: Any = type(value)
    if kind in (int, float, bool, str, range):
        return kind, repr(value)
    if kind is np.ndarray and value.size <= _MOST_ITEMS:
        return value.dtype, value.shape, value.tobytes()
    parts = _parts(value) if depth else None
    if parts is None or len(parts) > _MOST_ITEMS:
        return id(value)
    code = (id(value.__code__), id(value.__globals__)) if kind is FunctionType else ()
    return kind, *code, *(_likeness(part, depth - 1) for part in parts)


def _parts(value: Any) -> Sequence[Any] | None:
    kind = type(value)
    if kind in (tuple, list):
        return value
    if kind is dict:
        return [*value, *value.values()] if len(value) <= _MOST_ITEMS else None
    if kind is FunctionType:
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
    if kind is CellType:
        with suppress(ValueError):
            return [value.cell_contents]
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind is partial:
        return value.func, *value.args, value.keywords
    if str(kind.__module__).startswith(_PLAIN_OBJECTS) and hasattr(value, "__dict__"):
        return _parts(vars(value))
    return None
