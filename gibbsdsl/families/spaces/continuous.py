"""Spaces with free coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.families.spaces.base import Space
from gibbsdsl.ir.nodes import Shape


@dataclass(frozen=True)
class Continuous(Space):
    """A space with free coordinates, in which any real vector is a value. Itself, the reals."""

    @property
    def unbounded(self) -> bool:
        return type(self) in (Continuous, HalfLine, PositiveDefinite)

    @property
    def free_event(self) -> Shape:
        return self.stored_event

    def to_free(self, stored: Array) -> Array:
        return stored

    def from_free(self, free: Array) -> Array:
        return free

    def log_jacobian(self, stored: Array) -> Array:
        """Terms of log |d value / d free|, up to a constant. Any trailing axes are to be summed."""
        return jnp.zeros_like(stored)


def _log(value: Array) -> Array:
    """A log under which an exact zero, from a draw that underflowed, is the least float."""
    value = value.astype(float)
    return jnp.log(jnp.where(value == 0, jnp.finfo(value.dtype).tiny, value))


@dataclass(frozen=True)
class HalfLine(Continuous):
    """The numbers above one end (`sign` 1) or below it (-1). With no end given, it is zero."""

    sign: int = 1

    def decode(self, stored: Array, *ends: Array) -> Array:
        return sum(ends) + self.sign * jnp.exp(stored)

    def encode(self, value: Array, *ends: Array) -> Array:
        return _log(self.sign * (value - sum(ends)))

    def log_jacobian(self, stored: Array) -> Array:
        return stored


@dataclass(frozen=True)
class Between(Continuous):
    """The numbers between two ends, which are 0 and 1 if none are given."""

    def decode(self, stored: Array, *ends: Array) -> Array:
        low, high = ends or (0, 1)
        return low + (high - low) * lax.logistic(stored)

    def encode(self, value: Array, *ends: Array) -> Array:
        low, high = ends or (0, 1)
        return _log(value - low) - _log(high - value)

    def log_jacobian(self, stored: Array) -> Array:
        return -jnp.abs(stored) - 2 * jnp.log1p(jnp.exp(-jnp.abs(stored)))


@dataclass(frozen=True)
class Simplex(Continuous):
    """Probability vectors. The free coordinates are the logits of stick-breaking."""

    @property
    def free_event(self) -> Shape:
        return (self.event[0] - 1,)

    @property
    def stored_bounds(self) -> tuple[float, float]:
        return -1e300, 0.0

    def decode(self, stored: Array, *ends: Array) -> Array:
        return jnp.exp(stored)

    def encode(self, value: Array, *ends: Array) -> Array:
        return jax.nn.log_softmax(_log(value))

    def holds(self, value: Array, *ends: Array) -> Array:
        return (value >= 0).all(-1) & (jnp.abs(value.sum(-1) - 1) < 1e-5)

    def to_free(self, stored: Array) -> Array:
        rest = lax.cumlogsumexp(stored, stored.ndim - 1, reverse=True)
        return stored[..., :-1] - rest[..., 1:]

    def from_free(self, free: Array) -> Array:
        zero = jnp.zeros((*free.shape[:-1], 1))
        left = jnp.cumsum(jax.nn.log_sigmoid(-free), -1)
        broken = jax.nn.log_sigmoid(free)
        return jnp.concatenate([zero, left], -1) + jnp.concatenate([broken, zero], -1)

    def log_jacobian(self, stored: Array) -> Array:
        return stored


@dataclass(frozen=True)
class PositiveDefinite(Continuous):
    """Covariance matrices, stored as they are. The free coordinates fill a Cholesky factor L."""

    @property
    def free_event(self) -> Shape:
        return (math.comb(self.event[0] + 1, 2),)

    def encode(self, value: Array, *ends: Array) -> Array:
        return (value + value.swapaxes(-2, -1)) / 2

    def holds(self, value: Array, *ends: Array) -> Array:
        asymmetry = jnp.abs(value - value.swapaxes(-2, -1)).max((-2, -1))
        return jnp.isfinite(self.log_jacobian(value)).all(-1) & (
            asymmetry <= 1e-5 * jnp.abs(value).max((-2, -1))
        )

    def to_free(self, stored: Array) -> Array:
        root, (rows, columns) = jnp.linalg.cholesky(stored), np.tril_indices(self.event[0])
        entries, scales = root[..., rows, columns], root[..., rows, rows]
        return jnp.where(rows == columns, 2 * jnp.log(scales), entries / scales * self.event[0])

    def from_free(self, free: Array) -> Array:
        size, steps = self.event[0], np.arange(self.event[0])
        entries = free[
            ..., np.minimum(steps[:, None] * (steps[:, None] + 1) // 2 + steps, free.shape[-1] - 1)
        ]
        # Dividing by the size keeps a dispersed start well conditioned.
        unit = jnp.tril(entries, -1) / size + jnp.eye(size)
        root = unit * jnp.exp(entries[..., steps, steps, None] / 2)
        return self.encode((root[..., :, None, :] * root[..., None, :, :]).sum(-1))

    def log_jacobian(self, stored: Array) -> Array:
        return (self.event[0] + 1) * jnp.log(jnp.diagonal(jnp.linalg.cholesky(stored), 0, -2, -1))


@dataclass(frozen=True)
class Transformed(Continuous):
    """The image of the reals under a NumPyro transform, stored as the preimage."""

    transform: Any = field(compare=False)
    support: Any = field(compare=False)
    name: str

    @property
    def stored_event(self) -> Shape:
        return tuple(self.transform.inverse_shape(self.event))

    def decode(self, stored: Array, *ends: Array) -> Array:
        return jnp.asarray(self.transform(stored))

    def encode(self, value: Array, *ends: Array) -> Array:
        return jnp.asarray(self.transform.inv(value.astype(float)))

    def holds(self, value: Array, *ends: Array) -> Array:
        return super().holds(value) & jnp.asarray(self.support(value))

    def log_jacobian(self, stored: Array) -> Array:
        return jnp.asarray(self.transform.log_abs_det_jacobian(stored, self.decode(stored)))
