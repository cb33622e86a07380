"""Splitting a density into the smallest additive terms that read a block.

A sum splits only where it is used linearly. Guards come apart from the expressions that they
protect, so a term may be NaN where another is -inf: both mean that the state is forbidden.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import apply, convert, is_literal, mapped, move_axes, positions, read, total
from gibbsdsl.ir.nodes import (
    Call,
    Data,
    Map,
    Node,
    Read,
    Shape,
    Sum,
    Tensor,
    Where,
    data,
    length,
    walk,
)


class _Piece(NamedTuple):
    """The sum over `shape` of `weight` times `node`, wherever `mask` holds."""

    node: Node
    shape: Shape
    weight: Node
    mask: Node

    def of(self, node: Node, factor: Node | float = 1) -> _Piece:
        return self._replace(node=node, weight=apply("mul", self.weight, factor))


def split(
    factors: Iterable[Tensor], leaves: Collection[Node], constants: bool = False
) -> list[Node]:
    """Nodes whose elements add up to `factors`, but for `constants` that read none of `leaves`."""
    terms: list[Node] = []
    for node, shape in factors:
        if not (constants or node.reads(leaves)) or 0 in shape:
            continue
        whole = _Piece(node, shape, data(1, node.dtype), data(True))
        waiting, atoms = [whole], []
        # Shared subexpressions can make the paths through a graph outnumber its nodes.
        budget = 100 + 4 * len(walk([node]))
        while waiting and budget:
            piece, budget = waiting.pop(), budget - 1
            if constants or any(
                part.reads(leaves) for part in (piece.node, piece.weight, piece.mask)
            ):
                parts = list(_parts(piece, leaves))
                waiting += reversed(parts)
                atoms += [] if parts else [piece]
        terms += map(_term, [whole] if waiting else atoms)
    return terms


def guard_of(node: Node) -> Node | None:
    """The condition of a term that is 0 where it holds and -inf elsewhere."""
    match mapped(node, "where"):
        case (allowed, zero, forbidden) if is_literal(zero, 0) and is_literal(forbidden, -math.inf):
            return allowed
    return None


def _term(piece: _Piece) -> Node:
    node = apply("where", piece.mask, apply("mul", piece.weight, piece.node), 0)
    shape = np.broadcast_shapes(piece.shape, node.shape)
    copies = math.prod(shape) // node.size
    return node if guard_of(node) else apply("mul", node, copies)


def _parts(piece: _Piece, leaves: Collection[Node]) -> Iterator[_Piece]:
    node = opened(piece.node)
    if not node.reads(leaves):
        return
    if isinstance(node, Sum):
        yield _summands(piece, node)
    elif isinstance(node, Map) and node.operation == "where":
        yield from _branches(piece, node)
    elif isinstance(node, Map):
        name, first, last = node.operation, node.operands[0], node.operands[-1]
        if name in ("add", "sub") and (
            not piece.weight.reads(leaves) or _distributes(piece.weight, node, leaves)
        ):
            yield from (piece.of(first), piece.of(last, 1 if name == "add" else -1))
        elif name == "neg":
            yield piece.of(first, -1)
        elif name == "div" and not last.reads(leaves):
            yield piece._replace(node=first, weight=apply("div", piece.weight, last))
        elif name == "mul":
            for factor, other in ((first, last), (last, first)):
                # A factor that reads the block goes inside a sum: s @ J @ s is a term per pair.
                into_sum = isinstance(opened(other), Sum) and not _aggregates(factor, leaves)
                if other.reads(leaves) and (
                    into_sum
                    or not factor.reads(leaves)
                    or _distributes(factor, opened(other), leaves)
                ):
                    yield piece.of(other, factor)
                    break
        elif (
            name == "convert"
            and isinstance(count := opened(first), Sum)
            and count.dtype.kind == "i"
        ):
            inner = _summands(piece, count)
            yield inner._replace(node=apply("convert", inner.node, parameter=node.dtype))


def _distributes(factor: Node, node: Node, leaves: Collection[Node]) -> bool:
    """Whether s * (t + u) is better as s * t + s * u: the numbers are too small to lose digits."""
    parts = mapped(node, "add", "sub")
    return (
        bool(parts) and all(map(_small, (factor, *parts))) and all(p.reads(leaves) for p in parts)
    )


def _small(node: Node) -> bool:
    return all(abs(end) <= 1e3 for end in bounds(node))


def _aggregates(node: Node, leaves: Collection[Node]) -> bool:
    below = walk([node], Where(lambda other: not other.reads(leaves)))
    return any(isinstance(other, Sum | Call) for other in below)


def opened(node: Node) -> Node:
    """A rearranged or converted operation as that operation on such operands."""
    if (whole := mapped(node, "convert")) and whole[0].dtype.kind == "i" and node.dtype.kind == "f":
        inner = opened(whole[0])
        if (
            isinstance(inner, Map)
            and inner.operation in ("add", "sub", "mul", "neg")
            and _small(inner)
        ):
            return apply(inner.operation, *(convert(part, node.dtype) for part in inner.operands))
    if not isinstance(node, Read) or any(index.inputs for index in node.indices):
        return node
    source = node.source
    if isinstance(source, Map):
        operands = (read(operand, node.indices) for operand in source.operands)
        return apply(source.operation, *operands, parameter=source.parameter)
    if isinstance(source, Sum) and not source.segments and node.size <= source.size:
        lengths = tuple(source.summand.shape[axis] for axis in source.axes)
        shape = lengths + (1,) * node.ndim
        indices = list(node.indices)
        for axis, fresh in zip(source.axes, positions(shape), strict=False):
            indices[axis] = fresh
        return total(read(source.summand, indices), shape, range(-len(shape), -node.ndim))
    return node


def _summands(piece: _Piece, node: Sum) -> _Piece:
    if node.segments:
        if math.prod(piece.shape) != node.size:
            copies = [a for a in range(-len(piece.shape), 0) if length(node.shape, a) == 1]
            weight = total(apply("where", piece.mask, piece.weight, 0), piece.shape, copies)
            piece = piece._replace(weight=weight, mask=data(True))
        shape = np.broadcast_shapes(*(operand.shape for operand in node.operands))
        weight, mask = (read(part, node.segments) for part in (piece.weight, piece.mask))
        return _Piece(node.summand, shape, weight, mask)
    summand, rank = node.summand, len(piece.shape)
    if any(length(piece.shape, axis) != 1 for axis in node.axes):
        summand = move_axes(summand, {a: -rank - 1 - i for i, a in enumerate(node.axes)})
    return piece._replace(node=summand, shape=np.broadcast_shapes(piece.shape, summand.shape))


def _branches(piece: _Piece, node: Map) -> Iterator[_Piece]:
    test, first, second = node.operands
    if is_literal(first, -math.inf):
        test, first, second = apply("not", test), second, first
    if is_literal(second, -math.inf) and not piece.weight.inputs:
        conditions = _conditions(piece, test)
        if len(conditions) > 1 or conditions[0].node is not test or not is_literal(first, 0):
            zero = data(0, node.dtype)
            yield from (
                c._replace(node=apply("where", c.node, zero, -math.inf)) for c in conditions
            )
            yield piece.of(first)
    elif isinstance(test, Data):
        for branch, chosen in ((first, test), (second, apply("not", test))):
            if not is_literal(branch, 0):
                yield piece._replace(node=branch, mask=apply("and", piece.mask, chosen))


def _conditions(piece: _Piece, test: Node) -> list[_Piece]:
    """Conditions that all hold exactly when `test` does: the parts of an `and` or an `all`."""
    inner_test = opened(test)
    if both := mapped(inner_test, "and"):
        return [piece._replace(node=part) for part in both]
    if (negated := mapped(inner_test, "not")) and (either := mapped(opened(negated[0]), "or")):
        return [piece._replace(node=apply("not", part)) for part in either]
    if (sides := mapped(inner_test, "eq")) and is_literal(sides[1], 0):
        count = opened(sides[0])
        if isinstance(count, Sum) and not count.segments:
            inner = _summands(piece, count)
            failures = mapped(opened(inner.node), "convert")
            if failures and failures[0].dtype == bool:
                return [inner._replace(node=apply("not", failures[0]))]
    return [piece._replace(node=test)]
