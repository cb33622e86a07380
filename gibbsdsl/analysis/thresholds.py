"""Terms that read a finite scalar only to compare it with data, as those of a change point do.

Sorted by those data, the rows on one side come first. Two running sums then give the term's total
for every value at once.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.ir.build import call, mapped, read, substitute, total
from gibbsdsl.ir.nodes import Data, Function, Map, Node, Read, Where, data, varying_axes, walk
from gibbsdsl.ir.operations import ORDERINGS
from gibbsdsl.ir.stacking import at_each


def by_running_sums(term: Node, leaf: Node, count: int) -> Node:
    """The total of `term` as a table read at `leaf`, which has `count` values; or else `term`."""
    moving = walk([term], Where(lambda node: not node.reads([leaf])))
    tests = [node for node in moving if mapped(node, *ORDERINGS) and node.size > 1]
    if not tests or len(axes := varying_axes(tests[0].shape)) > 1:
        return term
    test = tests[0]
    assert isinstance(test, Map)
    times, limit = sorted(test.operands, key=lambda side: -side.size)
    after = moving[moving.index(test) + 1 :]
    if not isinstance(times, Data) or limit.size > 1 or limit.inputs != {leaf}:
        return term
    if np.isnan(times.value).any() or not all(_keeps_rows(n, test) for n in after):
        return term
    # Whether the test holds for the earliest rows, and on which side a tie falls.
    early = (test.operation in ("lt", "le")) == (times is test.operands[0])
    ties_early = (test.operation in ("le", "ge")) == early
    sides = [_given(term, leaf, test, data(truth)) for truth in (early, not early)]
    limits = at_each(limit, {leaf: data(np.arange(count), leaf.dtype)})
    if any(side.reads([leaf]) for side in sides) or not isinstance(limits, Data):
        return term
    order = np.argsort(times.value.ravel(), kind="stable")
    cuts = np.searchsorted(
        times.value.ravel()[order], limits.value.ravel(), "right" if ties_early else "left"
    )
    others = [axis for axis in varying_axes(term.shape) if axis not in axes]
    index = [order if axis in axes else 0 for axis in range(-term.ndim, 0)]
    rows = [read(total(side, term.shape, others), index) for side in sides]
    results = (((len(order) + 1,), term.dtype),)
    (totals,) = call(Function("running sums", _totals, "cuts", (order.shape,) * 2, results), rows)
    return read(read(totals, [np.broadcast_to(cuts, count)]), [leaf])


def _given(root: Node, leaf: Node, old: Node, new: Node) -> Node:
    return substitute(root, {old: new}, lambda node: node.reads([leaf]))


def _keeps_rows(node: Node, test: Node) -> bool:
    """Whether each element of `node` depends on the same row of `test` alone."""
    across = (
        node.operands[:1]
        if isinstance(node, Read)
        else ()
        if isinstance(node, Map)
        else node.operands
    )
    return test not in walk(across)


def _totals(first: Array, second: Array) -> list[Array]:
    """For each cut, the sum of `first` before it and of `second` from it on."""
    before, after = (jnp.pad(jnp.cumsum(rows), (1, 0)) for rows in (first, second[::-1]))
    return [before + after[::-1]]
