"""The table's log-densities, against NumPyro where it is exact and SciPy where it clips."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import gibbsdsl as gd
from gibbsdsl.families.table import FAMILIES
from gibbsdsl.ir.special import log_gamma

V = np.array([0.2, 0.3, 0.5])
M = np.array([[2.0, 0.5], [0.5, 1.0]])
NORMAL = dist.Normal(V, 2.0)
EXAMPLES = [
    dist.NegativeBinomialProbs(3.0, V),
    *(
        kind(V, 2.0)
        for kind in (
            dist.Normal,
            dist.LogNormal,
            dist.Cauchy,
            dist.Laplace,
            dist.Logistic,
            dist.Uniform,
            dist.Gamma,
            dist.InverseGamma,
            dist.Beta,
            dist.BetaProportion,
            dist.GammaPoisson,
            dist.NegativeBinomial2,
            dist.NegativeBinomialLogits,
        )
    ),
    *(
        kind(V)
        for kind in (
            dist.HalfNormal,
            dist.HalfCauchy,
            dist.Exponential,
            dist.Chi2,
            dist.Dirichlet,
            dist.Poisson,
            dist.GeometricProbs,
            dist.BernoulliProbs,
            dist.BernoulliLogits,
            dist.CategoricalProbs,
            dist.CategoricalLogits,
        )
    ),
    *(
        kind(V, 7)
        for kind in (
            dist.BinomialProbs,
            dist.BinomialLogits,
            dist.MultinomialProbs,
            dist.MultinomialLogits,
        )
    ),
    *(
        dist.MultivariateNormal(np.eye(2), **{form: M})
        for form in ("covariance_matrix", "precision_matrix")
    ),
    *(
        dist.TruncatedDistribution(base, **ends)
        for base in (NORMAL, dist.Cauchy(V), dist.StudentT(3.0), dist.Laplace(V), dist.Logistic(V))
        for ends in ({"low": 1.0}, {"high": 1.0}, {"low": -1.0, "high": 2.0})
    ),
    *(
        kind(base, V > 0.25)
        for kind in (dist.LeftCensoredDistribution, dist.RightCensoredDistribution)
        for base in (
            NORMAL,
            dist.Weibull(1.0, 2.0),
            dist.Gamma(2.0),
            dist.LogNormal(),
            dist.HalfNormal(),
            dist.Exponential(),
            dist.Gumbel(),
        )
    ),
    dist.StudentT(3.0, V, 2.0),
    *(
        kind(4.5, **{form: M})
        for kind in (dist.Wishart, dist.InverseWishart)
        for form in ("scale_matrix", "rate_matrix")
    ),
    dist.DiscreteUniform(2, 9),
    dist.OrderedLogistic(0.1, V),
    NORMAL.expand([2, 3]).to_event(1),
    NORMAL.mask(V > 0.25).to_event(1),
    dist.Weibull(V, 2.0),
]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def test_every_family_has_an_example():
    assert set(FAMILIES) - set(map(type, EXAMPLES)) == {
        dist.ImproperUniform,
        dist.IntervalCensoredDistribution,
    }


@pytest.mark.parametrize("distribution", EXAMPLES, ids=lambda d: type(d).__name__)
def test_terms_match_numpyro(distribution):
    @jax.jit
    def both(key):
        value = distribution.support.feasible_like(np.zeros(distribution.shape((2,))))
        if not distribution.support.is_discrete:
            transform = dist.biject_to(distribution.support)
            value = transform(jax.random.normal(key, transform.inverse_shape(value.shape)) / 2)
        elif distribution.event_shape == ():
            value = value + jax.random.bernoulli(key, shape=value.shape)
        return gd.logp(distribution, value), distribution.log_prob(value)

    np.testing.assert_allclose(*both(jax.random.key(0)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("distribution", "value", "expected"),
    [
        (dist.Bernoulli(0.0), 1, -np.inf),
        (dist.Categorical(np.array([0.0, 1.0])), 0, -np.inf),
        (dist.Categorical(V), 3, -np.inf),
        (dist.Uniform(0.0, 1.0), 1.5, -np.inf),
        (dist.Poisson(1.0), 0.5, -np.inf),
        (dist.Poisson(0.0), 0, 0),
        (dist.Bernoulli(logits=-np.inf, validate_args=False), 0, 0),
        (dist.RightCensoredDistribution(dist.Normal(), True), 40.0, stats.norm.logsf(40)),
        (dist.TruncatedNormal(low=50.0, high=np.inf), 51.0, stats.truncnorm.logpdf(51, 50, np.inf)),
        (
            dist.IntervalCensoredDistribution(dist.Normal(), False, False),
            np.array([30.0, 60.0]),
            stats.norm.logsf(30),
        ),
        (
            dist.IntervalCensoredDistribution(dist.Normal(), True, False),
            np.array([-np.inf, -30.0]),
            stats.norm.logsf(30),
        ),
    ],
)
def test_edges_and_tails(distribution, value, expected):
    assert float(gd.logp(distribution, value)) == pytest.approx(expected, rel=1e-7)


def test_log_gamma():
    x = np.concatenate([[0, np.inf], np.geomspace(1e-300, 1e300, 500), np.linspace(0.01, 20, 500)])
    np.testing.assert_allclose(log_gamma(x), special.gammaln(x), rtol=1e-14, atol=2e-14)


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.filterwarnings("ignore:Out-of-support")
def test_a_transformed_law_is_zero_without_a_preimage(validate):
    shift = dist.transforms.AffineTransform(2.0, 1.0)
    law = dist.TransformedDistribution(dist.Exponential(1.0, validate_args=validate), shift)
    np.testing.assert_allclose(gd.logp(law, np.array([1.0, 3.0])), [-np.inf, -1])


def test_parameters_with_more_axes_than_their_constraints():
    law, value = dist.MatrixNormal(np.zeros((2, 3)), np.eye(2), np.eye(3)), np.ones((2, 3))
    np.testing.assert_allclose(gd.logp(law, value), law.log_prob(value), rtol=1e-6)
