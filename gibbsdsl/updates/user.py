"""Updates from the user's own functions: their conditionals, and Metropolis-Hastings proposals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.source import Source
from gibbsdsl.tracing.graph import Latent, Law, UserSampler
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, Values, by_site, select
from gibbsdsl.updates.enumeration import log_states, site_value

_ROUNDING = 1e-13
Drawn = tuple[Values, Array]
"""A value for each site, and whether it lies in the space of its latents."""


def draw(sampler: UserSampler, conditional: Conditional, source: Source) -> Drawn:
    """A draw at each site of a colour. A site whose draw is not in its space keeps its value."""
    latents = conditional.block.latents
    laws = [sampler.laws[sampler.latents.index(x)] for x in latents if sampler.laws]
    run = partial(_run, sampler, conditional)
    chosen = all(law.draw and x.space.discrete for law, x in zip(laws, latents, strict=False))

    def log_ratio(x: Drawn, y: Drawn) -> Array:
        first, second = (conditional.log_law(laws, own[0], conditional.current) for own in (x, y))
        return jnp.where(x[1] & y[1], first - second, jnp.nan)

    if not laws or chosen:
        values, valid = run(source)
    elif log_states(conditional.block) < math.log(source.most_listed + 0.5):
        values, valid = _from_list(laws, conditional, source)
    else:
        values, valid = source.draw(run, log_ratio)
    return fence((select(valid, values, conditional.current), valid))


def _run(sampler: UserSampler, conditional: Conditional, source: Source) -> Drawn:
    values, valid = [], jnp.ones(conditional.shape, bool)
    for i, latent in enumerate(conditional.block.latents):
        own = sampler.latents.index(latent)
        law = sampler.laws[own] if sampler.laws else None
        if law is not None and law.draw is not None:
            stored, holds = _from_family(law, latent, conditional, source[1][i])
        else:
            tensor = law.arguments[0] if law else sampler.draws[own]
            value = conditional.at_sites(tensor, source[0].key_words())
            stored, holds = _encoded(latent, conditional, value)
        values.append(stored)
        valid &= by_site(holds, conditional.shape).all(-1)
    return tuple(values), valid


def _from_list(laws: Sequence[Law], conditional: Conditional, source: Source) -> Drawn:
    """A draw by the probability of each value of a finite site, and of all that lies outside."""
    block, current = conditional.block, conditional.current
    count = round(math.exp(log_states(block)))

    def log_probability(state: Array) -> Array:
        points = site_value(block, jnp.broadcast_to(state, conditional.shape))
        return conditional.log_law(laws, points, current)

    logits = jax.vmap(log_probability)(jnp.arange(count, dtype=np.int32))
    outside = 1 - jnp.nansum(jnp.exp(logits), 0)
    outside = jnp.where(outside > _ROUNDING, outside, 0)
    state = source.choose(jnp.concatenate([logits, jnp.log(outside)[None]]))
    return site_value(block, jnp.minimum(state, count - 1)), state < count


def _from_family(
    law: Law, latent: Latent, conditional: Conditional, source: Source
) -> tuple[Array, Array]:
    assert law.draw is not None
    shape = conditional.shape + law.log_density.shape[conditional.block.rank :]
    drawn = law.draw.run(source, shape, *map(conditional.at_sites, law.arguments))
    drawn = drawn.reshape(conditional.shape + latent.shape[conditional.block.rank :])
    if replace(law.draw.space, event=latent.space.event) == latent.space and not latent.ends:
        return drawn, jnp.isfinite(drawn)
    return _encoded(latent, conditional, law.draw.space.decode(drawn))


def _encoded(latent: Latent, conditional: Conditional, value: Array) -> tuple[Array, Array]:
    ends = [conditional.at_sites(end) for end in latent.ends]
    return latent.space.encode(value, *ends), latent.space.holds(value, *ends)


@dataclass(frozen=True)
class _Users(Update):
    sampler: UserSampler


@dataclass(frozen=True)
class UserConditional(_Users):
    name = "Gibbs"
    exact = True
    view = None

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        return Move(draw(self.sampler, conditional, source)[0])


@dataclass(frozen=True)
class UserProposal(_Users):
    """Accepts x' with probability min(1, p(x') q(x | x') / (p(x) q(x' | x))) (Hastings 1970)."""

    name = "Metropolis-Hastings"
    rejects = True

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        sampler, current = self.sampler, conditional.current
        candidate, valid = draw(sampler, conditional, source[0])
        if sampler.log_hastings is not None:
            hastings = conditional.at_sites(sampler.log_hastings, source[0][0].key_words())
        else:
            backward = conditional.log_law(sampler.laws, current, candidate)
            hastings = backward - conditional.log_law(sampler.laws, candidate, current)
        log_ratio = conditional.log_density(candidate) - conditional.log_density(current) + hastings
        accepted = fence(valid & source[1].accept(log_ratio))
        return Move(select(accepted, candidate, current), (), accepted)
