"""Checks of the plain numbers that calls take."""

import math
from typing import Any

from gibbsdsl.errors import ModelError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """Steps may be written as 1e6."""
    try:
        if value == int(value) >= least:
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError(f"`{name}` must be a whole number, at least {least}, but is {value!r}.")


def between(value: Any, name: str, high: float = 1, ends: tuple[float, ...] = ()) -> float:
    """A number strictly between 0 and `high`, or one of `ends`."""
    try:
        if 0 < value < high or value in ends:
            return float(value)
    except (TypeError, ValueError):
        pass
    span = f"between 0 and {high}" if high < math.inf else "above 0"
    others = "".join(f", or {end}" for end in ends)
    raise ModelError(f"`{name}` must be a number {span}{others}, but is {value!r}.")
