"""Making the latent behind a variable, of which some cells may be known."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from gibbsdsl.errors import ModelError
from gibbsdsl.families import spaces
from gibbsdsl.ir.build import apply, convert, positions, read, shift_axes
from gibbsdsl.ir.nodes import Shape, Tensor, data, placeholder
from gibbsdsl.model.data import first_position
from gibbsdsl.tracing.definitions import Definition, choose_space
from gibbsdsl.tracing.functions import trace_own
from gibbsdsl.tracing.graph import Latent
from gibbsdsl.tracing.repeats import Repeats

_LARGEST_EVENT = 32


def make_latent(
    name: str, definition: Definition, shape: Shape, free: np.ndarray | None = None
) -> Latent:
    """The latent for a whole variable, or for its `free` cells."""
    space, ends, limits = choose_space(name, definition, shape)
    batch = shape[: len(shape) - len(space.event)]
    rank, cells = len(shape) - definition.event_rank, None
    if np.prod(shape[rank:]) > _LARGEST_EVENT:
        rank = len(batch)
    if free is not None:
        events = free.reshape(*batch, -1)
        if (split := events.any(-1) != events.all(-1)).any():
            raise ModelError(
                f"Only part of one event of {name!r} is known{first_position(split)}, and its "
                f"support ({definition.support_words}) ties the parts. Give all of it, or none."
            )
        cells = np.nonzero(events.all(-1)) if batch else None
    if cells is not None:
        batch, rank = cells[0].shape, 1
    leaf = placeholder(
        name,
        batch + space.stored_event,
        space.dtype,
        bounds=space.stored_bounds,
        log_simplex=isinstance(space, spaces.Simplex),
    )
    latent = Latent(name, space, leaf, batch, min(rank, len(batch)), cells=cells)
    latent.ends = tuple(at_cells(latent, end, 0) for end in ends)
    add_hints(latent, limits, definition.centre)
    return latent


def add_hints(
    latent: Latent, limits: tuple[Tensor | None, Tensor | None], centre: Tensor | None
) -> None:
    low, high, centre = (hint and at_cells(latent, hint, 0) for hint in (*limits, centre))
    latent.limits, latent.centre = (low, high), centre


def at_cells(latent: Latent, tensor: Tensor, core_rank: int) -> Tensor:
    """A tensor that broadcasts against the variable, at the latent's own events."""
    core = tensor.shape[len(tensor.shape) - core_rank :]
    if latent.cells is None:
        return Tensor(tensor.node, latent.batch + core)
    rows = [cells.reshape(cells.shape + (1,) * core_rank) for cells in latent.cells]
    return Tensor(read(tensor.node, [*rows, *positions(core)]), latent.batch + core)


def decoded(latent: Latent, repeats: Repeats | None = None) -> Tensor:
    stored = Tensor(latent.leaf, latent.leaf.shape)
    return trace_own(latent.space.decode, stored, *latent.ends, repeats=repeats)


def value_dtype(definition: Definition) -> Any:
    """The type in which known values of a variable join its latent ones."""
    values = getattr(definition.support, "values", None)
    if values is not None:
        return jnp.result_type(values)
    return jnp.result_type(int if definition.support.is_discrete else float)


def filled(known: np.ndarray) -> np.ndarray:
    """`known` with a present value in each missing cell, where it is never read."""
    missing = np.isnan(known)
    if not missing.any():
        return known
    return np.where(
        missing, known[~missing][0] if not missing.all() else known.dtype.type(1), known
    )


def merged(known: np.ndarray, latent: Latent, value: Tensor) -> Tensor:
    """The variable: `known`, with the latent's `value` in its missing cells."""
    if latent.cells is None:
        return value
    event = latent.space.event
    slots = np.zeros(known.shape[: known.ndim - len(event)], np.int32)
    slots[latent.cells] = np.arange(latent.size)
    free = read(value.node, [shift_axes(data(slots), len(event)), *positions(event)])
    rest = convert(data(filled(known), given=True), free.dtype)
    return Tensor(apply("where", data(np.isnan(known)), free, rest), known.shape)
