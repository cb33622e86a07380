"""One cheap move of all the top-level parameters, where they are few.

They may be all that the model has, or all but one array that can be integrated out. The steps that
the plan had for them find the posterior in warm-up, and then stand by if this move suffices.
"""

from __future__ import annotations

from collections.abc import Sequence

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import block_terms
from gibbsdsl.families.spaces import Continuous, Finite
from gibbsdsl.planning.collapsing import collapsed_step, elliptical_step, has_few_labels
from gibbsdsl.planning.gradients import has_funnel
from gibbsdsl.planning.groups import connected
from gibbsdsl.planning.plain import elements, is_slice, plain_step
from gibbsdsl.planning.plan import Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.elliptical import MOST_COORDINATES
from gibbsdsl.updates.nuts import NoUTurn

_MOST_COORDINATES = 32
_MOST_VALUES = 8
_BEATS_A_FIELD = 2
_FEWEST_ROWS = 128
"""On less data the steps that it would relieve cost too little to repay its compilation."""


def with_marginal_moves(graph: Graph, steps: list[Step], free: Sequence[Latent]) -> list[Step]:
    for group in connected(graph, graph.latents):
        if set(group) <= set(free) and _count(sorted(group, key=_size)[:-1]) <= _MOST_COORDINATES:
            own = [step for step in steps if step.moved[0] in group]
            better = _without_largest(graph, group, own) or _all_at_once(graph, group, own)
            steps = [step for step in steps if step not in own] + better if better else steps
    return steps


def _size(latent: Latent) -> int:
    return latent.leaf.size


def _count(latents: Sequence[Latent]) -> float:
    if not all(isinstance(x.space, Continuous) for x in latents):
        return float("inf")
    return Coordinates(Block(tuple(latents), 0), ()).size


def _without_largest(graph: Graph, group: Sequence[Latent], steps: list[Step]) -> list[Step]:
    largest = max(group, key=_size)
    rest = tuple(x for x in group if x is not largest)
    if not rest or largest.size <= _count(rest):
        return []
    if any(step.then and step.moved == rest for step in steps):
        return []
    fields = [step for step in steps if step.carried and largest in step.moved]
    arrays = any(x.leaf.size > 1 for step in fields for x in step.carried)
    tiny = _count(rest) <= _BEATS_A_FIELD
    if not (_is_worth_it(largest, steps) or arrays or (fields and tiny)):
        return []
    draw = next((step for step in steps if step.moved == (largest,) and not step.carried), None)
    draw = draw or plain_step(graph, elements(graph, largest))
    if not (move := collapsed_step(graph, draw, rest)):
        return []
    if fields and not tiny and 2 * move.structure.cost > draw.structure.cost:
        return []  # Unless its rows were shortened, the move costs as much as the field's does.
    alone = _count(rest) <= MOST_COORDINATES
    kept = [step for step in steps if step not in (draw, *fields) and not step.then]
    done = {x for step in kept for x in step.moved}
    kept += [plain_step(graph, elements(graph, x)) for x in rest if x not in done]
    return [draw, *(step for step in kept if not (alone and is_slice(step))), move]


def _is_worth_it(largest: Latent, steps: list[Step]) -> bool:
    """Whether the rest lack good updates while `largest` is sampled."""
    if isinstance(largest.space, Finite) and len(largest.space.values) > _MOST_VALUES:
        return False
    if any(not (step.exact or step.then or is_slice(step)) for step in steps):
        return True
    # Given many labels, slices cost less than a pass over all their values does.
    many = largest.space.discrete and not has_few_labels(largest)
    return not many and any(is_slice(step) and step.sites > 1 for step in steps)


def _all_at_once(graph: Graph, group: tuple[Latent, ...], steps: list[Step]) -> list[Step]:
    block = Block(group, 0)
    rows = sum(f.terms.node.size for f in graph.factors if f.terms.node.reads(block.leaves))
    loose = any(is_slice(step) or isinstance(step.kernel, NoUTurn) for step in steps)
    drawn = _count([x for step in steps if step.exact for x in step.moved])
    if not (loose and rows >= _FEWEST_ROWS and 1 < _count(group) <= _MOST_COORDINATES):
        return []
    # With many coordinates in exact draws, the move would lose more than it saved.
    if drawn > MOST_COORDINATES or any(step.then for step in steps) or has_funnel(graph, group):
        return []
    return [*steps, elliptical_step(block, block_terms(graph, block), "few coordinates in all")]
