import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.diagnostics import convergence
from tests.diagnostics.test_targets import tied
from tests.harness import assert_moments, build, run

RIDGE = build(a=dist.Normal(0.0, 100.0), b=lambda a: dist.Normal(a, 0.01))
LOCKED = build(lambda s: jnp.where(s[1:] != s[:-1], 0.0, -jnp.inf), s=gd.Finite(2, 20))
ALTERNATING = np.arange(20) % 2


@pytest.mark.parametrize("options", [{}, {"summarize": ["a", "b"]}, {"chains": 1}], ids=str)
def test_slow_mixing_warns(options):
    with pytest.warns(gd.ConvergenceWarning, match=r"a \((R-hat|about)"):
        run(RIDGE, updates=[gd.Slice("a"), gd.Slice("b")], **options)


@pytest.mark.parametrize(
    "init",
    [
        {"s": ALTERNATING},
        [{"s": ALTERNATING}] * 4,
        [{"s": ALTERNATING}, {"s": 1 - ALTERNATING}] * 2,
    ],
    ids=["one start", "equal starts", "two starts"],
)
def test_a_frozen_run_warns_and_returns_its_draws(init):
    with pytest.warns(gd.ConvergenceWarning, match=r"s \(frozen"):
        assert run(LOCKED, updates=[gd.Gibbs("s")], init=init, draws=200)["s"].shape == (4, 200, 20)


def test_a_constant_on_which_dispersed_chains_agree_is_no_fault():
    model = build(
        lambda k: jnp.where(k == 2, 0.0, -jnp.inf), k=gd.Finite(5), p=dist.Dirichlet(np.ones(3))
    )
    model.deterministic(lambda p: p.sum(), name="one")
    assert (run(model)["k"] == 2).all()


def test_many_elements_raise_no_false_alarm():
    assert run(build(x=dist.Bernoulli(np.geomspace(1e-5, 0.5, 5000))), draws=300)["x"].mean() < 0.1


def test_groups_share_a_start_and_nested_r_hat_judges_them():
    options = {"chains": 512, "superchains": 8, "draws": 4}
    with pytest.warns(gd.ConvergenceWarning, match=r"a \(nested R-hat"):
        early = tied(1e-6, warmup=0, **options)
    groups = early.posterior["a"].to_numpy().reshape(8, -1)
    assert 0 < groups.std(1).max() < 1e-4 < groups.mean(1).std()
    assert len(np.unique(groups)) == groups.size
    late = tied(0.2, warmup=300, **options)
    assert_moments(late.posterior["a"].to_numpy()[:, :1].T, 0, 1)
    assert tied(0.2, init=late, draws=1).attrs["superchains"] == 8


def test_nested_r_hat_is_arvizs():
    draws = np.random.default_rng(0).normal(size=(24, 5)) + np.arange(24)[:, None] // 6
    theirs = az.rhat_nested(draws, superchain_ids=np.arange(24) // 6, method="identity")
    assert convergence.fault("x", draws, 4) == f"nested R-hat {float(theirs):.2f}"


@pytest.mark.parametrize(("groups", "each", "draws"), [(2, 64, 1), (16, 8, 1), (8, 128, 5)])
def test_nested_r_hat_raises_no_false_alarm(groups, each, draws):
    noise = np.random.default_rng(0).normal(size=(100, groups * each, 1, 20)).repeat(draws, 2)
    assert not any(convergence.fault("x", one, groups) for one in noise)
