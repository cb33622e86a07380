"""Tabulation: when many sites share a few distinct conditionals, each is worked out once.

On an Ising lattice, a site's conditional depends only on four spins and one pixel. Each array that
it depends on is one digit in the number of the site's class.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import add_all, apply, convert, substitute
from gibbsdsl.ir.nodes import Data, Input, Map, Node, Where, data, walk

_MOST_CLASSES = 2**14
_SITES_PER_CLASS = 4
_FEW = 8


@dataclass(frozen=True)
class Tabulation:
    count: int
    density: Node
    """The density for each of `count` classes of site."""
    classes: Node
    """The class of each site."""

    def at(self, values: Mapping[Input, np.ndarray]) -> Node:
        """The density for each class, where these inputs have these values."""
        known: dict[Node, Node] = {key: data(value, given=True) for key, value in values.items()}
        return substitute(self.density, known, lambda node: node.reads(values))

    def chances(self, values: Sequence[Mapping[Input, np.ndarray]]) -> list[Node]:
        """The probability of each of `values` in each class. NaN forbids a value, as -inf does."""
        logits = [apply("where", apply("gt", x, -np.inf), x, -np.inf) for x in map(self.at, values)]
        top = reduce(partial(apply, "max"), logits)
        weights = [apply("exp", apply("sub", logit, top)) for logit in logits]
        return [apply("div", weight, add_all(weights)) for weight in weights]


class _Digit(NamedTuple):
    node: Node
    """At each site, a number below `base`."""
    base: int
    meanings: dict[Node, np.ndarray]
    """The value that some arrays have at each of those numbers."""


def tabulate(density: Node, candidates: Collection[Node] = ()) -> Tabulation | None:
    """`density` as a table, if it is an elementwise function of arrays that take few values."""
    most = min(_MOST_CLASSES, density.size // _SITES_PER_CLASS)
    arrays = _arrays(density, candidates)
    moving = [array for array in arrays if not isinstance(array, Data)]
    room = most / math.prod(map(_count, moving))
    if not arrays or room < 1 or any(array.reads(candidates) for array in moving):
        return None
    known = _known_digits([array for array in arrays if isinstance(array, Data)], int(room))
    if known is None:
        return None
    digits = [*map(_moving_digit, moving), *known]
    count = math.prod(digit.base for digit in digits)
    dtype = np.uint8 if count <= 256 else np.int16
    columns: dict[Node, Node] = {}
    terms, place = [], 1
    for node, base, meanings in reversed(digits):
        numbers = np.arange(count) // place % base
        columns |= {a: data(own[numbers], a.dtype, given=True) for a, own in meanings.items()}
        terms.append(apply("mul", convert(node, dtype), place if base > 1 else 0))
        place *= base
    table = substitute(density, columns, lambda node: node.size > 1)
    return Tabulation(count, table, add_all(terms[::-1]))


def _count(array: Node) -> float:
    """How many values an array that is not known can take."""
    low, high = bounds(array)
    return high - low + 1 if array.dtype.kind in "biu" and low <= high else math.inf


def _arrays(density: Node, candidates: Collection[Node]) -> list[Node]:
    """What `density` is an elementwise function of, cut where that leaves the fewest classes."""
    below: dict[Node, dict[Node, None]] = {}
    for node in walk([density], Where(lambda node: not isinstance(node, Map) or node.size == 1)):
        parts = (below.get(own, {own: None}) for own in node.operands if own.size > 1)
        found = dict.fromkeys(array for part in parts for array in part)
        apart = math.prod(2 if isinstance(array, Data) else _count(array) for array in found)
        whole = _count(node) < apart and not node.reads(candidates)
        below[node] = {node: None} if whole else found
    return list(below.get(density, ()))


def _moving_digit(array: Node) -> _Digit:
    low, base = int(bounds(array)[0]), int(_count(array))
    return _Digit(apply("sub", array, low) if low else array, base, {array: low + np.arange(base)})


def _known_digits(arrays: Sequence[Data], most: int) -> list[_Digit] | None:
    """Arrays share a digit where that makes no larger array, so a lattice's edges cost its sides.

    There is no answer if the digits have more than `most` combinations.
    """
    digits: list[_Digit] = []
    for array in sorted(arrays, key=lambda array: -array.size):
        if (own := _known_digit(array, most)) is None:
            return None
        for position, other in enumerate(digits):
            if math.prod(np.broadcast_shapes(other.node.shape, array.shape)) == other.node.size:
                digits[position] = _joined(other, own)
                break
        else:
            digits.append(own)
        if math.prod(digit.base for digit in digits) > most:
            return None
    return digits


def _known_digit(array: Data, most: int) -> _Digit | None:
    values = array.value
    # Comparisons are many times quicker than a sort, and a sample usually shows every value.
    found = np.unique(values.flat[:: values.size // (4 * most) + 1])
    if len(found) > most or np.isnan(found).any():
        return None
    if len(found) <= _FEW:
        codes, seen = np.zeros(values.shape, np.uint8), 0
        for code, value in enumerate(found):
            seen += np.count_nonzero(same := values == value)
            codes += same.view(np.uint8) * np.uint8(code)
    if len(found) > _FEW or seen < values.size:
        found = np.unique(values)
        if len(found) > most:
            return None
        codes = np.searchsorted(found, values).astype(np.min_scalar_type(len(found)))
    return _Digit(data(codes, given=True), len(found), {array: found})


def _joined(first: _Digit, second: _Digit) -> _Digit:
    assert isinstance(first.node, Data) and isinstance(second.node, Data)
    used = np.arange(first.base * second.base)
    dtype = np.min_scalar_type(len(used))
    codes = first.node.value * dtype.type(second.base) + second.node.value
    if len(used) > _FEW:
        occurs = np.zeros(len(used), bool)
        occurs[codes] = True
        used, codes = used[occurs], (np.cumsum(occurs) - 1).astype(dtype)[codes]
    meanings = {array: own[used // second.base] for array, own in first.meanings.items()}
    meanings |= {array: own[used % second.base] for array, own in second.meanings.items()}
    return _Digit(data(codes, given=True), len(used), meanings)
