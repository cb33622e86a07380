"""An immutable, addressable source of randomness."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from gibbsdsl.ir.platforms import fence, on_cpu
from gibbsdsl.ir.special import polynomial
from gibbsdsl.random.choices import index_at
from gibbsdsl.random.philox import philox
from gibbsdsl.random.words import WHOLE, draw_by_class, words

_BRANCHES = 64
_MANY = 256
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

    Subclasses list every outcome of an update, or couple two chains, under the same update code.
    They can do so for the draws whose law they are told: all but `uniform`, `normal` and keys.
    """

    words: Array
    offset: int = 0
    most_listed: ClassVar[int] = 0
    """A law of up to this many values is better given to `choose` than drawn by its own method."""

    def __getitem__(self, child: int | Array) -> Self:
        # Children known while tracing cost nothing: they are digits of the counter.
        if isinstance(child, int):
            if child < _BRANCHES - 1 and self.offset < 2**32 // _BRANCHES:
                return replace(self, offset=self.offset * _BRANCHES + child + 1)
            child = jnp.uint32(child)
        words = jnp.stack(self._hash(child.astype(np.uint32)))
        return replace(self, words=fence(words), offset=0)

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

    def lots(self, shape: Sequence[int]) -> Array:
        """`uniform`, for numbers that are only compared with thresholds: see `random.words`.

        All share their bits past the 31st, which makes each one as finely uniform as a float.
        """
        if math.prod(shape) < _MANY:
            return self.uniform(shape)
        coarse, fine = fence((words(self[0]._hash, shape), self[1].uniform()))
        below_one = 1 - float(jnp.finfo(fine.dtype).epsneg)
        return jnp.minimum((coarse.astype(np.int32) + fine) / float(WHOLE), below_one)

    def normal(self, shape: Sequence[int] = ()) -> Array:
        """Standard normal, by the Box-Muller transform."""
        if not on_cpu():
            # Half of each pair is wasted, so that the draw fuses into the kernel that reads it.
            first, second = self[0].uniform(shape), self[1].uniform(shape)
            turns = 2 * second - 1
            return jnp.sqrt(-2 * jnp.log(first)) * turns * polynomial(_SINE, turns * turns)
        count = math.prod(shape)
        # The fences stop XLA from repeating the draw in every expression that reads it. Whole
        # vectors of four pairs are quicker than a ragged end.
        pairs = 1 if count <= 2 else -(-count // 8) * 4
        first, second = fence(self.uniform((2, pairs)))
        radius = fence(jnp.sqrt(-2 * jnp.log(first)))
        # A quarter wave of the sine is a short polynomial; XLA's own sine is four times slower.
        angle = 4 * second - 2
        turns = jnp.stack(
            [jnp.where(jnp.abs(angle) > 1, 2 * jnp.sign(angle) - angle, angle), 1 - jnp.abs(angle)]
        )
        normals = fence(radius * turns * polynomial(_SINE, turns * turns))
        return normals.ravel()[:count].reshape(shape)

    def draw[T](self, run: Callable[[Source], T], log_ratio: Callable[[T, T], Array]) -> T:
        """`run(source)`: an independent draw at each site, in arrays that start with their axes.

        `log_ratio(x, y)` is each site's log p(x) - log p(y) under the law of its draw, which is
        what a coupling needs to know. It may be NaN where the two cannot be compared.
        """
        return run(self)

    def gaussian(
        self,
        place: Callable[[Array], Array],
        whiten: Callable[[Array], Array],
        shape: Sequence[int],
        sites: int = 0,
    ) -> Array:
        """`place(z)`, an affine function of standard normals of this `shape`, such as m + L'^-1 z.

        `whiten` is its inverse. The first `sites` axes of z and of the draw index separate draws.
        """

        def log_ratio(x: Array, y: Array) -> Array:
            terms = (whiten(y) ** 2 - whiten(x) ** 2) / 2
            return terms.sum(tuple(range(sites, terms.ndim)))

        return self.draw(lambda source: place(source.normal(shape)), log_ratio)

    def walk(
        self, start: Array, colour: Callable[[Array], Array], whiten: Callable[[Array], Array]
    ) -> Array:
        """Each vector of `start`, along the last axis, after a normal step `colour(z)`.

        `colour` is linear, with the inverse `whiten`, and must not depend on the chain's state.
        """
        return start + colour(self.normal(start.shape))

    def stride(self, start: Array, scale: Array, most: int) -> Array:
        """`start` after a symmetric integer step, of size min(1 + floor(|z| `scale`), `most`).

        Steps are small often enough to change any parity. `scale` must not depend on the state.
        """
        normal = self.normal(start.shape)
        size = jnp.minimum(1 + jnp.floor(jnp.abs(normal) * scale), most)
        return start + jnp.where(normal < 0, -size, size).astype(int)

    def chance(self, probability: float, shape: Sequence[int]) -> Array:
        """True with this `probability`."""
        return self.uniform(shape) < probability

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
        return index_at(logits, self.lots(logits[0].shape))

    def choose_by_class(self, chances: list[Array], classes: Array) -> Array:
        """An index for each element, whose probabilities are row `classes` of these tables."""
        return draw_by_class(self._thresholds(chances), classes, self[0]._hash)

    def _thresholds(self, chances: list[Array]) -> list[Array]:
        """The running sums of all the tables but the last, as integers out of `WHOLE`.

        They are rounded up or down at random, which keeps even a tiny probability right on average.
        """
        sums, dither = list(accumulate(chances)), self[1].uniform()
        scaled = [jnp.where(own < sums[-1], own, 1) * float(WHOLE) for own in sums[:-1]]
        return [(jnp.floor(x) + (dither < x - jnp.floor(x))).astype(np.uint32) for x in scaled]


def stride_chance(step: Array, scale: Array, most: int) -> Array:
    """The probability that `Source.stride` takes this `step`."""
    size = jnp.abs(step).astype(float)
    longer = jnp.where(size < most, ndtr(-size / scale), 0)
    return jnp.where((size > 0) & (size <= most), ndtr((1 - size) / scale) - longer, 0)


def as_key(words: Array) -> Array:
    """The JAX key that users' functions receive for `Source.key_words`."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")
