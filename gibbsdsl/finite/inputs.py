"""Matrices, graphs and observed sequences, as people have them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gibbsdsl.errors import ModelError
from gibbsdsl.finite.states import States, plain
from gibbsdsl.finite.transitions import (
    Floats,
    Integers,
    Mask,
    Matrix,
    divide_rows,
    off_diagonal,
    per_entry,
    tidy,
)


def square(given: Any, labels: Any, what: str) -> tuple[Matrix, States]:
    """A copy of a square matrix of non-negative numbers, and its states."""
    if isinstance(given, pd.DataFrame) and (table := _by_label(given)) is not None:
        labels = plain(table.index if labels is None else labels)
        order = labels if set(labels) == set(table.index) else table.index
        given = table.loc[order, order]
    try:
        matrix = tidy(given) if sparse.issparse(given) else np.array(given, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{what} must be a square array of numbers: {error}.") from None
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise ModelError(f"{what} must be square and not empty, but has shape {matrix.shape}.")
    states = States(matrix.shape[0], labels)
    entries: Any = matrix.data if sparse.issparse(matrix) else matrix
    if entries.size and not (entries.min() >= 0 and entries.max() < np.inf):
        listed = sparse.coo_array(matrix)
        at = np.argmin(np.isfinite(listed.data) & (listed.data >= 0))
        row, column = (states.labels[axis[at]] for axis in listed.coords)
        raise ModelError(
            f"{what} must be finite and not negative, but its entry for ({row!r}, {column!r}) is "
            f"{listed.data[at]:g}."
        )
    return matrix, states


def stochastic(given: Any, labels: Any, columns: bool) -> tuple[Matrix, States]:
    """A matrix whose rows sum to 1."""
    if isinstance(given, Mapping):
        matrix, states = adjacency(given, labels, directed=True)
    else:
        matrix, states = square(given, labels, "A transition matrix")
    if columns:
        matrix = tidy(matrix.T) if sparse.issparse(matrix) else np.ascontiguousarray(matrix.T)
    sums = matrix.sum(axis=1)
    worst = int(np.argmax(abs(sums - 1)))
    # The tolerance admits probabilities that were worked out in float32.
    if abs(sums[worst] - 1) > 2e-6:
        line, other = ("column", "rows") if columns else ("row", "columns")
        if np.allclose(matrix.sum(axis=0), 1, rtol=0, atol=2e-6):
            fix = f"Its {other} do: {'leave out' if columns else 'pass'} `columns=True`."
        else:
            fix = "To scale counts or weights, use `MarkovChain.from_graph`."
        raise ModelError(
            f"Each {line} of a transition matrix must sum to 1, but that of state "
            f"{states.labels[worst]!r} sums to {sums[worst]:.9g}. {fix}"
        )
    return (divide_rows(matrix, sums) if abs(sums[worst] - 1) > 1e-13 else matrix), states


def adjacency(
    graph: Any, labels: Any, directed: bool | None, weight: str | None = "weight"
) -> tuple[Matrix, States]:
    """The weights of the edges of any kind of graph."""
    if hasattr(graph, "is_directed"):  # networkx
        pairs = graph.edges() if weight is None else graph.edges(data=weight, default=1)
        labels = list(graph.nodes) if labels is None else labels
        matrix, states = edges(list(pairs), labels, graph.is_directed())
    elif isinstance(graph, Mapping):
        listed = [
            (source, target, targets[target] if isinstance(targets, Mapping) else 1)
            for source, targets in graph.items()
            for target in targets
        ]
        if labels is None:
            labels = dict.fromkeys([*graph, *(target for _, target, _ in listed)])
        matrix, states = edges(listed, labels, directed=True)
    elif _is_matrix(graph):
        matrix, states = square(graph, labels, "An adjacency matrix")
    else:
        return edges(graph, labels, bool(directed))
    if directed is False:
        matrix = matrix.maximum(matrix.T) if sparse.issparse(matrix) else np.fmax(matrix, matrix.T)
    return matrix, states


def edges(listed: Any, labels: Any, directed: bool) -> tuple[Matrix, States]:
    """The adjacency matrix of (source, target) or (source, target, weight) rows."""
    if hasattr(listed, "shape"):
        listed = listed if isinstance(listed, pd.DataFrame) else np.asarray(listed)
    else:
        try:
            listed = [(*edge, 1) if len(edge) == 2 else tuple(edge) for edge in listed]
        except TypeError:
            raise ModelError(
                "A graph is an adjacency matrix, a list of edges, a mapping from each node to its "
                f"neighbours or a networkx graph, but this is {listed!r:.60}."
            ) from None
    table = pd.DataFrame(listed) if len(listed) else pd.DataFrame(columns=range(2))
    if table.shape[1] not in (2, 3) or table.isna().any(axis=None):
        raise ModelError(
            "Each edge must be (source, target) or (source, target, weight), with nothing missing; "
            "an adjacency matrix must be square."
        )
    codes, states = _coded(pd.concat([table.iloc[:, 0], table.iloc[:, 1]]), labels)
    weights = np.ones(len(table))
    if table.shape[1] == 3:
        weights = pd.to_numeric(table.iloc[:, 2], errors="coerce").to_numpy(float)
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        edge = tuple(plain(table.iloc[int(np.argmin(valid))]))
        raise ModelError(f"A weight must be a finite number, not negative, but an edge is {edge}.")
    matrix = tidy(sparse.coo_array((weights, tuple(codes.reshape(2, -1))), (states.size,) * 2))
    return (matrix if directed else tidy(matrix + off_diagonal(matrix).T)), states


def counts(sequences: Any, labels: Any) -> tuple[Matrix, States]:
    """How often each state followed each other. A missing value breaks a sequence."""
    labels = None if labels is None else plain(labels)
    if isinstance(sequences, pd.DataFrame):
        sequences = sequences.to_numpy()
    if getattr(sequences, "shape", ())[1:] == (1,):
        sequences = sequences[:, 0]
    if not isinstance(sequences, Iterable):
        raise ModelError(f"Expected a sequence of states, or several, but got {sequences!r}.")
    runs = _run(sequences)
    first = next(iter(runs), None)
    is_label = isinstance(first, tuple) and first in (labels or ())
    if isinstance(first, str) or not isinstance(first, Iterable) or is_label:
        runs = [runs]
    runs = [run for run in map(_run, runs) if len(run)]
    if all(isinstance(run, np.ndarray) and run.ndim == 1 for run in runs) and runs:
        values = pd.Series(np.concatenate(runs))
    else:
        values = pd.Series([state for run in runs for state in plain(run)])
    codes, states = _coded(values, labels)
    joined = (codes[:-1] >= 0) & (codes[1:] >= 0)
    joined[np.cumsum([len(run) for run in runs], dtype=int)[:-1] - 1] = False
    if not joined.any():
        raise ModelError("The sequences hold no transition: one needs two states in a row.")
    pairs = (codes[:-1][joined], codes[1:][joined])
    return tidy(sparse.coo_array((np.ones(joined.sum()), pairs), (states.size,) * 2)), states


def walk(weights: Matrix) -> tuple[Matrix, Mask]:
    """The walk that follows edges by weight, and the dead ends, at which it stays."""
    dead_ends = weights.sum(axis=1) == 0
    weights = weights + sparse.diags_array(dead_ends.astype(float))
    weights = tidy(weights) if sparse.issparse(weights) else weights
    return divide_rows(weights, weights.sum(axis=1)), dead_ends


def metropolis(graph: Matrix, log_weights: Floats, states: States) -> Matrix:
    """P(i, j) = min(1, w(j) / w(i)) / d for neighbours, where d is the largest degree."""
    moves = tidy(off_diagonal(sparse.csr_array(graph)) != 0)
    one_way = sparse.coo_array(moves > moves.T)
    if one_way.nnz:
        source, target = (states.labels[axis[0]] for axis in one_way.coords)
        raise ModelError(
            f"A Metropolis chain needs an undirected graph, but the edge from {source!r} to "
            f"{target!r} has no way back. Pass `directed=False`."
        )
    degrees = np.diff(moves.indptr)
    largest = max(int(degrees.max()), 1)
    downhill = np.minimum(log_weights[moves.indices] - per_entry(moves, log_weights), 0)
    # Summing the rejections gives an exact zero where there are none, so the period is right.
    moves.data = -np.expm1(downhill)
    stays = largest - degrees + moves.sum(axis=1)
    moves.data = np.exp(downhill)
    matrix = tidy((moves + sparse.diags_array(stays)) / largest)
    return matrix if sparse.issparse(graph) else matrix.toarray()


def _run(sequence: Any) -> Any:
    return np.asarray(sequence) if hasattr(sequence, "shape") else list(sequence)


def _by_label(frame: pd.DataFrame) -> pd.DataFrame | None:
    """A table whose rows and columns both name states, with every state on both sides.

    A cross-tabulation lacks some, and the header of a file has their names as text.
    """
    if set(frame.index) == set(frame.columns):
        return frame
    rows, columns = {str(label): label for label in frame.index}, set(map(str, frame.columns))
    unnamed = any(
        axis.name is None and axis.equals(pd.RangeIndex(len(axis))) for axis in frame.axes
    )
    if rows.keys() != columns and (unnamed or columns.isdisjoint(rows)):
        return None
    frame = frame.rename(columns=lambda label: rows.get(str(label), label))
    states = frame.index.union(frame.columns, sort=False)
    return frame.reindex(index=states, columns=states, fill_value=0)


def _is_matrix(graph: Any) -> bool:
    """Tuples are edges. Otherwise, what is square and numeric is a matrix."""
    if isinstance(graph, pd.DataFrame):
        return _by_label(graph) is not None
    if isinstance(graph, list | tuple):
        return all(
            isinstance(row, list | np.ndarray) and len(row) == len(graph) for row in graph
        ) and (len(graph) > 0 and np.asarray(graph).dtype.kind in "biuf")
    if sparse.issparse(graph):
        return True
    is_square = getattr(graph, "ndim", 0) == 2 and len(graph) == graph.shape[1]
    return is_square and graph.dtype.kind in "biuf"


def _coded(values: Any, labels: Any) -> tuple[Integers, States]:
    """Each value's position among the states, or -1 where it is missing."""
    try:
        codes, seen = pd.factorize(values, sort=True)
    except TypeError:  # These labels have no order.
        codes, seen = pd.factorize(values)
    seen = plain(seen)
    if labels is None:
        if all(isinstance(label, float) and label.is_integer() for label in seen):
            seen = [int(label) for label in seen]
        labels = seen
    labels = plain(labels)
    if not labels:
        raise ModelError("A chain needs at least one state, but none was given.")
    numbered = type(labels[0]) is int and labels == list(range(len(labels)))
    states = States(len(labels), None if numbered else labels)
    positions = np.array([*map(states.position, seen), -1])
    return positions[codes], states
