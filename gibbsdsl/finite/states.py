"""The labels of a chain's states, and the ways to name states and laws over them."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.finite.transitions import Floats, Integers


def plain(labels: Any) -> list[Any]:
    """Labels as Python values, with rows as tuples. A count stands for the labels from 0."""
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(values, int):
        return list(range(values))
    if not isinstance(values, Iterable):
        raise ModelError(f"Expected a list of states, or their count, but got {labels!r}.")
    return [tuple(label) if isinstance(label, list) else label for label in values]


class States:
    """Positions from 0, and their labels. Without labels, a position is its own."""

    def __init__(self, size: int, labels: Iterable[Any] | int | None = None) -> None:
        self.size = size
        self.numbered = labels is None
        if labels is not None:
            self.labels = plain(labels)
            if len(self.labels) != size:
                raise ModelError(f"There are {size} states, but {len(self.labels)} labels.")
            if all(isinstance(x, Hashable) for x in self.labels) and len(self._positions) < size:
                twice = next(x for i, x in enumerate(self.labels) if self._positions[x] != i)
                raise ModelError(f"Each state needs a label of its own, but {twice!r} is repeated.")

    @cached_property
    def labels(self) -> list[Any]:
        return list(range(self.size))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self.labels)}

    @cached_property
    def array(self) -> NDArray[Any]:
        kinds = set(map(type, self.labels))
        if len(kinds) == 1 and kinds <= {bool, int, float, str}:
            return np.array(self.labels)
        return np.fromiter(self.labels, object, self.size)

    def named(self, positions: Integers) -> NDArray[Any]:
        return positions if self.numbered else self.array[positions]

    def find(self, label: Any) -> int | None:
        if getattr(label, "ndim", None) == 0:
            label = label.item()
        if self.numbered and isinstance(label, int):
            return int(label) if 0 <= label < self.size else None
        try:
            return self._positions.get(label)
        except TypeError:
            return self.labels.index(label) if _listed(label, self.labels) else None

    def position(self, label: Any) -> int:
        found = self.find(label)
        if found is None:
            hint = suggestion(label, self.labels[:1000]) if isinstance(label, str) else ""
            known = self.listing(np.arange(self.size))
            raise ModelError(f"{label!r} is not a state. The states are {known}.{hint}")
        return found

    def positions(self, chosen: Any) -> Integers:
        """Where one state is, or each of several, or those that a mask over all of them picks."""
        listed = plain(chosen) if self._several(chosen) else [chosen]
        if len(listed) == self.size and _flags(listed) and not _flags(self.labels):
            found = np.flatnonzero(listed)
        else:
            found = np.array([self.position(label) for label in listed])
        if not found.size:
            raise ModelError("Name at least one state.")
        return found

    def values(self, given: Any, name: str, default: float | None = None) -> Floats:
        """A number for each state, from a mapping, a series, a function or an array."""
        if callable(given):
            given = [given(label) for label in self.labels]
        elif hasattr(given, "items"):
            by_position = {self.position(label): value for label, value in given.items()}
            given = [by_position.get(i, default) for i in range(self.size)]
            if None in given:
                raise ModelError(f"`{name}` has nothing for {self.labels[given.index(None)]!r}.")
        try:
            values = np.asarray(given, float)
        except (TypeError, ValueError) as error:
            raise ModelError(f"`{name}` must give a number for each state: {error}.") from None
        if values.shape != (self.size,):
            raise ModelError(
                f"`{name}` must give a number for each of the {self.size} states, but has shape "
                f"{values.shape}."
            )
        return values

    def law(self, given: Any, name: str, weights: bool = False) -> Floats:
        """A distribution, from one state or from probabilities (any `weights`, if allowed)."""
        if not self._several(given):
            return (np.arange(self.size) == self.position(given)).astype(float)
        law = self.values(given, name, default=0.0)
        total = law.sum()
        if not (law.min() >= 0 and (0 < total < np.inf if weights else abs(total - 1) < 1e-6)):
            raise ModelError(
                f"`{name}` must be a state, or probabilities that sum to 1. These sum to "
                f"{total:g}, and the least is {law.min():g}."
            )
        return law / total

    def listing(self, positions: Integers, most: int = 6) -> str:
        shown = [repr(int(i) if self.numbered else self.labels[i]) for i in positions[:most]]
        more = f" and {len(positions) - most:,} more" if len(positions) > most else ""
        return ", ".join(shown) + more

    def _several(self, given: Any) -> bool:
        collection = isinstance(given, Iterable | Mapping) and not isinstance(given, str)
        return collection and getattr(given, "ndim", 1) > 0 and self.find(given) is None


def _flags(labels: list[Any]) -> bool:
    return all(isinstance(label, bool | np.bool_) for label in labels)


def _listed(label: Any, labels: list[Any]) -> bool:
    """Whether a dict is among labels that are dicts, which cannot be hashed."""
    return isinstance(label, dict) and isinstance(labels[0], dict) and label in labels
