"""Supports, as NumPyro constraints: those that NumPyro lacks, and questions about any."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

_STRICT = (constraints.greater_than, constraints.less_than, constraints.open_interval)
_CLOSED = (constraints.greater_than_eq, constraints.less_than_eq)


class _Own(Constraint):
    """A discrete support. It never crosses a JAX transformation, so it need not flatten."""

    is_discrete = True

    def tree_flatten(self) -> Any:
        raise NotImplementedError


class OneOf(_Own):
    """A finite set of numbers, held in increasing order."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __call__(self, x: Array) -> Array:
        return jnp.isin(x, self.values)

    def __repr__(self) -> str:
        return f"one of {np.array2string(self.values, separator=', ', threshold=8)}"


class Integers(_Own):
    """The integers between two inclusive ends, either of which may be `None`."""

    def __init__(self, low: Any, high: Any) -> None:
        self.lower_bound, self.upper_bound = low, high


class Permutations(_Own):
    """The orderings of 0, ..., n - 1."""

    event_dim = 1

    def __call__(self, x: Array) -> Array:
        return (jnp.sort(x, axis=-1) == jnp.arange(x.shape[-1])).all(-1)


def innermost(support: Constraint) -> Constraint:
    """`support` without the wrappers that only regroup its axes."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def limits(support: Constraint) -> tuple[Any, Any]:
    """The ends of a support, each `None` where there is none."""
    if support is constraints.boolean:
        return 0, 1
    return getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)


def describe(support: Constraint) -> str:
    support = innermost(support)
    if isinstance(support, OneOf):
        return repr(support)
    if support.event_dim:
        return type(support).__name__.strip("_")
    words = "integers" if support.is_discrete else "real numbers"
    above = "above" if _is_strict(support) else "from"
    for word, end in zip((above, "up to"), limits(support), strict=True):
        if end is not None:
            words += f" {word} {end:g}" if isinstance(end, int | float) else f" {word} its bound"
    return words


def _is_strict(support: Constraint) -> bool:
    return isinstance(support, _STRICT) and not isinstance(support, _CLOSED)


def contains(support: Constraint, value: Any) -> Array:
    """Whether each innermost event of `value` lies in `support`, as comparisons that can fold."""
    support, value = innermost(support), jnp.asarray(value)
    if support.event_dim or isinstance(support, OneOf):
        return jnp.asarray(support(value))
    inside = jnp.asarray(True)
    low, high = limits(support)
    if low is not None:
        inside &= value > low if _is_strict(support) else value >= low
    if high is not None:
        inside &= value < high if _is_strict(support) else value <= high
    if support.is_discrete and jnp.issubdtype(value.dtype, jnp.floating):
        inside &= value == jnp.floor(value)
    return jnp.broadcast_to(inside, jnp.broadcast_shapes(inside.shape, value.shape))
