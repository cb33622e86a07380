"""Which variables share terms, and small questions that several rules ask."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gibbsdsl.families.spaces import Continuous, PositiveDefinite
from gibbsdsl.tracing.graph import Graph, Latent
from gibbsdsl.updates.elliptical import MOST_COORDINATES


def connected(graph: Graph, latents: Sequence[Latent]) -> list[tuple[Latent, ...]]:
    """`latents` in groups, between which no term reads."""
    sets, leaves = DisjointSet([x.leaf for x in latents]), {x.leaf for x in latents}
    for factor in graph.factors:
        for pair in pairwise(factor.terms.node.inputs & leaves):
            sets.merge(*pair)
    groups: dict[object, list[Latent]] = {}
    for latent in latents:
        groups.setdefault(sets[latent.leaf], []).append(latent)
    return [tuple(group) for group in groups.values()]


def few(latents: Iterable[Latent]) -> tuple[Latent, ...]:
    """The smallest continuous ones, as many as an elliptical slice can move well."""
    chosen, room = [], MOST_COORDINATES
    for latent in sorted(latents, key=lambda latent: latent.leaf.size):
        if isinstance(latent.space, Continuous) and latent.leaf.size <= room:
            chosen.append(latent)
            room -= latent.leaf.size
    return tuple(chosen)


def some_value(latent: Latent, spread: np.ndarray | float = 0.0) -> np.ndarray:
    """A stored value to probe terms at: `spread`, unless that is not one."""
    definite = isinstance(latent.space, PositiveDefinite)
    return np.zeros(latent.leaf.shape) + (np.eye(latent.leaf.shape[-1]) if definite else spread)
