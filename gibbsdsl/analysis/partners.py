"""Sums over rows that look their vectors up in one known table, as ratings do their items.

Products of the vectors are taken once for each such partner. The rows then only add them up, with
their weights. The shapes are those of `analysis.contraction`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gibbsdsl.analysis.contraction import product, worked_out_at
from gibbsdsl.ir.build import apply, is_literal, mapped, read, total_into
from gibbsdsl.ir.chunks import best_width, cut
from gibbsdsl.ir.nodes import Data, Map, Node, Read, Shape, Where, data, varying_axes, walk
from gibbsdsl.ir.tables import along, flatten, grid

_FEWEST_ROWS = 1024
_WIDEST = 16
"""XLA adds whole rows in vectors only where LLVM unrolls the loop over them."""
_CHUNK_COST = 3
_MOST_PAIRS, _MOST_TABULATED = 400, 2**21
"""Beyond these a table of outer products leaves the cache, and a matrix product is quicker."""


def sum_of_partners(
    factors: Sequence[Node], extra: Shape, shape: Shape, targets: Sequence[Node], result: Shape
) -> Node | None:
    """The sum, of shape `extra + result`, if it is of this kind."""
    rank, known = len(shape), [target.value for target in targets if isinstance(target, Data)]
    if len(extra) not in (1, 2) or math.prod(shape) < _FEWEST_ROWS or len(known) < len(targets):
        return None
    factors, kept = _unmasked(
        [worked_out_at(f, grid(f.shape)) if _varies_before(f, rank) else f for f in factors], rank
    )
    vectors = [f for f in factors if _varies_before(f, rank)]
    if (table := _common_table(vectors, rank)) is None:
        return None
    rows, count = np.flatnonzero(np.broadcast_to(kept, shape)), int(table.max()) + 1
    if 2 * count > len(rows):
        return None
    partners, owners = (
        np.broadcast_to(part, shape).ravel()[rows] for part in (table, flatten(known, result))
    )
    # One row stands for all with its partner. One more partner, whose vector is zero, pads.
    examples = np.zeros(count + 1, np.int64)
    examples[partners] = rows
    sides, places = _tabulated(vectors, extra, np.unravel_index(examples[:, None], shape))
    sides = [apply("where", data(np.arange(count + 1)[:, None] < count), s, 0) for s in sides]

    window = tuple(int(place.max()) + 1 for place in places)
    counts = np.bincount(owners, minlength=math.prod(result))
    outer = len(sides) == 1
    chunks = cut(
        counts, best_width(counts, _CHUNK_COST, _WIDEST) if outer else best_width(counts, extra[0])
    )
    spread = (..., *[None] * len(window))
    entries = np.argsort(owners, kind="stable")[chunks.entries][spread]
    looked_up = np.where(chunks.used[spread], partners[entries], count)
    terms = [read(side, [looked_up, axis]) for side, axis in zip(sides, grid(window), strict=True)]
    if weights := [f for f in factors if f not in vectors]:
        weight = read(product(weights), np.unravel_index(rows[entries], shape))
        terms[0] = apply("mul", weight, terms[0])
    sums = total_into(
        product(terms),
        chunks.used.shape + window,
        [along(chunks.owners, -len(window) - 2), *grid(window)],
        (len(counts), *window),
    )
    behind = (..., *[None] * len(result))
    return read(sums, [flatten(grid(result), result), *(place[behind] for place in places)])


def _tabulated(
    vectors: Sequence[Node], extra: Shape, examples: Sequence[np.ndarray]
) -> tuple[list[Node], list[np.ndarray]]:
    """By partner, the product of `vectors` or its two sides; and the columns that `extra` reads."""

    def at(chosen: Sequence[Node], *components: np.ndarray) -> list[Node]:
        return [worked_out_at(vector, [*components, *examples]) for vector in chosen]

    pairs, places = _distinct(extra, mirrored=extra == extra[::-1])
    if Counter(at(vectors, *pairs)) != Counter(at(vectors, *pairs[::-1])):
        pairs, places = _distinct(extra, mirrored=False)
    axes, size = range(-len(examples) - 2, -len(examples)), len(pairs[0])
    sides = [[v for v in vectors if axis in varying_axes(v.shape)] for axis in axes]
    large = size > _MOST_PAIRS or size * len(examples[0]) > _MOST_TABULATED
    if large and all(sides) and set(sides[0]).isdisjoint(sides[1]):
        columns = (at(side, *[np.arange(n)] * 2) for side, n in zip(sides, extra, strict=True))
        return list(map(product, columns)), grid(extra)
    return [product(at(vectors, *pairs))], [places]


def _varies_before(node: Node, rank: int) -> bool:
    return any(axis < -rank for axis in varying_axes(node.shape))


def _unmasked(factors: Sequence[Node], rank: int) -> tuple[list[Node], np.ndarray]:
    """`factors` without the known masks on their rows, and which rows all of those keep."""
    plain, kept = [], np.array(True)
    for factor in factors:
        while (parts := mapped(factor, "where")) and is_literal(parts[2], 0):
            if not isinstance(parts[0], Data) or parts[0].ndim > rank:
                break
            factor, kept = parts[1], kept & parts[0].value
        plain.append(factor)
    return plain, kept


def _common_table(vectors: Sequence[Node], rank: int) -> np.ndarray | None:
    """The table through which `vectors` depend on the rows, if there is just one."""

    def by_row(node: Node) -> bool:
        return any(axis >= -rank for axis in varying_axes(node.shape))

    maps = walk(vectors, Where(lambda node: not isinstance(node, Map)))
    parts = {*vectors, *(operand for node in maps for operand in node.operands)} - {*maps}
    if not all(isinstance(part, Read) for part in filter(by_row, parts)):
        return None
    match list({i for part in filter(by_row, parts) for i in part.operands[1:] if by_row(i)}):
        case [Data() as table] if table.ndim <= rank:
            return table.value
    return None


def _distinct(extra: Shape, mirrored: bool) -> tuple[Sequence[np.ndarray], np.ndarray]:
    """The positions in `extra` that must be worked out, and which of them each position is."""
    places = np.arange(math.prod(extra)).reshape(extra)
    listed, places = np.unique(
        np.maximum(places, places.T) if mirrored else places, return_inverse=True
    )
    return np.unravel_index(listed, extra), places
