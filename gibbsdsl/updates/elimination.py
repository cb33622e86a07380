"""Exact joint draws of finite sites: sum them out in turn, then draw them in reverse.

On a chain this is forward filtering and backward sampling. Each site has a table over its own value
and those of its parents, which are the neighbours left when its turn comes. The tables are padded
to one shape, so that one loop serves any graph. Where they are constant, they are summed only once.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import logsumexp
from scipy import sparse

from gibbsdsl.analysis.factors import FORBIDDEN, Factors, TooWide, at_once
from gibbsdsl.ir.platforms import fence
from gibbsdsl.ir.products import known, product_with, rows_at
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update


class Elimination(Update):
    name = "Gibbs by elimination"
    exact = True
    view = None

    def __init__(self, factors: Factors, order: dict[int, list[int]], entries: float) -> None:
        """Raises `TooWide` if the padded tables would have far more than so many `entries`."""
        self.factors, self._sites = factors, np.array(list(order))
        self._turns = np.full(len(factors.counts) + 1, len(order))
        self._turns[self._sites] = np.arange(len(order))
        self.width = max(map(len, order.values()))
        parents = np.full((len(order), max(self.width, 1)), -1)
        for turn, own in enumerate(order.values()):
            parents[turn, : len(own)] = own
        self._members = np.column_stack([self._sites, parents])
        self._radices = np.where(self._members < 0, 1, factors.counts[self._members])
        self._strides = np.cumprod(self._radices[:, 1:], 1) // self._radices[:, 1:]
        self._states = self._radices[:, 1:].prod(1)
        self._shape = (int(self._states.max()), int(self._radices[:, 0].max()))
        if len(order) * math.prod(self._shape) > 4 * entries:
            raise TooWide

    def _lookups(self, scopes: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For tables over `scopes`: the turn that takes each in, and where its entries find it."""
        owners = self._turns[scopes].min(1)
        own = np.minimum(owners, len(self._sites) - 1)
        weights = ((self._members[own, :, None] == scopes[:, None]) * places[:, None]).sum(-1)
        states, index = np.arange(self._shape[0]), np.zeros((len(scopes), self._shape[0]), int)
        for j in range(self.width):
            used = np.flatnonzero(weights[:, j + 1])
            stride, radix = self._strides[own[used], j, None], self._radices[own[used], j + 1, None]
            index[used] += states // stride % radix * weights[used, j + 1, None]
        values = np.minimum(np.arange(self._shape[1]), self._radices[own, :1] - 1)
        return owners, index[:, :, None] + (values * weights[:, :1])[:, None]

    @cached_property
    def _gathering(self) -> Any:
        """From the probes' values to each site's table."""
        rows, columns, start, size = [], [], 0, np.prod(self._shape)
        for probe in self.factors.probes:
            owners, index = self._lookups(probe.scopes, probe.places)
            row, state = np.nonzero(np.arange(self._shape[0]) < self._states[owners, None])
            rows.append(
                (
                    (owners[row] * size + state * self._shape[1])[:, None]
                    + np.arange(self._shape[1])
                ).ravel()
            )
            columns.append((start + index[row, state] * len(owners) + row[:, None]).ravel())
            start += probe.size
        places = np.concatenate(rows), np.concatenate(columns)
        shape = (len(self._sites) * size, start)
        return product_with(sparse.csr_array((np.ones(len(places[0])), places), shape))

    def _summed(self, probed: list[Array]) -> Array:
        count = len(self._sites)
        tables = self._gathering(jnp.concatenate([table.ravel() for table in probed]))
        absent = np.arange(self._shape[1]) >= self._radices[:, :1]
        tables = tables.reshape(count, *self._shape) + FORBIDDEN * known(absent[:, None])()
        parents = self._members[:, 1:]
        owners, index = (known(a)() for a in self._lookups(parents, self._strides * (parents >= 0)))

        def pass_on(turn: Array, tables: Array) -> Array:
            message = logsumexp(_row(tables, turn), -1)
            # Each message has its peak at zero, so that a long chain keeps its digits.
            message = rows_at(message, _row(index, turn))
            target = _row(owners, turn)
            updated = _row(tables, target) + jnp.maximum(message - message.max(), FORBIDDEN)
            return _written(tables, updated, target)

        spare = jnp.concatenate([tables, jnp.zeros((1, *self._shape))])
        return lax.fori_loop(jnp.int32(0), jnp.int32(count), pass_on, spare)

    @cached_property
    def _constant(self) -> Any:
        probed = [known(table) for table in self.factors.known_tables]
        return known(at_once(lambda: self._summed([table() for table in probed])))

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        factors, count = self.factors, len(self._sites)
        current = jnp.concatenate([value.ravel().astype(np.int32) for value in conditional.current])
        if factors.constant:
            tables = self._constant()
        else:
            tables = self._summed(factors.tables(conditional.scope, current))
        parents, tables = self._members[:, 1:], tables.reshape(-1, self._shape[1])
        sites, strides, others = (
            known(a)()
            for a in (self._sites, self._strides * (parents >= 0), np.maximum(parents, 0))
        )

        def draw(turn: Array, codes: Array) -> Array:
            turn = count - 1 - turn
            given = [_row(codes, other) for other in _row(others, turn)]
            state = (jnp.stack(given) * _row(strides, turn)).sum(dtype=np.int32)
            logits = _row(tables, turn * self._shape[0] + state)
            logits = jnp.where(logits > FORBIDDEN / 2, logits, -jnp.inf)
            code = source[turn].choose(list(logits) if len(logits) <= 4 else logits)
            return _written(codes, code, _row(sites, turn))

        return Move(factors.split(lax.fori_loop(jnp.int32(0), jnp.int32(count), draw, current)))


def _row(array: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _written(array: Array, row: Array, index: Array) -> Array:
    # A write that is fused with reads of the same array makes XLA copy all of it.
    row = fence(row)
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)
