"""The tests that precede every run, made at more states and with more draws."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import numpy as np

from gibbsdsl.checking.population import Rows, fresh_seed
from gibbsdsl.checking.result import Outcome
from gibbsdsl.engine.programs import Program, find_device
from gibbsdsl.planning.plan import Step
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.checks.conditionals import Test, explain, of_draws, of_ratios
from gibbsdsl.sweep.checks.symmetry import Effort
from gibbsdsl.tracing.graph import Graph

_EFFORT = 4


def check_ratios(
    graph: Graph, step: Step, states: Sequence[Rows], random: np.random.Generator
) -> Outcome:
    if fault := _fault(of_ratios(graph, step), step, states, random, drawn=False):
        return Outcome("FAILED", fault)
    return Outcome("passed", f"Its density ratios are the model's, at {len(states)} states.")


def check_draws(
    graph: Graph,
    step: Step,
    states: Sequence[Rows],
    random: np.random.Generator,
    false_alarm: float,
) -> Outcome:
    # No more colours are probed than there are elements.
    places = len(states) * sum(latent.size for latent in step.structure.block.latents)
    test = of_draws(graph, step, Effort(_EFFORT, false_alarm / places))
    assert test is not None
    if fault := _fault(test, step, states, random, drawn=True):
        return Outcome("FAILED", fault)
    return Outcome("passed", f"Its draws follow the model's conditional, at {len(states)} states.")


def _fault(
    test: Test, step: Step, states: Sequence[Rows], random: np.random.Generator, drawn: bool
) -> str | None:
    example = (fresh_seed(random), states[0])
    program = Program(lambda seed, values: test(Source(seed), values), find_device(None), *example)
    findings = (jax.device_get(program(fresh_seed(random), values)) for values in states)
    return next(filter(None, (explain(step, finding, drawn) for finding in findings)), None)
