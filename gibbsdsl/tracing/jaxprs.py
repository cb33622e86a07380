"""From a jaxpr to the term graph. A primitive with no rule is a `Call`: slower, never wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.extend.core import Literal, jaxprs_in_params
from jax.lax import GatherScatterMode

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.ir.build import apply, call, convert, reshape, shift_axes, times_log, total
from gibbsdsl.ir.nodes import Data, Function, Node, Shape, Tensor, data
from gibbsdsl.ir.operations import OPERATIONS
from gibbsdsl.ir.special import positive_inverse, positive_log_det
from gibbsdsl.ir.tables import grid
from gibbsdsl.tracing.graph import IndexUse
from gibbsdsl.tracing.indexing import Indexer, is_chosen_filler
from gibbsdsl.tracing.rearranging import REARRANGEMENTS, place

_INLINED = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
}
_IDENTITIES = frozenset({"copy", "copy_p", "stop_gradient", "optimization_barrier", "device_put"})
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
_MATRIX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "inv": jnp.linalg.inv,
    "slogdet": jnp.linalg.slogdet,
    "det": jnp.linalg.det,
    "positive_log_det": positive_log_det,
    "positive_inverse": positive_inverse,
}
_LOG_FUNCTIONS: dict[str, Callable[[Node, Node], Node]] = {
    "xlogy": lambda x, y: times_log(x, apply("log", y)),
    "xlog1py": lambda x, y: times_log(x, apply("log1p", y)),
}
_CONTROL_FLOW = frozenset({"scan", "while", "cond"})
_USERS_INDEXING = frozenset({"_take", "take_along_axis"})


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
                zip(equation.outvars, _bind(equation, {}, *map(get, equation.invars)), strict=True)
            )
        return list(map(get, jaxpr.outvars))

    results = tuple((var.aval.shape, np.dtype(var.aval.dtype)) for var in jaxpr.outvars)
    function = Function(name, run, object(), tuple(value.shape for _, value in used), results)
    nodes = call(function, [value.node for _, value in used])
    return [Tensor(node, shape) for node, (shape, _) in zip(nodes, results, strict=True)]


def _bind(equation: Any, changes: dict[str, Any], *arrays: Any) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*arrays, **primitive.get_bind_params(equation.params | changes))
    return list(result) if primitive.multiple_results else [result]


def _library_name(jaxpr: Any) -> str | None:
    """The name of the library function that `jaxpr` is the body of. Users' own have none."""
    name, _, place = (jaxpr.debug_info.func_src_info or "").partition(" at ")
    folders = ("/jax/_src/", "/gibbsdsl/ir/")
    return name if any(folder in place.replace("\\", "/") for folder in folders) else None


class Reader:
    """Reads the jaxprs of one function."""

    def __init__(self, origin: str, constants_are_data: bool) -> None:
        self.indexer = indexer = Indexer(origin)
        self._constants_are_data = constants_are_data
        self._rules: dict[str, Callable[..., list[Node] | None]] = {
            **REARRANGEMENTS,
            **dict.fromkeys(["scatter-mul", "scatter-min", "scatter-max"], indexer.other_scatter),
            "gather": indexer.gather,
            "scatter": indexer.scatter,
            "scatter-add": indexer.scatter_add,
            "dynamic_slice": indexer.dynamic_slice,
            "dynamic_update_slice": indexer.dynamic_update_slice,
            "iota": lambda _, p, s: [data(grid(s[0])[p["dimension"]], p["dtype"])],
            "reduce_sum": _reduce_sum,
            "reduce_and": partial(_reduce_truth, True),
            "reduce_or": partial(_reduce_truth, False),
            "dot_general": _dot,
        }

    def read(self, jaxpr: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
            array = np.asarray(value, _dtype(var))
            plain = array.ndim == 0 and (array in (0, 1) or not np.isfinite(array))
            known[var] = Tensor(
                data(array, given=self._constants_are_data and not plain), array.shape
            )

        def get(var: Any) -> Tensor:
            if isinstance(var, Literal):
                return Tensor(data(var.val, _dtype(var)), np.shape(var.val))
            return known[var]

        makers: dict[Any, Any] = {}
        for equation in live_equations(jaxpr)[0]:
            operands = list(map(get, equation.invars))
            nodes = self._equation(equation, operands)
            for var, node in zip(equation.outvars, nodes, strict=True):
                known[var], makers[var] = (
                    Tensor(convert(node, _dtype(var)), var.aval.shape),
                    equation,
                )
            self._follow_indices(equation, operands, known[equation.outvars[0]], makers)
            if _library_name(jaxpr) in _USERS_INDEXING and equation.params.get("name") == "_where":
                # Before JAX 0.12, `take` wraps its indices with `where`.
                self._note_wrap(operands[-1].node, known[equation.outvars[0]].node)
        return list(map(get, jaxpr.outvars))

    def _follow_indices(
        self, equation: Any, operands: list[Tensor], result: Tensor, makers: dict[Any, Any]
    ) -> None:
        """Note how an index is put together, before folding hides it."""
        name, wrapped = equation.primitive.name, self.indexer.wrapped
        if result.node.dtype.kind != "i":
            return
        if name == "concatenate" and equation.params["dimension"] == len(result.shape) - 1:
            self.indexer.columns[result] = operands
        if name in ("concatenate", "broadcast_in_dim", "convert_element_type", "reshape"):
            for negative in [wrapped[x.node] for x in operands if x.node in wrapped]:
                wrapped[result.node] = negative
        if name == "select_n":
            test, index = equation.invars[:2]
            maker = None if isinstance(test, Literal) else makers.get(test)
            if maker and maker.primitive.name == "lt" and maker.invars[0] is index:
                self._note_wrap(operands[1].node, result.node)

    def _note_wrap(self, raw: Node, wrapped: Node) -> None:
        if isinstance(raw, Data) and raw.given and raw.dtype.kind == "i" and (raw.value < 0).any():
            self.indexer.wrapped[wrapped] = int(raw.value.min())

    def _equation(self, equation: Any, inputs: list[Tensor]) -> Sequence[Node]:
        name, params = equation.primitive.name, equation.params
        dtypes = [_dtype(var) for var in equation.outvars]
        shapes = [var.aval.shape for var in equation.outvars]
        if all(0 in shape for shape in shapes):
            return [
                data(np.zeros(shape, dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)
            ]
        if name in _INLINED:
            return self._inline(equation, params[_INLINED[name]], inputs)
        operands = [x.node for x in inputs]
        if name in _IDENTITIES:
            return operands
        nodes = (
            self._rules[name](inputs, params, shapes)
            if name in self._rules
            else _map(name, params, operands, dtypes[0])
        )
        if name in _CONTROL_FLOW and self.indexer.checking and _indexes(equation):
            self._watch(equation, inputs)
        return nodes or _call(equation, inputs)

    def _watch(self, equation: Any, inputs: list[Tensor]) -> None:
        """Have the indices inside a loop or branch checked whenever the model is probed."""

        def strays(*arrays: Any) -> list[Any]:
            error, _ = checkify.checkify(partial(_bind, equation, {}), checkify.index_checks)(
                *arrays
            )
            flags = [
                leaf.any() for leaf in jax.tree.leaves(error) if jnp.result_type(leaf).kind == "b"
            ]
            return [jnp.any(jnp.array(flags, bool)).astype(np.int32)]

        shapes = tuple(x.shape for x in inputs)
        function = Function("index check", strays, object(), shapes, (((), np.dtype(np.int32)),))
        (flag,) = call(function, [x.node for x in inputs])
        self.indexer.uses.append(IndexUse(self.indexer.origin, flag, 0, equation.primitive.name))

    def _inline(self, equation: Any, jaxpr: Any, inputs: list[Tensor]) -> Sequence[Node]:
        name, operands = _library_name(jaxpr), [x.node for x in inputs]
        if name in _LOG_FUNCTIONS and equation.primitive.name == "custom_jvp_call":
            return [
                _LOG_FUNCTIONS[name](
                    *(convert(x, _dtype(equation.outvars[0])) for x in operands[-2:])
                )
            ]
        if name in ("softplus", "log_ndtr") and operands[-1].dtype.kind == "f":
            return [apply(name, operands[-1])]
        if name in _MATRIX_FUNCTIONS and len(inputs) == 1:
            run = _MATRIX_FUNCTIONS[name]
            return _batched(
                name,
                lambda a: jax.tree.leaves(run(a)),
                name,
                inputs,
                equation,
                len(inputs[0].shape) - 2,
            )
        # JAX's own functions rely on clamped and dropped indices.
        checking = self.indexer.checking
        self.indexer.checking = checking and (name is None or name in _USERS_INDEXING)
        results = self.read(jaxpr, inputs)
        self.indexer.checking = checking
        return [result.node for result in results]


def _indexes(equation: Any) -> bool:
    """Whether the bodies of a loop or branch index arrays, all of them without asking to clip."""
    modes, bodies = set(), list(jaxprs_in_params(equation.params))
    for body in bodies:
        for inner in body.eqns:
            if inner.primitive.name.startswith(("gather", "scatter", "dynamic_")):
                asked = inner.params.get("mode") == GatherScatterMode.CLIP or is_chosen_filler(
                    inner.params.get("fill_value")
                )
                modes.add(asked or _library_name(body) not in (None, *_USERS_INDEXING))
            bodies += jaxprs_in_params(inner.params)
    return modes == {False}


def _dtype(var: Any) -> np.dtype:
    if jnp.issubdtype(var.aval.dtype, jax.dtypes.extended):
        raise Unreadable(f"a density cannot hold values of type {var.aval.dtype}")
    return np.dtype(var.aval.dtype)


def _map(name: str, params: Any, operands: list[Node], dtype: np.dtype) -> list[Node] | None:
    if any(operand.dtype.kind not in "biuf" for operand in operands) or dtype.kind not in "biuf":
        return None
    if name == "convert_element_type":
        return [convert(operands[0], dtype)]
    if name in ("square", "integer_pow"):
        return [apply("integer_pow", operands[0], parameter=params.get("y", 2))]
    if name == "clamp":
        return [apply("min", apply("max", operands[1], operands[0]), operands[2])]
    if name == "select_n":
        which, node, *others = operands
        for case, other in enumerate(others, 1):
            node = apply(
                "where", which if which.dtype == bool else apply("eq", which, case), other, node
            )
        return [node]
    if name == "pow":
        operands = [convert(operand, dtype) for operand in operands]
    if name == "not" and dtype.kind == "i" and bounds(operands[0]) == (0, 1):
        raise ModelError(
            "`~` on the integers 0 and 1 gives -1 and -2, which are both true. Write `x == 0`."
        )
    name = "add" if name == "add_any" else name
    return [apply(name, *operands)] if name in OPERATIONS else None


def _drop(node: Node, shape: Shape, axes: Sequence[int]) -> Node:
    """The sum of `node` over `axes`, without them."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    summed = total(node, shape, [axis - len(shape) for axis in axes])
    places = [kept.index(axis) if axis in kept else None for axis in range(len(shape))]
    return place(Tensor(summed, shape), places, len(kept))


def _reduce_sum(inputs: Sequence[Tensor], params: Any, _: list[Shape]) -> list[Node]:
    return [_drop(*inputs[0], params["axes"])]


def _reduce_truth(
    every: bool, inputs: Sequence[Tensor], params: Any, shapes: list[Shape]
) -> list[Node] | None:
    """`all` and `any` as counts, so that a guard on all elements splits into one on each."""
    node, shape = inputs[0]
    if node.dtype != bool:
        return None
    if all(shape[axis] == 1 for axis in params["axes"]):
        return [reshape(node, shape, shapes[0])]
    count = _drop(convert(apply("not", node) if every else node, np.int32), shape, params["axes"])
    none = apply("eq", count, 0)
    return [none if every else apply("not", none)]


def _dot(inputs: Sequence[Tensor], params: Any, shapes: list[Shape]) -> list[Node] | None:
    dtype = params["preferred_element_type"] or inputs[0].node.dtype
    if np.dtype(dtype) == bool or all(isinstance(x.node, Data) for x in inputs):
        return None
    contracted, batched = params["dimension_numbers"]
    rank = len(shapes[0])
    shape = shapes[0] + tuple(inputs[0].shape[axis] for axis in contracted[0])
    free = iter(range(len(batched[0]), rank))
    factors = []
    for x, summed, shared in zip(inputs, contracted, batched, strict=True):
        fixed = {a: i for i, a in enumerate(shared)} | {a: rank + i for i, a in enumerate(summed)}
        places = [fixed[axis] if axis in fixed else next(free) for axis in range(len(x.shape))]
        factors.append(convert(place(x, places, len(shape)), dtype))
    summed = total(apply("mul", *factors), shape, range(rank - len(shape), 0))
    return [shift_axes(summed, rank - len(shape))]


def _call(equation: Any, inputs: list[Tensor]) -> Sequence[Node]:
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
        return _batched(
            name, partial(_bind, equation, {}), (name, repr(params)), inputs, equation, batch
        )
    return _batched(name, partial(_bind, equation, {}), object(), inputs, equation, 0)


def _batched(
    name: str,
    run: Callable[..., Any],
    identity: Any,
    inputs: Sequence[Tensor],
    equation: Any,
    batch: int,
) -> list[Node]:
    results = tuple((var.aval.shape[batch:], _dtype(var)) for var in equation.outvars)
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
    results = tuple((() if key == "axes" else core, _dtype(var)) for var in equation.outvars)
    identity = (name, repr(equation.params | changes))
    function = Function(
        name, partial(_bind, equation, changes), identity, (core,) * len(inputs), results
    )
    nodes = call(function, [place(x, np.argsort(order).tolist(), len(shape)) for x in inputs])
    return nodes if key == "axes" else [place(Tensor(n, shape), order, len(shape)) for n in nodes]
