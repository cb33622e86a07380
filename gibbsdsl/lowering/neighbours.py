"""A stage's share of a weighted graph, as sums over its sites' neighbours.

The sites come busiest first, so their lists of neighbours fit in a few rectangles with little
padding, and nothing is scattered.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.analysis.couplings import Couplings
from gibbsdsl.ir.build import apply, call, convert, positions, read
from gibbsdsl.ir.nodes import Function, Input, Node, data
from gibbsdsl.ir.platforms import chains_last, fence, on_cpu
from gibbsdsl.ir.tables import flatten
from gibbsdsl.lowering.restriction import this_colour
from gibbsdsl.lowering.stages import Stage
from gibbsdsl.random.words import look_up

_STEP_COST, _LAUNCH_COST = 512, 8192
"""What one more rectangle costs, in entries, on a CPU and on a GPU."""


class NeighbourSums:
    def __init__(self, couplings: Couplings, stage: Stage, leaf: Input) -> None:
        weights, fields, dtype = couplings.weights, couplings.fields, jnp.result_type(float)
        members = flatten(stage.sites, leaf.shape)
        self._binary = len(fields) == 2
        own, scale = fields[:, members], 1
        if self._binary:
            # With two values, only the difference that the second makes is needed.
            own, scale = (fields[1] - fields[0] - weights.sum(1))[members], 2
        starts = weights.indptr[members]
        degrees = (weights.indptr[members + 1] - starts) * stage.real
        widths = np.maximum.accumulate(degrees.max(1)[::-1])[::-1]
        tables: list[np.ndarray] = []
        cost = (_STEP_COST if on_cpu() else _LAUNCH_COST) + widths.sum() / 32
        for first, last in pairwise([*_steps(widths, cost), len(widths)]):
            depth = np.arange(widths[first])[:, None, None]
            used = depth < degrees[first:last]
            entries = (starts[first:last] + depth) * used
            tables += [weights.indices[entries], scale * weights.data[entries] * used]
        known = [
            _by_colour(table.astype(dtype if table.dtype.kind == "f" else np.int32))
            for table in (own, *tables)
        ]
        cores = (leaf.shape, *(table.shape[:-1] for table in (own, *tables)))
        function = Function(
            "neighbours", partial(_sums, len(fields)), "neighbours", cores, ((cores[1], dtype),)
        )
        (self._sums,) = call(function, [leaf, *known])

    def density(self, codes: Node) -> Node:
        """For each site, the terms' sum when it has the value `codes`, up to a constant."""
        if self._binary:
            return apply("mul", convert(codes, self._sums.dtype), self._sums)
        return read(self._sums, [codes, *positions(self._sums.shape[1:])])


def _by_colour(table: np.ndarray) -> Node:
    return this_colour(data(table, given=True))


def _steps(widths: np.ndarray, cost: float, first: int = 0) -> list[int]:
    """Where rectangles begin, under falling `widths`."""
    savings = (widths[0] - widths) * np.arange(len(widths), 0, -1)
    if savings[cut := int(savings.argmax())] <= cost:
        return [first]
    return _steps(widths[:cut], cost, first) + _steps(widths[cut:], cost, first + cut)


_read = chains_last(lambda neighbours, codes: look_up(codes, neighbours))


def _sums(count: int, codes: Array, fields: Array, *tables: Array) -> list[Array]:
    sums = []
    for neighbours, weights in zip(tables[::2], tables[1::2], strict=True):
        found = _read(neighbours, codes.ravel())
        if count > 2:
            found = fence(found) == jnp.arange(count, dtype=found.dtype)[:, None, None]
        sums.append((found * weights).sum(-2))
    return [fields + jnp.concatenate(fence(sums), -1)]
