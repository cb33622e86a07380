"""`MarkovChain`: the ways to make a finite chain with labelled states, and to show it."""

import html
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gibbsdsl.errors import ModelError
from gibbsdsl.finite import inputs, views
from gibbsdsl.finite.arguments import between
from gibbsdsl.finite.behaviour import Behaviour
from gibbsdsl.finite.states import States
from gibbsdsl.finite.transitions import (
    Mask,
    Matrix,
    Transitions,
    dense,
)

type Labels = Iterable[Any] | int | None


class MarkovChain(Behaviour):
    """A finite chain. `P[i, j]` is the chance of a step from state i to j, so rows sum to 1.

    `P` is an array, a SciPy sparse matrix, a data frame or a mapping of mappings. Numbers come back
    as NumPy arrays in the order of `states`. A `start` is a state, or a distribution over states.

    >>> weather = MarkovChain([[0.9, 0.1], [0.3, 0.7]], states=["sun", "rain"])
    >>> weather.stationary()
    array([0.75, 0.25])
    >>> weather.hitting_times("rain")
    array([10.,  0.])
    """

    def __init__(self, P: Any, states: Labels = None, *, columns: bool = False) -> None:
        matrix, self._states = inputs.stochastic(P, states, columns)
        self.transitions = Transitions.of(matrix)
        self._dead_ends: Mask | None = None

    @classmethod
    def from_graph(
        cls,
        graph: Any,
        states: Labels = None,
        *,
        directed: bool | None = None,
        weight: str | None = "weight",
    ) -> "MarkovChain":
        """The walk that follows an edge with probability in proportion to its weight.

        `graph` is an adjacency matrix, a list of edges, a mapping from nodes to neighbours, or a
        networkx graph whose attribute `weight` is read. Listed edges go both ways unless
        `directed`. The walk stays at a node with no way out, until `teleport()` frees it.
        """
        return cls._walk(*inputs.adjacency(graph, states, directed, weight))

    @classmethod
    def from_edges(
        cls, edges: Any, states: Labels = None, *, directed: bool = False
    ) -> "MarkovChain":
        """`from_graph` for (source, target[, weight]) rows, even if they form a square array."""
        return cls._walk(*inputs.edges(edges, states, directed))

    @classmethod
    def metropolis(
        cls,
        graph: Any,
        weights: Any = None,
        states: Labels = None,
        *,
        log_weights: Any = None,
        directed: bool | None = None,
    ) -> "MarkovChain":
        """The chain on a graph whose stationary law is in proportion to `weights` (default: even).

        P(i, j) = min(1, w(j) / w(i)) / d for neighbours, where d is the largest degree.
        """
        matrix, labels = inputs.adjacency(graph, states, directed, None)
        if log_weights is None:
            given = np.ones(labels.size) if weights is None else weights
            with np.errstate(all="ignore"):
                logs = np.log(labels.values(given, "weights"))
        elif weights is None:
            logs = labels.values(log_weights, "log_weights")
        else:
            raise ModelError("Give either `weights` or `log_weights`, not both.")
        if (wrong := np.flatnonzero(~np.isfinite(logs))).size:
            raise ModelError(
                f"Weights must be positive and finite, unlike those of {labels.listing(wrong)}. "
                "Leave impossible states out of the graph."
            )
        return cls._made(Transitions.of(inputs.metropolis(matrix, logs, labels)), labels)

    @classmethod
    def fit(
        cls, sequences: Any, states: Labels = None, *, pseudocount: float = 0.0
    ) -> "MarkovChain":
        """The maximum-likelihood chain for one observed sequence of states, or for several.

        `pseudocount` is added to the count of every pair. Without it, a state that was never seen
        to be left is absorbing.
        """
        pseudocount = between(pseudocount, "pseudocount", math.inf, ends=(0,))
        counts, labels = inputs.counts(sequences, states)
        chain = cls._walk(counts, labels)
        if not pseudocount:
            return chain
        seen, size = counts.sum(axis=1), labels.size
        keep = seen / (seen + pseudocount * size)
        return cls._made(chain.transitions.mixed(keep, to=np.full(size, 1 / size)), labels)

    @classmethod
    def _walk(cls, weights: Matrix, states: States) -> "MarkovChain":
        matrix, dead_ends = inputs.walk(weights)
        return cls._made(Transitions.of(matrix), states, dead_ends)

    @classmethod
    def _made(
        cls, transitions: Transitions, states: States, dead_ends: Mask | None = None
    ) -> "MarkovChain":
        chain = object.__new__(MarkovChain)
        chain.transitions, chain._states, chain._dead_ends = transitions, states, dead_ends
        return chain

    # Repairs

    def lazy(self, stay: float = 0.5) -> "MarkovChain":
        """The chain that first stays put with probability `stay`: aperiodic, with the same laws."""
        stay = between(stay, "stay", ends=(0,))
        mixed = self.transitions.mixed(np.full(len(self), 1.0 - stay), stay=stay)
        return self._made(mixed, self._states, self._dead_ends)

    def teleport(self, damping: float = 0.85, to: Any = None) -> "MarkovChain":
        """PageRank's chain: step as before with probability `damping`, and otherwise jump.

        Jumps land evenly, or by the weights `to`. A graph's nodes with no way out always jump.
        """
        keep = np.full(len(self), between(damping, "damping", ends=(0, 1)))
        if self._dead_ends is not None:
            keep[self._dead_ends] = 0
        law = self._states.law(np.ones(len(self)) if to is None else to, "to", weights=True)
        return self._made(self.transitions.mixed(keep, to=law), self._states)

    # Views

    def plot(self, *, positions: Any = None, ax: Any = None) -> Any:
        """Draw the graph on Matplotlib axes, which are returned. Transient states are grey."""
        self._require_small("A drawing of the graph", "Try `plot_convergence`.", views.DRAWN)
        classes = self._classes
        colours = np.searchsorted(classes.recurrent, classes.of_state)
        colours[~classes.is_recurrent] = -1
        return views.graph(self.to_dense(), self.states, self._masses, colours, positions, ax)

    def plot_convergence(
        self, steps: int | None = None, start: Any = None, *, epsilon: float = 0.25, ax: Any = None
    ) -> Any:
        """Plot `distance`: by default until it is 0.01, or for at most 10,000 steps."""
        if steps is None:
            steps = min(self.mixing_time(0.01, start), 10_000) if self.is_aperiodic else 50
        return views.convergence(self.distance(steps, start), epsilon, ax)

    def __repr__(self) -> str:
        verdict = "ergodic" if self.is_ergodic else f"not ergodic ({self.why_not_ergodic})"
        return f"MarkovChain of {len(self):,} states, {verdict}"

    def _repr_html_(self) -> str:
        shown, steps = slice(views.SHOWN), self.transitions
        corner = dense(steps.moves[shown, shown]) + steps.leaves[shown] @ steps.lands[:, shown]
        cheap = len(self) <= 1000 and len(self._classes.recurrent) == 1
        table = views.table(corner, self.states[shown], self._masses[shown] if cheap else None)
        note = f" The first {views.SHOWN} are shown." if len(self) > views.SHOWN else ""
        return f"<div><p>{html.escape(repr(self))}.{note}</p>{table}</div>"
