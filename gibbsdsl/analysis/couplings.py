"""Terms that tie pairs of finite sites, as one weighted graph.

A pair's table F(a, b) is written as g(a) + h(b) + w [a = b]. Every table of two values has that
form, and so has a Potts model's. Each site then needs one sum over its neighbours.
"""

from __future__ import annotations

from dataclasses import dataclass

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
        parts = None if table is None else split_table(table)
        if parts is None or any(np.abs(part).max() > _STRONGEST for part in parts):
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


def _table(term: Term, leaf: Input, count: int) -> np.ndarray | None:
    """F by both values and pair, if the term is a known function of what two references read."""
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

    return np.array([[table(a, b) for b in range(count)] for a in range(count)])


def split_table(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """g and h by value and pair, and w by pair; or nothing, if the tables have no such form."""
    if not np.isfinite(table).all():
        return None
    rounding = 16 * np.finfo(table.dtype).eps * np.abs(table).max((0, 1))
    table = table.astype(float)
    twist = table[0, 0] + table[-1, 1] - table[0, 1] - table[-1, 0]
    w = twist / 2 if len(table) == 2 else twist
    table[np.diag_indices(len(table))] -= w
    g, h = table[:, 0] - table[0, 0], table[0] - table[0, 0]
    fits = (np.abs(row - own - table[0]) <= rounding for row, own in zip(table, g, strict=True))
    return (g, h, w) if all(map(np.all, fits)) else None
