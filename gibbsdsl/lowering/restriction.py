"""Restricting the graph to some rows, by index substitution, with candidates in place.

An index here is a table with a last axis for the stage's colours, or a node without one.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.build import (
    apply,
    as_index,
    call,
    move_axes,
    positions,
    read,
    shift_axes,
    substitute,
    total,
)
from gibbsdsl.ir.nodes import (
    Call,
    Data,
    Function,
    Input,
    Map,
    Node,
    Read,
    Sum,
    data,
    length,
    placeholder,
)
from gibbsdsl.ir.tables import along
from gibbsdsl.lowering.layout import Layout
from gibbsdsl.lowering.rows import Rows
from gibbsdsl.lowering.stages import Stage

COLOUR = placeholder("colour", (), np.int32)
"""Which of a stage's colours is being updated."""

Indices = tuple[Node, ...]
Descent = Generator[tuple[Node, Indices], Node, Node]


def this_colour(table: Node | np.ndarray) -> Node:
    """The part of a table that belongs to the current colour. Any other node is returned as is."""
    node = (
        table
        if isinstance(table, Node)
        else data(table)
        if table.dtype == bool
        else as_index(table)
    )
    if not isinstance(node, Data) or not node.ndim:
        return node
    if node.shape[-1] == 1:
        return data(node.value[..., 0], given=node.given)
    by_colour = data(np.ascontiguousarray(np.moveaxis(node.value, -1, 0)), given=node.given)
    return read(by_colour, [COLOUR, *positions(node.shape[:-1])])


def write(stored: Array, values: Array, *sites: Array) -> Array:
    """`stored` with `values` at `sites`. A site out of range is padding, and is dropped."""
    return (
        jnp.asarray(stored)
        .at[sites]
        .set(values, mode="drop", unique_indices=True, wrap_negative_indices=False)
    )


def write_sites(stage: Stage, block: Block) -> list[Node]:
    """Where a stage's values go: its sites, with padding sent past the end."""
    beyond = (
        block.shape[0] + np.arange(stage.size).reshape(*stage.shape, 1)
        if not stage.real.all()
        else 0
    )
    return list(map(this_colour, (np.where(stage.real, stage.sites[0], beyond), *stage.sites[1:])))


class Restriction:
    """The graph as a stage sees it, when each leaf in `candidates` has that value at its sites.

    `layouts` says where each leaf's current value lies, and `totals` holds running sums.
    """

    def __init__(
        self,
        block: Block,
        stage: Stage,
        layouts: Mapping[Node, Layout],
        candidates: Mapping[Node, Input],
    ) -> None:
        self.block, self.stage, self.layouts, self.candidates = block, stage, layouts, candidates
        self.totals: dict[Node, Node] = {}
        self._whole: dict[Node, Node] = {}

    def whole(self, node: Node) -> Node:
        """All of `node`, with every site of the stage at its candidate."""
        for leaf in self.candidates.keys() - self._whole.keys():
            self._whole[leaf] = self._written(leaf)
        self._whole.update(self.totals)
        return substitute(node, self._whole, lambda other: other.reads(self.layouts))

    def _written(self, leaf: Node) -> Node:
        if self.stage.whole:
            return self.candidates[leaf]
        if self.stage.size == 1:
            axes = zip(positions(leaf.shape), map(this_colour, self.stage.sites), strict=False)
            here = reduce(partial(apply, "and"), (apply("eq", axis, site) for axis, site in axes))
            return apply(
                "where",
                here,
                read(self.candidates[leaf], [0, *positions(leaf.shape[self.block.rank :])]),
                self.layouts[leaf].leaf,
            )
        operands = (
            self.layouts[leaf].leaf,
            self.candidates[leaf],
            *write_sites(self.stage, self.block),
        )
        rest = leaf.shape[self.block.rank :]
        cores = (leaf.shape, self.stage.shape + rest, *[self.stage.shape] * self.block.rank)
        function = Function(
            "write", lambda *arrays: [write(*arrays)], "write", cores, ((leaf.shape, leaf.dtype),)
        )
        return call(function, operands)[0]

    def at(self, root: Node, rows: Rows) -> Node:
        """`root` at the positions of `rows`. Graphs run deep, so a stack replaces recursion."""
        done: dict[tuple[Node, Indices], Node] = {}
        key = _trimmed(root, tuple(map(as_index, rows.positions)))
        stack, result = [(key, self._descend(*key, rows))], None
        while stack:
            try:
                key = _trimmed(*stack[-1][1].send(result))  # type: ignore[arg-type]
            except StopIteration as finished:
                result = done[stack.pop()[0]] = finished.value
                continue
            result = done.get(key)
            if result is None:
                stack.append((key, self._descend(*key, rows)))
        assert result is not None
        return result

    def _descend(self, node: Node, index: Indices, rows: Rows) -> Descent:
        moves = node.reads(self.layouts)
        count = math.prod(np.broadcast_shapes(*map(_row_shape, index)))
        if isinstance(node, Data):
            return this_colour(_table(node, index, rows))
        if node in self.layouts:
            return self._leaf(node, index, rows)
        if isinstance(node, Read):
            inner = []
            for part in node.indices:
                found = (
                    _table(part, index, rows)
                    if isinstance(part, Data)
                    else _untabled((yield part, index))
                )
                inner.append(as_index(found))
            return (yield node.source, tuple(inner))
        # What many rows share is worked out once, where that needs no copy of the state.
        shared = self.stage.whole and count > 2 * node.size if moves else count >= node.size
        if isinstance(node, Map) and not shared:
            operands = []
            for operand in node.operands:
                operands.append((yield operand, index))
            return apply(node.operation, *operands, parameter=node.parameter)
        if moves and not shared and node not in self.totals:
            rank = max(len(rows.shape), *(len(_row_shape(part)) for part in index), 0)
            if isinstance(node, Sum) and not node.segments:
                return (yield from _summed(node, index, rank))
            if isinstance(node, Call) and node.size > math.prod(node.core_shape):
                return (yield from _called(node, index, rank))
        return read(self.whole(node) if moves else node, list(map(this_colour, index)))

    def _leaf(self, leaf: Node, index: Indices, rows: Rows) -> Node:
        plain = [as_index(this_colour(part)) for part in index]
        current = self.layouts[leaf].read(plain)
        if leaf not in self.candidates:
            return current
        # The colouring lets a row read one site of the stage: only that one can have moved.
        own: Node = data(True)
        for part, site in zip(index, rows.sites, strict=False):
            if isinstance(part, Data) and _affordable(rows, part.shape, site.shape):
                same = part.value == site
                if not (same & rows.real).any():
                    return current
                match: Node = data(True) if (same | ~rows.real).all() else this_colour(same)
            else:
                match = apply("eq", as_index(this_colour(part)), as_index(this_colour(site)))
            own = apply("and", own, match)
        candidate = read(
            self.candidates[leaf], [*map(this_colour, rows.slots), *plain[self.block.rank :]]
        )
        return apply("where", own, candidate, current)


def _row_shape(index: Node) -> tuple[int, ...]:
    return index.shape[:-1] if isinstance(index, Data) else index.shape


def _trimmed(node: Node, index: Indices) -> tuple[Node, Indices]:
    """`node` with only the indices that it varies with, so that equal reads are made once."""
    padded = ((as_index(0),) * node.ndim + index)[len(index) :]
    return node, tuple(
        as_index(0) if n == 1 else part for part, n in zip(padded, node.shape, strict=True)
    )


def _untabled(index: Node) -> Node:
    """An index that has folded to a known value, given the axis for colours."""
    return shift_axes(index, 1) if isinstance(index, Data) else index


def _affordable(rows: Rows, *shapes: tuple[int, ...]) -> bool:
    """Whether a table of this shape is small enough to make in advance."""
    held = sum(table.size for table in (*rows.positions, *rows.sites))
    return math.prod(np.broadcast_shapes(*shapes)) <= max(2**23, 4 * held)


def _table(node: Data, index: Indices, rows: Rows) -> Node:
    """Known values at `index`: gathered in advance if possible, and else in each sweep."""
    _, index = _trimmed(node, index)
    if all(isinstance(part, Data) for part in index):
        shape = np.broadcast_shapes(*(part.shape for part in index))
        if length(shape, -1) == 1 or math.prod(shape) <= 2 * node.size or _affordable(rows, shape):
            return read(node, index)
    return read(node, list(map(this_colour, index)))


def _fresh(lengths: Sequence[int], rank: int) -> list[Node]:
    """Indices along new axes that go in front of the `rank` axes of the rows."""
    return [
        as_index(along(np.arange(n), axis - rank - 1))
        for axis, n in enumerate(lengths, -len(lengths))
    ]


def _summed(node: Sum, index: Indices, rank: int) -> Descent:
    lengths = tuple(node.summand.shape[axis] for axis in node.axes)
    inner = list(index)
    for axis, fresh in zip(node.axes, _fresh(lengths, rank), strict=True):
        inner[axis] = fresh
    summand = yield node.summand, tuple(inner)
    return total(summand, lengths + (1,) * rank, range(-rank - len(lengths), -rank))


def _called(node: Call, index: Indices, rank: int) -> Descent:
    split = len(index) - len(node.core_shape)
    operands: list[Any] = []
    for operand, core in zip(node.operands, node.function.core_shapes, strict=True):
        found = yield operand, (*index[:split], *_fresh(core, rank))
        to_the_end = {
            axis: axis + rank if axis < -rank else axis - len(core)
            for axis in range(-rank - len(core), 0)
        }
        operands.append(move_axes(found, to_the_end))
    result = call(node.function, operands)[node.result]
    batch = result.shape[: result.ndim - len(node.core_shape)]
    return read(result, [*positions(batch), *map(this_colour, index[split:])])
