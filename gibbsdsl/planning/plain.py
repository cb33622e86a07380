"""The plain update of one variable: an exact draw if there is one, or else slices or a walk."""

from __future__ import annotations

import math
from dataclasses import replace

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import Structure, analyse, block_terms
from gibbsdsl.analysis.thresholds import by_running_sums
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Continuous, Finite
from gibbsdsl.planning.conjugacy import derive, joint_draw
from gibbsdsl.planning.plan import Step
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.enumeration import Enumeration, log_states
from gibbsdsl.updates.metropolis import RandomWalk
from gibbsdsl.updates.slice import SliceSampling

_FEW_VALUES, _ALWAYS_ENUMERATED = 8, 256
_ENUMERATION_BUDGET = 2**20


def is_slice(step: Step) -> bool:
    return isinstance(step.kernel, SliceSampling)


def elements(graph: Graph, latent: Latent) -> Structure:
    block = Block((latent,), latent.element_rank)
    structure = analyse(block, block_terms(graph, block))
    if not structure.terms and latent.space.unbounded:
        raise ModelError(
            f"No term reads {latent.name!r}, whose domain is unbounded, so it has no "
            "distribution. Give it a prior, or remove it."
        )
    return structure


def plain_step(graph: Graph, structure: Structure) -> Step:
    step = _chosen(graph, structure)
    for name, sampler in graph.unused_samplers.items():
        if graph.by_name.get(name) in step.moved:
            note = f"; {sampler} describes values that are known, and is not used"
            return replace(step, reason=step.reason + note)
    return step


def _chosen(graph: Graph, structure: Structure) -> Step:
    block = structure.block
    (latent,) = block.latents
    if isinstance(latent.space, Continuous):
        return _continuous(graph, structure)
    if not isinstance(latent.space, Finite):
        return Step(structure, RandomWalk(), "its values can be neither listed nor sliced")
    if block.events(latent) and log_states(block) > math.log(_ALWAYS_ENUMERATED):
        return Step(structure, RandomWalk(), "one event has too many values to weigh")
    count = len(latent.space.values)
    if not latent.leaf.shape and count > _FEW_VALUES:
        terms = [by_running_sums(term.node, latent.leaf, count) for term in structure.terms]
        structure = analyse(block, terms)
    if count <= _ALWAYS_ENUMERATED or count * structure.cost <= _ENUMERATION_BUDGET:
        return Step(structure, Enumeration(), f"{count} values")
    return Step(structure, RandomWalk(), f"{count} values are too many to weigh in every sweep")


def _continuous(graph: Graph, structure: Structure) -> Step:
    block = structure.block
    if 1 < structure.colouring.count == block.size and (
        step := joint_draw(graph, block.latents, "every element is tied to every other")
    ):
        return step
    derived = derive(graph, structure)
    if isinstance(derived, str):
        return Step(structure, SliceSampling(), f"not conjugate: {derived}")
    return Step(structure, derived, "derived by algebra")
