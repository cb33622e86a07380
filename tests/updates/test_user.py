"""Users' conditionals and proposals, and the check that precedes them."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from tests.harness import assert_mean, assert_moments, build, run

COVARIANCE = np.array([[1.0, 0.9], [0.9, 1.0]])
COUNTS = {"y": np.array([3, 0, 7]), "t": np.array([2.0, 0.5, 3.0])}


def poisson_gamma():
    return build(rate=dist.Gamma(2.0, 3.0).expand([3]), y=lambda rate, t: dist.Poisson(rate * t))


def pair():
    target = dist.MultivariateNormal(np.zeros(2), COVARIANCE)
    return build(lambda a, b: gd.logp(target, jnp.stack([a, b])), a=gd.Real(), b=gd.Real())


@pytest.mark.slow
def test_each_family_draws_from_its_own_density():
    laws = {
        "normal": dist.Normal(np.array([1.0, -2.0]), 3.0),
        "lognormal": dist.LogNormal(0.2, 0.3),
        "gamma": dist.Gamma(np.array([0.2, 1.0, 40.0]), 2.0),
        "exponential": dist.Exponential(4.0),
        "inverse": dist.InverseGamma(12.0, 3.0),
        "beta": dist.Beta(0.4, 2.0),
        "dirichlet": dist.Dirichlet(np.array([0.3, 2.0, 4.0])),
        "rows": dist.MultivariateNormal(np.eye(2), precision_matrix=COVARIANCE),
        "bernoulli": dist.Bernoulli(np.array([0.1, 0.8])),
        "categorical": dist.Categorical(logits=np.arange(6.0) / 3),
        "truncated": dist.TruncatedNormal(
            1.0, 2.0, low=np.array([-1.0, 8.0, -20.0]), high=np.array([2.0, 8.5, -9.0])
        ),
        "poisson": dist.Poisson(3.0),
        "student": dist.StudentT(15.0, 1.0, 2.0),
    }
    model = build(**laws)
    for name, law in laws.items():
        model.conditional(name)(lambda law=law: law)
    draws, odds = run(model, warmup=0), np.exp(np.arange(6) / 3)
    assert_mean(draws.pop("categorical"), np.arange(6) @ odds / odds.sum())
    with jax.enable_x64(True):
        for name, values in draws.items():
            assert_moments(
                values, np.asarray(laws[name].mean), np.asarray(laws[name].variance), within=0.02
            )


@pytest.mark.parametrize(
    "conditional",
    [
        lambda y, t: dist.Gamma(2.0 + y, 3.0 + t),
        lambda key, y, t: jax.random.gamma(key, 2.0 + y) / (3.0 + t),
        lambda key, rate, y, t: jax.random.gamma(key, 2.0 + y, rate.shape) / (3.0 + t),
    ],
    ids=["distribution", "keyed", "reads only its shape"],
)
@pytest.mark.slow
def test_a_right_conditional_is_used(conditional):
    model = poisson_gamma()
    model.conditional("rate")(conditional)
    assert gd.plan(model, COUNTS)["rate"].exact
    assert_mean(run(model, COUNTS)["rate"], (2 + COUNTS["y"]) / (3 + COUNTS["t"]), within=0.01)


@pytest.mark.parametrize(
    "conditional",
    [
        lambda y, t: dist.Gamma(2.0 + y, 1 / (3.0 + t)),
        lambda y, t: dist.Gamma(2.0 + y, 3.001 + t),
        lambda y, t: dist.Gamma(2.0 + y, 3.0 + t[::-1]),
        lambda y, t: dist.Normal((2.0 + y) / (3.0 + t), 1.0),
        pytest.param(
            lambda key, y, t: jax.random.gamma(key, 2.0 + y) * (3.0 + t), marks=pytest.mark.slow
        ),
        lambda key, y, t: jax.random.gamma(key, 1.0 + y) / (3.0 + t),
        lambda key, y, t: (2.0 + y) / (3.0 + t),
    ],
    ids=["scale", "slightly off", "reversed", "support", "keyed scale", "keyed shape", "constant"],
)
@pytest.mark.slow
def test_a_wrong_conditional_is_refused(conditional):
    model = poisson_gamma()
    model.conditional("rate", name="slip")(conditional)
    with pytest.raises(gd.ModelError, match="'slip' is not the conditional of 'rate'"):
        run(model, COUNTS)


def keyed_pair(covariance):
    return lambda key: dict(
        zip("ab", jax.random.multivariate_normal(key, jnp.zeros(2), covariance), strict=True)
    )


@pytest.mark.parametrize(
    "conditional",
    [
        keyed_pair(COVARIANCE),
        lambda: dist.MultivariateNormal(jnp.zeros(2), COVARIANCE),
        lambda a, b: {"a": dist.Normal(0.9 * b, 0.19**0.5), "b": dist.Normal(0.9 * a, 0.19**0.5)},
    ],
    ids=["keyed", "distribution", "each given the other"],
)
@pytest.mark.slow
def test_blocked_conditionals(conditional):
    model = pair()
    model.conditional("a", "b")(conditional)
    draws = run(model)
    assert_mean(draws["a"] * draws["b"], 0.9)


@pytest.mark.parametrize(
    "conditional", [keyed_pair(np.eye(2)), lambda: dict.fromkeys("ab", dist.Normal(0.0, 1.0))]
)
def test_a_block_with_the_right_marginals_alone_is_refused(conditional):
    model = pair()
    model.conditional("a", "b")(conditional)
    with pytest.raises(gd.ModelError, match="not the conditional"):
        run(model)


@pytest.mark.parametrize("size", [6, 400])
@pytest.mark.parametrize("strength", [1.0, 0.5])
@pytest.mark.slow
def test_a_keyed_conditional_goes_colour_by_colour(size, strength):
    model = build(lambda s: 0.5 * s[1:] * s[:-1], s=gd.Finite([-1, 1], size))

    @model.conditional("s")
    def given_neighbours(key, s):
        field = jnp.pad(s[1:], (0, 1)) + jnp.pad(s[:-1], (1, 0))
        return 2 * jax.random.bernoulli(key, jax.nn.sigmoid(strength * field)) - 1

    if strength != 1:
        with pytest.raises(gd.ModelError, match="standard errors"):
            run(model)
        return
    s = run(model, draws=1000)["s"]
    assert_mean((s[..., 1:] * s[..., :-1]).mean(-1), np.tanh(0.5))


def test_a_joint_move_may_read_its_own_block():
    model = build(x=dist.Normal(0.0, 1.0).expand([2]))
    model.conditional("x", joint=True)(
        lambda key, x: 0.6 * x[::-1] + 0.8 * jax.random.normal(key, (2,))
    )
    assert "cannot be checked" in gd.plan(model)["x"].reason
    assert_moments(run(model)["x"], 0, 1)


def test_a_conditional_serves_the_free_cells_of_a_fixed_variable():
    model = poisson_gamma()
    model.conditional("rate")(lambda y, t: dist.Gamma(2.0 + y, 3.0 + t))
    fix = {"rate": [np.nan, 5.0, np.nan]}
    assert gd.plan(model, COUNTS, fix=fix)["rate"].exact
    assert_mean(run(model, COUNTS, fix=fix)["rate"], [1, 5, 1.5])


def test_a_block_conditional_is_set_aside_when_part_of_it_is_fixed():
    model = pair()
    model.conditional("a", "b")(keyed_pair(COVARIANCE))
    assert "is not used" in gd.plan(model, fix={"a": 2.0})["b"].reason
    assert_moments(run(model, fix={"a": 2.0})["b"], 1.8, 0.19)


def scaled(key, rate):
    step = 0.5 * jax.random.normal(key, rate.shape)
    return rate * jnp.exp(step), step.sum()


@pytest.mark.parametrize(
    ("proposal", "symmetric"),
    [
        (lambda rate: dist.LogNormal(jnp.log(rate), 1.0), False),
        (lambda rate: dist.Normal(rate, 0.2 + rate), False),
        (lambda rate: dist.Exponential(1 / rate.mean()), False),
        (lambda: dist.HalfCauchy(1.0), False),
        (scaled, False),
        (lambda key, rate: rate + 0.4 * jax.random.normal(key, (3,)), True),
    ],
    ids=["lognormal", "leaves the support", "reads others", "independent", "keyed", "symmetric"],
)
@pytest.mark.slow
def test_proposals(proposal, symmetric):
    model = poisson_gamma()
    model.proposal("rate", name="move", symmetric=symmetric)(proposal)
    assert gd.plan(model, COUNTS)["rate"].update == "Metropolis-Hastings"
    assert_mean(run(model, COUNTS, draws=8000)["rate"], (2 + COUNTS["y"]) / (3 + COUNTS["t"]))


def test_several_proposals_all_run():
    model = build(
        lambda x: -2 * (jnp.abs(x) - 8) ** 2 + jnp.where(x > 0, np.log(3), 0), x=gd.Real()
    )
    model.proposal("x", name="walk")(lambda x: dist.Normal(x, 1.0))
    model.proposal("x", name="flip", symmetric=True)(lambda key, x: -x)
    result = gd.sample(model, seed=1, draws=4000)
    assert sum(name.startswith("acceptance_rate_x") for name in result.sample_stats) == 2
    assert_mean(result.posterior["x"] > 0, 0.75)


@pytest.mark.parametrize(
    ("kind", "function", "message"),
    [
        ("conditional", lambda y: y, "expected a NumPyro distribution.*`key`"),
        ("conditional", lambda key: dist.Gamma(1.0), "expected a draw"),
        ("conditional", lambda key: 1.0, r"shape \(3,\), but has \(\)"),
        ("conditional", lambda: dist.Gamma(jnp.ones((3, 1))), r"shape \(3,\), but has \(3, 1\)"),
        ("conditional", lambda: dist.Poisson(1.0), "another kind"),
        ("proposal", lambda key, rate: rate, "symmetric=True"),
    ],
)
def test_malformed_samplers(kind, function, message):
    model = poisson_gamma()
    getattr(model, kind)("rate", name="mine")(function)
    with pytest.raises(gd.ModelError, match=f"'mine'.*{message}"):
        gd.plan(model, COUNTS)


@pytest.mark.parametrize(
    ("names", "conditional"),
    [
        ("x", lambda key: jnp.zeros(5) + jax.random.normal(key)),
        ("ab", lambda key: dict.fromkeys("ab", jax.random.normal(key))),
    ],
    ids=["a forgotten shape", "a reused key"],
)
@pytest.mark.slow
def test_draws_that_share_their_randomness_are_refused(names, conditional):
    standard = dist.Normal(0.0, 1.0)
    model = build(x=standard.expand([5]), a=standard, b=standard)
    model.conditional(*names)(conditional)
    with pytest.raises(gd.ModelError, match="fresh randomness"):
        run(model)
