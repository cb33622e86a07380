"""Small draws, made in bulk for many turns of a loop: sweeps, or the colours within one.

A few random numbers take as long as a few dozen, since a hash is one long chain of dependent
steps. On a small model that would be most of a sweep. A GPU takes nothing from the stock,
since it hashes for all its chains at once, inside the kernel that needs the number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gibbsdsl.ir.platforms import on_cpu
from gibbsdsl.random.source import Source

_SIZE = 512
_LARGEST_DRAW, _MOST_PER_TURN, _FEWEST_TURNS = 64, 256, 24
_KINDS = ("uniform", "normal")
type Turn[T] = Callable[[Array, Source, T], T]
"""One turn of a loop, from its number, its source and what it carries."""


class _Shelf(NamedTuple):
    """Numbers of one kind, for one batch of turns."""

    batch: Array
    numbers: Array


Stock = dict[str, _Shelf]


@dataclass
class _Ledger:
    """Where in its share of the stock a turn finds each draw. Tracing the turn fills this in."""

    places: dict[Any, int] = field(default_factory=dict)
    shares: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_KINDS, 0))

    def place(self, kind: str, path: tuple[int, ...], count: int) -> int | None:
        key = kind, path, count
        if key not in self.places:
            if not 0 < count <= min(_LARGEST_DRAW, _MOST_PER_TURN - self.shares[kind]):
                return None
            self.places[key] = self.shares[kind]
            self.shares[kind] += count
        return self.places[key]


@dataclass(frozen=True, kw_only=True)
class _Stocked(Source):
    """One turn's source. Draws at addresses that are known while tracing come from the stock."""

    ledger: _Ledger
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
        first, numbers = self.starts[kind] + place, self.numbers[kind]
        return lax.dynamic_slice(numbers, [first], [count], allow_negative_indices=False).reshape(
            shape
        )

    def uniform(self, shape: Sequence[int] = ()) -> Array:
        return self._taken("uniform", shape)

    def normal(self, shape: Sequence[int] = ()) -> Array:
        return self._taken("normal", shape)


def stocked[T](
    turn: Turn[T], words: Array, example: T, over_chains: Callable[..., Any] | None = None
) -> tuple[Callable[[Array, tuple[T, Stock]], tuple[T, Stock]], Stock]:
    """`turn` as the body of a loop that carries a stock as well, and an empty stock to begin with.

    The numbers of the turns must rise. A turn's draws depend only on its number and on `words`.
    If those have an axis for chains, `over_chains` maps a function of the carried value, and of
    further arrays with that leading axis, over them.
    """
    ledger = _Ledger()

    @jax.jit
    def move(number: Array, carried: T, numbers: Any, starts: Any) -> T:
        def one(carried: T, numbers: Any, words: Array) -> T:
            source = Source(words)[number]
            if on_cpu():
                source = _Stocked(source.words, ledger=ledger, numbers=numbers, starts=starts)
            return turn(number, source, carried)

        return (over_chains(one) if over_chains else one)(carried, numbers, words)

    def filled(shelf: _Shelf, kind: str, batch: Array) -> _Shelf:
        def fill(old: _Shelf) -> _Shelf:
            # This is `batch`, but reads the old shelf, or XLA would draw before it asks if it must.
            new, child = jnp.maximum(batch, old.batch), _KINDS.index(kind)
            draw = jax.vmap(lambda own: getattr(Source(own)[child][new], kind)((_SIZE,)))
            return _Shelf(new, draw(words.reshape(-1, 2)).reshape(old.numbers.shape))

        # A `cond` would copy the numbers in each turn that keeps them.
        return lax.while_loop(lambda shelf: shelf.batch < batch, fill, shelf)

    def body(number: Array, carry: tuple[T, Stock]) -> tuple[T, Stock]:
        stock, starts = dict(carry[1]), dict.fromkeys(_KINDS, jnp.int32(0))
        for kind, share in ledger.shares.items():
            if share:
                turns = np.int32(_SIZE // share)
                stock[kind] = filled(stock[kind], kind, lax.div(number, turns))
                starts[kind] = lax.rem(number, turns) * share
        numbers = {kind: shelf.numbers for kind, shelf in stock.items()}
        return move(number, carry[0], numbers, starts), stock

    shelf = _Shelf(jnp.int32(-1), jnp.zeros((*words.shape[:-1], _SIZE)))
    empty = dict.fromkeys(_KINDS, shelf)
    # The first trace fills the ledger, and `jit` keeps it for the loop.
    jax.eval_shape(lambda *given: body(*given), jnp.int32(0), (example, empty))
    return body, empty


def in_turn[T](source: Source, count: int, turn: Turn[T], carried: T) -> T:
    """What `count` turns make of `carried`, each with a child of `source`."""
    ends = jnp.int32(0), jnp.int32(count)
    # A source that lists outcomes or couples chains must see every draw.
    if count < _FEWEST_TURNS or type(source) not in (Source, _Stocked):
        return lax.fori_loop(*ends, lambda i, carried: turn(i, source[i], carried), carried)
    body, stock = stocked(turn, source.key_words(), carried)
    return lax.fori_loop(*ends, body, (carried, stock))[0]
