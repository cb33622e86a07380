"""The gradient and sparse Hessian of a block whose terms go through linear predictors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from gibbsdsl.analysis.predictors import Linear, NotLinear, Predictor, spread
from gibbsdsl.analysis.terms import guard_of
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import add_all, apply, call, mapped, positions, read, substitute, total
from gibbsdsl.ir.derivative import degree, derivative
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import (
    Data,
    Function,
    Input,
    Node,
    Shape,
    Tensor,
    Where,
    data,
    varying_axes,
    walk,
)
from gibbsdsl.ir.operations import ORDERINGS

_PROBES = (0.0, 0.5, -0.5, 1.5, -1.5, 4.0, -4.0, 20.0, -20.0, 300.0, -300.0, 1e4, -1e4)
_MODERATE = 9
"""How many of those are too small to make a sound term overflow."""
_PROBED_ROWS = 256
_LARGEST_DENSE = 512
_MOST_DENSE_WORK = 2**27


class Slope(NamedTuple):
    """Part of the gradient: `matrix`' times `weights`."""

    matrix: sparse.csr_array
    weights: Tensor


class Bend(NamedTuple):
    """Part of minus the Hessian: the symmetric part of `left`' diag(`weights`) `right`."""

    left: sparse.csr_array
    right: sparse.csr_array
    weights: Tensor


class Group(NamedTuple):
    """Terms of the same predictors."""

    inputs: frozenset[Node]
    predictors: int
    quadratic: bool


class Expansion:
    """Raises `NotLinear` unless each term is quadratic in `leaves`, or looks smooth and concave."""

    def __init__(self, terms: Sequence[Node], leaves: Sequence[Input]) -> None:
        self._linear = linear = Linear(leaves)
        self.size, self.gaussian = linear.size, True
        alike: dict[object, list[Node]] = {}
        opaque = []
        for term in terms:
            try:
                lifted = linear.lift(term)
            except NotLinear:
                opaque.append(term)
                continue
            lifted = apply("mul", lifted, term.size // lifted.size)
            own = linear.read_by(lifted)
            quadratic = degree(lifted, [p.stand_in for p in own]) <= 2
            self.gaussian &= quadratic or _only_finite(lifted)
            if guard_of(term) is not None:
                # A comparison of polynomials is a real wall. Other guards fail only by overflow.
                stand_ins = [p.stand_in for p in own]
                sides = [a for n in walk([lifted]) for a in mapped(n, *ORDERINGS)]
                far = all(degree(side, stand_ins) < math.inf for side in sides)
                if not np.isfinite(self._probed([lifted], own)[: None if far else _MODERATE]).all():
                    raise NotLinear
            elif own:
                key = (tuple((a, lifted.shape[a]) for a in varying_axes(lifted.shape)), tuple(own))
                alike.setdefault(key, []).append(lifted)
        self._slopes: dict[Predictor, list[Node]] = {}
        self._bends: dict[tuple[Predictor, Predictor], list[Node]] = {}
        self.groups: list[Group] = []
        for group in alike.values():
            self._differentiate(add_all(group))
        self.cost = sum(t.size for t in terms) + sum(p.matrix.nnz for p in self._slopes)
        """About what one evaluation of the terms costs."""
        self.slopes = [
            Slope(own.matrix, Tensor(self._restored(node), own.node.shape))
            for own, nodes in self._slopes.items()
            for node in self._by_dependence(nodes)
        ]
        self.bends = [
            bend for pair, nodes in self._bends.items() for bend in self._bent(*pair, nodes)
        ]

        if opaque:
            self._add_dense(opaque)

    def _add_dense(self, terms: list[Node]) -> None:
        """Quadratics whose matrices depend on other variables, as a Gaussian process's does.

        Their form is proved, and JAX's own derivatives then give the coefficients.
        """
        node = add_all([total(term, term.shape) for term in terms])
        own = [leaf for leaf in self._linear.leaves if leaf in node.inputs]
        size, moving = (
            sum(leaf.size for leaf in own),
            walk([node], Where(lambda n: not n.reads(own))),
        )
        work = size * max(part.size for part in moving)
        if size > _LARGEST_DENSE or work > _MOST_DENSE_WORK or degree(node, own) > 2:
            raise NotLinear
        operands = (a for part in moving for a in part.operands if a.inputs and not a.reads(own))
        given = list(dict.fromkeys(operands))

        def run(*arrays: jax.Array) -> list[jax.Array]:
            @jax.grad
            def slope(x: jax.Array) -> jax.Array:
                parts = jnp.split(x, np.cumsum([leaf.size for leaf in own])[:-1])
                values = [part.reshape(leaf.shape) for part, leaf in zip(parts, own, strict=True)]
                return Scope(
                    dict(zip(own + given, values + list(arrays[len(own) :]), strict=True))
                )(node).sum()

            x = jnp.concatenate([array.ravel() for array in arrays[: len(own)]])
            return [slope(x), -jax.jacfwd(slope)(x).ravel()]

        results = (((size,), node.dtype), ((size * size,), node.dtype))
        function = Function("expansion", run, node, tuple(a.shape for a in own + given), results)
        slope, bend = (Tensor(result, result.shape) for result in call(function, own + given))
        matrix = sparse.vstack([self._linear.matrix(leaf) for leaf in own], format="csr")
        self.slopes.append(Slope(matrix, slope))
        rows, columns = np.indices((size, size)).reshape(2, -1)
        self.bends.append(Bend(matrix[rows], matrix[columns], bend))
        self.groups.append(Group(node.inputs, size, True))
        self.cost += work

    def _differentiate(self, node: Node) -> None:
        own = self._linear.read_by(node)
        quadratic = degree(node, [p.stand_in for p in own]) <= 2
        self.groups.append(Group(self._restored(node).inputs, len(own), quadratic))
        slopes = {p: slope for p in own if (slope := derivative(node, p.stand_in)) is not None}
        second = {
            (a, b): bend
            for a, b in combinations_with_replacement(slopes, 2)
            if (bend := derivative(slopes[a], b.stand_in)) is not None
        }
        if not quadratic and not self._concave(node, slopes, list(second.values())):
            raise NotLinear
        for p, slope in slopes.items():
            self._slopes.setdefault(p, []).append(_reduced(slope, node.shape, p.node.shape))
        for (a, b), bend in second.items():
            weights = apply("mul", bend, -1 if a is b else -2)
            shape = np.broadcast_shapes(a.node.shape, b.node.shape)
            self._bends.setdefault((a, b), []).append(_reduced(weights, node.shape, shape))

    def _probed(self, nodes: Sequence[Node], own: Sequence[Predictor]) -> np.ndarray:
        """Some rows of `nodes` with the predictors at `_points`, and other inputs fixed."""
        shape = np.broadcast_shapes(*(node.shape for node in nodes))
        step, found = max(math.prod(shape) // _PROBED_ROWS, 1), []
        inputs = frozenset().union(*(node.inputs for node in nodes))
        for point in _points(len(own)):
            # An indicator is on, since at zero it could switch a whole term off.
            done: dict[Node, Node] = {
                x: data(
                    np.full(x.shape, x.dtype.kind == "i" and bounds(x) == (0, 1)), x.dtype, True
                )
                for x in inputs
            }
            done |= {
                p.stand_in: data(v, p.node.dtype, True) for p, v in zip(own, point, strict=True)
            }
            try:
                values = [substitute(node, done, lambda node: bool(node.inputs)) for node in nodes]
            except (NotImplementedError, TypeError, ValueError) as error:  # No derivative.
                raise NotLinear from error
            found.append(
                [
                    np.broadcast_to(v.value, shape).flat[::step]
                    for v in values
                    if isinstance(v, Data)
                ]
            )
        return np.array(found, float)

    def _concave(self, node: Node, slopes: dict[Predictor, Node], bends: list[Node]) -> bool:
        """Whether `node` bends, and lies under its tangents at some points.

        This is a guess, which decides only whether a Gaussian would fit well.
        """
        own = self._linear.read_by(node)
        if len(slopes) < len(own) or not bends:
            return False
        probed, points = self._probed([node, *slopes.values(), *bends], own), _points(len(own))
        values, gradients = probed[:, 0], probed[:, 1 : len(own) + 1]
        with np.errstate(all="ignore"):
            rises = np.einsum("apr,abp->abr", gradients, points - points[:, None])
            slack = 1e-4 * (np.abs(values) + np.abs(values[:, None]) + np.abs(rises)) + 1e-6
            above = values - values[:, None] - rises > slack
        return not above.any() and bool(np.nan_to_num(probed[:, len(own) + 1 :]).any())

    def _restored(self, node: Node) -> Node:
        done: dict[Node, Node] = {s: p.node for s, p in self._linear.predictors.items()}
        return substitute(node, done, lambda other: other.reads(self._linear.predictors))

    def _by_dependence(self, nodes: list[Node]) -> list[Node]:
        """The sum of those that read only this block, and that of the rest."""
        sides: dict[bool, list[Node]] = {}
        for node in nodes:
            sides.setdefault(self._restored(node).inputs <= set(self._linear.leaves), []).append(
                node
            )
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
                scaled = (
                    sparse.diags_array(
                        np.broadcast_to(factor.value, (1,) * factor.ndim + shape).ravel()
                    )
                    @ right
                )
                yield Bend(left, scaled, Tensor(self._restored(scalar), ()))


def _only_finite(term: Node) -> bool:
    """Whether `term` is a guard that a polynomial is neither NaN nor infinite, as NumPyro's are."""
    match mapped(guard_of(term) or term, "eq", "ne"):
        case (left, right) if degree(left, left.inputs) <= 2:
            return left is right or (isinstance(right, Data) and bool(np.isinf(right.value).all()))
    return False


def _points(count: int) -> np.ndarray:
    """Values for `count` predictors. The first takes each of the probes."""
    shares = np.random.default_rng(0).uniform(-0.5, 0.5, (len(_PROBES), count))
    shares[:, :1] = 1
    return shares * np.array(_PROBES)[:, None]


def _reduced(node: Node, full: Shape, kept: Shape) -> Node:
    axes = [axis for axis in varying_axes(full) if axis not in varying_axes(kept)]
    return read(total(node, full, axes), positions(kept))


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
