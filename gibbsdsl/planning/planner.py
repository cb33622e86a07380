"""Choosing each variable's update: as asked, by the model's own samplers, or from its structure."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.colouring import Lattice
from gibbsdsl.analysis.structure import Structure, analyse, block_terms
from gibbsdsl.analysis.sufficiency import with_sums_taken
from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.families.spaces import Continuous, Finite
from gibbsdsl.planning.conjugacy import derive
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.planning.pooling import pooled
from gibbsdsl.planning.requests import Gibbs, Metropolis, Request, Sites, Slice
from gibbsdsl.planning.ties import tied_groups
from gibbsdsl.tracing.graph import Graph, Latent, Law, UserSampler
from gibbsdsl.updates.base import Update
from gibbsdsl.updates.enumeration import Enumeration, log_states
from gibbsdsl.updates.metropolis import RandomWalk
from gibbsdsl.updates.slice import SliceSampling
from gibbsdsl.updates.user import UserConditional, UserProposal

_ALWAYS_ENUMERATED = 256
_ENUMERATION_BUDGET = 2**20
_MOST_STATES = 2**20
_LARGEST_JOINT = 128


def make_plan(
    graph: Graph, updates: Iterable[Request] | Request = (), weighted: Iterable[str] = ()
) -> Plan:
    """In the plan's own graph, like variables are pooled, unless in `updates` or `weighted`."""
    requests = [updates] if isinstance(updates, Request | str) else list(updates)
    named = [name for request in requests for name in getattr(request, "names", ())]
    graph = with_sums_taken(pooled(graph, {*named, *weighted}))
    planner = _Planner(graph)
    asked = [step for request in requests for step in planner.requested(request)]
    own = [s for s in graph.samplers if not _covered(asked).issuperset(s.latents)]
    rest = [step for sampler in own for step in planner.users(sampler, None)]
    covered = _covered(asked + rest)
    rest += planner.defaults([latent for latent in graph.latents if latent not in covered])
    order = {latent: position for position, latent in enumerate(graph.latents)}
    rest.sort(key=lambda step: order[step.structure.block.latents[0]])
    return Plan(graph, planner.with_one_layout(asked + rest))


def _covered(steps: Sequence[Step]) -> set[Latent]:
    return {latent for step in steps for latent in step.structure.block.latents}


class _Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def structure(
        self,
        block: Block,
        sites: Sites | None = None,
        proposals: Sequence[Law] = (),
        lattices: bool = True,
    ) -> Structure:
        return analyse(
            block, block_terms(self.graph, block), sites == "single", proposals, lattices
        )

    def defaults(self, latents: Sequence[Latent]) -> list[Step]:
        structures = {x: self.structure(Block((x,), x.element_rank)) for x in latents}
        for latent, structure in structures.items():
            if not structure.terms and latent.space.unbounded:
                raise ModelError(
                    f"No term reads {latent.name!r}, whose domain is unbounded, so it has no "
                    "distribution. Give it a prior, or remove it."
                )
        steps = []
        for group in tied_groups(structures):
            reason = "few states, tied so strongly that one at a time could stick"
            steps.append(Step(self.structure(Block(group, 0)), Enumeration(), reason))
            for latent in group:
                del structures[latent]
        for latent, structure in structures.items():
            step = (
                self._continuous(structure)
                if isinstance(latent.space, Continuous)
                else _default(latent, structure)
            )
            unused = [
                own
                for name, own in self.graph.unused_samplers.items()
                if self.graph.by_name.get(name) is latent
            ]
            note = (
                f"; {unused[0]} describes values that are known, and is not used" if unused else ""
            )
            steps.append(replace(step, reason=step.reason + note))
        return steps

    def _continuous(self, structure: Structure) -> Step:
        block = structure.block
        if 1 < structure.colouring.count == block.size and block.leaves[0].size <= _LARGEST_JOINT:
            joint = self.structure(Block(block.latents, 0))
            if isinstance(derived := derive(self.graph, joint), Update):
                return Step(
                    joint, derived, "derived by algebra; every element is tied to every other"
                )
        derived = derive(self.graph, structure)
        if isinstance(derived, Update):
            return Step(structure, derived, "derived by algebra")
        return Step(structure, SliceSampling(), f"not conjugate: {derived}")

    def users(self, sampler: UserSampler, sites: Sites | None) -> list[Step]:
        origin, whole = sampler.origin, Block(sampler.latents, 0)
        reason = f"the model's {origin.kind} {origin.name}"
        ranks = [len(law.log_density.shape) for law in sampler.laws] or [
            x.element_rank for x in sampler.latents
        ]
        elements = [
            Block((latent,), rank) for latent, rank in zip(sampler.latents, ranks, strict=True)
        ]
        # A distribution that moves its own block is a kernel, which the Hastings ratio keeps right.
        if origin.kind == "proposal" or (sampler.laws and sampler.reads_itself and origin.joint):
            by_element = (
                sampler.laws and len(elements) == 1 and sites != "joint" and not origin.joint
            )
            structure = self.structure(elements[0] if by_element else whole, sites, sampler.laws)
            return [Step(structure, UserProposal(sampler), reason)]
        update = UserConditional(sampler)
        if sampler.reads_itself and not origin.joint:
            steps = [Step(self.structure(block, sites), update, reason) for block in elements]
            if sites == "joint" and (len(steps) > 1 or steps[0].colours > 1):
                raise ModelError(
                    f"The conditional {origin.name!r} describes one element at a time, so it "
                    "gives no joint draw."
                )
            return steps
        if sampler.laws and len(elements) == 1 and sites != "joint":
            structure = self.structure(elements[0], sites)
            if sites == "single" or structure.colouring.count == 1:
                return [Step(structure, update, reason)]
        note = (
            ", which moves the block itself and cannot be checked" if sampler.reads_itself else ""
        )
        return [Step(self.structure(whole), update, reason + note)]

    def requested(self, request: Request) -> list[Step]:
        if not isinstance(request, Gibbs | Metropolis | Slice):
            raise ModelError(
                '`updates` takes items such as gd.Gibbs("x") or gd.Slice("x"), but got '
                f"{request!r}."
            )
        for name in request.names:
            if name not in self.graph.by_name:
                raise ModelError(
                    f"{request} names {name!r}, which is not a free "
                    f"variable.{suggestion(name, self.graph.by_name)}"
                )
        latents = tuple(dict.fromkeys(self.graph.by_name[name] for name in request.names))
        kind = {Gibbs: "conditional", Metropolis: "proposal"}.get(type(request))
        own = [
            s
            for s in self.graph.samplers
            if s.origin.kind == kind and set(s.latents) == set(latents)
        ]
        if own:
            return [step for sampler in own for step in self.users(sampler, request.sites)]
        structure = self._requested_structure(request, latents)
        if isinstance(request, Metropolis):
            return [Step(structure, RandomWalk(), "as asked")]
        others = [x.name for x in latents if not isinstance(x.space, Continuous)]
        if isinstance(request, Slice):
            if others:
                raise ModelError(
                    f"{request} is not possible: {others[0]!r} is not continuous. Use "
                    "gd.Metropolis."
                )
            return [Step(structure, SliceSampling(), "as asked")]
        if not all(isinstance(x.space, Finite) for x in latents):
            derived = derive(self.graph, structure)
            if isinstance(derived, Update):
                return [Step(structure, derived, "as asked; derived by algebra")]
            raise ModelError(
                f"{request} is not possible: it is not finite, the model gives no conditional for "
                f"it, and {derived}. Use gd.Metropolis, or leave the choice to the plan."
            )
        if log_states(structure.block) > math.log(_MOST_STATES):
            raise ModelError(
                f"{request} would enumerate about "
                f"10^{log_states(structure.block) / math.log(10):.0f} values at once, and the "
                f"limit is {_MOST_STATES:,}. Give each variable its own update with "
                'sites="colours", or use gd.Metropolis.'
            )
        return [Step(structure, Enumeration(), "as asked")]

    def _requested_structure(self, request: Request, latents: tuple[Latent, ...]) -> Structure:
        shapes = {latent.batch[: latent.element_rank] for latent in latents}
        if request.sites != "joint" and len(shapes) == 1:
            structure = self.structure(Block(latents, latents[0].element_rank), request.sites)
            if request.sites or len(latents) == 1 or structure.colouring.count == 1:
                return structure
        elif request.sites not in (None, "joint"):
            raise ModelError(
                f"{request} pairs its variables element by element, but their shapes differ: "
                f"{sorted(shapes)}."
            )
        return self.structure(Block(latents, 0))

    def with_one_layout(self, steps: list[Step]) -> list[Step]:
        """A latent is stored by sublattice only if a single step updates it."""
        uses = Counter(latent for step in steps for latent in step.structure.block.latents)
        for position, step in enumerate(steps):
            block, colouring = step.structure.block, step.structure.colouring
            if (
                isinstance(colouring, Lattice)
                and colouring.count > 1
                and any(uses[x] > 1 for x in block.latents)
            ):
                laws = step.kernel.sampler.laws if isinstance(step.kernel, UserProposal) else ()
                steps[position] = replace(step, structure=self.structure(block, None, laws, False))
        return steps


def _default(latent: Latent, structure: Structure) -> Step:
    if not isinstance(latent.space, Finite):
        return Step(structure, RandomWalk(), "its values can be neither listed nor sliced")
    if structure.block.events(latent) and log_states(structure.block) > math.log(
        _ALWAYS_ENUMERATED
    ):
        return Step(structure, RandomWalk(), "one event has too many values to weigh")
    count = len(latent.space.values)
    if count <= _ALWAYS_ENUMERATED or count * structure.cost <= _ENUMERATION_BUDGET:
        return Step(structure, Enumeration(), f"{count} values")
    return Step(structure, RandomWalk(), f"{count} values are too many to weigh in every sweep")
