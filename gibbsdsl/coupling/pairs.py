"""The loops for a group of pairs: a leader runs `lag` sweeps alone, then both until they meet.

With X the leader, Y its follower and L the lag, each pair also adds up the unbiased estimator of
Jacob, O'Leary and Atchade (2020), averaged over the sweeps from k to L - 1:

    (L - k) H = sum of h(X[t]) over k <= t < L
                + sum of h(X[s + L]) - h(Y[s]) over the s before they meet with s mod L >= k.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.coupling.source import PAIR, Coupled
from gibbsdsl.engine.chains import SWEEPS, batched, seeded
from gibbsdsl.engine.programs import Program
from gibbsdsl.lowering.program import Stored
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.kernel import Kernel, State
from gibbsdsl.updates.base import Clock

_TOGETHER = 1e-6
"""Chains within this share of a move have met. Shared random numbers bring them ever closer but not
to the same bits, and their next states then differ in law by about this much."""


class Group(NamedTuple):
    """Pairs that advance together. Every array has a leading axis for them."""

    words: Any
    leader: State
    follower: Stored
    apart: Any
    """Whether each pair has yet to meet."""
    sweeps: Any
    """How many coupled sweeps each has made while apart."""
    sums: dict[str, Any]
    moves: Stored
    """How far each continuous number went when it last moved in a coupled sweep, up to its unit.

    Units alone would not do: they may have been measured on the way from a distant start.
    """


class Settings(NamedTuple):
    lag: int
    skipped: int
    """The number k of sweeps that the estimator leaves out."""
    reach: float = np.inf
    """The distance, in typical moves, within which chains try to meet in continuous draws."""
    warmup: int = 0


class Pairs:
    def __init__(self, kernel: Kernel, names: Sequence[str], width: int, device: Any) -> None:
        self.kernel, self.names, self.width = kernel, names, width
        latents = kernel.graph.latents
        self.continuous = [x.name for x in latents if not x.space.discrete]
        values = {
            x.name: jax.ShapeDtypeStruct((width, *x.leaf.shape), x.leaf.dtype) for x in latents
        }
        seed, numbers = np.zeros(2, np.uint32), np.zeros(width, np.uint32)
        self.begin = Program(self._begin, device, seed, numbers, values, values)
        group, span = self.begin.results, (0, 0, Settings(0, 0))
        self.units: dict[str, tuple[np.ndarray, ...]] = {
            name: tuple(np.ones(part.shape[1:]) for part in group.follower[name])
            for name in self.continuous
        }
        """The size of a typical move in each stored number that is continuous."""
        self.lead = Program(self._lead, device, group, *span)
        self.meet = Program(self._meet, device, group, *span, self.units)

    def _begin(self, seed: Array, numbers: Array, leaders: Any, followers: Any) -> Group:
        initial, shapes = batched(self.kernel.initial, self.width), self.kernel.graph.values
        second = initial(followers).stored
        return Group(
            jax.vmap(seeded(Source.key_words, SWEEPS), (None, 0))(seed, numbers),
            initial(leaders),
            second,
            jnp.ones(self.width, bool),
            jnp.zeros(self.width, int),
            {name: jnp.zeros((self.width, *shapes[name].shape)) for name in self.names},
            jax.tree.map(jnp.zeros_like, {name: second[name] for name in self.continuous}),
        )

    def _recorded(self, state: State) -> dict[str, Array]:
        scope, tensors = self.kernel.scope(state), self.kernel.graph.values
        return {name: scope.tensor(tensors[name]).astype(float) for name in self.names}

    def _lead(self, group: Group, first: Array, last: Array, settings: Settings) -> Group:
        """The leaders' sweeps from `first` to `last`."""

        def sweep(number: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            def one(words: Array, state: State) -> State:
                clock = Clock(number, jnp.int32(settings.warmup))
                return self.kernel.sweep(state, Source(words)[number], clock)

            def add(sums: Any) -> Any:
                return jax.tree.map(jnp.add, sums, batched(self._recorded, self.width)(carry[0]))

            sums = lax.cond(number >= settings.skipped, add, lambda sums: sums, carry[1])
            return batched(one, self.width)(group.words, carry[0]), sums

        start = (group.leader, group.sums)
        leader, sums = lax.fori_loop(jnp.int32(first), jnp.int32(last), sweep, start)
        return group._replace(leader=leader, sums=sums)

    def _meet(
        self, group: Group, first: Array, last: Array, settings: Settings, units: Stored
    ) -> Group:
        """The coupled sweeps from `first` to `last`, or until every pair has met."""

        def one(number: Array, pair: Group) -> Group:
            """Here `leader.stored` holds both chains, along a first axis."""
            both = pair.leader.stored
            near = ~(_gap(both, units) > settings.reach)
            source = Coupled(pair.words, near=near)[number + jnp.int32(settings.lag)]

            def sweep(stored: Stored) -> State:
                state = pair.leader._replace(stored=stored)
                return self.kernel.sweep(state, source, Clock(jnp.int32(0), 0))

            def correction() -> Any:
                found = jax.vmap(lambda own: self._recorded(pair.leader._replace(stored=own)))(both)
                return jax.tree.map(
                    lambda total, h: jnp.where(pair.apart, total + (h[0] - h[1]), total),
                    pair.sums,
                    found,
                )

            sums = lax.cond(
                number % settings.lag >= settings.skipped, correction, lambda: pair.sums
            )
            moved = jax.vmap(sweep, axis_name=PAIR)(both)
            leader = pair.leader._replace(
                stored=moved.stored, cursor=moved.cursor[0], order=moved.order[0]
            )
            ends = ({name: own[name] for name in units} for own in (both, moved.stored))
            moves = jax.tree.map(_latest, pair.moves, units, *ends)
            apart = pair.apart & _differ(moved.stored, moves)
            return Group(pair.words, leader, {}, apart, pair.sweeps + pair.apart, sums, moves)

        def turn(carry: tuple[Array, Group]) -> tuple[Array, Group]:
            number, group = carry
            return number + 1, batched(lambda pair: one(number, pair), self.width)(group)

        both = jax.tree.map(lambda *two: jnp.stack(two, 1), group.leader.stored, group.follower)
        group = group._replace(
            leader=group.leader._replace(stored=both),
            follower={},
            apart=group.apart & jax.vmap(_differ)(both, group.moves),
        )
        _, group = lax.while_loop(
            lambda carry: (carry[0] < last) & carry[1].apart.any(), turn, (jnp.int32(first), group)
        )
        leader, follower = (
            jax.tree.map(lambda a, i=i: a[:, i], group.leader.stored) for i in range(2)
        )
        return group._replace(leader=group.leader._replace(stored=leader), follower=follower)


def _latest(earlier: Array, unit: Array, before: Array, after: Array) -> Array:
    move = jnp.abs(after[0] - before[0])
    return jnp.where(move > 0, jnp.minimum(move, unit), earlier)


def _gap(both: Stored, units: Stored) -> Array:
    """The distance between two chains' continuous values, in these `units`."""

    def gap(unit: Array, a: Array) -> Array:
        return jnp.where(a[0] == a[1], 0, jnp.abs(a[0] - a[1]) / unit).sum()

    gaps = jax.tree.map(gap, units, {name: both[name] for name in units})
    return sum(jax.tree.leaves(gaps), jnp.zeros(()))


def _differ(both: Stored, units: Stored) -> Array:
    others = jax.tree.leaves([both[name] for name in both if name not in units])
    apart = [~(_gap(both, units) <= _TOGETHER), *((a[0] != a[1]).any() for a in others)]
    return jnp.array(apart).any()
