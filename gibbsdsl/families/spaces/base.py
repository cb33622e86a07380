"""What every space has."""

from __future__ import annotations

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.ir.nodes import Shape


@dataclass(frozen=True)
class Space:
    event: Shape = field(default=(), kw_only=True)
    """The shape of one value that cannot be split, such as a simplex."""

    @property
    def stored_event(self) -> Shape:
        return self.event

    @property
    def dtype(self) -> np.dtype:
        return jnp.result_type(float)

    @property
    def unbounded(self) -> bool:
        """Whether a flat density on this space is known to be improper."""
        return False

    @property
    def discrete(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def stored_bounds(self) -> tuple[float, float] | None:
        return None

    def decode(self, stored: Array, *ends: Array) -> Array:
        return stored

    def encode(self, value: Array, *ends: Array) -> Array:
        """The stored form of a value. It is arbitrary unless the value `holds`."""
        return value.astype(self.dtype)

    def holds(self, value: Array, *ends: Array) -> Array:
        """Whether each event of `value` lies in this space."""
        # JAX's samplers return the largest float where they have failed.
        finite = jnp.abs(self.encode(value, *ends)) < jnp.finfo(self.dtype).max
        return finite.all(tuple(range(-len(self.stored_event), 0)))

    def batch_shape(self, stored: Array) -> Shape:
        return stored.shape[: stored.ndim - len(self.stored_event)]
