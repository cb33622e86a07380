"""Latent cells that are masked and that nothing reads, such as the padding of ragged series.

NumPyro leaves them without a density, so they drift without end. Any proper density that involves
nothing else leaves the posterior of the rest as it is.
"""

from __future__ import annotations

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from gibbsdsl.analysis.references import EVERY_SITE, Dependence, pairs
from gibbsdsl.families import spaces
from gibbsdsl.importing.declaring import Translation
from gibbsdsl.tracing.builder import trace
from gibbsdsl.tracing.graph import Graph, Latent


def anchor_padding(translation: Translation) -> None:
    model, names = translation.model, translation.names
    masked = [
        names.sites[site.name]
        for site in translation.program.sites
        if site.law
        and model[names.sites[site.name]].kind == "variable"
        and (mask := translation.known(site.law.mask)) is not None
        and 0 < mask.sum() < mask.size
    ]
    if not masked:
        return
    graph = trace(model, translation.data)
    for name in masked:
        latent = graph.by_name[name]
        unbounded = type(latent.space) in (spaces.Continuous, spaces.HalfLine, spaces.Integer)
        if unbounded and (unread := _unread(graph, latent)).any():
            term = partial(_anchor, unread, getattr(latent.space, "sign", 0))
            model.logdensity(term, name=names.fresh(f"{name}_padding", "term"), inputs=name)


def _anchor(cells: np.ndarray, side: int, value: Array) -> Array:
    """An exponential on a half-line and a normal otherwise, which keep the usual conjugacies."""
    return jnp.where(cells, -side * value if side else -0.5 * value**2, 0.0)


def _unread(graph: Graph, latent: Latent) -> np.ndarray:
    dependence = Dependence([latent.leaf], latent.batch, False)
    unread = np.ones(latent.size, bool)
    for reference in dependence.of_all([factor.terms.node for factor in graph.factors]):
        if reference is EVERY_SITE:
            return np.zeros(latent.batch, bool)
        unread[pairs(reference, latent.batch, np.zeros((), int), 1).nonzero()[1]] = False
    return unread.reshape(latent.batch)
