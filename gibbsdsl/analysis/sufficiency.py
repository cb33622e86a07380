"""Taking sums over data once, so that a hierarchical model costs its groups and not its rows.

Rows that read the same latent elements form a group. Where a term is a sum of products
d_k(row) t_k(group), the data d are summed by group. Where it is the square of one, a QR
factorisation of d leaves a few rows with the same sum of squares; unlike raw sums of squares and
products, that loses no digits to a large mean.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gibbsdsl.analysis.compaction import with_fewer_rows
from gibbsdsl.analysis.contraction import product, worked_out_at
from gibbsdsl.analysis.terms import opened, split
from gibbsdsl.ir.build import add_all, apply, mapped, positions, read, total
from gibbsdsl.ir.nodes import Data, Map, Node, Read, Shape, Sum, Tensor, data, varying_axes
from gibbsdsl.ir.tables import flatten
from gibbsdsl.tracing.graph import Graph

_FEWEST_ROWS = 64
_MOST_COLUMNS = 48
_DEEPEST = 24
Columns = dict[Node, Node]
"""A sum of products: for each latent factor, the known array that multiplies it."""


class _Inseparable(Exception):
    """Data and latents meet inside a function, and so no sum can be taken in advance."""


def with_sums_taken(graph: Graph) -> Graph:
    leaves, terms = frozenset(latent.leaf for latent in graph.latents), []
    for factor in graph.factors:
        large = factor.terms.node.size >= _FEWEST_ROWS
        atoms = split([factor.terms], leaves, constants=True) if large else []
        shorter = with_fewer_rows(atoms, _shortened)
        changed = any(
            new is not old and old.inputs for new, old in zip(shorter, atoms, strict=True)
        )
        terms += [Tensor(node, node.shape) for node in shorter] if changed else [factor.terms]
    return replace(graph, shortened=terms)


def _shortened(atom: Node) -> Node:
    if not atom.inputs:
        return total(atom, atom.shape)
    try:
        return _by_group(atom) if atom.size >= _FEWEST_ROWS else atom
    except _Inseparable:
        return atom


def _by_group(atom: Node) -> Node:
    one = data(1, atom.dtype)
    factors = list(_factors(atom, _DEEPEST))
    squares = [f for f in factors if _is_square(f) and _has_data(f, _DEEPEST)]
    if len(squares) == 1:
        factors.remove(squares[0])
        inner = list(_factors(squares[0].operands[0], _DEEPEST))
        scales = [f for f in inner if not _has_data(f, _DEEPEST)]
        factors += [apply("integer_pow", scale, parameter=2) for scale in scales]
        columns = _columns(product([one, *(f for f in inner if f not in scales)]), _DEEPEST)
    else:
        factors, columns = [], _columns(atom, _DEEPEST)
    (outer, weight), *others = _columns(product([one, *factors]), _DEEPEST).items()
    assert isinstance(weight, Data)
    if others or (weight.size > 1 and weight.value.min() < 0 < weight.value.max()):
        raise _Inseparable
    groups, first = _groups([outer, *columns], atom.shape)
    count = len(first[0])
    if 2 * count * (len(columns) if len(squares) == 1 else 1) > atom.size:
        raise _Inseparable
    known = [
        np.broadcast_to(c.value, atom.shape).ravel()
        for c in columns.values()
        if isinstance(c, Data)
    ]
    if not all(np.isfinite(column).all() for column in known):
        raise _Inseparable
    if len(squares) != 1:
        return _combination(
            [np.bincount(groups, column, count) for column in known], columns, first
        )
    if weight.size > 1:
        root = np.sqrt(np.abs(np.broadcast_to(weight.value, atom.shape))).ravel()
        known, weight = (
            [column * root for column in known],
            data(-1 if weight.value.min() < 0 else 1, atom.dtype),
        )
    square = apply(
        "integer_pow", _combination(_triangle(known, groups, count), columns, first), parameter=2
    )
    return apply("mul", apply("mul", weight, worked_out_at(outer, first)), square)


def _is_square(node: Node) -> bool:
    return isinstance(node, Map) and node.operation == "integer_pow" and node.parameter == 2


def _combination(
    known: Sequence[np.ndarray], columns: Columns, first: Sequence[np.ndarray]
) -> Node:
    pairs = zip(known, columns, strict=True)
    return add_all(
        [apply("mul", data(d, t.dtype, given=True), worked_out_at(t, first)) for d, t in pairs]
    )


def _triangle(columns: list[np.ndarray], groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The columns of each group's R, as (row, group), by modified Gram-Schmidt."""
    left = [column.astype(np.float64) for column in columns]
    triangle = np.zeros((len(left), len(left), count))
    for i, column in enumerate(left):
        norm = triangle[i, i] = np.sqrt(np.bincount(groups, column * column, count))
        unit = column / np.where(norm > 0, norm, 1)[groups]
        for j in range(i + 1, len(left)):
            triangle[j, i] = np.bincount(groups, unit * left[j], count)
            left[j] -= triangle[j, i][groups] * unit
    return list(triangle)


def _factors(node: Node, depth: int) -> Iterator[Node]:
    parts = mapped(node, "mul", "div") if depth and node.dtype.kind == "f" else ()
    if not parts:
        yield node
    elif mapped(node, "div"):
        yield from _factors(parts[0], depth - 1)
        yield from (apply("integer_pow", f, parameter=-1) for f in _factors(parts[1], depth - 1))
    elif parts[0] is parts[1]:
        yield apply("integer_pow", parts[0], parameter=2)
    else:
        yield from (factor for part in parts for factor in _factors(part, depth - 1))


def _has_data(node: Node, depth: int) -> bool:
    """Whether `node` changes from row to row in any way but by the latent elements it reads."""
    if "has data" not in node.notes:
        if not depth:
            raise _Inseparable
        if node.size == 1:
            found = False
        elif isinstance(node, Map):
            found = any(_has_data(operand, depth - 1) for operand in node.operands)
        elif isinstance(node, Read) and any(index.inputs for index in node.indices):
            raise _Inseparable
        else:
            found = isinstance(node, Data) or _as_design(node) is not None
        node.notes["has data"] = found
    return node.notes["has data"]


def _as_design(node: Node) -> list[Node] | None:
    """The summands of a product of a known matrix and a short latent vector."""
    total_ = opened(node)
    if not isinstance(total_, Sum) or len(total_.axes) != 1:
        return None
    terms, (axis,) = opened(total_.summand), total_.axes
    count = total_.summand.shape[axis]
    if count > _MOST_COLUMNS or not any(
        isinstance(p, Data) and p.size > count for p in mapped(terms, "mul")
    ):
        return None
    index: list[Node | int] = list(positions(total_.summand.shape))
    return [
        opened(read(terms, [*index[:axis], k, *index[len(index) + axis + 1 :]]))
        for k in range(count)
    ]


def _columns(node: Node, depth: int) -> Columns:
    one = data(1, node.dtype)
    if isinstance(node, Data):
        return {one: node}
    if not _has_data(node, depth):
        return {node: one}
    if node.dtype.kind != "f" or not depth:
        raise _Inseparable
    pairs: list[tuple[Node, Node]] = []
    if mapped(node, "mul", "div"):
        pairs = [(one, one)]
        for factor in _factors(node, 1):
            inner = _columns(factor, depth - 1).items()
            pairs = [(apply("mul", t, u), apply("mul", d, e)) for t, d in pairs for u, e in inner]
    elif parts := mapped(node, "add", "sub", "neg") or _as_design(node):
        for position, part in enumerate(parts):
            negated = mapped(node, "neg") or (mapped(node, "sub") and position)
            pairs += [
                (t, apply("neg", d) if negated else d) for t, d in _columns(part, depth - 1).items()
            ]
    if not 0 < len(pairs) <= _MOST_COLUMNS + 8:
        raise _Inseparable
    columns: Columns = {}
    for latent, known in pairs:
        columns[latent] = apply("add", columns[latent], known) if latent in columns else known
    return columns


def _groups(latents: Sequence[Node], shape: Shape) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Each row's group, by the elements that `latents` read there, and a position in each group."""
    tables: dict[Node, None] = {}
    waiting = dict.fromkeys(latents)
    while waiting:
        node, _ = waiting.popitem()
        if isinstance(node, Map):
            waiting |= dict.fromkeys(operand for operand in node.operands if operand.size > 1)
        elif 2 * (node.source if isinstance(node, Read) else node).size > math.prod(shape):
            raise _Inseparable
        elif varying_axes(node.shape):
            tables |= dict.fromkeys(
                node.indices if isinstance(node, Read) else positions(node.shape)
            )
    key = np.zeros((), np.int64)
    for table in (t.value for t in tables if isinstance(t, Data)):
        pair = flatten([key, table], (2**31, int(table.max()) + 1))
        distinct, key = np.unique(pair, return_inverse=True)
        if 2 * len(distinct) > math.prod(shape):
            raise _Inseparable
    groups = np.broadcast_to(key, shape).ravel()
    first = np.zeros(groups.max() + 1, np.int64)
    first[groups] = np.arange(len(groups))
    return groups, np.unravel_index(first, shape)
