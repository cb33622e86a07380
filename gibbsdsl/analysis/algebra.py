"""Rewriting a density as a sum of coefficient x statistic of one site's value X.

The statistics are powers of X, log X and log(1 - X); for a vector, products of its components;
and for a positive definite matrix, the entries of X and of its inverse, and log det X.
Every rule is an identity, and anything without a rule fails, so a near miss is never accepted.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from gibbsdsl.analysis.pieces import (
    INVERSE,
    LINEAR,
    LOG,
    LOG_COMPLEMENT,
    LOG_DET,
    ONE,
    SQUARE,
    Piece,
    Statistic,
)
from gibbsdsl.families.spaces import Between, HalfLine, PositiveDefinite, Simplex, Space
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import (
    apply,
    as_index,
    call,
    mapped,
    positions,
    shift_axes,
)
from gibbsdsl.ir.nodes import (
    Call,
    Data,
    Map,
    Node,
    Read,
    Sum,
    Where,
    data,
    varying_axes,
    walk,
)
from gibbsdsl.ir.tables import flatten, grid

__all__ = [
    "INVERSE",
    "LINEAR",
    "LOG",
    "LOG_COMPLEMENT",
    "LOG_DET",
    "ONE",
    "SQUARE",
    "NoRule",
    "Statistic",
    "coefficients",
]

_MOST_PIECES = 256


class NoRule(Exception):
    """The density does something to X, at `node`, that leaves the statistics."""

    def __init__(self, node: Node) -> None:
        self.node = node


Pieces = list[Piece]


def _number(node: Node) -> float | None:
    return float(node.value.item()) if isinstance(node, Data) and node.size == 1 else None


def coefficients(
    density: Node, leaves: Mapping[Node, Space], constant: bool = False
) -> dict[Statistic, Node]:
    """Each statistic's coefficient, and if asked the `constant`, where `leaves` store one site.

    For a vector, it has leading axes for the components, in front of the density's own.
    """
    algebra, found = _Algebra(leaves, density.dtype), dict[Statistic, Node]()
    shape = density.shape
    for piece in algebra.expand(density):
        if constant or piece.statistic != ONE:
            if len(piece.components) > 2:
                raise NoRule(density)
            part = piece.summed(shape, positions(shape), shape, algebra.size).coefficient
            found[piece.statistic] = (
                apply("add", found[piece.statistic], part) if piece.statistic in found else part
            )
    return found


class _Algebra:
    def __init__(self, leaves: Mapping[Node, Space], dtype: np.dtype) -> None:
        self.leaves, self.dtype = leaves, dtype
        self.size = sum(leaf.size for leaf in leaves)
        self.positive = all(isinstance(s, HalfLine | Between | Simplex) for s in leaves.values())
        self.definite = all(isinstance(space, PositiveDefinite) for space in leaves.values())
        self._found: dict[Node, Pieces | NoRule] = {}
        start = 0
        for leaf, space in leaves.items():
            places = (
                (as_index(start + flatten(grid(leaf.shape), leaf.shape)),) if self.size > 1 else ()
            )
            pieces = [Piece(LOG if self.positive else LINEAR, (data(1, dtype),), places)]
            if isinstance(space, Between):
                pieces.append(Piece(LOG_COMPLEMENT, (data(-1, dtype),)))
            self._found[leaf], start = pieces, start + leaf.size

    def _moves(self, node: Node) -> bool:
        return node.reads(self.leaves)

    def expand(self, root: Node) -> Pieces:
        nodes = walk([root], Where(lambda node: node in self._found or not self._moves(node)))
        inner = set(map(_sum_within, nodes))
        for node in (node for node in nodes if node not in inner):
            try:
                self._found[node] = self._merged(node, self._rule(node))
            except NoRule as failure:
                self._found[node] = failure
        found = self._found.get(root, [Piece(ONE, (root,))])
        if isinstance(found, NoRule):
            raise found
        return found

    def _merged(self, node: Node, pieces: Pieces) -> Pieces:
        alike: dict[object, Piece] = {}
        for piece in pieces:
            key = (piece.statistic, piece.components, piece.extra)
            alike[key] = piece.plus(alike[key]) if key in alike else piece
        if len(alike) > _MOST_PIECES:
            raise NoRule(node)
        return list(alike.values())

    def _rule(self, node: Node) -> Pieces:
        if node.dtype != self.dtype:
            raise NoRule(node)
        if isinstance(node, Call):
            return self._matrix_function(node)
        if isinstance(node, Map):
            return self._map(node)
        if any(map(self._moves, node.operands[1:])):
            raise NoRule(node)
        if isinstance(node, Read):
            return [piece.read_by(node) for piece in self.expand(node.source)]
        assert isinstance(node, Sum)
        inner = _sum_within(node)
        return [
            piece.summed_by(node, self.size, inner)
            for piece in self.expand((inner or node).summand)
        ]

    def _operand(self, node: Map, position: int) -> Pieces:
        operand = node.operands[position]
        return [piece.moved(operand.ndim, node.ndim) for piece in self.expand(operand)]

    def _map(self, node: Map) -> Pieces:
        name, last = node.operation, node.operands[-1]
        if name == "where":
            test = node.operands[0]
            if self._moves(test):
                raise NoRule(node)
            chosen = [piece.selected(test) for piece in self._operand(node, 1)]
            return chosen + [p.selected(apply("not", test)) for p in self._operand(node, 2)]
        if name == "add":
            return self._operand(node, 0) + self._operand(node, 1)
        if name == "sub":
            return self._operand(node, 0) + [p.scaled(-1) for p in self._operand(node, 1)]
        if name == "neg":
            return [piece.scaled(-1) for piece in self._operand(node, 0)]
        if name == "mul":
            return self._times(node, self._operand(node, 0), self._operand(node, 1))
        if name == "div":
            inverse = apply("integer_pow", last, parameter=-1)
            return self._times(
                node,
                self._operand(node, 0),
                [p.moved(inverse.ndim, node.ndim) for p in self.expand(inverse)],
            )
        if name == "integer_pow" and node.parameter == 2:
            return self._times(node, self._operand(node, 0), self._operand(node, 0))
        if (lifted := self._branches(node, 6)) is not None:
            return [piece.moved(lifted.ndim, node.ndim) for piece in self.expand(lifted)]
        if name == "pow" and _number(last) == 2:
            return self._times(node, self._operand(node, 0), self._operand(node, 0))
        if not self.positive or self.size > 1 or any(map(self._moves, node.operands[1:])):
            raise NoRule(node)
        return self._function(node, {p.statistic: p.coefficient for p in self._operand(node, 0)})

    def _times(self, node: Map, left: Pieces, right: Pieces) -> Pieces:
        if len(left) * len(right) > 4 * _MOST_PIECES:
            raise NoRule(node)
        pieces = []
        for a in left:
            for b in right:
                logs = a.statistic.log or b.statistic.log
                if (logs and ONE not in (a.statistic, b.statistic)) or len(
                    a.components + b.components
                ) > 2:
                    raise NoRule(node)
                if a.components and b.components and not a.statistic == b.statistic == LINEAR:
                    raise NoRule(node)
                b = b.moved(node.ndim, node.ndim + len(a.extra))
                statistic = Statistic(a.statistic.power + b.statistic.power, logs)
                pieces.append(
                    Piece(
                        statistic,
                        a.factors + b.factors,
                        b.components + a.components,
                        b.extra + a.extra,
                    )
                )
        return pieces

    def _matrix_function(self, node: Call) -> Pieces:
        """The inverse or log det of a known matrix times a power of X, or of a multiple of X."""
        name, (core, *_) = node.function.name, node.function.core_shapes
        inverts = name in ("inv", "positive_inverse")
        if not inverts and (name, node.result) not in (("slogdet", 1), ("positive_log_det", 0)):
            raise NoRule(node)
        piece, *others = self.expand(node.operands[0])
        power, coefficient = piece.statistic.power, piece.coefficient
        if others or piece.extra or not power:
            raise NoRule(node)
        if self.positive and self.size == 1:
            known = call(node.function, [coefficient])[node.result]
            log = Piece(LOG, (data(core[0] * power, self.dtype),))
            return [Piece(Statistic(-power), (known,))] if inverts else [Piece(ONE, (known,)), log]
        whole = piece.components == (
            as_index(flatten(grid(core), core)),
        ) and self.size == math.prod(core)
        if not (self.definite and whole and bounds(coefficient)[0] > 0) or {-1, -2} & set(
            varying_axes(coefficient.shape)
        ):
            raise NoRule(node)
        if inverts:
            return [Piece(Statistic(-power), (apply("div", 1, coefficient),), piece.components)]
        log_scale = apply("mul", apply("log", shift_axes(coefficient, -2)), core[0])
        return [Piece(ONE, (log_scale,)), Piece(LOG_DET, (data(power, self.dtype),))]

    def _branches(self, node: Node, depth: int) -> Node | None:
        """f(where(c, a, b)) as where(c, f(a), f(b)), so that each branch is looked at alone."""
        moving = [operand for operand in node.operands if self._moves(operand)]
        if mapped(node, "where"):
            return None if self._moves(node.operands[0]) else node
        if not depth or not isinstance(node, Map) or len(moving) != 1:
            return None
        inner = self._branches(moving[0], depth - 1)
        if inner is None or not mapped(inner, "where"):
            return None
        test, *branches = inner.operands
        calls = ([branch if x is moving[0] else x for x in node.operands] for branch in branches)
        return apply(
            "where", test, *(apply(node.operation, *c, parameter=node.parameter) for c in calls)
        )

    def _function(self, node: Map, terms: dict[Statistic, Node]) -> Pieces:
        """A function of a positive scalar X, given its argument's coefficients."""
        name, one = node.operation, data(1, self.dtype)
        slope = _number(terms[LOG]) if LOG in terms else None
        if name == "exp" and slope is not None and terms.keys() <= {ONE, LOG}:
            return [Piece(Statistic(slope), (apply("exp", terms[ONE]) if ONE in terms else one,))]
        is_logit = (
            terms.keys() == {LOG, LOG_COMPLEMENT}
            and slope in (1, -1)
            and _number(apply("neg", terms[LOG_COMPLEMENT])) == slope
        )
        if is_logit and name == "softplus":
            return [Piece(LOG_COMPLEMENT if slope == 1 else LOG, (one,)).scaled(-1)]
        if is_logit and name == "logistic" and slope == 1:
            return [Piece(LINEAR, (one,))]
        (statistic, coefficient), *others = terms.items()
        if others or statistic.log:
            raise NoRule(node)
        powers = {
            "sqrt": 0.5,
            "rsqrt": -0.5,
            "abs": 1,
            "integer_pow": node.parameter,
            "pow": _number(node.operands[-1]),
        }
        if name != "log" and powers.get(name) is None:
            raise NoRule(node)
        applied = apply(name, coefficient, *node.operands[1:], parameter=node.parameter)
        if name == "log":
            return [Piece(ONE, (applied,)), Piece(LOG, (data(statistic.power, self.dtype),))]
        return [Piece(Statistic(statistic.power * powers[name]), (applied,))]


def _sum_within(node: Node) -> Sum | None:
    """For a sum into segments of sums along axes, which are one sum, those inner sums."""
    inner = node.summand if isinstance(node, Sum) and node.segments else None
    if not isinstance(inner, Sum) or inner.segments:
        return None
    used = varying_axes(*(index.shape for index in node.operands[1:]))
    return inner if set(inner.axes).isdisjoint(used) else None
