"""Index tables: NumPy arrays that broadcast against each other, so a lattice costs its sides."""

import math
from collections.abc import Sequence

import numpy as np

from gibbsdsl.ir.nodes import Shape, varying_axes

_LARGE = 2**14


def along(values: np.ndarray, axis: int) -> np.ndarray:
    """A vector laid along an axis counted from the end."""
    return values.reshape(values.shape + (1,) * (-axis - 1))


def grid(shape: Shape) -> list[np.ndarray]:
    """For each axis of `shape`, the table of positions along it."""
    return [along(np.arange(n, dtype=np.int32), axis) for axis, n in enumerate(shape, -len(shape))]


def compress(table: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to `table`."""
    for axis, n in enumerate(table.shape):
        if n > 1 and table.size:
            first, last = (table[(slice(None),) * axis + (slice(i, i + 1),)] for i in (0, n - 1))
            if (first == last).all() and (table == first).all():
                table = first.copy()
    while table.shape[:1] == (1,):
        table = table.reshape(table.shape[1:])
    return table


def is_axis(table: np.ndarray, axis: int, count: int) -> bool:
    """Whether `table` is 0, ..., `count` - 1 laid along `axis`."""
    if table.size != count or (count != 1 and (-axis > table.ndim or table.shape[axis] != count)):
        return False
    return bool((table.ravel() == np.arange(count)).all())


def take(array: np.ndarray, tables: Sequence[np.ndarray]) -> np.ndarray:
    """`array[tables]`, for an array that may be broadcast along any of the indexed axes."""
    tables = tables[len(tables) - array.ndim :]
    index = [
        np.asarray(table if n > 1 else 0) for table, n in zip(tables, array.shape, strict=True)
    ]
    shape = np.broadcast_shapes(*(table.shape for table in index))
    if math.prod(shape) >= _LARGE:
        slices, spans = list(map(_as_slice, index)), [varying_axes(t.shape) for t in index]
        axes = [axis for span in spans for axis in span]
        if None not in slices and axes == list(varying_axes(shape)):
            return array[tuple(slices)].reshape(shape)
    return np.asarray(array[tuple(index)])


def _as_slice(table: np.ndarray) -> slice | None:
    """A table that rises evenly along one axis."""
    if len(varying_axes(table.shape)) > 1:
        return None
    first, step = int(table.flat[0]), int(table.flat[1] - table.flat[0]) if table.size > 1 else 1
    even = step > 0 and (np.diff(table.ravel()) == step).all()
    return slice(first, first + step * table.size, step) if even else None


def nearest(table: np.ndarray, found: np.ndarray) -> np.ndarray:
    """`table` with each unused entry taken from a neighbour, so that its reads stay regular."""
    flat, usable = table.ravel(), np.flatnonzero(found)
    if not len(usable):
        return np.zeros_like(table)
    closest = np.minimum(np.cumsum(found.ravel()) - found.ravel(), len(usable) - 1)
    return flat[usable[closest]].reshape(table.shape)


def flatten(tables: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
    """The row-major position in `shape` that `tables` point to."""
    flat = np.zeros((), np.int32 if np.prod(shape, dtype=float) < 2**31 else np.int64)
    for table, n in zip(tables, shape, strict=True):
        flat = flat * n + table
    return np.asarray(flat)
