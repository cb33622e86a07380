"""Evaluation of a `Sum`: as a matrix product, a folded reduction, or a scatter of whole rows."""

import math
from collections.abc import Callable, Sequence
from string import ascii_letters

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.nodes import Data, Map, Node, Sum, varying_axes
from gibbsdsl.ir.tables import is_axis

_FEW_SEGMENTS = 8
_FOLDS, _FOLDED_SIZE = 8, 2**13


def add_up(node: Sum, value_of: Callable[[Node], Array]) -> Array:
    if node.segments:
        return _into_segments(node, value_of)
    product = node.summand
    if isinstance(product, Map) and product.operation == "mul" and node.dtype.kind == "f":
        left, right = product.operands
        # A product larger than both of its factors is a matrix product: never write it out.
        if product.size > max(left.size, right.size):
            names = [
                "".join(ascii_letters[axis] for axis in varying_axes(part.shape))
                for part in (left, right, node)
            ]
            factors = (jnp.squeeze(value_of(factor)) for factor in (left, right))
            return jnp.einsum("{},{}->{}".format(*names), *factors, precision="highest").reshape(
                node.shape
            )
    return _reduce(value_of(product), node.axes)


def _reduce(values: Array, axes: Sequence[int]) -> Array:
    axis = axes[0]
    if values.dtype.kind != "f" or values.size < _FOLDED_SIZE or values.shape[axis] < 8 * _FOLDS:
        return jnp.sum(values, axes, values.dtype, keepdims=True)
    # XLA adds floats one by one, but adds slices to each other in vectors.
    *folds, rest = jnp.split(values, values.shape[axis] // _FOLDS * np.arange(1, _FOLDS + 1), axis)
    folded = lax.optimization_barrier(sum(folds[1:], folds[0]))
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
    flat = jnp.zeros(
        tuple(1 if a in follows.values() else n for a, n in enumerate(shape, -len(shape))), np.int32
    )
    for own in scattered:
        flat = flat * node.shape[own] + value_of(node.segments[own])
    values = jnp.broadcast_to(value_of(node.summand), shape)
    rows = jnp.moveaxis(values, list(follows.values()), range(-len(follows), 0)).reshape(-1, window)
    if count <= _FEW_SEGMENTS and window == 1:
        # Selected, not multiplied, so that an infinite summand stays in its own segment.
        sums = _reduce(
            jnp.where(flat.ravel() == lax.iota(np.int32, count)[:, None], rows.T, 0), (-1,)
        )
    else:
        sums = (
            jnp.zeros((count, window), node.dtype)
            .at[flat.ravel()]
            .add(rows, mode="clip", wrap_negative_indices=False)
        )
    order = [*scattered, *follows]
    return sums.reshape([node.shape[own] for own in order]).transpose(np.argsort(order))
