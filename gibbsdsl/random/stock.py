"""Small draws, made in bulk for many sweeps ahead.

A few random numbers take as long as a few dozen, since a hash is one long chain of dependent
steps. On a small model that would be most of a sweep.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.random.source import Source

_SIZE = 512
_LARGEST_DRAW, _MOST_PER_SWEEP = 64, 256
_KINDS = ("uniform", "normal")


class Shelf(NamedTuple):
    """Numbers of one kind for a batch of sweeps, with a leading axis for chains."""

    batch: Array
    numbers: Array


Stock = dict[str, Shelf]


def empty_stock(chains: int) -> Stock:
    return dict.fromkeys(_KINDS, Shelf(jnp.int32(-1), jnp.zeros((chains, _SIZE))))


class Ledger:
    """Where in its share of the stock a sweep finds each draw. Tracing the sweep fills this in."""

    def __init__(self) -> None:
        self._places: dict[Any, int] = {}
        self._shares = dict.fromkeys(_KINDS, 0)

    def place(self, kind: str, path: tuple[int, ...], count: int) -> int | None:
        key = kind, path, count
        if key not in self._places:
            if not 0 < count <= min(_LARGEST_DRAW, _MOST_PER_SWEEP - self._shares[kind]):
                return None
            self._places[key] = self._shares[kind]
            self._shares[kind] += count
        return self._places[key]

    def supply(self, stock: Stock, words: Array, sweep: Array) -> tuple[Stock, dict[str, Array]]:
        """A stock that covers this sweep of the chains with these `words`, and where it starts."""
        stock, starts = dict(stock), dict.fromkeys(_KINDS, jnp.int32(0))
        for number, kind in enumerate(_KINDS):
            if share := self._shares[kind]:
                sweeps = np.int32(_SIZE // share)
                stock[kind] = _filled(stock[kind], words, number, lax.div(sweep, sweeps))
                starts[kind] = lax.rem(sweep, sweeps) * share
        return stock, starts


def _filled(shelf: Shelf, words: Array, kind: int, batch: Array) -> Shelf:
    def fill(old: Shelf) -> Shelf:
        # This is `batch`, but reads the old shelf, or XLA would draw before it asks if it must.
        new = jnp.maximum(batch, old.batch)
        draw = lambda own: getattr(Source(own)[kind][new], _KINDS[kind])((_SIZE,))  # noqa: E731
        return Shelf(new, jax.vmap(draw)(words))

    # A `cond` would copy the numbers in each sweep that keeps them.
    return lax.while_loop(lambda shelf: shelf.batch < batch, fill, shelf)


@dataclass(frozen=True, kw_only=True)
class Stocked(Source):
    """One sweep's source. Draws at addresses that are known while tracing come from the stock."""

    ledger: Ledger
    numbers: dict[str, Array]
    starts: dict[str, Array]
    path: tuple[int, ...] = ()

    def __getitem__(self, child: int | Array) -> Any:
        if isinstance(child, int):
            return replace(super().__getitem__(child), path=(*self.path, child))
        return self._plain[child]

    @property
    def _plain(self) -> Source:
        return Source(self.words, self.offset)

    def _taken(self, kind: str, shape: Sequence[int]) -> Array:
        count = math.prod(shape)
        if (place := self.ledger.place(kind, self.path, count)) is None:
            return getattr(self._plain, kind)(shape)
        first = self.starts[kind] + place
        found = lax.dynamic_slice(
            self.numbers[kind], [first], [count], allow_negative_indices=False
        )
        return found.reshape(shape)

    def uniform(self, shape: Sequence[int] = ()) -> Array:
        return self._taken("uniform", shape)

    def normal(self, shape: Sequence[int] = ()) -> Array:
        return self._taken("normal", shape)
