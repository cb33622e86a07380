"""The statistical check of a conditional that returns a draw X.

A reversible Metropolis kernel takes X to X'. If X is from the conditional, f(X') - f(X) is as
likely to be negative as positive for any f, and Hoeffding's bound on the excess of either sign
limits false alarms. Here f is each site's log-density, each coordinate, and the size of a sum
over all that was drawn, which shows draws that share their randomness.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.lowering.conditional import LocalConditional
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.checks.views import WORK, Finding, Named, View, perturbed, worst
from gibbsdsl.tracing.graph import UserSampler
from gibbsdsl.updates.base import Values, by_site, select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.user import draw

_POOL, _STEPS = 16, 4
Place = tuple[int, Array]
"""A stage, and one of its colours."""


class Effort(NamedTuple):
    """How hard one state is looked at. By default, lightly enough to precede every run."""

    factor: int = 1
    false_alarm: float = 1e-10
    """The chance that a right conditional fails at one state, colour and latent."""


def weigh_symmetry(
    sampler: UserSampler,
    effort: Effort,
    view: View,
    drawn_at: Place,
    probe: View,
    probed_at: Place,
    source: Source,
    values: Named,
) -> Finding:
    """Test the sites of one colour of `probe`, after draws at one colour of `view`."""
    before, real = view.conditional(values, *drawn_at), probe.real(*probed_at)

    def drawn(source: Source) -> tuple[LocalConditional, Array, Array]:
        """The probe's conditional after a draw, the block's other latents, and if it failed."""
        new, valid = draw(sampler, before, source)
        pairs = zip(new, before.block.latents, strict=True)
        others = [value.ravel() for value, x in pairs if x not in probe.program.block.latents]
        conditional = probe.conditional(view.written(values, *drawn_at, new), *probed_at)
        return (
            conditional,
            jnp.concatenate([jnp.zeros(0), *others]),
            (view.real(*drawn_at) & ~valid).any(),
        )

    def place(turn: Array) -> tuple[Array, Array]:
        conditional, others, _ = drawn(source[0][turn])
        return _numbers(conditional, conditional.current), others

    pool, other_pool = lax.map(place, jnp.arange(_POOL))

    def signs(turn: Array) -> tuple[Array, Array, Array]:
        conditional, others, invalid = drawn(source[1][turn][0])
        moved, start, end = _walk(conditional, source[1][turn][1], pool)
        old, new = (_numbers(conditional, own) for own in (conditional.current, moved))
        # Rounding in a huge log-density would itself break the symmetry.
        resolved = real & (
            jnp.maximum(jnp.abs(start), jnp.abs(end)) * jnp.finfo(start.dtype).eps < 1e-4
        )
        changes = jnp.concatenate([(end - start)[..., None], new - old], -1)
        sums = [
            _standard_sum(own, pool, resolved[..., None]) + _standard_sum(others, other_pool, True)
            for own in (old, new)
        ]
        growth = jnp.abs(sums[1]) - jnp.abs(sums[0])
        growth = jnp.where(jnp.abs(growth) > 1e-2, growth, 0)  # A tie may round either way.
        forbidden = invalid | (real & ~jnp.isfinite(start)).any()
        return (
            jnp.where(resolved[..., None], jnp.sign(changes), 0),
            jnp.sign(growth),
            forbidden,
        )

    replicas = effort.factor * int(np.clip(WORK // (view.cost + probe.cost + 100), 8, 8192))
    batch = int(np.clip(4096 // (view.cost + probe.cost), 1, 256))
    width = pool.shape[-1] + 1

    def tests(by_site: Array, joint: Array) -> Array:
        """The total for each site's own tests, for each test over all sites, and for the sum."""
        return jnp.concatenate(
            [by_site.sum(0).ravel(), by_site.reshape(-1, width).sum(0), joint.sum()[None]]
        )

    def add(turn: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        each, joint, forbidden = jax.vmap(signs)(turn * batch + jnp.arange(batch))
        return (
            sums[0] + tests(each, joint),
            sums[1] + tests(jnp.abs(each), jnp.abs(joint)),
            sums[2] | forbidden.any(),
        )

    blank = jnp.zeros((math.prod(pool.shape[1:-1]) + 1) * width + 1)
    net, moves, outside = lax.fori_loop(
        0, replicas // batch, add, (blank, blank, jnp.asarray(False))
    )
    limit = math.sqrt(2 * math.log(2 * net.size / effort.false_alarm))
    scores = jnp.abs(net) / jnp.sqrt(jnp.maximum(moves, 1))
    return worst(Finding(outside, scores / limit, jnp.full(scores.shape, limit), scores))


def _walk(
    conditional: LocalConditional, source: Source, pool: Array
) -> tuple[Values, Array, Array]:
    """A few Metropolis steps at each site, and the log-density before and after them.

    Differences between the other draws in `pool` are steps of the right size for any conditional.
    """
    coordinates, shape = Coordinates(conditional.block, conditional.shape), conditional.shape

    def step(turn: Array, carry: tuple[Values, Array]) -> tuple[Values, Array]:
        own = source[turn]
        first, second = own[0].integer(_POOL, (2,))
        sign, size = own[1].uniform((2, *shape, 1))
        offset = jnp.sign(sign - 0.5) * (pool[first] - pool[second])
        offset += jnp.exp(-20 * size) * own[2].normal(offset.shape)
        candidate, valid = perturbed(
            conditional, own[3], carry[0], offset[..., : coordinates.size], jnp.abs(offset).max(-1)
        )
        density = coordinates.log_density(conditional, candidate)
        accepted = valid & own[4].accept(density - carry[1])
        return select(accepted, candidate, carry[0]), jnp.where(accepted, density, carry[1])

    start = coordinates.log_density(conditional, conditional.current)
    moved, end = lax.fori_loop(0, _STEPS, step, (conditional.current, start))
    return moved, start, end


def _standard_sum(numbers: Array, pool: Array, counted: Array | bool) -> Array:
    spread = pool.std(0)
    return jnp.where(counted & (spread > 0), (numbers - pool.mean(0)) / spread, 0).sum()


def _numbers(conditional: LocalConditional, values: Values) -> Array:
    """A vector for each site of a one-latent block: its free coordinates, or its stored value."""
    coordinates = Coordinates(conditional.block, conditional.shape)
    if coordinates.size:
        return coordinates.of(values)
    return by_site(values[0], conditional.shape).astype(float)
