"""Estimates are unbiased even where nearly all the work is done by the correction."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import gibbsdsl as gd
from gibbsdsl.coupling import calls
from models import pumps
from tests.harness import LIMIT, build, reference

slow = pytest.mark.slow
EYE = np.eye(2)


def users(model, kind, name, function):
    getattr(model, kind)(name, name="own")(function)
    return model


def normals():
    return build(a=dist.Normal(1.0, 1.0), b=lambda a: dist.Normal(a, 0.6))


# With no data, a variable's mean is its prior's. Each case is a model, a distant start, the
# means, and the variables that take Metropolis steps.
CASES = {
    "normal": lambda: (normals(), {"a": 6.0, "b": 6.0}, {"a": 1, "b": 1}, ""),
    "gamma": lambda: (
        build(a=dist.Gamma(6.0, 2.0), b=lambda a: dist.Gamma(4.0, a)),
        {"a": 20.0, "b": 0.05},
        {"a": 3, "b": 1.6},
        "",
    ),
    "inverse gamma": lambda: (
        build(a=dist.InverseGamma(6.0, 5.0), b=lambda a: dist.Normal(0, a**0.5).expand([3])),
        {"a": 30.0, "b": 6.0},
        {"a": 1, "b": 0},
        "",
    ),
    "beta": lambda: (
        build(a=dist.Beta(2.0, 3.0), b=lambda a: dist.Binomial(9, a)),
        {"a": 0.99, "b": 9},
        {"a": 0.4, "b": 3.6},
        "",
    ),
    "dirichlet": lambda: (
        build(a=dist.Dirichlet(np.arange(1.0, 4)), b=lambda a: dist.Categorical(a).expand([6])),
        {"a": [0.98, 0.01, 0.01], "b": 0},
        {"a": np.arange(1, 4) / 6, "b": 4 / 3},
        "",
    ),
    "wishart": lambda: (
        build(
            a=dist.Wishart(8.0, EYE + 0.5),
            b=lambda a: dist.MultivariateNormal(jnp.ones(2), precision_matrix=a).expand([3]),
        ),
        {"a": EYE / 10, "b": 5.0},
        {"a": 8 * (EYE + 0.5), "b": 1},
        "",
    ),
    "inverse wishart": lambda: (
        build(
            a=dist.InverseWishart(11.0, 8 * EYE),
            b=lambda a: dist.MultivariateNormal(jnp.ones(2), a).expand([3]),
        ),
        {"a": 20 * EYE, "b": 5.0},
        {"a": EYE, "b": 1},
        "",
    ),
    "truncated normal": lambda: (
        build(a=dist.HalfNormal(1.0), b=lambda a: dist.Normal(a, 0.5)),
        {"a": 6.0, "b": 6.0},
        dict.fromkeys("ab", np.sqrt(2 / np.pi)),
        "",
    ),
    "far from zero": lambda: (
        build(
            a=dist.Normal(1e9, 1.0),
            b=lambda a: dist.MultivariateNormal(a + jnp.zeros(2), EYE + 0.3),
        ),
        {"a": 1e9 + 5, "b": 1e9 + 5},
        {"a": 1e9, "b": 1e9},
        "",
    ),
    "random walks": lambda: (
        build(a=dist.Dirichlet(np.arange(1.0, 4)), b=lambda a: dist.Poisson(20 * a[0])),
        {"a": [0.9, 0.05, 0.05], "b": 20},
        {"a": np.arange(1, 4) / 6, "b": 10 / 3},
        "ab",
    ),
    "jumps": lambda: (
        build(
            lambda b: 2 * b[2],
            a=dist.Multinomial(12, np.array([0.2, 0.3, 0.5])),
            b=gd.Constrained(constraints.sphere, 3),
        ),
        {"a": [12, 0, 0], "b": [0.0, 0.0, -1.0]},
        {"a": [2.4, 3.6, 6], "b": [0, 0, 1 / np.tanh(2) - 1 / 2]},
        "ab",
    ),
    "own conditional": lambda: (
        users(
            build(a=dist.Gamma(6.0, 2.0), b=lambda a: dist.Poisson(a)),
            "conditional",
            "b",
            lambda a: dist.Poisson(a),
        ),
        {"a": 20.0, "b": 30},
        {"a": 3, "b": 3},
        "",
    ),
    "own proposal": lambda: (
        users(build(a=dist.Gamma(3.0, 1.0)), "proposal", "a", lambda a: dist.StudentT(5.0, a, 2.0)),
        {"a": 15.0},
        {"a": 3},
        "a",
    ),
}


@slow
@pytest.mark.parametrize("case", CASES)
def test_the_correction_removes_the_bias_of_a_distant_start(case):
    model, init, truth, walked = CASES[case]()
    updates = [(gd.Metropolis if name in walked else gd.Gibbs)(name) for name in truth]
    lag = 20 if walked else 1
    found = gd.unbiased(model, updates=updates, init=init, lag=lag, pairs=8000, seed=1)
    for name, mean in truth.items():
        estimate = found[name]
        assert (np.abs(estimate.mean - mean) < LIMIT * estimate.se).all(), (name, estimate)
        assert estimate.se.max() < 0.03 * np.abs(np.subtract(init[name], mean)).max()


@slow
@pytest.mark.parametrize(
    "updates", [[gd.Slice("a"), gd.Slice("b")], [gd.Slice("a", "b")], [gd.NUTS("a", "b")], []]
)
def test_so_it_does_for_updates_that_only_share_their_random_numbers(updates):
    model = build(a=dist.Gamma(6.0, 2.0), b=lambda a: dist.Gamma(a, 2.0).expand([2]))
    found = gd.unbiased(
        model, updates=updates, init={"a": 9.0, "b": 6.0}, lag=2, pairs=4000, seed=1
    )
    for name, mean in {"a": 3, "b": 1.5}.items():
        assert (np.abs(found[name].mean - mean) < LIMIT * found[name].se).all()
        assert found[name].se.max() < 0.2


def test_results_are_labelled_and_a_constant_has_no_known_error():
    model = gd.Model()
    model.variable(lambda: dist.Bernoulli(np.array([0.3, 1e-12])), name="sick", dims="town")
    model.deterministic(lambda sick: sick.any(), name="any")
    found = gd.unbiased(model, coords={"town": ["<Ayr>", "Ely"]}, level=0.9, seed=1)
    assert list(found.summary().index) == ["sick[<Ayr>]", "sick[Ely]", "any"]
    assert np.isnan(found.se["sick"].sel(town="Ely")) and "<Ayr>" not in found._repr_html_()
    mean, se, low, high = found["any"]
    assert abs(mean - 0.3) < LIMIT * se
    assert high - low == pytest.approx(2 * stats.t.ppf(0.95, 255) * se)


@slow
@pytest.mark.parametrize("call", ["unbiased", "burn_in"])
def test_intervals_cover_the_pumps_means_at_their_rate(call, monkeypatch):
    truth = np.array([entry["mean"] for entry in reference("bugs/pumps/exact.json").values()])
    # The loops are the same in every run, so they are traced once.
    for name in ("_coupled_kernel", "Pairs"):
        monkeypatch.setattr(calls, name, once(getattr(calls, name)))
    runs, arguments = 100, (pumps.model, pumps.example_data())
    options = {"updates": [gd.Metropolis("alpha"), gd.Gibbs("beta"), gd.Gibbs("rate")], "pairs": 64}
    estimate = {
        "unbiased": lambda seed: gd.unbiased(*arguments, seed=seed, **options),
        "burn_in": lambda seed: gd.burn_in(*arguments, tv=0.1, seed=seed, **options).estimates,
    }[call]
    tables = [estimate(seed).summary() for seed in range(runs)]
    covered = [(table["low"] <= truth) & (truth <= table["high"]) for table in tables]
    assert abs(np.mean(covered) - 0.95) < 0.025
    assert stats.binom.cdf(np.sum(covered, 0).min(), runs, 0.95) > 1e-4


def once(make):
    made = []

    def first(*arguments):
        made[:] = made or [make(*arguments)]
        return made[0]

    return first
