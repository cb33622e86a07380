"""Small models that catch wrong samplers. Each runs under the default plan unless it says why."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import gibbsdsl as gd
from gibbsdsl.random.source import Source, seed_words
from tests.harness import assert_mean, assert_moments, build, enumerated, run

STANDARD = dist.Normal(0.0, 1.0)
SPINS = [-1, 1]


def forbid(allowed):
    return jnp.where(allowed, 0.0, -jnp.inf)


def colouring(edges, size, colours):
    u, v = np.array(edges).T
    return build(lambda c: forbid(c[u] != c[v]), c=gd.Finite(colours, size))


def test_data_can_bound_a_parameter():
    model = build(theta=dist.Gamma(3.0, 1.0), y=lambda theta: dist.Uniform(0.0, theta))
    assert_mean(run(model, {"y": 4.0})["theta"], 5.2)


def test_a_truncated_likelihood_keeps_its_normaliser():
    model = build(mu=STANDARD, y=lambda mu: dist.TruncatedNormal(mu, 1.0, low=0.0))
    assert_mean(run(model, {"y": 0.5})["mu"], -0.2752, truth_error=1e-4)


def test_a_step_in_the_density_counts():
    model = build(lambda x: jnp.where(x > 0, jnp.log(3.0), 0.0), x=STANDARD)
    assert_mean(run(model)["x"] > 0, 0.75)


def test_coefficients_differ_by_observation():
    model = build(beta=STANDARD, y=lambda beta, x: dist.Normal(x * beta, 1.0))
    assert_moments(run(model, {"x": [1, 2], "y": [1, 4]})["beta"], 3 / 2, 1 / 6)


def test_a_term_reached_by_two_paths_counts_once():
    model = build(mu=STANDARD, y=lambda a, b: dist.Normal(a + b, 1.0))
    for name in "ab":
        model.deterministic(lambda mu: mu, name=name)
    assert_moments(run(model, {"y": 2.0})["mu"], 4 / 5, 1 / 5)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_the_graph_is_walked_as_a_graph(shape):
    model = build(
        lambda s50: 2 * s50, s0=STANDARD.expand(shape), y=lambda s50: dist.Normal(s50, 1.0)
    )
    for t in range(1, 51):
        model.deterministic(lambda s: (s + s) / 2, name=f"s{t}", inputs=[f"s{t - 1}"])
    assert_moments(run(model, {"y": np.zeros(shape)}, keep=["s0"])["s0"], 1, 1 / 2)


@pytest.mark.parametrize("sites", [None, "single"])
def test_two_reads_may_be_one_element(sites):
    a, b = np.array([0, 1, 1, 2, 3, 3]), np.array([1, 1, 2, 0, 3, 0])

    def terms(x):
        return 0.3 * x[a] * x[b], -0.4 * x * x

    values = [-1, 0, 2]
    states, odds = enumerated(lambda x: sum(t.sum() for t in terms(x)), values, 4)
    model = build(terms, x=gd.Finite(values, 4))
    draws = run(model, updates=[gd.Gibbs("x", sites=sites)])["x"]
    assert_mean(draws[..., a] * draws[..., b], odds @ (states[:, a] * states[:, b]))


def test_latent_indices_can_couple_elements():
    model = build(
        mu=STANDARD.expand([2]),
        z=dist.Bernoulli(0.5),
        y=lambda mu, z: dist.Normal(mu[z] - mu[1 - z], 1.0),
    )
    mu = run(model, {"y": 0.0})["mu"]
    assert_moments(mu[..., 0] - mu[..., 1], 0, 2 / 3)


def test_a_sum_splits_only_if_used_linearly():
    model = build(lambda x: (-(x**2) / 2, -(x.sum() ** 2) / 2), x=gd.Real(2))
    assert_moments(run(model)["x"].sum(-1), 0, 2 / 3)


@pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
def test_a_wide_term_stays_linear():
    n = 100_000
    model = build(lambda x: (-(x**2) / 2, -(x.sum() ** 2) / 2), x=gd.Real(n))
    model.deterministic(lambda x: x.sum(), name="total")
    assert_moments(
        run(model, draws=25, warmup=5, keep="total")["total"], 0, n / (n + 1), within=0.25
    )


@pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
def test_a_hub_stays_linear():
    model = build(lambda s: s[0] * s[1:], s=gd.Finite(SPINS, 100_001))
    model.deterministic(lambda s: (s[0] * s[1:]).mean(), name="agreement")
    assert gd.plan(model, updates=gd.Gibbs("s"))["s"].colours == 2
    assert_mean(run(model, draws=100, warmup=10, keep="agreement")["agreement"], np.tanh(1))


def test_a_bound_may_move_with_another_block():
    draws = run(build(x=dist.Uniform(1.0, 3.0), w=lambda x: dist.Uniform(0.0, x)))
    assert_mean(draws["x"], 2)
    assert_mean(draws["w"], 1)


def test_a_constrained_event_is_one_site():
    model = build(p=dist.Dirichlet(jnp.array([2.0, 3.0, 5.0])))
    assert_mean(run(model)["p"], [0.2, 0.3, 0.5])
    with pytest.raises(gd.ModelError, match="part of one event of 'p'"):
        run(model, fix={"p": [0.5, np.nan, np.nan]})


def test_a_conditional_that_reads_its_neighbours_goes_colour_by_colour():
    model = build(lambda s: (2 * s[0] - 1) * (2 * s[1] - 1) * 1.0, s=gd.Finite(2, 2))
    model.deterministic(lambda s: 2 * s[::-1] - 1, name="neighbour")
    model.conditional("s")(lambda neighbour: dist.Bernoulli(logits=2.0 * neighbour))
    spins = 2 * run(model)["s"] - 1
    assert_mean(spins.prod(-1), np.tanh(1))


@pytest.mark.parametrize("keyed", [False, True])
def test_a_conditional_is_checked_over_its_whole_blanket(keyed):
    model = build(a=STANDARD, b=lambda a: dist.Normal(a, 1.0), y=lambda b: dist.Normal(b, 1.0))
    omits_y = (
        (lambda key, a: a + jax.random.normal(key)) if keyed else lambda a: dist.Normal(a, 1.0)
    )
    model.conditional("b", name="slip")(omits_y)
    with pytest.raises(gd.ModelError, match="'slip' is not the conditional of 'b'"):
        run(model, {"y": 3.0})


@pytest.mark.parametrize("keyed", [False, True])
def test_a_conditional_is_checked_over_its_whole_support(keyed):
    model = build(x=STANDARD)
    half = (lambda key: jnp.abs(jax.random.normal(key))) if keyed else lambda: dist.HalfNormal(1.0)
    model.conditional("x")(half)
    with pytest.raises(gd.ModelError, match="not the conditional"):
        run(model, init={"x": 1.0})


def test_missing_cells_are_latent_for_every_reader():
    model = build(y=lambda y: dist.Normal(0.8 * jnp.append(0.0, y[:-1]), 1.0))
    assert_mean(run(model, {"y": [1, np.nan, 2]})["y_missing"], [2.4 / 1.64])


def test_a_missing_cell_of_an_event_is_conditioned_on_the_rest():
    model = build(y=lambda: dist.MultivariateNormal(jnp.zeros(2), jnp.array([[1, 0.8], [0.8, 1]])))
    assert_moments(run(model, {"y": [2, None]})["y_missing"], [1.6], [0.36])


def test_values_are_not_their_positions():
    draws = run(
        build(x=gd.Finite([3, 4, 5]), w=dist.DiscreteUniform(3, 5), v=gd.Finite([9.5, 0.5, 2]))
    )
    for name in "xwv":
        assert_mean(draws[name], 4)


def test_floats_stay_floats():
    model = build(lambda k, base: jnp.log(base ** (-k)), k=gd.Finite(3))
    assert_mean(run(model, {"base": 2.0})["k"][..., None] == np.arange(3), np.array([4, 2, 1]) / 7)


def test_large_offsets_lose_no_digits():
    model = build(tau=dist.Gamma(1.0, 1.0), y=lambda tau: dist.Normal(1e9, tau**-0.5))
    assert_mean(run(model, {"y": 1e9 + np.array([-1, 0, 1])})["tau"], 1.25)


@pytest.mark.parametrize("sites", [None, "colours"])
def test_masks_select_and_never_multiply(sites):
    model = build(lambda x: forbid(x[1:] + x[:-1] < 2), x=gd.Finite(2, 3))
    assert_mean(
        run(model, updates=[gd.Gibbs("x", sites=sites)] if sites else [])["x"], [0.4, 0.2, 0.4]
    )


@pytest.mark.parametrize("own", [False, True])
def test_gammas_are_drawn_and_remembered_in_logs(own):
    model = build(a=gd.Finite([0.001, 0.002]), x=lambda a: dist.Gamma(a, 1.0).expand([20]))
    if own:
        model.conditional("x")(lambda a: dist.Gamma(a, 1.0))
    assert_mean(run(model, draws=10_000, keep="a")["a"] == 0.001, 0.5)


@pytest.mark.parametrize(
    "prior",
    [lambda a: dist.Beta(a, a).expand([6]), lambda a: dist.Dirichlet(a * jnp.ones((3, 3)))],
    ids=["beta", "dirichlet"],
)
def test_probabilities_are_remembered_in_logs(prior):
    model = build(a=gd.Finite([0.001, 0.002]), x=prior)
    model.conditional("x")(prior)
    assert_mean(run(model, keep="a")["a"] == 0.001, 0.5)


def test_censored_tails_are_not_clipped():
    model = build(
        mu=STANDARD, y=lambda mu: dist.RightCensoredDistribution(dist.Normal(mu, 1.0), True)
    )
    assert_mean(run(model, {"y": 12.0})["mu"], 6.081, truth_error=2e-4)


@pytest.mark.parametrize("own", [False, True])
def test_truncated_tails_are_not_clipped(own):
    tail = dist.TruncatedNormal(0.0, 1.0, low=6.0, high=1e6)
    model = build(x=tail)
    if own:
        model.conditional("x")(lambda: tail)
    assert_mean(run(model)["x"], stats.truncnorm(6, np.inf).mean())


def test_a_very_wide_interval_keeps_its_resolution():
    assert_moments(run(build(lambda x: -(x**2) / 2, x=gd.Interval(-1e20, 1e20)))["x"], 0, 1)


@pytest.mark.parametrize("x64", [True, False])
def test_rare_events_keep_their_odds(x64):
    """A 24-bit uniform would give about 12 successes in these 10^8 draws, not 0.0001."""
    with jax.enable_x64(x64):
        logits = [jnp.zeros(10**6), jnp.full(10**6, np.log(1e-12))]
        count = jax.jit(lambda turn: Source(seed_words(1))[turn].choose(logits).sum())
        assert sum(int(count(jnp.int32(turn))) for turn in range(100)) == 0


def test_always_accepted_flips_are_not_periodic():
    model = build(lambda s: 0.5 * s * jnp.roll(s, 1), s=gd.Finite(SPINS, 4))
    s = run(model, updates=[gd.Metropolis("s")])["s"]
    assert_mean((s * np.roll(s, 1, -1)).mean(-1), 0.5363, truth_error=1e-4)


def test_starts_are_found_by_repair():
    cycle = [(i, (i + 1) % 100) for i in range(100)]
    c = run(colouring(cycle, 100, 3))["c"]
    assert (c != np.roll(c, 1, -1)).all()
    assert_mean(c[..., 0] == c[..., 2], 0.5)


def test_a_model_with_no_feasible_state_is_refused():
    k4 = [(i, j) for i in range(4) for j in range(i)]
    with pytest.raises(gd.ModelError, match=r"No feasible start.*'term0'.*`init`"):
        run(colouring(k4, 4, 3))


def test_a_feasible_start_need_not_be_connected():
    model = colouring([(0, 1), (1, 2), (2, 0), (2, 3)], 4, 3)
    assert_mean(run(model)["c"][..., 0] == 0, 1 / 3)


@pytest.mark.parametrize("update", [gd.Metropolis, gd.Slice])
def test_a_site_adapts_on_its_own_visits(update):
    scan = gd.RandomScan(weights={"x": 0.1, "w": 0.9})
    draws = run(
        build(x=STANDARD, w=STANDARD),
        updates=[update("x")],
        scan=scan,
        init={"x": 2.0},
        draws=10_000,
    )
    assert_moments(draws["x"], 0, 1)


def test_all_of_a_seed_counts():
    model = build(x=STANDARD)
    first, second = (run(model, seed=seed)["x"] for seed in (1, 2**32 + 1))
    assert_mean(first * second, 0)
