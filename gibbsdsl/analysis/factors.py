"""The terms of finite variables as tables, each over the few sites that one element reads.

Sites are coloured so that no element reads two of one colour. Giving every site of a colour one
value, in every combination, then lists every element's table at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.colouring import colour_sites
from gibbsdsl.analysis.incidence import Term
from gibbsdsl.analysis.references import Dependence, pairs
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import Node, Tensor
from gibbsdsl.ir.products import known
from gibbsdsl.ir.tables import flatten, grid

FORBIDDEN = -1e30
"""Stands for -inf, so that sums and products with zero stay numbers."""
_WIDEST = 20
_MOST_VALUES = 2**25
_MOST_BATCHED = 2**17


class TooWide(Exception):
    """The tables would be too large."""


@dataclass(frozen=True, eq=False)
class Probe:
    """The elements `rows` of a term, at each combination of values for the colours."""

    node: Node
    rows: np.ndarray
    scopes: np.ndarray
    """The sites that each row reads, padded with -1."""
    colours: np.ndarray
    radices: tuple[int, ...]

    @property
    def places(self) -> np.ndarray:
        """For each of `scopes`, what its value counts for in the number of a combination."""
        by_colour = np.cumprod([1, *self.radices[:0:-1]])[::-1]
        return np.where(self.scopes >= 0, by_colour[self.colours[self.scopes]], 0)

    @property
    def size(self) -> int:
        return math.prod(self.radices) * len(self.rows)


def reads_of(block: Block, term: Node) -> sparse.csr_array:
    """Which sites each element of `term` reads. Sites count through the block's latents."""
    parts = []
    for leaf in block.leaves:
        references = Dependence([leaf], leaf.shape, False)(term)
        own = Term(term, term.shape, leaf.shape, references)
        part = sparse.csr_array((term.size, leaf.size), dtype=bool)
        if references and own.dense:
            if leaf.size > _WIDEST:
                raise TooWide
            part = sparse.csr_array(np.ones(part.shape, bool))
        for reference in own.references:
            part += pairs(reference, leaf.shape, flatten(grid(term.shape), term.shape), term.size)
        parts.append(part)
    reads = sparse.hstack(parts, format="csr")
    if np.diff(reads.indptr).max() > _WIDEST:
        raise TooWide
    return reads


def _batches(
    scopes: np.ndarray, counts: np.ndarray, most: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Colours, and the rows that they keep apart in `most` combinations, till all are done."""
    sizes = counts.tolist()
    waiting = {
        row: sorted((site for site in scope if site >= 0), key=lambda site: -sizes[site])
        for row, scope in enumerate(scopes.tolist())
    }
    while waiting:
        colours: dict[int, int] = {}
        radices, chosen = [1] * scopes.shape[1], np.zeros(len(scopes), bool)
        for row, sites in list(waiting.items()):
            taken = {colours[site] for site in sites if site in colours}
            free = (colour for colour in range(len(radices)) if colour not in taken)
            own = {colours[site] if site in colours else next(free): site for site in sites}
            wider = [max(n, sizes[own[c]]) if c in own else n for c, n in enumerate(radices)]
            if len(own) == len(sites) and math.prod(wider) <= most:
                colours |= {site: colour for colour, site in own.items()}
                radices, chosen[row] = wider, True
                del waiting[row]
        yield np.array([colours.get(site, 0) for site in range(len(sizes))]), chosen


class Factors:
    """Tables over the sites that are not `held`, which keep their current values."""

    def __init__(
        self,
        block: Block,
        terms: Sequence[Node],
        held: np.ndarray | None = None,
        most: int = _MOST_VALUES,
    ) -> None:
        """Raises `TooWide` if listing them would evaluate more than `most` values."""
        self.block, self.terms = block, terms
        self.counts = np.concatenate(
            [np.full(x.size, len(x.space.values)) for x in block.latents]  # type: ignore[attr-defined]
        )
        """How many values each site has."""
        self.held = np.zeros(len(self.counts), bool) if held is None else held
        self.constant = held is None and all(t.inputs <= set(block.leaves) for t in terms)
        self.probes = [probe for term in terms for probe in self._probes(term)]
        self.cost = sum(math.prod(probe.radices) * probe.node.size for probe in self.probes)
        if self.cost > most:
            raise TooWide

    def _probes(self, term: Node) -> Iterator[Probe]:
        reads = sparse.csr_array(reads_of(self.block, term).multiply(~self.held))
        reads.eliminate_zeros()
        widths = np.diff(reads.indptr)
        rows, width = np.flatnonzero(widths), widths.max()
        if not width:
            return
        depth = np.arange(width)
        entries = np.minimum(reads.indptr[rows, None] + depth, reads.nnz - 1)
        scopes = np.where(depth < widths[rows, None], reads.indices[entries], -1)
        colours = colour_sites(reads.T.tocsc())
        batches = [(colours, np.ones(len(rows), bool))]
        if width == 2:
            # Two colours that differ do so in some bit, so pairs never need more than two at once.
            differ = np.where(scopes[:, 1] < 0, 1, colours[scopes[:, 0]] ^ colours[scopes[:, 1]])
            lowest = differ & -differ
            batches = [((colours & bit > 0) * 1, lowest == bit) for bit in np.unique(lowest)]
        elif width > 2 and len(rows) <= _MOST_BATCHED:
            largest = np.where(scopes < 0, 1.0, self.counts[scopes]).prod(1).max()
            if math.prod(self._radices(colours, scopes)) > 16 * largest:
                batches = list(_batches(scopes, self.counts, 2 * largest))
        for own, chosen in batches:
            yield Probe(term, rows[chosen], scopes[chosen], own, self._radices(own, scopes[chosen]))

    def _radices(self, colours: np.ndarray, scopes: np.ndarray) -> tuple[int, ...]:
        sites, radices = scopes[scopes >= 0], np.ones(colours.max() + 1, int)
        np.maximum.at(radices, colours[sites], self.counts[sites])
        return tuple(radices.tolist())

    def split(self, codes: Array) -> tuple[Array, ...]:
        """Each latent's value, from a code for each site."""
        leaves = self.block.leaves
        parts = jnp.split(codes, np.cumsum([leaf.size for leaf in leaves])[:-1])
        return tuple(a.reshape(x.shape).astype(x.dtype) for a, x in zip(parts, leaves, strict=True))

    def tables(
        self, scope: Callable[[tuple[Array, ...]], Scope], current: Array | None
    ) -> list[Array]:
        """For each probe, its values by combination and row."""

        def table(probe: Probe) -> Array:
            def at(digits: Array) -> Array:
                codes = jnp.minimum(digits[known(probe.colours)()], known(self.counts - 1)())
                if current is not None and self.held.any():
                    codes = jnp.where(known(self.held)() > 0, current, codes)
                values = scope(self.split(codes)).tensor(Tensor(probe.node, probe.node.shape))
                whole = len(probe.rows) == probe.node.size
                return values.ravel() if whole else values.ravel()[known(probe.rows)()]

            combinations = np.indices(probe.radices).reshape(len(probe.radices), -1).T
            values = jax.vmap(at)(known(combinations)())
            return jnp.where(jnp.abs(values) < -FORBIDDEN, values, FORBIDDEN)

        return [table(probe) for probe in self.probes]

    @cached_property
    def known_tables(self) -> list[np.ndarray]:
        """The same on the host, with any other variable at a stored value of zero."""
        others = frozenset().union(*(term.inputs for term in self.terms)) - set(self.block.leaves)

        def scope(values: tuple[Array, ...]) -> Scope:
            zeros = {leaf: jnp.zeros(leaf.shape, leaf.dtype) for leaf in others}
            return Scope(zeros | dict(zip(self.block.leaves, values, strict=True)))

        return at_once(lambda: self.tables(scope, None))

    @cached_property
    def interactions(self) -> list[np.ndarray]:
        """For each row of each probe, half the range of what no sum over its sites explains."""
        found = []
        for probe, table in zip(self.probes, self.known_tables, strict=True):
            values = table.reshape(*probe.radices, -1)
            axes = set(range(len(probe.radices)))
            additive = sum(values.mean(tuple(axes - {axis}), keepdims=True) for axis in axes)
            spread = np.ptp((values - additive).reshape(table.shape), axis=0) / 2
            found.append(np.where((probe.scopes >= 0).sum(1) > 1, spread, 0))
        return found


def at_once(function: Callable[[], Any]) -> Any:
    """The NumPy result of `function`, compiled as one program, even while another is traced."""
    with jax.core.eval_context():
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
        flat = jax.jit(lambda constants: jax.core.eval_jaxpr(jaxpr, constants))(jaxpr.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.device_get(flat))
