"""Products with known sparse matrices, as gathers and dense products. A scatter is far slower."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from gibbsdsl.ir.chunks import cut
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Node, data
from gibbsdsl.ir.platforms import fence, full_precision

Product = Callable[[Array], Array]
_SMALL = 256
_FILLED = 0.25


def known(array: Any) -> Callable[[], Array]:
    """A table or array that programs will take as an argument."""
    array = np.asarray(array)
    node: Node = data(array, np.int32 if array.dtype.kind == "i" else jnp.result_type(float), True)
    return lambda: Scope({})(node)


def rows_at(array: Array, table: Array) -> Array:
    # Without the barrier, XLA works the array out again for each row that it reads.
    at = fence(array).at[table]
    return at.get(mode="promise_in_bounds", wrap_negative_indices=False)


def product_with(matrix: Any) -> Product:
    """The function v -> `matrix` @ v, where v may have further axes."""
    matrix = sparse.csr_array(matrix)
    rows, columns = matrix.shape
    if rows * columns <= max(matrix.nnz / _FILLED, _SMALL):
        dense = known(matrix.toarray())
        if columns == 1:
            return lambda v: dense().reshape(rows, *[1] * (v.ndim - 1)) * v
        return lambda v: jnp.tensordot(dense(), v, 1, precision=full_precision())
    counts = np.diff(matrix.indptr)
    full = counts > max(_FILLED * columns, _SMALL)
    if full.any():
        parts = product_with(matrix[full]), product_with(matrix[~full])
        order = known(np.argsort(np.argsort(~full, kind="stable")))
        return lambda v: rows_at(jnp.concatenate([part(v) for part in parts]), order())
    if not matrix.nnz:
        return lambda v: jnp.zeros((rows, *v.shape[1:]))
    even = counts.max() * rows <= 2 * (matrix.nnz + rows)
    width = counts.max() if even else max(matrix.nnz // np.count_nonzero(counts), 4)
    entries, used, owners = cut(counts, width)
    table, weights = known(matrix.indices[entries].T), known((matrix.data[entries] * used).T)

    def chunks(v: Array) -> Array:
        return (rows_at(v, table()) * weights().reshape(width, -1, *[1] * (v.ndim - 1))).sum(0)

    if width >= counts.max():
        return chunks
    # Long rows are cut into chunks, whose sums a second product adds up.
    places = (owners, np.arange(len(owners)))
    added = product_with(sparse.csr_array((np.ones(len(owners)), places), (rows, len(owners))))
    return lambda v: added(chunks(v))
