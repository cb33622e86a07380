"""Any NumPyro distribution as log-density terms, with its support kept apart as a guard."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.nn import logsumexp
from numpyro.distributions import constraints

from gibbsdsl.errors import ModelError
from gibbsdsl.families.supports import Integers, OneOf, contains, describe, innermost, limits
from gibbsdsl.families.table import family_of, log_probabilities, unguarded
from gibbsdsl.ir.nodes import Shape


class Unwrapped(NamedTuple):
    """A distribution without the wrappers that expand, regroup or mask it."""

    base: Any
    mask: Any
    shape: Shape

    @property
    def batch(self) -> Shape:
        return self.shape[: len(self.shape) - len(self.base.event_shape)]

    @property
    def support(self) -> Any:
        if _is_mixture(self.base):
            return _mixed_support(self.base)
        family = family_of(self.base)
        return self.base.support if family is None or family.support is None else family.support


def _is_mixture(distribution: Any) -> bool:
    return (
        type(distribution) in (dist.MixtureSameFamily, dist.MixtureGeneral)
        and not distribution.event_shape
    )


def _components(mixture: Any) -> list[Any]:
    general = isinstance(mixture, dist.MixtureGeneral)
    return list(mixture.component_distributions) if general else [mixture.component_distribution]


def _mixed_support(mixture: Any) -> Any:
    """NumPyro gives the first component's support. Where they differ, each guards its own."""
    first, *others = (unwrap(component).support for component in _components(mixture))
    if all(end is None or isinstance(end, int | float) for end in limits(first)) and all(
        other is first for other in others
    ):
        return first
    return Integers(None, None) if first.is_discrete else constraints.real


def _mixed(mixture: Any, value: Array) -> Array:
    parts = [
        log_terms(
            unwrap(c), value if isinstance(mixture, dist.MixtureGeneral) else value[..., None]
        )
        for c in _components(mixture)
    ]
    terms = (
        jnp.stack(jnp.broadcast_arrays(*parts), -1)
        if isinstance(mixture, dist.MixtureGeneral)
        else parts[0]
    )
    return logsumexp(terms + log_probabilities(mixture.mixing_distribution), -1)


def unwrap(distribution: Any) -> Unwrapped:
    shape, mask = tuple(distribution.shape()), jnp.asarray(True)
    while isinstance(
        distribution, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution
    ):
        if isinstance(distribution, dist.MaskedDistribution):
            mask = mask & distribution._mask
        if isinstance(distribution, dist.Independent):
            mask = mask.reshape(mask.shape + (1,) * distribution.reinterpreted_batch_ndims)
        distribution = distribution.base_dist
    return Unwrapped(distribution, mask, shape)


def _every(holds: Array, axes: int) -> Array:
    return holds.all(tuple(range(-min(axes, holds.ndim), 0)))


def supported(unwrapped: Unwrapped, value: Array) -> Array:
    """Whether each event of `value` is in the support."""
    support = innermost(unwrapped.support)
    if isinstance(unwrapped.base, dist.IntervalCensoredDistribution):
        return jnp.asarray(True)  # Its open ends are placeholders.
    return _every(contains(support, value), len(unwrapped.base.event_shape) - support.event_dim)


class Requirement(NamedTuple):
    """What one parameter of a distribution must satisfy."""

    words: str
    holds: Array
    cheap: bool
    """Whether it is worth testing in every evaluation. The others give NaN when they fail."""


def _may_lack_preimage(distribution: Any) -> bool:
    """NumPyro's support for a transformed law is the last codomain, which can be far too wide."""
    base = unwrap(distribution.base_dist)
    wide = (constraints.real, innermost(distribution.transforms[0].domain))
    return not base.base._validate_args and all(innermost(base.support) is not s for s in wide)


def _has_preimage(distribution: Any, value: Array) -> Array:
    preimage = dist.transforms.ComposeTransform(distribution.transforms).inv(value)
    inside = supported(unwrap(distribution.base_dist), preimage)
    return _every(
        inside, len(distribution.event_shape) - len(unwrap(distribution.base_dist).base.event_shape)
    )


def requirements(distribution: Any) -> list[Requirement]:
    found = []
    for name, value in distribution.get_args().items():
        constraint = distribution.arg_constraints[name]
        if constraints.is_dependent(constraint) or value is None or not hasattr(value, "__float__"):
            continue
        inner = innermost(constraint)
        holds = _every(contains(inner, value), constraint.event_dim - inner.event_dim)
        # A few constraints have fewer event axes than their parameter, as MatrixNormal's mean does.
        if distribution.event_shape and holds.ndim > len(distribution.batch_shape):
            holds = _every(holds, holds.ndim - len(distribution.batch_shape))
        words = f"the {name} of {type(distribution).__name__} must be: {describe(inner)}"
        found.append(Requirement(words, holds, not inner.event_dim or inner is constraints.simplex))
    base = getattr(distribution, "base_dist", None)
    if isinstance(base, dist.Distribution) and base.batch_shape == distribution.batch_shape:
        found += requirements(base)
    return found


def log_terms(
    unwrapped: Unwrapped, value: Any, in_space: bool = False, in_bounds: bool = False
) -> Array:
    """One term for each event, which is -inf outside the support or for invalid parameters.

    `in_space` says that `value` has the structure of its support (it sums to one, say), and
    `in_bounds` that it also lies between the support's ends.
    """
    base, value = unwrapped.base, jnp.asarray(value)
    if value.dtype == bool or not base.support.is_discrete:
        value = value.astype(int if base.support.is_discrete else float)
    support = innermost(unwrapped.support)
    structured = support.event_dim > 0 or isinstance(support, OneOf)
    allowed = (
        jnp.asarray(True) if in_space and (structured or in_bounds) else supported(unwrapped, value)
    )
    if type(base) is dist.TransformedDistribution and _may_lack_preimage(base):
        allowed &= _has_preimage(base, value)
    for requirement in requirements(base):
        if requirement.cheap:
            allowed &= requirement.holds
    terms = jnp.where(allowed, (_mixed if _is_mixture(base) else unguarded)(base, value), -jnp.inf)
    batch = jnp.broadcast_shapes(unwrapped.batch, value.shape[: value.ndim - len(base.event_shape)])
    return jnp.broadcast_to(jnp.where(unwrapped.mask, terms, 0), batch)


def logp(distribution: Any, value: Any) -> Array:
    """The log-density of `value`, in a form that the compiler can read.

    It has the shape of `distribution.log_prob(value)`. Unlike that, it is -inf outside the
    support and is never clipped in the tails.

    >>> import numpyro.distributions as dist
    >>> float(logp(dist.Bernoulli(0.0), 1))
    -inf
    """
    if not isinstance(distribution, dist.Distribution):
        raise ModelError(f"gd.logp needs a NumPyro distribution first, but got {distribution!r}.")
    unwrapped = unwrap(distribution)
    shapes = sorted((unwrapped.shape, jnp.shape(value)), key=len)
    if len(shapes[0]) == 1 and shapes[0] != (1,) and shapes[1] == (*shapes[0], 1):
        raise ModelError(
            f"gd.logp would broadcast a distribution of shape {unwrapped.shape} against a value "
            f"of shape {jnp.shape(value)}, scoring every pair. Give both the same shape."
        )
    regrouped = len(distribution.event_shape) - len(unwrapped.base.event_shape)
    return log_terms(unwrapped, value).sum(tuple(range(-regrouped, 0)))
