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
from functools import partial, reduce

import numpy as np

from gibbsdsl.analysis.compaction import with_fewer_rows
from gibbsdsl.analysis.contraction import product, worked_out_at
from gibbsdsl.analysis.terms import opened, split
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import add_all, apply, mapped, positions, read, total
from gibbsdsl.ir.chunks import best_width, cut
from gibbsdsl.ir.nodes import (
    Data,
    Input,
    Map,
    Node,
    Read,
    Shape,
    Sum,
    Tensor,
    Where,
    data,
    length,
    varying_axes,
    walk,
)
from gibbsdsl.ir.tables import along, grid
from gibbsdsl.tracing.graph import Graph

_FEWEST_ROWS = 64
_SHORT, _MOST_COLUMNS = 8, 48
_DEEPEST = 24
Columns = dict[Node, Node]
"""A sum of products: for each latent factor, the known array that multiplies it.

Where they have an axis in front of the term's own, the products are summed along it."""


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
    maps = walk([atom], Where(lambda node: not isinstance(node, Map)))
    parts = [atom, *(operand for node in maps for operand in node.operands)]
    sources = [part.source if isinstance(part, Read) else part for part in parts]
    own_rows = any(isinstance(s, Input) and 2 * s.size > atom.size for s in sources)
    try:
        return atom if own_rows or atom.size < _FEWEST_ROWS else _by_group(atom)
    except _Inseparable:
        return atom


def _by_group(atom: Node) -> Node:
    one, rank = data(1, atom.dtype), atom.ndim
    factors = list(_factors(atom, _DEEPEST))
    squares = [f for f in factors if _is_square(f) and _has_data(f, _DEEPEST)]
    if len(squares) == 1:
        factors.remove(squares[0])
        inner = list(_factors(squares[0].operands[0], _DEEPEST))
        scales = [f for f in inner if not _has_data(f, _DEEPEST)]
        factors += [apply("integer_pow", scale, parameter=2) for scale in scales]
        columns = _columns(product([one, *(f for f in inner if f not in scales)]), rank, _DEEPEST)
    else:
        factors, columns = [], _columns(atom, rank, _DEEPEST)
    (outer, weight), *others = _columns(product([one, *factors]), rank, _DEEPEST).items()
    if others or outer.ndim > rank or bounds(weight)[0] < 0 < bounds(weight)[1]:
        raise _Inseparable
    widths = [length(latent.shape, -rank - 1) for latent in columns]
    # A vector's entries all change with the rows alike.
    firsts = [worked_out_at(t, [np.array(0), *grid(atom.shape)]) for t in columns]
    groups, first = _groups([outer, *firsts], atom.shape)
    count = len(first[0])
    if 2 * count * (sum(widths) if len(squares) == 1 else 1) > atom.size:
        raise _Inseparable
    known = np.concatenate(
        [_by_row(d, n, atom) for d, n in zip(columns.values(), widths, strict=True)]
    )
    if not np.isfinite(known).all():
        raise _Inseparable
    if len(squares) != 1:
        sums = np.stack([np.bincount(groups, column, count) for column in known])
        return _combination(sums, list(columns), widths, first)
    if weight.size > 1:
        known *= np.sqrt(np.abs(_by_row(weight, 1, atom)))
        weight = data(-1 if bounds(weight)[0] < 0 else 1, atom.dtype)
    triangles = _triangles(known.T, groups).T
    short = _combination(
        triangles if count > 1 else triangles[..., 0], list(columns), widths, first
    )
    square = apply("integer_pow", short, parameter=2)
    return apply("mul", apply("mul", weight, worked_out_at(outer, first)), square)


def _is_square(node: Node) -> bool:
    return isinstance(node, Map) and node.operation == "integer_pow" and node.parameter == 2


def _by_row(known: Node, width: int, atom: Node) -> np.ndarray:
    assert isinstance(known, Data)
    return np.broadcast_to(known.value.astype(np.float64), (width, *atom.shape)).reshape(width, -1)


def _combination(
    known: np.ndarray, latents: Sequence[Node], widths: Sequence[int], first: Sequence[np.ndarray]
) -> Node:
    """The sum of `latents`, at the rows `first`, each times its share of the columns `known`."""
    parts = []
    for latent, own in zip(latents, np.split(known, np.cumsum(widths)[:-1]), strict=True):
        entries = along(np.arange(len(own)), -own.ndim)
        columns = data(np.ascontiguousarray(own if len(own) > 1 else own[0]), latent.dtype, True)
        terms = apply("mul", columns, worked_out_at(latent, [entries, *first]))
        parts.append(total(terms, own.shape, [-own.ndim]))
    return add_all(parts)


def _triangles(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's R. A long group is factorised in chunks, and then so are their triangles."""
    order, counts, size = np.argsort(groups, kind="stable"), np.bincount(groups), rows.shape[1]
    while True:
        width = max(best_width(counts, 2 * size), min(counts.max(), 4 * size), size)
        entries, used, owners = cut(counts, width)
        triangles = np.linalg.qr(rows[order[entries]] * used[..., None], "r")
        if width >= counts.max():
            return triangles
        rows, counts = triangles.reshape(-1, size), size * np.bincount(owners)
        order = np.arange(len(rows))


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
            found = isinstance(node, Data) or _design(node) is not None
        node.notes["has data"] = found
    return node.notes["has data"]


def _design(node: Node) -> Sum | None:
    """`node` as the product of a known matrix and latent vectors, if it is one."""
    found = opened(node)
    if not isinstance(found, Sum) or len(found.axes) != 1:
        return None
    count, sides = found.summand.shape[found.axes[0]], mapped(opened(found.summand), "mul")
    return found if any(isinstance(p, Data) and p.size > count for p in sides) else None


def _design_columns(design: Sum, rank: int, depth: int) -> list[tuple[Node, Node]]:
    """One for each entry of a short vector. A long one stays whole, in front of the `rank` axes."""
    terms, (axis,) = opened(design.summand), design.axes
    count, index = design.summand.shape[axis], positions(design.summand.shape)

    def at(node: Node, entries: int | np.ndarray) -> Node:
        return read(node, [*index[:axis], entries, *index[len(index) + axis + 1 :]])

    known, vector = sorted(terms.operands, key=lambda side: not isinstance(side, Data))
    if count > _SHORT and varying_axes(vector.shape) == design.axes:
        entries = along(np.arange(count), -rank - 1)
        return [(at(vector, entries), at(known, entries))]
    if count > _MOST_COLUMNS:
        raise _Inseparable
    parts = (_columns(opened(at(terms, k)), rank, depth - 1) for k in range(count))
    return [pair for part in parts for pair in part.items()]


def _columns(node: Node, rank: int, depth: int) -> Columns:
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
            inner = _columns(factor, rank, depth - 1).items()
            if all(any(t.ndim > rank for t, _ in side) for side in (pairs, inner)):
                raise _Inseparable
            pairs = [(apply("mul", t, u), apply("mul", d, e)) for t, d in pairs for u, e in inner]
    elif design := _design(node):
        pairs = _design_columns(design, rank, depth)
    elif parts := mapped(node, "add", "sub", "neg"):
        for position, part in enumerate(parts):
            negated = mapped(node, "neg") or (mapped(node, "sub") and position)
            pairs += [
                (t, apply("neg", d) if negated else d)
                for t, d in _columns(part, rank, depth - 1).items()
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
    # Tables along different axes multiply the groups, which may rule them out unseen.
    keys: dict[tuple[int, ...], np.ndarray] = {}
    for table in (t.value for t in tables if isinstance(t, Data)):
        axes = varying_axes(table.shape)
        keys[axes] = _joined(keys.get(axes, np.array(0)), table, math.prod(shape) // 2)
    if 2 * math.prod(int(k.max()) + 1 for a, k in keys.items() if len(a) == 1) > math.prod(shape):
        raise _Inseparable
    key = reduce(partial(_joined, most=math.prod(shape) // 2), keys.values() or [np.array(0)])
    groups = np.broadcast_to(key, shape).ravel()
    first = np.zeros(groups.max() + 1, np.int64)
    first[groups] = np.arange(len(groups))
    return groups, np.unravel_index(first, shape)


def _joined(first: np.ndarray, second: np.ndarray, most: int) -> np.ndarray:
    """A number for each distinct pair, of which there may be `most`."""
    pairs = first * (np.int64(second.max()) + 1) + second
    ordered = np.sort(pairs, None)
    distinct = ordered[np.diff(ordered, prepend=-1) > 0]
    if len(distinct) > most:
        raise _Inseparable
    return np.asarray(distinct.searchsorted(pairs))
