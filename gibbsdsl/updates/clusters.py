"""Cluster moves for ferromagnetic Ising and Potts models (Swendsen and Wang 1987).

The log-density is a field for each site and value, plus a reward J for each pair that agrees. Such
a pair bonds with probability 1 - exp(-J), and each bonded cluster draws one value from its fields.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from gibbsdsl.analysis.couplings import split_table
from gibbsdsl.analysis.factors import FORBIDDEN, Factors
from gibbsdsl.ir.products import known, rows_at
from gibbsdsl.random.source import Source
from gibbsdsl.updates.base import Clock, Conditional, Move, Update


@dataclass(frozen=True, eq=False)
class SwendsenWang(Update):
    factors: Factors
    rewards: sparse.coo_array
    fields: np.ndarray
    name = "Swendsen-Wang"
    view = None

    def step(self, conditional: Conditional, source: Source, tuning: Any, clock: Clock) -> Move:
        codes = jnp.concatenate([value.ravel() for value in conditional.current])
        first, second = (known(end)() for end in self.rewards.coords)
        apart = source[0].accept(known(-self.rewards.data)())
        bonded = ~apart & (rows_at(codes, first) == rows_at(codes, second))
        roots = _clusters(len(codes), first, jnp.where(bonded, second, first))
        if self.fields.any():
            sums = jnp.zeros(self.fields.shape).at[roots].add(known(self.fields)())
            values = source[1].choose(jnp.where(sums > FORBIDDEN / 2, sums, -jnp.inf).T)
        else:
            values = source[1].integer(self.fields.shape[1], codes.shape)
        return Move(self.factors.split(rows_at(values, roots)))


def _clusters(count: int, first: Array, second: Array) -> Array:
    """The least site that each is joined to, by hooking trees together and flattening them."""

    def flatten(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        higher = rows_at(carry[0], carry[0])
        return higher, (higher != carry[0]).any()

    def hook(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = rows_at(carry[0], first), rows_at(carry[0], second)
        roots = carry[0].at[jnp.maximum(a, b)].min(jnp.minimum(a, b), mode="promise_in_bounds")
        return lax.while_loop(lambda c: c[1], flatten, (roots, (a != b).any()))[0], (a != b).any()

    return lax.while_loop(
        lambda c: c[1], hook, (jnp.arange(count, dtype=np.int32), jnp.asarray(True))
    )[0]


def ferromagnet(factors: Factors) -> SwendsenWang | None:
    """The update, if the tables are constant and have that form."""
    count, values = len(factors.counts), int(factors.counts[0])
    if not factors.constant or (factors.counts != values).any():
        return None
    fields, rewards = np.zeros((count, values)), sparse.csr_array((count, count))
    for probe, table in zip(factors.probes, factors.known_tables, strict=True):
        if probe.scopes.shape[1] > 2:
            return None
        table = table.reshape(probe.radices[0], -1, len(probe.rows))
        table = np.broadcast_to(table, (values, values, len(probe.rows))).copy()
        # Make the first axis that of each row's first site.
        swapped = probe.colours[probe.scopes[:, 0]] != 0
        table[..., swapped] = table.swapaxes(0, 1)[..., swapped]
        paired = (probe.scopes >= 0).sum(1) == 2
        np.add.at(fields, probe.scopes[~paired, 0], table[:, 0, ~paired].T)
        if not paired.any():
            continue
        table, ends = table[..., paired], probe.scopes[paired].T
        if table.min() <= FORBIDDEN or (parts := split_table(table)) is None:
            return None
        for end, side in zip(ends, parts[:2], strict=True):
            np.add.at(fields, end, side.T)
        rewards += sparse.csr_array((parts[2], tuple(np.sort(ends, 0))), rewards.shape)
    if not rewards.nnz or rewards.data.min() < 0:
        return None
    return SwendsenWang(factors, rewards.tocoo(), fields - fields.max(1, keepdims=True))
