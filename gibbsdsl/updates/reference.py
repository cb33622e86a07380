"""The Gaussian that matches a block's density to second order at an anchor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from gibbsdsl.analysis.expansion import Bend, Expansion
from gibbsdsl.analysis.rotation import rotation
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Input, Node, Tensor, data
from gibbsdsl.ir.products import Product, known, product_with
from gibbsdsl.random.cholesky import Cholesky, TooDense

_Parts = list[tuple[Tensor, Product]]


class _Route(NamedTuple):
    """From a bend's weights to numbers, each of which adds `factor` times itself to an entry."""

    weights: Tensor
    numbers: Callable[[Array], Array]
    size: int
    number: np.ndarray
    row: np.ndarray
    column: np.ndarray
    factor: np.ndarray


def _scaled(bend: Bend, budget: float) -> _Route:
    left, right = bend.left, bend.right
    pairs = np.diff(left.indptr).astype(float) @ np.diff(right.indptr)
    if min(pairs, len(np.unique(left.indices)) * len(np.unique(right.indices))) > budget:
        raise TooDense
    if min(left.nnz, right.nnz) > 0.2 * np.prod(left.shape):
        whole = sparse.coo_array(left.toarray().T @ right.toarray())
    else:
        whole = sparse.coo_array(left.T @ right)
    return _Route(bend.weights, jnp.ravel, 1, 0 * whole.row, whole.row, whole.col, whole.data)


def _by_row(bend: Bend, budget: float) -> Iterator[_Route]:
    """Columns that most rows fill go through a matrix product, and the rest pair by pair."""
    rows = bend.left.shape[0]
    full = [
        np.bincount(side.indices, minlength=side.shape[1]) > max(rows / 4, 64) for side in bend[:2]
    ]
    left, right = (
        sparse.csr_array(side @ sparse.diags_array(~own * 1.0))
        for side, own in zip(bend[:2], full, strict=True)
    )
    if bend.left is bend.right:
        products = [(bend.left + left, bend.right, full[1])]
    else:
        products = [(bend.left, bend.right, full[1]), (right, bend.left, full[0])]
    for one, other, chosen in products:
        used, columns = np.unique(one.indices), np.flatnonzero(chosen)
        if len(used) * len(columns) > budget / 8:
            raise TooDense
        if len(used) and len(columns):
            row, column = (table.ravel() for table in np.meshgrid(used, columns, indexing="ij"))
            numbers = _weighted(product_with(one[:, used].T), other[:, columns].toarray())
            count = len(row)
            yield _Route(
                bend.weights, numbers, count, np.arange(count), row, column, np.ones(count)
            )
    first = left.tocoo()
    partners = np.diff(right.indptr)[first.row]
    if partners.sum() > budget:
        raise TooDense
    own = np.repeat(np.arange(first.nnz), partners)
    other = right.indptr[first.row[own]] + np.arange(len(own)) - np.searchsorted(own, own)
    if len(own):
        factor = first.data[own] * right.data[other]
        places = first.row[own], first.col[own], right.indices[other]
        yield _Route(bend.weights, jnp.ravel, rows, *places, factor)


def _diagonal(size: int) -> _Route:
    rows = np.arange(size)
    return _Route(Tensor(data(1.0), (size,)), jnp.ravel, size, rows, rows, rows, np.ones(size))


def _weighted(product: Product, dense: np.ndarray) -> Product:
    columns = known(dense)
    return lambda weights: product(weights.reshape(-1, 1) * columns()).ravel()


class Reference:
    """Gives minus the Hessian, as entries for `cholesky`, and the gradient.

    The parts that read no other variable are `fixed`: they last as long as the anchor does.
    Raises `TooDense` if that would take more than about `budget` operations.
    """

    def __init__(self, expansion: Expansion, leaves: Sequence[Input], budget: float) -> None:
        self.size, self.gaussian, self._leaves = expansion.size, expansion.gaussian, set(leaves)
        turned = rotation(expansion.bends, leaves) if self.gaussian else None
        maps = (turned.basis, turned.inverse, turned.basis.T) if turned else ()
        self.to_field, self.from_field, self._pulled = list(map(product_with, maps)) or [_same] * 3
        """Everything here is in coordinates of its own, which are usually the field's."""
        routes = [
            route
            for bend in (turned or expansion).bends
            for route in (_by_row(bend, budget) if bend.weights.shape else [_scaled(bend, budget)])
        ]
        pattern = sparse.csr_array((self.size, self.size), dtype=bool)
        for route in routes:
            pattern += sparse.csr_array(
                (route.factor != 0, (route.row, route.column)), pattern.shape
            )
        self.coupled = bool(turned or sparse.triu(pattern + pattern.T, 1).count_nonzero())
        self.cholesky = Cholesky(pattern + pattern.T, budget)
        self._bends = [(route.weights, self._placed(route)) for route in routes]
        self._slopes = [(weights, _flat(product_with(m.T))) for m, weights in expansion.slopes]

        self.on_diagonal = self._placed(_diagonal(self.size))
        """The entries of a diagonal matrix."""

    def _placed(self, route: _Route) -> Product:
        used = route.factor != 0
        row, column = route.row[used], route.column[used]
        factor = np.where(row == column, 1, 0.5) * route.factor[used]
        places = self.cholesky.slots(row, column), route.number[used]
        matrix = sparse.csr_array((factor, places), (self.cholesky.entries, route.size))
        if route.size == 1:
            entries = known(matrix.toarray().ravel())
            return lambda weights: entries() * route.numbers(weights)
        place = product_with(matrix)
        return lambda weights: place(route.numbers(weights))

    def _chosen(self, parts: _Parts, fixed: bool | None) -> _Parts:
        return [part for part in parts if fixed in (None, part[0].node.inputs <= self._leaves)]

    def roots(self, fixed: bool | None = None) -> list[Node]:
        return [weights.node for weights, _ in self._chosen(self._bends + self._slopes, fixed)]

    def entries(self, scope: Scope, fixed: bool | None = None) -> Array:
        return _added(self._chosen(self._bends, fixed), self.cholesky.entries, scope)

    def gradient(self, scope: Scope, fixed: bool | None = None) -> Array:
        return self._pulled(_added(self._chosen(self._slopes, fixed), self.size, scope))


def _added(parts: _Parts, size: int, scope: Scope) -> Array:
    return sum((product(scope.tensor(weights)) for weights, product in parts), jnp.zeros(size))


def _same(vector: Array) -> Array:
    return vector


def _flat(product: Product) -> Product:
    return lambda weights: product(weights.ravel())
