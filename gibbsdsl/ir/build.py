"""Constructors for the term graph. Each folds known values and applies exact simplifications."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, reduce
from typing import Any

import jax
import numpy as np

from gibbsdsl.ir.bounds import bounds, is_finite
from gibbsdsl.ir.evaluate import call_batched
from gibbsdsl.ir.nodes import (
    Call,
    Data,
    Function,
    Input,
    Map,
    Node,
    Read,
    Shape,
    Sum,
    Where,
    data,
    intern,
    length,
    varying_axes,
    walk,
)
from gibbsdsl.ir.operations import OPERATIONS, ORDERINGS, PREDICATES
from gibbsdsl.ir.tables import compress, grid, is_axis, take

type Index = Node | np.ndarray | int
_common_shape = lru_cache(4096)(np.broadcast_shapes)
_COSTLY = frozenset(
    {
        "exp",
        "pow",
        "log",
        "log1p",
        "sqrt",
        "rsqrt",
        "lgamma",
        "positive_lgamma",
        "logistic",
        "softplus",
    }
)


def is_literal(node: Node, value: float) -> bool:
    """Whether the model's own text makes every element of `node` equal to `value`."""
    return isinstance(node, Data) and not node.given and bounds(node) == (value, value)


def mapped(node: Node, *operations: str) -> tuple[Node, ...]:
    """The operands of `node` if it is one of these operations, or else nothing."""
    return node.operands if isinstance(node, Map) and node.operation in operations else ()


def apply(operation: str, *arguments: Node | float, parameter: Any = None) -> Node:
    """An elementwise operation. Python numbers take the type of the nodes beside them."""
    tests = int(operation == "where")
    types = [a.dtype for a in arguments[tests:] if isinstance(a, Node)]
    dtype = _common_type(*types)
    operands = tuple(
        data(a, dtype) if not isinstance(a, Node) else a if i < tests else convert(a, dtype)
        for i, a in enumerate(arguments)
    )
    if operation in PREDICATES or operation == "convert":
        dtype = np.dtype(bool if parameter is None else parameter)
    known = [operand for operand in operands if isinstance(operand, Data)]
    if len(known) == len(operands):
        extra = () if parameter is None else (parameter,)
        with np.errstate(all="ignore"):
            value = OPERATIONS[operation].numpy(*(operand.value for operand in known), *extra)
        return data(value, dtype, any(operand.given for operand in known))
    simpler = _simplify(operation, operands, dtype, parameter)
    if simpler is not None:
        return simpler
    return intern(
        Map, _common_shape(*(x.shape for x in operands)), dtype, operands, operation, parameter
    )


@cache
def _common_type(*types: np.dtype) -> np.dtype:
    return np.result_type(*([own for own in types if own.kind == "f"] or types))


def convert(node: Node, dtype: Any) -> Node:
    return node if node.dtype == dtype else apply("convert", node, parameter=np.dtype(dtype))


def times_log(factor: Node, log: Node) -> Node:
    """`factor` times `log`, which is zero wherever `factor` is, even if `log` is infinite."""
    product = apply("mul", factor, log)
    return product if is_finite(log) else apply("where", apply("eq", factor, 0), 0, product)


def add_all(nodes: Sequence[Node]) -> Node:
    return reduce(lambda a, b: apply("add", a, b), nodes)


def _simplify(
    operation: str, operands: tuple[Node, ...], dtype: np.dtype, parameter: Any
) -> Node | None:
    first, last = operands[0], operands[-1]
    if operation == "where":
        if operands[1] is last or bounds(first) == (0, 0):
            return last
        return operands[1] if bounds(first) == (1, 1) else None
    if operation in ("and", "or") and dtype == np.bool_:
        for one, other in ((first, last), (last, first)):
            if bounds(one)[0] == bounds(one)[1]:
                truth = bool(bounds(one)[0])
                return other if truth == (operation == "and") else data(truth)
    if operation in ("add", "sub", "mul", "div"):
        neutral = int(operation in ("mul", "div"))
        if is_literal(last, neutral):
            return first
        if operation in ("add", "mul") and is_literal(first, neutral):
            return last
    if operation in ORDERINGS and (isinstance(first, Data) or isinstance(last, Data)):
        below, above = (first, last) if operation in ("lt", "le") else (last, first)
        (low, high), (other_low, other_high) = bounds(below), bounds(above)
        holds = np.less if operation in ("lt", "gt") else np.less_equal
        if holds(high, other_low):
            return data(True)
        if low > other_high or (low == other_high and holds is np.less):
            return data(False)
    if operation == "lgamma" and bounds(first)[0] >= 0:
        return apply("positive_lgamma", first)
    if operation == "not" and mapped(first, "not"):
        return first.operands[0]
    if operation == "log" and (log := _hidden_log(first)):
        return log
    if operation == "log1p" and mapped(first, "neg"):
        return _log_complement(first.operands[0])
    costly = operation in _COSTLY or (operation == "integer_pow" and parameter < 0)
    if (
        costly
        and isinstance(first, Read)
        and first.source.size < first.size
        and all(other.size == 1 for other in operands[1:])
    ):
        return read(
            apply(operation, first.source, *operands[1:], parameter=parameter), first.indices
        )
    return None


def _hidden_log(node: Node, depth: int = 8) -> Node | None:
    """The log of `node`, where it is built on a value that is held in logs and may underflow."""
    if not depth:
        return None
    if isinstance(node, Read):
        log = _hidden_log(node.source, depth - 1)
        return log and read(log, node.indices)
    if not isinstance(node, Map):
        return None
    name, first, last = node.operation, node.operands[0], node.operands[-1]
    if name == "exp":
        return first
    if name == "logistic":
        return apply("neg", apply("softplus", apply("neg", first)))
    if name == "sub" and is_literal(first, 1):
        return _log_complement(last)
    if name in ("sqrt", "rsqrt", "integer_pow", "pow"):
        power = {"sqrt": 0.5, "rsqrt": -0.5, "integer_pow": node.parameter}.get(name)
        log = _hidden_log(first, depth - 1) if bounds(first)[0] > 0 else None
        return log and apply("mul", log, convert(last, node.dtype) if power is None else power)
    if name in ("mul", "div", "where"):
        parts = node.operands[-2:]
        logs = [_hidden_log(part, depth - 1) for part in parts]
        if not any(logs) or not all(bounds(part)[0] >= 0 for part in parts):
            return None
        both = [log or apply("log", part) for log, part in zip(logs, parts, strict=True)]
        if name == "where":
            return apply("where", first, *both)
        return apply("add" if name == "mul" else "sub", *both)
    return None


def _log_complement(node: Node) -> Node | None:
    """log(1 - `node`), where `node` or that complement is held as a logit."""
    if isinstance(node, Read):
        log = _log_complement(node.source)
        return log and read(log, node.indices)
    if (parts := mapped(node, "sub")) and is_literal(parts[0], 1):
        return _hidden_log(parts[1])
    if mapped(node, "logistic"):
        return apply("neg", apply("softplus", node.operands[0]))
    return None


def as_index(index: Index) -> Node:
    """An index in canonical form: a table is `int32`, and keeps only the axes it varies along."""
    if isinstance(index, Node) and not isinstance(index, Data):
        return convert(index, np.int32)
    if isinstance(index, Data) and index.notes.get("index"):
        return index
    table = data(compress(np.asarray(index.value if isinstance(index, Data) else index)), np.int32)
    table.notes["index"] = True
    return table


def read(source: Node, indices: Sequence[Index]) -> Node:
    """`source[indices]`. Indices must be in range; any beyond the source's rank come first."""
    indices = ([0] * source.ndim + list(indices))[len(indices) :]
    nodes = [as_index(0 if n == 1 else i) for i, n in zip(indices, source.shape, strict=True)]
    tables = [node.value for node in nodes if isinstance(node, Data)]
    if len(tables) == len(nodes):
        axes = range(-source.ndim, 0)
        padded = isinstance(source, Data) and source.shape[:1] == (1,)
        if not padded and all(map(is_axis, tables, axes, source.shape)):
            return source
        if isinstance(source, Data):
            return data(take(source.value, tables), given=source.given)
    if isinstance(source, Read):
        return read(source.source, [read(index, nodes) for index in source.indices])
    if isinstance(source, Data) and source.dtype == np.int32 and varying_axes(source.shape):
        axis = varying_axes(source.shape)[0]
        if is_axis(source.value, axis, source.size):
            return nodes[axis]
    return intern(
        Read, _common_shape(*(node.shape for node in nodes)), source.dtype, (source, *nodes)
    )


def move_axes(node: Node, moves: Mapping[int, int]) -> Node:
    """`node` with each axis in `moves` put in its new place. Axes count from the end."""
    if node.shape[:1] != (1,) and all(
        a == b or length(node.shape, a) == 1 for a, b in moves.items()
    ):
        return node
    indices = [
        np.arange(n).reshape((n,) + (1,) * (-moves.get(axis, axis) - 1)) if n != 1 else 0
        for axis, n in enumerate(node.shape, -node.ndim)
    ]
    return read(node, indices)


def shift_axes(node: Node, by: int) -> Node:
    """`node` with `by` more axes of length one at its end, or fewer."""
    return move_axes(node, {axis: axis - by for axis in range(-node.ndim, 0)})


def reshape(node: Node, old: Shape, new: Shape) -> Node:
    if node.size == 1:
        return shift_axes(node, 0)
    if [n for n in old if n != 1] == [n for n in new if n != 1]:
        return move_axes(node, dict(zip(varying_axes(old), varying_axes(new), strict=True)))
    positions = np.arange(math.prod(old), dtype=np.int32).reshape(new)
    return read(node, np.unravel_index(positions, old))


def total(node: Node, shape: Shape, axes: Sequence[int] | None = None) -> Node:
    """The sum of `node`, broadcast to `shape`, over `axes` (from the end; all by default)."""
    axes = varying_axes(shape) if axes is None else axes
    real = tuple(sorted(axis for axis in axes if length(node.shape, axis) != 1))
    copies = math.prod(length(shape, axis) for axis in axes if axis not in real)
    if not copies:
        return data(0, node.dtype)
    return apply("mul", _total(node, real) if real else node, copies)


def _total(node: Node, axes: tuple[int, ...]) -> Node:
    if isinstance(node, Data):
        return data(node.value.sum(axes, keepdims=True), node.dtype, node.given)
    logs = mapped(node, "exp")
    if axes == (-1,) and logs and isinstance(logs[0], Input) and logs[0].log_simplex:
        return data(1, node.dtype)
    if isinstance(node, Read) and node.source.size < node.size:
        whole = [_whole_axis(node, axis) for axis in axes]
        inner = tuple(sorted(axis for axis in whole if axis is not None))
        if len(inner) == len(axes):
            return read(_total(node.source, inner), node.indices)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(node.shape, -node.ndim))
    return intern(Sum, shape, node.dtype, (node,), axes)


def _whole_axis(node: Read, axis: int) -> int | None:
    """The axis of the source that `axis` of a read runs along from end to end, if any."""
    users = [
        (own, index)
        for own, index in enumerate(node.indices, -node.source.ndim)
        if length(index.shape, axis) != 1
    ]
    own, index = users[0]
    alone = len(users) == 1 and isinstance(index, Data)
    return own if alone and is_axis(index.value, axis, node.source.shape[own]) else None  # type: ignore[attr-defined]


def total_into(node: Node, shape: Shape, targets: Sequence[Index], result: Shape) -> Node:
    """An array of shape `result`, to whose position `targets` each element of `node` is added."""
    indices = [as_index(0 if n == 1 else i) for i, n in zip(targets, result, strict=True)]
    kept = varying_axes(*(index.shape for index in indices))
    node = total(node, shape, [axis for axis in varying_axes(shape) if axis not in kept])
    moves = {}
    for place, (index, n) in enumerate(zip(indices, result, strict=True), -len(result)):
        for axis in varying_axes(index.shape):
            if isinstance(index, Data) and is_axis(index.value, axis, n):
                moves[axis] = place
    if len(moves) == len(varying_axes(result)):
        return move_axes(node, moves)
    tables = [index.value for index in indices if isinstance(index, Data)]
    if isinstance(node, Data) and len(tables) == len(indices):
        values, *tables = np.broadcast_arrays(node.value, *tables)
        sums = np.zeros(result, node.dtype)
        np.add.at(sums, tuple(tables), values)
        return data(sums, given=node.given)
    return intern(Sum, result, node.dtype, (node, *indices), ())


def call(function: Function, operands: Sequence[Node]) -> list[Node]:
    """Every result of an opaque function."""
    known = [operand for operand in operands if isinstance(operand, Data)]
    if len(known) == len(operands):
        with jax.core.eval_context():
            values = call_batched(function, [operand.value for operand in known])
        return [data(value, given=any(operand.given for operand in known)) for value in values]
    if len(operands) == 1 and (shared := _call_on_source(function, operands[0])):
        return shared
    batches = (
        operand.shape[: max(operand.ndim - len(core), 0)]
        for operand, core in zip(operands, function.core_shapes, strict=True)
    )
    batch = np.broadcast_shapes(*batches)
    return [
        intern(Call, batch + core, dtype, tuple(operands), function, position)
        for position, (core, dtype) in enumerate(function.results)
    ]


def _call_on_source(function: Function, operand: Node) -> list[Node] | None:
    """f(a[rows]) as f(a)[rows], where `rows` repeat: one factorisation for each cluster."""
    rank = len(function.core_shapes[0])
    if not isinstance(operand, Read) or operand.source.size >= operand.size or not rank:
        return None
    if not operand.source.shape[-rank:] == operand.shape[-rank:] == function.core_shapes[0]:
        return None
    if any(
        operand.shape[axis] > 1 and _whole_axis(operand, axis) != axis for axis in range(-rank, 0)
    ):
        return None
    return [
        read(
            result,
            [
                *(shift_axes(row, len(core) - rank) for row in operand.indices[:-rank]),
                *positions(core),
            ],
        )
        for result, (core, _) in zip(
            call(function, [operand.source]), function.results, strict=True
        )
    ]


def rebuild(node: Node, operands: Sequence[Node]) -> Node:
    """`node` over other operands, which broadcast to the shapes of its own."""
    if isinstance(node, Map):
        return apply(node.operation, *operands, parameter=node.parameter)
    if isinstance(node, Read):
        return read(operands[0], operands[1:])
    if isinstance(node, Call):
        return call(node.function, operands)[node.result]
    assert isinstance(node, Sum)
    shape = np.broadcast_shapes(*(operand.shape for operand in node.operands))
    if node.segments:
        return total_into(operands[0], shape, operands[1:], node.shape)
    return total(operands[0], shape, node.axes)


def substitute(root: Node, done: dict[Node, Node], affected: Callable[[Node], bool]) -> Node:
    """`root` with the replacements in `done`, to which every node rebuilt on the way is added."""
    for node in walk([root], Where(lambda node: node in done or not affected(node))):
        if node.operands:
            done[node] = rebuild(node, [done.get(operand, operand) for operand in node.operands])
    return done.get(root, root)


def positions(shape: Shape) -> list[Node]:
    """For each axis of `shape`, the index along it."""
    return [as_index(axis) for axis in grid(shape)]
