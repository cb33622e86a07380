"""Spaces: how the values of each support are stored, and how a random walk moves among them.

Positive numbers and simplexes are stored as logs, and probabilities as logits, so that values
which would underflow are still remembered. Finite values are stored as small integer codes.
Methods act on any leading axes. `ends` are the bounds of a space that has them.
"""

from gibbsdsl.families.spaces.base import Space
from gibbsdsl.families.spaces.continuous import (
    Between,
    Continuous,
    HalfLine,
    PositiveDefinite,
    Simplex,
    Transformed,
)
from gibbsdsl.families.spaces.jumping import Counts, Finite, Integer, Jumping, Permutation, Sphere

__all__ = [
    "Between",
    "Continuous",
    "Counts",
    "Finite",
    "HalfLine",
    "Integer",
    "Jumping",
    "Permutation",
    "PositiveDefinite",
    "Simplex",
    "Space",
    "Sphere",
    "Transformed",
]
