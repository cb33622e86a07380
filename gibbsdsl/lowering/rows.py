"""Rows: the positions of a term that read the sites of a stage, each listed once, by site."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.references import Reference
from gibbsdsl.ir.nodes import Shape, varying_axes
from gibbsdsl.ir.tables import along, compress, flatten, grid, nearest, take
from gibbsdsl.lowering.stages import Stage

_WIDE = 16
_SCATTER_COST = 3
"""What adding one chunk's sum into its site costs, in rows."""


@dataclass(frozen=True, eq=False)
class Rows:
    shape: Shape
    positions: Sequence[np.ndarray]
    """For each axis of the term, where each row lies along it."""
    sites: Sequence[np.ndarray]
    slots: Sequence[np.ndarray]
    """The one site of the stage that each row reads: its place in the block, and in the stage."""
    real: np.ndarray


def stage_rows(stage: Stage, trailing: Shape) -> Rows:
    """One row for each site and each position in the further axes `trailing`."""

    def spread(table: np.ndarray) -> np.ndarray:
        return table.reshape(table.shape[:-1] + (1,) * len(trailing) + table.shape[-1:])

    sites = [spread(table) for table in stage.sites]
    rest = [table[..., None] for table in grid(trailing)]
    return Rows(
        stage.shape + trailing,
        sites + rest,
        sites,
        [spread(t) for t in _slots(stage)],
        np.array(True),
    )


def _slots(stage: Stage) -> list[np.ndarray]:
    return [table[..., None] for table in grid(stage.shape)]


def term_rows(term: Term, stage: Stage) -> Iterator[Rows]:
    inverses = [_inverses(reference, term) for reference in term.references]
    if all(inverse is not None for inverse in inverses):
        found = (
            _by_inverse(term, stage, i, inverse)
            for i, inverse in enumerate(inverses)
            if inverse is not None
        )
    else:
        found = (_by_table(term, stage, part) for part in term.incidence)
    yield from (rows for rows in found if rows is not None and rows.real.any())


Inverse = tuple[int | None, np.ndarray, np.ndarray]
"""For one axis of a block: the term's axis that runs along it, and for each site a position on
that axis and whether the site is read there."""


def _inverses(reference: Reference, term: Term) -> list[Inverse] | None:
    """For a reference that reads each site along its own axis at most once, as a slice does."""
    spans = [varying_axes(table.shape) for table in reference.tables]
    axes = [axis for span in spans for axis in span]
    mask = reference.mask.value
    if (
        reference.members is not None
        or any(len(s) > 1 for s in spans)
        or len(set(axes)) < len(axes)
    ):
        return None
    if len(varying_axes(mask.shape)) > len(axes) and mask.mean() < 0.25:
        return None
    inverses: list[Inverse] = []
    for table, span, count in zip(reference.tables, spans, term.sites, strict=True):
        places = np.arange(table.size)
        if span and span[0] in varying_axes(mask.shape):
            places = np.flatnonzero(np.moveaxis(mask, span[0], 0).reshape(table.size, -1).any(1))
        inverse = np.full(count, -1, np.int32)
        inverse[table.ravel()[places]] = places
        if (inverse >= 0).sum() < len(places):
            return None
        inverses.append((span[0] if span else None, inverse, inverse >= 0))
    return inverses


def _with_other_axes(
    term: Term, placed: dict[int, np.ndarray], shape: Shape
) -> tuple[Shape, list[np.ndarray]]:
    """Positions for all of a term's axes: those not yet `placed` become leading axes of rows."""
    for axis, n in enumerate(term.shape, -len(term.shape)):
        if axis not in placed:
            placed[axis] = along(np.arange(n), -len(shape) - 2) if n > 1 else np.array(0)
            shape = (n, *shape) if n > 1 else shape
    return shape, [placed[axis] for axis in range(-len(term.shape), 0)]


def _by_inverse(term: Term, stage: Stage, which: int, inverses: list[Inverse]) -> Rows | None:
    real, placed = compress(stage.real), {}
    for (axis, inverse, is_read), site in zip(inverses, stage.sites, strict=True):
        real = real & compress(is_read[site])
        if axis is not None:
            placed[axis] = nearest(inverse[site], is_read[site])
    shape, positions = _with_other_axes(term, placed, stage.shape)
    real = real & compress(take(term.references[which].mask.value, positions))
    for earlier in term.references[:which]:
        same = [
            take(table, positions) == site
            for table, site in zip(earlier.tables, stage.sites, strict=True)
        ]
        if all(part.any() for part in same):
            real = real & ~math.prod(same, start=take(earlier.mask.value, positions))
    return Rows(shape, positions, stage.sites, _slots(stage), compress(real))


def _by_table(term: Term, stage: Stage, incidence: sparse.csr_array) -> Rows | None:
    """Rows in chunks of one width. A busy site has several, so a hub pads nothing else."""
    full = (*stage.shape, stage.colours)
    members = np.broadcast_to(flatten(stage.sites, term.sites), full).reshape(-1, stage.colours)
    starts = incidence.indptr[members]
    degrees = (incidence.indptr[members + 1] - starts) * np.broadcast_to(stage.real, full).reshape(
        members.shape
    )
    if not degrees.any():
        return None
    width = _chunk_width(degrees)
    slots: Sequence[np.ndarray]
    sites: Sequence[np.ndarray]
    if width >= degrees.max():
        shape, slots, sites = stage.shape, _slots(stage), stage.sites
        first, left = starts.reshape(full), degrees.reshape(full)
    else:
        slot, chunk, used = _chunks(-(-degrees // width))
        shape, colours = slot.shape[:1], np.arange(stage.colours)
        slots, sites = (
            np.unravel_index(slot, stage.shape),
            np.unravel_index(members[slot, colours], term.sites),
        )
        first, left = (
            starts[slot, colours] + chunk * width,
            (degrees[slot, colours] - chunk * width) * used,
        )
    if width < _WIDE:
        depth, shape = along(np.arange(width, dtype=np.int32), -len(shape) - 2), (width, *shape)
    else:
        # A wide chunk lies together, as a matrix product over it wants.
        depth, shape = np.arange(width, dtype=np.int32)[:, None], (*shape, width)
        first, left = first[..., None, :], left[..., None, :]
        slots, sites = ([table[..., None, :] for table in tables] for tables in (slots, sites))
    entries = np.minimum(first + np.minimum(depth, np.maximum(left - 1, 0)), incidence.nnz - 1)
    spanned = np.unravel_index(incidence.indices[entries], term.span) if term.span else ()
    placed = {axis: spanned[axis] for axis in varying_axes(term.span)}
    shape, positions = _with_other_axes(term, placed, shape)
    return Rows(shape, positions, sites, slots, compress(depth < left))


def _chunk_width(degrees: np.ndarray) -> int:
    most = int(degrees.max())
    costs = {most: most * len(degrees)}
    for width in (2**power for power in range((most - 1).bit_length())):
        costs[width] = int((-(-degrees // width)).sum(0).max()) * (width + _SCATTER_COST)
    return min(costs, key=costs.__getitem__)


def _chunks(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For `counts` chunks per slot and colour: each chunk's slot, its number there, and if real."""
    totals, flat = counts.sum(0), counts.T.ravel()
    used = np.arange(totals.max()) < totals[:, None]
    slot, chunk = np.full(used.shape, len(counts) - 1, np.int32), np.zeros(used.shape, np.int32)
    slot[used] = np.repeat(np.arange(flat.size) % len(counts), flat)
    chunk[used] = np.arange(flat.sum()) - np.repeat(np.cumsum(flat) - flat, flat)
    return slot.T, chunk.T, used.T
