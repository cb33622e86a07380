"""Tables of values with a row for each case, and products of the matrices that lead to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gibbsdsl.finite.transitions import Matrix

_FILLED = 0.1
"""A product with more than this share of its entries becomes a NumPy array."""


class Column(NamedTuple):
    """A value in each row, as its place among the distinct `values`."""

    values: np.ndarray
    ids: np.ndarray | None
    """None if the value is a constant of the program."""

    @staticmethod
    def constant(value: Any) -> Column:
        return Column(np.asarray(value)[None], None)

    @staticmethod
    def of(rows: np.ndarray) -> Column:
        if not rows.size:
            return Column(rows[:1], np.zeros(len(rows), np.int32))
        raw = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
        words = np.pad(raw, [(0, 0), (0, -raw.shape[1] % 8)]).view(np.uint64)
        first, ids = _distinct_rows(list(words.T), len(rows))
        return Column(rows[first], ids)

    def at(self, rows: np.ndarray) -> Column:
        return self if self.ids is None else Column(self.values, self.ids[rows])

    def expanded(self, count: int) -> np.ndarray:
        return self.values[np.zeros(count, int) if self.ids is None else self.ids]


def _distinct_rows(keys: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    ids, found = np.zeros(count, np.int64), 1
    for key in keys:
        if found == count:
            break
        codes, own = pd.factorize(key)
        ids, kinds = (codes, own) if found == 1 else pd.factorize(ids * len(own) + codes)
        found = len(kinds)
    rows = np.empty(found, np.int32)
    rows[ids] = np.arange(count)
    return rows, ids.astype(np.int32)


def distinct(columns: Sequence[Column], count: int) -> tuple[np.ndarray, np.ndarray]:
    """One of each kind among `count` rows, and the number of each row's kind."""
    return _distinct_rows(
        [c.ids for c in columns if c.ids is not None and len(c.values) > 1], count
    )


def stacked(parts: Sequence[Column], counts: Sequence[int]) -> Column:
    """The rows of `parts`, one after another."""
    joined = Column.of(np.concatenate([part.values for part in parts]))
    starts = np.cumsum([0, *(len(part.values) for part in parts)])
    places = [
        start + (np.zeros(count, int) if part.ids is None else part.ids)
        for part, count, start in zip(parts, counts, starts, strict=False)
    ]
    return joined.at(np.concatenate(places))


def mapping(targets: np.ndarray, count: int) -> Matrix:
    """The matrix that takes each row to its target for certain."""
    rows = len(targets)
    return sparse.csr_array((np.ones(rows), targets, np.arange(rows + 1)), (rows, count))


def product(factors: Sequence[Matrix]) -> Matrix:
    """Multiplied across the widest cut first, so that no wide matrix is ever filled in."""
    left = list(factors)
    while len(left) > 1:
        cut = max(range(len(left) - 1), key=lambda i: left[i].shape[1])
        both = left[cut] @ left[cut + 1]
        filled = sparse.issparse(both) and both.nnz > _FILLED * np.prod(both.shape)
        left[cut : cut + 2] = [both.toarray() if filled else both]
    return left[0]
