"""Whether a block's conditional is a known family, and if not, what prevents it."""

from __future__ import annotations

from contextlib import suppress

from gibbsdsl.analysis.algebra import NoRule
from gibbsdsl.analysis.structure import Structure, whole
from gibbsdsl.families.spaces import Between, HalfLine
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.nodes import Call, Map, Node, Where, walk
from gibbsdsl.ir.operations import PREDICATES
from gibbsdsl.lowering.local import local_graphs
from gibbsdsl.planning.plan import Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.base import Update
from gibbsdsl.updates.conjugate import match, may_be_conjugate
from gibbsdsl.updates.truncated import interval, match_truncated

LARGEST_DENSE = 128


def derive(graph: Graph, structure: Structure) -> Update | str:
    """The exact update of a block, or the reason that there is none."""
    if not may_be_conjugate(structure.block):
        return "no known family has this support"
    found = _whole(graph, structure)
    return (isinstance(found, str) and _truncated(structure)) or found


def joint_draw(graph: Graph, latents: tuple[Latent, ...], reason: str) -> Step | None:
    """One exact draw of all their elements, if they are few enough for dense algebra."""
    if sum(x.leaf.size for x in latents) <= LARGEST_DENSE:
        joint = whole(graph, latents)
        if not isinstance(derived := derive(graph, joint), str):
            return Step(joint, derived, f"derived by algebra; {reason}")
    return None


def _truncated(structure: Structure) -> Update | None:
    if (ends := interval(structure.block.latents[0])) is None:
        return None
    for uncut in (HalfLine(), Between())[: 1 + (ends[1] <= 1)]:
        with suppress(NoRule):
            stages = [local.natural_in(uncut) for run in local_graphs(structure) for local in run]
            found = {
                match_truncated(uncut, ends, {s: t.node for s, t in stage.items()})
                for stage in stages
            }
            if len(found) == 1 and None not in found:
                return found.pop()
    return None


def _whole(graph: Graph, structure: Structure) -> Update | str:
    block = structure.block
    try:
        stages = [local.natural for run in local_graphs(structure) for local in run]
    except NoRule as failure:
        return _blame(graph, structure, failure.node)
    found = [match(block, {s: bounds(t.node) for s, t in stage.items()}) for stage in stages]
    if found[0] and all(other == found[0] for other in found):
        return found[0]
    listed = ", ".join(sorted({str(statistic) for stage in stages for statistic in stage}))
    return f"its terms in {listed} fit no family on its support" if listed else "no term reads it"


def _operation(node: Node) -> str:
    if isinstance(node, Call):
        return node.function.name
    if not isinstance(node, Map):
        return "an index"
    if node.operation == "where" or node.operation in PREDICATES:
        return "a bound or `where`"
    names = {
        "positive_lgamma": "lgamma",
        "integer_pow": "a power",
        "mul": "a product",
        "div": "a power",
    }
    return names.get(node.operation, node.operation)


def _blame(graph: Graph, structure: Structure, culprit: Node) -> str:
    leaves, words = structure.block.leaves, _operation(culprit)
    origins = [
        factor.origin.name
        for factor in graph.factors
        if any(
            _operation(node) == words
            for node in walk([factor.terms.node], Where(lambda n: not n.reads(leaves)))
            if node.operands
        )
    ]
    return f"it goes through {words}" + (
        f" in {' or '.join(list(dict.fromkeys(origins))[:3])}" if origins else ""
    )
