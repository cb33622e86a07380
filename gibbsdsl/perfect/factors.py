"""A finite model as tables: for each element of each term, its value at every value of its sites.

Which sites an element reads comes from the term graph. Its table is then complete, not a sample,
so what is read off the tables, such as monotonicity, is proved.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.colouring import Listed, colour
from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.references import EVERY_SITE, Dependence, Reference, pair_count, pairs
from gibbsdsl.analysis.structure import block_terms
from gibbsdsl.engine.programs import Program
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Finite
from gibbsdsl.ir.nodes import Node, data
from gibbsdsl.ir.tables import flatten, grid
from gibbsdsl.tracing.graph import Graph

MOST_ENTRIES = 2**26
"""The most numbers in the tables, counting each once for each site that it reads."""
_MOST_WORK = 2**32
_BATCH = 2**20


class Factors(NamedTuple):
    """Factors that read equally many sites."""

    sites: np.ndarray
    """A row for each factor, in increasing order."""
    tables: np.ndarray
    """Its log-density, with an axis for each site. A site with few values repeats its last."""


@dataclass(frozen=True)
class FactorGraph:
    sizes: np.ndarray
    """How many values each site has. The sites are the elements of all latents, end to end."""
    fields: np.ndarray
    """For each site and value, the terms that read no other site."""
    factors: list[Factors]
    colours: np.ndarray


def by_latent(graph: Graph, codes: Array) -> dict[str, Array]:
    """The stored value of each latent, from the codes of all the sites."""
    parts = jnp.split(codes, np.cumsum([x.size for x in graph.latents])[:-1])
    return {
        x.name: part.reshape(x.leaf.shape).astype(x.leaf.dtype)
        for x, part in zip(graph.latents, parts, strict=True)
    }


def tabulated(graph: Graph, device: Any) -> FactorGraph:
    spaces = [x.space for x in graph.latents if isinstance(x.space, Finite)]
    sizes = np.repeat([len(space.values) for space in spaces], [x.size for x in graph.latents])
    values = int(sizes.max())
    nodes = block_terms(graph, Block(tuple(graph.latents), 0))
    reads = sparse.vstack(
        [_reads(graph, node) for node in nodes] or [sparse.csr_array((0, len(sizes)))], "csr"
    )
    reads.sort_indices()
    arities = np.diff(reads.indptr)
    rows = {int(a): np.flatnonzero(arities == a) for a in np.unique(arities[arities > 0])}
    entries = len(sizes) * values + sum(a * len(own) * values**a for a, own in rows.items())
    if entries > MOST_ENTRIES:
        raise _too_large(max(rows, default=1))
    scopes = {a: reads.indices[reads.indptr[own, None] + np.arange(a)] for a, own in rows.items()}
    colours = _coloured([own for a, own in scopes.items() if a > 1], len(sizes))
    fields = np.where(np.arange(values) < sizes[:, None], 0.0, -np.inf)
    evaluate, factors = _Evaluator(graph, nodes, sizes, device), []
    for arity, sites in scopes.items():
        merged = _merged(sites, evaluate.tables(rows[arity], sites, colours))
        if arity == 1:
            fields[merged.sites[:, 0]] += merged.tables
        else:
            factors.append(merged)
    return FactorGraph(sizes, fields, factors, colours)


def _reads(graph: Graph, node: Node) -> sparse.csr_array:
    """Which sites each element of a term reads."""
    positions, first = flatten(grid(node.shape), node.shape), 0
    shape = (node.size, sum(x.size for x in graph.latents))
    parts = [sparse.coo_array(shape, dtype=bool)]
    for latent in graph.latents:
        references = Dependence([latent.leaf], latent.batch, False)(node)
        for reference in references:
            everything = reference is EVERY_SITE or latent.size == 1
            count = node.size * latent.size if everything else pair_count(reference, node.shape)
            if count > MOST_ENTRIES or (everything and latent.size > 26):
                raise _too_large(latent.size)
            own = sparse.coo_array(
                np.ones((node.size, latent.size), bool)
                if everything
                else pairs(reference, latent.batch, positions, node.size)
            )
            parts.append(sparse.coo_array((own.data, (own.row, own.col + first)), shape))
        first += latent.size
    return sparse.csr_array(sum(parts[1:], parts[0]))


def _coloured(scopes: Sequence[np.ndarray], count: int) -> np.ndarray:
    def term(sites: np.ndarray) -> Term:
        references = tuple(Reference((data(column),), data(True)) for column in sites.T)
        return Term(data(0.0), sites.shape[:1], (count,), references)

    colouring = colour(list(map(term, scopes)), (count,), lattices=False)
    return colouring.colours if isinstance(colouring, Listed) else np.zeros(count, int)


class _Evaluator:
    """Fills in many tables at once, by giving one value to all the sites in a *slot*."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], sizes: np.ndarray, device: Any) -> None:
        def terms(codes: Array) -> Array:
            scope = graph.scope(by_latent(graph, codes))
            return jnp.concatenate([jnp.zeros(0), *(scope(node).ravel() for node in nodes)])

        self._sizes, self._values, self._work = sizes, int(sizes.max()), 0
        self._cost = len(sizes) + sum(node.size for node in nodes)
        self._batch = int(np.clip(_BATCH // self._cost, 1, min(self._values**2, 256)))
        example = np.zeros((self._batch, len(sizes)), np.int32)
        self._program = Program(jax.vmap(terms), device, example)

    def tables(self, rows: np.ndarray, sites: np.ndarray, colours: np.ndarray) -> np.ndarray:
        arity, random = sites.shape[1], np.random.default_rng(0)
        shape = (self._values,) * arity
        digits = np.indices(shape, np.int32).reshape(arity, -1).T
        tables = np.empty((len(rows), len(digits)))
        slots, waiting = colours % arity, np.arange(len(rows))
        while waiting.size:
            # A factor is done in the round that puts its sites in different slots.
            own = slots[sites[waiting]]
            apart = (1 << own).sum(1) == (1 << arity) - 1
            done, own, waiting = waiting[apart], own[apart], waiting[~apart]
            for first in range(0, len(digits) if done.size else 0, self._batch):
                batch = digits[np.arange(first, first + self._batch) % len(digits)]
                found = self._at(batch[:, slots], arity)[:, rows[done]]
                tables[done, np.ravel_multi_index(tuple(batch[:, own].T), shape).T] = found
            chosen = sites[random.permutation(waiting)]
            slots[chosen] = random.permuted(np.broadcast_to(np.arange(arity), chosen.shape), axis=1)
        return np.where(abs(tables) < np.inf, tables, -np.inf).reshape(len(rows), *shape)

    def _at(self, codes: np.ndarray, arity: int) -> np.ndarray:
        self._work += self._batch * self._cost + 10_000
        if self._work > _MOST_WORK:
            raise _too_large(arity)
        return np.asarray(self._program(np.minimum(codes, self._sizes - 1).astype(np.int32)))


def _merged(sites: np.ndarray, tables: np.ndarray) -> Factors:
    """One factor for each set of sites, since a sum is bounded more tightly than its parts."""
    order = np.lexsort(sites.T[::-1])
    sites = sites[order]
    firsts = np.flatnonzero(np.append(True, (sites[1:] != sites[:-1]).any(1)))
    flat = tables[order].reshape(len(sites), math.prod(tables.shape[1:]))
    summed = flat if len(firsts) == len(sites) else np.add.reduceat(flat, firsts)
    return Factors(sites[firsts], summed.reshape(-1, *tables.shape[1:]))


def _too_large(arity: int) -> ModelError:
    return ModelError(
        f"gd.perfect_sample lists every value of every term, in at most {MOST_ENTRIES:,} numbers, "
        f"and this model needs more: its widest term reads {arity:,} elements. Write wide terms as "
        "sums of narrow ones, such as `s[:, None] * s` for `s.sum() ** 2`, or use gd.sample."
    )
