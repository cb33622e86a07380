"""Finding where a model summarises the rows of its data, as `x.mean()` does.

Each function is traced at the training shapes, with an input in the place of every array whose
rows have changed, and the axes along which rows lie are followed through its graph. A node that
reads only data and combines rows is a summary. Values are never compared.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp

from gibbsdsl.errors import ModelError
from gibbsdsl.ir.nodes import Call, Node, Read, Sum, Tensor, Where, placeholder, varying_axes, walk
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.prediction.fit import Change
from gibbsdsl.prediction.forward import Forward, ancestors, parameter_arrays
from gibbsdsl.tracing.functions import Traced

Axes = frozenset[int]
_RUNNING = frozenset({"cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"})


def _follow(node: Node, operands: list[Axes]) -> tuple[Axes, bool]:
    """The row axes of `node`, from those of its operands, and whether it combines rows."""
    rows = Axes().union(*operands)
    if isinstance(node, Read):
        spans = [varying_axes(node.indices[axis].shape) for axis in operands[0]]
        return Axes().union(*operands[1:], *spans), not all(spans)
    if isinstance(node, Sum):
        lost = rows if node.segments else rows.intersection(node.axes)
        return rows - lost, bool(lost)
    if isinstance(node, Call) and node.function.name not in _RUNNING:
        return _follow_call(node, operands)
    return rows, False


def _follow_call(node: Call, operands: list[Axes]) -> tuple[Axes, bool]:
    core, kept, lost = node.core_shape, set(), set()
    for axes, own in zip(operands, node.function.core_shapes, strict=True):
        kept |= {axis + len(own) - len(core) for axis in axes if -axis > len(own)}
        lost |= {own[axis] for axis in axes if -axis <= len(own)}
    # A sort gives order statistics, but a loop may give a value for each row.
    if node.function.name != "sort":
        kept |= {axis for axis, n in enumerate(core, -len(core)) if n in lost}
    return Axes(kept), bool(lost)


class _Flow(NamedTuple):
    """What a function's result owes to the rows that have changed."""

    rows: Axes = Axes()
    from_data: bool = True
    """Whether it reads no variable."""
    summarises: bool = False
    """Whether the function combines rows of data."""
    pools: bool = False
    """Whether it, or a function before it, combines rows of values that read variables."""
    readable: bool = True


class Summaries:
    def __init__(self, trained: Forward, change: Change) -> None:
        self.trained, self._change, self._model = trained, change, trained.model
        self._flows: dict[str, _Flow] = {}

    def is_summary(self, name: str) -> bool:
        """Whether this is a deterministic that reduces changed data to something without rows."""
        if self._model[name].kind != "deterministic":
            return False
        flow = self._flow(name)
        if not flow.from_data or flow.rows or not flow.summarises:
            return False
        shape = self.trained.result(name).shape
        return self._change.lengths.isdisjoint(shape) if flow.readable else not shape

    def check(self, declaration: Declaration) -> None:
        """Refuse a function that would take a summary of the new data."""
        flow = self._flow(declaration.name)
        columns = ancestors(self._model, declaration.inputs, self._is_deterministic)
        which = ", ".join(map(repr, sorted(columns.intersection(self._change.rows))))
        if not flow.readable:
            raise ModelError(
                f"The function of {declaration} needs the values of the new data ({which}) while "
                "it is traced, so it may be taking a summary of them. Write it with jax.numpy and "
                "without boolean masks, and make each summary a deterministic of its own."
            )
        if flow.summarises:
            raise ModelError(
                f"The function of {declaration} combines rows of the data ({which}), as x.mean() "
                "does, and that summary would change with the new data. Make the summary a "
                "deterministic of its own, which keeps its training value; or compute the result "
                "beforehand, and pass it as data."
            )
        if flow.pools and flow.rows and declaration.kind == "observed":
            warnings.warn(
                f"Each row of {declaration} depends on a summary over rows of ({which}) that also "
                "reads variables. That summary is taken over the new rows.",
                stacklevel=2,
            )

    def _is_deterministic(self, name: str) -> bool:
        return self._model[name].kind == "deterministic"

    def _flow(self, name: str) -> _Flow:
        stack = [name]
        while name not in self._flows:
            inputs = self._model[stack[-1]].inputs if self._change.rows else ()
            waiting = [
                read
                for read in inputs
                if read in self._model and self._is_deterministic(read) and read not in self._flows
            ]
            if waiting and waiting[0] not in stack:
                stack.append(waiting[0])
            else:
                last = stack.pop()
                self._flows[last] = (
                    self._trace(self._model[last]) if inputs and not waiting else _Flow()
                )
        return self._flows[name]

    def _argument_flow(self, name: str) -> _Flow:
        if name in self._model and self._is_deterministic(name):
            flow = self._flows[name]
            if self.is_summary(name):
                return _Flow()
            if flow.rows or not flow.summarises:
                return flow
            # Where its rows lie is unknown, so every axis may hold them.
            return flow._replace(rows=Axes(varying_axes(self.trained.result(name).shape)))
        is_variable = name in self._model and self._model[name].kind == "variable"
        return _Flow(self._change.rows.get(name, Axes()), not is_variable)

    def _trace(self, declaration: Declaration) -> _Flow:
        flows = list(map(self._argument_flow, declaration.inputs))
        from_data, pools = all(f.from_data for f in flows), any(f.pools for f in flows)
        if not any(flow.rows for flow in flows):
            return _Flow(from_data=from_data, pools=pools)
        arguments = list(self.trained.traced(declaration).arguments)
        rows: dict[Node, Axes] = {}
        for i, flow in enumerate(flows):
            if flow.rows and isinstance(value := arguments[i], Tensor):
                leaf = placeholder(declaration.inputs[i], value.shape, value.node.dtype)
                arguments[i], rows[leaf] = Tensor(leaf, value.shape), flow.rows
        variables = {
            leaf
            for value, flow in zip(arguments, flows, strict=True)
            if not flow.from_data and isinstance(value, Tensor)
            for leaf in value.node.inputs
        }
        finish: Callable[[Any], Iterable[Any]] = parameter_arrays
        if declaration.kind == "deterministic":
            finish = lambda result: [jnp.asarray(result)]  # noqa: E731
        try:
            roots = [tensor.node for tensor in Traced(declaration, arguments, [])(finish)]
        except ModelError:
            self.trained.traced(declaration)(finish)  # Any other fault is reported as itself.
            return _Flow(Axes(), from_data, True, pools, readable=False)
        summarises, leaves = False, frozenset(rows)
        for node in walk(roots, Where(lambda node: node in leaves or not node.reads(leaves))):
            rows[node], combines = _follow(node, [rows.get(o, Axes()) for o in node.operands])
            summarises |= combines and not node.reads(variables)
            pools |= combines and node.reads(variables)
        found = Axes().union(*(rows.get(root, Axes()) for root in roots))
        return _Flow(found, from_data, summarises, pools)
