"""Element-level dependence: which sites of a block each element of a node can read.

It is read off the graph, never from values or derivatives, and errs only towards reading more.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import sparse

from gibbsdsl.ir.bounds import is_finite
from gibbsdsl.ir.build import apply, as_index, mapped, positions, read, shift_axes
from gibbsdsl.ir.nodes import (
    Call,
    Data,
    Map,
    Node,
    Read,
    Shape,
    Sum,
    Where,
    data,
    varying_axes,
    walk,
)
from gibbsdsl.ir.tables import flatten, grid

_MOST_REFERENCES = 64
MOST_PAIRS = 50_000_000


@dataclass(frozen=True, eq=False)
class Reference:
    """At each position of a node where `mask` holds: the site `index`, or a group of sites.

    With `members`, the one index picks a row of that matrix, which lists the group's sites.
    """

    index: tuple[Node, ...]
    mask: Data
    members: sparse.csr_array | None = None

    @property
    def key(self) -> tuple[object, ...]:
        return (*self.index, id(self.members))

    @property
    def latent(self) -> bool:
        """Whether another variable decides which site is read."""
        return any(index.inputs for index in self.index)

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.mask.shape, *(index.shape for index in self.index))

    @property
    def tables(self) -> list[np.ndarray]:
        return [index.value for index in self.index if isinstance(index, Data)]


def _mask(node: Node) -> Data:
    """A mask in canonical form. One that is not known excludes nothing."""
    table = as_index(node.value) if isinstance(node, Data) else as_index(1)
    assert isinstance(table, Data)
    return data(table.value, bool)


EVERY_SITE = Reference((), data(True), sparse.csr_array((1, 1), dtype=bool))
References = tuple[Reference, ...]


def pairs(reference: Reference, sites: Shape, groups: np.ndarray, count: int) -> sparse.csr_array:
    """Which sites are read by each of `count` groups, into which `groups` puts the positions."""
    lengths = sites if reference.members is None else reference.members.shape[:1]
    flat = flatten(reference.tables, lengths)
    rows, columns, mask = np.broadcast_arrays(groups, flat, reference.mask.value)
    rows, columns = (rows.ravel(), columns.ravel()) if mask.all() else (rows[mask], columns[mask])
    matrix = sparse.csr_array(
        (np.ones(len(rows), bool), (rows, columns)), (count, math.prod(lengths))
    )
    return matrix if reference.members is None else matrix @ reference.members


def pair_count(reference: Reference, shape: Shape) -> float:
    """About how many pairs of a position in `shape` and a site `reference` makes."""
    if reference.members is None or reference.latent:
        return 0
    widths = np.diff(reference.members.indptr)[reference.tables[0]]
    return float(widths.mean()) * math.prod(shape)


class Dependence:
    """The references of nodes to the sites of `leaves`, whose leading axes have shape `sites`.

    With `follow_latents`, a read at a latent index keeps that index, which is how `mu[z]` is seen
    to read one element given `z`. Without it, such a read may be of any element along that axis.
    """

    def __init__(self, leaves: Collection[Node], sites: Shape, follow_latents: bool) -> None:
        self.leaves, self.sites, self.follow_latents = frozenset(leaves), sites, follow_latents
        self._found: dict[Node, References] = {}

    def __call__(self, root: Node) -> References:
        for node in walk([root], Where(lambda n: n in self._found or not n.reads(self.leaves))):
            self._found[node] = _merged(self._references(node))
        return self._found.get(root, ())

    def of_all(self, nodes: Sequence[Node]) -> References:
        return _merged([reference for node in nodes for reference in self(node)])

    def _references(self, node: Node) -> list[Reference]:
        if isinstance(node, Map):
            return self._of_map(node)
        if isinstance(node, Read):
            return self._of_read(node)
        if isinstance(node, Sum):
            return (
                self._of_segments(node)
                if node.segments
                else [self._collapse(r, node.axes) for r in self(node.summand)]
            )
        if isinstance(node, Call):
            return [
                _reindexed(
                    self._collapse(reference, range(-len(core), 0)),
                    len(node.core_shape) - len(core),
                )
                for operand, core in zip(node.operands, node.function.core_shapes, strict=True)
                for reference in self(operand)
            ]
        return [Reference(tuple(positions(node.shape)[: len(self.sites)]), data(True))]

    def _of_map(self, node: Map) -> list[Reference]:
        masks = [_sparse_factor(node)] * len(node.operands)
        if node.operation == "where" and isinstance(test := node.operands[0], Data):
            masks = [test, test, apply("not", test)]
        return [
            r if r is EVERY_SITE else replace(r, mask=_mask(apply("and", r.mask, mask)))
            for operand, mask in zip(node.operands, masks, strict=True)
            for r in self(operand)
        ]

    def _of_read(self, node: Read) -> list[Reference]:
        unknown = [
            axis
            for axis, index in enumerate(node.indices, -node.source.ndim)
            if index.reads(self.leaves) or (index.inputs and not self.follow_latents)
        ]
        found = [reference for index in node.indices for reference in self(index)]
        for reference in (self._collapse(r, unknown) for r in self(node.source)):
            if reference is not EVERY_SITE:
                index = tuple(as_index(read(part, node.indices)) for part in reference.index)
                reference = Reference(
                    index, _mask(read(reference.mask, node.indices)), reference.members
                )
            found.append(reference)
        return found

    def _of_segments(self, node: Sum) -> list[Reference]:
        inner = self.of_all(node.operands)
        tables = [index.value for index in node.segments if isinstance(index, Data)]
        if len(tables) < len(node.segments):
            return [self._collapse(r, varying_axes(r.shape)) for r in inner]
        return [self._grouped(r, flatten(tables, node.shape), node.shape) for r in inner]

    def _collapse(self, reference: Reference, axes: Sequence[int]) -> Reference:
        """What is read anywhere along `axes`."""
        if not set(axes) & set(varying_axes(reference.shape)):
            return reference
        shape = reference.shape
        kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape, -len(shape)))
        return self._grouped(reference, flatten(grid(kept), kept), kept)

    def _grouped(self, reference: Reference, groups: np.ndarray, shape: Shape) -> Reference:
        if reference is EVERY_SITE or reference.latent:
            return EVERY_SITE
        if pair_count(reference, np.broadcast_shapes(reference.shape, groups.shape)) > MOST_PAIRS:
            return EVERY_SITE
        members = pairs(reference, self.sites, groups, math.prod(shape))
        if members.nnz == math.prod(members.shape):
            return EVERY_SITE
        return Reference((as_index(flatten(grid(shape), shape)),), data(True), members)


def _reindexed(reference: Reference, by: int) -> Reference:
    if reference is EVERY_SITE:
        return reference
    index = tuple(as_index(shift_axes(part, by)) for part in reference.index)
    return Reference(index, _mask(shift_axes(reference.mask, by)), reference.members)


def _sparse_factor(node: Node) -> Node:
    """Where a product can be nonzero, if a known, mostly zero matrix is among its factors."""
    factors = list(mapped(node, "mul"))
    # Zero hides the other factors only if they are finite.
    if not all(map(is_finite, factors)):
        return data(True)
    for factor in islice(factors, 16):
        factors += mapped(factor, "mul")
        is_matrix = isinstance(factor, Data) and len(varying_axes(factor.shape)) > 1
        if is_matrix and np.count_nonzero(factor.value) * 4 <= factor.size:  # type: ignore[attr-defined]
            return apply("ne", factor, 0)
    return data(True)


def _merged(references: Sequence[Reference]) -> References:
    by_key: dict[object, Reference] = {}
    for reference in references:
        if reference is EVERY_SITE:
            return (EVERY_SITE,)
        if (twin := by_key.get(reference.key)) is not None:
            reference = replace(twin, mask=_mask(apply("or", twin.mask, reference.mask)))
        if reference.mask.value.any():
            by_key[reference.key] = reference
    return tuple(by_key.values()) if len(by_key) <= _MOST_REFERENCES else (EVERY_SITE,)
