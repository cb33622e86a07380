"""The log-density terms of what a function returns, and the checks of known values against it."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.errors import ModelError
from gibbsdsl.families.density import log_terms, supported
from gibbsdsl.ir.nodes import Data, Shape
from gibbsdsl.model.data import first_position
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.tracing.definitions import Definition, as_distribution
from gibbsdsl.tracing.functions import Traced
from gibbsdsl.tracing.latents import filled
from gibbsdsl.tracing.namespace import as_argument


def distribution_terms(missing: np.ndarray | None, in_bounds: bool, result: Any, x: Array) -> Array:
    unwrapped = as_distribution(result)
    if missing is not None:
        # A missing event that is also masked would otherwise have no distribution at all.
        unwrapped = unwrapped._replace(mask=unwrapped.mask | missing)
    return log_terms(unwrapped, x, True, in_bounds)


def written_terms(result: Any) -> list[Array]:
    """Those of a `logdensity`."""
    parts = result if isinstance(result, tuple | list) else [result]
    for part in parts:
        if hasattr(part, "log_prob"):
            raise ModelError(
                "expected terms, but got a distribution. Use gd.logp(distribution, value)."
            )
        if part is None or jnp.asarray(part).dtype.kind in "bc":
            arrived = "None" if part is None else f"{jnp.asarray(part).dtype} values"
            raise ModelError(
                f"expected log-density terms, but got {arrived}. To forbid states, return "
                "jnp.where(allowed, 0.0, -jnp.inf)."
            )
    return [jnp.asarray(part).astype(float) for part in parts]


def _allowed(result: Any, values: Array) -> Array:
    unwrapped = as_distribution(result)
    return supported(unwrapped, values) | ~unwrapped.mask


def check_support(traced: Traced, definition: Definition, known: np.ndarray) -> None:
    node, _ = traced(_allowed, as_argument(filled(known)))
    batch = known.shape[: known.ndim - definition.event_rank]
    if isinstance(node, Data) and known.size:
        missing, infinite = (
            test(known).reshape(*batch, -1).any(-1) for test in (np.isnan, np.isinf)
        )
        outside = (~node.value | (infinite & ("Censored" not in definition.form))) & ~missing
        if outside.any():
            what = "data" if traced.origin.kind == "observed" else "fixed value of"
            raise ModelError(
                f"The {what} {traced.origin.name!r} holds {known[outside][0]}"
                f"{first_position(outside)}, outside its support ({definition.form}: "
                f"{definition.support_words}). Correct the value, or the distribution."
            )


def check_shape(declaration: Declaration, described: Shape, actual: Shape) -> None:
    pairs = zip(reversed(described), reversed(actual), strict=False)
    if len(described) > len(actual) or any(n not in (1, own) for n, own in pairs):
        raise ModelError(
            f"The distribution of {declaration.name!r} has the shape {described}, but its data has "
            f"{actual}. Each value needs one distribution: reshape the data or the parameters."
        )
