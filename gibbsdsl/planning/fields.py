"""Finding latent Gaussian fields, and the hyperparameters that should move with them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.expansion import Expansion
from gibbsdsl.analysis.predictors import NotLinear
from gibbsdsl.analysis.structure import block_terms, whole
from gibbsdsl.families.spaces import Between, Continuous, HalfLine
from gibbsdsl.ir.build import mapped
from gibbsdsl.ir.nodes import Node, Where, walk
from gibbsdsl.planning.conjugacy import LARGEST_DENSE, joint_draw
from gibbsdsl.planning.groups import connected, few
from gibbsdsl.planning.plain import is_slice
from gibbsdsl.planning.plan import Step, listed
from gibbsdsl.planning.shrinkage import is_pinned
from gibbsdsl.random.cholesky import TooDense
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.base import Update
from gibbsdsl.updates.field import GaussianField
from gibbsdsl.updates.newton import NewtonField
from gibbsdsl.updates.reference import Reference

_LARGEST_FIELD = 2**18
_MOST_TRIED = 24
_FREE_COST = 2**20
_COST_PER_ROW = 24
"""A factorisation may cost this much for each row of the terms, which plain Gibbs also reads."""
_ROWS_PER_ELEMENT = 4
"""A scale with more rows than this for each element of the field is hardly tied to the field."""


def field_steps(graph: Graph, latents: Sequence[Latent]) -> Iterator[Step]:
    """Steps for those of `latents` that gain from being a field. Others may be carried along."""
    reals = [x for x in latents if type(x.space) is Continuous and x.size <= _LARGEST_FIELD]
    multiplied = _multiplied(graph)
    for group in connected(graph, [x for x in reals if x.leaf not in multiplied]):
        field, expansion = _largest_field(graph, group)
        if expansion is None:
            continue
        others = [x for x in latents if x not in field]
        try:
            yield from _steps(graph, field, expansion, others)
        except TooDense:
            # Crossed effects mix well if each moves with the means (Papaspiliopoulos et al. 2020).
            small = few(field)
            for large in (x for x in field if x not in small and len(field) > len(small) + 1):
                if own := _expansion(graph, (*small, large)):
                    with suppress(TooDense):
                        yield from _steps(graph, (*small, large), own, others)


def without_carried_slices(steps: list[Step]) -> list[Step]:
    """A slice adds little to a move of the same variable with a normal field integrated out."""
    carried = {x for step in steps if step.exact for x in step.carried}
    return [step for step in steps if not (is_slice(step) and carried.issuperset(step.moved))]


def exact_draw(graph: Graph, latents: tuple[Latent, ...], reason: str) -> Step | None:
    """A joint draw of `latents`, if they are Gaussian and sparse enough."""
    real = all(type(x.space) is Continuous for x in latents)
    if real and (expansion := _expansion(graph, latents)) and expansion.gaussian:
        with suppress(TooDense):
            reference = Reference(expansion, Block(latents, 0).leaves, 2**30)
            return Step(whole(graph, latents), GaussianField(reference, len(latents)), reason)
    return None


def _expansion(graph: Graph, field: tuple[Latent, ...]) -> Expansion | None:
    block = Block(field, 0)
    try:
        expansion = Expansion(block_terms(graph, block), block.leaves)
    except NotLinear:
        return None
    return expansion if expansion.bends else None


def _multiplied(graph: Graph) -> set[Node]:
    """Large arrays that multiply each other, as in a factorisation, and are best drawn by row."""
    large = {x.leaf for x in graph.latents if type(x.space) is Continuous and x.size > 64}
    found: set[Node] = set()
    for node in walk([term.node for term in graph.terms], Where(lambda n: not n.reads(large))):
        sides = [side.inputs & large for side in mapped(node, "mul")]
        if sides and all(sides) and sides[0].isdisjoint(sides[1]):
            found.update(*sides)
    return found


def _largest_field(
    graph: Graph, group: tuple[Latent, ...]
) -> tuple[tuple[Latent, ...], Expansion | None]:
    found = _expansion(graph, group)
    if found or not 1 < len(group) <= _MOST_TRIED:
        return group, found
    field: tuple[Latent, ...] = ()
    for latent in sorted(group, key=lambda latent: -latent.size):
        if larger := _expansion(graph, (*field, latent)):
            field, found = (*field, latent), larger
    return field, found


def _steps(
    graph: Graph, field: tuple[Latent, ...], expansion: Expansion, others: Sequence[Latent]
) -> Iterator[Step]:
    leaves = Block(field, 0).leaves
    hypers = few(x for x in others if _is_tied(graph, x, leaves, expansion))
    if hypers and expansion.size <= LARGEST_DENSE:
        # In a small field the variances trade off, and one more costs little.
        near = frozenset().union(*(group.inputs for group in expansion.groups))
        hypers = max(hypers, few(x for x in others if x.leaf in near or x in hypers), key=len)
    if expansion.size == 1 and not hypers:
        return
    rows = sum(f.terms.node.size for f in graph.factors if f.terms.node.reads(leaves))
    large = expansion.gaussian and 4 * LARGEST_DENSE <= expansion.size <= rows / _ROWS_PER_ELEMENT
    if large and hypers and is_pinned(graph, field, hypers, rows):
        return
    reference = Reference(expansion, leaves, _FREE_COST + _COST_PER_ROW * (rows + expansion.cost))
    if not (hypers or reference.coupled):
        return
    if (
        expansion.gaussian
        and not hypers
        and (step := joint_draw(graph, field, "its elements are tied"))
    ):
        yield step
        return
    update: Update
    if expansion.gaussian:
        update, reason = GaussianField(reference, len(field)), "jointly normal"
    else:
        weighed = (g.inputs for g in expansion.groups if g.predictors > 1 and not g.quadratic)
        follows = any(x.leaf in inputs for inputs in weighed for x in hypers)
        update, reason = NewtonField(reference, len(field), follows), "concave in linear predictors"
    if hypers:
        verb = "integrated out" if expansion.gaussian else "rescaled"
        reason += f"; {verb} to move {listed([x.name for x in hypers])}"
    bent = {leaf for group in expansion.groups if not group.quadratic for leaf in group.inputs}
    left = [x for x in others if x not in hypers and x.leaf in bent and x.leaf.size > 1]
    yield Step(whole(graph, field + hypers), update, reason, hypers, tuple(left))


def _is_tied(graph: Graph, latent: Latent, leaves: Collection[Node], expansion: Expansion) -> bool:
    """Whether the field says so much about `latent` that moving each in turn would be slow."""
    counts = [group.predictors for group in expansion.groups if latent.leaf in group.inputs]
    if not counts:
        return False
    own = [f.terms.node for f in graph.factors if latent.leaf in f.terms.node.inputs]
    elements = sum(leaf.size for leaf in leaves if any(leaf in node.inputs for node in own))
    # Only the scale of a single predictor is freed by having many rows.
    scale = isinstance(latent.space, HalfLine | Between) and max(counts) == 1
    return not scale or sum(node.size for node in own) <= _ROWS_PER_ELEMENT * elements
