"""Refusing a plan with an update that has no coupling, and finding the `updates=` that has one."""

from __future__ import annotations

from collections.abc import Sequence

from gibbsdsl.errors import ModelError
from gibbsdsl.exact.matrix import is_listed
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.planning.requests import Gibbs, Metropolis, Request
from gibbsdsl.tracing.graph import Graph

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


def _names(plan: Plan, steps: Sequence[Step]) -> list[str]:
    """One name by which to ask for each variable of these steps."""
    moved, graph = {x for step in steps for x in step.structure.block.latents}, plan.graph
    found = {(x, graph.slots.get(n)): n for n, x in graph.by_name.items() if x in moved}
    return list(found.values())


def _replacement(graph: Graph, name: str) -> Request | None:
    for request in (Gibbs(name), Metropolis(name)):
        try:
            plan = make_plan(graph, [request])
        except ModelError:
            continue
        if not _uncoupled(plan, [plan[name]]):
            return request
    return None


def _coupled_requests(graph: Graph, plan: Plan, requests: list[Request]) -> list[Request] | None:
    for _ in range(_ROUNDS):
        if not (steps := _uncoupled(plan, plan.steps)):
            return requests
        names = _names(plan, steps)
        latents = {graph.by_name.get(name) for name in names}
        requests = [
            r for r in requests if r.names and latents.isdisjoint(map(graph.by_name.get, r.names))
        ]
        for name in names:
            request = _replacement(graph, name) if len(names) <= _MOST_TRIED else Metropolis(name)
            if request is None:
                return None
            requests.append(request)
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
