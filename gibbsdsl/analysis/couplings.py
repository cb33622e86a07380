"""Terms that tie pairs of finite sites, as one weighted graph.

A pair's table F(a, b) is written as g(a) + h(b) + w [a = b]. Every table of two values has that
form, and so has a Potts model's. Each site then needs one sum over its neighbours.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from gibbsdsl.analysis.colouring import Listed
from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.references import Dependence
from gibbsdsl.analysis.structure import Structure
from gibbsdsl.families.spaces import Finite
from gibbsdsl.ir.build import substitute
from gibbsdsl.ir.nodes import Data, Input, Map, Node, Where, data, walk
from gibbsdsl.ir.tables import flatten

_FEWEST_SITES, _MOST_VALUES, _MOST_ENTRIES = 64, 16, 2**26
_STRONGEST = 64
"""Beyond this, the parts of a table would cancel away digits of the other terms."""


@dataclass(frozen=True, eq=False)
class Couplings:
    terms: list[Term]
    weights: sparse.csr_array
    """The symmetric matrix of w."""
    fields: np.ndarray
    """By value and site, the sum of g and h."""


def find_couplings(structure: Structure) -> Couplings | None:
    block, space = structure.block, structure.block.latents[0].space
    if not (
        isinstance(structure.colouring, Listed)
        and isinstance(space, Finite)
        and [leaf.shape for leaf in block.leaves] == [block.shape]
        and 2 <= len(space.values) <= _MOST_VALUES
        and block.size >= _FEWEST_SITES
    ):
        return None
    count, size = len(space.values), block.size
    terms, weights, fields = [], sparse.csr_array((size, size)), np.zeros((count, size))
    for term in structure.terms:
        table = _table(term, block.leaves[0], count)
        if table is None or (parts := _parts(table, count)) is None:
            continue
        first, second = (
            np.broadcast_to(flatten(r.tables, term.sites), term.shape).ravel()
            for r in term.references
        )
        for own, g, h in zip(fields, *parts[:2], strict=True):
            own += np.bincount(first, g, size) + np.bincount(second, h, size)
        tied = (parts[2] != 0) & (first != second)
        weights += sparse.csr_array((parts[2][tied], (first[tied], second[tied])), weights.shape)
        terms.append(term)
    return Couplings(terms, weights + weights.T, fields) if weights.nnz else None


def _table(term: Term, leaf: Input, count: int) -> Callable[[int, int], np.ndarray] | None:
    """F, if the term is a known elementwise function of what each of two references reads."""
    keys = [reference.key for reference in term.references if reference.members is None]
    plain = len(keys) == len(term.references) == 2 and term.node.inputs == {leaf}
    if not plain or term.node.size * count**2 > _MOST_ENTRIES:
        return None
    references = Dependence([leaf], term.sites, False)
    inner = walk([term.node], Where(lambda node: len(references(node)) < 2))
    sides = {x: references(x) for node in inner for x in node.operands if x.inputs}
    if not all(
        isinstance(node, Map) and {r.key for r in references(node)} == {*keys} for node in inner
    ):
        return None
    if not inner or not all(sides.values()):
        return None

    def at(root: Node, known: dict[Node, Node]) -> Node:
        return substitute(root, known, lambda node: bool(node.inputs))

    # What reads one site is the same when every site has that value.
    uniform: list[dict[Node, Node]] = [{leaf: data(c, leaf.dtype, True)} for c in range(count)]

    def table(*codes: int) -> np.ndarray:
        ends = {
            side: at(side, uniform[codes[keys.index(own[0].key)]])
            for side, own in sides.items()
            if len(own) == 1
        }
        found = at(term.node, ends)
        assert isinstance(found, Data)
        return np.broadcast_to(found.value, term.shape).ravel()

    return table


def _parts(
    table: Callable[[int, int], np.ndarray], count: int
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray] | None:
    """g and h for each value, and w; or nothing, if the table has no such form."""
    corner = table(0, 0)
    rounding = 8 * np.finfo(corner.dtype).eps * np.abs(corner)
    with np.errstate(invalid="ignore"):
        column = [table(a, 0) - corner.astype(float) for a in range(count)]
        row = [table(0, b) - corner.astype(float) for b in range(count)]
        twist = table(count - 1, 1) - corner.astype(float) - column[-1] - row[1]
        w = twist / 2 if count == 2 else twist
        g = [own + w * (a > 0) - w for a, own in enumerate(column)]
        h = [own + w * (b > 0) for b, own in enumerate(row)]
        if not (np.abs([*column, *row, w]) < _STRONGEST).all():
            return None
        for a, b in product(range(1, count), repeat=2) if count > 2 else ():
            found = table(a, b)
            error = np.abs(found - corner.astype(float) - g[a] - h[b] - w * (a == b))
            if not (error <= rounding + 8 * np.finfo(found.dtype).eps * (1 + np.abs(found))).all():
                return None
    return g, h, w
