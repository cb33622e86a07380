"""Pooling many like variables into one array, so that they share an update and its code."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from gibbsdsl.ir.build import positions, read, substitute
from gibbsdsl.ir.nodes import Data, Node, Tensor, data
from gibbsdsl.tracing.graph import Graph, Latent

_FEWEST = 16


def pooled(graph: Graph, named: Collection[str]) -> Graph:
    """`graph` with like latents pooled, but for those that are `named` or that samplers use."""
    apart = {graph.by_name.get(name) for name in named}
    apart.update(latent for sampler in graph.samplers for latent in sampler.latents)
    read_by_samplers = {leaf for sampler in graph.samplers for leaf in sampler.inputs}
    groups: dict[Hashable, list[Latent]] = {}
    for x in graph.latents:
        plain = x not in apart and x.leaf not in read_by_samplers and not x.ends and x.cells is None
        if plain and x.limits == (None, None) and graph.by_name[x.name] is x:
            groups.setdefault((x.space, x.batch, x.element_rank), []).append(x)
    pools: dict[Latent, tuple[Latent, int]] = {}
    for members in groups.values():
        if len(members) >= _FEWEST:
            pool = _pool(members)
            pools |= {member: (pool, slot) for slot, member in enumerate(members)}
    if not pools:
        return graph
    leaves = frozenset(member.leaf for member in pools)
    done: dict[Node, Node] = {
        m.leaf: read(pool.leaf, [slot, *positions(m.leaf.shape)])
        for m, (pool, slot) in pools.items()
    }

    def moved(tensor: Tensor) -> Tensor:
        return tensor._replace(node=substitute(tensor.node, done, lambda node: node.reads(leaves)))

    for x in graph.latents:
        low, high, x.centre = (hint and moved(hint) for hint in (*x.limits, x.centre))
        x.limits = (low, high)
    return replace(
        graph,
        latents=list(dict.fromkeys(pools.get(x, (x,))[0] for x in graph.latents)),
        factors=[replace(factor, terms=moved(factor.terms)) for factor in graph.factors],
        values={name: moved(value) for name, value in graph.values.items()},
        by_name={name: pools.get(x, (x,))[0] for name, x in graph.by_name.items()},
        slots={name: pools[x][1] for name, x in graph.by_name.items() if x in pools},
        index_uses=[
            use._replace(node=moved(Tensor(use.node, ())).node) for use in graph.index_uses
        ],
    )


def _pool(members: list[Latent]) -> Latent:
    first, name = members[0], f"{members[0].name} to {members[-1].name}"
    leaf = replace(first.leaf, name=name, shape=(len(members), *first.leaf.shape))
    centres = np.zeros((len(members), *first.batch), jnp.result_type(float))
    for slot, member in enumerate(members):
        if member.centre and isinstance(member.centre.node, Data):
            centres[slot] = member.centre.node.value
    centre = Tensor(data(centres, given=True), centres.shape)
    return Latent(name, first.space, leaf, centres.shape, first.element_rank + 1, centre=centre)
