"""The density and the deterministics of an imported model are those that NumPyro computes."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from numpyro.infer.util import log_density

import gibbsdsl as gd
from gibbsdsl.tracing.builder import trace
from tests.importing.tutorials import TUTORIALS

Y = np.random.default_rng(1).normal(size=(3, 3))
SEEN = np.array([True, False, True])
CASES = {}


def assert_same_density(function, *arguments, twin=None):
    with jax.enable_x64(True):
        graph = trace(*gd.from_numpyro(function, *arguments).bound(None))

        @jax.jit
        def both(stored):
            scope = graph.scope(stored)
            values = {name: scope.tensor(value) for name, value in graph.values.items()}
            latents = {latent.name: values[latent.name] for latent in graph.latents}
            latents |= {name: values[name] for name in values if name.endswith("_unobserved")}
            latents = {name.replace(".", "/"): value for name, value in latents.items()}
            theirs, sites = log_density(twin or function, arguments, {}, latents)
            derived = {
                name: (values[name], site["value"])
                for name, site in sites.items()
                if site["type"] == "deterministic"
            }
            return {"the density": (scope(graph.log_density()).sum(), theirs)} | derived

        for seed in range(3):
            rng = np.random.default_rng(seed)
            stored = {latent.name: random_state(latent, rng) for latent in graph.latents}
            for name, (ours, theirs) in both(stored).items():
                assert np.isfinite(ours).all() and ours.shape == theirs.shape
                np.testing.assert_allclose(ours, theirs, rtol=1e-6, err_msg=name)


def random_state(latent, rng):
    if latent.space.discrete:
        return rng.integers(2, size=latent.leaf.shape).astype(latent.leaf.dtype)
    stored = 0.5 * rng.normal(size=latent.leaf.shape)
    return jax.nn.log_softmax(stored) if latent.leaf.log_simplex else stored


def case(function):
    CASES[function.__name__] = function


def slow_case(function):
    CASES[function.__name__] = pytest.param(function, marks=pytest.mark.slow)


@case
def factors_in_plates_masks_and_scales():
    x = sample("x", dist.Normal())
    with plate("rows", 3), handlers.mask(mask=SEEN), handlers.scale(scale=Y[0] ** 2):
        factor("repeated", -(x**2))
    factor("by_row", x * Y)


@case
def scaled_and_masked_events():
    with plate("rows", 3), handlers.scale(scale=Y[0] ** 2):
        x = sample("x", dist.Gamma(2.0, 1.0).expand([3]).to_event(1))
        with handlers.mask(mask=SEEN), handlers.scale(scale=sample("power", dist.Beta(2, 2))):
            sample("y", dist.Normal(x, 1.0).mask(SEEN[::-1]).to_event(1), obs=Y)


@case
def partly_observed():
    with plate("rows", 3):
        y = sample("y", dist.Normal(sample("x", dist.Normal()), 2.0), obs=Y[0], obs_mask=SEEN)
        sample("z", dist.Normal(y), obs=Y[1])


@case
def data_that_is_broadcast_masked_or_transformed():
    x = sample("x", dist.Normal())
    with plate("rows", 3):
        one = sample("one", dist.Normal(x), obs=1.5)
        gaps = np.where(SEEN, Y[0], np.nan)
        seen = sample("gaps", dist.Normal(x + one).mask(SEEN), obs=gaps)
    sample("series", dist.Normal(jnp.where(jnp.isnan(seen), x, 0)), obs=pd.Series(Y[1]).to_numpy())
    with handlers.scale(scale=Y[0] ** 2):
        sample("repeated", dist.Normal(x), obs=0.3)


@case
def scan_with_plates_masks_and_outputs():
    def step(previous, y):
        shared = sample("shared", dist.Normal(previous.sum()))
        with plate("rows", 3):
            x = sample("x", dist.Normal(previous + shared))
            with handlers.mask(mask=y > 0), handlers.scale(scale=Y[0] ** 2):
                sample("y", dist.Normal(deterministic("mean", x + shared)), obs=y)
        factor("pull", -jnp.abs(x))
        return x, {"twice": 2 * x}

    last, outputs = scan(step, jnp.zeros(3), Y)
    sample("end", dist.Normal(last + outputs["twice"][0]), obs=Y[0])


@case
def scan_with_a_counter_a_sum_a_window_and_a_constant():
    def step(carry, _):
        t, total, window, sd = carry
        x = sample("x", dist.Normal(window @ jnp.array([0.1, 0.2, 0.4]), sd))
        sample("y", dist.Normal(total + x), obs=jnp.asarray(Y).ravel()[t])
        return (t + 1, 0.5 * total + x, jnp.append(window[1:], x), sd), None

    first = (0, 0.0, sample("start", dist.Normal(Y[0])), sample("sd", dist.HalfNormal()))
    deterministic("last", jnp.hstack(scan(step, first, None, length=9)[0]))


@slow_case
def scan_with_carries_that_feed_each_other():
    def step(carry, y):
        level, trend = carry
        sample("y", dist.StudentT(4.0, level + trend), obs=y)
        return (level + trend + rate * (y - level), trend + 0.1 * level), level

    rate = sample("rate", dist.Beta(2, 2))
    deterministic("levels", scan(step, (0.0, 0.1), Y.ravel())[1])


@slow_case
def scan_backwards():
    def step(following, y):
        sample("y", dist.Normal(rate * following[0] + following[1]), obs=y)
        return (y, following[1] + rate), following[0]

    rate = sample("rate", dist.Normal())
    last, read = scan(step, (1.0, 0.0), Y.ravel(), reverse=True)
    deterministic("all", jnp.hstack([*last, read]))


@slow_case
def scan_with_moving_supports():
    def step(previous, n):
        x = sample("x", dist.Uniform(previous - 9, previous + 9 + n))
        count = sample("count", dist.Binomial(n, logits=x))
        return x, sample("weights", dist.Dirichlet(jnp.ones(3) + count))

    with handlers.scale(scale=0.5):
        scan(step, 0.0, np.array([2, 3, 4]))


@slow_case
def scan_of_vectors_with_gaps():
    def step(previous, row):
        y, seen = row
        x = sample("x", dist.MultivariateNormal(previous, precision_matrix=jnp.eye(3) + Y @ Y.T))
        y = sample("y", dist.Normal(x).to_event(1), obs=y, obs_mask=seen)
        return x + y, None

    scan(step, jnp.zeros(3), (Y, SEEN))


@slow_case
def reparameterised_and_scoped():
    config = {"a": LocScaleReparam(), "b": TransformReparam()}
    with handlers.reparam(config=config):
        a = sample("a", dist.Normal(1.0, 2.0))
        exp = dist.transforms.ExpTransform()
        b = sample("b", dist.TransformedDistribution(dist.Normal(a), exp))
    with handlers.scope(prefix="inner"), handlers.substitute(data={"w": 3.0}), plate("rows", 3):
        c = sample("c", dist.TruncatedNormal(a, b, low=-1.0))
        sample("y", dist.Normal(c * numpyro.param("w", 1.0)), obs=Y[0])


@slow_case
def conditioned_and_intervened():
    with handlers.condition(data={"b": 0.7}), handlers.do(data={"c": 2.0}):
        b = sample("b", dist.Normal(sample("a", dist.Normal())))
        sample("d", dist.Normal(b + sample("c", dist.Normal(b))))


@slow_case
def correlated_effects():
    root = sample("root", dist.LKJCholesky(3, 2.0))
    sd = sample("sd", dist.HalfCauchy(jnp.ones(3)))
    with plate("rows", 3):
        sample("y", dist.MultivariateNormal(jnp.zeros(3), scale_tril=sd[:, None] * root), obs=Y)


@slow_case
def distribution_that_holds_a_function():
    rate = sample("rate", dist.LogNormal())
    law = dist.EulerMaruyama(jnp.arange(3.0), lambda x, t: (-rate * x, 1.0), dist.Normal())
    sample("y", law, obs=sample("path", law) + Y[0])


@slow_case
def sites_made_in_a_loop():
    x = 0.0
    for t, y in enumerate(Y.ravel()):
        x = sample(f"x{t}", dist.Normal(x))
        sample(f"y{t}", dist.Normal(x), obs=y)


@pytest.mark.parametrize("function", CASES.values(), ids=CASES)
def test_cases(function):
    assert_same_density(function)


@pytest.mark.parametrize(
    "function",
    [
        f
        if f.__name__ in ("imputation", "hidden_markov")
        else pytest.param(f, marks=pytest.mark.slow)
        for f in TUTORIALS
    ],
    ids=lambda function: function.__name__,
)
def test_tutorials(function):
    assert_same_density(function, *TUTORIALS[function])


def test_a_scan_with_as_many_steps_as_rows():
    """NumPyro's own scan lines these parameters up with the rows, so a plain twin is the truth."""

    def observe(shared, y):
        shift = dist.transforms.AffineTransform(shared, 2.0)
        sample("y", dist.TransformedDistribution(dist.Normal(jnp.zeros(3)), shift), obs=y)
        sample("broadcast", dist.Normal(shared), obs=y)
        return None, None

    assert_same_density(
        lambda: scan(lambda _, y: observe(sample("shared", dist.Normal()), y), None, Y),
        twin=lambda: observe(sample("shared", dist.Normal().expand([3]))[:, None], Y),
    )
