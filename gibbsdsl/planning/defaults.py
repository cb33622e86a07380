"""The default plan: a plain update for each variable, and then joint moves that mix better.

Every choice follows from the model's structure and data, and none from timings.
"""

from __future__ import annotations

from collections.abc import Sequence

from gibbsdsl.analysis.structure import Structure, whole
from gibbsdsl.families.spaces import Finite
from gibbsdsl.planning.collapsing import indicator_steps, with_collapsed_moves
from gibbsdsl.planning.conjugacy import LARGEST_DENSE
from gibbsdsl.planning.discrete import joint_moves
from gibbsdsl.planning.fields import field_steps, without_carried_slices
from gibbsdsl.planning.gradients import with_nuts
from gibbsdsl.planning.groups import connected
from gibbsdsl.planning.marginals import with_marginal_moves
from gibbsdsl.planning.plain import elements, is_slice, plain_step
from gibbsdsl.planning.plan import Step
from gibbsdsl.planning.tempering import MOST_SITES, may_have_modes, tempered_step
from gibbsdsl.planning.ties import tied_groups
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.enumeration import Enumeration

_MOST_TEMPERED_REALS = 16


def plain_steps(graph: Graph) -> list[Step]:
    return [plain_step(graph, elements(graph, latent)) for latent in graph.latents]


def default_steps(graph: Graph, latents: Sequence[Latent], own: Sequence[Step]) -> list[Step]:
    """Steps for `latents`. `own` has those of the model's own samplers, which are kept."""
    steps, glassy = _first_steps(graph, latents)
    if len(latents) == len(graph.latents) and (reason := _why_tempered(graph, steps, glassy)):
        return [*steps, tempered_step(graph, plain_steps, reason)]
    steps = with_collapsed_moves(graph, steps, own, latents)
    steps = with_nuts(graph, steps)
    final = with_marginal_moves(graph, without_carried_slices(steps), latents)
    # What is only carried keeps its slice, which finds the posterior and then stands by.
    moved = {x for step in final for x in step.moved}
    return [*(step for step in steps if is_slice(step) and step.moved[0] not in moved), *final]


def _first_steps(graph: Graph, latents: Sequence[Latent]) -> tuple[list[Step], bool]:
    """Joint draws, with plain updates for what they leave; and whether modes may remain."""
    pairs = list(indicator_steps(graph, latents))
    flags, coefficients = ({step.moved[i] for step in pairs} for i in (0, 1))
    # The indicators of many coefficients set the pace, and a field would only add its cost.
    many = {x for x in coefficients if x.size > LARGEST_DENSE}
    fields = list(field_steps(graph, [x for x in latents if x not in many]))
    done = {x for step in fields for x in step.moved}
    structures = {x: elements(graph, x) for x in latents if x not in done}
    finite, glassy = _finite_steps(graph, structures)
    plain = (plain_step(graph, s) for x, s in structures.items() if x not in flags)
    # A pair's draw already goes through the coefficients one by one.
    needed = [step for step in plain if step.colours == 1 or step.moved[0] not in coefficients]
    return [*needed, *pairs, *fields, *finite], glassy


def _why_tempered(graph: Graph, steps: Sequence[Step], glassy: bool) -> str | None:
    size = sum(x.leaf.size for x in graph.latents)
    if size <= _MOST_TEMPERED_REALS and any(
        may_have_modes(step.structure) for step in steps if is_slice(step)
    ):
        return "its terms can make separate modes"
    return "strong couplings that conflict" if glassy and size <= MOST_SITES else None


def _finite_steps(graph: Graph, structures: dict[Latent, Structure]) -> tuple[list[Step], bool]:
    """Joint moves, and whether modes may remain. What they draw whole leaves `structures`."""
    steps, glassy = list[Step](), False
    for group in connected(graph, [x for x in structures if isinstance(x.space, Finite)]):
        if len(group) > 1 or structures[group[0]].colouring.count > 1:
            found = joint_moves(graph, {x: structures[x] for x in group})
            steps, glassy = steps + found.steps, glassy or found.glassy
            for latent in group if found.complete else ():
                del structures[latent]
    for group in list(tied_groups(structures)):
        reason = "few states, tied so strongly that one at a time could stick"
        steps.append(Step(whole(graph, group), Enumeration(), reason))
        for latent in group:
            del structures[latent]
    return steps, glassy
