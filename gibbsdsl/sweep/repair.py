"""Repair of an infeasible start: annealing on a count of the constraints that it breaks."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import analyse, block_terms
from gibbsdsl.analysis.terms import guard_of
from gibbsdsl.families.spaces import Continuous, Finite
from gibbsdsl.ir.bounds import is_finite
from gibbsdsl.ir.build import apply, convert, mapped
from gibbsdsl.ir.nodes import Node
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.sweep.scans import SystematicScan
from gibbsdsl.sweep.starts import Start, assess
from gibbsdsl.tracing.graph import Graph
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.metropolis import jumped

_CYCLE = 64
_WORK = 2e8


def _penalty(term: Node, overflows: bool) -> Node:
    """0 where a term is finite, and elsewhere -1 or less: the less, the further off a bound is."""
    guard = guard_of(term)
    # Overshooting into overflow must not look better than falling short of a bound.
    cost: Node | float = -100.0 if overflows and guard is None else -1.0
    if guard is not None and (sides := mapped(guard, "lt", "le", "gt", "ge")):
        gap = apply("abs", apply("sub", *(convert(side, term.dtype) for side in sides)))
        # A NaN gap must still count as broken.
        gap = apply("where", apply("is_finite", gap), gap, 1e30)
        cost = apply("sub", -1.0, apply("log1p", gap))
    zero = convert(apply("is_finite", term) if guard is None else guard, term.dtype)
    return apply("mul", apply("sub", 1, zero), cost)


class _Anneal(Update):
    name = "repair"

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        coordinates, current = (
            Coordinates(conditional.block, conditional.shape),
            conditional.current,
        )
        scale = jnp.exp(9 * source[0].uniform(conditional.shape) - 7)
        free = coordinates.of(current)
        step = scale[..., None] * (1 + jnp.abs(free)) * source[1].normal(free.shape)
        if type(conditional.block.latents[0].space) is not Continuous:
            step = jnp.clip(step, -3, 3)  # These coordinates are logs.
        reach = scale * (8 + jnp.abs(current[0]).reshape(*conditional.shape, -1).max(-1))
        candidate, valid = jumped(
            conditional, source[2], coordinates.moved(current, free + step), reach
        )
        before, after = conditional.log_density(current), conditional.log_density(candidate)
        # Each cycle cools from a heat that climbs out of dead ends to one that undoes nothing.
        coldness = 3 * 16 ** (clock.sweep % _CYCLE / _CYCLE)
        finite = isinstance(conditional.block.latents[0].space, Finite)
        accepted = valid & source[3].accept(coldness * (after - before)) & ((before < 0) | finite)
        return Move(select(accepted, candidate, current))


class Repair:
    """Moves every latent but those in `held` until the density is finite, within a budget."""

    def __init__(self, graph: Graph, held: Collection[str]) -> None:
        steps = []
        for latent in graph.latents:
            block = Block((latent,), len(latent.batch))
            terms = [
                _penalty(term, not latent.space.discrete)
                for term in block_terms(graph, block)
                if not is_finite(term)
            ]
            if terms and latent.name not in held:
                steps.append(Step(analyse(block, terms), _Anneal(), "repair"))
        self._kernel = Kernel(Plan(graph, steps), SystematicScan()) if steps else None
        cost = sum(step.structure.cost + 100 * step.colours for step in steps)
        self.sweeps = _CYCLE * int(np.clip(_WORK / _CYCLE / max(cost, 1), 4, 300))

    def __call__(self, source: Source, start: Start) -> Start:
        kernel = self._kernel
        if kernel is None:
            return start

        def sweep(carry: tuple[Array, State, Start]) -> tuple[Array, State, Start]:
            turn, state, _ = carry
            state = kernel.sweep(state, source[turn], Clock(turn, 0))
            return turn + 1, state, assess(kernel.graph, kernel.values(state), start.holds)

        def again(carry: tuple[Array, State, Start]) -> Array:
            return (carry[0] < self.sweeps) & ~carry[2].feasible

        return lax.while_loop(again, sweep, (jnp.int32(0), kernel.initial(start.values), start))[2]
