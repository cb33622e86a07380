"""Sums of products of factors, arranged so that they are cheap to take.

The factors lie over some rows, of shape `shape`, with the axes `extra` in front for the components
of a vector. Each row is added into its `targets`, in an array of shape `result`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from gibbsdsl.analysis.terms import opened
from gibbsdsl.ir.build import apply, positions, read, total_into
from gibbsdsl.ir.nodes import Data, Map, Node, Read, Shape, data, length, varying_axes
from gibbsdsl.ir.sums import subscripts

_DEEPEST = 24


def product(factors: Sequence[Node]) -> Node:
    """Known factors first, so that they fold, and then the smaller ones."""
    ordered = sorted(factors, key=lambda factor: (bool(factor.inputs), factor.size))
    return reduce(partial(apply, "mul"), ordered)


def worked_out_at(root: Node, position: Sequence[np.ndarray]) -> Node:
    """`root` at some positions, computed for those alone."""

    @cache
    def at(node: Node, depth: int) -> Node:
        source = node.source if isinstance(node, Read) else None
        if isinstance(source, Map) and 2 * source.size > node.size:
            node = opened(node)
        if not isinstance(node, Map) or node.size == 1 or depth == _DEEPEST:
            return read(node, position)
        operands = (at(operand, depth + 1) for operand in node.operands)
        return apply(node.operation, *operands, parameter=node.parameter)

    return at(root, 0)


def constant_and_varying(
    factors: Sequence[Node], targets: Sequence[Node], result: Shape
) -> tuple[list[Node], list[Node]]:
    """What is constant within each sum stays outside it, so that a sum of data is taken once."""
    constants = [_at_targets(factor, targets, result) for factor in factors]
    varying = [f for f, constant in zip(factors, constants, strict=True) if constant is None]
    return [constant for constant in constants if constant is not None], varying


def _at_targets(factor: Node, targets: Sequence[Node], result: Shape) -> Node | None:
    """`factor` for each position of `result`, if it is the same for all that is added there."""
    if factor.size == 1:
        return factor
    if list(targets) == positions(result):
        return factor if set(varying_axes(factor.shape)) <= set(varying_axes(result)) else None
    same = isinstance(factor, Read) and factor.indices == tuple(targets)
    return factor.operands[0] if same and factor.operands[0].shape == result else None


def sum_of_products(
    factors: Sequence[Node], extra: Shape, shape: Shape, targets: Sequence[Node], result: Shape
) -> Node:
    """The sum, of shape `result`, where `targets` say where the extra axes go as well."""
    full = extra + shape
    # Two sides, one for each of two components, make a matrix product.
    last = [f for f in factors if len(extra) > 1 and length(f.shape, -len(full)) > 1]
    sides = [product(side) for side in (last, [f for f in factors if f not in last]) if side]
    known = [side for side in sides if isinstance(side, Data)]
    if len(known) == 2:
        # Their product would be folded whole, before its sum.
        kept = varying_axes(*(target.shape for target in targets))
        axes = [a for a in varying_axes(*(side.shape for side in known)) if a not in kept]
        sums = np.einsum(
            subscripts(known[0].shape, known[1].shape, axes),
            *(side.value.squeeze() for side in known),
            optimize=True,
        )
        both = _without(np.broadcast_shapes(*(side.shape for side in known)), axes)
        sides = [data(sums.reshape(both), given=any(side.given for side in known))]
        full = _without(full, axes)
    return total_into(product(sides), full, targets, result)


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape, -len(shape)))
