"""Spaces without free coordinates, and the jumps that explore them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.families.spaces.base import Space
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.random.source import Source

_LONGEST_STEP = 2**29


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
