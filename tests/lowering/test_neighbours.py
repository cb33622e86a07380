"""Sums over a weighted graph must give the changes that the dense density does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gibbsdsl as gd
from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.couplings import find_couplings
from gibbsdsl.analysis.structure import analyse, block_terms
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.lowering.local import local_graphs
from gibbsdsl.lowering.restriction import COLOUR
from gibbsdsl.tracing.builder import trace
from tests.harness import assert_mean, build, run

RNG, SITES = np.random.default_rng(0), 600
ODDS = np.arange(1.0, SITES + 1) ** -0.8
U, V = RNG.choice(SITES - 20, (2, 3000), p=ODDS[:-20] / ODDS[:-20].sum())  # With loops and twins.
W, F = RNG.normal(size=3000), RNG.normal(size=SITES)
J = RNG.normal(size=(SITES, SITES)) * (RNG.random((SITES, SITES)) < 0.005)
TABLE = RNG.normal(size=(3, 3))

CASES = {
    "glass": ([-1, 1], lambda s: (W * s[U] * s[V], F * s), True),
    "any table of two": (2, lambda s: jnp.sin(W + s[U] - 2.0 * (F * s)[V]) ** 2, True),
    "masked": (2, lambda s: jnp.where(W > 0, s[U] * s[V], 0.3 * s[U]) * W, True),
    "sparse matrix": ([-1, 1], lambda s: s @ J @ s, True),
    "dense matrix": ([-1, 1], lambda s: s[:40] @ W[:1600].reshape(40, 40) @ s[:40], True),
    "potts": (5, lambda s: (W * (s[U] != s[V]), 0.1 * (s[U] == s[V[::-1]]), F * s), True),
    "with triples": (2, lambda s: (W * s[U] * s[V], s[U[:9]] * s[V[:9]] * s[U[-9:]] * 0.5), True),
    "any table of three": (3, lambda s: W * (s[U] - s[V]) ** 2, False),
    "looked up": (3, lambda s: jnp.asarray(TABLE)[s[U], s[V]], False),
    "nearly hard": (2, lambda s: -1e9 * s[U] * s[V], False),
}


@pytest.mark.parametrize("name", CASES)
def test_local_changes_match_the_density(name):
    values, terms, found = CASES[name]
    with jax.enable_x64(True):
        graph = trace(build(terms, s=gd.Finite(values, SITES)))
        block = Block(tuple(graph.latents), 1)
        structure = analyse(block, block_terms(graph, block))
        assert (find_couplings(structure) is not None) == found
        if not found:
            return
        (leaf,), count = block.leaves, len(block.latents[0].space.values)
        old, new = RNG.integers(count, size=(2, SITES), dtype=np.int8)
        dense = jax.jit(lambda codes: Scope({leaf: codes})(graph.log_density()).sum())
        for (local,) in local_graphs(structure):

            @jax.jit
            def density(colour, candidate, local=local):
                bound = {leaf: jnp.asarray(old), COLOUR: colour, local.candidates[0]: candidate}
                return Scope(bound)(local.density)

            for colour, sites in enumerate(local.stage.sites[0].T):
                change = density(colour, new[sites]) - density(colour, old[sites])
                real, moved = local.stage.real[:, colour], old.copy()
                moved[sites[real]] = new[sites[real]]
                assert np.asarray(change)[real].sum() == pytest.approx(dense(moved) - dense(old))


@pytest.mark.parametrize("values", [2, pytest.param(6, marks=pytest.mark.slow)])
def test_bonds_of_a_tree(values):
    children = np.arange(1, SITES)
    parents = np.random.default_rng(1).integers(children)
    weights = np.where(children % 2, 0.5, -0.7)
    model = build(lambda s: weights * (s[parents] == s[children]), s=gd.Finite(values, SITES))
    s = run(model, updates=[gd.Gibbs("s", sites="colours")], draws=1000, chains=2, thin=3)["s"]
    same = (s[..., parents] == s[..., children])[..., :-1].reshape(2, 1000, -1, 2).mean(2)
    assert_mean(same, np.exp(weights[:2]) / (np.exp(weights[:2]) + values - 1))
