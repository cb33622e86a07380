"""Jaxprs and primitives that have no rule, as `Call`s: slower, never wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import Literal

from gibbsdsl.ir.build import call
from gibbsdsl.ir.nodes import Function, Node, Tensor, data
from gibbsdsl.tracing.rearranging import place

_ELEMENTWISE = re.compile(
    r"a?(sin|cos|tan)(h|pi)?|atan2(pi)?|bessel_i[01]e|bitcast_convert_type|cbrt|clz|digamma|erf_inv"
    r"|exp2(m1)?|fma|fmuladd|igammac?|log2(p1)?|nextafter|one_minus_square|polygamma|polynomial"
    r"|population_count|reduce_precision|regularized_incomplete_beta|round|shift_\w+|zeta"
)
_ALONG_AXES = {
    **dict.fromkeys(["reduce_max", "reduce_min", "reduce_prod", "argmax", "argmin"], "axes"),
    **dict.fromkeys(["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"], "axis"),
    "sort": "dimension",
}
_ON_MATRICES = frozenset({"cholesky", "triangular_solve", "lu", "eigh", "qr"})


class Unreadable(Exception):
    """The jaxpr holds values, such as random keys, that the term graph has no place for."""


def live_equations(jaxpr: Any) -> tuple[list[Any], set[Any]]:
    """The equations that the results need, and the variables that those read."""
    needed = {var for var in jaxpr.outvars if not isinstance(var, Literal)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            equations.append(equation)
            needed.update(var for var in equation.invars if not isinstance(var, Literal))
    return equations[::-1], needed


def opaque(jaxpr: Any, inputs: Sequence[Tensor], name: str) -> list[Tensor]:
    """The whole of `jaxpr` as one `Call` on the inputs that it needs."""
    equations, needed = live_equations(jaxpr)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    values = [*(Tensor(data(c, given=True), np.shape(c)) for c in jaxpr.consts), *inputs]
    used = [(var, value) for var, value in zip(variables, values, strict=True) if var in needed]

    def run(*arrays: Any) -> list[Any]:
        known = {var: array for (var, _), array in zip(used, arrays, strict=True)}
        get = lambda var: var.val if isinstance(var, Literal) else known[var]  # noqa: E731
        for equation in equations:
            known.update(
                zip(equation.outvars, bind(equation, {}, *map(get, equation.invars)), strict=True)
            )
        return list(map(get, jaxpr.outvars))

    results = tuple((var.aval.shape, np.dtype(var.aval.dtype)) for var in jaxpr.outvars)
    function = Function(name, run, object(), tuple(value.shape for _, value in used), results)
    nodes = call(function, [value.node for _, value in used])
    return [Tensor(node, shape) for node, (shape, _) in zip(nodes, results, strict=True)]


def bind(equation: Any, changes: dict[str, Any], *arrays: Any) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*arrays, **primitive.get_bind_params(equation.params | changes))
    return list(result) if primitive.multiple_results else [result]


def dtype_of(var: Any) -> np.dtype:
    if not isinstance(var.aval.dtype, np.dtype):
        raise Unreadable(f"a density cannot hold values of type {var.aval.dtype}")
    return var.aval.dtype


def opaque_primitive(equation: Any, inputs: list[Tensor]) -> Sequence[Node]:
    """An opaque call, batched over every axis along which the primitive is known not to mix."""
    name, params, rank = (
        equation.primitive.name,
        equation.params,
        len(equation.outvars[0].aval.shape),
    )
    if name in _ALONG_AXES:
        return _call_along(equation, inputs)
    elementwise = (
        _ELEMENTWISE.fullmatch(name)
        and all(len(x.shape) in (0, rank) for x in inputs)
        and any(len(x.shape) == rank for x in inputs)
    )
    if elementwise or name in _ON_MATRICES:
        batch = rank if elementwise else len(inputs[0].shape) - 2
        return batched(
            name, partial(bind, equation, {}), (name, repr(params)), inputs, equation, batch
        )
    return batched(name, partial(bind, equation, {}), object(), inputs, equation, 0)


def batched(
    name: str,
    run: Callable[..., Any],
    identity: Any,
    inputs: Sequence[Tensor],
    equation: Any,
    batch: int,
) -> list[Node]:
    results = tuple((var.aval.shape[batch:], dtype_of(var)) for var in equation.outvars)
    function = Function(name, run, identity, tuple(x.shape[batch:] for x in inputs), results)
    return call(function, [x.node for x in inputs])


def _call_along(equation: Any, inputs: list[Tensor]) -> list[Node]:
    """A call whose core is the axes that it reduces, accumulates or sorts along."""
    name, shape = equation.primitive.name, inputs[0].shape
    key = _ALONG_AXES[name]
    axes = list(equation.params[key]) if key == "axes" else [equation.params[key]]
    order = [axis for axis in range(len(shape)) if axis not in axes] + axes
    core = tuple(shape[axis] for axis in axes)
    changes = {key: tuple(range(len(axes))) if key == "axes" else 0}
    results = tuple((() if key == "axes" else core, dtype_of(var)) for var in equation.outvars)
    identity = (name, repr(equation.params | changes))
    function = Function(
        name, partial(bind, equation, changes), identity, (core,) * len(inputs), results
    )
    nodes = call(function, [place(x, np.argsort(order).tolist(), len(shape)) for x in inputs])
    return nodes if key == "axes" else [place(Tensor(n, shape), order, len(shape)) for n in nodes]
