"""Which check each conditional gets, and the words for what it finds."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import analyse, block_terms
from gibbsdsl.planning.plan import Step
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.checks.ratios import compare_ratios
from gibbsdsl.sweep.checks.symmetry import weigh_symmetry
from gibbsdsl.sweep.checks.views import Finding, Named, View, stacked
from gibbsdsl.tracing.graph import Graph
from gibbsdsl.updates.user import UserConditional


def make_check(graph: Graph, step: Step) -> Callable[[Source, Named], Finding] | None:
    """The check of one step at a state, if it is a conditional that can be checked."""
    if not isinstance(step.kernel, UserConditional):
        return None
    sampler = step.kernel.sampler
    view = View(graph, step.structure, sampler)
    if sampler.laws:
        return lambda source, values: view.over_colours(
            64, lambda *where: compare_ratios(sampler, view, source, values, *where)
        )
    if sampler.reads_itself and sampler.origin.joint:
        return None
    if sampler.reads_itself:
        return lambda source, values: view.over_colours(
            8, lambda *where: weigh_symmetry(sampler, view, where, view, where, source, values)
        )
    blocks = [Block((latent,), len(latent.batch)) for latent in sampler.latents]
    probes = [View(graph, analyse(block, block_terms(graph, block)), sampler) for block in blocks]

    def check(source: Source, values: Named) -> Finding:
        return stacked(
            [
                probe.over_colours(
                    8,
                    lambda *where, probe=probe: weigh_symmetry(
                        sampler, view, (0, jnp.int32(0)), probe, where, source, values
                    ),
                )
                for probe in probes
            ]
        )

    return check


def explain(step: Step, finding: Finding) -> str | None:
    """What is wrong with a step's conditional, if anything."""
    assert isinstance(step.kernel, UserConditional)
    sampler = step.kernel.sampler
    if finding.outside:
        evidence = "it drew a value that is NaN or that the density forbids"
    elif not finding.excess > 1:
        return None
    elif sampler.laws:
        evidence = (
            f"between two values, the log-density changes by {finding.expected:.6g} but the "
            f"conditional's by {finding.found:.6g}"
        )
    else:
        evidence = (
            f"its draws are off by {finding.found:.1f} standard errors, where chance allows "
            f"{finding.expected:.1f}"
        )
    return (
        f"The conditional {sampler.origin.name!r} is not the conditional of "
        f"{', '.join(map(repr, step.variables))} under the model's density: {evidence}. Check "
        "that it uses every term that reads the variable, covers its whole support, and has the "
        "right parameters (rate or scale, sd or variance). A keyed draw needs fresh randomness "
        "for each element, and can round badly far in a tail, where returning a distribution "
        "does not."
    )
