"""The default plan: a plain update for each variable, and then joint moves that mix better.

Every choice follows from the model's structure and data, and none from timings.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import Structure, analyse, block_terms, whole
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Continuous, Finite
from gibbsdsl.planning.collapsing import collapsed_step, indicator_steps
from gibbsdsl.planning.conjugacy import derive
from gibbsdsl.planning.discrete import joint_moves
from gibbsdsl.planning.fields import field_steps
from gibbsdsl.planning.gradients import has_funnel, nuts_steps
from gibbsdsl.planning.groups import connected
from gibbsdsl.planning.plan import Step
from gibbsdsl.planning.tempering import MOST_SITES, may_have_modes, tempered_step
from gibbsdsl.planning.ties import tied_groups
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.enumeration import Enumeration, log_states
from gibbsdsl.updates.metropolis import RandomWalk
from gibbsdsl.updates.slice import SliceSampling
from gibbsdsl.updates.standby import Standby

_ALWAYS_ENUMERATED = 256
_ENUMERATION_BUDGET = 2**20
_LARGEST_JOINT = 128
_MOST_TEMPERED_REALS = 16


def plain_steps(graph: Graph) -> list[Step]:
    return [_plain(graph, _elements(graph, latent)) for latent in graph.latents]


def default_steps(graph: Graph, latents: Sequence[Latent], own: Sequence[Step]) -> list[Step]:
    """Steps for `latents`. `own` has those of the model's own samplers, which are kept."""
    pairs, fields = list(indicator_steps(graph, latents)), list(field_steps(graph, latents))
    done = {x for step in fields if not isinstance(step.kernel, Standby) for x in step.moved}
    structures = {x: _elements(graph, x) for x in latents if x not in done}
    finite, glassy = _finite_steps(graph, structures)
    flags = {step.moved[0] for step in pairs}
    plain = {x: _noted(graph, x, _plain(graph, s)) for x, s in structures.items() if x not in flags}
    for step in pairs:
        # The pair's draw already goes through the coefficients one by one.
        if step.moved[1] in plain and plain[step.moved[1]].colours > 1:
            del plain[step.moved[1]]
    sliced = {x: step for x, step in plain.items() if isinstance(step.kernel, SliceSampling)}
    size = sum(x.leaf.size for x in graph.latents)
    wavy = size <= _MOST_TEMPERED_REALS and any(
        may_have_modes(s.structure) for s in sliced.values()
    )
    if len(latents) == len(graph.latents) and (wavy or (glassy and size <= MOST_SITES)):
        reason = "its terms can make separate modes" if wavy else "strong couplings that conflict"
        return [
            *plain.values(),
            *pairs,
            *fields,
            *finite,
            tempered_step(graph, plain_steps, reason),
        ]
    collapsed = [
        s for step in [*own, *plain.values()] if (s := collapsed_step(graph, step, latents))
    ]
    replaced = {x for step in collapsed for x in step.moved}
    loose = sliced.keys() - replaced - {x for step in fields for x in step.carried}
    nuts = list(nuts_steps(graph, {x: s for x, s in sliced.items() if x in loose}, fields))
    replaced |= {x for step in nuts if not has_funnel(graph, step.moved) for x in step.moved}
    fields = [s for s in fields if s.carried or not any(set(s.moved) <= set(n.moved) for n in nuts)]
    kept = [step for x, step in plain.items() if not (x in sliced and x in replaced)]
    return [*kept, *pairs, *fields, *finite, *collapsed, *nuts]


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


def _elements(graph: Graph, latent: Latent) -> Structure:
    block = Block((latent,), latent.element_rank)
    structure = analyse(block, block_terms(graph, block))
    if not structure.terms and latent.space.unbounded:
        raise ModelError(
            f"No term reads {latent.name!r}, whose domain is unbounded, so it has no "
            "distribution. Give it a prior, or remove it."
        )
    return structure


def _noted(graph: Graph, latent: Latent, step: Step) -> Step:
    for name, sampler in graph.unused_samplers.items():
        if graph.by_name.get(name) is latent:
            note = f"; {sampler} describes values that are known, and is not used"
            return replace(step, reason=step.reason + note)
    return step


def _plain(graph: Graph, structure: Structure) -> Step:
    block = structure.block
    (latent,) = block.latents
    if isinstance(latent.space, Continuous):
        return _continuous(graph, structure)
    if not isinstance(latent.space, Finite):
        return Step(structure, RandomWalk(), "its values can be neither listed nor sliced")
    if block.events(latent) and log_states(block) > math.log(_ALWAYS_ENUMERATED):
        return Step(structure, RandomWalk(), "one event has too many values to weigh")
    count = len(latent.space.values)
    if count <= _ALWAYS_ENUMERATED or count * structure.cost <= _ENUMERATION_BUDGET:
        return Step(structure, Enumeration(), f"{count} values")
    return Step(structure, RandomWalk(), f"{count} values are too many to weigh in every sweep")


def _continuous(graph: Graph, structure: Structure) -> Step:
    block = structure.block
    if 1 < structure.colouring.count == block.size and block.leaves[0].size <= _LARGEST_JOINT:
        joint = whole(graph, block.latents)
        if not isinstance(derived := derive(graph, joint), str):
            return Step(joint, derived, "derived by algebra; every element is tied to every other")
    derived = derive(graph, structure)
    if isinstance(derived, str):
        return Step(structure, SliceSampling(), f"not conjugate: {derived}")
    return Step(structure, derived, "derived by algebra")
