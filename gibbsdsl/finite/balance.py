"""Detailed balance: a reversible chain's stationary law is a product of ratios along a tree."""

import numpy as np
from scipy.sparse import csgraph

from gibbsdsl.finite.transitions import Floats, Matrix, per_entry


def balanced_weights(graph: Matrix, labels: Matrix, tolerance: float) -> Floats | None:
    """Weights w with w(i) P(i, j) = w(j) P(j, i), if there are any, to a relative `tolerance`.

    Every class in `labels` must be closed. Its largest weight is about 1.
    """
    graph, back = graph.sorted_indices(), graph.T.tocsr()
    if not (np.array_equal(graph.indptr, back.indptr) and (graph.indices == back.indices).all()):
        return None
    _, roots = np.unique(labels, return_index=True)
    parent = csgraph.dijkstra(
        graph, indices=roots, unweighted=True, min_only=True, return_predecessors=True
    )[1]
    parent[roots] = roots
    child = np.flatnonzero(parent != np.arange(len(parent)))
    # Mantissas and exponents are kept apart, since the weights may span any range.
    mantissa, exponent = np.ones(len(parent)), np.zeros(len(parent), np.int64)
    if child.size:
        down, up = np.frexp(back[child, parent[child]]), np.frexp(graph[child, parent[child]])
        mantissa[child], exponent[child] = down[0] / up[0], down[1] - up[1]
    while (parent != parent[parent]).any():
        mantissa, carry = np.frexp(mantissa * mantissa[parent])
        exponent, parent = exponent + exponent[parent] + carry, parent[parent]
    with np.errstate(over="ignore", under="ignore"):
        ratios = per_entry(graph, mantissa) / mantissa[graph.indices] * (graph.data / back.data)
        ratios = np.ldexp(ratios, per_entry(graph, exponent) - exponent[graph.indices])
        if not (abs(ratios - 1) <= tolerance).all():
            return None
        top = np.zeros(labels.max() + 1, np.int64)
        np.maximum.at(top, labels, exponent)
        return np.ldexp(mantissa, exponent - top[labels])
