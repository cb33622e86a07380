"""Running sums: a wide sum is taken once for an update, and then kept up to date site by site."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.references import Dependence
from gibbsdsl.analysis.structure import Structure
from gibbsdsl.ir.bounds import is_finite
from gibbsdsl.ir.build import add_all, apply, total_into
from gibbsdsl.ir.nodes import Call, Data, Input, Map, Node, Sum, Where, placeholder, walk
from gibbsdsl.ir.operations import PREDICATES
from gibbsdsl.lowering.restriction import Restriction, this_colour
from gibbsdsl.lowering.rows import Rows

_NARROW = 8
_TAME = PREDICATES | {
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "max",
    "min",
    "where",
    "convert",
    "and",
    "or",
    "not",
}


@dataclass(frozen=True, eq=False)
class RunningSum:
    node: Sum
    held: Input
    """Its value at the current state."""
    summands: Term

    def changed(self, rows: Sequence[Rows], before: Restriction, after: Restriction) -> Node:
        """Its value once the summands in `rows` have gone from `before` to `after`."""
        node, changes = self.node, []
        for own in rows:
            new, old = (side.at(node.summand, own) for side in (after, before))
            if any(index.reads(before.layouts) for index in node.segments):
                parts = [(new, after), (apply("neg", old), before)]
            else:
                parts = [(apply("sub", new, old), before)]
            for change, side in parts:
                targets = [side.at(index, own) for index in node.segments] or list(
                    map(this_colour, own.positions)
                )
                changes.append(
                    total_into(
                        apply("where", this_colour(own.real), change, 0),
                        own.shape,
                        targets,
                        node.shape,
                    )
                )
        return add_all([self.held, *changes])


def find_running_sums(structure: Structure) -> list[RunningSum]:
    """The sums worth keeping, inner ones first."""
    block, colours = structure.block, structure.colouring.count
    roots = [term.node for term in structure.terms if not term.single]
    if colours == 1:
        return []
    dependence = Dependence(block.leaves, block.shape, follow_latents=False)
    found = []
    for node in walk(roots, Where(lambda other: not other.reads(block.leaves))):
        if not isinstance(node, Sum):
            continue
        shape = np.broadcast_shapes(*(operand.shape for operand in node.operands))
        wide = math.prod(shape) > _NARROW * node.size and colours * node.size <= 4 * math.prod(
            shape
        )
        if (wide or node.segments) and _safe(node, roots, block.leaves):
            summands = Term(node.summand, shape, block.shape, dependence.of_all(node.operands))
            if not summands.dense:
                found.append(
                    RunningSum(node, placeholder("running sum", node.shape, node.dtype), summands)
                )
    return found


def _safe(node: Sum, roots: Sequence[Node], leaves: Collection[Node]) -> bool:
    """Whether subtracting an old summand cannot cancel away digits that matter.

    That takes summands of wildly different sizes (exponentials) and a reader that minds (a log).
    """
    if node.dtype.kind != "f" or _tame([node.summand], lambda other: other.reads(leaves)):
        return not any(map(_holds_infinity, walk([node.summand])))
    above: set[Node] = {node}
    for other in walk(roots):
        if not above.isdisjoint(other.operands):
            above.add(other)
    return is_finite(node.summand) and _tame(roots, above.__contains__, node)


def _tame(roots: Sequence[Node], varies: Callable[[Node], bool], stop: Node | None = None) -> bool:
    """Whether `roots` are piecewise polynomials in what `varies`."""
    for node in walk(roots, Where(lambda other: other is stop or not varies(other))):
        if isinstance(node, Call):
            return False
        if isinstance(node, Map) and node.operation not in _TAME:
            power = node.operation == "integer_pow" and node.parameter > 0
            if not power and not (node.operation == "div" and not varies(node.operands[1])):
                return False
    return True


def _holds_infinity(node: Node) -> bool:
    return isinstance(node, Data) and not is_finite(node)
