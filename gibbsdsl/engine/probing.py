"""The checks of a model that need states to look at: indices, NaN, and users' conditionals."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np

from gibbsdsl.engine.chains import CHECKS, seeded
from gibbsdsl.engine.rows import Rows
from gibbsdsl.engine.starting import Starter, refuse_invalid
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Finite
from gibbsdsl.ir.bounds import is_finite
from gibbsdsl.planning.plan import Plan
from gibbsdsl.sweep.checks.conditionals import explain, make_check
from gibbsdsl.sweep.starts import Spread, Start
from gibbsdsl.tracing.indexing import out_of_range

_PROBE_WORK = 2**22


def checked_starts(plan: Plan, starter: Starter, earlier: Rows | None = None) -> Rows:
    """Each chain's start, once the model has passed every check."""
    graph, example = plan.graph, (starter.seed, np.uint32(0), starter.example.values)
    checks = [
        (step, starter.program(id(step), seeded(check, CHECKS), *example))
        for step in plan.steps
        if (check := make_check(graph, step)) is not None
    ]
    if graph.index_uses:
        _check_indices(starter)
    chosen = earlier or starter.given[0]
    if not chosen and not all(is_finite(factor.terms.node) for factor in graph.factors):
        # Close to the centre, so that a NaN is not just an overflow.
        for probe in _probes(starter, 0.01):
            refuse_invalid(graph, probe)
    starts = starter.starts(earlier)
    # Values such as 0 and 1, which users like to start from, hide many slips.
    others = starter.probes([Spread()] * 3 if checks else [])
    states = [probe.values for probe in others if np.isfinite(probe.totals).all()]
    states += islice(starts, 4 - len(states))
    for step, program in checks:
        for turn, values in enumerate(states):
            finding = jax.device_get(program(starter.seed, np.uint32(turn), values))
            if fault := explain(step, finding):
                raise ModelError(fault)
    return starts


def _probes(starter: Starter, radius: float) -> Iterator[Start]:
    """States with every finite element at each value in turn, and then at random."""
    size = sum(factor.terms.node.size for factor in starter.graph.factors) + 1000
    count = int(np.clip(_PROBE_WORK // size, 2, 32))
    spaces = (latent.space for latent in starter.graph.latents)
    values = max((len(space.values) for space in spaces if isinstance(space, Finite)), default=0)
    positions = [*np.linspace(0, 1, min(values, count)), *[np.nan] * count]
    return starter.probes([Spread(radius, position, 1) for position in positions])


def _check_indices(starter: Starter) -> None:
    # As far out as a logit can go and still decode to a value short of its end.
    radius = -0.8 * np.log(np.finfo(jnp.result_type(float)).eps)
    for probe in _probes(starter, radius):
        for use, (low, high) in zip(starter.graph.index_uses, probe.index_ranges, strict=True):
            if high > use.most and use.inside:
                raise ModelError(
                    f"In {use.origin}, an index inside a `{use.inside}` is out of range. Indices "
                    "start at 0."
                )
            if low < 0 or high > use.most:
                fault = out_of_range(use.origin, int(low if low < 0 else high), use.most)
                raise ModelError(f"{fault} A latent index must be in range over its whole support.")
