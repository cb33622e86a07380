"""The numbers that say how a chain behaves, in the long run and step by step."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gibbsdsl.errors import ModelError
from gibbsdsl.finite import laws, mixing, spectrum
from gibbsdsl.finite.arguments import between, whole_number
from gibbsdsl.finite.structure import Structure
from gibbsdsl.finite.transitions import DENSE_STATES, Floats, Matrix, dense, require_room, tidy
from gibbsdsl.finite.walks import Stepper


class Behaviour(Structure):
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
        epsilon, target = between(epsilon, "epsilon"), self.stationary()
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
