"""Sums of products of factors, arranged so that they are cheap to take.

The factors lie over some rows, of shape `shape`, with the axes `extra` in front for the components
of a vector. Each row is added into its `targets`, in an array of shape `result`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from gibbsdsl.analysis.terms import opened
from gibbsdsl.ir.build import apply, is_literal, mapped, positions, read, total_into
from gibbsdsl.ir.chunks import best_width, cut
from gibbsdsl.ir.nodes import Data, Map, Node, Read, Shape, Where, data, length, varying_axes, walk
from gibbsdsl.ir.sums import subscripts
from gibbsdsl.ir.tables import along, flatten, grid

_FEWEST_ROWS, _DEEPEST = 1024, 24
_WIDEST = 16
"""XLA adds whole rows in vectors only where LLVM unrolls the loop over them."""
_MOST_PAIRS, _MOST_TABULATED = 160, 2**21
"""Beyond these a table of outer products leaves the cache, and a matrix product is quicker."""


def product(factors: Sequence[Node]) -> Node:
    """Known factors first, so that they fold, and then the smaller ones."""
    ordered = sorted(factors, key=lambda factor: (bool(factor.inputs), factor.size))
    return reduce(partial(apply, "mul"), ordered)


def worked_out_at(root: Node, position: Sequence[np.ndarray]) -> Node:
    """`root` at some positions, computed for those alone."""

    @cache
    def at(node: Node, depth: int) -> Node:
        source = node.source if isinstance(node, Read) else None
        if isinstance(source, Map) and 2 * source.size > node.size:
            node = opened(node)
        if not isinstance(node, Map) or node.size == 1 or depth == _DEEPEST:
            return read(node, position)
        operands = (at(operand, depth + 1) for operand in node.operands)
        return apply(node.operation, *operands, parameter=node.parameter)

    return at(root, 0)


def constant_and_varying(
    factors: Sequence[Node], targets: Sequence[Node], result: Shape
) -> tuple[list[Node], list[Node]]:
    """What is constant within each sum stays outside it, so that a sum of data is taken once."""
    constants = [_at_targets(factor, targets, result) for factor in factors]
    varying = [f for f, constant in zip(factors, constants, strict=True) if constant is None]
    return [constant for constant in constants if constant is not None], varying


def _at_targets(factor: Node, targets: Sequence[Node], result: Shape) -> Node | None:
    """`factor` for each position of `result`, if it is the same for all that is added there."""
    if factor.size == 1:
        return factor
    if list(targets) == positions(result):
        return factor if set(varying_axes(factor.shape)) <= set(varying_axes(result)) else None
    same = isinstance(factor, Read) and factor.indices == tuple(targets)
    return factor.operands[0] if same and factor.operands[0].shape == result else None


def sum_of_products(
    factors: Sequence[Node], extra: Shape, shape: Shape, targets: Sequence[Node], result: Shape
) -> Node:
    """The sum, of shape `result`, where `targets` say where the extra axes go as well."""
    full = extra + shape
    # Two sides, one for each of two components, make a matrix product.
    last = [f for f in factors if len(extra) > 1 and length(f.shape, -len(full)) > 1]
    sides = [product(side) for side in (last, [f for f in factors if f not in last]) if side]
    known = [side for side in sides if isinstance(side, Data)]
    if len(known) == 2:
        # Their product would be folded whole, before its sum.
        kept = varying_axes(*(target.shape for target in targets))
        axes = [a for a in varying_axes(*(side.shape for side in known)) if a not in kept]
        sums = np.einsum(
            subscripts(known[0].shape, known[1].shape, axes),
            *(side.value.squeeze() for side in known),
            optimize=True,
        )
        both = _without(np.broadcast_shapes(*(side.shape for side in known)), axes)
        sides = [data(sums.reshape(both), given=any(side.given for side in known))]
        full = _without(full, axes)
    return total_into(product(sides), full, targets, result)


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape, -len(shape)))


def sum_of_partners(
    factors: Sequence[Node], extra: Shape, shape: Shape, targets: Sequence[Node], result: Shape
) -> Node | None:
    """The sum, of shape `extra + result`, if each row looks its vectors up in one known table.

    That is how a user's ratings read the items. Products of the vectors are then taken once for
    each partner, and the rows only add them up, with their weights.
    """
    if not extra or math.prod(shape) < _FEWEST_ROWS or any(t.inputs for t in targets):
        return None
    factors, kept = _unmasked(factors, len(shape))
    weights = [f for f in factors if not _varies_before(f, len(shape))]
    vectors = [worked_out_at(f, grid(f.shape)) for f in factors if f not in weights]
    table = _common_table(vectors, len(shape))
    rows = np.flatnonzero(np.broadcast_to(kept, shape))
    if table is None or len(extra) > 2 or 2 * (count := int(table.max()) + 1) > len(rows):
        return None
    partners = np.broadcast_to(table, shape).ravel()[rows]
    # One row stands for all with its partner. One more partner, whose vector is zero, pads.
    examples = np.zeros(count + 1, np.int64)
    examples[partners] = rows
    example = np.unravel_index(examples[:, None], shape)

    def at_partners(chosen: Sequence[Node], *components: np.ndarray) -> list[Node]:
        return [worked_out_at(factor, [*components, *example]) for factor in chosen]

    def tabulated(parts: Sequence[Node]) -> Node:
        return apply("where", data(np.arange(count + 1)[:, None] < count), product(parts), 0)

    pairs, places = _distinct(extra, mirrored=len(extra) == 2 and extra[0] == extra[1])
    if Counter(at_partners(vectors, *pairs)) != Counter(at_partners(vectors, *pairs[::-1])):
        pairs, places = _distinct(extra, mirrored=False)
    sides = [[f for f in vectors if varying_axes(f.shape)[0] == a - len(shape)] for a in (-2, -1)]
    size = len(pairs[0])
    as_matrices = all(sides) and (size > _MOST_PAIRS or size * count > _MOST_TABULATED)
    as_matrices &= not any(-len(shape) - 1 in varying_axes(f.shape) for f in sides[0])

    known = [target.value for target in targets if isinstance(target, Data)]
    owners = np.broadcast_to(flatten(known, result), shape).ravel()[rows]
    counts = np.bincount(owners, minlength=math.prod(result))
    width = best_width(counts, extra[0]) if as_matrices else best_width(counts, 3, _WIDEST)
    chunks = cut(counts, width)
    entries = np.argsort(owners, kind="stable")[chunks.entries]
    window = extra if as_matrices else (size,)
    spread = (..., *[None] * len(window))
    looked_up = np.where(chunks.used, partners[entries], count)[spread]
    if as_matrices:
        tables = [
            at_partners(side, *[np.arange(n)] * 2) for side, n in zip(sides, extra, strict=True)
        ]
    else:
        tables = [at_partners(vectors, *pairs)]
    first, *rest = (
        read(tabulated(parts), [looked_up, axis])
        for parts, axis in zip(tables, grid(window), strict=True)
    )
    if weights:
        weight = read(product(weights), np.unravel_index(rows[entries][spread], shape))
        first = apply("mul", weight, first)
    sums = total_into(
        product([first, *rest]),
        entries.shape + window,
        [along(chunks.owners, -len(window) - 2), *grid(window)],
        (len(counts), *window),
    )
    behind = (..., *[None] * len(result))
    components = grid(extra) if as_matrices else [places]
    return read(sums, [flatten(grid(result), result), *(part[behind] for part in components)])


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
