"""Domains: where a variable lives, when its density comes from `logdensity` terms alone."""

from __future__ import annotations

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from gibbsdsl.errors import ModelError
from gibbsdsl.families.supports import Integers, OneOf, Permutations, limits


class Constrained:
    """The arrays of this `shape` that satisfy a NumPyro constraint."""

    def __init__(self, constraint: constraints.Constraint, shape: Any = ()) -> None:
        kind = f"gd.{type(self).__name__}"
        if not isinstance(constraint, constraints.Constraint):
            raise ModelError(f"{kind} needs a NumPyro constraint, but got {constraint!r}.")
        self.support = constraint
        lengths = shape if isinstance(shape, tuple | list) or jnp.ndim(shape) else [shape]
        self.shape = tuple(map(operator.index, lengths))
        if any(n < 0 for n in self.shape) or len(self.shape) < constraint.event_dim:
            raise ModelError(
                f"{kind} needs a shape of at least {constraint.event_dim} lengths, none "
                f"negative, but got {shape!r}."
            )
        if not constraint.event_dim:
            ends = (jnp.shape(end) for end in limits(constraint) if end is not None)
            self.shape = jnp.broadcast_shapes(self.shape, *ends)


class Real(Constrained):
    """Real numbers."""

    def __init__(self, shape: Any = ()) -> None:
        super().__init__(constraints.real, shape)


class Positive(Constrained):
    """Positive numbers."""

    def __init__(self, shape: Any = ()) -> None:
        super().__init__(constraints.positive, shape)


class Interval(Constrained):
    """Numbers between `low` and `high`, which may be arrays or depend on other variables."""

    def __init__(self, low: Any, high: Any, shape: Any = ()) -> None:
        low, high = (-np.inf if low is None else low), (np.inf if high is None else high)
        super().__init__(constraints.interval(_end(low), _end(high)), shape)


def _end(value: Any) -> Any:
    """Plain numbers stay in NumPy: outside a run, JAX would round them to float32."""
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    return np.asarray(value, np.float64)


class Simplex(Constrained):
    """Probability vectors along the last axis."""

    def __init__(self, shape: Any = ()) -> None:
        super().__init__(constraints.simplex, shape)


class Ordered(Constrained):
    """Real vectors that increase along the last axis."""

    def __init__(self, shape: Any = ()) -> None:
        super().__init__(constraints.ordered_vector, shape)


class Finite(Constrained):
    """One of the numbers `values`; or, given a count, one of 0, ..., count - 1."""

    def __init__(self, values: Any, shape: Any = ()) -> None:
        array = np.asarray(values)
        if array.ndim == 0 and array.dtype.kind in "iu" and array > 0:
            super().__init__(Integers(0, int(array) - 1), shape)
            return
        numeric = array.ndim == 1 and array.size and array.dtype.kind in "biuf"
        if not numeric or not np.isfinite(array).all() or len(np.unique(array)) < len(array):
            raise ModelError(
                "gd.Finite needs a positive count, or a list of distinct, finite numbers, but "
                f"got {values!r}. For labels, give their count and name them in `coords`."
            )
        super().__init__(OneOf(np.sort(array)), shape)


class Integer(Constrained):
    """Integers from `low` to `high` inclusive. Either end may be `None`."""

    def __init__(self, low: Any = None, high: Any = None, shape: Any = ()) -> None:
        super().__init__(Integers(low, high), shape)


class Permutation(Constrained):
    """The orderings of 0, ..., `n` - 1."""

    def __init__(self, n: int) -> None:
        super().__init__(Permutations(), n)
