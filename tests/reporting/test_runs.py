"""Reports on real runs: they agree with the warning, and their code cures what it names."""

import warnings

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from models import denoise, mixture
from tests.harness import assert_mean, build

WIDE = dist.Normal(0.0, 10.0)


def troubled(model, data=None, **options):
    with pytest.warns(gd.ConvergenceWarning):
        draws = gd.sample(model, data, seed=1, **options)
    assert not gd.report(draws).ok
    return draws


def cured(model, data, draws):
    """The draws from pasting the first problem's code, with a seed."""

    class Seeded:
        def __getattr__(self, name):
            return getattr(gd, name)

        def sample(self, *arguments, **options):
            return gd.sample(*arguments, **options, seed=2)

    names = {"gd": Seeded(), "model": model, "data": data, "draws": draws}
    exec(gd.report(draws).problems[0].fix, names)
    assert gd.report(names["draws"]).ok
    return names["draws"].posterior


def test_a_ridge_is_cured_by_the_block_and_keeps_its_labels():
    model = build(a=WIDE, b=WIDE, y=lambda a, b, site: dist.Normal(a + b + site, 0.1))
    model.deterministic(lambda a: 2 * a, name="twice")
    data = {"y": [1.0], "site": ["only"]}
    draws = troubled(model, data, updates=[gd.Gibbs("a"), gd.Gibbs("b")], coords="site")
    (problem,) = gd.report(draws).problems
    assert set(problem.variables) - {"lp"} == {"a", "b", "twice"}
    assert_mean(cured(model, data, draws)["a"], 0.5, truth_error=1e-4)


def test_frozen_spins_are_cured_by_a_joint_draw():
    model = build(lambda s: 30.0 * s[0] * s[1], s=gd.Finite([-1, 1], 2))
    draws = troubled(model, updates=[gd.Gibbs("s", sites="single")], init={"s": [1, 1]})
    assert "frozen at its start" in gd.report(draws).problems[0]
    assert_mean(cured(model, None, draws)["s"], 0)


def test_summaries_rates_and_the_plan_come_from_a_file(tmp_path):
    model = build(lambda s: 0.5 * s, s=gd.Finite([-1, 1], (8, 8)), x=WIDE)
    draws = gd.sample(model, summarize="s", updates=[gd.Metropolis("x")], draws=2000, seed=1)
    draws.to_netcdf(tmp_path / "draws.nc")
    found = gd.report(tmp_path / "draws.nc")
    assert found.ok
    assert str(found) == str(gd.report(draws))
    lines = [" ".join(line.split()) for line in str(found).splitlines()]
    assert {" ".join(line.split()) for line in draws.attrs["plan"].splitlines()[1:]} <= set(lines)
    rate = draws.sample_stats["acceptance_rate_x"].mean().item()
    assert any(line.startswith(f"x {rate:.1%}") for line in lines)
    share = (1 + draws["summary"]["s_mean"].mean().item()) / 2
    assert f"all of s -1: {1 - share:.1%}, 1: {share:.1%}" in lines
    assert "Mean and uncertainty maps" in found._repr_html_()

    draws["summary"]["s_mean"].values[0, 3, 4] = -0.99
    draws["summary"]["s_sd"].values[:, 3, 4] = 0.1
    del draws.attrs["plan"], draws.attrs["faults"]
    for group in draws.children.values():
        group.attrs = {k: v for k, v in group.attrs.items() if k not in ("plan", "faults")}
    older = gd.report(draws)
    assert "s[3, 4]" in older.problems[0]
    assert 'summarize=["s"]' in older.problems[0].fix
    assert "do not record their plan" in str(older)


@pytest.mark.slow
def test_a_slow_walk_is_cured_by_the_longer_run():
    model = build(x=dist.Normal(0.0, 1.0))
    model.proposal("x", lambda x: dist.Normal(x, 0.1), name="creep")
    assert_mean(cured(model, None, troubled(model))["x"], 0)


@pytest.mark.slow
def test_switched_labels_are_cured_by_one_start():
    data = {"points": mixture.example_data()["points"][:, 0], "clusters": 3}
    draws = troubled(mixture.univariate, data)
    centres = cured(mixture.univariate, data, draws)["centre"].mean(["chain", "draw"])
    np.testing.assert_allclose(np.sort(centres), [-4, 0, 4], atol=0.3)


@pytest.mark.slow
def test_two_modes_are_cured_by_tempering():
    model = build(lambda x: jnp.logaddexp(-8 * (x - 3) ** 2, -8 * (x + 3) ** 2), x=WIDE)
    model.proposal("x", lambda x: dist.Normal(x, 0.6), name="near")
    draws = troubled(model, init=[{"x": x} for x in (3.0, 3.0, 3.0, -3.0)])
    names = {"gd": gd, "model": model, "data": None}
    with warnings.catch_warnings(action="ignore"):
        exec(gd.report(draws).problems[0].fix.replace("data,", "data, seed=1, draws=8000,"), names)
    assert_mean(names["draws"].posterior["x"] > 0, 0.5)


@pytest.mark.slow
def test_a_million_elements():
    noisy = np.tile(denoise.example_data()["noisy"], (4, 4))
    with warnings.catch_warnings(action="ignore"):
        draws = gd.sample(denoise.model, {"noisy": noisy}, warmup=20, draws=40, seed=1)
    page = gd.report(draws)._repr_html_()
    assert "12 of the 1,048,576 elements of clean" in page
    assert len(page) < 3e6


@pytest.mark.slow
def test_the_summary_of_a_store_is_that_of_its_draws(tmp_path):
    draws = gd.sample(build(x=WIDE.expand([3])), store=tmp_path, seed=1)
    np.testing.assert_allclose(gd.report(tmp_path).summary["ess_bulk"], az.ess(draws)["x"])
