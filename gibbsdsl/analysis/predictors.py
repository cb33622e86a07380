"""Terms as elementwise functions of linear predictors: known sparse matrices times a block.

A block's values are taken as one vector x. Regressions, random effects, state-space paths and
spatial fields all have this form, which gives their gradient and sparse Hessian in closed form.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gibbsdsl.ir.build import add_all, apply, as_index, call, positions, read
from gibbsdsl.ir.nodes import (
    Call,
    Data,
    Input,
    Map,
    Node,
    Read,
    Shape,
    Sum,
    Where,
    placeholder,
    walk,
)
from gibbsdsl.ir.tables import flatten, grid

_MOST_PREDICTORS = 12
_LONGEST_SUM = 6
_DEEPEST = 64
_MOST_ENTRIES = 30_000_000


class NotLinear(Exception):
    """The block reaches a term in some other way than through a few linear predictors."""


@dataclass(frozen=True, eq=False)
class Predictor:
    node: Node
    matrix: sparse.csr_array
    """The derivative of each element of `node`, in row-major order, by x."""
    stand_in: Input


def spread(matrix: sparse.csr_array, shape: Shape, full: Shape) -> sparse.csr_array:
    """The rows of `matrix`, one for each position of `shape`, broadcast to `full`."""
    if math.prod(shape) == math.prod(full):
        return matrix
    return _rows(matrix, np.broadcast_to(flatten(grid(shape), shape), full))


def _rows(matrix: sparse.csr_array, table: np.ndarray) -> sparse.csr_array:
    if np.diff(matrix.indptr)[table].sum() > _MOST_ENTRIES:
        raise NotLinear
    return matrix[table.ravel()]


class Linear:
    def __init__(self, leaves: Sequence[Input]) -> None:
        self.leaves, self.size = tuple(leaves), sum(leaf.size for leaf in leaves)
        self.predictors: dict[Node, Predictor] = {}
        """By the input that stands in for each."""
        self._by_node: dict[Node, Predictor] = {}
        self._lifted: dict[tuple[Node, tuple[Node, ...]], Node] = {}
        self._matrices: dict[Node, sparse.csr_array | None] = {}
        start = 0
        for leaf in leaves:
            self._matrices[leaf] = sparse.eye_array(leaf.size, self.size, k=start, format="csr")
            start += leaf.size

    def lift(self, term: Node) -> Node:
        """`term` as an elementwise function of stand-ins for predictors."""
        lifted = self._lift(term, tuple(positions(term.shape)), _DEEPEST)
        if len(self.read_by(lifted)) > _MOST_PREDICTORS:
            raise NotLinear
        return lifted

    def read_by(self, node: Node) -> list[Predictor]:
        return [own for stand_in, own in self.predictors.items() if stand_in in node.inputs]

    def _lift(self, node: Node, index: tuple[Node, ...], depth: int) -> Node:
        if not node.reads(self.leaves):
            return read(node, index)
        if not depth:
            raise NotLinear
        if (node, index) not in self._lifted:
            self._lifted[node, index] = self._opened(node, index, depth - 1)
        return self._lifted[node, index]

    def _opened(self, node: Node, index: tuple[Node, ...], depth: int) -> Node:
        if isinstance(node, Read):
            if not all(isinstance(part, Data) for part in node.indices):
                raise NotLinear
            inner = tuple(as_index(read(part, index)) for part in node.indices)
            return self._lift(node.source, inner, depth)
        # Offsets and known factors stay with the function, so that its terms share a predictor.
        joins = not isinstance(node, Map) or sum(a.reads(self.leaves) for a in node.operands) > 1
        if joins and self.matrix(node) is not None:
            return self._predictor(read(node, index))
        if isinstance(node, Map):
            operands = (self._lift(operand, index, depth) for operand in node.operands)
            return apply(node.operation, *operands, parameter=node.parameter)
        if isinstance(node, Call) and not any(node.function.core_shapes) and not node.core_shape:
            return call(node.function, [self._lift(a, index, depth) for a in node.operands])[
                node.result
            ]
        if isinstance(node, Sum) and not node.segments:
            lengths = [node.summand.shape[axis] for axis in node.axes]
            if math.prod(lengths) <= _LONGEST_SUM:
                parts, inner_list = [], [as_index(0)] * node.ndim + list(index)
                for place in np.ndindex(*lengths):
                    for axis, at in zip(node.axes, place, strict=True):
                        inner_list[axis] = as_index(at)
                    parts.append(self._lift(node.summand, tuple(inner_list[-node.ndim :]), depth))
                return add_all(parts)
        raise NotLinear

    def _predictor(self, node: Node) -> Input:
        if node not in self._by_node:
            matrix = self.matrix(node)
            assert matrix is not None
            own = Predictor(node, matrix, placeholder("predictor", node.shape, node.dtype))
            self._by_node[node] = self.predictors[own.stand_in] = own
        return self._by_node[node].stand_in

    def matrix(self, root: Node) -> sparse.csr_array | None:
        """The derivative of `root` by x, if that is a known matrix."""
        skip = Where(lambda node: node in self._matrices or not node.reads(self.leaves))
        for node in walk([root], skip):
            moving = [operand for operand in node.operands if operand.reads(self.leaves)]
            usable = node.dtype.kind == "f" and all(self._matrices[a] is not None for a in moving)
            self._matrices[node] = self._rule(node) if usable else None
        return self._matrices[root]

    def _of(self, node: Node, shape: Shape, factor: np.ndarray | float = 1.0) -> sparse.csr_array:
        matrix = self._matrices.get(node)
        if matrix is None:
            return sparse.csr_array((math.prod(shape), self.size))
        if np.ndim(factor) == 0:
            return spread(matrix, node.shape, shape) * float(factor)
        # Rows are picked by a product, so that the zeros of a known matrix cost nothing.
        weights = np.broadcast_to(factor, shape).ravel().astype(float)
        own = np.broadcast_to(flatten(grid(node.shape), node.shape), shape).ravel()
        used = np.flatnonzero(weights)
        if np.diff(matrix.indptr)[own[used]].sum() > _MOST_ENTRIES:
            raise NotLinear
        return sparse.csr_array((weights[used], (used, own[used])), (len(own), node.size)) @ matrix

    def _rule(self, node: Node) -> sparse.csr_array | None:
        first, last, shape = node.operands[0], node.operands[-1], node.shape
        if isinstance(node, Read | Sum):
            indices = node.operands[1:]
            tables = [index.value for index in indices if isinstance(index, Data)]
            if len(tables) < len(indices):
                return None
            if isinstance(node, Read):
                flat = np.broadcast_to(flatten(tables, first.shape), shape)
                return _rows(self._of(first, first.shape), flat)
            full = np.broadcast_shapes(*(operand.shape for operand in node.operands))
            targets = np.broadcast_to(flatten(tables or grid(shape), shape), full).ravel()
            summands = self._of(first, full).tocoo()
            places = (targets[summands.row], summands.col)
            return sparse.csr_array((summands.data, places), (node.size, self.size))
        operation = node.operation if isinstance(node, Map) else None
        if operation in ("add", "sub"):
            return self._of(first, shape) + self._of(last, shape, 1 if operation == "add" else -1)
        if operation == "neg":
            return self._of(first, shape, -1)
        if operation == "where" and isinstance(first, Data):
            return self._of(node.operands[1], shape, first.value) + self._of(
                last, shape, ~first.value
            )
        if operation == "mul" and isinstance(first, Data):
            return self._of(last, shape, first.value)
        if operation in ("mul", "div") and isinstance(last, Data):
            with np.errstate(divide="ignore"):
                return self._of(first, shape, last.value if operation == "mul" else 1 / last.value)
        return None
