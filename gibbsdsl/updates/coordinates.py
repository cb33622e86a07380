"""The free coordinates of a block's sites, as one vector for each site."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from gibbsdsl.analysis.block import Block
from gibbsdsl.families.spaces import Continuous
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.updates.base import Conditional, Values, by_site


class Coordinates:
    """Covers the continuous latents of a block. The others pass through unchanged."""

    def __init__(self, block: Block, shape: Shape) -> None:
        self.shape = shape
        self._parts = [
            (position, latent.space, block.events(latent) + latent.space.free_event)
            for position, latent in enumerate(block.latents)
            if isinstance(latent.space, Continuous)
        ]
        self.size = sum(math.prod(free) for _, _, free in self._parts)

    def of(self, values: Values) -> Array:
        parts = [by_site(space.to_free(values[i]), self.shape) for i, space, _ in self._parts]
        return jnp.concatenate(parts, -1) if parts else jnp.zeros((*self.shape, 0))

    def moved(self, values: Values, free: Array) -> Values:
        moved, start = list(values), 0
        for i, space, shape in self._parts:
            part = free[..., start : start + math.prod(shape)]
            moved[i], start = (
                space.from_free(part.reshape(self.shape + shape)),
                start + part.shape[-1],
            )
        return tuple(moved)

    def log_density(self, conditional: Conditional, values: Values) -> Array:
        """The conditional's log-density with respect to these coordinates."""
        total = conditional.log_density(values)
        for i, space, _ in self._parts:
            if type(space) is not Continuous:
                total += by_site(space.log_jacobian(values[i]), self.shape).sum(-1)
        return total
