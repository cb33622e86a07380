"""The processes of a `jax.distributed` job, which make the same calls in the same order."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Hosts:
    """By default there is one, and nothing is sent."""

    count: int = 1
    index: int = 0

    def exchange[T](self, own: T) -> list[T]:
        """Every host's value, in order."""
        if self.count == 1:
            return [own]
        from jax.experimental.multihost_utils import process_allgather

        message = np.frombuffer(pickle.dumps(own), np.uint8)
        lengths = process_allgather(np.array(len(message), np.uint32))
        # Each length compiles anew, so there are few.
        padded = np.zeros(max(1 << int(lengths.max()).bit_length(), 1024), np.uint8)
        padded[: len(message)] = message
        rows = process_allgather(padded)
        return [pickle.loads(row[:n].tobytes()) for row, n in zip(rows, lengths, strict=True)]

    def by_first[T](self, action: Callable[[], T]) -> T:
        """Only the first host acts. All get its result, or its exception."""
        if self.count == 1:
            return action()
        outcome: Any = None
        try:
            outcome = action() if self.index == 0 else None
        except Exception as error:
            outcome = error
        outcome = self.exchange(outcome)[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
