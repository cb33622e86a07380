"""Models with their data, whose job is `scale` times that of the smallest."""

from functools import partial
from importlib import import_module

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

import gibbsdsl as gd


def example(name, scale):
    """A file of `models/`."""
    module = import_module(f"models.{name}")
    if name == "imputation":
        imputer = module.Imputer(module.example_table(scale))
        return imputer.model, imputer.data
    if name == "pumps":
        return module.model, {k: np.tile(v, scale) for k, v in module.example_data().items()}
    if name == "colouring":
        data = module.example_data()
        edges = np.concatenate([data["edges"] + 10 * copy for copy in range(scale)])
        return module.model, data | {"edges": edges, "vertices": 10 * scale}
    return module.model, module.example_data(scale)


def lattice(scale, rank=2, values=(-1, 1), coupling=0.3, odd=False, sites=4096):
    """A periodic lattice whose neighbours are rewarded for agreeing."""
    side = round((sites * scale) ** (1 / rank) / 2) * 2 + odd
    model = gd.Model("lattice")
    model.declare(x=gd.Finite(values, (side,) * rank))
    model.logdensity(
        lambda x: [coupling * (x == jnp.roll(x, 1, axis)) for axis in range(rank)], name="bonds"
    )
    return model, None


def spins(vertices, heavy_tailed=False):
    """Spins on a random graph of mean degree 8."""
    odds = np.arange(1.0, vertices + 1) ** (-0.8 * heavy_tailed)
    u, v = np.random.default_rng(0).choice(vertices, (2, 4 * vertices), p=odds / odds.sum())
    model = gd.Model("spins")
    model.declare(x=gd.Finite([-1, 1], vertices))
    model.logdensity(lambda x, u, v: 0.03 * x[u] * x[v], name="bonds")
    return model, {"u": u, "v": v}


def unbalanced(scale):
    """Groups whose sizes follow Zipf's law, so that many have one row or none."""
    rng, groups = np.random.default_rng(0), 100 * scale
    odds = 1 / np.arange(1, groups + 1)
    group = rng.choice(groups, 20 * groups, p=odds / odds.sum())
    model = gd.Model("unbalanced")
    model.declare(mean=dist.Normal(0.0, 5.0), sd=dist.HalfNormal(2.0), noise=dist.HalfNormal(2.0))
    model.variable(lambda mean, sd: dist.Normal(mean, sd).expand([groups]), name="x")
    model.observed(lambda x, group, noise: dist.Normal(x[group], noise), name="y")
    return model, {"group": group, "y": rng.normal(rng.normal(size=groups)[group])}


def regression(scale):
    """4,000 rows, and from 20 to 2,000 coefficients."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(4000, 20 * scale))
    model = gd.Model("regression")
    model.declare(x=dist.Normal(0.0, 1.0).expand([20 * scale]), precision=dist.Gamma(1.0, 1.0))
    model.observed(lambda x, design, precision: dist.Normal(design @ x, precision**-0.5), name="y")
    return model, {"design": design, "y": rng.normal(design @ rng.normal(size=20 * scale))}


def series(scale, own=None):
    """Tied reals that every continuous update can move. `own` adds a sampler of that kind."""
    model = gd.Model("series")
    model.declare(x=gd.Real(10 * scale))
    model.logdensity(lambda x: (-(x**2) / 2, 0.3 * x * jnp.roll(x, 1)), name="ties")
    if own == "conditional":
        model.conditional("x", lambda x: dist.Normal(0.3 * (jnp.roll(x, 1) + jnp.roll(x, -1))))
    if own == "proposal":
        model.proposal("x", lambda x: dist.Normal(x, 2.0), name="nudge")
    return model, None


def truncated(scale):
    model = gd.Model("truncated")
    model.declare(x=gd.Interval(2.0, 5.0, 1000 * scale))
    model.logdensity(lambda x: gd.logp(dist.Gamma(3.0, 2.0), x), name="gamma")
    return model, None


def domains(scale):
    """One variable in each domain."""
    n, model = 10 * scale, gd.Model("domains")
    variables = {
        "positive": gd.Positive(n),
        "simplex": gd.Simplex((n, 3)),
        "ordered": gd.Ordered((n, 3)),
        "below": gd.Constrained(constraints.less_than(1.0), n),
        "integer": gd.Integer(0, None, n),
        "order": gd.Permutation(n),
    }
    model.declare(**variables)
    for name in variables:
        model.logdensity(lambda x: -jnp.abs(x - 0.5), name=f"near_{name}", inputs=[name])
    return model, None


# Models of separate variables, built in a loop: from 10 of them to 1,000.


def independent(scale):
    model = gd.Model("independent")
    model.declare(**{f"x{i}": dist.Normal(0.0, 1.0) for i in range(10 * scale)})
    return model, None


def chain(scale):
    model = gd.Model("chain")
    model.declare(x0=dist.Normal(0.0, 1.0))
    for i in range(1, 10 * scale):
        model.variable(lambda x: dist.Normal(0.8 * x, 1.0), name=f"x{i}", inputs=[f"x{i - 1}"])
    return model, None


def hierarchy(scale):
    rng, model = np.random.default_rng(0), gd.Model("hierarchy")
    model.declare(mean=dist.Normal(0.0, 5.0), sd=dist.HalfNormal(2.0))
    for i in range(10 * scale):
        model.variable(lambda mean, sd: dist.Normal(mean, sd), name=f"x{i}")
        model.observed(lambda x: dist.Normal(x, 1.0), name=f"y{i}", inputs=[f"x{i}"])
    return model, {f"y{i}": rng.normal(rng.normal(), size=5) for i in range(10 * scale)}


def network(scale):
    """A Bayesian network. A node has 2 to 4 states, and up to 3 parents among the 20 before it."""
    rng, model = np.random.default_rng(0), gd.Model("network")
    states = rng.integers(2, 5, 10 * scale)

    def node(table, *parents):
        return dist.Categorical(jnp.asarray(table)[parents])

    for i, count in enumerate(states):
        parents = rng.permutation(np.arange(max(i - 20, 0), i))[: rng.integers(4)]
        table = rng.dirichlet(np.full(count, 2.0), states[parents])
        model.variable(partial(node, table), name=f"x{i}", inputs=[f"x{j}" for j in parents])
    return model, None


def families(scale):
    """Each variable has its own constants, and one of six families and of five shapes."""
    rng, model = np.random.default_rng(0), gd.Model("families")
    kinds = [
        dist.Normal,
        dist.Gamma,
        dist.Beta,
        dist.Uniform,
        partial(dist.StudentT, 4.0),
        lambda a, b: dist.Bernoulli(a / b),
    ]
    for i in range(10 * scale):
        shape = [(), (2,), (3,), (7,), (2, 3)][rng.integers(5)]
        low, width = rng.uniform(0.5, 3, 2).tolist()
        model.declare(**{f"x{i}": kinds[i % len(kinds)](low, low + width).expand(shape)})
    return model, None
