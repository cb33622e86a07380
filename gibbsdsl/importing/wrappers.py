"""Distributions for what NumPyro keeps outside its distributions: scales, and a scan's steps."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from gibbsdsl.errors import ModelError
from gibbsdsl.families.density import Unwrapped, log_terms, unwrap
from gibbsdsl.importing.tape import Kept
from gibbsdsl.ir.nodes import Shape


def _terms(base: Any, shape: Shape, value: Array) -> Array:
    """Whoever asks a wrapper for its density checks the structure of its support."""
    return log_terms(Unwrapped(base, jnp.asarray(True), shape), value, in_space=True)


def regrouped(distribution: Any, mask: Any, event_rank: int) -> Any:
    """`distribution` masked event by event, and then with events of this rank."""
    return distribution.mask(mask).to_event(event_rank - distribution.event_dim)


class Scaled(dist.Distribution):
    """A density raised to a power. As in NumPyro, new observations are drawn without it."""

    support = dist.constraints.dependent

    def __init__(self, unwrapped: Unwrapped, power: Array, observed: bool) -> None:
        self.inner, self.power, self.observed = unwrapped.base, power, observed
        self.support = unwrapped.support
        super().__init__(unwrapped.batch, self.inner.event_shape, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        return self.power * _terms(self.inner, self.shape(), value)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        if not self.observed:
            raise ModelError("a prior under numpyro.handlers.scale cannot be drawn from.")
        return self.inner.expand(self.batch_shape).sample(key, sample_shape)


def scaled(distribution: Any, scale: Any, observed: bool) -> Any:
    """`distribution` with its terms multiplied by `scale`, which has one value for each event."""
    unwrapped = unwrap(distribution)
    extra = distribution.event_dim - unwrapped.base.event_dim
    power = jnp.reshape(jnp.asarray(scale, float), jnp.shape(scale) + (1,) * extra)
    return regrouped(Scaled(unwrapped, power, observed), unwrapped.mask, distribution.event_dim)


class Steps(dist.Distribution):
    """One distribution for each step of a scan, from arrays whose first axis is the step.

    Mapping over steps needs no knowledge of how a family lines up its parameters.
    """

    support = dist.constraints.dependent

    def __init__(
        self, step: Kept, arrays: list[Array], support: Any, batch: Shape, event: Shape
    ) -> None:
        self.step, self.arrays, self.support = step, arrays, support
        super().__init__(batch, event, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        def one(arrays: list[Array], value: Array) -> Array:
            return _terms(self.step.filled(arrays), self.shape()[1:], value)

        return jax.vmap(one)(self.arrays, jnp.broadcast_to(value, self.shape()))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        def one(arrays: list[Array], key: Array) -> Array:
            return self.step.filled(arrays).expand(self.batch_shape[1:]).sample(key, sample_shape)

        keys = jax.random.split(key, self.batch_shape[0])
        return jax.vmap(one, out_axes=len(sample_shape))(self.arrays, keys)
