"""Every discrete update and scan leaves its target invariant, to rounding."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import gibbsdsl as gd
from models import colouring, graph_walk
from tests.harness import build, enumerated, reference, run

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
FIELD, PAIRS, COST = RNG.normal(size=5), RNG.normal(size=(3, 3)), RNG.normal(size=(4, 4))


def ring_terms(s):
    return 0.6 * s * s[np.roll(np.arange(len(s)), 1)] + FIELD[: len(s)] * s


def ring(size=3):
    return build(ring_terms, s=gd.Finite([-1, 1], size))


def strong_ring():
    return build(lambda s: 2 * ring_terms(s), s=gd.Finite([-1, 1], 4))


def potts():
    return build(
        lambda a, b: jnp.asarray(PAIRS)[a, b],
        lambda b: jnp.where(b[0] + b[1] == 4, -jnp.inf, 0.3 * b[0] * b[1]),
        a=gd.Finite(3),
        b=gd.Finite(3, 2),
    )


def with_sampler(model, kind, function, *names):
    getattr(model, kind)(*names)(function)
    return model


def spin_given_rest(s):
    return dist.Bernoulli(logits=0.7 * (jnp.roll(s, 1) + jnp.roll(s, -1)) - 0.4)


def thinned():
    return build(n=dist.DiscreteUniform(1, 4), k=lambda n: dist.Binomial(n, 0.3))


def k_given_n(n):
    return dist.Binomial(n, 0.3)


def nearby(k):
    """Not symmetric, and often outside the space."""
    return dist.Poisson(k + 0.5)


CASES = {
    "colours": lambda: (ring(4), [gd.Gibbs("s", sites="colours")]),
    "single": lambda: (ring(), [gd.Gibbs("s", sites="single")]),
    "joint": lambda: (potts(), [gd.Gibbs("a", "b")]),
    "overlapping": lambda: (potts(), [gd.Gibbs("a", "b"), gd.Gibbs("b", sites="single")]),
    "default": lambda: (potts(), []),
    "elimination": lambda: (strong_ring(), []),
    "metropolis": lambda: (ring(), [gd.Metropolis("s")]),
    "metropolis block": lambda: (potts(), [gd.Metropolis("a", "b")]),
    "metropolis wide": lambda: (build(k=dist.Binomial(40, 0.3)), [gd.Metropolis("k")]),
    "permutation": lambda: (
        build(lambda p: jnp.asarray(COST)[np.arange(4), p], p=gd.Permutation(4)),
        [gd.Metropolis("p")],
    ),
    "counts": lambda: (
        build(c=dist.Multinomial(4, np.array([0.2, 0.3, 0.5]))),
        [gd.Metropolis("c")],
    ),
    "own bernoulli": lambda: (
        with_sampler(
            build(lambda s: 0.7 * s * jnp.roll(s, 1) - 0.4 * s, s=gd.Finite(2, 4)),
            "conditional",
            spin_given_rest,
            "s",
        ),
        [],
    ),
    "own binomial": lambda: (with_sampler(thinned(), "conditional", k_given_n, "k"), []),
    "own proposal": lambda: (with_sampler(thinned(), "proposal", nearby, "k"), []),
}
SCANS = {
    "systematic": "systematic",
    "permuted": "permuted",
    "random": "random",
    "one random step": gd.RandomScan(steps=1),
    "one step": gd.SystematicScan(steps=1),
    "two permuted steps": gd.PermutedScan(steps=2),
}
QUICK = {(case, "systematic") for case in ("colours", "metropolis wide", "own proposal")}
QUICK |= {("metropolis", "random"), ("single", "two permuted steps"), ("permutation", "systematic")}


def assert_invariant(chain):
    np.testing.assert_allclose(chain.target @ chain.P, chain.target, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("case", "scan"),
    [
        pytest.param(*both, marks=() if both in QUICK else slow)
        for both in itertools.product(CASES, SCANS)
    ],
)
def test_the_target_is_invariant(case, scan):
    model, updates = CASES[case]()
    chain = gd.exact_chain(model, updates=updates, scan=SCANS[scan])
    assert_invariant(chain)
    np.testing.assert_allclose(chain.stationary(), chain.target, rtol=0, atol=1e-12)


def single_site_matrices(size):
    states, target = enumerated(ring_terms, [-1, 1], size)
    for site in range(size):
        others = np.delete(states, site, 1)
        weights = (others[:, None] == others).all(-1) * target
        yield weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("size", [3, pytest.param(5, marks=slow)])
def test_the_matrices_are_the_textbook_ones(size):
    moves, updates = list(single_site_matrices(size)), [gd.Gibbs("s", sites="single")]
    odds = np.arange(1.0, size + 1)
    orders = [np.linalg.multi_dot(order) for order in itertools.permutations(moves)]
    for scan, truth in [
        ("systematic", orders[0]),
        ("permuted", np.mean(orders, 0)),
        (gd.RandomScan(weights={"s": odds}, steps=1), np.average(moves, 0, odds)),
    ]:
        chain = gd.exact_chain(ring(size), updates=updates, scan=scan)
        np.testing.assert_allclose(chain.P, truth, rtol=0, atol=1e-14)
    states, target = enumerated(ring_terms, [-1, 1], size)
    assert chain.states == list(map(tuple, states))
    np.testing.assert_allclose(chain.target, target)


@slow
@pytest.mark.parametrize("case", CASES)
def test_sampled_transitions_follow_the_matrix(case):
    model, updates = CASES[case]()
    chain = gd.exact_chain(model, updates=updates)
    draws = run(model, updates=updates, warmup=0, draws=50_000, chains=2)
    matches = [
        (draws[name].reshape(2, 50_000, 1, -1) == value.reshape(len(chain), -1)).all(-1)
        for name, value in chain.values.items()
    ]
    path, counts = np.all(matches, 0).argmax(-1), np.zeros(chain.P.shape)
    np.add.at(counts, (path[:, :-1], path[:, 1:]), 1)
    expected = counts.sum(1, keepdims=True) * chain.P
    assert not counts[expected == 0].any()
    many = expected > 10
    statistic = ((counts - expected)[many] ** 2 / expected[many]).sum()
    assert stats.chi2.sf(statistic, many.sum()) > 1e-5


def test_a_wrong_conditional_is_seen():
    def slip(n):
        return dist.Binomial(n, 0.31)

    chain = gd.exact_chain(with_sampler(thinned(), "conditional", slip, "k"))
    assert np.abs(chain.target @ chain.P - chain.target).max() > 1e-4
    assert chain.states[:2] == [(1, 0), (1, 1)] and chain.states[-1].n == 4


@slow
def test_a_walk_on_a_graph_is_reversible():
    data = graph_walk.example_data()
    chain = gd.exact_chain(graph_walk.model, data)
    assert chain.states == list(range(8)) and chain.is_reversible
    np.testing.assert_allclose(chain.stationary(), np.array(data["weights"]) / 20)


def test_single_site_gibbs_cannot_recolour_a_triangle():
    data = {"edges": np.array([[0, 1], [1, 2], [2, 0]]), "vertices": 3, "colours": 3}
    chain = gd.exact_chain(colouring.model, data, updates=[gd.Gibbs("colour", sites="single")])
    assert chain.states == list(itertools.permutations(range(3)))
    assert not chain.is_irreducible
    np.testing.assert_array_equal(chain.P, np.eye(6))


@slow
def test_single_site_gibbs_is_reducible_on_asia():
    network, model = reference("networks/asia/factors.json"), gd.Model("asia")
    sizes = network["cardinalities"]
    model.declare(**{f"x{i}": gd.Finite(size) for i, size in enumerate(sizes)})
    for number, factor in enumerate(network["factors"]):
        with np.errstate(divide="ignore"):
            logs = np.log(factor["values"]).reshape([sizes[i] for i in factor["scope"]])
        inputs = [f"x{i}" for i in factor["scope"]]
        model.logdensity(lambda *x, t=logs: jnp.asarray(t)[x], name=f"f{number}", inputs=inputs)
    single = [gd.Gibbs(f"x{i}") for i in range(8)]
    for scan in ("systematic", "permuted", "random"):
        chain = gd.exact_chain(model, updates=single, scan=scan)
        assert_invariant(chain)
        assert len(chain) == 128 and len(chain.recurrent_classes) == 2
    assert gd.exact_chain(model).is_irreducible
    case = next(c for c in reference("networks/asia/marginals.json")["cases"] if not c["evidence"])
    found = [chain.target @ chain.values[f"x{i}"] for i in range(8)]
    np.testing.assert_allclose(found, np.array(case["marginals"])[:, 1], atol=1e-8)


@slow
def test_missing_and_fixed_cells_and_deterministics():
    model = build(z=dist.Bernoulli(0.3).expand([2]), y=lambda z: dist.Binomial(2, 0.2 + 0.5 * z))
    model.deterministic(lambda z: z.sum(), name="total")
    chain = gd.exact_chain(model, {"y": [np.nan, 2]}, fix={"z": [np.nan, 1]})
    assert_invariant(chain)
    assert len(chain) == 6
    assert chain.target @ chain.values["total"] == pytest.approx(1.3)


def test_refusals():
    def flip(key, s):
        return s * jax.random.rademacher(key, s.shape), 0.0

    single, one_step = gd.Gibbs("s", sites="single"), gd.SystematicScan(steps=1)
    for model, options, words in [
        (build(s=gd.Finite(2, 1000)), {}, r"10\^301.0 combinations"),
        (build(s=gd.Finite(2, 13)), {}, "more than 4,096 states"),
        (build(lambda k: jnp.log(k - 0.5), k=gd.Finite(3)), {}, "NaN in .*term0"),
        (build(lambda k: jnp.arange(3.0)[k * k % 5], k=gd.Finite(3)), {}, "term0.* 4"),
        (build(x=dist.Normal(0.0, 1.0)), {}, "'x' is continuous"),
        (build(n=dist.Poisson(1.0)), {}, "'n' is an unbounded integer"),
        (with_sampler(ring(), "proposal", flip, "s"), {}, "proposal flip.*from a key"),
        (ring(), {"updates": gd.Tempering()}, "tempering.*replicas"),
        (ring(), {"updates": single, "scan": one_step, "max_states": 8}, "within a pass"),
    ]:
        with pytest.raises(gd.ModelError, match=words):
            gd.exact_chain(model, **options)
