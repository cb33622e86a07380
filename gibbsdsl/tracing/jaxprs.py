"""From a jaxpr to the term graph, one equation at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.extend.core import Literal, jaxprs_in_params
from jax.lax import GatherScatterMode

from gibbsdsl.ir.build import apply, call, convert, times_log
from gibbsdsl.ir.nodes import Data, Function, Node, Tensor, data
from gibbsdsl.ir.special import positive_inverse, positive_log_det
from gibbsdsl.ir.tables import grid
from gibbsdsl.tracing.arithmetic import REDUCTIONS, elementwise
from gibbsdsl.tracing.graph import IndexUse
from gibbsdsl.tracing.indexing import Indexer, is_chosen_filler
from gibbsdsl.tracing.opaque import batched, bind, dtype_of, live_equations, opaque_primitive
from gibbsdsl.tracing.rearranging import REARRANGEMENTS

_INLINED = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
}
_IDENTITIES = frozenset({"copy", "copy_p", "stop_gradient", "optimization_barrier", "device_put"})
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


def _library_name(jaxpr: Any) -> str | None:
    """The name of the library function that `jaxpr` is the body of. Users' own have none."""
    name, _, place = (jaxpr.debug_info.func_src_info or "").partition(" at ")
    folders = ("/jax/_src/", "/gibbsdsl/ir/")
    return name if any(folder in place.replace("\\", "/") for folder in folders) else None


class Reader:
    """Reads the jaxprs of one function."""

    def __init__(
        self, origin: str, *, constants_are_data: bool = False, checking: bool = True
    ) -> None:
        self.indexer = indexer = Indexer(origin, checking)
        self._constants_are_data = constants_are_data
        self._rules: dict[str, Callable[..., list[Node] | None]] = {
            **REARRANGEMENTS,
            **REDUCTIONS,
            **dict.fromkeys(["scatter-mul", "scatter-min", "scatter-max"], indexer.other_scatter),
            "gather": indexer.gather,
            "scatter": indexer.scatter,
            "scatter-add": indexer.scatter_add,
            "dynamic_slice": indexer.dynamic_slice,
            "dynamic_update_slice": indexer.dynamic_update_slice,
            "iota": lambda _, p, s: [data(grid(s[0])[p["dimension"]], p["dtype"])],
        }

    def read(self, jaxpr: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
            array = np.asarray(value, dtype_of(var))
            plain = array.ndim == 0 and (array in (0, 1) or not np.isfinite(array))
            known[var] = Tensor(
                data(array, given=self._constants_are_data and not plain), array.shape
            )

        def get(var: Any) -> Tensor:
            if isinstance(var, Literal):
                return Tensor(data(var.val, dtype_of(var)), np.shape(var.val))
            return known[var]

        makers: dict[Any, Any] = {}
        takes = _library_name(jaxpr) in _USERS_INDEXING
        for equation in live_equations(jaxpr)[0]:
            operands = list(map(get, equation.invars))
            nodes = self._equation(equation, operands)
            for var, node in zip(equation.outvars, nodes, strict=True):
                known[var], makers[var] = (
                    Tensor(convert(node, dtype_of(var)), var.aval.shape),
                    equation,
                )
            self._follow_indices(equation, operands, known[equation.outvars[0]], makers)
            if takes and equation.params.get("name") == "_where":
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
        dtypes = [dtype_of(var) for var in equation.outvars]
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
            else elementwise(name, params, operands, dtypes[0])
        )
        if name in _CONTROL_FLOW and self.indexer.checking and _indexes(equation):
            self._watch(equation, inputs)
        return nodes or opaque_primitive(equation, inputs)

    def _watch(self, equation: Any, inputs: list[Tensor]) -> None:
        """Have the indices inside a loop or branch checked whenever the model is probed."""

        def strays(*arrays: Any) -> list[Any]:
            error, _ = checkify.checkify(partial(bind, equation, {}), checkify.index_checks)(
                *arrays
            )
            flags = [
                leaf.any() for leaf in jax.tree.leaves(error) if jnp.result_type(leaf) == np.bool_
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
                    *(convert(x, dtype_of(equation.outvars[0])) for x in operands[-2:])
                )
            ]
        if name in ("softplus", "log_ndtr") and operands[-1].dtype.kind == "f":
            return [apply(name, operands[-1])]
        if name in _MATRIX_FUNCTIONS and len(inputs) == 1:
            run = _MATRIX_FUNCTIONS[name]
            return batched(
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
