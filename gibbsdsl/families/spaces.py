"""Spaces: how the values of each support are stored, and how a random walk moves among them.

Positive numbers and simplexes are stored as logs, and probabilities as logits, so that values
which would underflow are still remembered. Finite values are stored as small integer codes.
Methods act on any leading axes. `ends` are the bounds of a space that has them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.nodes import Shape
from gibbsdsl.random.source import Source

_LONGEST_STEP = 2**29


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
        return type(self) in (Continuous, HalfLine, PositiveDefinite)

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


@dataclass(frozen=True)
class Continuous(Space):
    """A space with free coordinates, in which any real vector is a value. Itself, the reals."""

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


@dataclass(frozen=True)
class Jumping(Space):
    """A space without free coordinates, explored by symmetric jumps.

    On a discrete space a jump can stay put, or can be refused, so that no chain is periodic.
    """

    @property
    def jumps_per_sweep(self) -> int:
        return 1

    def scatter(self, source: Source, batch: Shape, *ends: Array) -> Array:
        """Dispersed stored values."""
        raise NotImplementedError

    def jump(self, source: Source, stored: Array, scale: Array) -> tuple[Array, Array]:
        """A candidate for each event, and whether it is in the space. `scale` is tuned."""
        raise NotImplementedError


def _is_whole(value: Array) -> Array:
    return value == jnp.floor(value.astype(float))


@dataclass(frozen=True)
class Finite(Jumping):
    """A few numbers in increasing order, stored as their positions."""

    values: range | tuple[float, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(-len(self.values) - 1)

    @property
    def stored_bounds(self) -> tuple[float, float]:
        return 0, len(self.values) - 1

    def decode(self, stored: Array, *ends: Array) -> Array:
        if isinstance(self.values, range):
            # Processors convert 32-bit integers to floats in vectors, but not wider ones.
            narrow = max(map(abs, (self.values[0], self.values[-1]))) < 2**30
            code = stored.astype(np.int32 if narrow else int)
            return (self.values.start + self.values.step * code).astype(int)
        return jnp.take(np.array(self.values), stored.astype(np.int32), mode="clip")

    def encode(self, value: Array, *ends: Array) -> Array:
        if isinstance(self.values, range):
            code = (value.astype(int) - self.values.start) // self.values.step
        else:
            code = jnp.searchsorted(np.array(self.values), value)
        return jnp.clip(code, 0, len(self.values) - 1).astype(self.dtype)

    def holds(self, value: Array, *ends: Array) -> Array:
        return self.decode(self.encode(value)) == value

    def scatter(self, source: Source, batch: Shape, *ends: Array) -> Array:
        return source.integer(len(self.values), batch).astype(self.dtype)

    def jump(self, source: Source, stored: Array, scale: Array) -> tuple[Array, Array]:
        count = len(self.values)
        code = source[0].integer(count, stored.shape)
        if count > 16:
            nearby = source[1].stride(stored, jnp.minimum(scale, count), count)
            code = jnp.where(source[2].chance(0.8, stored.shape), nearby, code)
        return jnp.clip(code, 0, count - 1).astype(self.dtype), (code >= 0) & (code < count)


@dataclass(frozen=True)
class Integer(Jumping):
    """The integers between two ends, of which at least one is far off or infinite."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def dtype(self) -> np.dtype:
        return jnp.result_type(int)

    @property
    def stored_bounds(self) -> tuple[float, float]:
        limit = 2.0 ** (8 * self.dtype.itemsize - 2)
        return max(self.low, -limit), min(self.high, limit)

    def holds(self, value: Array, *ends: Array) -> Array:
        low, high = map(int, self.stored_bounds)
        return _is_whole(value) & (value >= low) & (value <= high)

    def clip(self, value: Array) -> Array:
        low, high = map(int, self.stored_bounds)
        return jnp.clip(value, low, high).astype(self.dtype)

    def jump(self, source: Source, stored: Array, scale: Array) -> tuple[Array, Array]:
        # Some jumps ignore the tuned scale, to leave a spike such as a zero-inflated count's.
        far, size = source[0].uniform((2, *stored.shape))
        scale = jnp.where(far < 0.25, jnp.exp(7 * size), scale)
        candidate = source[1].stride(stored, scale, _LONGEST_STEP)
        return self.clip(candidate), self.holds(candidate)


@dataclass(frozen=True)
class _Vectors(Jumping):
    """Integer vectors, whose jumps each change two positions."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32)

    @property
    def jumps_per_sweep(self) -> int:
        return min(self.event[0], 32)

    def decode(self, stored: Array, *ends: Array) -> Array:
        return stored.astype(int)

    def _pair(self, source: Source, stored: Array) -> tuple[Array, Array, Array]:
        first, second = source.integer(self.event[0], (2, *stored.shape[:-1], 1))
        return jnp.arange(self.event[0], dtype=np.int32), first, second


@dataclass(frozen=True)
class Permutation(_Vectors):
    """Orderings. A jump swaps two positions, or reverses the stretch between them."""

    @property
    def stored_bounds(self) -> tuple[float, float]:
        return 0, self.event[0] - 1

    def holds(self, value: Array, *ends: Array) -> Array:
        return (jnp.sort(value, axis=-1) == np.arange(self.event[0])).all(-1)

    def scatter(self, source: Source, batch: Shape, *ends: Array) -> Array:
        return jnp.argsort(source.uniform(batch + self.event), axis=-1).astype(self.dtype)

    def jump(self, source: Source, stored: Array, scale: Array) -> tuple[Array, Array]:
        place, first, second = self._pair(source[0], stored)
        reverse = source[1].chance(0.5, first.shape)
        # A swap names its second position by the item there, so that coupled chains come to agree.
        holder = jnp.where(stored == second, place, 0).max(-1, keepdims=True)
        second = jnp.where(reverse, second, holder)
        between = (place - first) * 1.0 * (place - second) < 0
        moves = (place == first) | (place == second) | (between & reverse)
        order = jnp.where(moves, first + second - place, place)
        return jnp.take_along_axis(stored, order, -1), jnp.ones(stored.shape[:-1], bool)


@dataclass(frozen=True)
class Counts(_Vectors):
    """Vectors of counts whose total is the one end. A jump moves some from one to another."""

    most: int

    @property
    def stored_bounds(self) -> tuple[float, float]:
        return 0, self.most

    def holds(self, value: Array, *ends: Array) -> Array:
        return (_is_whole(value) & (value >= 0)).all(-1) & (value.sum(-1) == ends[0])

    def scatter(self, source: Source, batch: Shape, *ends: Array) -> Array:
        total = jnp.broadcast_to(ends[0], batch)[..., None]
        cuts = jnp.floor(source.uniform((*batch, self.event[0] - 1)) * (total + 1))
        edges = jnp.concatenate([0 * total, jnp.minimum(jnp.sort(cuts, axis=-1), total), total], -1)
        return jnp.diff(edges).astype(self.dtype)

    def jump(self, source: Source, stored: Array, scale: Array) -> tuple[Array, Array]:
        place, first, second = self._pair(source[0], stored)
        held = jnp.take_along_axis(stored, first, -1)
        amount = source[1].stride(held, scale[..., None], self.most + 1) - held
        moved = stored + amount * (place == first) - amount * (place == second)
        return jnp.clip(moved, 0, self.most).astype(self.dtype), (moved >= 0).all(-1)


@dataclass(frozen=True)
class Sphere(Jumping):
    """Unit vectors. A jump adds isotropic noise and returns to the sphere."""

    def holds(self, value: Array, *ends: Array) -> Array:
        return jnp.abs(jnp.linalg.norm(value, axis=-1) - 1) < 1e-5

    def scatter(self, source: Source, batch: Shape, *ends: Array) -> Array:
        return self.jump(source, jnp.zeros(batch + self.event), jnp.ones(batch))[0]

    def jump(self, source: Source, stored: Array, scale: Array) -> tuple[Array, Array]:
        moved = source.walk(stored, lambda z: scale[..., None] * z, lambda x: x / scale[..., None])
        return moved / jnp.linalg.norm(moved, axis=-1, keepdims=True), jnp.ones(scale.shape, bool)
