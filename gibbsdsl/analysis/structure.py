"""Everything that the planner and the lowering need to know about one block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.colouring import Colouring, colour, one_at_a_time
from gibbsdsl.analysis.incidence import Term, find_terms
from gibbsdsl.analysis.terms import split
from gibbsdsl.ir.build import apply
from gibbsdsl.ir.nodes import Node, Where, walk
from gibbsdsl.ir.stacking import stack_alike
from gibbsdsl.tracing.graph import Graph, Latent, Law


@dataclass(frozen=True, eq=False)
class Structure:
    block: Block
    terms: Sequence[Term]
    colouring: Colouring
    notes: dict[str, Any] = field(default_factory=dict)
    """What later passes have derived from it."""

    @property
    def cost(self) -> int:
        """Roughly, the size of the largest array in each term, added up."""
        skip = Where(lambda node: not node.reads(self.block.leaves))
        return sum(max(node.size for node in walk([term.node], skip)) for term in self.terms)


def block_terms(graph: Graph, block: Block) -> list[Node]:
    stacks = stack_alike(split(graph.terms, block.leaves))
    # A stack of equal terms has no axis for them.
    return [apply("mul", s.node, math.prod(s.shape) // s.node.size) for s in stacks]


def analyse(
    block: Block,
    nodes: Sequence[Node],
    single: bool = False,
    proposals: Sequence[Law] = (),
    lattices: bool = True,
) -> Structure:
    """The terms `nodes` as a block reads them, and a colouring of its sites.

    The sites that one of `proposals` reads to propose another are kept apart as well.
    """
    terms = find_terms(nodes, block.leaves, block.shape)
    if single:
        return Structure(block, terms, one_at_a_time(block.shape))
    densities = [law.log_density.node for law in proposals]
    reads = find_terms(densities, [*block.leaves, *(law.point for law in proposals)], block.shape)
    return Structure(block, terms, colour([*terms, *reads], block.shape, lattices))


def whole(graph: Graph, latents: tuple[Latent, ...]) -> Structure:
    """`latents` as one site."""
    block = Block(latents, 0)
    return analyse(block, block_terms(graph, block))
