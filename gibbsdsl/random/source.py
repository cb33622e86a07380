"""An immutable, addressable source of randomness."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.special import polynomial
from gibbsdsl.random.philox import packed, philox

COMMON = 1e-6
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
        return philox(self.words[0], counter, jnp.add(self.words[1], np.uint32(self.offset)))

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
        count = math.prod(shape)
        # The barriers stop XLA from repeating the draw in every expression that reads it. Whole
        # vectors of four pairs are quicker than a ragged end.
        pairs = 1 if count <= 2 else -(-count // 8) * 4
        first, second = lax.optimization_barrier(self.uniform((2, pairs)))
        radius = lax.optimization_barrier(jnp.sqrt(-2 * jnp.log(first)))
        # A quarter wave of the sine is a short polynomial; XLA's own sine is four times slower.
        angle = 4 * second - 2
        turns = jnp.stack(
            [jnp.where(jnp.abs(angle) > 1, 2 * jnp.sign(angle) - angle, angle), 1 - jnp.abs(angle)]
        )
        normals = lax.optimization_barrier(radius * turns * polynomial(_SINE, turns * turns))
        return normals.ravel()[:count].reshape(shape)

    def integer(self, count: int, shape: Sequence[int] = ()) -> Array:
        """Uniform on 0, ..., `count` - 1."""
        return jnp.minimum((self.uniform(shape) * count).astype(np.int32), count - 1)

    def pick(self, thresholds: Array) -> Array:
        """An index, given the running sums of all the probabilities but the last."""
        return jnp.searchsorted(thresholds, self.uniform()).astype(np.int32)

    def permutation(self, count: int) -> Array:
        """0, ..., `count` - 1 in a uniformly random order."""
        return jnp.argsort(self.uniform((count,))).astype(np.int32)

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
        if len(logits) == 2:
            odds = jnp.exp(_forbid_nan(logits[0]) - _forbid_nan(logits[1]))
            return (uniform * (1 + odds) < 1).astype(np.int32)
        sums = _running_weights(lax.optimization_barrier(logits))
        return _count([partial <= uniform * sums[-1] for partial in sums[:-1]], uniform.shape)

    def choose_by_class(self, logits: list[Array], classes: Array, common: bool) -> Array:
        """`choose`, where each element takes its logits from row `classes` of these tables.

        `common` promises that every probability exceeds `COMMON`, so that 32 random bits will do.
        """
        sums = _running_weights(logits)
        thresholds = [partial / sums[-1] for partial in sums[:-1]]
        if common:
            thresholds = [(threshold * 2.0**32).astype(np.uint32) for threshold in thresholds]
        # Apart from the look-up, which cannot be vectorised, each of these can be.
        chance = self._words(classes.shape) if common else self.uniform(classes.shape)
        thresholds, classes, chance = lax.optimization_barrier((thresholds, classes, chance))
        rows = (
            t.at[classes].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for t in thresholds
        )
        return _count([row <= chance for row in rows], classes.shape)

    def _words(self, shape: Sequence[int]) -> Array:
        """32 random bits for each element, from half as many hashes."""
        count = math.prod(shape)
        high, low = self._hash(lax.iota(np.uint32, -(-count // 2)))
        return packed(high, low).ravel()[:count].reshape(shape)


def _running_weights(logits: list[Array]) -> list[Array]:
    logits = [_forbid_nan(logit) for logit in logits]
    top = reduce(jnp.maximum, logits)
    return list(accumulate(jnp.exp(logit - top) for logit in logits))


def _count(flags: list[Array], shape: Sequence[int]) -> Array:
    return sum((flag.astype(np.int32) for flag in flags), jnp.zeros(shape, np.int32))


def _forbid_nan(logits: Array) -> Array:
    return jnp.where(logits > -jnp.inf, logits, -jnp.inf)


def as_key(words: Array) -> Array:
    """The JAX key that users' functions receive for `Source.key_words`."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")
