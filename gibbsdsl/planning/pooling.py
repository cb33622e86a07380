"""Pooling many like variables into one array, so that they share an update and its code.

Variables of one shape and support are stacked. Small ones that the density treats alike, and their
stacks, are then laid end to end, whatever their shapes and known bounds.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from gibbsdsl.ir.build import positions, read, substitute
from gibbsdsl.ir.nodes import Call, Data, Map, Node, Shape, Tensor, data, walk
from gibbsdsl.ir.tables import compress
from gibbsdsl.planning.lookups import with_lookups
from gibbsdsl.tracing.graph import Graph, Latent

_FEWEST = 16
_LARGEST_JOINED = 128
_LINEAR = frozenset({"add", "sub", "mul", "div", "neg", "convert"})
Places = dict[Latent, tuple[Latent, Any]]
"""The pool that a latent is in, and the position or the slice that it has along the first axis."""


def pooled(graph: Graph, named: Collection[str]) -> Graph:
    """`graph` with like latents pooled, but for those that are `named` or that samplers use."""
    if len(graph.latents) < _FEWEST:
        return graph
    apart: set[Node] = {graph.by_name[name].leaf for name in named if name in graph.by_name}
    apart.update(x.leaf for sampler in graph.samplers for x in sampler.latents)
    apart.update(leaf for sampler in graph.samplers for leaf in sampler.inputs)
    apart.update(x.leaf for x in graph.latents if x.cells is not None)
    stacks = _stacked([x for x in graph.latents if x.leaf not in apart])
    graph = _with_pools(with_lookups(graph, stacks), stacks)
    # Pooling rewrites hints in place, and they count towards the digest that a store has kept.
    for hint in (hint for x in graph.latents for hint in (*x.limits, x.centre)):
        apart.update(hint.node.inputs if hint else ())
    return _with_pools(graph, _joined(graph, [x for x in graph.latents if x.leaf not in apart]))


def _stacked(latents: Sequence[Latent]) -> Places:
    groups: dict[Hashable, list[Latent]] = defaultdict(list)
    for x in latents:
        if not (x.ends or any(x.limits)):
            groups[x.space, x.batch, x.element_rank].append(x)
    places: Places = {}
    for members in (members for members in groups.values() if len(members) >= _FEWEST):
        batch, rank = (len(members), *members[0].batch), members[0].element_rank + 1
        places |= _pool(members, range(len(members)), batch, rank)
    return places


def _joined(graph: Graph, latents: Sequence[Latent]) -> Places:
    """A pool has one update, so only those join that are likely to have had the same."""
    roles, names = _roles(graph), Counter(graph.by_name[name] for name in graph.slots)
    groups: dict[Hashable, list[Latent]] = defaultdict(list)
    for x in latents:
        small = x.size <= _LARGEST_JOINED * names.get(x, 1) and x.element_rank == len(x.batch)
        if small and not any(end and end.node.inputs for end in x.limits):
            groups[x.space, len(x.ends), *map(bool, x.limits), frozenset(roles[x.leaf])].append(x)
    places: Places = {}
    for members in groups.values():
        if len(members) > 1 and sum(names.get(x, 1) for x in members) >= _FEWEST:
            edges = np.cumsum([0, *(x.size for x in members)]).tolist()
            places |= _pool(members, list(map(slice, edges, edges[1:])), (edges[-1],), 1)
    return places


def _roles(graph: Graph) -> Mapping[Node, set[tuple[str, str]]]:
    """For each leaf, the kinds of term that read it, with the functions that it goes through."""
    roles: dict[Node, set[tuple[str, str]]] = defaultdict(set)
    for factor in graph.factors:
        for node in walk([factor.terms.node]):
            if isinstance(node, Call) or (isinstance(node, Map) and node.operation not in _LINEAR):
                name = node.function.name if isinstance(node, Call) else node.operation
                for leaf in node.inputs:
                    roles[leaf].add((factor.form, name))
    return roles


def _pool(members: Sequence[Latent], slots: Sequence[Any], batch: Shape, rank: int) -> Places:
    def gathered(hints: Sequence[Tensor | None], dtype: Any) -> np.ndarray:
        values = np.zeros(batch, dtype)
        for member, slot, hint in zip(members, slots, hints, strict=True):
            if hint and isinstance(hint.node, Data):
                values[slot, ...].reshape(member.batch)[...] = hint.node.value
        return values

    def bound(ends: tuple[Any, ...]) -> Any:
        if ends[0] is None or all(end.node is ends[0].node and not end.node.ndim for end in ends):
            return ends[0] and Tensor(ends[0].node, batch)
        dtype = np.result_type(*{end.node.dtype for end in ends})
        return Tensor(data(compress(gathered(ends, dtype))), batch)

    first, last = members[0], members[-1]
    name = f"{(first.parts or [first.name])[0]} to {(last.parts or [last.name])[-1]}"
    leaf = replace(first.leaf, name=name, shape=batch + first.space.stored_event)
    ends = tuple(map(bound, zip(*(x.ends for x in members), strict=True)))
    low, high = map(bound, zip(*(x.limits for x in members), strict=True))
    centres = data(gathered([x.centre for x in members], jnp.result_type(float)), given=True)
    pool = Latent(name, first.space, leaf, batch, rank, ends, (low, high), Tensor(centres, batch))
    pool.parts = tuple(x.name for x in members)
    return {member: (pool, slot) for member, slot in zip(members, slots, strict=True)}


def _with_pools(graph: Graph, places: Places) -> Graph:
    if not places:
        return graph
    leaves = frozenset(member.leaf for member in places)
    done: dict[Node, Node] = {x.leaf: _within(x, *place) for x, place in places.items()}

    def moved(tensor: Tensor) -> Tensor:
        return tensor._replace(node=substitute(tensor.node, done, lambda node: node.reads(leaves)))

    def slot(name: str, latent: Latent) -> int | slice:
        row, own = graph.slots.get(name), places[latent][1]
        if not isinstance(row, int):
            return own
        size = math.prod(latent.batch[1:])
        return slice(own.start + row * size, own.start + (row + 1) * size)

    for x in graph.latents:
        low, high, x.centre = (hint and moved(hint) for hint in (*x.limits, x.centre))
        x.limits = (low, high)
    return replace(
        graph,
        latents=list(dict.fromkeys(places.get(x, (x,))[0] for x in graph.latents)),
        factors=[replace(factor, terms=moved(factor.terms)) for factor in graph.factors],
        values={name: moved(value) for name, value in graph.values.items()},
        by_name={name: places.get(x, (x,))[0] for name, x in graph.by_name.items()},
        slots=graph.slots
        | {name: slot(name, x) for name, x in graph.by_name.items() if x in places},
        index_uses=[
            use._replace(node=moved(Tensor(use.node, ())).node) for use in graph.index_uses
        ],
    )


def _within(member: Latent, pool: Latent, slot: int | slice) -> Node:
    if isinstance(slot, int):
        return read(pool.leaf, [slot, *positions(member.leaf.shape)])
    event = member.space.stored_event
    rows = np.arange(slot.start, slot.stop).reshape(member.batch + (1,) * len(event))
    return read(pool.leaf, [rows, *positions(event)])
