"""A stage's conditional at one state, as updates see it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.analysis.algebra import Statistic
from gibbsdsl.families.spaces import Space
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Input, Node, Tensor, Where, walk
from gibbsdsl.ir.platforms import fence
from gibbsdsl.lowering.local import LocalGraph
from gibbsdsl.tracing.graph import KEY, Law
from gibbsdsl.updates.base import Classes, Values, by_site


class LocalConditional:
    """The `Conditional` of one colour at one state."""

    def __init__(self, graph: LocalGraph, others: Scope, own: Mapping[Node, Array]) -> None:
        scope = others.bind(own)
        self._graph, self._others, self._scope = graph, others, scope
        self.block, self.shape = graph.block, graph.stage.shape
        self.current: Values = tuple(map(scope.tensor, graph.current))

    @property
    def width(self) -> int:
        graph = self._graph
        moving = walk([graph.common_density], Where(lambda node: not node.reads(graph.common)))
        return max([graph.stage.size, *(node.size for node in moving)])

    def _evaluate(self, tensor: Tensor, values: Mapping[Input, Array]) -> Array:
        return self._scope.bind(values).tensor(tensor)

    def prepare(self, view: str | None) -> None:
        """Evaluate now what every candidate shares, so that no loop over candidates repeats it."""
        graph = self._graph
        self._scope.prepare(graph.roots(view), graph.candidates + graph.common)

    def natural_parameters(
        self, whole: Space | None = None, given: Values = ()
    ) -> dict[Statistic, Array]:
        graph = self._graph
        natural = graph.natural if whole is None else graph.natural_in(whole)
        scope = self._scope.bind(dict(zip(graph.common, given, strict=False)))
        # A rejection loop must not take its parameters' sums again in each attempt.
        values = fence(list(map(scope.tensor, natural.values())))
        return dict(zip(natural, values, strict=True))

    def scope(self, values: Values) -> Scope:
        return self._others.bind(dict(zip(self.block.leaves, values, strict=False)))

    def log_density(self, values: Values) -> Array:
        graph = self._graph
        found = self._evaluate(
            Tensor(graph.density, self.shape), dict(zip(graph.candidates, values, strict=True))
        )
        return jnp.where(jnp.abs(found) < jnp.inf, found, -jnp.inf)

    def log_density_at(self, value: Values) -> Array:
        graph = self._graph
        return self._evaluate(
            Tensor(graph.common_density, self.shape), dict(zip(graph.common, value, strict=True))
        )

    def classes(self, values: Sequence[Sequence[np.ndarray]]) -> Classes | None:
        graph, table = self._graph, self._graph.tabulation
        if table is None:
            return None
        chances = table.chances([dict(zip(graph.common, value, strict=True)) for value in values])
        return Classes(
            self._scope.tensor(Tensor(table.classes, self.shape)),
            [self._scope.tensor(Tensor(column, (table.count,))) for column in chances],
        )

    def at_sites(self, tensor: Tensor, key: Array | None = None) -> Array:
        return self._evaluate(self._graph.at_sites(tensor), {} if key is None else {KEY: key})

    def log_law(self, laws: Sequence[Law], points: Values, given: Values) -> Array:
        graph = self._graph
        values = dict(zip(graph.points + graph.candidates, points + given, strict=True))
        parts = (self._evaluate(graph.law_at_sites(laws, i), values) for i in range(len(laws)))
        return sum((by_site(part, self.shape).sum(-1) for part in parts), jnp.zeros(self.shape))

    def new_sums(self, values: Values) -> list[Array]:
        graph = self._graph
        scope = self._scope.bind(dict(zip(graph.candidates, values, strict=True)))
        return [
            scope.tensor(Tensor(node, s.node.shape))
            for node, s in zip(graph.new_sums, graph.sums, strict=True)
        ]
