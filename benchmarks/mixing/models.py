"""Each model for gibbsdsl, written naively: centred, with covariates as given and labels sampled.

>>> model, data = pair("glmm")
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import sigmoid

import gibbsdsl as gd
from benchmarks.mixing.data import CAR_DEPENDENCE, CASES, Data

VAGUE_MEAN, VAGUE_PRECISION = dist.Normal(0.0, 1000.0), dist.Gamma(0.001, 0.001)
MODELS: dict[str, gd.Model] = {}


def pair(name: str) -> tuple[gd.Model, Data]:
    """A model and its data, ready for `gd.sample`."""
    return MODELS[name], CASES[name].load()


def _define(
    name: str, observed: dict[str, Callable[..., Any]], /, *terms: Any, **variables: Any
) -> None:
    model = MODELS[name] = gd.Model(name)
    for variable, prior in variables.items():
        if isinstance(prior, dist.Distribution | gd.Constrained):
            model.declare(**{variable: prior})
        else:
            model.variable(prior, name=variable)
    for variable, likelihood in observed.items():
        model.observed(likelihood, name=variable)
    for term in terms:
        model.logdensity(term)


def _coefficients(X):
    return dist.Normal(0.0, 10.0).expand(X.shape[1:])


_define(
    "pumps",
    {"x": lambda theta, t: dist.Poisson(theta * t)},
    alpha=dist.Exponential(1.0),
    beta=dist.Gamma(0.1, 1.0),
    theta=lambda alpha, beta, t: dist.Gamma(alpha, beta).expand(t.shape),
)
_define(
    "rats",
    {"Y": lambda a, b, tau_c, x: dist.Normal(a[:, None] + b[:, None] * (x - 22), tau_c**-0.5)},
    alpha_c=VAGUE_MEAN,
    beta_c=VAGUE_MEAN,
    tau_c=VAGUE_PRECISION,
    tau_alpha=VAGUE_PRECISION,
    tau_beta=VAGUE_PRECISION,
    a=lambda alpha_c, tau_alpha: dist.Normal(alpha_c, tau_alpha**-0.5).expand([30]),
    b=lambda beta_c, tau_beta: dist.Normal(beta_c, tau_beta**-0.5).expand([30]),
)
_GERMINATED = {"r": lambda alpha, b, n, X: dist.Binomial(n, logits=X @ alpha + b)}
_define(
    "seeds",
    _GERMINATED,
    alpha=VAGUE_MEAN.expand([4]),
    tau=VAGUE_PRECISION,
    b=lambda tau, n: dist.Normal(0.0, tau**-0.5).expand(n.shape),
)
_define(
    "seeds_uniform",
    _GERMINATED,
    alpha=VAGUE_MEAN.expand([4]),
    sigma=dist.Uniform(0.0, 10.0),
    b=lambda sigma, n: dist.Normal(0.0, sigma).expand(n.shape),
)
_define(
    "dyes",
    {"y": lambda mu, within: dist.Normal(mu[:, None], within**-0.5)},
    theta=dist.Normal(0.0, 1e5),
    within=VAGUE_PRECISION,
    between=VAGUE_PRECISION,
    mu=lambda theta, between: dist.Normal(theta, between**-0.5).expand([6]),
)
_define(
    "eyes",
    {
        "label": lambda P: dist.Categorical(P),
        "y": lambda first, theta, label, tau: dist.Normal(
            jnp.stack([first, first + theta])[label], tau**-0.5
        ),
    },
    P=dist.Dirichlet(np.ones(2)),
    first=VAGUE_MEAN,
    theta=dist.Uniform(0.0, 1000.0),
    tau=VAGUE_PRECISION,
)
_define(
    "surgical",
    {"r": lambda b, n: dist.Binomial(n, logits=b)},
    mu=VAGUE_MEAN,
    tau=VAGUE_PRECISION,
    b=lambda mu, tau, n: dist.Normal(mu, tau**-0.5).expand(n.shape),
)
_define(
    "coal",
    {"y": lambda rate, k: dist.Poisson(jnp.where(jnp.arange(1, 113) <= k, rate[0], rate[1]))},
    k=dist.DiscreteUniform(1, 111),
    b=dist.Gamma(1.0, 1.0).expand([2]),
    rate=lambda b: dist.Gamma(0.5, b),
)
_define(
    "eight_schools",
    {"y": lambda theta, sigma: dist.Normal(theta, sigma)},
    mu=dist.Normal(0.0, 5.0),
    tau=dist.HalfCauchy(5.0),
    theta=lambda mu, tau: dist.Normal(mu, tau).expand([8]),
)
_define(
    "kidiq",
    {"kid_score": lambda beta, mom_iq, sigma: dist.Normal(beta[0] + beta[1] * mom_iq, sigma)},
    beta=gd.Real(2),
    sigma=dist.HalfCauchy(2.5),
)


def mu_prior(mu):
    return gd.logp(dist.Normal(0.0, 2.0), mu)


_define(
    "gauss_mix",
    {"y": lambda mu, sigma, label: dist.Normal(mu[label], sigma[label])},
    mu_prior,
    mu=gd.Ordered(2),
    sigma=dist.HalfNormal(2.0).expand([2]),
    theta=dist.Beta(5.0, 5.0),
    label=lambda theta, y: dist.Bernoulli(1 - theta).expand(y.shape),
)
_define(
    "glmm",
    {"y": lambda beta, effect, X, group: dist.Bernoulli(logits=X @ beta + effect[group])},
    beta=_coefficients,
    sigma=dist.HalfNormal(2.0),
    effect=lambda sigma, groups: dist.Normal(0.0, sigma).expand([groups]),
)
_define(
    "negative_binomial",
    {"y": lambda beta, shape, X: dist.NegativeBinomial2(jnp.exp(X @ beta), shape)},
    beta=_coefficients,
    shape=dist.Gamma(2.0, 0.1),
)
_define(
    "crossed",
    {
        "y": lambda beta, a, b, sigma, X, subject, item: dist.Normal(
            X @ beta + a[subject] + b[item], sigma
        )
    },
    beta=_coefficients,
    subject_sd=dist.HalfNormal(2.0),
    item_sd=dist.HalfNormal(2.0),
    sigma=dist.HalfNormal(2.0),
    a=lambda subject_sd, subjects: dist.Normal(0.0, subject_sd).expand([subjects]),
    b=lambda item_sd, items: dist.Normal(0.0, item_sd).expand([items]),
)


def walk(level, step_sd):
    steps = gd.logp(dist.Normal(level[:-1], step_sd), level[1:])
    return gd.logp(dist.Normal(0.0, 10.0), level[0]), steps


_define(
    "local_level",
    {"y": lambda level, sigma: dist.Normal(level, sigma)},
    walk,
    step_sd=dist.HalfNormal(2.0),
    sigma=dist.HalfNormal(2.0),
    level=lambda y: gd.Real(y.shape),
)


def autoregression(field, tau, u, v, degree):
    """The field has the precision tau (D - rho W), for degrees D and adjacencies W."""
    own = 0.5 * jnp.log(tau) - 0.5 * tau * degree * field**2
    return own, tau * CAR_DEPENDENCE * field[u] * field[v]


_define(
    "car_poisson",
    {"y": lambda beta, field, X, expected: dist.Poisson(expected * jnp.exp(X @ beta + field))},
    autoregression,
    beta=_coefficients,
    tau=dist.Gamma(1.0, 0.1),
    field=lambda degree: gd.Real(degree.shape),
)
_define(
    "robust",
    {"y": lambda beta, sigma, nu, X: dist.StudentT(nu, X @ beta, sigma)},
    beta=_coefficients,
    sigma=dist.HalfNormal(2.0),
    nu=dist.Gamma(2.0, 0.1),
)
_define(
    "occupancy",
    {
        "y": lambda present, alpha, effort: dist.Bernoulli(
            present[:, None] * sigmoid(alpha[0] + alpha[1] * effort)
        )
    },
    beta=dist.Normal(0.0, 2.0).expand([3]),
    alpha=dist.Normal(0.0, 2.0).expand([2]),
    present=lambda beta, X: dist.Bernoulli(logits=X @ beta),
)
_define(
    "tobit",
    {
        "y": lambda beta, sigma, X, y: dist.LeftCensoredDistribution(
            dist.Normal(X @ beta, sigma), y == 0
        )
    },
    beta=_coefficients,
    sigma=dist.HalfNormal(2.0),
)
_define(
    "one_factor",
    {
        "y": lambda intercept, loading, score, sigma: dist.Normal(
            intercept + score[:, None] * loading, sigma
        )
    },
    intercept=dist.Normal(0.0, 10.0).expand([6]),
    loading=dist.HalfNormal(2.0).expand([6]),
    sigma=dist.HalfNormal(2.0).expand([6]),
    score=lambda y: dist.Normal(0.0, 1.0).expand(y.shape[:1]),
)
_define(
    "spline",
    {"y": lambda beta, bend, sigma, X, Z: dist.Normal(X @ beta + Z @ bend, sigma)},
    beta=_coefficients,
    bend_sd=dist.HalfNormal(2.0),
    sigma=dist.HalfNormal(2.0),
    bend=lambda bend_sd, Z: dist.Normal(0.0, bend_sd).expand(Z.shape[1:]),
)
_define(
    "beta_regression",
    {"y": lambda beta, phi, X: dist.BetaProportion(sigmoid(X @ beta), phi)},
    beta=_coefficients,
    phi=dist.Gamma(2.0, 0.1),
)
_define(
    "zero_inflated",
    {"y": lambda at_risk, beta, X: dist.Poisson(at_risk * jnp.exp(X @ beta))},
    beta=_coefficients,
    gamma=dist.Normal(0.0, 2.0).expand([2]),
    at_risk=lambda gamma, W: dist.Bernoulli(logits=W @ gamma),
)
_define(
    "frailty",
    {
        "y": lambda beta, effect, shape, X, centre, event: dist.RightCensoredDistribution(
            dist.Weibull(jnp.exp(X @ beta + effect[centre]), shape), event == 0
        )
    },
    beta=_coefficients,
    shape=dist.Gamma(2.0, 1.0),
    sigma=dist.HalfNormal(2.0),
    effect=lambda sigma, centres: dist.Normal(0.0, sigma).expand([centres]),
)
_define(
    "measurement_error",
    {
        "readings": lambda exposure, error: dist.Normal(exposure[:, None], error),
        "y": lambda beta, exposure, sigma: dist.Normal(beta[0] + beta[1] * exposure, sigma),
    },
    beta=dist.Normal(0.0, 10.0).expand([2]),
    mu=dist.Normal(0.0, 10.0),
    spread=dist.HalfNormal(2.0),
    error=dist.HalfNormal(2.0),
    sigma=dist.HalfNormal(2.0),
    exposure=lambda mu, spread, y: dist.Normal(mu, spread).expand(y.shape),
)
_define(
    "football",
    {
        "y": lambda beta, attack, defence, X, scorer, conceder: dist.Poisson(
            jnp.exp(X @ beta + attack[scorer] - defence[conceder])
        )
    },
    beta=_coefficients,
    attack_sd=dist.HalfNormal(2.0),
    defence_sd=dist.HalfNormal(2.0),
    attack=lambda attack_sd, teams: dist.Normal(0.0, attack_sd).expand([teams]),
    defence=lambda defence_sd, teams: dist.Normal(0.0, defence_sd).expand([teams]),
)
