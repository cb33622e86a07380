"""Stand-in targets: laws around a state that can be drawn from exactly, with their densities."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from gibbsdsl.analysis.block import Block
from gibbsdsl.families.spaces import Continuous, Finite, Integer, Permutation, Space
from gibbsdsl.random.source import Source

_WIDEST_LOG = 2.0
"""Coordinates that are logs stay near, so that users' arithmetic on the values stays accurate."""


def has_stand_in(block: Block) -> bool:
    kinds = Continuous | Finite | Integer | Permutation
    return all(isinstance(latent.space, kinds) for latent in block.latents)


def numbers(space: Space, stored: Array) -> Array:
    """Free coordinates, or else the stored integers. A `width` has their shape."""
    return space.to_free(stored) if isinstance(space, Continuous) else stored.astype(float)


def draw(space: Space, source: Source, centre: Array, width: Array, share: Array) -> Array:
    """`share` is about how many of the finite elements differ from the centre."""
    if isinstance(space, Continuous):
        free = space.to_free(centre)
        return space.from_free(free + _width(space, width) * source.normal(free.shape))
    first, second = source.uniform((2, *centre.shape))
    if isinstance(space, Finite):
        return jnp.where(first < share, second * len(space.values), centre).astype(centre.dtype)
    if isinstance(space, Integer):
        up, down = (jnp.floor(-width * jnp.log(uniform)) for uniform in (first, second))
        return centre + (up - down).astype(centre.dtype)
    # Plackett and Luce's law: sort by preference plus Gumbel noise.
    noisy = _preference(centre, share) - jnp.log(-jnp.log(first))
    return jnp.argsort(-noisy, axis=-1).astype(centre.dtype)


def log_density(
    space: Space, stored: Array, centre: Array, width: Array, share: Array
) -> list[Array]:
    """Terms to be summed, with respect to the measure that the model's own density has."""
    if isinstance(space, Continuous):
        z = (space.to_free(stored) - space.to_free(centre)) / _width(space, width)
        return [-(z**2) / 2, -space.log_jacobian(stored)]
    if isinstance(space, Finite):
        return [jnp.log((1 - share) * (stored == centre) + share / len(space.values))]
    if isinstance(space, Integer):
        return [jnp.where(space.holds(stored), -jnp.abs(stored - centre) / width, -jnp.inf)]
    chosen = jnp.take_along_axis(_preference(centre, share), stored, -1)
    return [chosen - lax.cumlogsumexp(chosen, chosen.ndim - 1, reverse=True)]


def _width(space: Continuous, width: Array) -> Array:
    return width if type(space) is Continuous else jnp.minimum(width, _WIDEST_LOG)


def _preference(centre: Array, share: Array) -> Array:
    return jnp.argsort(centre, axis=-1) * jnp.log(share)
