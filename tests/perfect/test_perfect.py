"""Perfect samples against enumeration."""

import itertools

import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import gibbsdsl as gd
from models import colouring, denoise
from tests.harness import assert_mean, build, enumerated, reference

SPINS = (-1, 1)
RANDOM = np.random.default_rng(0)
GRID = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3)).edges).T
FIELD, SIGNS = RANDOM.normal(0, 0.3, 9), RANDOM.choice([-0.4, 0.4], 12)
TABLES = RANDOM.normal(0, 0.3, (4, 3, 3, 3))
SPARSE = np.where(RANDOM.random((4, 4, 4)) < 0.12, -np.inf, RANDOM.normal(0, 0.2, (4, 4, 4)))
DENSE = RANDOM.normal(0, 0.15, (6, 6))
RING = np.arange(4)


def assert_fits(found, probabilities):
    """A chi-square test at the harness's false-alarm rate, with rare states pooled."""
    counts, expected = np.bincount(found, minlength=len(probabilities)), probabilities * len(found)
    assert not counts[expected == 0].any()
    bins = np.where(expected < 10, 0, 1 + np.arange(len(expected)))
    counts, expected = np.bincount(bins, counts), np.bincount(bins, expected)
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 7e-6


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def forbid(condition):
    return jnp.where(condition, -jnp.inf, 0.0)


def ising(couplings):
    return lambda s: jnp.concatenate([couplings * s[GRID[0]] * s[GRID[1]], FIELD * s])


def potts(s):
    return 0.8 * (s == jnp.roll(s, 1)) + 0.2 * s


def triples(s):
    return jnp.asarray(TABLES)[RING, s[:4], s[1:5], s[2:]]


@pytest.mark.parametrize(
    ("term", "values", "size", "method"),
    [
        (ising(-0.4), SPINS, 9, "monotone"),
        (lambda s: jnp.asarray(SPARSE)[RING, s, jnp.roll(s, 1)], range(4), 4, "bounding chain"),
        slow(ising(0.4), SPINS, 9, "monotone"),
        slow(ising(SIGNS), SPINS, 9, "bounding chain"),
        slow(lambda s: -0.3 * jnp.diff(s) ** 2, (0, 1, 2, 4), 4, "monotone"),
        slow(lambda s: 0.2 * s[1:] * s[:-1] * np.array([1, -1, -1]), range(3), 4, "monotone"),
        slow(lambda s: 0.05 * s.sum() ** 2, SPINS, 7, "monotone"),
        slow(lambda s: s @ DENSE @ s, SPINS, 6, "bounding chain"),
        slow(lambda s: forbid(s[GRID[0]] + s[GRID[1]] > 1), (0, 1), 9, "bounding chain"),
        slow(lambda s: forbid(s == jnp.roll(s, 1)), range(5), 4, "bounding chain"),
        slow(potts, range(3), 5, "bounding chain"),
        slow(triples, range(3), 6, "bounding chain"),
        slow(lambda s: 0.3 * s[s[0]] * s[1], range(3), 3, "bounding chain"),
        slow(lambda s: 0.5 * s, range(3), 2, "monotone"),
    ],
)
@pytest.mark.slow
def test_draws_fit_the_enumerated_law(term, values, size, method):
    draws = gd.perfect_sample(build(term, s=gd.Finite(list(values), size)), draws=20_000, seed=1)
    _, probabilities = enumerated(lambda s: term(jnp.asarray(s)), values, size)
    codes = np.searchsorted(values, draws.posterior["s"][0])
    assert draws.attrs["method"] == method
    assert_fits(np.ravel_multi_index(codes.T, (len(values),) * size), probabilities)


def test_a_frustrated_triangle_gets_no_sandwich_and_drops_no_slow_run():
    model = build(lambda s: -1.0 * s * jnp.roll(s, 1), s=gd.Finite(SPINS, 3))
    draws = gd.perfect_sample(model, draws=20_000, seed=1)
    s = draws.posterior["s"].to_numpy()
    assert_mean(s[..., 0] * s[..., 1], -0.3252)
    assert (gd.perfect_sample(model, draws=300, seed=1).posterior["s"] == s[:, :300]).all()
    with pytest.raises(gd.ModelError, match="max_sweeps"):
        gd.perfect_sample(model, draws=20_000, seed=1, max_sweeps=16)


@pytest.mark.slow
def test_a_directed_model_with_unequal_domains_and_a_missing_cell():
    chances = np.array([0.2, 0.5, 0.6])
    model = build(
        a=dist.Categorical(np.array([0.5, 0.3, 0.2])),
        y=lambda a: dist.Bernoulli(jnp.asarray(chances)[a]),
    )
    model.deterministic(lambda a: 2.0 * a, name="twice")
    draws = gd.perfect_sample(model, {"y": [1, None, 1]}, draws=5000, chains=2, seed=1)
    weights = np.array([0.5, 0.3, 0.2]) * chances**2
    assert_mean(draws.posterior["twice"], weights @ [0, 2, 4] / weights.sum())
    assert_mean(draws.posterior["y_missing"], weights @ chances / weights.sum())
    assert "observed_data" in draws.children


@pytest.mark.slow
def test_a_network_of_scalar_variables():
    network = reference("networks/Segmentation_12/factors.json")
    truth = reference("networks/Segmentation_12/marginals.json")["cases"][0]
    model = gd.Model()
    model.declare(**{f"x{i}": gd.Finite(n) for i, n in enumerate(network["cardinalities"])})
    for i, factor in enumerate(network["factors"]):
        table = np.log(factor["values"]).reshape((2,) * len(factor["scope"]))
        inputs = [f"x{j}" for j in factor["scope"]]
        model.logdensity(lambda *x, t=table: jnp.asarray(t)[x], name=f"f{i}", inputs=inputs)
    draws = gd.perfect_sample(model, draws=2000, seed=1).posterior
    found = np.stack([draws[f"x{i}"] for i in range(len(truth["marginals"]))], -1)
    assert_mean(found, np.array(truth["marginals"])[:, 1])


@pytest.mark.slow
def test_myciel3():
    lines = [line.split() for line in reference("colouring/myciel3.col").splitlines()]
    edges = np.array([line[1:] for line in lines if line[:1] == ["e"]], int) - 1
    colours = 11
    data = {"edges": edges, "vertices": 11, "colours": colours}
    drawn = gd.perfect_sample(colouring.model, data, draws=20_000, seed=1).posterior["colour"][0]
    # Up to the names of its colours, a colouring is a partition into independent sets.
    partitions = [()]
    for vertex in range(11):
        earlier = [min(edge) for edge in edges if max(edge) == vertex]
        partitions = [
            (*own, first)
            for own in partitions
            for first in {*own, vertex} - {own[other] for other in earlier}
        ]
    partitions = np.array(partitions)
    weights = np.array([np.prod(colours - np.arange(len(set(own)))) for own in partitions], float)
    drawn = drawn.to_numpy()
    found = (drawn[:, :, None] == drawn[:, None]).argmax(-1)
    for statistic in (
        lambda p: (p == np.arange(11)).sum(1),
        lambda p: p[:, :7] @ 7 ** np.arange(7),
    ):
        kinds, kind = np.unique(statistic(partitions), return_inverse=True)
        law = np.bincount(kind, weights) / weights.sum()
        assert_fits(np.searchsorted(kinds, statistic(found)), law)
    u, v = np.array(list(itertools.combinations(range(11), 2))).T
    same = weights @ (partitions[:, u] == partitions[:, v]) / weights.sum()
    assert_mean((drawn[:, u] == drawn[:, v])[None], same)


@pytest.mark.slow
def test_denoising():
    draws = gd.perfect_sample(denoise.model, denoise.example_data(), draws=2, seed=1)
    assert draws.attrs["method"] == "monotone"
    assert (draws.posterior["clean"] != denoise.picture()).mean() < 0.04


def test_markov_chains():
    # With one uniform for all states, chains under the second need never meet.
    walk = gd.MarkovChain.from_graph(["ab", "bc", "cd", "bd"])
    for chain in (
        walk,
        gd.MarkovChain([[0, 0.5, 0.5, 0], [0, 0, 0.5, 0.5], [0.5, 0, 0, 0.5], [0.5, 0.5, 0, 0]]),
    ):
        draws = gd.perfect_sample(chain, draws=10_000, seed=1).posterior
        assert_fits(draws["position"][0].to_numpy(), chain.stationary())
        assert draws["state"][0, 0] == chain.states[int(draws["position"][0, 0])]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (build(x=dist.Normal()), "finitely many"),
        (build(lambda s: jnp.cos(1.0 * s.sum()), s=gd.Finite(2, 100)), "widest term"),
        (gd.MarkovChain(np.eye(2)), "not unique"),
    ],
)
def test_refusals(model, words):
    with pytest.raises(gd.ModelError, match=words):
        gd.perfect_sample(model)
