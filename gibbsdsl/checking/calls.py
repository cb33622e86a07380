"""`check`: which tests each of a model's own updates gets."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from gibbsdsl.api import Updates
from gibbsdsl.checking.conditionals import check_draws, check_ratios
from gibbsdsl.checking.exactly import check_exactly, check_reach
from gibbsdsl.checking.invariance import check_invariance
from gibbsdsl.checking.proposals import check_proposal
from gibbsdsl.checking.result import Check, Outcome, Verdict
from gibbsdsl.checking.stand_ins import has_stand_in
from gibbsdsl.checking.targets import STARTS, Target
from gibbsdsl.engine.inits import Given, read_init
from gibbsdsl.engine.options import seed_or_fresh
from gibbsdsl.errors import ModelError
from gibbsdsl.finite.arguments import between
from gibbsdsl.model.model import Model
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.planning.planner import make_plan
from gibbsdsl.prediction.calls import simulate
from gibbsdsl.sweep.scans import Scan, as_scan
from gibbsdsl.tracing.builder import trace
from gibbsdsl.tracing.graph import Graph, UserSampler
from gibbsdsl.updates.user import UserConditional, UserProposal

_SWEEP = ("sweep", "the updates together")


def check(
    model: Model,
    data: Any = None,
    *,
    updates: Updates = (),
    scan: str | Scan = "systematic",
    init: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    coords: Any = None,
    seed: int | None = None,
    false_alarm: float = 1e-6,
    whole_sweep: bool = False,
) -> Check:
    """Test the model's own conditionals and proposals against its log-density.

    A wrong one gives a result whose `ok` is false and whose text names it. A fault in the rest of
    the model, or in the data, raises `ModelError`.

    Args:
        init: A feasible state, for a model whose constraints make one hard to find.
        false_alarm: A bound on the chance that the statistical tests fail a right model.
        whole_sweep: Also test that a whole sweep under `scan`, with the library's own updates in
            it, preserves the target.

    >>> import numpyro.distributions as dist
    >>> model = Model()
    >>> model.declare(x=dist.Normal(0.0, 2.0))
    >>> _ = model.conditional("x", name="x_given_rest")(lambda: dist.Normal(0.0, 4.0))
    >>> check(model, seed=1).culprits
    ['x_given_rest']
    """
    seed = seed_or_fresh(seed)
    false_alarm = between(false_alarm, "false_alarm")
    scan, random = as_scan(scan), np.random.default_rng(seed)
    with jax.enable_x64(True):
        graph, verdicts = _traced(model, data, fix, coords)
        plan = make_plan(graph, updates, scan.weighted)
        graph = plan.graph
        prior = partial(_prior, model, data, coords, graph, seed)
        target = Target(graph, read_init(graph, init, STARTS), prior, random)
        own = [(step, sampler) for step in plan.steps if (sampler := _sampler(step))]
        rate = false_alarm / max(len(own) + whole_sweep, 1)
        for step, sampler in own:
            subject = f"{sampler.origin} for {', '.join(map(repr, step.variables))}"
            for outcome in _outcomes(step, sampler, target, random, rate):
                verdicts.append(Verdict(sampler.origin.name, subject, *outcome))
                if outcome.status == "FAILED":
                    break
        if whole_sweep:
            outcome = check_invariance(plan, target.draws, random, rate, scan)
            verdicts.append(Verdict(*_SWEEP, *outcome))
        if own and all(verdict.status != "FAILED" for verdict in verdicts):
            reach = check_reach(plan, target.listed)
            verdicts += [Verdict(*_SWEEP, *reach)] if reach else []
    tested = {verdict.name for verdict in verdicts}
    for unused in model.declared("conditional", "proposal"):
        if unused.name not in tested:
            reason = "The plan does not use it: `updates` replaces it, or its values are known."
            verdicts.append(Verdict(unused.name, str(unused), "not verified", reason))
    return Check(tuple(verdicts), false_alarm, seed)


def _outcomes(
    step: Step, sampler: UserSampler, target: Target, random: np.random.Generator, rate: float
) -> Iterator[Outcome]:
    """At most one of a step's tests is statistical."""
    graph, alone = target.graph, Plan(target.graph, [step])
    is_conditional = isinstance(step.kernel, UserConditional)
    if sampler.laws and is_conditional:
        yield check_ratios(graph, step, target.states, random)
    if sampler.laws and (exact := check_exactly(alone, target.listed)):
        yield exact
    elif not is_conditional and has_stand_in(step.structure.block):
        yield check_proposal(graph, step, target.states, random, rate)
    elif not is_conditional or (sampler.reads_itself and sampler.origin.joint):
        yield check_invariance(alone, target.draws, random, rate)
    elif not (sampler.laws and all(law.draw for law in sampler.laws)):
        yield check_draws(graph, step, target.states, random, rate)


def _sampler(step: Step) -> UserSampler | None:
    return step.kernel.sampler if isinstance(step.kernel, UserConditional | UserProposal) else None


def _traced(model: Model, *arguments: Any) -> tuple[Graph, list[Verdict]]:
    """The graph, without any conditional or proposal that cannot even be traced."""
    try:
        return trace(model, *arguments), []
    except ModelError:
        if not isinstance(model, Model):
            raise
    samplers = {own.name: own for own in model.declared("conditional", "proposal")}
    trace(_without(model, set(samplers)), *arguments)
    verdicts = []
    for name, declaration in samplers.items():
        try:
            trace(_without(model, set(samplers) - {name}), *arguments)
        except ModelError as error:
            verdicts.append(Verdict(name, str(declaration), "FAILED", str(error)))
    return trace(_without(model, {verdict.name for verdict in verdicts}), *arguments), verdicts


def _without(model: Model, names: set[str]) -> Model:
    smaller = copy.copy(model)
    smaller._declarations = {name: model[name] for name in model if name not in names}
    return smaller


def _prior(
    model: Model, data: Any, coords: Any, graph: Graph, seed: int, count: int
) -> Given | None:
    """Draws of each latent, if the target is just the prior that the model declares."""
    names = [own.name for own in model.declared("variable")]
    free = {latent.name for latent in graph.latents if latent.cells is None}
    if model.declared("observed", "logdensity") or set(names) != free:
        return None
    try:
        prior = simulate(model, data, draws=count, coords=coords, seed=seed)["prior"]
    except ModelError:
        return None
    return {x.name: prior[x.name].to_numpy().reshape(count, *x.shape) for x in graph.latents}
