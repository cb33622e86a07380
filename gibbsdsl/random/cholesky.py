"""Sparse Cholesky factors, Q = L L', on a schedule that is fixed in advance.

Rows are eliminated in levels. Those of one level share no entry, so it is a few array operations,
and a chain of n rows has about log n levels. Hubs, which touch many rows, form a dense border.
They and whatever the levels leave make a dense tail.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from scipy import sparse

from gibbsdsl.ir.platforms import fence, full_precision
from gibbsdsl.ir.products import known, product_with, rows_at

_MOST_LEVELS = 24
_LARGEST_LOOP = 16
"""Up to this size a plain loop beats LAPACK, whose call also stops XLA from fusing a sweep."""
_DENSE_SPEED = 12
"""How many multiplications of a dense factorisation cost as much as one gathered entry."""


def least_pivot() -> float:
    """The share of its diagonal entry under which a pivot is mostly rounding error."""
    return 300 * float(jnp.finfo(jnp.result_type(float)).eps)


def small_root(matrix: Array, floor: Array) -> tuple[Array, Array]:
    """L and its inverse, for a small matrix. Pivots are raised to `floor`."""
    size = len(matrix)
    rows = jnp.arange(size)[:, None]

    def eliminate(k: Array, both: Array) -> Array:
        pivot = jnp.maximum(both[k, k], floor[k])
        row = jnp.where(jnp.arange(2 * size) == k, pivot, both[k]) * lax.rsqrt(pivot)
        return jnp.where(rows == k, row, both - jnp.where(rows > k, row[:size, None], 0) * row)

    both = lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, jnp.eye(size)], 1))
    return jnp.triu(both[:, :size]).T, both[:, size:]


class Factor(NamedTuple):
    levels: list[tuple[Array, Array, Array]]
    """For each level, its part of L: the diagonal, the entries below it, and the border."""
    tail: Array
    inverse: Array | None
    """The inverse of the tail, if that is small."""
    log_det: Array
    """Of L."""
    least: Array
    """The least pivot, as a share of its diagonal entry."""

    @property
    def sound(self) -> Array:
        """False if a pivot was lost to rounding and had to be raised, so that L L' is not Q."""
        return self.least > 1.01 * least_pivot()


class TooDense(Exception):
    """A factorisation would cost more than was allowed."""


def _independent(graph: sparse.csr_array, share: float = 0.5) -> np.ndarray:
    """Rows of low degree, no two of which are neighbours."""
    degrees = np.diff(graph.indptr)
    most = max(np.quantile(degrees, share), degrees.min() + 1)
    order = np.argsort(degrees, kind="stable")[: np.count_nonzero(degrees <= most)]
    free, chosen = np.ones(len(degrees), bool), np.zeros(len(degrees), bool)
    for row in order.tolist():
        if free[row]:
            chosen[row] = True
            free[graph.indices[graph.indptr[row] : graph.indptr[row + 1]]] = False
    return chosen


def _off_diagonal(graph: Any) -> sparse.csr_array:
    return sparse.csr_array(sparse.triu(graph, 1) + sparse.tril(graph, -1), dtype=bool)


class Cholesky:
    """The schedule for matrices with the entries of `pattern`, at a cost within `budget`.

    A matrix is given as one vector, in which `slots` says where each entry goes.
    """

    def __init__(self, pattern: sparse.csr_array, budget: float) -> None:
        graph, self.size = _off_diagonal(pattern), pattern.shape[0]
        is_hub = np.diff(graph.indptr) > (max(self.size / 16, 4) if self.size > 4 else -1)
        if self.size > _LARGEST_LOOP and is_hub.mean() > 0.5:
            # With crossed effects, those of the largest factor still share no entry.
            apart = _independent(graph, 1)
            is_hub = ~apart if apart.mean() > 0.4 else is_hub
        hubs, left = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)
        graph, self._hubs = graph[left][:, left], len(hubs)
        self.cost = len(left) * self._hubs * (1 + self._hubs / _DENSE_SPEED)
        levels: list[tuple[np.ndarray, sparse.coo_array, np.ndarray]] = []
        while len(left) and len(levels) < _MOST_LEVELS:
            chosen = _independent(graph)
            touched = graph[chosen]
            count, width = int(chosen.sum()), int(np.diff(touched.indptr).max())
            pays = 4 * count >= len(left) or (6 * width < len(left) <= 40 * count)
            if not pays or (width and len(left) + self._hubs <= 8):
                break
            self.cost += count * (width + 1) * (width + 1 + self._hubs)
            if self.cost > budget:
                raise TooDense
            levels.append((left[chosen], touched.tocoo(), left))
            graph = _off_diagonal((graph + touched.T @ touched)[~chosen][:, ~chosen])
            left = left[~chosen]
        self._tail = len(left)
        self.cost += (self._tail + self._hubs) ** 3 / (3 * _DENSE_SPEED)
        if self.cost > budget:
            raise TooDense
        order = np.concatenate([*(rows for rows, _, _ in levels), left, hubs])
        self._rank = np.argsort(order)
        self._order, self._back = known(order), known(self._rank)
        self._lay_out(
            [(self._rank[rows], t.row, self._rank[left[t.col]]) for rows, t, left in levels]
        )

    def _lay_out(self, levels: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
        """Entries lie by level, then as the tail's square, the border, and the hubs' square."""
        size, inner, start = self.size, self.size - self._hubs, 0
        keys, slots, tables = [], [], []
        for rows, own, other in levels:
            depth = np.arange(len(own)) - np.searchsorted(own, own)
            table = np.full((depth.max(initial=-1) + 1, len(rows)), -1)
            table[depth, own] = other
            keys += [rows * size + rows, rows[own] * size + other]
            slots += [start + np.arange(len(rows)), start + (depth + 1) * len(rows) + own]
            start += table.size + len(rows)
            tables.append((table, rows[-1] + 1, start))
        flat = np.concatenate([np.zeros(0, int), *keys])
        order = np.argsort(flat)
        self._keys, self._slots = flat[order], np.concatenate([flat[:0], *slots])[order]
        self._ends = np.cumsum([start, self._tail**2, inner * self._hubs, self._hubs**2])
        self.entries = int(self._ends[-1])
        self._levels = []
        for table, first, start in tables:
            a, b = np.broadcast_arrays(table[:, None], table[None])
            pairs, used = np.flatnonzero((a >= b) & (b >= 0)), np.flatnonzero(table >= 0)
            filled = self._ranked_slots(b.ravel()[pairs], a.ravel()[pairs]) - start
            self._levels.append(
                (
                    table.shape,
                    known(np.maximum(table - first, 0)),
                    _summing(filled, pairs, (self._ends[1] - start, a.size)),
                    _summing(table.ravel()[used] - first, used, (inner - first, table.size)),
                )
            )
        self._diagonal = known(self._ranked_slots(np.arange(size), np.arange(size)))

    def slots(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where these entries go. An entry and its mirror image are one."""
        a, b = self._rank[rows], self._rank[columns]
        return self._ranked_slots(np.minimum(a, b), np.maximum(a, b))

    def _ranked_slots(self, early: np.ndarray, late: np.ndarray) -> np.ndarray:
        hubs, tail, ends = self._hubs, self._tail, self._ends
        inner = self.size - hubs
        found = np.where(
            late >= inner,
            ends[1] + early * hubs + late - inner,
            ends[0] + (early - inner + tail) * tail + late - inner + tail,
        )
        listed = (late < inner) & (early < inner - tail)
        places = np.searchsorted(self._keys, (early * self.size + late)[listed])
        found[listed] = self._slots[places]
        return found

    def diagonal(self, entries: Array) -> Array:
        return rows_at(rows_at(entries, self._diagonal()), self._back())

    def factor(self, entries: Array) -> Factor:
        hubs, tail = self._hubs, self._tail
        floors = least_pivot() * jnp.abs(rows_at(entries, self._diagonal()))
        rest, border = entries[: self._ends[1]], entries[self._ends[1] :].reshape(self.size, hubs)
        border, corner = border[: self.size - hubs], border[self.size - hubs :]
        levels, first = [], 0
        for (width, count), _, fill, spread in self._levels:
            own, rest = jnp.split(rest, [(width + 1) * count])
            pivots = jnp.maximum(own[:count], floors[first : first + count])
            scale = fence(1 / jnp.sqrt(pivots))
            below, edge = fence(
                (own[count:].reshape(width, count) * scale, border[:count] * scale[:, None])
            )
            border, first = border[count:], first + count
            if width:
                rest -= fill((below[:, None] * below).ravel())
                if hubs:
                    border -= spread((below[..., None] * edge).reshape(-1, hubs))
            if hubs:
                corner -= jnp.matmul(edge.T, edge, precision=full_precision())
            levels.append((pivots * scale, below, edge))
        upper = jnp.block([[rest.reshape(tail, tail), border], [jnp.zeros((hubs, tail)), corner]])
        matrix, floor = jnp.triu(upper) + jnp.triu(upper, 1).T, floors[first:]
        root, inverse = matrix, matrix
        if tail + hubs > _LARGEST_LOOP:
            lifted = matrix + jnp.diag(floor / 32)
            root, inverse = lax.linalg.cholesky(lifted, symmetrize_input=False), None  # type: ignore[assignment]
        elif tail + hubs:
            root, inverse = small_root(matrix, floor)
        diagonal = jnp.concatenate([*(level[0] for level in levels), jnp.diagonal(root)])
        least = least_pivot() * jnp.nan_to_num(diagonal * diagonal / floors, posinf=0).min()
        return Factor(levels, root, inverse, jnp.log(diagonal).sum(), least)

    def forward(self, factor: Factor, vector: Array) -> Array:
        """L^-1 `vector`, in the order of elimination."""
        rest, hub = jnp.split(rows_at(vector, self._order()), [self.size - self._hubs])
        solved = []
        for ((width, count), *_, spread), (diagonal, below, edge) in zip(
            self._levels, factor.levels, strict=True
        ):
            own, rest = fence(rest[:count] / diagonal), rest[count:]
            rest -= spread((below * own).ravel()) if width else 0
            hub -= _times(edge.T, own)
            solved.append(own)
        return jnp.concatenate([*solved, _solve(factor, jnp.concatenate([rest, hub]), False)])

    def backward(self, factor: Factor, vector: Array) -> Array:
        """L'^-1 `vector`, which is in the order of elimination."""
        end = self.size - self._hubs - self._tail
        solved = _solve(factor, vector[end:], True)
        hub = solved[self._tail :]
        for ((_, count), table, *_), (diagonal, below, edge) in zip(
            self._levels[::-1], factor.levels[::-1], strict=True
        ):
            own = vector[end - count : end] - _later(below, edge, table(), solved, hub)
            solved, end = jnp.concatenate([own / diagonal, solved]), end - count
        return rows_at(solved, self._back())

    def whiten(self, factor: Factor, vector: Array) -> Array:
        """L' `vector`: the inverse of `backward`."""
        rest, parts = rows_at(vector, self._order()), []
        hub = rest[self.size - self._hubs :]
        for ((_, count), table, *_), (diagonal, below, edge) in zip(
            self._levels, factor.levels, strict=True
        ):
            own, rest = rest[:count], rest[count:]
            parts.append(diagonal * own + _later(below, edge, table(), rest, hub))
        return jnp.concatenate([*parts, _times(factor.tail.T, rest)])


def _summing(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    return product_with(sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape))


def _times(matrix: Array, vector: Array) -> Array:
    return jnp.matmul(matrix, vector, precision=full_precision())


def _later(below: Array, edge: Array, table: Array, rest: Array, hub: Array) -> Array:
    """What the later rows add to a level's part of L' v."""
    return _times(edge, hub) + ((below * rows_at(rest, table)).sum(0) if len(below) else 0)


def _solve(factor: Factor, vector: Array, transposed: bool) -> Array:
    if factor.inverse is None:
        return solve_triangular(factor.tail, vector, lower=True, trans=int(transposed))
    return _times(factor.inverse.T if transposed else factor.inverse, vector)
