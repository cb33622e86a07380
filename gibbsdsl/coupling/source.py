"""A source for two chains at once, under which each keeps its law and the two can meet.

An update runs under a `vmap` whose axis is named `PAIR`, so a draw can see the other chain's
parameters. The random words are the same for both, and any draw that is not overridden here, such
as a scan's next colour or the uniform of an acceptance, is shared.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.platforms import fence
from gibbsdsl.random.choices import count_true, invert, relative_weights
from gibbsdsl.random.source import Source, stride_chance
from gibbsdsl.random.words import WHOLE, look_up, words
from gibbsdsl.updates.base import per_site

PAIR = "pair"
_ROUNDING = 1e-13


def _is_second() -> Array:
    return lax.axis_index(PAIR) == 1


def _others(array: Array) -> Array:
    first, second = lax.all_gather(array, PAIR)
    return jnp.where(_is_second(), first, second)


def _overlap(own: Array) -> Array:
    # A site with no weights has NaN, which must not spread to the other chain.
    return jnp.fmin(*lax.all_gather(own, PAIR))


def _maximal(own: list[Array], chance: Array) -> Array:
    """`chance` runs through the overlap min(p, q), and then through what each has left."""
    overlap = list(map(_overlap, own))
    weights = overlap + list(map(jnp.subtract, own, overlap))
    if chance.dtype == np.uint32:
        index = count_true(
            [partial <= chance for partial in accumulate(weights[:-1])], chance.shape
        )
    else:
        index = invert(weights, chance)
    return jnp.where(index < len(own), index, index - len(own))


@dataclass(frozen=True)
class Coupled(Source):
    near: Array | bool = True
    """Whether the chains are close enough to try to meet in draws from continuous laws."""
    most_listed = 64

    def choose(self, logits: Array | list[Array]) -> Array:
        # For two values a shared uniform is already the maximal coupling.
        if len(logits) <= 2:
            return super().choose(logits)
        weights, uniform = relative_weights(logits), self.uniform(logits[0].shape)
        if isinstance(weights, list):
            total = sum(weights)
            return _maximal(*fence(([w / total for w in weights], uniform)))
        own = weights * fence(1 / weights.sum(0))
        overlap = _overlap(own)
        shared, uniform = fence((overlap.sum(0), uniform))
        meets = (uniform < shared) | (shared > 1 - _ROUNDING)
        within = jnp.where(meets, uniform / shared, (uniform - shared) / (1 - shared))
        weights = fence(jnp.where(meets, overlap, own - overlap))
        return invert(weights, fence(jnp.minimum(within, 1 - _ROUNDING)))

    def choose_by_class(self, chances: list[Array], classes: Array) -> Array:
        if len(chances) <= 2:
            return super().choose_by_class(chances, classes)
        tables, classes = fence((self._thresholds(chances), classes))
        rows = [look_up(table, classes) for table in tables]
        rows, chance = fence((rows, words(self[0]._hash, classes.shape)))
        edges = [0, *rows, WHOLE]
        return _maximal([jnp.subtract(high, low) for low, high in pairwise(edges)], chance)

    def draw[T](self, run: Callable[[Source], T], log_ratio: Callable[[T, T], Array]) -> T:
        """Distant chains share their random numbers, which brings them close but not together.

        Near ones draw x from p and y from q independently, and the second then takes x with
        probability min(1, q(x) p(y) / (q(y) p(x))). That is a Metropolis-Hastings step which keeps
        q. It fails about as seldom as the maximal coupling, and has no loop to wait for.
        """
        tries = self.near & _is_second()
        own = run(Source(jnp.where(tries, self[1].key_words(), self[0].key_words())))
        own = fence(own)
        other = jax.tree.map(_others, own)
        swap = jnp.add(*lax.all_gather(log_ratio(other, own), PAIR))
        uniform = fence(self[2].uniform(swap.shape))
        takes = tries & fence((swap < jnp.inf) & (uniform < jnp.exp(swap)))
        return jax.tree.map(lambda a, b: jnp.where(per_site(takes, a), a, b), other, own)

    def walk(
        self, start: Array, colour: Callable[[Array], Array], whiten: Callable[[Array], Array]
    ) -> Array:
        """The reflection-maximal coupling (Bou-Rabee, Eberle and Zimmer 2020)."""
        first, second = lax.all_gather(start, PAIR)
        noise, gap = self[0].normal(start.shape), whiten(first - second)
        along, square = ((gap * other).sum(-1, keepdims=True) for other in (noise, gap))
        meets = fence(self[1].accept(-along - square / 2))
        reflects = _is_second() & ~meets
        noise = jnp.where(reflects, noise - 2 * along / square * gap, noise)
        return jnp.where(reflects, second, first) + colour(noise)

    def stride(self, start: Array, scale: Array, most: int) -> Array:
        """The same on the integers: the second chain lands on the first, or steps the other way."""
        first, second = lax.all_gather(start, PAIR)
        end = Source.stride(self[0], first, scale, most)
        own, other = (stride_chance(end - origin, scale, most) for origin in (first, second))
        meets = self[1].uniform(start.shape) * own < other
        return jnp.where(_is_second() & ~meets, second - (end - first), end)
