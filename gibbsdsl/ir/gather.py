"""Evaluation of a `Read`: by slices where its tables allow, and by one gather for the rest."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.nodes import Data, Node, Read, data, varying_axes
from gibbsdsl.ir.platforms import fence
from gibbsdsl.ir.tables import flatten

_MOST_RUNS = 3
_FEW_ROWS, _MANY = 8, 256


def gather(node: Read, value_of: Callable[[Node], Array]) -> Array:
    array = value_of(node.source)
    if node.source.operands and node.source.size < node.size:
        # Or XLA works the source out again for each row, or leaves it transposed in memory.
        array = fence(array.ravel()).reshape(array.shape)
    spans = [varying_axes(index.shape) for index in node.indices]
    used = [axis for span in spans for axis in span]
    joint: list[int] = []
    alone: list[int] = []
    for axis, (index, span) in enumerate(zip(node.indices, spans, strict=True)):
        if isinstance(index, Data) and len(span) <= 1 and all(used.count(a) == 1 for a in span):
            sliced = _sliced(array, axis, index.value.ravel())
        elif not span:
            start = value_of(index).reshape(())
            sliced = lax.dynamic_slice_in_dim(array, start, 1, axis, allow_negative_indices=False)
        else:
            sliced = None
        (joint if sliced is None else alone).append(axis)
        array = array if sliced is None else sliced

    array = array.transpose(joint + alone)
    gathered = varying_axes(*(node.indices[axis].shape for axis in joint))
    if joint:
        array = _gathered(node, joint, array, value_of)
    order = [*gathered, *(a for axis in alone for a in spans[axis])]
    array = array.reshape([node.shape[axis] for axis in order])
    return array.transpose(np.argsort(order)).reshape(node.shape)


def _sliced(array: Array, axis: int, table: np.ndarray) -> Array | None:
    """`array` at the positions `table` along `axis`, if they form a few even runs."""
    pieces: list[tuple[list[int], int]] = []
    while len(table):
        if len(pieces) == _MOST_RUNS:
            return None
        step = int(table[1] - table[0]) if len(table) > 1 else 0
        breaks = np.flatnonzero(np.diff(table) != step)
        count = int(breaks[0]) + 1 if len(breaks) else len(table)
        if not step or (count == 2 and len(table) > 2):
            count, step = 1, 1
        pieces.append((sorted((int(table[0]), int(table[count - 1]))), step))
        table = table[count:]
    parts = []
    for (first, last), step in pieces:
        part = lax.slice_in_dim(array, first, last + 1, abs(step), axis)
        parts.append(part if step > 0 else lax.rev(part, (axis,)))
    if len(parts) <= 1:
        return parts[0] if parts else lax.slice_in_dim(array, 0, 0, 1, axis)
    # Fused into its reader, a concatenation becomes a branch that stops vectorisation.
    return fence(lax.concatenate(parts, axis))


def _gathered(
    node: Read, joint: list[int], array: Array, value_of: Callable[[Node], Array]
) -> Array:
    """Rows of `array`, whose leading axes are the source's axes `joint`."""
    indices = [node.indices[axis] for axis in joint]
    lengths = array.shape[: len(joint)]
    rows = array.reshape(math.prod(lengths), *array.shape[len(joint) :])
    tables = [index.value for index in indices if isinstance(index, Data)]
    if len(tables) < len(indices):
        flat = value_of(indices[0])
        for index, n in zip(indices[1:], lengths[1:], strict=True):
            flat = flat * n + value_of(index)
        if rows.ndim == 1 and len(rows) <= _FEW_ROWS and flat.size >= _MANY:
            # Unlike a gather, a chain of choices is vectorised, and fuses with its readers.
            chosen = jnp.broadcast_to(rows[0], flat.shape)
            for place in range(1, len(rows)):
                chosen = jnp.where(flat >= place, rows[place], chosen)
            return chosen
        return rows.at[flat].get(mode="clip", wrap_negative_indices=False)
    if "rows" not in node.notes:
        table = flatten(tables, lengths)
        in_order = np.array_equal(table.ravel(), np.arange(len(rows)))
        node.notes["rows"] = None if in_order else indices[0] if len(joint) == 1 else data(table)
    if node.notes["rows"] is None:
        return rows
    flat = jnp.asarray(value_of(node.notes["rows"]))
    return rows.at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)
