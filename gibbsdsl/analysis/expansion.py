"""The gradient and sparse Hessian of a block whose terms go through linear predictors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gibbsdsl.analysis.predictors import Linear, NotLinear, Predictor, spread
from gibbsdsl.analysis.terms import guard_of
from gibbsdsl.ir.build import add_all, apply, mapped, substitute, total
from gibbsdsl.ir.derivative import degree, derivative
from gibbsdsl.ir.nodes import Data, Input, Node, Shape, Tensor, data, varying_axes

_PROBES = (0.0, 0.3, -0.3, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 20.0, -20.0)
_PROBED_ROWS = 256


class Slope(NamedTuple):
    """Part of the gradient: `matrix`' times `weights`."""

    matrix: sparse.csr_array
    weights: Tensor


class Bend(NamedTuple):
    """Part of minus the Hessian: the symmetric part of `left`' diag(`weights`) `right`."""

    left: sparse.csr_array
    right: sparse.csr_array
    weights: Tensor


class Expansion:
    """Raises `NotLinear` unless each term is quadratic in `leaves`, or looks smooth and concave."""

    def __init__(self, terms: Sequence[Node], leaves: Sequence[Input]) -> None:
        self._linear = linear = Linear(leaves)
        self.size, self.gaussian = linear.size, True
        self.rows = sum(term.size for term in terms)
        alike: dict[object, list[Node]] = {}
        for term in terms:
            lifted = linear.lift(term)
            lifted = apply("mul", lifted, term.size // lifted.size)
            own = linear.read_by(lifted)
            quadratic = degree(lifted, [p.stand_in for p in own]) <= 2
            self.gaussian &= quadratic
            if guard_of(term) is not None:
                if not all(np.isfinite(v).all() for v in self._probed([lifted], own)):
                    raise NotLinear
            elif own:
                key = (lifted.size, varying_axes(lifted.shape), tuple(own))
                alike.setdefault(key, []).append(lifted)
        self._slopes: dict[Predictor, list[Node]] = {}
        self._bends: dict[tuple[Predictor, Predictor], list[Node]] = {}
        self.inputs_by_predictors: list[tuple[frozenset[Node], int]] = []
        """For each group of terms, the inputs that it reads and its number of predictors."""
        for group in alike.values():
            self._differentiate(add_all(group))
        self.slopes = [
            Slope(own.matrix, Tensor(self._restored(node), own.node.shape))
            for own, nodes in self._slopes.items()
            for node in self._by_dependence(nodes)
        ]
        self.bends = [bend for pair, nodes in self._bends.items() for bend in self._bent(*pair, nodes)]

    def _differentiate(self, node: Node) -> None:
        own = self._linear.read_by(node)
        self.inputs_by_predictors.append((self._restored(node).inputs, len(own)))
        slopes = {p: slope for p in own if (slope := derivative(node, p.stand_in)) is not None}
        second = {
            (a, b): bend
            for a, b in combinations_with_replacement(slopes, 2)
            if (bend := derivative(slopes[a], b.stand_in)) is not None
        }
        if degree(node, [p.stand_in for p in own]) > 2 and not self._concave(second, own):
            raise NotLinear
        for p, slope in slopes.items():
            self._slopes.setdefault(p, []).append(_reduced(slope, node.shape, p.node.shape))
        for (a, b), bend in second.items():
            weights = apply("mul", bend, -1 if a is b else -2)
            shape = np.broadcast_shapes(a.node.shape, b.node.shape)
            self._bends.setdefault((a, b), []).append(_reduced(weights, node.shape, shape))

    def _probed(self, nodes: Sequence[Node], own: Sequence[Predictor]) -> Iterator[np.ndarray]:
        """Some rows of `nodes` at each of a few states, where other inputs are zero."""
        shape = np.broadcast_shapes(*(node.shape for node in nodes))
        step = max(math.prod(shape) // _PROBED_ROWS, 1)
        inputs = frozenset().union(*(node.inputs for node in nodes))
        turns = np.random.default_rng(0).uniform(-1, 1, (len(_PROBES), len(own)))
        for probe, turn in zip(_PROBES, turns, strict=True):
            done: dict[Node, Node] = {x: data(np.zeros(x.shape), x.dtype, True) for x in inputs}
            for i, p in enumerate(own):
                done[p.stand_in] = data(turn[i] if i else probe, p.node.dtype, True)
            values = [substitute(node, done, lambda node: bool(node.inputs)) for node in nodes]
            yield np.array(
                [np.broadcast_to(v.value, shape).flat[::step] for v in values if isinstance(v, Data)]
            )

    def _concave(
        self, second: dict[tuple[Predictor, Predictor], Node], own: list[Predictor]
    ) -> bool:
        """A guess, which decides only whether a Gaussian would fit well."""
        if not second:
            return False
        probed = np.nan_to_num(
            np.array(list(self._probed(list(second.values()), own))), posinf=0, neginf=0
        )
        hessians = np.zeros((len(probed), probed.shape[-1], len(own), len(own)))
        for i, (a, b) in enumerate(second):
            hessians[..., own.index(b), own.index(a)] = probed[:, i]
        bends = -np.linalg.eigvalsh(hessians)
        typical = np.median(np.abs(bends).max(-1), 0)[:, None]
        slack = 1e-3 * typical + 1e-6 * np.abs(bends).max(-1, keepdims=True)
        return bool(typical.any() and (bends >= -slack).all())

    def _restored(self, node: Node) -> Node:
        done: dict[Node, Node] = {s: p.node for s, p in self._linear.predictors.items()}
        return substitute(node, done, lambda other: other.reads(self._linear.predictors))

    def _by_dependence(self, nodes: list[Node]) -> list[Node]:
        """The sum of those that read only this block, and that of the rest."""
        sides: dict[bool, list[Node]] = {}
        for node in nodes:
            sides.setdefault(self._restored(node).inputs <= self._linear.leaves, []).append(node)
        return [add_all(side) for side in sides.values()]

    def _bent(self, a: Predictor, b: Predictor, nodes: list[Node]) -> Iterator[Bend]:
        shape = np.broadcast_shapes(a.node.shape, b.node.shape)
        left = spread(a.matrix, a.node.shape, shape)
        right = left if a is b else spread(b.matrix, b.node.shape, shape)
        for node in self._by_dependence(nodes):
            parts = _separated(node, 12)
            if parts is None:
                yield Bend(left, right, Tensor(self._restored(node), shape))
            for scalar, factor in parts or ():
                assert isinstance(factor, Data)
                scaled = sparse.diags_array(np.broadcast_to(factor.value, shape).ravel()) @ right
                yield Bend(left, scaled, Tensor(self._restored(scalar), ()))


def _reduced(node: Node, full: Shape, kept: Shape) -> Node:
    return total(node, full, [a for a in varying_axes(full) if a not in varying_axes(kept)])


def _separated(node: Node, depth: int) -> list[tuple[Node, Node]] | None:
    """`node` as a short sum of scalars times known arrays, if it is one."""
    one = data(1, node.dtype)
    if isinstance(node, Data):
        return [(one, node)]
    if node.size == 1:
        return [(node, one)]
    operands = mapped(node, "mul", "add", "sub", "neg", "where") if depth else ()
    if (quotient := mapped(node, "div")) and depth:
        inverse = apply("integer_pow", quotient[1], parameter=-1)
        return _separated(apply("mul", quotient[0], inverse), depth - 1)
    parts = [_separated(operand, depth - 1) for operand in operands[-2:]]
    if not operands or parts[0] is None or parts[-1] is None:
        return None
    first, last = parts[0], parts[-1]
    if mapped(node, "mul"):
        found = [(apply("mul", s, t), apply("mul", d, e)) for s, d in first for t, e in last]
    elif mapped(node, "where"):
        test = operands[0]
        if not isinstance(test, Data):
            return None
        found = [(s, apply("where", test, d, 0)) for s, d in first]
        found += [(s, apply("where", test, 0, d)) for s, d in last]
    else:
        last = last if mapped(node, "add") else [(s, apply("neg", d)) for s, d in last]
        found = last if mapped(node, "neg") else first + last
    return found if len(found) <= 8 else None
