"""Terms with their references, and the table of which positions of a term read which sites."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gibbsdsl.analysis.references import (
    EVERY_SITE,
    MOST_PAIRS,
    Dependence,
    References,
    pair_count,
    pairs,
)
from gibbsdsl.ir.build import add_all
from gibbsdsl.ir.nodes import Node, Shape
from gibbsdsl.ir.tables import flatten, grid


@dataclass(eq=False)
class Term:
    """An array whose elements read a block's sites. Without `references`, each reads them all."""

    node: Node
    shape: Shape
    sites: Shape
    references: References

    def __post_init__(self) -> None:
        if (
            EVERY_SITE in self.references
            or sum(pair_count(r, self.span) for r in self.references) > MOST_PAIRS
        ):
            self.references = ()

    @property
    def dense(self) -> bool:
        return not self.references

    @property
    def single(self) -> bool:
        """Whether each element reads one site at most, so that the term couples none."""
        return len(self.references) == 1 and self.references[0].members is None

    @property
    def latent(self) -> bool:
        return any(reference.latent for reference in self.references)

    @property
    def span(self) -> Shape:
        """The term's shape along the axes where the sites that it reads change."""
        return np.broadcast_shapes(*(reference.shape for reference in self.references))

    @cached_property
    def incidence(self) -> list[sparse.csr_array]:
        """Disjoint matrices that together say which positions of `span` read each site.

        A few plain references stay apart, since each then reads its site in one known place.
        """
        count, positions = math.prod(self.span), flatten(grid(self.span), self.span)
        parts = [pairs(r, self.sites, positions, count) for r in self.references]
        if len(parts) > 4 or any(r.members is not None for r in self.references):
            parts = [sum(parts[1:], parts[0])]
        disjoint = [part > sum(parts[1:i], parts[0]) if i else part for i, part in enumerate(parts)]
        return [part.T.tocsr() for part in disjoint]


def find_terms(nodes: Sequence[Node], leaves: Collection[Node], sites: Shape) -> list[Term]:
    """`nodes` with their references, and those that read the same sites alike added together."""
    exact, widened = (Dependence(leaves, sites, follow) for follow in (True, False))
    alike: dict[object, tuple[References, list[Node]]] = {}
    for node in nodes:
        references = exact(node) if math.prod(sites) > 1 else (EVERY_SITE,)
        term = Term(node, node.shape, sites, references)
        if math.prod(sites) > 1 and (term.dense or (term.latent and not term.single)):
            references = widened(node)
        if references:
            key = (_trimmed(node.shape), frozenset((r.key, r.mask) for r in references))
            alike.setdefault(key, (references, []))[1].append(node)
    sums = ((add_all(group), references) for references, group in alike.values())
    return [Term(node, node.shape, sites, references) for node, references in sums]


def _trimmed(shape: Shape) -> Shape:
    return _trimmed(shape[1:]) if shape[:1] == (1,) else shape
