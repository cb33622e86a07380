"""The workloads of spins: the denoising lattice at any size, and irregular graphs."""

from __future__ import annotations

from typing import Any

import numpy as np

import gibbsdsl as gd
from models import denoise

graph = gd.Model("graph")


@graph.variable
def spin(field):
    return gd.Finite([-1, 1], field.shape)


@graph.logdensity
def energy(spin, field, weight, u, v):
    return field * spin, weight * spin[u] * spin[v]


def lattice_data(side: int) -> dict[str, Any]:
    """The noisy picture of `models/denoise.py`, repeated to fill a square."""
    tile = denoise.example_data()["noisy"].astype(np.int8)
    return {"noisy": np.tile(tile, [-(-side // len(tile))] * 2)[:side, :side]}


def graph_data(sites: int, kind: str) -> dict[str, Any]:
    """A "regular" graph has two edges a site, and the others four, at random.

    All but the "uniform" one have random weights and fields, and "hubs" has heavy-tailed degrees.
    """
    rng = np.random.default_rng(0)
    if kind == "regular":
        rings = np.stack([rng.permutation(sites) for _ in range(2)])
        ends = np.reshape([rings, np.roll(rings, 1, 1)], (2, -1))
    else:
        odds = np.arange(1.0, sites + 1) ** (-0.5 * (kind == "hubs"))
        ends = rng.choice(sites, (2, 4 * sites), p=odds / odds.sum())
    ends.sort(0)
    keys = np.unique(ends[0] * sites + ends[1])
    u, v = np.divmod(rng.permutation(keys[keys // sites != keys % sites]), sites)
    if kind == "uniform":
        return {"u": u, "v": v, "weight": 0.1, "field": np.full(sites, 0.1)}
    return {"u": u, "v": v, "weight": rng.normal(0, 0.2, len(u)), "field": rng.normal(0, 1, sites)}
