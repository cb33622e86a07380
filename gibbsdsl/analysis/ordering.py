"""An order in which to eliminate finite sites: always the one that adds the fewest new ties."""

from __future__ import annotations

import heapq
import math
from itertools import combinations

import numpy as np
from scipy import sparse

from gibbsdsl.analysis.factors import Factors, TooWide


def neighbours(factors: Factors, chosen: list[np.ndarray] | None = None) -> sparse.csr_array:
    """Which sites share a row, among the `chosen` rows of each probe."""
    count, ends = len(factors.counts), [np.zeros((2, 0), int)]
    for i, probe in enumerate(factors.probes):
        scopes = probe.scopes if chosen is None else probe.scopes[chosen[i]]
        ends += [np.stack(pair)[:, pair[1] >= 0] for pair in combinations(scopes.T, 2)]
    first, second = np.concatenate(ends, 1)
    graph = sparse.csr_array((np.ones(len(first), bool), (first, second)), (count, count))
    return graph + graph.T


def eliminate(
    graph: sparse.csr_array, counts: np.ndarray, largest: float, priority: np.ndarray | None = None
) -> dict[int, list[int]]:
    """Each site in its turn, with the neighbours that it has then.

    No site with those neighbours has more than `largest` states. Where that cannot be, sites of
    the lowest `priority` are left out, or without one, `TooWide` is raised.
    """
    sizes, starts, others = counts.tolist(), graph.indptr.tolist(), graph.indices.tolist()
    around = {site: set(others[starts[site] : starts[site + 1]]) for site in range(len(sizes))}

    def cost(site: int) -> tuple[float, float, int]:
        own = around[site]
        states = (
            math.prod(sizes[other] for other in own) * sizes[site] if len(own) < 32 else math.inf
        )
        if states > largest:
            return math.inf, len(own), site
        return sum(len(own - around[other]) - 1 for other in own), states, site

    costs = {site: cost(site) for site in around}
    waiting, found = sorted(costs.values()), {}
    while waiting:
        entry = heapq.heappop(waiting)
        if costs.get(site := entry[2]) != entry:
            continue
        if entry[0] < math.inf:
            found[site] = around[site]
        elif priority is None:
            raise TooWide
        else:
            heapq.heappush(waiting, entry)
            site = min(around, key=lambda site: (priority[site], -len(around[site])))
        own = around.pop(site)
        del costs[site]
        for other in own:
            around[other].discard(site)
            if site in found:
                around[other] |= own - {other}
        filled = site in found and entry[0] > 0
        further = (around[other] for other in own if filled and len(around[other]) < 32)
        for other in own.union(*further):
            if (new := cost(other)) != costs[other]:
                costs[other] = new
                heapq.heappush(waiting, new)
    return {site: [other for other in own if other in found] for site, own in found.items()}
