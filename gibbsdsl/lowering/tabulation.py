"""Tabulation: when many sites share a few distinct conditionals, each is worked out once.

On an Ising lattice, a site's conditional depends only on four spins and one pixel.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import add_all, apply, convert, substitute
from gibbsdsl.ir.nodes import Data, Input, Map, Node, Where, data, walk

_MOST_CLASSES = 4096
_SITES_PER_CLASS = 8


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


def tabulate(density: Node) -> Tabulation | None:
    """`density` as a table, if it is an elementwise function of arrays that take few values."""
    most = min(_MOST_CLASSES, density.size // _SITES_PER_CLASS)
    inner = walk([density], Where(lambda node: not isinstance(node, Map) or node.size == 1))
    operands = (operand for node in inner for operand in node.operands)
    arrays = list(dict.fromkeys(a for a in operands if a.size > 1 and not isinstance(a, Map)))
    values, count = [], 1
    for array in arrays:
        values.append(_values(array, most // count))
        count *= len(values[-1])
        if not count:
            return None
    if not arrays:
        return None
    dtype = np.uint8 if count <= 255 else np.int16
    columns: dict[Node, Node] = {}
    digits: list[Node] = []
    for position, (array, own) in enumerate(zip(arrays, values, strict=True)):
        place = math.prod(map(len, values[:position]))
        columns[array] = data(own[np.arange(count) // place % len(own)], array.dtype, given=True)
        if isinstance(array, Data):
            digit: Node = data(np.searchsorted(own, array.value), dtype, given=True)
        else:
            digit = convert(apply("sub", array, own[0]) if array.dtype != bool else array, dtype)
        digits.append(apply("mul", digit, place))
    # The known digits come first, so that they fold into one array.
    digits.sort(key=lambda digit: bool(digit.inputs))
    return Tabulation(count, substitute(density, columns, lambda n: n.size > 1), add_all(digits))


def _values(array: Node, most: int) -> np.ndarray:
    """The values that `array` can take, in order; or none, if there may be more than `most`."""
    low, high = bounds(array)
    found: np.ndarray = np.zeros(0)
    if isinstance(array, Data) and low <= high:
        if len(np.unique(array.value.flat[: 4 * most])) <= most:
            found = np.unique(array.value)
    elif array.dtype.kind in "biu" and high - low < most:
        found = np.arange(int(low), int(high) + 1)
    return found if len(found) <= most else found[:0]
