"""`MarkovChain`: a finite chain with labelled states."""

import html
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gibbsdsl.errors import ModelError
from gibbsdsl.finite import inputs, laws, mixing, spectrum, views
from gibbsdsl.finite.classes import Classes
from gibbsdsl.finite.states import States, whole_number
from gibbsdsl.finite.transitions import (
    DENSE_STATES,
    Floats,
    Mask,
    Matrix,
    Transitions,
    dense,
    require_room,
    tidy,
)
from gibbsdsl.finite.walks import Stepper

type Labels = Iterable[Any] | int | None


class MarkovChain:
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
        if not 0 <= pseudocount < math.inf:
            raise ModelError(f"`pseudocount` must be 0 or more, but is {pseudocount!r}.")
        counts, labels = inputs.counts(sequences, states)
        chain = cls._walk(counts, labels)
        if not pseudocount:
            return chain
        seen, size = counts.sum(axis=1), labels.size
        keep = seen / (seen + pseudocount * size)
        return cls._made(chain.transitions.mixed(keep, to=np.full(size, 1 / size)), labels)

    from_sequences = fit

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

    # The matrix and its states

    def __len__(self) -> int:
        return self.transitions.size

    @property
    def states(self) -> list[Any]:
        return self._states.labels

    def index(self, state: Any) -> int:
        """The position of a state in `states`, and so in every array."""
        return self._states.position(state)

    def labelled(self, positions: Any) -> NDArray[Any]:
        """The states at an array of positions."""
        return self._states.named(np.asarray(positions))

    @property
    def P(self) -> Matrix:
        """A copy of the matrix: sparse if it was given so, or came from a list of edges."""
        if not self.transitions.hubs:
            return self.transitions.moves.copy()
        return sparse.csr_array(self.to_dense())

    matrix = P

    def to_dense(self) -> Floats:
        fix = "`distribution(1, state)` gives one row."
        require_room(len(self), len(self), "The full matrix", fix)
        return np.array(self.transitions.dense())

    # Structure

    @cached_property
    def _classes(self) -> Classes:
        return Classes(self.transitions)

    @property
    def is_irreducible(self) -> bool:
        return len(self._classes.sizes) == 1

    @property
    def period(self) -> int:
        """With several recurrent classes, the least common multiple of their periods."""
        return math.lcm(*np.unique(self._classes.periods).tolist())

    @property
    def is_aperiodic(self) -> bool:
        return self.period == 1

    @property
    def is_ergodic(self) -> bool:
        """Whether it is irreducible and aperiodic."""
        return self.is_irreducible and self.is_aperiodic

    @property
    def why_not_ergodic(self) -> str:
        """Every reason, with the states at fault. It is empty for an ergodic chain."""
        return "; ".join(self._classes.faults(self._states))

    @cached_property
    def is_reversible(self) -> bool:
        """Whether every stationary law is in detailed balance."""
        return laws.is_reversible(self._classes)

    @property
    def communicating_classes(self) -> list[list[Any]]:
        return self._listed(range(len(self._classes.sizes)))

    @property
    def recurrent_classes(self) -> list[list[Any]]:
        return self._listed(self._classes.recurrent)

    @property
    def transient_states(self) -> list[Any]:
        return self.labelled(np.flatnonzero(~self._classes.is_recurrent)).tolist()

    @property
    def absorbing_states(self) -> list[Any]:
        return self.labelled(self._classes.absorbing).tolist()

    def _listed(self, classes: Iterable[Any]) -> list[list[Any]]:
        return [self.labelled(self._classes.members(label)).tolist() for label in classes]

    # The long run

    @cached_property
    def _masses(self) -> Floats:
        return laws.stationary_masses(self._classes)

    def stationary(self) -> Floats:
        """The law that a step leaves unchanged. It is an error if there are several."""
        if (count := len(self._classes.recurrent)) > 1:
            raise ModelError(
                f"The stationary law is not unique: the chain has {count:,} recurrent classes. "
                "`stationary_distributions()` gives that of each, and `teleport()` joins them."
            )
        return self._masses.copy()

    def stationary_distributions(self, *, as_sparse: bool = False) -> Matrix:
        """A row for each of `recurrent_classes`. Every stationary law is a mixture of these."""
        classes = self._classes
        if not as_sparse:
            require_room(len(classes.recurrent), len(self), "The laws", "Pass `as_sparse=True`.")
        table = tidy(sparse.coo_array((self._masses, (classes.of_state, np.arange(len(self))))))
        return table[classes.recurrent] if as_sparse else dense(table[classes.recurrent])

    def return_times(self) -> Floats:
        """The mean number of steps from each state back to it: infinite for a transient one."""
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / self._masses

    def hitting_times(self, target: Any = None) -> Floats:
        """The mean number of steps from each state to `target`, one state or any of several.

        It is 0 at a target, and infinite where the walk may never arrive. Without a target, entry
        (i, j) is the time from i to j.
        """
        if target is not None:
            return laws.hitting_times(self.transitions, self._states.positions(target))
        self._require_small("The hitting times of all pairs", "Name a `target`.")
        if self.is_irreducible:
            return laws.all_hitting_times(self.transitions.dense(), np.ones(len(self)))
        each = np.arange(len(self))[:, None]
        return np.column_stack([laws.hitting_times(self.transitions, one) for one in each])

    def hitting_probabilities(self, target: Any) -> Floats:
        """The chance, from each state, of ever being at `target`, one state or any of several."""
        return laws.hitting_probabilities(self.transitions, self._states.positions(target))

    def absorption_probabilities(self) -> Floats:
        """Entry (i, k) is the chance that a walk from state i ends in `recurrent_classes[k]`."""
        fix = "`hitting_probabilities(target)` gives one column."
        require_room(len(self), len(self._classes.recurrent), "The probabilities", fix)
        return laws.absorption(self._classes)

    def absorption_times(self) -> Floats:
        """The mean number of steps from each state to a recurrent class."""
        return laws.hitting_times(self.transitions, np.flatnonzero(self._classes.is_recurrent))

    # Step by step

    def distribution(self, steps: int, start: Any) -> Floats:
        """The law of the state `steps` after `start`."""
        law = self._states.law(start, "start")
        return mixing.after(self.transitions, law, whole_number(steps, "steps"))

    def distance(self, steps: int, start: Any = None) -> Floats:
        """The total variation from stationarity at steps 0 to `steps`: by default, at its worst."""
        steps = whole_number(steps, "steps")
        return mixing.distances(self.transitions, self._starts(start), self.stationary(), steps)

    def mixing_time(self, epsilon: float = 0.25, start: Any = None) -> int:
        """The first step at which `distance` is at most `epsilon`."""
        if not 0 < epsilon < 1:
            raise ModelError(f"`epsilon` must lie between 0 and 1, but is {epsilon!r}.")
        target = self.stationary()
        if not self.is_aperiodic:
            raise ModelError(
                f"A chain with period {self.period} never settles, so it has no mixing time. "
                "`lazy()` repairs that."
            )
        return mixing.mixing_time(self.transitions, self._starts(start), target, epsilon)

    def spectral_gap(self) -> float:
        """One minus the second largest modulus of an eigenvalue: 0 if the chain never settles."""
        if len(self._classes.recurrent) > 1 or not self.is_aperiodic:
            return 0.0
        return spectrum.gap(self._classes, self._masses)

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.transitions)

    def simulate(
        self, steps: int, start: Any = None, *, walks: int | None = None, seed: Any = None
    ) -> NDArray[Any]:
        """The `steps + 1` states of a walk, or a row of them for each of `walks`.

        Without `start`, each begins at a state chosen uniformly. `seed` is a whole number or a
        NumPy generator.
        """
        steps = whole_number(steps, "steps")
        count = 1 if walks is None else whole_number(walks, "walks", 1)
        try:
            random = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise ModelError(
                f"`seed` must be a whole number from 0, or a NumPy generator, but is {seed!r}."
            ) from None
        law = None if start is None else self._states.law(start, "start")
        paths = self.stepper.walks(random.choice(len(self), count, p=law), steps, random)
        return self.labelled(paths[0] if walks is None else paths)

    def _starts(self, start: Any) -> Floats:
        if start is not None:
            return self._states.law(start, "start")
        self._require_small("The worst of all starts", "Name a `start`.")
        return np.eye(len(self))

    def _require_small(self, what: str, fix: str, most: int = DENSE_STATES) -> None:
        if len(self) > most:
            raise ModelError(f"{what}: the limit is {most:,} states, not {len(self):,}. {fix}")

    # Repairs

    def lazy(self, stay: float = 0.5) -> "MarkovChain":
        """The chain that first stays put with probability `stay`: aperiodic, with the same laws."""
        if not 0 <= stay < 1:
            raise ModelError(f"`stay` must be at least 0 and under 1, but is {stay!r}.")
        mixed = self.transitions.mixed(np.full(len(self), 1.0 - stay), stay=stay)
        return self._made(mixed, self._states, self._dead_ends)

    def teleport(self, damping: float = 0.85, to: Any = None) -> "MarkovChain":
        """PageRank's chain: step as before with probability `damping`, and otherwise jump.

        Jumps land evenly, or by the weights `to`. A graph's nodes with no way out always jump.
        """
        if not 0 <= damping <= 1:
            raise ModelError(f"`damping` must lie between 0 and 1, but is {damping!r}.")
        keep = np.full(len(self), float(damping))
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

    plot_graph = plot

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
