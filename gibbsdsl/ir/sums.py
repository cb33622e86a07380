"""Evaluation of a `Sum`: as a matrix product, a folded reduction, or by segments of whole rows."""

import math
from collections.abc import Callable, Sequence
from string import ascii_letters

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.chunks import best_width, cut
from gibbsdsl.ir.nodes import Data, Map, Node, Shape, Sum, data, varying_axes
from gibbsdsl.ir.platforms import fence, full_precision, on_cpu
from gibbsdsl.ir.tables import flatten, is_axis

_FEW_SEGMENTS, _FEW_ON_A_GPU = 8, 256
_LEVEL_COST = 8
_LARGE_MATRIX = 2**15
_FOLDS, _FOLDED_SIZE = 8, 2**9


def add_up(node: Sum, value_of: Callable[[Node], Array]) -> Array:
    if node.segments:
        return _into_segments(node, value_of)
    product = node.summand
    if isinstance(product, Map) and product.operation == "mul" and node.dtype.kind == "f":
        left, right = product.operands
        least, most = sorted((left.size, right.size))
        # A product larger than both of its factors is a matrix product: never write it out.
        by_vector = node.size * least == most >= _LARGE_MATRIX and min(least, node.size) > 16
        if product.size > most or (by_vector and Data in (type(left), type(right))):
            factors = (jnp.squeeze(value_of(factor)) for factor in (left, right))
            formula = subscripts(left.shape, right.shape, node.axes)
            return jnp.einsum(formula, *factors, precision=full_precision()).reshape(node.shape)
    return _reduce(value_of(product), node.axes)


def subscripts(left: Shape, right: Shape, axes: Sequence[int]) -> str:
    """For `einsum` on two squeezed arrays: their product, summed over `axes`."""
    kept = [axis for axis in varying_axes(left, right) if axis not in axes]
    parts = varying_axes(left), varying_axes(right), kept
    return "{},{}->{}".format(*("".join(ascii_letters[axis] for axis in part) for part in parts))


def _reduce(values: Array, axes: Sequence[int]) -> Array:
    axis = max(axes, key=values.shape.__getitem__)
    long = values.size >= _FOLDED_SIZE and values.shape[axis] >= 8 * _FOLDS
    if not (long and values.dtype.kind == "f" and on_cpu()):
        return jnp.sum(values, axes, values.dtype, keepdims=True)
    # On a CPU, XLA adds floats one by one, but adds slices to each other in vectors.
    *folds, rest = jnp.split(values, values.shape[axis] // _FOLDS * np.arange(1, _FOLDS + 1), axis)
    folded = fence(sum(folds[1:], folds[0]))
    return folded.sum(axes, keepdims=True) + rest.sum(axes, keepdims=True)


def _into_segments(node: Sum, value_of: Callable[[Node], Array]) -> Array:
    shape = np.broadcast_shapes(*(operand.shape for operand in node.operands))
    spans = [varying_axes(index.shape) for index in node.segments]
    used = [axis for span in spans for axis in span]
    # An axis of the result that just follows one of the summand needs no scattering.
    follows = {
        own: span[0]
        for own, (index, span) in enumerate(zip(node.segments, spans, strict=True))
        if isinstance(index, Data)
        and span
        and used.count(span[0]) == 1
        and is_axis(index.value, span[0], node.shape[own])
    }
    scattered = [own for own in range(node.ndim) if own not in follows]
    count, window = (math.prod(node.shape[own] for own in part) for part in (scattered, follows))
    lead = tuple(1 if a in follows.values() else n for a, n in enumerate(shape, -len(shape)))
    indices, lengths = (
        [node.segments[a] for a in scattered],
        tuple(node.shape[a] for a in scattered),
    )
    values = jnp.broadcast_to(value_of(node.summand), shape)
    rows = jnp.moveaxis(values, list(follows.values()), range(-len(follows), 0)).reshape(-1, window)

    few = count <= _FEW_SEGMENTS and window == 1
    tables = [index.value for index in indices if isinstance(index, Data)]
    # On a GPU, a scatter that must give the same sums every time is far slower than the others.
    if not (few or on_cpu()) and len(tables) == len(indices):
        if "chunks" not in node.notes:
            owners = np.broadcast_to(flatten(tables, lengths), lead).ravel()
            node.notes["chunks"] = _levels(owners, count)
        sums = _by_gathers(rows, list(map(value_of, node.notes["chunks"])))
    else:
        flat = jnp.zeros(lead, np.int32)
        for index, n in zip(indices, lengths, strict=True):
            flat = flat * n + value_of(index)
        if few or (count <= _FEW_ON_A_GPU and not on_cpu()):
            # Selected, not multiplied, so that an infinite summand stays in its own segment.
            member = flat.ravel() == lax.iota(np.int32, count)[:, None, None]
            sums = _reduce(jnp.where(member, rows.T, 0), (-1,))
        else:
            cells = jnp.zeros((count, window), node.dtype).at[flat.ravel()]
            sums = cells.add(rows, mode="clip", wrap_negative_indices=False)
    order = [*scattered, *follows]
    return sums.reshape([node.shape[own] for own in order]).transpose(np.argsort(order))


def _levels(owners: np.ndarray, count: int) -> list[Data]:
    """Tables of chunks, each over the sums of the one before, which end with one for each owner."""
    order, counts, tables = np.argsort(owners, kind="stable"), np.bincount(owners, None, count), []
    while True:
        width = max(best_width(counts, _LEVEL_COST), min(counts.max(), _LEVEL_COST))
        chunks = cut(counts, width)
        tables.append(data(np.where(chunks.used, order[chunks.entries], -1), np.int32))
        if width >= counts.max():
            return tables
        order, counts = np.arange(len(chunks.owners)), np.bincount(chunks.owners, None, count)


def _by_gathers(rows: Array, tables: Sequence[Array]) -> Array:
    for table in tables:
        found = fence(rows).at[table].get(mode="clip", wrap_negative_indices=False)
        rows = jnp.where(table[..., None] >= 0, found, 0).sum(1, rows.dtype)
    return rows
