"""A chain's matrix and states, and what follows from which moves are possible."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gibbsdsl.finite import laws
from gibbsdsl.finite.classes import Classes
from gibbsdsl.finite.states import States
from gibbsdsl.finite.transitions import Floats, Matrix, Transitions, require_room


class Structure:
    transitions: Transitions
    _states: States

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

    def to_dense(self) -> Floats:
        fix = "`distribution(1, state)` gives one row."
        require_room(len(self), len(self), "The full matrix", fix)
        return np.array(self.transitions.dense())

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
