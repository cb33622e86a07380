"""An immutable, addressable source of randomness."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.random.philox import philox

_BRANCHES = 64
_SINE = [(-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def seed_words(seed: int) -> np.ndarray:
    """The two words of the root source. Every bit of `seed` counts."""
    return np.random.SeedSequence(seed).generate_state(2)


@dataclass(frozen=True)
class Source:
    """A node in a tree of random streams.

    `source[i]` is the independent child `i`, which may be traced. Addresses run by seed, chain,
    sweep, update, colour and attempt, and an array's elements count within a stream. Use each
    source once: either take children from it, or make one draw.
    """

    words: Array
    offset: int = 0

    def __getitem__(self, child: int | Array) -> Source:
        # Children known while tracing cost nothing: they are digits of the counter.
        if isinstance(child, int):
            if child < _BRANCHES - 1 and self.offset < 2**32 // _BRANCHES:
                return Source(self.words, self.offset * _BRANCHES + child + 1)
            child = jnp.uint32(child)
        words = jnp.stack(self._hash(child.astype(np.uint32)))
        return Source(lax.optimization_barrier(words))

    def _hash(self, counter: Array) -> tuple[Array, Array]:
        return philox(self.words[0], counter, self.words[1] + np.uint32(self.offset))

    def key_words(self) -> Array:
        """The raw words of a JAX key, for code that draws by itself."""
        return jnp.stack(self._hash(jnp.uint32(0)))

    def uniform(self, shape: Sequence[int] = ()) -> Array:
        """Uniform on the open interval (0, 1), from 52 bits in float64."""
        high, low = self._hash(lax.iota(np.uint32, math.prod(shape)).reshape(shape))
        if jnp.result_type(float) == np.float32:
            fine = (high.astype(float) + (low.astype(float) + 0.5) * 2.0**-32) * 2.0**-32
            return jnp.minimum(fine, 1 - 2.0**-24)
        mantissa = (high.astype(np.uint64) << 20) | (low >> 12).astype(np.uint64)
        from_one_to_two = lax.bitcast_convert_type(mantissa | np.uint64(0x3FF << 52), np.float64)
        return from_one_to_two - (1 - 2.0**-53)

    def normal(self, shape: Sequence[int] = ()) -> Array:
        """Standard normal, by the Box-Muller transform."""
        # The barriers stop XLA from repeating the draw in every expression that reads it.
        radius, angle = lax.optimization_barrier(self.uniform((2, *shape)))
        # A quarter wave of the sine is a short polynomial; XLA's own sine is four times slower.
        turn = 2 * angle - 1
        series: Any = _SINE[-1]
        for coefficient in _SINE[-2::-1]:
            series = series * (turn * turn) + coefficient
        return lax.optimization_barrier(jnp.sqrt(-2 * jnp.log(radius)) * (turn * series))

    def integer(self, count: int, shape: Sequence[int] = ()) -> Array:
        """Uniform on 0, ..., `count` - 1."""
        return jnp.minimum((self.uniform(shape) * count).astype(np.int32), count - 1)

    def accept(self, log_ratio: Array) -> Array:
        """True with probability min(1, exp(`log_ratio`)), and never for NaN."""
        return jnp.log(self.uniform(log_ratio.shape)) < log_ratio

    def choose(self, logits: Array | list[Array]) -> Array:
        """An index along the first axis, with probability proportional to exp(`logits`).

        NaN counts as -inf. A list is unrolled, which is faster for a few values.
        """
        uniform = self.uniform(logits[0].shape)
        if not isinstance(logits, list):
            logits = _forbid_nan(logits)
            weights = lax.optimization_barrier(jnp.exp(logits - logits.max(0)))
            # Rounding in a parallel sum must not give a forbidden value a sliver of probability.
            running = jnp.where(weights > 0, jnp.cumsum(weights, 0), 0)
            return jnp.argmax(running > uniform * running.max(0), 0).astype(np.int32)
        logits = [_forbid_nan(logit) for logit in logits]
        if len(logits) == 2:
            return (uniform * (1 + jnp.exp(logits[0] - logits[1])) < 1).astype(np.int32)
        logits = lax.optimization_barrier(logits)
        top = logits[0]
        for logit in logits[1:]:
            top = jnp.maximum(top, logit)
        sums = [jnp.exp(logits[0] - top)]
        for logit in logits[1:]:
            sums.append(sums[-1] + jnp.exp(logit - top))
        threshold = uniform * sums[-1]
        passed = ((partial <= threshold).astype(np.int32) for partial in sums[:-1])
        return sum(passed, jnp.zeros(uniform.shape, np.int32))


def _forbid_nan(logits: Array) -> Array:
    return jnp.where(logits > -jnp.inf, logits, -jnp.inf)


def as_key(words: Array) -> Array:
    """The JAX key that users' functions receive for `Source.key_words`."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")
