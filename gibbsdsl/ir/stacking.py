"""Stacking like nodes, so that a model written in a loop compiles as if written in arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gibbsdsl.ir.build import apply, call, move_axes, read, total, total_into
from gibbsdsl.ir.nodes import Call, Data, Map, Node, Read, Sum, Where, data, walk
from gibbsdsl.ir.tables import along

_FEWEST, _MANY = 8, 48
"""Fewer like nodes than this are left apart, unless they are among so many others."""


class Stack(NamedTuple):
    node: Node
    members: list[int]
    """Which of the original nodes it holds. If several, they lie along a new first axis."""
    shape: tuple[int, ...]
    """Its shape with that axis, which is there even for one member."""


def stack_alike(nodes: Sequence[Node]) -> list[Stack]:
    """`nodes` in stacks of those that differ only in their data and tables."""
    numbers: dict[Hashable, int] = {}
    forms: dict[Node, int] = {}
    for node in walk(nodes if len(nodes) >= _FEWEST else ()):
        details = [
            getattr(node, name, None)
            for name in ("operation", "parameter", "axes", "function", "result")
        ]
        form: Any = (
            type(node),
            node.shape,
            node.dtype.str,
            repr(details[1]),
            *details,
            *map(forms.get, node.operands),
        )
        forms[node] = numbers.setdefault(
            form if node.operands or isinstance(node, Data) else node, len(numbers)
        )
    groups: dict[Hashable, list[int]] = {}
    for position, node in enumerate(nodes):
        groups.setdefault(forms.get(node), []).append(position)
    stacks = []
    for members in groups.values():
        together = len(members) >= _FEWEST or len(nodes) >= _MANY
        for part in [members] if together else [[member] for member in members]:
            alike = tuple(nodes[member] for member in part)
            stacks.append(Stack(_stacked(alike), part, (len(part), *alike[0].shape)))
    return stacks


def _stacked(roots: tuple[Node, ...]) -> Node:
    done: dict[tuple[Node, ...], Node] = {}
    waiting = [roots]
    while waiting:
        nodes = waiting[-1]
        columns = list(zip(*(node.operands for node in nodes), strict=True))
        if nodes in done or len(set(nodes)) == 1:
            done.setdefault(waiting.pop(), nodes[0])
        elif missing := [column for column in columns if column not in done]:
            waiting += missing
        elif known := [node for node in nodes if isinstance(node, Data)]:
            values = np.stack([node.value for node in known])
            done[waiting.pop()] = data(values, given=any(node.given for node in known))
        else:
            done[waiting.pop()] = _join(nodes[0], len(nodes), [done[column] for column in columns])
    return done[roots]


def at_each(root: Node, values: Mapping[Node, Node]) -> Node:
    """`root` along a new first axis, along which some of its inputs take these `values`."""
    done, count = dict(values), max(value.shape[0] for value in values.values())
    for node in walk([root], Where(lambda node: node in values or not node.reads(values))):
        done[node] = _join(node, count, [done.get(operand, operand) for operand in node.operands])
    return done[root]


def _join(first: Node, count: int, stacked: list[Node]) -> Node:
    """`count` nodes like `first` along a new first axis, given their operands along theirs."""

    def lifted(position: int, rank: int) -> Node:
        """An operand, with the new axis in front of `rank` others."""
        return move_axes(stacked[position], {-first.operands[position].ndim - 1: -rank - 1})

    every = range(len(stacked))
    if isinstance(first, Map):
        return apply(
            first.operation, *(lifted(i, first.ndim) for i in every), parameter=first.parameter
        )
    if isinstance(first, Read):
        member = along(np.arange(count), -first.ndim - 1)
        return read(stacked[0], [member, *(lifted(i, first.ndim) for i in every[1:])])
    if isinstance(first, Call):
        batch = first.ndim - len(first.core_shape)
        operands = [
            lifted(i, batch + len(core)) for i, core in enumerate(first.function.core_shapes)
        ]
        return call(first.function, operands)[first.result]
    assert isinstance(first, Sum)
    shape = np.broadcast_shapes(*(operand.shape for operand in first.operands))
    summand, *segments = (lifted(i, len(shape)) for i in every)
    if not segments:
        return total(summand, (count, *shape), first.axes)
    member = along(np.arange(count), -len(shape) - 1)
    return total_into(summand, (count, *shape), [member, *segments], (count, *first.shape))
