"""Terms on fewer rows: without those that data mask out, and with equal ones counted.

A term is opened into a template, in which an input stands for each thing that differs between rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gibbsdsl.analysis.terms import guard_of
from gibbsdsl.ir.build import (
    apply,
    as_index,
    call,
    is_literal,
    mapped,
    positions,
    read,
    substitute,
    total,
)
from gibbsdsl.ir.derivative import degree
from gibbsdsl.ir.nodes import (
    Call,
    Data,
    Map,
    Node,
    Read,
    Sum,
    Where,
    data,
    length,
    placeholder,
    walk,
)
from gibbsdsl.ir.tables import take

_FEWEST_ROWS, _MOST_ROWS = 64, 2**20
_GLIMPSE = 512
_MOST_COLUMNS = 256
_DEEPEST = 64
_CHEAP = ("add", "sub", "mul", "div", "neg", "integer_pow", "where", "convert")
Index = tuple[Node, ...]
type Rows = np.ndarray | slice


class _Templates:
    """Every index has the rows along its last axis. What terms share stays shared."""

    def __init__(self) -> None:
        self._opened: dict[tuple[Node, Index], Node] = {}
        self._columns: dict[Node, tuple[Data, Index]] = {}
        self._filled: dict[bytes, dict[Node, Node]] = {}

    def of(self, node: Node, index: Sequence[Node], depth: int = _DEEPEST) -> Node:
        ends = [as_index(0)] * node.ndim + list(index)
        own = tuple(ends[a] if node.shape[a] > 1 else as_index(0) for a in range(-node.ndim, 0))
        if (node, own) not in self._opened:
            self._opened[node, own] = self._open(node, own, depth - 1)
        return self._opened[node, own]

    def _open(self, node: Node, index: Index, depth: int) -> Node:
        shape = np.broadcast_shapes(*(part.shape for part in index))
        if length(shape, -1) == 1:
            return read(node, index)
        if isinstance(node, Data):
            column = placeholder("column", shape, node.dtype)
            self._columns[column] = node, index
            return column
        if isinstance(node, Read) and all(isinstance(part, Data) for part in node.indices):
            return self.of(node.source, [as_index(read(p, index)) for p in node.indices], depth)
        if depth > 0 and node.size >= shape[-1]:
            if isinstance(node, Map):
                operands = (self.of(operand, index, depth) for operand in node.operands)
                return apply(node.operation, *operands, parameter=node.parameter)
            if isinstance(node, Call) and not (any(node.function.core_shapes) or node.core_shape):
                operands = (self.of(operand, index, depth) for operand in node.operands)
                return call(node.function, list(operands))[node.result]
            if isinstance(node, Sum) and not node.segments:
                full = tuple(node.summand.shape[axis] for axis in node.axes) + (1,) * len(shape)
                inner = list(index)
                for axis, fresh in zip(node.axes, positions(full), strict=False):
                    inner[axis] = fresh
                summand = self.of(node.summand, inner, depth)
                return total(summand, full, range(-len(full), -len(shape)))
        return read(node, [self.of(part, positions(part.shape)) for part in index])

    def columns(self, template: Node, rows: Rows) -> dict[Node, np.ndarray]:
        """What each input of the template stands for, at these rows."""
        return {
            column: take(source.value, [_at(part, rows) for part in index])
            for column, (source, index) in self._columns.items()
            if column in template.inputs
        }

    def filled(self, template: Node, rows: np.ndarray) -> Node:
        done = self._filled.setdefault(rows.tobytes(), {})
        for column, values in self.columns(template, rows).items():
            done.setdefault(column, data(values, given=self._columns[column][0].given))
        return substitute(template, done, lambda node: node.reads(self._columns))


def _at(index: Node, rows: Rows) -> np.ndarray:
    assert isinstance(index, Data)
    return index.value[..., rows] if length(index.shape, -1) > 1 else index.value


def _table(columns: dict[Node, np.ndarray]) -> np.ndarray:
    return np.concatenate([a.reshape(-1, a.shape[-1]) for a in columns.values()], dtype=np.float64)


def with_fewer_rows(terms: Sequence[Node], summed: Callable[[Node], Node]) -> list[Node]:
    """Each term on fewer rows, where that pays. `summed` takes a term's sums over data, if any."""
    templates, found = _Templates(), []
    for term in terms:
        short = summed(term)
        few = all(x.dtype.kind == "f" for x in term.inputs) and (
            max(4 * sum(x.size for x in term.inputs), _FEWEST_ROWS) <= term.size <= _MOST_ROWS
        )
        found.append(_compact(templates, term, summed) if few and short is term else short)
    return found


def _compact(templates: _Templates, term: Node, summed: Callable[[Node], Node]) -> Node:
    inner, chosen = term, np.ones(term.shape, bool)
    while (
        (parts := mapped(inner, "where")) and isinstance(parts[0], Data) and is_literal(parts[2], 0)
    ):
        inner, chosen = parts[1], chosen & parts[0].value
    if not len(rows := np.flatnonzero(chosen)):
        return data(0, term.dtype)
    by_row = walk([inner], Where(lambda node: node.size < term.size))
    costly = any(isinstance(n, Map | Call) and not mapped(n, *_CHEAP) for n in by_row)
    if inner is term and not costly:
        return term
    index = np.unravel_index(np.arange(term.size), term.shape)
    template = templates.of(inner, list(map(as_index, index)))
    kept, counts = _distinct(templates, template, rows)
    if len(kept) == term.size:
        return term
    # Rows are repeated up to a round number, so that other data can often use the same program.
    step = 2 ** max(len(kept).bit_length() - 3, 4) if len(kept) > 1 else 1
    repeated = np.arange(-(-len(kept) // step) * step) % len(kept)
    short = templates.filled(template, kept[repeated])
    if guard_of(short) is None:
        weights = (counts / np.bincount(repeated))[repeated]
        short = apply("mul", short, data(weights, short.dtype, given=True))
    shorter = summed(short)
    # Otherwise it would cost more to give up what the term shares with others.
    return shorter if 3 * shorter.size <= 2 * term.size else term


def _distinct(templates: _Templates, template: Node, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """One of each kind of row, with their counts, if that halves them; or else all of them."""
    for tried in (rows[:_GLIMPSE], rows):
        if not (columns := templates.columns(template, tried)):
            return rows[:1], np.array([len(rows)])
        table = np.ascontiguousarray(_table(columns).T)
        _, first, counts = np.unique(table.view(f"V{table[0].nbytes}"), True, return_counts=True)
        if len(first) > len(tried) * (0.5 if tried is rows else 0.9):
            return rows, np.ones(len(rows))
    return rows[first], counts


def without_rearranging(term: Node) -> Node:
    """A term whose data are laid out as it reads them, with its longest axis last."""
    templates = _Templates()
    template = _along_longest(templates, term)
    filled = templates.filled(template, np.arange(max(term.shape, default=1)))
    return apply("mul", filled, template.size // filled.size)


def _along_longest(templates: _Templates, term: Node) -> Node:
    shape = term.shape or (1,)
    axis = shape.index(max(shape))
    index = positions((*shape[:axis], *shape[axis + 1 :], shape[axis]))
    template = templates.of(term, [*index[:axis], index[-1], *index[axis:-1]])
    return apply("mul", template, term.size // template.size)


def with_moments_matched(term: Node) -> Node:
    """A term that is quadratic in its data, on a few rows with the same means and covariances."""
    count, templates = max(term.shape, default=1), _Templates()
    if count < _FEWEST_ROWS or term.size > _MOST_ROWS:
        return term
    template = _along_longest(templates, term)
    stand_ins = template.inputs - term.inputs
    widths = [x.size // count for x in stand_ins]
    if not 0 < sum(widths) <= _MOST_COLUMNS or degree(template, stand_ins) > 2:
        return term
    columns = templates.columns(template, slice(None))
    if not np.isfinite(table := _table(columns)).all():
        return term
    mean, scale = table.mean(1, keepdims=True), np.ptp(table, 1, keepdims=True)
    axes, sizes, _ = np.linalg.svd((table - mean) / np.where(scale, scale, 1), False)
    rank = max(np.count_nonzero(sizes > 1e-13 * sizes[0]), 1)
    if 4 * rank > count:
        return term
    offsets = scale * (axes * sizes)[:, :rank] * math.sqrt(rank / count)
    points, done = mean + np.hstack([offsets, -offsets]), dict[Node, Node]()
    for column in columns:
        own, points = np.split(points, [column.size // count])
        done[column] = data(own.reshape(*column.shape[:-1], -1), column.dtype, given=True)
    short = substitute(template, done, lambda node: node.reads(stand_ins))
    return apply("mul", short, count / (2 * rank))
