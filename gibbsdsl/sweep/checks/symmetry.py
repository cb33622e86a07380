"""The statistical check of a conditional that returns a draw X.

A reversible Metropolis kernel takes X to X'. If X is from the conditional, X' - X is as likely to
be negative as positive, and Hoeffding's bound on the excess of either sign limits false alarms.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.lowering.local import LocalConditional
from gibbsdsl.random.source import Source
from gibbsdsl.sweep.checks.views import WORK, Finding, Named, View, perturbed, worst
from gibbsdsl.tracing.graph import UserSampler
from gibbsdsl.updates.base import Values, by_site, select
from gibbsdsl.updates.coordinates import Coordinates
from gibbsdsl.updates.user import draw

FALSE_ALARM = 1e-8
_POOL, _STEPS = 16, 4


def weigh_symmetry(
    sampler: UserSampler,
    view: View,
    drawn_at: tuple[int, Array],
    probe: View,
    probed_at: tuple[int, Array],
    source: Source,
    values: Named,
) -> Finding:
    """Test the sites of one colour of `probe`, after draws at one colour of `view`."""
    before = view.conditional(values, *drawn_at)
    real = probe.real(*probed_at)

    def drawn(source: Source) -> tuple[LocalConditional, Array]:
        new, valid = draw(sampler, before, source)
        invalid = (view.real(*drawn_at) & ~valid).any()
        return probe.conditional(view.written(values, *drawn_at, new), *probed_at), invalid

    def place(turn: Array) -> Array:
        conditional = drawn(source[0][turn])[0]
        return _numbers(conditional, conditional.current)

    # Differences between other draws make steps of the right size, whatever the conditional.
    pool = lax.map(place, jnp.arange(_POOL))

    def signs(turn: Array) -> tuple[Array, Array]:
        own = source[1][turn]
        conditional, invalid = drawn(own[0])
        coordinates, shape = Coordinates(conditional.block, conditional.shape), conditional.shape

        def walk(turn: Array, carry: tuple[Values, Array]) -> tuple[Values, Array]:
            mine = own[1][turn]
            first, second = mine[0].integer(_POOL, (2,))
            step = (
                pool[first]
                - pool[second]
                + jnp.exp(-20 * mine[1].uniform(shape))[..., None] * mine[2].normal(pool.shape[1:])
            )
            candidate, valid = perturbed(
                conditional, mine[3], carry[0], step[..., : coordinates.size], jnp.abs(step).max(-1)
            )
            density = coordinates.log_density(conditional, candidate)
            accepted = valid & mine[4].accept(density - carry[1])
            return select(accepted, candidate, carry[0]), jnp.where(accepted, density, carry[1])

        start = coordinates.log_density(conditional, conditional.current)
        moved, end = lax.fori_loop(0, _STEPS, walk, (conditional.current, start))
        changes = [
            (end - start)[..., None],
            _numbers(conditional, moved) - _numbers(conditional, conditional.current),
        ]
        # Rounding in a huge log-density would itself break the symmetry.
        resolved = real & (
            jnp.maximum(jnp.abs(start), jnp.abs(end)) * jnp.finfo(start.dtype).eps < 1e-4
        )
        forbidden = invalid | (real & ~jnp.isfinite(start)).any()
        return jnp.where(resolved[..., None], jnp.sign(jnp.concatenate(changes, -1)), 0), forbidden

    replicas = int(np.clip(WORK // (view.cost + probe.cost + 100), 8, 8192))
    batch = int(np.clip(4096 // (view.cost + probe.cost), 1, 256))

    def add(turn: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        found, forbidden = jax.vmap(signs)(turn * batch + jnp.arange(batch))
        return sums[0] + found.sum(0), sums[1] + jnp.abs(found).sum(0), sums[2] | forbidden.any()

    blank = jnp.zeros((*pool.shape[1:-1], pool.shape[-1] + 1))
    net, moves, outside = lax.fori_loop(
        0, replicas // batch, add, (blank, blank, jnp.asarray(False))
    )
    net, moves = (
        jnp.concatenate([a.ravel(), a.reshape(-1, a.shape[-1]).sum(0)]) for a in (net, moves)
    )
    limit = math.sqrt(2 * math.log(2 * 100 * net.size / FALSE_ALARM))
    scores = jnp.abs(net) / jnp.sqrt(jnp.maximum(moves, 1))
    return worst(Finding(outside, scores / limit, jnp.full(scores.shape, limit), scores))


def _numbers(conditional: LocalConditional, values: Values) -> Array:
    """A vector for each site of a one-latent block: its free coordinates, or its stored value."""
    coordinates = Coordinates(conditional.block, conditional.shape)
    return (
        coordinates.of(values)
        if coordinates.size
        else by_site(values[0], conditional.shape).astype(float)
    )
