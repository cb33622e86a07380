"""The table of families: each one's log-density, and its draw where the library has one.

A log-density takes the NumPyro distribution and a value inside its support. A draw gives the
stored form of its `space`, which for Gamma, Beta and Dirichlet is in logs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln, xlog1py, xlogy
from numpyro.distributions import constraints

from gibbsdsl.families import spaces
from gibbsdsl.families.supports import limits
from gibbsdsl.families.tails import log_above, log_below, log_between, log_complement
from gibbsdsl.ir.nodes import Shape
from gibbsdsl.ir.special import positive_inverse, positive_log_det
from gibbsdsl.random import variates
from gibbsdsl.random.source import Source

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_REALS, _POSITIVE = spaces.Continuous(), spaces.HalfLine()


@dataclass(frozen=True)
class Draw:
    """`run(source, batch shape, *parameters)`, and where its parameters are found."""

    run: Callable[..., Array]
    parameters: Callable[[Any], list[Any]]
    space: spaces.Space = _REALS
    core_ranks: tuple[int, ...] = ()
    """How many trailing axes of each parameter belong to one event; none by default."""


@dataclass(frozen=True)
class Family:
    log_density: Callable[[Any, Array], Array]
    draw: Draw | None = None
    support: Any = field(default=None, kw_only=True)
    """The support, where NumPyro's leaves out an end at which the density is finite."""


def _named(*names: str) -> Callable[[Any], list[Any]]:
    return lambda d: [getattr(d, name) for name in names]


def _located(standard: Callable[[Array], Array]) -> Callable[[Any, Array], Array]:
    """A location-scale family, from the log-density of its standard form."""
    return lambda d, x: standard((x - getattr(d, "loc", 0)) / d.scale) - jnp.log(d.scale)


_normal = _located(lambda z: -0.5 * z**2 - _LOG_ROOT_TWO_PI)
_cauchy = _located(lambda z: -jnp.log1p(z**2) - math.log(math.pi))


def _student(d: Any, x: Array) -> Array:
    constant = gammaln((d.df + 1) / 2) - gammaln(d.df / 2) - jnp.log(d.df * math.pi) / 2
    return constant + _located(lambda z: -(d.df + 1) / 2 * jnp.log1p(z**2 / d.df))(d, x)


def _gamma(d: Any, x: Array) -> Array:
    a, b = d.concentration, d.rate
    return a * jnp.log(b) - gammaln(a) + xlogy(a - 1, x) - b * x


def _inverse_gamma(d: Any, x: Array) -> Array:
    a, b = d.concentration, d.rate
    return a * jnp.log(b) - gammaln(a) - (a + 1) * jnp.log(x) - b / x


def _beta(d: Any, x: Array) -> Array:
    a, b = d.concentration1, d.concentration0
    return gammaln(a + b) - gammaln(a) - gammaln(b) + xlogy(a - 1, x) + xlog1py(b - 1, -x)


def _dirichlet(d: Any, x: Array) -> Array:
    a = d.concentration
    return gammaln(a.sum(-1)) - gammaln(a).sum(-1) + xlogy(a - 1, x).sum(-1)


def _multivariate_normal(d: Any, x: Array) -> Array:
    offset, size = x - d.loc, d.event_shape[0]
    # An explicit inverse shows conjugacy, but loses digits on a large, ill-conditioned matrix.
    if "precision_matrix" in vars(d) or ("covariance_matrix" in vars(d) and size <= 32):
        precision, log_det = _inverse_of(d, "covariance_matrix", "precision_matrix")
        square = jnp.einsum("...i,...ij->...j", offset, precision) * offset
    else:
        identity = jnp.broadcast_to(jnp.eye(size), d.scale_tril.shape)
        whiten = solve_triangular(d.scale_tril, identity, lower=True)
        square = jnp.einsum("...ij,...j->...i", whiten, offset) ** 2
        log_det = -2 * jnp.log(d.scale_tril[..., np.arange(size), np.arange(size)]).sum(-1)
    return 0.5 * log_det - 0.5 * square.sum(-1) - size * _LOG_ROOT_TWO_PI


def _inverse_of(d: Any, name: str, inverse_name: str) -> tuple[Array, Array]:
    """The inverse of a matrix parameter and its log det, from whichever of the two was given."""
    if inverse_name in vars(d):
        inverse = jnp.asarray(getattr(d, inverse_name), float)
        return inverse, positive_log_det(inverse)
    matrix = jnp.asarray(getattr(d, name), float)
    return positive_inverse(matrix), -positive_log_det(matrix)


def _wishart(inverted: bool) -> Family:
    def log_density(d: Any, x: Array) -> Array:
        freedom, size = d.base_dist.concentration, d.event_shape[0]
        names = ("scale_matrix", "rate_matrix")
        rate, log_det = _inverse_of(d.base_dist, *(names[::-1] if inverted else names))
        halves = (jnp.asarray(freedom)[..., None] - np.arange(size)) / 2
        constant = gammaln(halves).sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
        power = ((-freedom if inverted else freedom) - size - 1) / 2
        trace = (rate * (positive_inverse(x) if inverted else x)).sum((-2, -1))
        return (
            power * positive_log_det(x)
            - trace / 2
            + freedom / 2 * (log_det - size * math.log(2))
            - constant
        )

    return Family(log_density)


def _choices(total: Any, x: Array) -> Array:
    return gammaln(total + 1.0) - gammaln(x + 1.0) - gammaln(total - x + 1.0)


def _trials(total: Any, x: Array, d: Any) -> Array:
    """The log-probability of one sequence with `x` successes in `total` trials."""
    if "probs" in d.arg_constraints:
        return xlogy(x, d.probs) + xlog1py(total - x, -d.probs)
    log_yes, log_no = jax.nn.log_sigmoid(d.logits), jax.nn.log_sigmoid(-d.logits)
    return jnp.where(x == 0, 0, x * log_yes) + jnp.where(x == total, 0, (total - x) * log_no)


def _negative_binomial(d: Any, x: Array) -> Array:
    a, x = d.concentration * 1.0, x * 1.0
    logits = d.logits if isinstance(d, dist.NegativeBinomialLogits) else -jnp.log(d.rate)
    # For a large a, the two log gammas would cancel each other's digits.
    stirling = (a + x - 0.5) * jnp.log1p(x / a) + x * (jnp.log(a) - 1)
    large = a > jnp.finfo(jnp.result_type(float)).eps ** -0.4
    rising = jnp.where(large, stirling, gammaln(a + x) - gammaln(a))
    weights = jnp.where(x == 0, 0, x * logits) - (a + x) * jax.nn.softplus(logits)
    return rising - gammaln(x + 1) + weights


def log_probabilities(d: Any) -> Array:
    if isinstance(d, dist.CategoricalProbs | dist.MultinomialProbs):
        return jnp.log(d.probs)
    return d.logits - jax.nn.logsumexp(d.logits, -1, keepdims=True)


def _categorical(d: Any, x: Array) -> Array:
    logs = log_probabilities(d)
    shape = jnp.broadcast_shapes(x.shape, logs.shape[:-1])
    index = jnp.broadcast_to(x.astype(int), shape)[..., None]
    table = jnp.broadcast_to(logs, shape + logs.shape[-1:])
    return jnp.take_along_axis(table, index, -1, mode="clip")[..., 0]


def _multinomial(d: Any, x: Array) -> Array:
    weighted = jnp.where(x == 0, 0, x * log_probabilities(d))
    return gammaln(d.total_count + 1.0) - gammaln(x + 1.0).sum(-1) + weighted.sum(-1)


def _truncated(d: Any, x: Array) -> Array:
    return unguarded(d.base_dist, x) - log_between(d.base_dist, *limits(d.support))


def _censored(tail: Callable[[Any, Array], Array]) -> Family:
    return Family(
        lambda d, x: jnp.where(d.censored, tail(d.base_dist, x), unguarded(d.base_dist, x))
    )


def _interval_censored(d: Any, x: Array) -> Array:
    low, high = x[..., 0], x[..., 1]
    left, right = d.left_censored, d.right_censored
    point = ~left & ~right & (low == high)
    start, stop = jnp.where(left & ~right, -jnp.inf, low), jnp.where(right & ~left, jnp.inf, high)
    inside = log_between(d.base_dist, start, stop)
    spread = jnp.where(left & right, log_complement(inside), inside)
    return jnp.where(point, unguarded(d.base_dist, low), spread)


def _draw_gamma(source: Source, shape: Shape, a: Array, rate: Array) -> Array:
    return variates.log_gamma(source, shape, a) - jnp.log(rate)


def _draw_normal(source: Source, shape: Shape, loc: Array, scale: Array) -> Array:
    return loc + scale * source.normal(shape)


def _draw_multivariate(source: Source, shape: Shape, loc: Array, root: Array) -> Array:
    return loc + (root * source.normal(loc.shape)[..., None, :]).sum(-1)


def _draw_truncated(source: Source, shape: Shape, *parameters: Array) -> Array:
    loc, scale, low, high = parameters
    standard = variates.truncated_normal(source, shape, (low - loc) / scale, (high - loc) / scale)
    return jnp.clip(loc + scale * standard, low, high)


def _truncation(d: Any) -> list[Any]:
    low, high = limits(d.support)
    ends = [-jnp.inf if low is None else low, jnp.inf if high is None else high]
    return [d.base_dist.loc, d.base_dist.scale, *ends]


def _choice(logits: Callable[[Any], Array]) -> Draw:
    def run(source: Source, shape: Shape, logits: Array) -> Array:
        by_value = jnp.moveaxis(logits, -1, 0)
        return source.choose(list(by_value) if len(by_value) <= 4 else by_value)

    return Draw(run, lambda d: [logits(d)], core_ranks=(1,))


def _bernoulli(log_density: Callable[[Any, Array], Array]) -> Family:
    outcomes = jnp.zeros, jnp.ones
    return Family(
        log_density, _choice(lambda d: jnp.stack([log_density(d, x(())) for x in outcomes], -1))
    )


_SHAPE_AND_RATE = _named("concentration", "rate")
_GAMMA = Family(_gamma, Draw(_draw_gamma, _SHAPE_AND_RATE, _POSITIVE))
_BETA = Family(
    _beta, Draw(variates.logit_beta, _named("concentration1", "concentration0"), spaces.Between())
)
_BINOMIAL = Family(lambda d, x: _choices(d.total_count, x) + _trials(d.total_count, x, d))
_CATEGORICAL = Family(_categorical, _choice(log_probabilities))
_TRUNCATED_NORMAL = Family(_truncated, Draw(_draw_truncated, _truncation))

FAMILIES: dict[type, Family] = {
    dist.Normal: Family(_normal, Draw(_draw_normal, _named("loc", "scale"))),
    dist.LogNormal: Family(
        lambda d, x: _normal(d, jnp.log(x)) - jnp.log(x),
        Draw(_draw_normal, _named("loc", "scale"), _POSITIVE),
    ),
    dist.HalfNormal: Family(
        lambda d, x: math.log(2) + _normal(d, x), support=constraints.nonnegative
    ),
    dist.Cauchy: Family(_cauchy),
    dist.HalfCauchy: Family(
        lambda d, x: math.log(2) + _cauchy(d, x), support=constraints.nonnegative
    ),
    dist.Laplace: Family(_located(lambda z: -jnp.abs(z) - math.log(2))),
    dist.Logistic: Family(_located(lambda z: -z - 2 * jax.nn.softplus(-z))),
    dist.StudentT: Family(_student),
    dist.Uniform: Family(lambda d, x: -jnp.log(d.high - d.low)),
    dist.Exponential: Family(
        lambda d, x: jnp.log(d.rate) - d.rate * x,
        Draw(_draw_gamma, lambda d: [1.0, d.rate], _POSITIVE),
        support=constraints.nonnegative,
    ),
    dist.Gamma: _GAMMA,
    dist.Chi2: _GAMMA,
    dist.InverseGamma: Family(
        _inverse_gamma, Draw(lambda *given: -_draw_gamma(*given), _SHAPE_AND_RATE, _POSITIVE)
    ),
    dist.Beta: _BETA,
    dist.BetaProportion: _BETA,
    dist.Dirichlet: Family(
        _dirichlet,
        Draw(
            lambda source, _, a: jax.nn.log_softmax(variates.log_gamma(source, a.shape, a)),
            _named("concentration"),
            spaces.Simplex(),
            (1,),
        ),
    ),
    dist.MultivariateNormal: Family(
        _multivariate_normal,
        Draw(_draw_multivariate, _named("loc", "scale_tril"), core_ranks=(1, 2)),
    ),
    dist.Wishart: _wishart(inverted=False),
    dist.InverseWishart: _wishart(inverted=True),
    dist.BernoulliProbs: _bernoulli(lambda d, x: _trials(1, x, d)),
    dist.BernoulliLogits: _bernoulli(lambda d, x: -jax.nn.softplus((1 - 2 * x) * d.logits)),
    dist.BinomialProbs: _BINOMIAL,
    dist.BinomialLogits: _BINOMIAL,
    dist.CategoricalProbs: _CATEGORICAL,
    dist.CategoricalLogits: _CATEGORICAL,
    dist.OrderedLogistic: _CATEGORICAL,
    dist.MultinomialProbs: Family(_multinomial),
    dist.MultinomialLogits: Family(_multinomial),
    dist.DiscreteUniform: Family(lambda d, x: -jnp.log(d.high - d.low + 1.0)),
    dist.Poisson: Family(lambda d, x: xlogy(x, d.rate) - d.rate - gammaln(x + 1.0)),
    dist.GammaPoisson: Family(_negative_binomial),
    dist.NegativeBinomial2: Family(_negative_binomial),
    dist.NegativeBinomialLogits: Family(_negative_binomial),
    dist.NegativeBinomialProbs: Family(_negative_binomial),
    dist.GeometricProbs: Family(lambda d, x: xlog1py(x, -d.probs) + jnp.log(d.probs)),
    dist.ImproperUniform: Family(lambda d, x: jnp.zeros(())),
    dist.LeftCensoredDistribution: _censored(log_below),
    dist.RightCensoredDistribution: _censored(log_above),
    dist.IntervalCensoredDistribution: Family(_interval_censored),
    dist.LeftTruncatedDistribution: Family(_truncated),
    dist.RightTruncatedDistribution: Family(_truncated),
    dist.TwoSidedTruncatedDistribution: Family(_truncated),
}


def family_of(distribution: Any) -> Family | None:
    """The entry for exactly this class: a subclass may have changed the density."""
    family = FAMILIES.get(type(distribution))
    if family and family.log_density is _truncated and type(distribution.base_dist) is dist.Normal:
        return _TRUNCATED_NORMAL
    return family


def unguarded(distribution: Any, value: Array) -> Array:
    """The log-density inside the support: from the table, or else from NumPyro."""
    family = family_of(distribution)
    if family is None:
        return jnp.asarray(distribution.log_prob(value))
    return family.log_density(distribution, value)
