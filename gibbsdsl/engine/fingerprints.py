"""Digests of what a run computes, which are the same in every process."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from gibbsdsl.engine.programs import structure
from gibbsdsl.ir.nodes import Call, Function, Node, walk
from gibbsdsl.model.declarations import Declaration
from gibbsdsl.tracing.graph import Graph


def of_data(graph: Graph) -> str:
    labels = {name: np.asarray(labels) for name, labels in graph.coords.items()}
    return digest([graph.observed, graph.covariates, labels])


def of_model(graph: Graph) -> str:
    """It follows the traced mathematics, so editing a comment or moving a file changes nothing."""
    return digest([graph.latents, graph.factors, graph.values, graph.samplers, graph.dims])


def digest(value: Any) -> str:
    return Digests().of(value)


class Digests:
    def __init__(self) -> None:
        self._nodes: dict[Node, str] = {}
        self._functions: dict[Function, str] = {}

    def of(self, value: Any) -> str:
        if isinstance(value, Node):
            for node in walk([value], self._nodes):
                self._nodes[node] = self._of_node(node)
            return self._nodes[value]
        if isinstance(value, np.ndarray | jax.Array):
            return self.of_array(np.asarray(value))
        if isinstance(value, Declaration):
            return repr((value.kind, value.name, value.joint, value.symmetric))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._of_fields(value, ())
        if isinstance(value, Mapping):
            return _hashed(sorted(self.of(item) for item in value.items()))
        if isinstance(value, set | frozenset):
            return _hashed(sorted(map(self.of, value)))
        if isinstance(value, list | tuple):
            return _hashed(map(self.of, value))
        return self.of_other(value)

    def of_array(self, array: np.ndarray) -> str:
        if array.dtype.kind not in "biuf":
            return self.of([str(item) for item in array.flat])
        contents = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
        return f"{array.dtype}{array.shape}{contents}"

    def of_other(self, value: Any) -> str:
        text = repr(value)
        return text if isinstance(value, str | bytes) else re.sub(r"0x[0-9a-f]+", "", text)

    def _of_node(self, node: Node) -> str:
        own = self._of_fields(node, ("inputs", "notes", "function"))
        if not isinstance(node, Call):
            return own
        if node.function not in self._functions:
            cores = zip(node.function.core_shapes, node.operands, strict=True)
            examples = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in cores]
            jaxpr = jax.make_jaxpr(node.function.run)(*examples)
            self._functions[node.function] = self.of([structure(jaxpr), list(jaxpr.consts)])
        return _hashed([own, self._functions[node.function]])

    def _of_fields(self, value: Any, skipped: tuple[str, ...]) -> str:
        names = [f.name for f in dataclasses.fields(value) if f.compare and f.name not in skipped]
        return _hashed([type(value).__name__, *(self.of(getattr(value, n)) for n in names)])


def _hashed(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
