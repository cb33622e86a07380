"""The many small terms of a network of finite variables, as look-ups in one table.

Terms whose tables differ in shape, or whose variables differ in their number of values, would each
be compiled apart. As look-ups they differ only in their data, and so they stack.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gibbsdsl.families.spaces import Finite
from gibbsdsl.ir.build import add_all, apply, convert, read
from gibbsdsl.ir.nodes import Data, Node, Tensor, data
from gibbsdsl.ir.stacking import at_each
from gibbsdsl.tracing.graph import Graph, Latent

_FEWEST = 32
_LARGEST_TABLE = 1024
_MOST_APART = 16
"""The update of a site that is in no pool evaluates every look-up."""
Places = Mapping[Latent, tuple[Latent, int]]
"""The pool that a latent is in, and its slot there."""


def with_lookups(graph: Graph, places: Places) -> Graph:
    """`graph` with its factors of one term and a few finite sites rewritten, if they are many."""
    sites = {x.leaf: x for x in graph.latents if isinstance(x.space, Finite) and not x.leaf.shape}
    if sum(x not in places for x in sites.values()) > _MOST_APART:
        sites = {leaf: x for leaf, x in sites.items() if x in places}
    counts: dict[Node, int] = {leaf: len(x.space.values) for leaf, x in sites.items()}  # type: ignore[attr-defined]
    order = {leaf: position for position, leaf in enumerate(counts)}
    scopes = {
        position: sorted(node.inputs, key=order.__getitem__)
        for position, (node, shape) in enumerate(factor.terms for factor in graph.factors)
        if math.prod(shape) == 1
        and node.inputs
        and node.inputs <= counts.keys()
        and math.prod(map(counts.__getitem__, node.inputs)) <= _LARGEST_TABLE
    }
    if len(scopes) < _FEWEST:
        return graph
    tables = {p: _table(graph.factors[p].terms.node, own, counts) for p, own in scopes.items()}
    entries = data(np.concatenate([table.ravel() for table in tables.values()]), given=True)
    used = {leaf for scope in scopes.values() for leaf in scope}
    codes = _codes([x for leaf, x in sites.items() if leaf in used], places)
    factors, start = list(graph.factors), 0
    for position, table in tables.items():
        # As given data, a start of 0 or a stride of 1 does not fold away and change the form.
        offsets = [
            apply("mul", codes[leaf], data(math.prod(table.shape[axis + 1 :]), np.int32, True))
            for axis, leaf in enumerate(scopes[position])
        ]
        entry = read(entries, [add_all([data(start, np.int32, True), *offsets])])
        factor, start = graph.factors[position], start + table.size
        factors[position] = replace(factor, terms=Tensor(entry, factor.terms.shape))
    return replace(graph, factors=factors)


def _table(term: Node, scope: Sequence[Node], counts: Mapping[Node, int]) -> np.ndarray:
    shape = tuple(counts[leaf] for leaf in scope)
    states = np.indices(shape).reshape(len(shape), -1)
    values = at_each(term, {x: data(own, x.dtype) for x, own in zip(scope, states, strict=True)})
    assert isinstance(values, Data)
    return np.broadcast_to(values.value.ravel(), states.shape[1:]).reshape(shape)


def _codes(latents: Sequence[Latent], places: Places) -> dict[Node, Node]:
    """Each one's stored value, as an element of one vector that is drawn from all their pools."""
    homes, slots = zip(*(places.get(x, (x, 0)) for x in latents), strict=True)
    vector: Node | None = None
    for home in dict.fromkeys(homes):
        own = np.array([other is home for other in homes])
        part = convert(read(home.leaf, [np.where(own, slots, 0)]), np.int32)
        vector = apply("where", data(own), part, vector) if vector else part
    assert vector
    return {x.leaf: read(vector, [position]) for position, x in enumerate(latents)}
