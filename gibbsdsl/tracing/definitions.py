"""What a variable's function says of it: its shape, its support, and the space to store it in."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import biject_to, constraints

from gibbsdsl.errors import ModelError
from gibbsdsl.families import spaces, supports
from gibbsdsl.families.density import Unwrapped, requirements, unwrap
from gibbsdsl.families.table import family_of
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import is_literal
from gibbsdsl.ir.nodes import Data, Shape, Tensor
from gibbsdsl.model.data import first_position
from gibbsdsl.model.domains import Constrained
from gibbsdsl.tracing.functions import Traced

Ends = tuple[Tensor | None, Tensor | None]


@dataclass(frozen=True)
class Definition:
    shape: Shape
    event_rank: int
    support: Any
    """The innermost constraint. Its own bounds are stale tracers: use `ends`."""
    support_words: str
    form: str
    has_atom: bool
    ends: Ends = (None, None)
    centre: Tensor | None = None


def as_distribution(result: Any) -> Unwrapped:
    """What a variable's function returned. A domain is a flat distribution on its support."""
    if isinstance(result, Constrained):
        support = supports.innermost(result.support)
        split = len(result.shape) - support.event_dim
        result = dist.ImproperUniform(support, result.shape[:split], result.shape[split:])
    if not isinstance(result, dist.Distribution):
        arrived = "an array" if isinstance(result, Array | np.ndarray) else repr(result)
        raise ModelError(
            f"expected a NumPyro distribution or a domain such as gd.Real(), but got {arrived}. "
            "Declare a value with @model.deterministic, and terms with @model.logdensity."
        )
    return unwrap(result)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class _Facts:
    """What a trace learns besides arrays."""

    definition: Definition
    needs: list[str]


def define(traced: Traced) -> Definition:
    facts, ends, centre, holding = traced(_described)
    for words, (node, _) in zip(facts.needs, holding, strict=True):
        if isinstance(node, Data) and not node.value.all():
            raise ModelError(
                f"In {traced.origin}, {words}; it is not{first_position(~node.value)}."
            )
    return replace(facts.definition, ends=ends, centre=centre)


def _described(result: Any) -> Any:
    unwrapped = as_distribution(result)
    base, support = unwrapped.base, supports.innermost(unwrapped.support)
    needs = requirements(base)
    form = type(base).__name__ + ("" if family_of(base) else " (NumPyro's log_prob)")
    definition = Definition(
        unwrapped.shape,
        len(base.event_shape),
        support,
        supports.describe(support),
        "domain" if isinstance(result, Constrained) else form,
        not support.is_discrete and _has_atom(base),
    )
    centre = _mean(base) if support.is_discrete and supports.limits(support)[1] is None else None
    if (
        support is constraints.real
        and hasattr(base, "loc")
        and jnp.ndim(base.loc) <= len(base.shape())
    ):
        centre = base.loc
    holding = [need.holds | ~unwrapped.mask for need in needs]
    return _Facts(definition, [n.words for n in needs]), supports.limits(support), centre, holding


def _has_atom(law: Any) -> bool:
    """Whether a law whose support is continuous still gives some point a probability of its own."""
    if isinstance(law, dist.MixtureGeneral | dist.MixtureSameFamily):
        parts = getattr(law, "component_distributions", None) or [law.component_distribution]
        bases = (unwrap(part).base for part in parts)
        return any(
            isinstance(b, dist.Delta) or b.support.is_discrete or _has_atom(b) for b in bases
        )
    return any(kind.__name__ == "HurdleProbs" for kind in type(law).__mro__)


def _mean(distribution: Any) -> Any:
    try:
        return None if distribution.event_shape else distribution.mean
    except (NotImplementedError, AttributeError):
        return None


def choose_space(
    name: str, definition: Definition, shape: Shape
) -> tuple[spaces.Space, tuple[Tensor, ...], Ends]:
    """The space of a latent, the ends that it decodes with, and the limits left to guards."""
    support, (low, high) = definition.support, definition.ends
    event = shape[len(shape) - support.event_dim :]
    if definition.has_atom:
        raise ModelError(
            f"{name!r} is not known, and its distribution gives single points a probability beside "
            "a density, which cannot be sampled as one number. Write it as the product of a "
            "Bernoulli variable and a continuous one."
        )
    if isinstance(support, supports.OneOf):
        return spaces.Finite(_as_range(support.values)), (), (None, None)
    if not support.event_dim:
        if support is constraints.complex or constraints.is_dependent(support):
            raise ModelError(f"{name!r} has the support {support}, which cannot be sampled.")
        return (_integers if support.is_discrete else _reals)(name, low, high)
    if isinstance(support, constraints.multinomial):
        if high is None or not isinstance(high.node, Data):
            raise ModelError(f"The total count of the latent multinomial {name!r} must be known.")
        return spaces.Counts(int(high.node.value.max()), event=event), (high,), (None, None)
    return _events(name, support, event), (), (None, None)


def _events(name: str, support: Any, event: Shape) -> spaces.Space:
    if isinstance(support, supports.Permutations):
        return spaces.Permutation(event=event)
    if support is constraints.simplex:
        return spaces.Simplex(event=event)
    if support is constraints.positive_definite:
        return spaces.PositiveDefinite(event=event)
    if support is constraints.sphere:
        return spaces.Sphere(event=event)
    moves = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(support))
    try:
        transform = None if moves else biject_to(support)
    except NotImplementedError:
        transform = None
    if transform is None:
        raise ModelError(
            f"{name!r} has the support {type(support).__name__}, for which there is no fixed "
            "transform from the reals. Declare unconstrained variables and derive it from them."
        )
    return spaces.Transformed(transform, support, repr(support), event=event)


def _as_range(values: np.ndarray) -> range | tuple[float, ...]:
    steps = np.diff(values) if values.dtype.kind in "iu" else np.array([0, 1])
    if len(set(steps.tolist())) <= 1:
        return range(int(values[0]), int(values[-1]) + 1, int(steps[0]) if len(steps) else 1)
    return tuple(values.tolist())


def _integers(
    name: str, low: Tensor | None, high: Tensor | None
) -> tuple[spaces.Space, tuple[Tensor, ...], Ends]:
    least = np.ceil(np.fmax(bounds(low.node)[0], -np.inf)) if low else -math.inf
    most = np.floor(np.fmin(bounds(high.node)[1], np.inf)) if high else math.inf
    if least > most:
        raise ModelError(f"{name!r} has no value: its ends are {least:g} and {most:g}.")
    varies = any(end and (end.node.size > 1 or end.node.inputs) for end in (low, high))
    limits = (low, high) if varies else (None, None)
    if most - least < 2**30:
        return spaces.Finite(range(int(least), int(most) + 1)), (), limits
    return spaces.Integer(float(least), float(most)), (), limits


def _reals(
    name: str, low: Tensor | None, high: Tensor | None
) -> tuple[spaces.Space, tuple[Tensor, ...], Ends]:
    known = [end.node.value if end and isinstance(end.node, Data) else None for end in (low, high)]
    if known[0] is not None and known[1] is not None and (empty := known[0] >= known[1]).any():
        raise ModelError(
            f"{name!r} has no value{first_position(empty)}: its lower end must be below its upper."
        )
    # Measuring from an end that lies far beyond zero would round away the values near zero.
    far = max(1e-11 / jnp.finfo(jnp.result_type(float)).eps, 100)
    has_low = known[0] is not None and bool(((known[0] >= -far) & np.isfinite(known[0])).all())
    has_high = known[1] is not None and bool(((known[1] <= far) & np.isfinite(known[1])).all())
    all_built_in = has_low == (low is not None) and has_high == (high is not None)
    limits = (None, None) if all_built_in else (low, high)
    if has_low and has_high and low and high:
        unit = is_literal(low.node, 0) and is_literal(high.node, 1)
        return spaces.Between(), () if unit else (low, high), limits
    end = low if has_low else high if has_high else None
    if end is None:
        return spaces.Continuous(), (), limits
    return spaces.HalfLine(1 if has_low else -1), () if is_literal(end.node, 0) else (end,), limits
