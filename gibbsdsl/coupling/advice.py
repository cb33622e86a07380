"""Refusing a plan with an update that has no coupling, and finding the `updates=` that has one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gibbsdsl.errors import ModelError
from gibbsdsl.exact.matrix import is_listed
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.planning.requests import Gibbs, Metropolis, Request
from gibbsdsl.tracing.graph import Graph, Latent

_MOST_TRIED = 12
_ROUNDS = 4


def _uncoupled(plan: Plan, steps: Sequence[Step]) -> list[Step]:
    """An update couples if it says so, or if all that it does is to choose among finite values."""
    return [
        step
        for step in steps
        if not getattr(step.kernel, "couples", False)
        and not (
            all(x.space.discrete for x in step.structure.block.latents) and is_listed(plan, step)
        )
    ]


def _names(graph: Graph, latents: Iterable[Latent]) -> list[str]:
    """One name by which to ask for each of these variables."""
    wanted = set(latents)
    found = {(x, graph.slots.get(n)): n for n, x in graph.by_name.items() if x in wanted}
    return list(found.values())


def _couples(graph: Graph, request: Request) -> bool:
    try:
        plan = make_plan(graph, [request])
    except ModelError:
        return False
    return not _uncoupled(plan, [plan[request.names[0]]])


def _replacements(graph: Graph, plan: Plan, steps: Sequence[Step]) -> list[Request] | None:
    """A field stays one draw, since its variables can take far longer to meet one at a time."""
    fields = (Gibbs(*_names(plan.graph, s.moved)) for s in steps if s.carried and s.exact)
    found: list[Request] = [field for field in fields if _couples(graph, field)]
    joined = {name for field in found for name in field.names}
    latents = (x for step in steps for x in step.structure.block.latents)
    names = [name for name in _names(plan.graph, latents) if name not in joined]
    if len(names) > _MOST_TRIED:
        return found + [Metropolis(name) for name in names]
    for name in names:
        request = next((r for r in (Gibbs(name), Metropolis(name)) if _couples(graph, r)), None)
        if request is None:
            return None
        found.append(request)
    return found


def _coupled_requests(graph: Graph, plan: Plan, requests: list[Request]) -> list[Request] | None:
    for _ in range(_ROUNDS):
        if not (steps := _uncoupled(plan, plan.steps)):
            return requests
        if (others := _replacements(graph, plan, steps)) is None:
            return None
        latents = {graph.by_name.get(name) for other in others for name in other.names}
        requests = [
            r for r in requests if r.names and latents.isdisjoint(map(graph.by_name.get, r.names))
        ] + others
        plan = make_plan(graph, requests)
    return None


def require_couplings(graph: Graph, plan: Plan, requests: list[Request]) -> None:
    """`plan` is what `requests` make of the traced `graph`."""
    if not (steps := _uncoupled(plan, plan.steps)):
        return
    listed = "; ".join(f"{', '.join(s.variables)} ({s.update}; {s.reason})" for s in steps[:6])
    fixes = []
    if found := _coupled_requests(graph, plan, requests):
        fixes.append(
            f"Every update has one under updates={found!r}. Give `gd.sample` the same, since a "
            "bound speaks only of its own plan."
        )
    if any(hasattr(step.kernel, "sampler") for step in steps):
        fixes.append(
            "A conditional or proposal that takes `key` has one once it returns a distribution in "
            "place of a draw."
        )
    raise ModelError(
        f"There is no coupling for the update of {listed}{'; and more' * (len(steps) > 6)}. "
        + (" ".join(fixes) or "Name gd.Gibbs or gd.Metropolis for each variable in `updates=`.")
    )
