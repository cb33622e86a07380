"""The pieces that `analysis.algebra` expands a density into, and how they are read and summed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gibbsdsl.analysis.contraction import (
    constant_and_varying,
    product,
    sum_of_products,
)
from gibbsdsl.analysis.partners import sum_of_partners
from gibbsdsl.ir.bounds import is_finite
from gibbsdsl.ir.build import (
    apply,
    as_index,
    convert,
    move_axes,
    positions,
    read,
)
from gibbsdsl.ir.nodes import (
    Node,
    Read,
    Shape,
    Sum,
    data,
    varying_axes,
)


class Statistic(NamedTuple):
    power: float = 0
    log: Literal["", "log x", "log(1 - x)", "log det x"] = ""

    def __str__(self) -> str:
        return self.log or ("x" if self.power == 1 else f"x^{self.power:g}")


ONE, LINEAR, SQUARE = Statistic(), Statistic(1), Statistic(2)
LOG, LOG_COMPLEMENT = Statistic(log="log x"), Statistic(log="log(1 - x)")
INVERSE, LOG_DET = Statistic(-1), Statistic(log="log det x")


@dataclass(frozen=True)
class Piece:
    """The product of `factors` and a statistic, summed over the axes `extra`.

    Those axes lie in front of a node's own. For a vector X, `components` says which it reads.
    """

    statistic: Statistic
    factors: tuple[Node, ...]
    components: tuple[Node, ...] = ()
    extra: Shape = ()

    @property
    def coefficient(self) -> Node:
        return product(self.factors)

    def plus(self, other: Piece) -> Piece:
        """The sum with a like piece. Latent factors of both stay factors, for a sum to see."""
        both = Counter(f for f in self.factors if f.inputs) & Counter(other.factors)
        one = data(1, self.factors[0].dtype)
        rests = (product([one, *(Counter(p.factors) - both).elements()]) for p in (other, self))
        return replace(self, factors=(*both.elements(), apply("add", *rests)))

    def moved(self, rank: int, new_rank: int) -> Piece:
        """With the extra axes in front of `new_rank` others, rather than `rank`."""
        moves = {-rank - 1 - i: -new_rank - 1 - i for i in range(len(self.extra))}
        if rank == new_rank or not moves:
            return self
        factors, components = (
            tuple(move_axes(n, moves) for n in part) for part in (self.factors, self.components)
        )
        return replace(self, factors=factors, components=components)

    def scaled(self, factor: float) -> Piece:
        return replace(self, factors=(*self.factors, data(factor, self.factors[0].dtype)))

    def read_by(self, node: Read) -> Piece:
        indices = [*positions(self.extra + node.shape)[: len(self.extra)], *node.indices]
        factors = tuple(read(factor, indices) for factor in self.factors)
        components = tuple(as_index(read(c, indices)) for c in self.components)
        return replace(self, factors=factors, components=components)

    def selected(self, test: Node) -> Piece:
        """This where `test` holds, and zero elsewhere, even if a factor is infinite there."""
        unsafe = [factor for factor in self.factors if not is_finite(factor)]
        masked = unsafe or [max(self.factors, key=lambda factor: factor.size)]
        if not unsafe and masked[0].size == 1:
            return replace(self, factors=(*self.factors, convert(test, masked[0].dtype)))
        rest = (Counter(self.factors) - Counter(masked)).elements()
        return replace(self, factors=(*rest, *(apply("where", test, f, 0) for f in masked)))

    def summed_by(self, node: Sum, size: int, inner: Sum | None = None) -> Piece:
        """This piece of a summand under `node`, or under both it and the sum `inner` within it."""
        summand, targets = (inner or node).summand, node.segments or positions(node.shape)
        shape = np.broadcast_shapes(summand.shape, *(index.shape for index in node.segments))
        spread = self.moved(summand.ndim, len(shape))
        if all(a < -len(shape) for a in varying_axes(*(c.shape for c in spread.components))):
            outside, inside = constant_and_varying(spread.factors, targets, node.shape)
            if sums := sum_of_partners(inside, self.extra, shape, targets, node.shape):
                moved = replace(spread, factors=()).moved(len(shape), node.ndim)
                return replace(moved, factors=(*outside, sums))
        if inner:
            return self.summed_by(inner, size).summed_by(node, size)
        return spread.summed(shape, targets, node.shape, size)

    def summed(self, shape: Shape, targets: Sequence[Node], result: Shape, size: int) -> Piece:
        """Over `shape`, added into `targets`, with an extra axis of `size` for each component."""
        outside, inside = constant_and_varying(self.factors, targets, result)
        inside, extra = inside or [data(1, outside[0].dtype)], (size,) * len(self.components)
        targets = [*self.components, *targets]
        dense = sum_of_products(inside, self.extra, shape, targets, extra + result)
        components = tuple(positions(extra + result)[: len(extra)])
        return Piece(self.statistic, (*outside, dense), components, extra)
