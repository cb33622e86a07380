"""Communicating classes and periods, from the graph of possible moves."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from gibbsdsl.finite.states import States
from gibbsdsl.finite.transitions import Floats, Integers, Mask, Matrix, Transitions, per_entry


def components(graph: Matrix) -> tuple[Integers, Mask]:
    """Each node's class, numbered by first member, and whether each class is closed."""
    count, labels = csgraph.connected_components(graph, connection="strong")
    if count == 1:
        return labels, np.ones(1, bool)
    _, first = np.unique(labels, return_index=True)
    labels = np.argsort(np.argsort(first)).astype(labels.dtype)[labels]
    sources = per_entry(graph, labels)
    closed = np.ones(count, bool)
    closed[sources[sources != labels[graph.indices]]] = False
    return labels, closed


def depths(graph: Matrix, roots: Integers, directed: bool = True) -> Floats:
    """The fewest edges from any root to each node: infinite where there is no path."""
    return csgraph.dijkstra(graph, directed, indices=roots, unweighted=True, min_only=True)


def reaching(graph: Matrix, targets: Mask, avoiding: Mask | None = None) -> Mask:
    """The nodes with a path to a target that does not pass through `avoiding`."""
    if not targets.any():
        return targets
    if avoiding is not None:
        graph = sparse.diags_array((~avoiding).astype(float)) @ graph
    return np.isfinite(depths(graph.T.tocsr(), np.flatnonzero(targets)))


class Classes:
    """`labels` gives the class of each state and then of each hub; `closed` is by class."""

    def __init__(self, transitions: Transitions) -> None:
        self.transitions = transitions
        self.size = transitions.size
        moves = transitions.moves
        self._complete = not sparse.issparse(moves) and bool(moves.all())
        if self._complete:
            self.labels, self.closed = np.zeros(self.size, int), np.ones(1, bool)
        else:
            self.labels, self.closed = components(transitions.graph)
        self.of_state = self.labels[: self.size]
        self.sizes = np.bincount(self.of_state)
        self.recurrent = np.flatnonzero(self.closed)
        self.is_recurrent = self.closed[self.of_state]

    @cached_property
    def by_class(self) -> tuple[Integers, Integers]:
        """The nodes in the order of their classes, and where each class starts among them."""
        order = np.argsort(self.labels, kind="stable")
        return order, np.concatenate([[0], np.cumsum(np.bincount(self.labels))])

    def nodes(self, label: int | np.integer) -> Integers:
        """The states and hubs of a class."""
        order, starts = self.by_class
        return order[starts[label] : starts[label + 1]]

    def members(self, label: int | np.integer) -> Integers:
        return self.nodes(label)[: self.sizes[label]]

    @cached_property
    def absorbing(self) -> Integers:
        return np.flatnonzero(self.is_recurrent & (self.sizes[self.of_state] == 1))

    @cached_property
    def periods(self) -> Integers:
        """For each recurrent class, the gcd over its edges of how far each strays from a tree."""
        if self._complete or self.transitions.moves.diagonal()[self.is_recurrent].all():
            return np.ones(len(self.recurrent), int)
        graph = self.transitions.graph
        # A step is two long, so that one through a hub can be two edges of length one.
        nodes = np.arange(graph.shape[0], dtype=graph.indices.dtype)
        sources, targets = per_entry(graph, nodes), graph.indices
        lengths = np.where((sources < self.size) & (targets < self.size), 2.0, 1.0)
        timed = sparse.csr_array((lengths, targets, graph.indptr), shape=graph.shape)
        order, starts = self.by_class
        depth = csgraph.dijkstra(timed, indices=order[starts[self.recurrent]], min_only=True)
        depth[np.isinf(depth)] = 0
        strays = (depth[sources] + lengths - depth[targets]).astype(np.int64)
        by_node = np.gcd.reduceat(strays, graph.indptr[:-1])
        return np.gcd.reduceat(by_node[order], starts[:-1])[self.recurrent] // 2

    def faults(self, states: States) -> list[str]:
        """Each reason why the chain is not ergodic."""
        found = []
        if len(self.sizes) > 1:
            pieces, piece = csgraph.connected_components(self.transitions.graph, directed=False)
            if pieces > 1:
                apart = states.listing(np.array([0, np.argmax(piece != piece[0])]))
                found.append(f"disconnected: no move joins its {pieces:,} parts (states {apart})")
            if self.absorbing.size:
                found.append(f"absorbing states, never left: {states.listing(self.absorbing)}")
            if len(self.recurrent) > 1:
                shown = (f"{{{states.listing(self.members(c), 4)}}}" for c in self.recurrent[:3])
                found.append(
                    f"reducible: {len(self.recurrent):,} recurrent classes, each never left, such "
                    f"as {' and '.join(shown)}"
                )
            if (transient := np.flatnonzero(~self.is_recurrent)).size:
                found.append(f"transient states, left for good: {states.listing(transient)}")
        if (period := self.periods.max()) > 1:
            state = states.listing(self.members(self.recurrent[np.argmax(self.periods)])[:1])
            found.append(
                f"cyclic, with period {period}: a walk returns to {state} only after a multiple of "
                f"{period} steps (`lazy()` repairs this)"
            )
        return found
