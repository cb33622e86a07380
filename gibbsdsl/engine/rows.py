"""Many chains' values, kept as arrays with a leading axis, so that no loop visits each chain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gibbsdsl.engine.inits import Given


class Rows(Sequence[Given]):
    def __init__(self, arrays: Given) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, rows: Any) -> Any:
        return {name: array[rows] for name, array in self.arrays.items()}


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def padded(first: int, width: int, count: int) -> np.ndarray:
    """The `width` numbers from `first`, where copies of the last of `count` fill up the end."""
    return np.minimum(np.arange(first, first + width), count - 1)
