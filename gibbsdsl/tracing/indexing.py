"""Gathers and scatters as reads and sums, with the range checks that JAX leaves out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import apply, as_index, convert, positions, read, total_into
from gibbsdsl.ir.nodes import Data, Node, Shape, Tensor, data
from gibbsdsl.ir.tables import flatten, grid
from gibbsdsl.tracing.graph import IndexUse

_EXTREMES = {end for bits in (8, 16, 32, 64) for end in (-(2 ** (bits - 1)), 2**bits - 1)}


@dataclass
class Indexer:
    """The rules for one traced function, and what they have learnt of its indices."""

    origin: str
    checking: bool = True
    uses: list[IndexUse] = field(default_factory=list)
    wrapped: dict[Node, int] = field(default_factory=dict)
    """Indices that JAX has made from negative data, and the value that it wrapped."""
    columns: dict[Tensor, Sequence[Tensor]] = field(default_factory=dict)
    """The parts of index arrays that were joined along their last axis."""

    def gather(self, inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node]:
        (x, indices), numbers, mode = inputs, params["dimension_numbers"], params["mode"]
        filler = params["fill_value"]
        index, inside = self._locate(
            x.shape,
            indices,
            shapes[0],
            (numbers.offset_dims, numbers.collapsed_slice_dims, numbers.start_index_map),
            dict(
                zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
            ),
            mode != GatherScatterMode.CLIP and not is_chosen_filler(filler),
        )
        node = read(x.node, index)
        fills = mode == GatherScatterMode.FILL_OR_DROP and filler is not None
        return [apply("where", inside, node, filler) if fills else node]

    def scatter_add(self, inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node]:
        x, _, updates = inputs
        index, inside = self._targets(inputs, params)
        added = total_into(apply("where", inside, updates.node, 0), updates.shape, index, x.shape)
        return [apply("or" if x.node.dtype == bool else "add", x.node, added)]

    def scatter(self, inputs: Sequence[Tensor], params: Any, _: list[Shape]) -> list[Node] | None:
        index, inside = self._targets(inputs, params)
        plain = bounds(inside) == (1, 1) and params["update_jaxpr"] is None  # `.apply` has one.
        return _overwrite(inputs[0], index, inputs[2]) if plain else None

    def other_scatter(self, inputs: Sequence[Tensor], params: Any, _: list[Shape]) -> None:
        self._targets(inputs, params)

    def dynamic_slice(self, inputs: Sequence[Tensor], _: Any, shapes: list[Shape]) -> list[Node]:
        return [read(inputs[0].node, self._window(inputs[0].shape, inputs[1:], shapes[0]))]

    def dynamic_update_slice(self, inputs: Sequence[Tensor], *_: Any) -> list[Node] | None:
        x, update, *starts = inputs
        return _overwrite(x, self._window(x.shape, starts, update.shape), update)

    def _window(self, whole: Shape, starts: Sequence[Tensor], window: Shape) -> list[Node]:
        axes = zip(starts, whole, window, positions(window), strict=True)
        return [
            apply("add", self._start(start.node, n - size, True)[0], offset)
            for start, n, size, offset in axes
        ]

    def _targets(self, inputs: Sequence[Tensor], params: Any) -> tuple[list[Node], Node]:
        (x, indices, updates), numbers = inputs, params["dimension_numbers"]
        clips = params["mode"] == GatherScatterMode.CLIP
        index, inside = self._locate(
            x.shape,
            indices,
            updates.shape,
            (
                numbers.update_window_dims,
                numbers.inserted_window_dims,
                numbers.scatter_dims_to_operand_dims,
            ),
            dict(
                zip(
                    numbers.operand_batching_dims,
                    numbers.scatter_indices_batching_dims,
                    strict=True,
                )
            ),
            not clips,
        )
        return index, data(True) if clips else inside

    def _locate(
        self,
        whole: Shape,
        indices: Tensor,
        result: Shape,
        axes: tuple[Sequence[int], Sequence[int], Sequence[int]],
        batched: dict[int, int],
        strict: bool,
    ) -> tuple[list[Node], Node]:
        """For each element of `result`, its index in `whole`, and whether that was in range.

        `axes` are XLA's: those of `result` that span a window, those of `whole` that have no
        window, and those of `whole` that the columns of `indices` point into.
        """
        window_axes, collapsed, pointed = axes
        if indices.node in self.wrapped and self.checking and strict:
            self._refuse_negative(indices.node)
        along = positions(result)
        rows = [along[axis] for axis in range(len(result)) if axis not in window_axes]
        windows = iter(window_axes)
        parts = self.columns.get(indices, ())
        index: list[Node] = []
        inside: Node = data(True)
        for axis, n in enumerate(whole):
            if axis in batched:
                index.append(rows[batched[axis]])
                continue
            window = None if axis in collapsed else next(windows)
            position = as_index(0) if window is None else along[window]
            if axis in pointed:
                column = list(pointed).index(axis)
                source = (
                    (parts[column].node, 0)
                    if len(parts) == len(pointed)
                    else (indices.node, column)
                )
                size = 1 if window is None else result[window]
                start, fits = self._start(read(source[0], [*rows, source[1]]), n - size, strict)
                position, inside = apply("add", start, position), apply("and", inside, fits)
            index.append(position)
        return index, inside

    def _start(self, index: Node, most: int, strict: bool) -> tuple[Node, Node]:
        """`index` clamped as JAX clamps it, and where it needed no clamping."""
        low, high = bounds(index)
        if index in self.wrapped and self.checking and strict:
            self._refuse_negative(index)
        if (low >= 0 and high <= most) or not index.size:
            return as_index(index), data(True)
        if self.checking and strict:
            if isinstance(index, Data):
                raise ModelError(out_of_range(self.origin, int(high if high > most else low), most))
            self.uses.append(IndexUse(self.origin, index, most))
        fits = apply("and", apply("ge", index, 0), apply("le", index, most))
        return as_index(apply("min", apply("max", index, 0), most)), fits

    def _refuse_negative(self, index: Node) -> None:
        raise ModelError(
            f"In {self.origin}, the data gives the negative index {self.wrapped[index]}, which JAX "
            "would count from the end. Indices start at 0; name a column of ids in `coords` to "
            "have it coded, and write a wrap-around as `index % n`."
        )


def is_chosen_filler(filler: Any) -> bool:
    """Whether a gather's fill value was asked for. `jnp.take`'s own is NaN, True or extreme."""
    return (
        filler is not None and filler is not True and filler == filler and filler not in _EXTREMES
    )


def out_of_range(origin: str, index: int, most: int) -> str:
    index = index - most - 1 if index < 0 else index
    return (
        f"In {origin}, the index {index} is out of range: it must be from 0 to {most}. Indices "
        "start at 0; name a column of ids in `coords` to have it coded."
    )


def _overwrite(x: Tensor, index: Sequence[Node], updates: Tensor) -> list[Node] | None:
    """`x` with `updates` at known, distinct positions."""
    tables = [node.value for node in index if isinstance(node, Data)]
    if len(tables) < len(index):
        return None
    if 0 in updates.shape:
        return [x.node]
    flat = np.broadcast_to(flatten(tables, x.shape), updates.shape).ravel()
    writer = np.full(x.shape, -1, np.int32)
    writer.reshape(-1)[flat] = flatten(grid(updates.shape), updates.shape).ravel()
    written = writer >= 0
    if written.sum() < flat.size:
        return None
    back = np.unravel_index(np.maximum(writer, 0), updates.shape) if updates.shape else []
    return [apply("where", data(written), convert(read(updates.node, back), x.node.dtype), x.node)]
