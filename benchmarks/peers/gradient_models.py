"""Each model once for NumPyro and for PyMC, as an expert in NUTS would write it.

Discrete variables are summed out, weakly informed effects are non-centred, and chains start from
the reference's values where it gives them. `m` is a `Writer` of either library.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.mixing.data import CAR_DEPENDENCE


class Writer(Protocol):
    """Families take NumPyro's parameters in its order. Binomial and Bernoulli take logits."""

    np: Any

    def sample(
        self, name: str, family: str, *parameters: Any, shape: Any = (), start: Any = None
    ) -> Any: ...
    def observe(self, value: Any, family: str, *parameters: Any) -> None: ...
    def factor(self, terms: Any) -> None: ...
    def report(self, name: str, value: Any) -> Any: ...
    def gammaln(self, value: Any) -> Any: ...
    def erfc(self, value: Any) -> Any: ...
    def logsumexp(self, terms: Any) -> Any:
        """Along the first axis."""


class Tuned(NamedTuple):
    write: Callable[..., None]
    dense: bool | list[tuple[str, ...]]
    """NumPyro's `dense_mass`."""
    low_rank: bool
    """Whether nutpie's low-rank metric beats its diagonal one."""
    acceptance: float


MODELS: dict[str, Tuned] = {}


def _model(dense: Any = True, low_rank: bool = False, acceptance: float = 0.8) -> Any:
    def register(write: Callable[..., None]) -> None:
        MODELS[write.__name__] = Tuned(write, dense, low_rank, acceptance)

    return register


def _precision(m: Writer, name: str, start: float = 1.0) -> Any:
    """The standard deviation for a precision with the vague gamma prior."""
    return m.sample(name, "Gamma", 0.001, 0.001, start=start) ** -0.5


def _effects(m: Writer, name: str, sd: Any, count: int) -> Any:
    return sd * m.sample(name, "Normal", 0.0, 1.0, shape=(count,))


def _linear(m: Writer, X: np.ndarray) -> Any:
    columns = X.shape[1:]
    return m.np.dot(X, m.sample("beta", "Normal", 0.0, 10.0, shape=columns, start=0.0))


def _normal(m: Writer, y: Any, mean: Any, sd: Any) -> Any:
    return -0.5 * ((y - mean) / sd) ** 2 - m.np.log(sd)


@_model(acceptance=0.7)
def pumps(m, t, x):
    alpha = m.sample("alpha", "Exponential", 1.0, start=1.0)
    beta = m.sample("beta", "Gamma", 0.1, 1.0, start=1.0)
    theta = m.sample("theta", "Gamma", alpha, beta, shape=t.shape, start=np.maximum(x, 0.5) / t)
    m.observe(x, "Poisson", theta * t)


@_model(dense=False)
def rats(m, x, Y):
    alpha_c = m.sample("alpha_c", "Normal", 0.0, 1000.0, start=150.0)
    beta_c = m.sample("beta_c", "Normal", 0.0, 1000.0, start=10.0)
    a = m.sample("a", "Normal", alpha_c, _precision(m, "tau_alpha"), shape=(30,), start=250.0)
    b = m.sample("b", "Normal", beta_c, _precision(m, "tau_beta"), shape=(30,), start=6.0)
    m.observe(Y, "Normal", a[:, None] + b[:, None] * (x - 22), _precision(m, "tau_c"))


def _seeds(m, sd, r, n, X):
    alpha = m.sample("alpha", "Normal", 0.0, 1000.0, shape=(4,), start=0.0)
    m.observe(r, "Binomial", n, m.np.dot(X, alpha) + _effects(m, "b", sd, len(r)))


@_model()
def seeds(m, **data):
    _seeds(m, _precision(m, "tau", 10.0), **data)


@_model()
def seeds_uniform(m, **data):
    _seeds(m, m.sample("sigma", "Uniform", 0.0, 10.0, start=1.0), **data)


@_model(dense=False, acceptance=0.9)
def dyes(m, y):
    theta = m.sample("theta", "Normal", 0.0, 1e5, start=1500.0)
    mu = theta + _effects(m, "mu", _precision(m, "between"), 6)
    m.observe(y, "Normal", mu[:, None], _precision(m, "within"))


@_model(low_rank=True)
def eyes(m, y, label):
    share = m.sample("share", "Beta", 1.0, 1.0, start=0.5)
    P = m.report("P", m.np.stack([share, 1 - share]))
    first = m.sample("first", "Normal", 0.0, 1000.0, start=535.0)
    means = m.np.stack([first, first + m.sample("theta", "Uniform", 0.0, 1000.0, start=5.0)])
    terms = m.np.log(P)[:, None] + _normal(m, y, means[:, None], _precision(m, "tau", 0.1))
    m.factor(m.logsumexp(terms + np.where(label == [[1], [0]], -1e10, 0.0)))


@_model()
def surgical(m, r, n):
    mu = m.sample("mu", "Normal", 0.0, 1000.0, start=0.0)
    m.observe(r, "Binomial", n, mu + _effects(m, "b", _precision(m, "tau"), len(r)))


@_model()
def coal(m, y):
    b = m.sample("b", "Gamma", 1.0, 1.0, shape=(2,), start=1.0)
    rate = m.sample("rate", "Gamma", 0.5, b, shape=(2,), start=1.0)
    k, before, logs = np.arange(1.0, len(y)), y.cumsum()[:-1], m.np.log(rate)
    early, late = logs[0] * before - rate[0] * k, logs[1] * (y.sum() - before)
    m.factor(m.logsumexp(early + late - rate[1] * (len(y) - k)))


@_model(dense=False)
def eight_schools(m, y, sigma):
    mu, tau = m.sample("mu", "Normal", 0.0, 5.0), m.sample("tau", "HalfCauchy", 5.0)
    m.observe(y, "Normal", mu + _effects(m, "eta", tau, 8), sigma)


@_model(low_rank=True)
def kidiq(m, kid_score, mom_iq):
    beta = m.sample("beta", "Flat", shape=(2,), start=np.array([0.0, 1.0]))
    sigma = m.sample("sigma", "HalfCauchy", 2.5, start=10.0)
    m.observe(kid_score, "Normal", beta[0] + beta[1] * mom_iq, sigma)


@_model(low_rank=True)
def gauss_mix(m, y):
    low, log_gap = m.sample("low", "Flat", start=-1.0), m.sample("log_gap", "Flat", start=0.7)
    mu = m.report("mu", m.np.stack([low, low + m.np.exp(log_gap)]))
    m.factor(log_gap + _normal(m, mu, 0.0, 2.0).sum())
    sigma = m.sample("sigma", "HalfNormal", 2.0, shape=(2,), start=1.0)
    theta = m.sample("theta", "Beta", 5.0, 5.0, start=0.5)
    first = m.np.log(theta) + _normal(m, y, mu[0], sigma[0])
    m.factor(m.np.logaddexp(first, m.np.log1p(-theta) + _normal(m, y, mu[1], sigma[1])))


@_model(dense=False)
def glmm(m, X, group, groups, y):
    effect = _effects(m, "effect", m.sample("sigma", "HalfNormal", 2.0), groups)
    m.observe(y, "Bernoulli", _linear(m, X) + effect[group])


@_model(low_rank=True)
def negative_binomial(m, X, y):
    shape = m.sample("shape", "Gamma", 2.0, 0.1, start=1.0)
    # Written out, since NumPyro's own goes through a far slower `betaln`.
    logits, ways = _linear(m, X) - m.np.log(shape), m.gammaln(y + shape) - m.gammaln(shape)
    m.factor(ways + y * logits - (y + shape) * m.np.log1p(m.np.exp(logits)))


@_model(dense=[("beta",)])
def crossed(m, X, subject, item, y, subjects, items):
    # The intercept is the mean of the subjects' effects, which their many rows pin down.
    beta = m.sample("beta", "Normal", 0.0, 10.0, shape=(2,), start=0.0)
    sds = [m.sample(name, "HalfNormal", 2.0) for name in ("subject_sd", "item_sd", "sigma")]
    a = m.sample("a", "Normal", beta[0], sds[0], shape=(subjects,))
    b = m.sample("b", "Normal", 0.0, sds[1], shape=(items,))
    m.observe(y, "Normal", beta[1] * X[:, 1] + a[subject] + b[item], sds[2])


@_model(dense=False)
def local_level(m, y):
    step_sd, sigma = (m.sample(name, "HalfNormal", 2.0) for name in ("step_sd", "sigma"))
    level = m.sample("level", "Flat", shape=y.shape, start=y)
    m.factor(_normal(m, level[1:], level[:-1], step_sd).sum() + _normal(m, level[0], 0.0, 10.0))
    m.observe(y, "Normal", level, sigma)


@_model(dense=[("beta",)])
def car_poisson(m, X, expected, u, v, degree, y):
    tau, field = m.sample("tau", "Gamma", 1.0, 0.1), m.sample("field", "Flat", shape=y.shape)
    square = (degree * field**2).sum() - 2 * CAR_DEPENDENCE * (field[u] * field[v]).sum()
    m.factor(0.5 * (len(y) * m.np.log(tau) - tau * square))
    m.observe(y, "Poisson", expected * m.np.exp(_linear(m, X) + field))


@_model(low_rank=True)
def robust(m, X, y):
    nu, sigma = m.sample("nu", "Gamma", 2.0, 0.1), m.sample("sigma", "HalfNormal", 2.0)
    m.observe(y, "StudentT", nu, _linear(m, X), sigma)


@_model(low_rank=True)
def occupancy(m, X, effort, y):
    beta = m.sample("beta", "Normal", 0.0, 2.0, shape=(3,), start=0.0)
    alpha = m.sample("alpha", "Normal", 0.0, 2.0, shape=(2,), start=0.0)
    odds, noticing = m.np.exp(m.np.dot(X, beta)), m.np.exp(alpha[0] + alpha[1] * effort)
    seen, misses = y.any(1), m.np.log1p(noticing).sum(1)
    m.factor(alpha[0] * y.sum() + alpha[1] * (y * effort).sum() + m.np.dot(X[seen].sum(0), beta))
    unseen = m.np.log1p(odds * m.np.exp(-misses))
    m.factor(m.np.where(seen, -misses, unseen) - m.np.log1p(odds))


@_model(low_rank=True)
def tobit(m, X, y, censored):
    mean, sigma = _linear(m, X), m.sample("sigma", "HalfNormal", 2.0, start=1.0)
    m.factor(m.np.log(m.erfc(mean[:censored] / (2**0.5 * sigma))))
    m.factor(_normal(m, y[censored:], mean[censored:], sigma))


@_model(low_rank=True)
def one_factor(m, y):
    # With the scores integrated out, only the means and covariances of the items matter.
    intercept = m.sample("intercept", "Normal", 0.0, 10.0, shape=(6,), start=y.mean(0))
    loading = m.sample("loading", "HalfNormal", 2.0, shape=(6,), start=1.0)
    variance = m.sample("sigma", "HalfNormal", 2.0, shape=(6,), start=1.0) ** 2
    _one_factor(m, y, intercept, loading, variance)


def _one_factor(m, y, intercept, loading, variance):
    gap, spread, weight = y.mean(0) - intercept, np.cov(y.T, bias=True), loading / variance
    gain = 1 + (weight * loading).sum()
    shared = (weight * m.np.dot(spread, weight)).sum() + (weight * gap).sum() ** 2
    own = ((np.diag(spread) + gap**2) / variance + m.np.log(variance)).sum()
    m.factor(-0.5 * len(y) * (own + m.np.log(gain) - shared / gain))


@_model(low_rank=True)
def spline(m, X, Z, y):
    # The basis is made orthogonal, and the directions that the data barely inform are non-centred.
    bend_sd, sigma = (m.sample(name, "HalfNormal", 2.0) for name in ("bend_sd", "sigma"))
    axes, sizes, _ = np.linalg.svd(Z, full_matrices=False)
    firm = int((sizes > 0.25).sum())
    strong = m.sample("strong", "Normal", 0.0, bend_sd, shape=(firm,))
    bend = m.np.concatenate([strong, _effects(m, "weak", bend_sd, len(sizes) - firm)])
    m.observe(y, "Normal", _linear(m, X) + m.np.dot(axes * sizes, bend), sigma)


@_model(low_rank=True)
def beta_regression(m, X, y):
    phi = m.sample("phi", "Gamma", 2.0, 0.1, start=10.0)
    a = phi / (1 + m.np.exp(-_linear(m, X)))
    ways = m.gammaln(phi) - m.gammaln(a) - m.gammaln(phi - a)
    m.factor(ways + a * np.log(y) + (phi - a) * np.log1p(-y))


@_model(low_rank=True)
def zero_inflated(m, X, W, y):
    gamma = m.sample("gamma", "Normal", 0.0, 2.0, shape=(2,), start=0.0)
    log_rate, logits, some = _linear(m, X), m.np.dot(W, gamma), y > 0
    at_risk = logits + y * log_rate - m.np.exp(log_rate)
    m.factor(at_risk[some].sum() + m.np.log1p(m.np.exp(at_risk[~some])).sum())
    m.factor(-m.np.log1p(m.np.exp(logits)))


@_model(low_rank=True)
def frailty(m, X, centre, centres, y, event):
    shape = m.sample("shape", "Gamma", 2.0, 1.0, start=1.0)
    effect = _effects(m, "effect", m.sample("sigma", "HalfNormal", 2.0, start=0.5), centres)
    log_hazard = shape * (np.log(y) - _linear(m, X) - effect[centre])
    m.factor(event * (m.np.log(shape) + log_hazard) - m.np.exp(log_hazard))


@_model(low_rank=True)
def measurement_error(m, readings, y):
    # With the exposures integrated out, it is a factor model of three items.
    beta = m.sample("beta", "Normal", 0.0, 10.0, shape=(2,), start=1.0)
    mu = m.sample("mu", "Normal", 0.0, 10.0, start=readings.mean())
    spread, error, sigma = (
        m.sample(name, "HalfNormal", 2.0, start=1.0) for name in ("spread", "error", "sigma")
    )
    means = m.np.stack([mu, mu, beta[0] + beta[1] * mu])
    loading = m.np.stack([spread, spread, beta[1] * spread])
    variance = m.np.stack([error, error, sigma]) ** 2
    _one_factor(m, np.column_stack([readings, y]), means, loading, variance)


@_model(low_rank=True)
def football(m, X, scorer, conceder, teams, y):
    attack, defence = (
        _effects(m, name, m.sample(f"{name}_sd", "HalfNormal", 2.0, start=0.3), teams)
        for name in ("attack", "defence")
    )
    log_rate = _linear(m, X) + attack[scorer] - defence[conceder]
    m.factor(y * log_rate - m.np.exp(log_rate))


@_model(dense=False)
def slopes(m, group, x, response, groups):
    means = m.sample("means", "Normal", 0.0, 10.0, shape=(2,))
    sds = m.sample("precisions", "Gamma", 1.0, 1.0, shape=(2,)) ** -0.5
    a, b = (m.sample(f"effects{i}", "Normal", means[i], sds[i], shape=(groups,)) for i in (0, 1))
    noise = m.sample("noise", "Gamma", 1.0, 1.0)
    m.observe(response, "Normal", a[group] + b[group] * x, noise**-0.5)


@_model(dense=False)
def mixture(m, points, centres):
    count = centres.shape
    weights = m.sample("weights", "Dirichlet", np.ones(count), start=np.full(count, 1 / count[0]))
    means = m.sample("centres", "Normal", 0.0, 10.0, shape=count, start=centres)
    sds = m.sample("sharpness", "Gamma", 1.0, 1.0, shape=count, start=1.0) ** -0.5
    terms = m.np.log(weights)[:, None] + _normal(m, points, means[:, None], sds[:, None])
    m.factor(m.logsumexp(terms))
