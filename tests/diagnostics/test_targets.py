import json

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import gibbsdsl as gd
from gibbsdsl.engine import sinks
from tests.harness import assert_mean, assert_moments, build

SINGLY = [gd.Gibbs("a"), gd.Gibbs("b")]
TIED = build(a=dist.Normal(0.0, 1.0), b=lambda a, gap: dist.Normal(a, gap))


def tied(gap, **options):
    return gd.sample(TIED, {"gap": gap}, **{"updates": SINGLY, "seed": 1} | options)


def assert_met(result, target):
    table = az.summary(result, kind="diagnostics", round_to="none")
    assert table["r_hat"].max() <= 1.01
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) >= target
    assert json.loads(result.attrs["faults"]) == {}


def test_a_target_that_is_met_at_once_changes_nothing():
    xr.testing.assert_equal(tied(3.0, target_ess=400), tied(3.0))


def test_chains_that_agree_keep_their_draws_and_double():
    options = {"summarize": "a", "keep": ["a", "b"]}
    result = tied(1.0, target_ess=4000, **options)
    assert_met(result, 4000)
    assert result.posterior.sizes["draw"] == 4000
    xr.testing.assert_allclose(result, tied(1.0, draws=4000, **options))


def test_a_distant_start_becomes_warm_up():
    result = tied(0.1, target_ess=400, warmup=0, draws=100, init={"a": 1e6, "b": 1e6})
    assert_met(result, 400)
    assert result.attrs["warmup"] > 1000
    assert np.log2(result.posterior.sizes["draw"] / 100) % 1 == 0
    assert_moments(result.posterior["a"].to_numpy(), 0, 1)


@pytest.mark.parametrize("gap", [0.01, 1.0])
def test_the_cap_warns(gap):
    with pytest.warns(gd.ConvergenceWarning, match=r"target_ess=1e\+06 in 4,000.*max_draws.*a \("):
        result = tied(gap, target_ess=1e6, max_draws=7999)
    assert "a" in json.loads(result.attrs["faults"])


def test_a_target_stops_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr(sinks, "free_memory", lambda: 500_000)
    with pytest.warns(gd.ConvergenceWarning, match="in 2,000 draws.*memory"):
        tied(1.0, target_ess=1e6)


def test_one_chain_is_judged_by_its_halves():
    assert az.ess(tied(1.0, target_ess=1000, chains=1, draws=101).posterior["a"].values) >= 1000


@pytest.mark.parametrize(
    "chances", [0.001, pytest.param(np.array([0.5, 0.001]), marks=pytest.mark.slow)], ids=str
)
def test_constant_draws_have_unknown_ess(chances):
    model = build(x=dist.Bernoulli(chances))
    for seed in range(4):
        draws = gd.sample(model, target_ess=400, draws=100, seed=seed).posterior["x"].to_numpy()
        assert draws.sum((0, 1)).min() >= 25
        assert_mean(draws, chances)


@pytest.mark.slow
def test_a_value_that_never_comes_is_named_and_a_float_constant_is_not():
    model = build(x=dist.Bernoulli(1e-12), p=dist.Dirichlet(np.ones(3)))
    model.deterministic(lambda p: p.sum(), name="one")
    with pytest.warns(UserWarning, match="^x never varied"):
        gd.sample(model, target_ess=100, seed=1)


@pytest.mark.slow
def test_chains_frozen_apart_are_given_up():
    model = build(lambda s: jnp.where(s[0] != s[1], 0.0, -jnp.inf), s=gd.Finite(2, 2))
    options = {"updates": [gd.Gibbs("s", sites="single")], "init": [{"s": [0, 1]}, {"s": [1, 0]}]}
    with pytest.warns(gd.ConvergenceWarning, match="did not help.*frozen"):
        gd.sample(model, target_ess=100, chains=2, **options)


@pytest.mark.slow
def test_the_slowest_of_many_elements_meets_the_target():
    gaps = np.where(np.arange(600) == 411, 0.4, 5.0)
    model = build(a=dist.Normal(0.0, 1.0).expand([600]), b=lambda a: dist.Normal(a, gaps))
    assert_met(gd.sample(model, updates=SINGLY, target_ess=1000, keep="a", seed=1), 1000)


@pytest.mark.slow
def test_a_summarised_variable_counts():
    result = tied(0.2, target_ess=2000, summarize=["a", "b"])
    assert result["summary"].attrs["draws"] >= 8000


def test_many_short_chains_extend_their_warm_up():
    result = tied(0.2, target_ess=500, chains=512, superchains=8, warmup=2, draws=4)
    assert result.attrs["warmup"] > 50
    r_hat = az.rhat_nested(result, superchain_ids=result.attrs["superchain_ids"])
    assert max(float(r_hat[name]) for name in "ab") <= 1.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_ess": 0}, "positive number"),
        ({"target_ess": float("nan")}, "positive number"),
        ({"target_ess": "400"}, "positive number"),
        ({"max_draws": 5000}, "cap for `target_ess`"),
        ({"target_ess": 400, "max_draws": 10}, "Lower `draws`"),
        ({"superchains": 3}, "4 chains do not make 3"),
        ({"superchains": 4}, "two or more chains"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gd.ModelError, match=message):
        tied(1.0, **options)
