"""Updates from the user's own functions: their conditionals, and Metropolis-Hastings proposals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.random.source import Source
from gibbsdsl.tracing.graph import Latent, Law, UserSampler
from gibbsdsl.updates.base import Clock, Conditional, Move, Update, Values, by_site, select


def draw(sampler: UserSampler, conditional: Conditional, source: Source) -> tuple[Values, Array]:
    """A draw at each site of a colour, and whether it lies in the space of its latents."""
    key, values, valid = source[0].key_words(), [], jnp.ones(conditional.shape, bool)
    for i, latent in enumerate(conditional.block.latents):
        own = sampler.latents.index(latent)
        law = sampler.laws[own] if sampler.laws else None
        if law is not None and law.draw is not None:
            stored, holds = _from_family(law, latent, conditional, source[1][i])
        else:
            value = conditional.at_sites(law.arguments[0] if law else sampler.draws[own], key)
            stored, holds = _encoded(latent, conditional, value)
        values.append(stored)
        valid &= by_site(holds, conditional.shape).all(-1)
    return lax.optimization_barrier((select(valid, tuple(values), conditional.current), valid))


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
class UserConditional(Update):
    sampler: UserSampler
    name = "Gibbs"
    exact = True
    view = None

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        return Move(draw(self.sampler, conditional, source)[0])


@dataclass(frozen=True)
class UserProposal(Update):
    """Accepts x' with probability min(1, p(x') q(x | x') / (p(x) q(x' | x))) (Hastings 1970)."""

    sampler: UserSampler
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
        accepted = lax.optimization_barrier(valid & source[1].accept(log_ratio))
        return Move(select(accepted, candidate, current), (), accepted)
