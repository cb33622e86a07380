"""The dense evaluator: the value of any node, as JAX arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.ir.gather import gather
from gibbsdsl.ir.nodes import Call, Data, Function, Map, Node, Read, Sum, Tensor, Where, walk
from gibbsdsl.ir.operations import OPERATIONS
from gibbsdsl.ir.sums import add_up


class Scope:
    """Values for inputs, and for every node that has been evaluated from them."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        self._values = dict(values)

    def bind(self, values: Mapping[Any, Any]) -> Scope:
        """A scope with values for more inputs, which nothing evaluated so far may have read."""
        return Scope(self._values | dict(values))

    def prepare(self, roots: Iterable[Node], unknown: Iterable[Node]) -> None:
        """Evaluate now whatever `roots` need that does not read the inputs `unknown`."""
        unknown = frozenset(unknown)
        for node in walk(roots, Where(lambda node: not node.reads(unknown))):
            for operand in node.operands:
                if operand.inputs and not operand.reads(unknown):
                    self(operand)

    def __call__(self, root: Node) -> Array:
        if isinstance(root, Data):
            return _constant(root)
        for node in walk([root], self._values):
            if not isinstance(node, Data):
                self._values[node] = self._evaluate(node)
        return self._values[root]

    def tensor(self, tensor: Tensor) -> Array:
        return _broadcast(self(tensor.node), tensor.shape)

    def _evaluate(self, node: Node) -> Array:
        if isinstance(node, Read):
            return gather(node, self)
        if isinstance(node, Map):
            extra = () if node.parameter is None else (node.parameter,)
            return OPERATIONS[node.operation].jax(*map(self, node.operands), *extra)
        if isinstance(node, Sum):
            return add_up(node, self)
        if isinstance(node, Call):
            key = (node.function, node.operands)
            if key not in self._values:
                self._values[key] = call_batched(node.function, list(map(self, node.operands)))
            return self._values[key][node.result]
        raise KeyError(f"no value is bound for {getattr(node, 'name', node)}")


def _constant(node: Data) -> Array:
    """Literals are written into the program. Anything else becomes one of its arguments."""
    if node.size == 1 and not node.given:
        return jnp.full(node.shape, node.value.reshape(()), node.dtype)
    if "array" not in node.notes:
        with jax.core.eval_context():
            node.notes["array"] = jax.device_put(node.value)
    return node.notes["array"]


def _broadcast(array: Any, shape: Sequence[int]) -> Array:
    extra = max(array.ndim - len(shape), 0)
    return jnp.broadcast_to(array.reshape(array.shape[extra:]), shape)


def call_batched(function: Function, operands: Sequence[Any]) -> list[Array]:
    """Run an opaque function over the leading axes of its operands."""
    cores = function.core_shapes
    batches = [a.shape[: max(a.ndim - len(c), 0)] for a, c in zip(operands, cores, strict=True)]
    batch = np.broadcast_shapes(*batches)
    count = math.prod(batch)
    shared = [math.prod(own) == 1 for own in batches]
    arguments = [
        _broadcast(array, core) if once else _broadcast(array, batch + core).reshape(count, *core)
        for array, core, once in zip(operands, cores, shared, strict=True)
    ]
    run = function.run
    if count != 1:
        run = jax.vmap(run, [None if once else 0 for once in shared])
    results = zip(run(*arguments), function.results, strict=True)
    return [jnp.reshape(result, batch + core) for result, (core, _) in results]
