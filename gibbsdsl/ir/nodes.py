"""The nodes of the term graph.

A node is an array. Shapes broadcast as in NumPy and a broadcast is never written out, so a node's
shape shows which axes it really varies along; a `Tensor` adds the shape that users see. Nodes are
hash-consed: equal expressions are one object, and `is` compares them. Make them with `ir.build`.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

Shape = tuple[int, ...]


@dataclass(eq=False, repr=False)
class Node:
    shape: Shape
    dtype: np.dtype
    operands: tuple[Node, ...]
    inputs: frozenset[Node] = field(init=False)
    notes: dict[str, Any] = field(init=False, default_factory=dict)
    """Facts that passes have derived about this node, kept for as long as it lives."""

    def __post_init__(self) -> None:
        self.inputs = frozenset()
        for operand in self.operands:
            # A set is shared where it can be, since a sum of many variables has a large one.
            if not operand.inputs <= self.inputs:
                self.inputs = self.inputs | operand.inputs if self.inputs else operand.inputs

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reads(self, inputs: Iterable[Node]) -> bool:
        return not self.inputs.isdisjoint(inputs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)})"


@dataclass(eq=False, repr=False)
class Input(Node):
    """An array that is bound when the graph is evaluated, such as a variable's stored value."""

    name: str
    bounds: tuple[float, float] | None = None
    log_simplex: bool = False
    """Whether the exponentials along the last axis are known to sum to one."""

    def __post_init__(self) -> None:
        self.inputs = frozenset([self])


@dataclass(eq=False, repr=False)
class Data(Node):
    """A known array. `given` marks what derives from the caller's data, not the model's text."""

    value: np.ndarray
    given: bool


@dataclass(eq=False, repr=False)
class Read(Node):
    """`source[indices]`, with one integer node per axis: a table, or a latent expression."""

    @property
    def source(self) -> Node:
        return self.operands[0]

    @property
    def indices(self) -> tuple[Node, ...]:
        return self.operands[1:]


@dataclass(eq=False, repr=False)
class Map(Node):
    """An elementwise operation from `ir.operations`."""

    operation: str
    parameter: Any


@dataclass(eq=False, repr=False)
class Sum(Node):
    """A sum over `axes`, which count from the end and remain with length one; or into segments.

    A sum into segments has one index node for each of its own axes, which says where each
    summand goes.
    """

    axes: tuple[int, ...]

    @property
    def summand(self) -> Node:
        return self.operands[0]

    @property
    def segments(self) -> tuple[Node, ...]:
        return self.operands[1:]


@dataclass(frozen=True)
class Function:
    """Code that the compiler cannot see into. It maps over any axes before its core shapes."""

    name: str
    run: Callable[..., Sequence[Any]] = field(compare=False)
    identity: Hashable
    core_shapes: tuple[Shape, ...]
    results: tuple[tuple[Shape, np.dtype], ...]


@dataclass(eq=False, repr=False)
class Call(Node):
    """One result of an opaque function."""

    function: Function
    result: int

    @property
    def core_shape(self) -> Shape:
        return self.function.results[self.result][0]


class Tensor(NamedTuple):
    """A node, and the shape that it is broadcast to."""

    node: Node
    shape: Shape


_interned: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def intern[N: Node](kind: type[N], shape: Shape, dtype: Any, *fields: Any) -> N:
    """The one node of this kind with these fields."""
    key = (kind, shape, np.dtype(dtype), *fields)
    node = _interned.get(key)
    if not isinstance(node, kind):
        node = _interned[key] = kind(shape, np.dtype(dtype), *fields)
    return node


def data(value: Any, dtype: Any = None, given: bool = False) -> Data:
    """A known array. Tables and literals are shared by content, so that equal reads are equal."""
    array = np.asarray(value, dtype)
    if given or (array.dtype.kind not in "iub" and array.size > 1):
        return Data(array.shape, array.dtype, (), array, given)
    contents = (
        array.tobytes() if array.size <= 8 else hashlib.sha256(np.ascontiguousarray(array)).digest()
    )
    node = _interned.get(key := (array.shape, array.dtype, contents))
    if not isinstance(node, Data):
        # A copy, since the caller may yet change the array, and the key would then be false.
        node = _interned[key] = Data(array.shape, array.dtype, (), array.copy(), given)
    return node


def placeholder(name: str, shape: Shape, dtype: Any, **facts: Any) -> Input:
    return Input(tuple(shape), np.dtype(dtype), (), name, **facts)


def walk(roots: Iterable[Node], skip: Container[Node] = ()) -> list[Node]:
    """Each node under `roots` once, operands first, without entering the nodes in `skip`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen and node not in skip:
            seen.add(node)
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.operands))
    return order


@dataclass(frozen=True)
class Where:
    """The nodes that satisfy a test, as a `skip` for `walk`."""

    test: Callable[[Any], bool]

    def __contains__(self, node: object) -> bool:
        return self.test(node)


def varying_axes(*shapes: Shape) -> tuple[int, ...]:
    """The axes, counted from the end, along which any of these shapes is not of length one."""
    found = {axis - len(shape) for shape in shapes for axis, n in enumerate(shape) if n != 1}
    return tuple(sorted(found))


def length(shape: Shape, axis: int) -> int:
    """The length of an axis counted from the end, which is one beyond the shape's rank."""
    return shape[axis] if -axis <= len(shape) else 1
