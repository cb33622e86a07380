"""Which check each conditional gets, and the words for what it finds."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import analyse, block_terms
from gibbsdsl.planning.plan import Step
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.checks.ratios import compare_ratios
from gibbsdsl.sweep.checks.symmetry import Effort, weigh_symmetry
from gibbsdsl.sweep.checks.views import Finding, Named, View, stacked
from gibbsdsl.tracing.graph import Graph
from gibbsdsl.updates.user import UserConditional

type Test = Callable[[Source, Named], Finding]

MOST_COLOURS = 8
"""How many colours of each stage the draws are tested at."""


def make_check(graph: Graph, step: Step) -> Test | None:
    """The check of one step at a state, if it is a conditional that can be checked."""
    if not isinstance(step.kernel, UserConditional):
        return None
    return of_ratios(graph, step) if step.kernel.sampler.laws else of_draws(graph, step, Effort())


def of_ratios(graph: Graph, step: Step) -> Test:
    assert isinstance(step.kernel, UserConditional)
    sampler = step.kernel.sampler
    view = View(graph, step.structure, sampler)
    return lambda source, values: view.over_colours(
        64, lambda *where: compare_ratios(sampler, view, source, values, *where)
    )


def of_draws(graph: Graph, step: Step, effort: Effort) -> Test | None:
    """There is none for a function that moves its block from where it is."""
    assert isinstance(step.kernel, UserConditional)
    sampler = step.kernel.sampler
    if sampler.reads_itself and sampler.origin.joint:
        return None
    view, weigh = View(graph, step.structure, sampler), partial(weigh_symmetry, sampler, effort)
    if sampler.reads_itself or step.colours > 1:
        return lambda source, values: view.over_colours(
            MOST_COLOURS, lambda *where: weigh(view, where, view, where, source, values)
        )
    blocks = [Block((latent,), len(latent.batch)) for latent in sampler.latents]
    probes = [View(graph, analyse(block, block_terms(graph, block)), sampler) for block in blocks]

    def check(source: Source, values: Named) -> Finding:
        def at(probe: View, *where: Any) -> Finding:
            return weigh(view, (0, jnp.int32(0)), probe, where, source, values)

        return stacked([probe.over_colours(MOST_COLOURS, partial(at, probe)) for probe in probes])

    return check


def explain(step: Step, finding: Finding, drawn: bool = False) -> str | None:
    """What is wrong with a step's conditional, if anything. `drawn` marks a test of its draws."""
    assert isinstance(step.kernel, UserConditional)
    sampler = step.kernel.sampler
    if finding.outside:
        evidence = "it drew a value that is NaN or that the density forbids"
    elif not finding.excess > 1:
        return None
    elif sampler.laws and not drawn:
        evidence = (
            f"between two values, the log-density changes by {finding.expected:.6g} but the "
            f"conditional's by {finding.found:.6g}"
        )
    else:
        evidence = (
            f"its draws are off by {finding.found:.1f} standard errors, where chance allows "
            f"{finding.expected:.1f}"
        )
    advice = (
        " A keyed draw needs fresh randomness for each element, and can round badly far in a "
        "tail, where returning a distribution does not."
    )
    return (
        f"The conditional {sampler.origin.name!r} is not the conditional of "
        f"{', '.join(map(repr, step.variables))} under the model's density: {evidence}. Check "
        "that it uses every term that reads the variable, covers its whole support, and has the "
        f"right parameters (rate or scale, sd or variance).{'' if sampler.laws else advice}"
    )
