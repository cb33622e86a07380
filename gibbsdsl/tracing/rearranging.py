"""Primitives that only move elements about, as index substitution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gibbsdsl.ir.build import Index, apply, as_index, move_axes, read, reshape
from gibbsdsl.ir.nodes import Data, Node, Read, Shape, Tensor, data
from gibbsdsl.ir.stacking import stack_alike
from gibbsdsl.ir.tables import along, grid

Rule = Callable[[Sequence[Tensor], Any, list[Shape]], list[Node] | None]
_MOST_PARTS = 32


def _remap(x: Tensor, tables: Sequence[np.ndarray]) -> Node:
    """`x` with each axis read at the positions of its own table."""
    return read(x.node, [along(table, axis) for axis, table in enumerate(tables, -len(tables))])


def _pick(x: Tensor, axis: int, table: np.ndarray) -> Node:
    return _remap(x, [table if a == axis else np.arange(n) for a, n in enumerate(x.shape)])


def place(x: Tensor, destinations: Sequence[int | None], rank: int) -> Node:
    """`x` with its axes at these places among `rank`. An axis of length one may go nowhere."""
    moves = enumerate(destinations, -len(x.shape))
    return move_axes(x.node, {axis: to - rank for axis, to in moves if to is not None})


def _inside(table: np.ndarray, count: int) -> np.ndarray:
    """`table` with its unused entries brought into range.

    They wrap by a multiple of 12, so that a shifted read of a lattice stays on its sublattice.
    """
    usable = (table >= 0) & (table < count)
    return np.where(usable, table, table % (count - count % 12 or count))


def _slice(inputs: Sequence[Tensor], params: Any, _: list[Shape]) -> list[Node]:
    strides = params["strides"] or [1] * len(inputs[0].shape)
    ranges = zip(params["start_indices"], params["limit_indices"], strides, strict=True)
    return [_remap(inputs[0], [np.arange(*limits) for limits in ranges])]


def _rev(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node]:
    steps = [-1 if axis in params["dimensions"] else 1 for axis in range(len(shapes[0]))]
    return [_remap(inputs[0], [np.arange(n)[::s] for n, s in zip(shapes[0], steps, strict=True)])]


def _tile(inputs: Sequence[Tensor], _: Any, shapes: list[Shape]) -> list[Node]:
    lengths = zip(shapes[0], inputs[0].shape, strict=True)
    return [_remap(inputs[0], [np.arange(n) % max(own, 1) for n, own in lengths])]


def _split(inputs: Sequence[Tensor], params: Any, _: list[Shape]) -> list[Node]:
    edges = np.cumsum([0, *params["sizes"]])
    pieces = pairwise(edges)
    return [_pick(inputs[0], params["axis"], np.arange(*piece)) for piece in pieces]


def _unstack(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node]:
    axis, rest = params["axis"], grid(shapes[0])
    return [read(inputs[0].node, [*rest[:axis], i, *rest[axis:]]) for i in range(len(shapes))]


def _reshape(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node] | None:
    if params.get("dimensions") is not None and "new_sizes" in params:
        return None
    node, shape = inputs[0]
    if isinstance(node, Data) and node.shape == shape:
        return [data(node.value.reshape(shapes[0]), given=node.given)]
    return [reshape(node, shape, shapes[0])]


def _pad(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node]:
    x, filler = inputs
    if 0 in x.shape:
        return [filler.node]
    tables, masks = [], []
    axes = zip(params["padding_config"], x.shape, shapes[0], strict=True)
    for axis, ((before, _, gap), own, n) in enumerate(axes, -len(x.shape)):
        position, between = np.divmod(np.arange(n) - before, gap + 1)
        tables.append(_inside(position, own))
        masks.append(along((between == 0) & (position >= 0) & (position < own), axis))
    node = _remap(x, tables)
    for mask in masks:
        node = apply("where", data(mask), node, filler.node)
    return [node]


def concatenate(parts: Sequence[Tensor], axis: int, shape: Shape) -> Node | None:
    parts = [part for part in parts if part.shape[axis]]
    values = [part.node for part in parts if isinstance(part.node, Data)]
    if len(values) == len(parts):
        arrays = [np.broadcast_to(v.value, p.shape) for v, p in zip(values, parts, strict=True)]
        return data(np.concatenate(arrays, axis), given=any(value.given for value in values))
    if (joined := _one_read(parts, axis)) is not None:
        return joined
    if len(parts) > _MOST_PARTS:
        stack, *others = stack_alike([part.node for part in parts])
        if others or len({part.shape for part in parts}) > 1:
            return None
        member, within = np.divmod(np.arange(shape[axis]), parts[0].shape[axis])
        index = [
            along(within, a - len(shape)) if a == axis else own for a, own in enumerate(grid(shape))
        ]
        return read(
            stack.node,
            [along(member, axis - len(shape)), *index[len(shape) - parts[0].node.ndim :]],
        )
    node, start = None, 0
    for part in parts:
        position = np.arange(shape[axis]) - start
        piece = _pick(part, axis, _inside(position, part.shape[axis]))
        reached = data(along(position >= 0, axis - len(shape)))
        node = piece if node is None else apply("where", reached, piece, node)
        start += part.shape[axis]
    return node


def _one_read(parts: Sequence[Tensor], axis: int) -> Node | None:
    """The concatenation as a single read, if all its parts read one source by tables, as a roll."""
    sources = {p.node.source if isinstance(p.node, Read) else p.node for p in parts}
    if len(sources) > 1:
        return None
    (source,), rank = sources, len(parts[0].shape)
    own = [as_index(table) for table in grid(source.shape)]
    indices: list[Index] = []
    for column in zip(
        *(p.node.indices if isinstance(p.node, Read) else own for p in parts), strict=True
    ):
        tables = [index.value for index in column if isinstance(index, Data)]
        if len(tables) < len(parts):
            return None
        common = np.broadcast_shapes(*(_across(table.shape, axis, rank) for table in tables))
        pieces = [
            np.broadcast_to(table, (*common[:axis], part.shape[axis], *common[axis + 1 :]))
            for table, part in zip(tables, parts, strict=True)
        ]
        indices.append(np.concatenate(pieces, axis))
    return read(source, indices)


def _across(shape: Shape, axis: int, rank: int) -> Shape:
    """`shape` at full rank, with length one along `axis`."""
    full = (1,) * (rank - len(shape)) + shape
    return (*full[:axis], 1, *full[axis + 1 :])


def _concatenate(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node] | None:
    node = concatenate(inputs, params["dimension"], shapes[0])
    return None if node is None else [node]


def _stack(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node] | None:
    axis = params["axis"]
    shape = (*shapes[0][:axis], 1, *shapes[0][axis + 1 :])
    parts = [Tensor(reshape(*part, shape), shape) for part in inputs]
    return _concatenate(parts, {"dimension": axis}, shapes)


REARRANGEMENTS: dict[str, Rule] = {
    "slice": _slice,
    "rev": _rev,
    "tile": _tile,
    "split": _split,
    "unstack": _unstack,
    "reshape": _reshape,
    "squeeze": _reshape,
    "pad": _pad,
    "concatenate": _concatenate,
    "stack": _stack,
    "transpose": lambda xs, p, s: [place(xs[0], np.argsort(p["permutation"]).tolist(), len(s[0]))],
    "broadcast_in_dim": lambda xs, p, s: [place(xs[0], p["broadcast_dimensions"], len(s[0]))],
}
