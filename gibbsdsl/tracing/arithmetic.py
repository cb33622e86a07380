"""The rules for elementwise primitives, reductions and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import apply, convert, reshape, shift_axes, total
from gibbsdsl.ir.nodes import Data, Node, Shape, Tensor
from gibbsdsl.ir.operations import OPERATIONS
from gibbsdsl.tracing.rearranging import place


def elementwise(name: str, params: Any, operands: list[Node], dtype: np.dtype) -> list[Node] | None:
    if any(operand.dtype.kind not in "biuf" for operand in operands) or dtype.kind not in "biuf":
        return None
    if name == "convert_element_type":
        return [convert(operands[0], dtype)]
    if name in ("square", "integer_pow"):
        return [apply("integer_pow", operands[0], parameter=params.get("y", 2))]
    if name == "clamp":
        return [apply("min", apply("max", operands[1], operands[0]), operands[2])]
    if name == "select_n":
        which, node, *others = operands
        for case, other in enumerate(others, 1):
            node = apply(
                "where", which if which.dtype == bool else apply("eq", which, case), other, node
            )
        return [node]
    if name in ("pow", "mul"):
        operands = [convert(operand, dtype) for operand in operands]
    if name == "not" and dtype.kind == "i" and bounds(operands[0]) == (0, 1):
        raise ModelError(
            "`~` on the integers 0 and 1 gives -1 and -2, which are both true. Write `x == 0`."
        )
    name = "add" if name == "add_any" else name
    return [apply(name, *operands)] if name in OPERATIONS else None


def _drop(node: Node, shape: Shape, axes: Sequence[int]) -> Node:
    """The sum of `node` over `axes`, without them."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    summed = total(node, shape, [axis - len(shape) for axis in axes])
    places = [kept.index(axis) if axis in kept else None for axis in range(len(shape))]
    return place(Tensor(summed, shape), places, len(kept))


def _reduce_sum(inputs: Sequence[Tensor], params: Any, _: list[Shape]) -> list[Node]:
    return [_drop(*inputs[0], params["axes"])]


def _reduce_truth(
    every: bool, inputs: Sequence[Tensor], params: Any, shapes: list[Shape]
) -> list[Node] | None:
    """`all` and `any` as counts, so that a guard on all elements splits into one on each."""
    node, shape = inputs[0]
    if node.dtype != bool:
        return None
    if all(shape[axis] == 1 for axis in params["axes"]):
        return [reshape(node, shape, shapes[0])]
    count = _drop(convert(apply("not", node) if every else node, np.int32), shape, params["axes"])
    none = apply("eq", count, 0)
    return [none if every else apply("not", none)]


def _dot(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node] | None:
    dtype = params["preferred_element_type"] or inputs[0].node.dtype
    if np.dtype(dtype) == bool or all(isinstance(x.node, Data) for x in inputs):
        return None
    contracted, batched = params["dimension_numbers"]
    rank = len(shapes[0])
    shape = shapes[0] + tuple(inputs[0].shape[axis] for axis in contracted[0])
    free = iter(range(len(batched[0]), rank))
    factors = []
    for x, summed, shared in zip(inputs, contracted, batched, strict=True):
        fixed = {a: i for i, a in enumerate(shared)} | {a: rank + i for i, a in enumerate(summed)}
        places = [fixed[axis] if axis in fixed else next(free) for axis in range(len(x.shape))]
        factors.append(convert(place(x, places, len(shape)), dtype))
    summed = total(apply("mul", *factors), shape, range(rank - len(shape), 0))
    return [shift_axes(summed, rank - len(shape))]


REDUCTIONS: dict[str, Callable[..., list[Node] | None]] = {
    "reduce_sum": _reduce_sum,
    "reduce_and": partial(_reduce_truth, True),
    "reduce_or": partial(_reduce_truth, False),
    "dot_general": _dot,
}
