"""The log-likelihood of each observation."""

from __future__ import annotations

import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.errors import ModelError
from gibbsdsl.families.density import log_terms
from gibbsdsl.ir.build import apply, read, shift_axes, total
from gibbsdsl.ir.nodes import Data, Tensor, data
from gibbsdsl.prediction.forward import Forward, missing_by_event
from gibbsdsl.tracing.definitions import as_distribution
from gibbsdsl.tracing.densities import check_shape, check_support
from gibbsdsl.tracing.latents import filled
from gibbsdsl.tracing.namespace import as_argument


def _terms(result: Any, value: Array) -> tuple[Array, Array, Array]:
    """With the mask, and an array that has the shape of an event."""
    unwrapped, event = as_distribution(result), jnp.zeros(getattr(result, "event_shape", ()))
    return log_terms(unwrapped, value, True), unwrapped.mask, event


def pointwise(forward: Forward, name: str) -> Tensor:
    """One term for each event of an observed variable; in a flat list if some are not observed."""
    declaration, known = forward.model[name], forward.namespace.known.get(name)
    if known is None:
        raise ModelError(f"The data has no {name!r}, whose log-likelihood was asked for. Pass it.")
    traced, definition = forward.traced(declaration), forward.definition(declaration)
    check_shape(declaration, definition.shape, known.shape)
    check_support(traced, definition, known)
    terms, mask, event = traced(_terms, as_argument(filled(known)))
    missing, split = missing_by_event(known, definition.event_rank)
    if split.any():
        warnings.warn(
            f"{split.sum()} events of {name!r} are partly missing, and are left out of the "
            "log-likelihood: their terms would count imputed cells as observations.",
            stacklevel=3,
        )
    counted = np.asarray(~missing & (mask.node.value if isinstance(mask.node, Data) else True))
    # `to_event` joins terms into one observation.
    joined = tuple(range(min(definition.event_rank - len(event.shape), 0), 0))
    node = apply("where", data(counted), terms.node, 0)
    node = shift_axes(total(node, terms.shape, joined), -len(joined))
    counted = np.asarray(counted.any(joined))
    if counted.all():
        forward.graph.dims[name] = declaration.dims[: counted.ndim]
        return Tensor(node, counted.shape)
    cell, places = f"{name}_observed_cell", np.nonzero(np.atleast_1d(counted))
    forward.graph.dims[name] = (cell,)
    forward.label_cells(declaration, cell, counted)
    return Tensor(read(node, places), places[0].shape)
