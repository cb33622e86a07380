"""A field's gradient and sparse Hessian, against JAX's own of the dense evaluator."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.updates.field import GaussianField
from gibbsdsl.updates.newton import NewtonField
from tests.harness import build

RNG = np.random.default_rng(0)
X, GROUP, OTHER = RNG.normal(size=(300, 3)), RNG.integers(40, size=300), RNG.integers(5, size=300)
COUNTS, NORMAL = RNG.poisson(2.0, 300), dist.Normal(0.0, 2.0)
slow = pytest.mark.slow


def effects(likelihood, **more):
    return build(
        beta=NORMAL.expand([3]),
        sd=dist.HalfNormal(1.0),
        u=lambda sd: dist.Normal(0.0, sd).expand([40]),
        y=likelihood,
        **more,
    )


MODELS = {
    "non-centred": lambda: build(
        beta=NORMAL.expand([3]),
        sd=dist.HalfNormal(1.0),
        z=NORMAL.expand([40]),
        y=lambda beta, sd, z: dist.Poisson(jnp.exp(X @ beta + (sd * z)[GROUP])),
    ),
    "correlated slopes": lambda: build(
        mean=NORMAL.expand([2]),
        precision=dist.Wishart(4.0, jnp.eye(2)),
        u=lambda mean, precision: dist.MultivariateNormal(mean, precision_matrix=precision).expand(
            [40]
        ),
        y=lambda u: dist.Normal(u[GROUP, 0] + u[GROUP, 1] * X[:, 0], 1.0 + OTHER),
    ),
    "autoregression": lambda: build(
        lambda x, mu, rho: gd.logp(dist.Normal(mu + rho * (x[:-1] - mu), 0.3), x[1:]),
        mu=NORMAL,
        rho=dist.Normal(0.5, 0.2),
        x=gd.Real(300),
        y=lambda x: dist.Normal(0.0, jnp.exp(x / 2)),
    ),
    "gaussian process": lambda: build(
        mean=NORMAL,
        reach=dist.LogNormal(0.0, 0.3),
        f=lambda mean, reach: dist.MultivariateNormal(
            mean, jnp.exp(-np.abs(X[:41, :1] - X[:41, 0]) / reach) + 0.1 * np.eye(41)
        ),
        y=lambda f: dist.Poisson(jnp.exp(f[GROUP])),
    ),
    "probit": lambda: effects(
        lambda beta, u: dist.Binomial(20, jax.scipy.stats.norm.cdf(0.2 * (X @ beta + u[GROUP])))
    ),
    "negative binomial": lambda: effects(
        lambda beta, u, k: dist.NegativeBinomial2(jnp.exp(X @ beta + u[GROUP]), k),
        k=dist.Gamma(2.0, 1.0),
    ),
    "crossed": lambda: effects(
        lambda beta, u, v, noise: dist.Normal(X @ beta + u[GROUP] - v[OTHER], noise[OTHER]),
        v=NORMAL.expand([5]),
        noise=dist.HalfNormal(1.0).expand([5]),
    ),
}


@pytest.mark.parametrize(
    "name", [n if i < 2 else pytest.param(n, marks=slow) for i, n in enumerate(MODELS)]
)
def test_expansion(name):
    plan = gd.plan(MODELS[name](), {"y": COUNTS})
    (step,) = (s for s in plan.steps if isinstance(s.kernel, GaussianField | NewtonField))
    reference, field = step.kernel.reference, step.moved
    assert reference.size >= 42
    state = {x.name: RNG.normal(0, 0.3, x.leaf.shape) for x in plan.graph.latents}
    state["precision"] = np.array([[2.0, 0.7], [0.7, 1.0]])
    vector = np.concatenate([state[x.name].ravel() for x in field])

    def scope(vector):
        parts = jnp.split(vector, np.cumsum([x.leaf.size for x in field])[:-1])
        own = {x.name: part.reshape(x.leaf.shape) for x, part in zip(field, parts, strict=True)}
        return plan.graph.scope(jax.tree.map(jnp.asarray, state | own))

    @jax.jit
    def both(vector):
        slope = jax.grad(lambda vector: scope(vector)(plan.graph.log_density()).sum())
        ours = reference.gradient(scope(vector)), reference.entries(scope(vector))
        return *ours, slope(vector), jax.jacfwd(slope)(vector)

    with jax.enable_x64(True):
        gradient, entries, true_gradient, hessian = jax.device_get(both(vector))
    rows, columns = np.nonzero(np.abs(np.triu(hessian)) > 1e-12)
    expected = np.zeros(len(entries))
    expected[reference.cholesky.slots(rows, columns)] = -hessian[rows, columns]
    np.testing.assert_allclose(gradient, true_gradient, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(entries, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    "term",
    [
        lambda x: -(((x[1:] - x[:-1]) ** 2 - 1) ** 2),
        lambda x: -jnp.abs(x[1:] - x[:-1]),
        lambda x: jnp.where(x[1:] > x[:-1], -((x[1:] - x[:-1]) ** 2), -jnp.inf),
    ],
    ids=["two wells", "kink", "wall"],
)
def test_what_no_gaussian_fits_is_not_a_field(term):
    update = gd.plan(build(term, x=NORMAL.expand([40])))["x"].update
    assert update in ("slice", "NUTS")
