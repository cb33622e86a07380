"""Finding small groups of finite variables that must move together.

Under hard or nearly hard constraints, single-site moves may be unable to leave a feasible state.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from scipy.cluster.hierarchy import DisjointSet

from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.structure import Structure
from gibbsdsl.families.spaces import Finite
from gibbsdsl.ir.bounds import bounds
from gibbsdsl.tracing.graph import Latent
from gibbsdsl.updates.enumeration import log_states

_MOST_STATES = 4096
_BUDGET = 2**19
_LOOSE = 6.0
"""A term whose values differ by less than this cannot trap a chain for long."""


def tied_groups(structures: Mapping[Latent, Structure]) -> Iterator[tuple[Latent, ...]]:
    finite = {x.leaf: x for x in structures if isinstance(x.space, Finite)}
    groups, tied = DisjointSet(finite.values()), set()
    for latent in finite.values():
        for term in structures[latent].terms:
            low, high = bounds(term.node)
            if not high - low < _LOOSE:
                others = [finite[leaf] for leaf in term.node.inputs if leaf in finite]
                for other in others:
                    groups.merge(latent, other)
                if len(others) > 1 or (not term.single and structures[latent].colouring.count > 1):
                    tied.add(latent)
    order = list(finite.values())
    for members in groups.subsets():
        if not tied.isdisjoint(members):
            group = tuple(latent for latent in order if latent in members)
            states = math.exp(min(log_states(Block(group, 0)), 100))
            if (
                states < _MOST_STATES + 1
                and states * sum(structures[x].cost for x in group) <= _BUDGET
            ):
                yield group
