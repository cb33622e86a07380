"""Parallel tempering, with even and odd pairs swapping in turn (Syed et al. 2022).

The chain's own state is the coldest replica. The others live in the update's tuning. Warm-up moves
the rungs between the ends until every pair swaps equally often.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gibbsdsl.analysis.block import Block
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.planning.tempering import Ladder
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update

if TYPE_CHECKING:
    from gibbsdsl.sweep.kernel import Kernel


class _Replicas(NamedTuple):
    turn: Array
    visits: Array
    gaps: Array
    """The logits of each gap's share of the log range of coldness."""
    states: Any


class Exchange(Update):
    name, rejects, view = Ladder.name, True, None

    def __init__(self, ladder: Ladder, kernel: Kernel) -> None:
        self._ladder, self._kernel = ladder, kernel

    def initial_tuning(self, block: Block, shape: Shape) -> _Replicas:
        rungs, latents = self._ladder.rungs, self._kernel.graph.latents
        blank = {x.name: jnp.zeros((rungs, *x.leaf.shape), x.leaf.dtype) for x in latents}
        states = jax.vmap(self._kernel.initial)(blank)
        return _Replicas(jnp.int32(0), jnp.zeros(()), jnp.zeros(rungs - 1), states)

    def step(
        self, conditional: Conditional, source: Source, tuning: _Replicas, clock: Clock
    ) -> Move:
        ladder, kernel, latents = self._ladder, self._kernel, conditional.block.latents
        rung = jnp.arange(ladder.rungs, dtype=jnp.int32)
        heights = jnp.concatenate([jnp.zeros(1), jnp.cumsum(jax.nn.softmax(tuning.gaps))])
        coldness = jnp.exp(math.log(ladder.hottest) * heights)
        given = {x.name: value for x, value in zip(latents, conditional.current, strict=True)}
        own = kernel.initial(given | {ladder.coldness.name: jnp.ones(())}).stored

        def advance(rung: Array, coldness: Array, state: Any) -> tuple[Any, Array]:
            # Every replica starts where the chain does.
            fresh = (rung == 0) | (tuning.turn == 0)
            stored = jax.tree.map(lambda a, b: jnp.where(fresh, a, b), own, state.stored)
            state = state._replace(stored=stored | {ladder.coldness.name: (coldness,)})
            state = kernel.sweep(state, source[0][rung], clock)
            return state, kernel.scope(state)(ladder.energy).reshape(())

        states, energy = jax.vmap(advance)(rung, coldness, tuning.states)
        chance = jnp.nan_to_num(jnp.exp(jnp.minimum(-jnp.diff(coldness) * jnp.diff(energy), 0)))
        swaps = (source[1].uniform(chance.shape) < chance) & ((rung[:-1] + tuning.turn) % 2 == 0)
        moves = jnp.diff(jnp.pad(swaps.astype(jnp.int32), 1))
        states = states._replace(stored=jax.tree.map(lambda a: a[rung + moves], states.stored))
        visits = tuning.visits + clock.adapting
        gain = jnp.where(clock.adapting, (visits + 10) ** -0.6, 0)
        gaps = jnp.clip(tuning.gaps + gain * (chance - chance.mean()), -6, 6)
        values = kernel.values(jax.tree.map(lambda a: a[0], states))
        return Move(
            tuple(values[x.name] for x in latents),
            _Replicas(tuning.turn % 2 + 1, visits, gaps, states),
            chance.min(),
        )
