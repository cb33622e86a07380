"""Derived conditionals: the family found, its density ratios, and near misses."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.analysis.sufficiency import with_sums_taken
from gibbsdsl.families.spaces import Between, Continuous, PositiveDefinite
from gibbsdsl.planning.defaults import plain_steps
from gibbsdsl.planning.plan import Plan
from gibbsdsl.planning.pooling import pooled
from gibbsdsl.sweep.kernel import Kernel
from gibbsdsl.tracing.builder import trace
from tests.harness import assert_mean, assert_moments, build, run
from tests.lowering.test_random_models import SHAPES, random_density, rearranged

RNG = np.random.default_rng(0)
Y, X, G = RNG.normal(size=30), RNG.normal(size=(30, 12)), RNG.integers(4, size=30)
COUNTS, COLUMN = RNG.poisson(3.0, 30), RNG.integers(5, size=30)
STANDARD = dist.Normal(0.0, 1.0)
GAMMAS = dist.Gamma(2.0, 1.0).expand([4])
PRECISION = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]])


def statistics_times(natural, space, flat):
    """The derived log-density of each site, whose stored value is along the last axis."""
    is_logit = isinstance(space, Between)
    log = -np.logaddexp(0, -flat) if is_logit else flat
    x = flat if type(space) is Continuous else np.exp(log)
    if isinstance(space, PositiveDefinite):
        x = flat.reshape(*flat.shape[:-1], *space.event)
        entries = {1: flat, -1: np.linalg.inv(x).reshape(flat.shape)}
        return sum(
            c * np.linalg.slogdet(x)[1]
            if s.log
            else np.einsum("i...,...i->...", c, entries[s.power])
            for s, c in natural.items()
        )
    total = 0
    for statistic, coefficient in natural.items():
        value = {"": x**statistic.power, "log x": log, "log(1 - x)": log - flat}[statistic.log]
        if flat.shape[-1] == 1:
            total += coefficient * value[..., 0]
        elif statistic.power == 2:
            total += np.einsum("ij...,...i,...j->...", coefficient, x, x)
        else:
            total += np.einsum("i...,...i->...", coefficient, value)
    return total


def plain_plan(model):
    graph = with_sums_taken(pooled(trace(model, None, None, None), ()))
    return Plan(graph, plain_steps(graph))


def assert_ratios(model, updates=()):
    """Moving the sites of a colour changes the dense density by what their parameters say."""
    rng = np.random.default_rng(1)
    with jax.enable_x64(True):
        plan = gd.plan(model, updates=updates) if updates else plain_plan(model)
        kernel = Kernel(plan, gd.SystematicScan())
        graph, density = kernel.graph, kernel.graph.log_density()

        def scattered(latent, shape):
            if latent.space.discrete:
                return rng.integers(len(latent.space.values), size=shape).astype(latent.leaf.dtype)
            free = shape[: len(shape) - len(latent.space.event)] + latent.space.free_event
            return latent.space.from_free(jnp.array(rng.normal(size=free)))

        state = kernel.initial({x.name: scattered(x, x.leaf.shape) for x in graph.latents})
        for program in (p for p in kernel.programs if p.update.view == "natural"):
            for stage, local in enumerate(program.locals):
                shape, colour = local.stage.shape, local.stage.colours - 1
                new = tuple(
                    scattered(x, c.shape)
                    for x, c in zip(program.block.latents, local.candidates, strict=True)
                )

                @jax.jit
                def evaluate(state, new, program=program, stage=stage, colour=colour):
                    scope, progress = program.begin(state.stored, [], jnp.zeros(0))
                    conditional = program.conditional(scope, progress, stage, jnp.int32(colour))
                    parts = program.written(progress.parts, stage, new, jnp.int32(colour))
                    moved = state._replace(
                        stored=program.end(state.stored, progress._replace(parts=parts))
                    )
                    change = kernel.scope(moved)(density) - kernel.scope(state)(density)
                    return conditional.natural_parameters(), conditional.current, change.sum()

                natural, old, change = jax.device_get(evaluate(state, new))
                space = program.block.latents[0].space
                after, before = (
                    statistics_times(
                        natural,
                        space,
                        np.concatenate([np.reshape(v, (*shape, -1)) for v in values], -1),
                    )
                    for values in (new, old)
                )
                real = np.broadcast_to(local.stage.real, (*shape, local.stage.colours))[..., colour]
                assert np.sum((after - before) * real) == pytest.approx(change, rel=1e-8, abs=1e-8)
    return kernel.plan


def normal(mean, scale=1.0):
    return gd.logp(dist.Normal(mean, scale), Y)


LABELS = gd.Finite(4, 30)
CONJUGATE = {
    "known index": (
        "normal",
        build(
            lambda x, s: normal(x[G] * X[:, 0] + 2, s), x=STANDARD.expand([4]), s=GAMMAS.base_dist
        ),
    ),
    "latent index": (
        "normal",
        build(lambda x, z, s: normal(x[z], s[z]), x=STANDARD.expand([4]), z=LABELS, s=GAMMAS),
    ),
    "raw field": (
        "normal",
        build(
            lambda x: (-(jnp.diff(x, axis=0) ** 2), -(jnp.diff(x) ** 2) / 3, -(x**2)),
            x=gd.Real((17, 18)),
        ),
    ),
    "running sum": ("normal", build(lambda x: (-(x**2), -((x.sum() - 3) ** 2)), x=gd.Real(200))),
    "regression": ("multivariate normal", build(lambda x: normal(X @ x), x=STANDARD.expand([12]))),
    "rows": (
        "multivariate normal",
        build(
            lambda x, v, s: normal((x[G] * v[COLUMN]).sum(-1), s),
            x=dist.MultivariateNormal(np.ones((4, 3)), precision_matrix=PRECISION),
            v=dist.MultivariateNormal(np.zeros((5, 3)), PRECISION),
            s=GAMMAS.base_dist,
        ),
    ),
    "rows by label": (
        "multivariate normal",
        build(
            lambda x, z: gd.logp(dist.MultivariateNormal(x[z], PRECISION), X[:, :3]),
            x=dist.MultivariateNormal(np.zeros((4, 3)), np.eye(3)),
            z=LABELS,
        ),
    ),
    "poisson": (
        "gamma",
        build(lambda x: gd.logp(dist.Poisson(x[G] * np.abs(Y)), COUNTS), x=GAMMAS),
    ),
    "change point": (
        "gamma",
        build(
            lambda x, k: gd.logp(dist.Poisson(jnp.where(np.arange(30) < k, x[0], x[1])), COUNTS),
            x=GAMMAS,
            k=gd.Finite(30),
        ),
    ),
    "precision": ("gamma", build(lambda x: normal(0.0, 1 / jnp.sqrt(x[G])), x=GAMMAS)),
    "precision by power": (
        "gamma",
        build(lambda x, z: normal(0.0, x[z] ** -0.5), x=GAMMAS, z=LABELS),
    ),
    "gamma chain": (
        "gamma",
        build(lambda x: (gd.logp(dist.Gamma(2.0, x[:-1]), x[1:]), -x[0]), x=gd.Positive(6)),
    ),
    "variance": (
        "inverse gamma",
        build(lambda x: normal(1.0, jnp.sqrt(x)), x=dist.InverseGamma(2.0, 3.0)),
    ),
    "sd": ("gamma in x^-2", build(lambda x: (normal(1.0, x), -jnp.log(x)), x=gd.Positive())),
    "binomial": (
        "beta",
        build(
            lambda x: gd.logp(dist.Binomial(12, x[G]), COUNTS), x=dist.Beta(2.0, 1.0).expand([4])
        ),
    ),
    "complement": ("beta", build(x=dist.Beta(5.0, 5.0), z=lambda x: dist.Bernoulli(1 - x))),
    "raw beta": ("beta", build(lambda x: 3 * jnp.log(x) + jnp.log(1 - x), x=gd.Interval(0, 1))),
    "topics": (
        "Dirichlet",
        build(
            lambda x, z: gd.logp(dist.Categorical(x[z]), COLUMN),
            x=dist.Dirichlet(np.ones((4, 5)) / 2),
            z=LABELS,
        ),
    ),
    "documents": (
        "Dirichlet",
        build(x=dist.Dirichlet(np.ones((5, 4))), z=lambda x: dist.Categorical(x[COLUMN])),
    ),
    "normal-Wishart": (
        "Wishart",
        build(
            lambda x, mu: gd.logp(dist.MultivariateNormal(mu, precision_matrix=x), X[:, :3]),
            x=dist.Wishart(4.0, PRECISION),
            mu=lambda x: dist.MultivariateNormal(np.ones(3), precision_matrix=2 * x),
        ),
    ),
    "covariances by label": (
        "inverse Wishart",
        build(
            lambda x, z: gd.logp(dist.MultivariateNormal(np.ones(3), x[z]), X[:, :3]),
            x=dist.InverseWishart(5.0, PRECISION).expand([4]),
            z=LABELS,
        ),
    ),
    "inverted by hand": (
        "Wishart",
        build(
            lambda x: gd.logp(dist.MultivariateNormal(np.ones(3), jnp.linalg.inv(x)), X[:, :3]),
            x=dist.Wishart(4.0, rate_matrix=PRECISION),
        ),
    ),
    "scaled matrix": (
        "gamma",
        build(
            lambda x: gd.logp(
                dist.MultivariateNormal(np.ones(3), precision_matrix=x * PRECISION), X[:, :3]
            ),
            x=GAMMAS.base_dist,
        ),
    ),
    "lasso": (
        "reciprocal inverse Gaussian",
        build(lambda x: normal(0.0, jnp.sqrt(x)), x=dist.Exponential(2.0).expand([30])),
    ),
    "ends by element": (
        "truncated normal",
        build(
            lambda x: normal(x[G]),
            x=dist.Uniform(np.array([-1.0, 0, 1, 2]), np.array([3.0, 4, 2, 9])),
        ),
    ),
    "half line": ("truncated normal", build(lambda x: normal(x), x=dist.HalfNormal(2.0))),
    "interval": ("truncated normal", build(lambda x: normal(x), x=dist.Uniform(-1.0, 3.0))),
}


@pytest.mark.parametrize("name", CONJUGATE)
def test_derived_families(name):
    family, model = CONJUGATE[name]
    assert assert_ratios(model)["x"].update == f"Gibbs, {family}"


def test_a_block_of_several_variables():
    model = build(
        lambda a, b: normal(a[G] + b[G] * X[:, 0]),
        a=STANDARD.expand([4]),
        b=lambda a: dist.Normal(a, 2.0),
    )
    step = assert_ratios(model, [gd.Gibbs("a", "b")])["b"]
    assert (step.update, step.sites) == ("Gibbs, multivariate normal", 4)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (build(lambda x: jnp.where(x > 0, 1.0, 0.0), x=STANDARD), "`where` in term0"),
        (build(lambda x: gd.logp(dist.TruncatedNormal(x, 1.0, low=0.0), 0.5), x=STANDARD), "term0"),
        (build(lambda x: gd.logp(dist.Uniform(0.0, x), 4.0), x=dist.Gamma(3.0, 1.0)), "bound"),
        (
            build(w=dist.Uniform(1.0, 3.0), x=lambda w: dist.TruncatedNormal(0.0, 1.0, low=w)),
            "bound",
        ),
        (
            build(lambda x: gd.logp(dist.Gamma(x, 1.0), 2.0), x=dist.Exponential(1.0)),
            "lgamma in term0",
        ),
        (build(lambda x: normal(0.0, x), x=dist.Exponential(1.0)), "fit no family"),
        (build(lambda x: normal(x**2), x=STANDARD), "fit no family"),
        (build(lambda x: normal(jnp.abs(x)), x=STANDARD), "abs in term0"),
        (build(lambda x: x**2, x=gd.Interval(0, 1)), "fit no family"),
        (build(lambda x: x, x=gd.Interval(0, 5)), "fit no family"),
        (build(lambda x: jnp.log(x[0] + x[1]), x=gd.Simplex(3)), "not conjugate"),
    ],
)
def test_near_misses(model, reason):
    step = gd.plan(model)["x"]
    assert not step.exact
    assert reason in step.reason
    with pytest.raises(gd.ModelError, match="is not possible"):
        gd.plan(model, updates=[gd.Gibbs("x")])


def random_quadratic(seed):
    def density(x, z):
        rng, a = np.random.default_rng(seed), x * 1.0
        for _ in range(rng.integers(1, 4)):
            a = rearranged(rng, a, z)
            a = [
                a,
                a - 0.5 * jnp.roll(a, 1, 0),
                a.sum(0)[None],
                a @ rng.normal(size=(a.shape[-1], 2)),
            ][rng.integers(4)]
        return -((a - rng.normal(size=a.shape)) ** 2)

    return density


@pytest.mark.parametrize(
    "seed", [*range(24), *(pytest.param(s, marks=pytest.mark.slow) for s in range(24, 400))]
)
def test_whatever_is_derived_from_a_random_model_is_right(seed):
    density = (random_quadratic if seed % 4 else random_density)(seed)
    shape = SHAPES[seed // 4 % len(SHAPES)]
    plan = assert_ratios(build(density, x=STANDARD.expand(shape), z=gd.Finite(3, 5)))
    assert plan["x"].exact or "not conjugate" in plan["x"].reason


@pytest.mark.parametrize("size", [3, 20])
def test_normal_vectors_are_drawn_from_their_precision(size):
    root = np.eye(size) + np.tril(np.random.default_rng(0).normal(size=(size, size))) / 4
    mean = np.arange(2.0 * size).reshape(2, size)
    model = build(x=dist.MultivariateNormal(mean, scale_tril=root))
    white = (run(model, warmup=0, draws=1000)["x"] - mean) @ np.linalg.inv(root).T
    assert_moments(white, 0, 1, within=0.02)
    assert_mean(white[..., 1:] * white[..., :-1], 0)


@pytest.mark.slow
def test_scalar_families_are_drawn_from_their_parameters():
    model = build(
        lambda below: below,
        lambda wald: -1.5 * jnp.log(wald) - wald - 4 / wald,
        lambda flipped: -0.5 * jnp.log(flipped) - 4 * flipped - 1 / flipped,
        gamma=dist.Gamma(0.3, 2.0),
        inverse=dist.InverseGamma(12.0, 3.0),
        half=dist.HalfNormal(2.0),
        beta=dist.Beta(0.5, 3.0),
        flat=dist.Uniform(2.0, 5.0),
        cut=dist.TruncatedNormal(0.0, 1.0, low=-1.0, high=0.0),
        below=gd.Interval(None, 3.0),
        wald=gd.Positive(),
        flipped=gd.Positive(),
        wishart=dist.Wishart(5.0, PRECISION),
        covariance=dist.InverseWishart(12.0, PRECISION),
    )
    assert all(step.exact for step in gd.plan(model).steps)
    draws = run(model, warmup=0)
    truths = {
        "gamma": 0.15,
        "inverse": 3 / 11,
        "half": 1.595769,
        "beta": 1 / 7,
        "flat": 3.5,
        "cut": -0.459862,
        "below": 2,
        "wald": 2,
        "flipped": 1 / 2 + 1 / 8,
        "wishart": 5 * PRECISION,
        "covariance": PRECISION / 8,
    }
    for name, truth in truths.items():
        assert_mean(draws[name], truth, within=0.01)


def test_truncated_normals_that_are_nearly_exponential_or_flat():
    slopes = np.array([1e-17, 1.0, 5.0, 5.0, 30.0])
    means = np.array([0.0, 0.3, 4.0, 1.0, 100.0])
    model = build(
        lambda tail: -100 * tail,
        lambda unit: gd.logp(dist.Normal(slopes * unit, 1.0), means),
        tail=dist.HalfNormal(1e6),
        unit=dist.Uniform(0.0, 1.0).expand([5]),
    )
    assert all(step.exact for step in gd.plan(model).steps)
    draws, x = run(model), (np.arange(10**6)[:, None] + 0.5) / 10**6
    logs = slopes * x * means - (slopes * x) ** 2 / 2
    weights = np.exp(logs - logs.max(0))
    assert_moments(draws["tail"], 0.01, 1e-4)
    assert_mean(draws["unit"], (weights * x).sum(0) / weights.sum(0))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.slow
def test_an_ill_conditioned_regression_is_not_spoilt_by_rounding(dtype):
    rng = np.random.default_rng(0)
    y, (a, b) = rng.normal(size=1000), rng.uniform(2e4, 8e4, (2, 1000)).round()
    x = (
        np.c_[a, b, a + b]
        if dtype == "float64"
        else np.c_[np.ones(1000), 2018 + np.arange(1000) % 3]
    )
    size = x.shape[1]
    model = build(
        beta=dist.Normal(0.0, 100.0).expand([size]), y=lambda beta, x: dist.Normal(x @ beta, 1.0)
    )
    inverse = np.linalg.pinv(np.r_[x, np.eye(size) / 100])
    draws = run(model, {"x": x, "y": y}, dtype=dtype, thin=10)["beta"]
    assert_moments(draws, inverse[:, :1000] @ y, (inverse**2).sum(1))
