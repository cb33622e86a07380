"""The planner's joint moves, against closed forms, quadrature and enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import gibbsdsl as gd
from gibbsdsl.analysis.factors import Factors
from gibbsdsl.analysis.structure import block_terms, whole
from gibbsdsl.exact.matrix import sweep_matrix
from gibbsdsl.exact.states import list_states
from gibbsdsl.planning.plan import Plan, Step
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.updates.clusters import ferromagnet
from tests.harness import assert_mean, assert_moments, build, enumerated, run

slow = pytest.mark.slow
RNG = np.random.default_rng(0)


def weighted(grid, log_weights):
    weights = special.softmax(log_weights).ravel()
    mean = weights @ grid.ravel()
    return mean, weights @ (grid.ravel() - mean) ** 2


def updates_of(model, data=None):
    return " / ".join(step.update for step in gd.plan(model, data).steps)


def test_a_path_and_its_scale_with_the_path_integrated_out():
    y = RNG.normal(np.cumsum(RNG.normal(0, 0.1, 40)))
    model = build(
        lambda x, sd: gd.logp(dist.Normal(x[:-1], sd), x[1:]),
        lambda x: -(x[0] ** 2) / 2,
        x=gd.Real(40),
        sd=dist.HalfNormal(1.0),
        y=lambda x: dist.Normal(x, 1.0),
    )
    assert gd.plan(model, {"y": y})["x"].exact
    sds, shared = np.linspace(0.001, 2, 1000), np.minimum.outer(np.arange(40), np.arange(40))
    priors = 1 + sds[:, None, None] ** 2 * shared
    solved = np.linalg.solve(priors + np.eye(40), y)
    logs = -(np.linalg.slogdet(priors + np.eye(40))[1] + solved @ y + sds**2) / 2
    draws = run(model, {"y": y}, draws=2000)
    assert_moments(draws["sd"], *weighted(sds, logs), within=0.04)
    assert_mean(draws["x"], special.softmax(logs) @ (y - solved), within=0.02)


def test_counts_with_random_effects():
    y = np.array([0, 0, 1, 7, 3, 0, 12, 2])
    model = build(
        mu=dist.Normal(0.0, 3.0),
        sd=dist.HalfNormal(2.0),
        u=lambda mu, sd: dist.Normal(mu, sd).expand([8]),
        y=lambda u: dist.Poisson(jnp.exp(u)),
    )
    assert "Newton" in gd.plan(model, {"y": y})["u"].update
    mu, sd = np.meshgrid(np.linspace(-6, 5, 90), np.linspace(0.15, 9, 120))
    u = np.linspace(-45, 5, 1000)
    each = stats.norm.pdf(u, mu[..., None], sd[..., None]) @ stats.poisson.pmf(
        y, np.exp(u)[:, None]
    )
    logs = np.log(each).sum(-1) - mu**2 / 18 - sd**2 / 8
    draws = run(model, {"y": y})
    assert_moments(draws["mu"], *weighted(mu, logs), within=0.03)
    assert_moments(draws["sd"], *weighted(sd, logs), within=0.03)


@pytest.mark.parametrize("scan", ["random", pytest.param("systematic", marks=slow)])
def test_collapsed_probabilities_are_redrawn_under_any_scan(scan):
    counts, wins = np.array([[5, 0, 1], [2, 2, 2], [0, 7, 0], [1, 0, 0]]), np.array([0, 9, 2, 10])
    model = build(
        a=dist.Exponential(1.0),
        p=lambda a: dist.Dirichlet(a * jnp.ones((4, 3))),
        y=lambda p: dist.Multinomial(counts.sum(1), p),
        b=dist.Exponential(1.0),
        q=lambda b: dist.Beta(b, 2.0).expand([4]),
        y2=lambda q: dist.Binomial(10, q),
    )
    data = {"y": counts, "y2": wins}
    assert all("integrated out" in gd.plan(model, data)[name].reason for name in "ab")
    grid, draws = np.linspace(0.002, 20, 5000), run(model, data, scan=scan)
    alphas = grid[:, None, None] * np.ones(3)
    of_a = stats.dirichlet_multinomial.logpmf(counts, alphas, counts.sum(1)).sum(1) - grid
    of_b = stats.betabinom.logpmf(wins, 10, grid[:, None], 2).sum(1) - grid
    assert_moments(draws["a"], *weighted(grid, of_a))
    assert_moments(draws["b"], *weighted(grid, of_b))
    # A stale q would be independent of b.
    assert_mean(draws["b"] * draws["q"][..., 0], special.softmax(of_b) @ (grid**2 / (grid + 12)))


def test_summing_labels_out_keeps_the_rows_of_known_labels():
    y, known = np.array([4.0, 0.3, 1.9, -0.5, 2.4, 1.0]), [1] + [None] * 5
    model = build(mu=dist.Normal(0.0, 2.0), y=lambda mu, y_z: dist.Normal(mu * y_z, 1.0))
    model.observed(lambda: dist.Bernoulli(0.5), name="y_z")
    data, mu = {"y": y, "y_z": known}, np.linspace(-8, 8, 2000)
    assert "integrated out" in repr(gd.plan(model, data))
    free = np.logaddexp(-(y[1:] ** 2) / 2, -((y[1:] - mu[:, None]) ** 2) / 2).sum(1)
    assert_moments(run(model, data)["mu"], *weighted(mu, free - (4 - mu) ** 2 / 2 - mu**2 / 8))


def test_a_narrow_spike_does_not_trap_its_indicator():
    y = np.array([0.0, 3.5, 4.5])
    model = build(
        g=dist.Bernoulli(0.5).expand([3]),
        b=lambda g: dist.Normal(0.0, jnp.where(g, 1000.0, 1e-4)),
        y=lambda b: dist.Normal(b, 1.0),
    )
    chance = special.expit(stats.norm.logpdf(y, 0, np.hypot(1000, 1)) - stats.norm.logpdf(y))
    draws = run(model, {"y": y})
    assert_mean(draws["g"], chance)
    assert_mean(draws["b"], chance * y)


def test_nuts_on_a_correlated_heavy_tailed_block_whose_centre_moves():
    root = np.linalg.cholesky(np.array([[1e4, 99.0, 0], [99.0, 1, 0], [0, 0, 1e-4]]))
    whiten = np.linalg.inv(root)
    model = build(
        lambda x, k: -(12 + 3) / 2 * jnp.log1p(((whiten @ x - 0.5 * k) ** 2).sum() / 12),
        k=dist.Bernoulli(0.5),
        x=gd.Real(3),
    )
    assert gd.plan(model)["x"].update == "NUTS"
    draws = run(model, draws=2000)
    assert_moments(draws["x"] @ whiten.T, 0.25, 1.2 + 0.0625, within=0.03)


def test_nuts_is_refused_without_a_gradient():
    def looped(x):
        return -jax.lax.while_loop(lambda v: v > 1, lambda v: v / 2, (x**2).sum()) - x @ x

    with pytest.raises(gd.ModelError, match="needs a gradient"):
        gd.plan(build(looped, x=gd.Real(2)), updates=gd.NUTS("x"))
    with pytest.raises(gd.ModelError, match="not continuous"):
        gd.plan(build(k=gd.Finite(3)), updates=gd.NUTS("k"))
    assert gd.plan(build(looped, x=gd.Real(2)))["x"].update == "slice"


def test_a_long_three_coloured_cycle_changes_its_winding():
    model = build(lambda c: jnp.where(c == jnp.roll(c, 1), -jnp.inf, 0.0), c=gd.Finite(3, 30))
    colours = run(model, draws=1000)["c"]
    ups = ((np.roll(colours, 1, -1) - colours) % 3 == 1).sum(-1)
    ways = special.comb(30, np.arange(0, 31, 3))
    assert_mean(ups == 15, ways[5] / ways.sum(), within=0.02)


def test_forward_filtering_under_moving_tables():
    y, moves = RNG.normal(size=5), np.log(RNG.dirichlet(np.full(3, 0.3), 3))
    model = build(
        lambda z: jnp.asarray(moves)[z[:-1], z[1:]],
        z=gd.Finite(3, 5),
        shift=dist.Normal(0.0, 1.0),
        y=lambda z, shift: dist.Normal(z + shift, 1.0),
    )
    assert "elimination" in gd.plan(model, {"y": y})["z"].update
    noise = stats.multivariate_normal(cov=np.eye(5) + 1)
    states, odds = enumerated(
        lambda z: moves[z[:-1], z[1:]].sum() + noise.logpdf(y - z), range(3), 5
    )
    assert_mean(run(model, {"y": y})["z"], odds @ states)


def test_a_cold_ferromagnet_visits_both_signs():
    def bonds(s):
        return 0.6 * s * jnp.roll(s, 1, 0), 0.6 * s * jnp.roll(s, 1, 1), 0.001 * s

    model = build(bonds, s=gd.Finite([-1, 1], (20, 20)))
    assert "Swendsen-Wang" in updates_of(model)
    spin = run(model, draws=1000, warmup=100)["s"].mean((-2, -1))
    size = (1 - np.sinh(1.2) ** -4) ** 0.125  # Onsager's magnetisation.
    assert_mean(spin, size * np.tanh(0.4 * size), within=0.03, truth_error=1e-3)


def test_separate_modes_are_tempered_by_default():
    def bumps(x):
        return jnp.logaddexp(-((x - 6) ** 2).sum() / 0.5, np.log(3) - ((x + 6) ** 2).sum() / 0.5)

    model = build(bumps, x=gd.Real(2))
    assert "parallel tempering" in updates_of(model)
    x = run(model)["x"]
    assert_mean(x[..., 0] > 0, 0.25)
    assert_mean((np.abs(x) - 6) ** 2, 0.25)


@slow
def test_a_spin_glass_is_tempered_by_default():
    couplings = np.triu(np.random.default_rng(1).normal(0, 0.6, (22, 22)), 1)
    model = build(lambda s: s @ couplings @ s + 0.1 * s[0], s=gd.Finite([-1, 1], 22))
    assert "parallel tempering" in updates_of(model)
    states = 1 - 2 * (np.arange(2**22)[:, None] >> np.arange(22) & 1).astype(np.float32)
    odds = special.softmax(
        (((states @ couplings) * states).sum(1) + 0.1 * states[:, 0]).astype(float)
    )
    assert_mean(run(model)["s"], odds @ states)


@slow
def test_ties_share_a_block_in_a_model_too_wide_to_eliminate():
    """Pairs that must agree, under a weak field that ties every site to every other."""
    weak = np.triu(np.full((40, 40), 0.005), 1)
    model = build(
        lambda s: jnp.where(s[::2] == s[1::2], 0.0, -jnp.inf),
        lambda s: s @ weak @ s + 0.1 * s.sum(),
        s=gd.Finite([-1, 1], 40),
    )
    assert "elimination" in updates_of(model)
    sums = 2.0 * np.arange(-20, 21, 2)
    logs = np.log(special.comb(20, np.arange(21))) + 0.0025 * sums**2 + 0.1 * sums
    assert_moments(run(model)["s"].sum(-1), *weighted(sums, logs))


def test_swendsen_wang_leaves_its_target_invariant():
    first, second = np.array([0, 0, 1, 2]), np.array([1, 2, 2, 3])
    field = np.random.default_rng(1).normal(size=(4, 3))
    model = build(
        lambda c: np.array([0.5, 1.0, 1.5, 2.0]) * (c[first] == c[second]) + 0.3 * c[first],
        lambda c: jnp.asarray(field)[np.arange(4), c],
        c=gd.Finite(3, 4),
    )
    graph = gd.plan(model).graph
    with jax.enable_x64(True):
        structure = whole(graph, tuple(graph.latents))
        update = ferromagnet(Factors(structure.block, block_terms(graph, structure.block)))
        kernel = Kernel(Plan(graph, [Step(structure, update, "")]), gd.SystematicScan())
        states = list_states(graph, 81, jax.devices()[0])
        matrix = sweep_matrix(kernel, states.stored, {}, jax.devices()[0])
    np.testing.assert_allclose(states.target @ matrix, states.target, rtol=0, atol=1e-12)
    assert matrix.diagonal().max() < 0.9


GROUP, SD = np.arange(12) % 4, dist.LogNormal(0.0, 0.5)
WITH_DATA_AS_VARIABLES = {
    "sparse multivariate normal": lambda: build(
        mu=dist.Normal(0.0, 1.0),
        sd=SD,
        u=lambda mu, sd: dist.Normal(mu, sd).expand([4]),
        seen=lambda u: dist.Normal(u[GROUP], 1.0),
    ),
    "Newton": lambda: build(
        sd=SD,
        u=lambda sd: dist.Normal(0.0, sd).expand([4]),
        seen=lambda u: dist.Binomial(5, logits=u[GROUP]),
    ),
    "Newton-guided": lambda: build(
        sd=SD,
        mu=dist.Normal(0.0, 1.0),
        z=dist.Normal(0.0, 1.0).expand([4]),
        seen=lambda mu, sd, z: dist.Binomial(5, logits=mu + sd * z[GROUP]),
    ),
    "elliptical": lambda: build(
        a=SD, rate=lambda a: dist.Gamma(a, 2.0).expand([4]), seen=lambda rate: dist.Poisson(rate)
    ),
    "indicator": lambda: build(
        g=dist.Bernoulli(0.3).expand([4]),
        b=lambda g: dist.Normal(0.0, 0.1 + 2 * g),
        seen=lambda b: dist.Poisson(3.0).expand(b.shape),
    ),
    "NUTS": lambda: build(a=dist.StudentT(5.0), b=lambda a: dist.StudentT(5.0, a, 0.5)),
}


@slow
@pytest.mark.parametrize("update", WITH_DATA_AS_VARIABLES)
def test_geweke(update):
    model = WITH_DATA_AS_VARIABLES[update]()
    assert update in updates_of(model)
    result = gd.check(model, whole_sweep=True, seed=1)
    assert result.ok, result
    assert not result.unverified, result
