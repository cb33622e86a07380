"""`gd.sample` and `gd.compile`: options, reproducibility, interruption and the result."""

import signal

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import gibbsdsl as gd
from gibbsdsl.engine import fleet, programs, runner
from models import denoise, pumps
from tests.harness import assert_mean, assert_moments, build, run

pytestmark = pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
MIXED = build(
    lambda s, x: 0.2 * x * s[1:] * s[:-1],
    x=dist.Beta(2.0, 2.0),
    n=dist.Poisson(3.0),
    s=gd.Finite([-1, 1], (20, 15)),
)
MIXED.deterministic(lambda x: x > 0.5, name="high")


def sample(**options):
    return gd.sample(MIXED, **{"seed": 1, "warmup": 50, "draws": 60} | options)


def assert_same(first, second):
    xr.testing.assert_equal(
        first.posterior.to_dataset().drop_vars("draw"),
        second.posterior.to_dataset().drop_vars("draw"),
    )


@pytest.mark.parametrize("chains", [3, 17])
@pytest.mark.slow
def test_a_seed_fixes_the_draws_whatever_the_threads_and_chunks(monkeypatch, chains):
    first = sample(chains=chains, summarize="x", keep=["x", "s"])
    monkeypatch.setattr(runner, "thread_count", lambda: 5)
    monkeypatch.setattr(runner, "_ROUND_SECONDS", 1e-9)
    second = sample(chains=chains, summarize="x", keep=["x", "s"])
    xr.testing.assert_equal(first, second)
    assert len(np.unique(first.posterior["x"][:, -1])) == chains


def test_draws_are_in_order_across_blocks_and_buffers():
    model = build(x=dist.Normal(0.0, 1.0).expand([100]))
    draws = run(model, draws=30_000, chains=1)["x"]
    assert (draws[:, 6::7] == run(model, draws=30_000 // 7, thin=7, chains=1)["x"]).all()
    assert len(np.unique(draws[..., 0])) == 30_000


def test_a_fresh_seed_is_stored():
    first = sample(seed=None)
    assert first.attrs["seed"] != sample(seed=None).attrs["seed"]
    assert_same(first, sample(seed=first.attrs["seed"]))


def test_the_plan_is_stored_as_text(tmp_path):
    sample().to_netcdf(tmp_path / "draws.nc")
    assert xr.open_datatree(tmp_path / "draws.nc").attrs["plan"] == repr(gd.plan(MIXED))


def test_thinning_keeps_every_nth_sweep():
    assert_same(sample(thin=3, draws=20), sample().isel(draw=slice(2, None, 3)))


@pytest.mark.parametrize("scan", ["systematic", gd.PermutedScan(steps=3)], ids=str)
@pytest.mark.slow
def test_a_run_continues_from_its_saved_draws(tmp_path, scan):
    sample(draws=25, scan=scan).to_netcdf(tmp_path / "draws.nc")
    rest = gd.sample(MIXED, init=xr.open_datatree(tmp_path / "draws.nc"), draws=35, scan=scan)
    assert_same(rest, sample(scan=scan).isel(draw=slice(25, None)))


def test_continuing_under_another_plan_warms_up_and_another_model_is_refused():
    earlier = sample()
    assert sample(init=earlier, updates=[gd.Metropolis("x")]).attrs["warmup"] == 50
    with pytest.raises(gd.ModelError, match="no 'x' of this shape and support"):
        gd.sample(build(x=dist.Normal(0.0, 1.0)), init=earlier)


def test_a_tuning_is_reused_only_for_the_updates_that_made_it():
    def warmup(change):
        earlier = sample(draws=25)
        earlier["sampler_state"] = change(earlier["sampler_state"].to_dataset())
        return sample(init=earlier, draws=35).attrs["warmup"]

    def first_release(state):
        kept = {name: state.attrs[name] for name in ("format", "seed", "sweep")}
        counts = [name for name in state if name.startswith("counts")]
        return state.drop_vars(counts).drop_attrs(deep=False).assign_attrs(kept)

    def renamed(state):
        return state.assign_attrs(updates=state.attrs["updates"].replace("scale", "step"))

    def with_more(state):
        return first_release(state).assign({"tuning slice of s 0": state["cursor"]})

    assert [warmup(change) for change in (first_release, renamed, with_more)] == [0, 50, 50]


@pytest.mark.slow
def test_summaries_are_the_moments_of_the_draws():
    names = ["x", "s", "n", "high"]
    result = sample(summarize=names, keep=names, draws=61)
    for name in names:
        draws = result.posterior[name]
        np.testing.assert_allclose(
            result["summary"][f"{name}_mean"], draws.mean("draw"), atol=1e-12
        )
        np.testing.assert_allclose(
            result["summary"][f"{name}_sd"], draws.std("draw", ddof=1), atol=1e-12
        )
    assert set(sample(summarize="s").posterior) == {"x", "n", "high"}


def test_lp_is_the_log_density():
    model = build(x=dist.Gamma(3.0, 2.0), y=lambda x: dist.Poisson(x))
    result = gd.sample(model, {"y": [1, 4]}, draws=5, seed=1)
    x = result.posterior["x"].to_numpy()
    expected = dist.Gamma(3.0, 2.0).log_prob(x) + dist.Poisson(x[..., None]).log_prob(
        np.array([1, 4])
    ).sum(-1)
    np.testing.assert_allclose(result.sample_stats["lp"], expected, rtol=1e-5)


def test_acceptance_rates_count_moves_and_are_tuned():
    result = gd.sample(build(x=dist.Normal(0.0, 50.0)), updates=[gd.Metropolis("x")], seed=1)
    rate = result.sample_stats["acceptance_rate_x"].to_numpy()
    assert (rate[:, 1:] == (result.posterior["x"].diff("draw") != 0)).all()
    assert 0.35 < rate.mean() < 0.55


def test_acceptance_rates_count_every_sweep_between_two_draws(monkeypatch):
    model = build(x=dist.Normal(0.0, 50.0))
    options = {"updates": [gd.Metropolis("x")], "seed": 1, "warmup": 20}
    every = gd.sample(model, draws=50, **options).sample_stats["acceptance_rate_x"].to_numpy()
    monkeypatch.setattr(runner, "_ROUND_SECONDS", 1e-9)
    thinned = gd.sample(model, draws=10, thin=5, **options).sample_stats["acceptance_rate_x"]
    np.testing.assert_allclose(thinned, every.reshape(4, 10, 5).mean(2))


def test_init_for_all_chains_or_for_each():
    model = build(a=dist.Gamma(2.0, 1.0), b=dist.Normal(0.0, 1.0).expand([2]), c=gd.Finite([3, 9]))
    options = {"scan": gd.SystematicScan(steps=1), "warmup": 0, "draws": 1, "chains": 2}
    assert (run(model, init={"b": [5, 6], "c": 9}, **options)["b"] == [5, 6]).all()
    draws = run(model, init=[{"b": 7, "c": 3}, {"b": [np.nan, 8], "c": 9}], **options)
    assert draws["b"][..., 1].tolist() == [[7], [8]]
    assert draws["c"].tolist() == [[3], [9]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": {"x": 2.0}}, "`init` of 'x' lies outside"),
        ({"init": {"s": 0}}, "`init` of 's' lies outside"),
        ({"init": {"s": [1, 1]}}, r"shape \(2,\), but it has \(20, 15\)"),
        ({"init": {"high": 1}}, "not a free variable"),
        ({"init": [{}, {}]}, "2 starts for 4 chains"),
        ({"keep": ["hihg"]}, "Did you mean 'high'"),
        ({"draws": 0}, "`draws` must be an integer"),
        ({"thin": 1.5}, "`thin` must be an integer"),
        ({"draws": 10**5, "thin": 10**5}, "at most 2,147,483,647 sweeps"),
        ({"dtype": "float16"}, "`dtype`"),
        ({"device": "abacus"}, "no 'abacus' device"),
        ({"updates": [gd.Gibbs("n")]}, "it is not finite"),
        ({"updates": [gd.Slice("s")]}, "not continuous"),
        ({"updates": ["x"]}, "takes items such as"),
    ],
)
@pytest.mark.slow
def test_bad_options(options, message):
    with pytest.raises(gd.ModelError, match=message):
        sample(**options)


@pytest.mark.parametrize(
    ("model", "data", "truth"),
    [
        (
            build(x=dist.Gamma(0.001, 0.001), y=lambda x: dist.Normal(0.0, x**-0.5)),
            {"y": [-2, 2] * 20},
            0.25,
        ),
        (
            build(x=dist.Pareto(1.0, 1.0), y=lambda x: dist.Uniform(0.0, x)),
            {"y": [4000.0] * 9},
            40000 / 9,
        ),
        (
            build(x=gd.Real(), y=lambda x: dist.Uniform(x - 0.5, x + 0.5)),
            {"y": [999.6, 1000.4]},
            1000,
        ),
        (
            build(lambda x: jnp.where(x > 10, 0, -jnp.inf), x=dist.Exponential(0.1).expand([20])),
            None,
            20,
        ),
        (build(lambda x: jnp.where(x > 500, 500 - x, -jnp.inf), x=gd.Real()), None, 501),
        (build(x=dist.Poisson(5.0), y=lambda x: dist.Binomial(x, 0.8)), {"y": 300}, 301),
        (build(x=gd.Real(), y=lambda x: dist.Poisson(jnp.exp(1e5 * x))), {"y": 1}, -0.5772e-5),
    ],
    ids=["vague", "bounded by data", "narrow", "censored", "hard constraint", "count", "overflow"],
)
@pytest.mark.slow
def test_hard_starts(model, data, truth):
    assert_mean(run(model, data)["x"], truth, truth_error=1e-4 * abs(truth))


def test_draws_that_would_not_fit_are_refused():
    with pytest.raises(gd.ModelError, match=r"'clean'.*`keep`.*`summarize`.*`thin`"):
        gd.sample(denoise.model, {"noisy": np.ones((1000, 1000))}, draws=10**7)


@pytest.mark.slow
def test_new_data_of_the_same_structure_compiles_nothing():
    rng = np.random.default_rng(0)
    lattices = [{"noisy": rng.choice([-1, 1], (80, 80)), "eta": eta} for eta in (1.0, 1.3)]
    rates = [{"hours": rng.random(6), "failures": rng.poisson(2.0, 6)} for _ in range(2)]
    for model, (first, second) in [(denoise.model, lattices), (pumps.model, rates)]:
        before = run(model, first, draws=10, warmup=10)
        compiled = set(programs._compiled)
        after = run(model, second, draws=10, warmup=5, thin=2)
        assert set(programs._compiled) == compiled
        assert all((before[name] != after[name]).any() for name in before)


def test_a_changed_constant_is_not_served_from_the_cache():
    for centre in (2.0, 3.0):
        assert_mean(run(build(x=dist.Normal(centre, 0.1)), draws=500)["x"], centre)


def test_ctrl_c_returns_the_draws_so_far(monkeypatch):
    full, work = sample(keep="x", draws=100, warmup=0), runner.Runner._round

    def interrupting(self, pool):
        if self.progress.draws >= 100:
            signal.raise_signal(signal.SIGINT)
        work(self, pool)

    monkeypatch.setattr(runner.Runner, "_round", interrupting)
    with pytest.warns(UserWarning, match="interrupted"):
        part = sample(keep="x", summarize="x", draws=10**7, warmup=0)
    assert 100 <= part.posterior.sizes["draw"] < 10**7
    assert_same(part.isel(draw=slice(100)), full)
    np.testing.assert_allclose(part["summary"]["x_mean"], part.posterior["x"].mean("draw"))


def test_arviz_reads_the_result_as_it_is():
    mpl.use("agg")
    result = sample(keep=["x", "high", "n"], draws=500)
    assert list(az.summary(result).index) == ["x", "n", "high"]
    assert float(az.ess(result)["x"]) > 100
    assert "x" in az.plot_autocorr(result).viz["plot"].data_vars


def test_the_callers_jax_configuration_is_left_alone():
    before = dict(jax.config.values)
    assert sample().posterior["x"].dtype == np.float64
    assert dict(jax.config.values) == before
    assert jnp.ones(1).dtype == np.float32


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_compile_runs_inside_the_callers_jax_code(x64):
    model = build(
        lambda c: jnp.where(c[1:] != c[:-1], 0, -jnp.inf),
        x=dist.Gamma(3.0, 2.0),
        c=gd.Finite(3, 40),
    )
    with jax.enable_x64(x64):
        init, step = gd.compile(model, warmup=200)

        def chain(key):
            return jax.lax.scan(
                lambda s, k: (step(k, s),) * 2, init(key), jax.random.split(key, 3000)
            )[1]

        states = jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), 4))
        assert np.isfinite(states.log_density).all()
        assert_moments(np.asarray(states["x"])[:, 200:], 1.5, 0.75)
        with pytest.raises(gd.ModelError, match="enable_x64"):
            gd.compile(model, dtype="float32" if x64 else "float64")


def test_compile_may_be_called_under_jit():
    def first(key):
        init, step = gd.compile(build(x=dist.Normal(5.0, 0.01)))
        return step(key, init(key))["x"]

    assert float(jax.jit(first)(jax.random.key(0))) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_a_hierarchy_far_from_its_start_converges(seed):
    vague = dist.Gamma(0.001, 0.001)
    model = build(
        top=dist.Normal(0.0, 1e5),
        between=vague,
        within=vague,
        mu=lambda top, between: dist.Normal(top, between**-0.5).expand([8]),
        y=lambda mu, within: dist.Normal(mu[:, None], within**-0.5),
    )
    rng = np.random.default_rng(0)
    y = 1500 + rng.normal(0, 60, (8, 1)) + rng.normal(0, 40, (8, 5))
    assert_mean(run(model, {"y": y}, seed=seed)["top"], y.mean())


@pytest.mark.parametrize("scan", ["systematic", "permuted", "random"])
@pytest.mark.slow
def test_the_batching_and_options_for_a_gpu_work(monkeypatch, scan):
    """As far as a CPU can show: every chain in one batch, under options that XLA knows."""
    monkeypatch.setattr(fleet, "group_width", lambda kernel, chains, platform: chains)
    monkeypatch.setitem(programs._OPTIONS, "cpu", programs._OPTIONS["gpu"])
    model = build(
        x=dist.Gumbel(0.0, 1.0), n=dist.Poisson(3.0), g=dist.Gamma(2.0, 1.0), k=gd.Finite(3, 2)
    )
    draws = run(model, scan=scan, chains=32, draws=500)
    assert_mean(np.dstack([draws[name] for name in "xngk"]), [np.euler_gamma, 3, 2, 1, 1])
