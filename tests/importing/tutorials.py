"""Models of the kinds in NumPyro's tutorials, each with simulated arguments."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import logsumexp
from numpyro import deterministic, factor, handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam

rng = np.random.default_rng(0)


def regression(marriage, age, divorce=None):
    a, sigma = sample("a", dist.Normal(0.0, 0.2)), sample("sigma", dist.Exponential(1.0))
    mu = (
        a + sample("bM", dist.Normal(0.0, 0.5)) * marriage + sample("bA", dist.Normal(0, 0.5)) * age
    )
    sample("obs", dist.Normal(deterministic("mu", mu), sigma), obs=divorce)


@partial(handlers.reparam, config={"theta": LocScaleReparam(0)})
def eight_schools(J, sigma, y=None):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with plate("J", J):
        sample("obs", dist.Normal(sample("theta", dist.Normal(mu, tau)), sigma), obs=y)


def varying_slopes(patient, weeks, volume):
    means = sample("means", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
    scales = sample("scales", dist.HalfNormal(3.0), sample_shape=(2,))
    with plate("patients", len(np.unique(patient))):
        level = sample("level", dist.Normal(means[0], scales[0]))
        slope = sample("slope", dist.Normal(means[1], scales[1]))
    noise = sample("noise", dist.HalfNormal(3.0))
    with plate("data", len(patient)):
        sample("obs", dist.Normal(level[patient] + slope[patient] * weeks, noise), obs=volume)


def baseball(at_bats, hits):
    m, kappa = sample("m", dist.Uniform(0, 1)), sample("kappa", dist.Pareto(1, 1.5))
    with plate("players", at_bats.shape[0]):
        chance = sample("chance", dist.Beta(m * kappa, (1 - m) * kappa))
        sample("obs", dist.Binomial(at_bats, probs=chance), obs=hits)


def ordinal(x, y):
    b = sample("b", dist.Normal(0, 5))
    ordered = dist.transforms.OrderedTransform()
    cuts = sample("cuts", dist.TransformedDistribution(dist.Normal(0, 1).expand([2]), ordered))
    with plate("obs", len(x)):
        sample("y", dist.OrderedLogistic(b * x, cuts), obs=y)


def imputation(age, survived):
    mu, sd = sample("mu", dist.Normal()), sample("sd", dist.HalfNormal(2.0))
    gaps = np.nonzero(np.isnan(age))[0]
    imputed = sample("imputed", dist.Normal(mu, sd).expand([len(gaps)]).mask(False))
    age = jnp.asarray(age).at[gaps].set(imputed)
    sample("age", dist.Normal(mu, sd), obs=age)
    logits = sample("a", dist.Normal()) + sample("b", dist.Normal()) * age
    sample("survived", dist.Bernoulli(logits=logits), obs=survived)


def mixture(y, summed=False):
    weights = sample("weights", dist.Dirichlet(jnp.ones(2)))
    sd = sample("sd", dist.LogNormal(0.0, 1.0))
    with plate("components", 2):
        centres = sample("centres", dist.Normal(jnp.array([-2.0, 2.0]), 0.5))
    with plate("data", len(y)):
        if summed:
            law = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(centres, sd))
        else:
            label = sample("label", dist.Categorical(weights), infer={"enumerate": "parallel"})
            law = dist.Normal(centres[label], sd)
        sample("obs", law, obs=y)


def autoregression(y):
    a = sample("a", dist.Normal(0, 1).expand([2]))
    constant, sigma = sample("constant", dist.Normal(0, 1)), sample("sigma", dist.HalfNormal(1))

    def step(carry, _):
        last, before = carry
        now = sample("y", dist.Normal(constant + a[0] * last + a[1] * before, sigma))
        return (now, last), None

    with handlers.condition(data={"y": jnp.asarray(y[2:])}):
        scan(step, (y[1], y[0]), jnp.arange(len(y) - 2))


def state_space(y):
    drift, noise = sample("drift", dist.Gamma(4.0, 1.0)), sample("noise", dist.Gamma(4.0, 1.0))

    def step(previous, observation):
        level = sample("level", dist.Normal(0.9 * previous, drift**-0.5))
        sample("y", dist.Normal(level, noise**-0.5), obs=observation)
        return level, level

    scan(step, sample("start", dist.Normal()), y)


def hidden_markov(y, summed=False):
    with plate("states", 2):
        moves = sample("moves", dist.Dirichlet(jnp.ones(2) + 2 * jnp.eye(2)))
        means = sample("means", dist.Normal(jnp.array([-1.0, 1.0]), 0.4))

    def step(previous, observation):
        state = sample("state", dist.Categorical(moves[previous]))
        sample("y", dist.Normal(means[state], 0.7), obs=observation)
        return state, None

    def forward(logs, observation):
        reached = logsumexp(logs[:, None] + jnp.log(moves), 0)
        return reached + dist.Normal(means, 0.7).log_prob(observation), None

    if summed:
        factor("y", logsumexp(scan(forward, jnp.array([0.0, -1e3]), y)[0]))
    else:
        scan(step, 0, y)


def gaussian_process(x, y):
    variance, length, noise = (sample(name, dist.LogNormal(0.0, 1.0)) for name in "vln")
    kernel = variance * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    sample("y", dist.MultivariateNormal(jnp.zeros(len(x)), kernel + noise * jnp.eye(len(x))), obs=y)


def zero_inflated(x, seen, counts):
    gate, b = sample("gate", dist.Beta(1, 1)), sample("b", dist.Normal().expand([2]).to_event())
    with plate("trips", len(x)), handlers.mask(mask=seen), handlers.scale(scale=0.5):
        numpyro.sample("y", dist.ZeroInflatedPoisson(gate, jnp.exp(b[0] + b[1] * x)), obs=counts)


x, patient = rng.normal(size=60), np.repeat(np.arange(12), 5)
other = 0.6 * x + rng.normal(size=60)
series = np.convolve(rng.normal(size=80), 0.7 ** np.arange(20), "valid")
switches = np.cumsum(rng.random(60) < 0.2) % 2

TUTORIALS = {
    regression: (x, other, rng.normal(0.5 * x - 0.3 * other, 0.7)),
    eight_schools: (
        8,
        jnp.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
        jnp.array([28.0, 8, -3, 7, -1, 1, 18, 12]),  # Rubin (1981)
    ),
    varying_slopes: (patient, x, rng.normal(2 * x[patient] + (1 + other[patient]) * x, 0.5)),
    baseball: (np.full(18, 45), rng.binomial(45, rng.beta(4, 10, 18))),
    ordinal: (x, np.digitize(x + rng.logistic(size=60), [-1, 1])),
    imputation: (np.where(rng.random(60) < 0.2, np.nan, x), (other > 0).astype(int)),
    mixture: (rng.normal(np.where(x > 0.3, 2, -2)),),
    autoregression: (series,),
    state_space: (rng.normal(series, 0.5),),
    hidden_markov: (rng.normal(2 * switches - 1, 0.7),),
    gaussian_process: (x[:20], rng.normal(np.sin(2 * x[:20]), 0.3)),
    zero_inflated: (x, other < 1, rng.poisson(np.exp(1 + 0.5 * x)) * (rng.random(60) < 0.7)),
}
