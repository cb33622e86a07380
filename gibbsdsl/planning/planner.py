"""Choosing each variable's update: as asked, by the model's own samplers, or from its structure."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.colouring import Lattice
from gibbsdsl.analysis.factors import TooWide
from gibbsdsl.analysis.structure import Structure, analyse, block_terms
from gibbsdsl.analysis.sufficiency import with_sums_taken
from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.families.spaces import Continuous, Finite
from gibbsdsl.planning import discrete, fields
from gibbsdsl.planning.collapsing import indicator_steps
from gibbsdsl.planning.conjugacy import LARGEST_DENSE, derive
from gibbsdsl.planning.defaults import default_steps, plain_steps
from gibbsdsl.planning.gradients import why_no_gradient
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.planning.pooling import pooled
from gibbsdsl.planning.requests import NUTS, Gibbs, Metropolis, Request, Sites, Slice, Tempering
from gibbsdsl.planning.tempering import tempered_step
from gibbsdsl.tracing.graph import Graph, Latent, Law, UserSampler
from gibbsdsl.updates.enumeration import Enumeration, log_states
from gibbsdsl.updates.metropolis import RandomWalk
from gibbsdsl.updates.nuts import NoUTurn
from gibbsdsl.updates.slice import SliceSampling
from gibbsdsl.updates.user import UserConditional, UserProposal

_MOST_STATES = 2**20
_MOST_ENUMERATED = 4096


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
    rest += default_steps(graph, [x for x in graph.latents if x not in covered], rest)
    assert _covered(asked + rest) >= set(graph.latents), "a variable has no update"
    order = {latent: position for position, latent in enumerate(graph.latents)}

    def place(step: Step) -> tuple[int, bool]:
        """A collapsed move comes just before the draw that must follow it."""
        return max(order[x] for x in (step.then or step).moved), step.then is None

    return Plan(graph, planner.with_one_layout(asked + sorted(rest, key=place)))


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
        if isinstance(request, Tempering):
            return [tempered_step(self.graph, plain_steps, "as asked", request.rungs)]
        if not isinstance(request, Gibbs | Metropolis | Slice | NUTS):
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
        if isinstance(request, Gibbs):
            return [self._exact(request, structure)]
        if others:
            raise ModelError(
                f"{request} is not possible: {others[0]!r} is not continuous. Use gd.Metropolis."
            )
        if isinstance(request, Slice):
            return [Step(structure, SliceSampling(), "as asked")]
        if problem := why_no_gradient(structure):
            raise ModelError(f"{request} needs a gradient, but: {problem} Use gd.Slice.")
        return [Step(structure, NoUTurn(), "as asked")]

    def _exact(self, request: Request, structure: Structure) -> Step:
        block = structure.block
        if not all(isinstance(x.space, Finite) for x in block.latents):
            large = not block.rank and block.site_size > LARGEST_DENSE
            if large and (step := fields.exact_draw(self.graph, block.latents, "as asked")):
                return step
            derived = derive(self.graph, structure)
            if not isinstance(derived, str):
                return Step(structure, derived, "as asked; derived by algebra")
            if len(block.latents) == 2 and request.sites in (None, "colours"):
                for step in indicator_steps(self.graph, block.latents):
                    return step
            raise ModelError(
                f"{request} is not possible: it is not finite, the model gives no conditional for "
                f"it, and {derived}. Use gd.Metropolis, or leave the choice to the plan."
            )
        if not block.rank and log_states(block) > math.log(_MOST_ENUMERATED):
            with suppress(TooWide):
                return discrete.exact_draw(self.graph, block.latents, "as asked")
        if log_states(block) > math.log(_MOST_STATES):
            raise ModelError(
                f"{request} would enumerate about 10^{log_states(block) / math.log(10):.0f} "
                f"values at once, and the limit is {_MOST_STATES:,}; its sites are also too "
                'tangled to eliminate. Give each variable its own update with sites="colours", or '
                "use gd.Metropolis."
            )
        return Step(structure, Enumeration(), "as asked")

    def _requested_structure(self, request: Request, latents: tuple[Latent, ...]) -> Structure:
        shapes = {latent.batch[: latent.element_rank] for latent in latents}
        if isinstance(request, NUTS):
            return self.structure(Block(latents, 0))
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
