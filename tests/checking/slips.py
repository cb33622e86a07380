"""Samplers with a seeded slip. Each function makes the model, with the slip if `wrong`."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import random

import gibbsdsl as gd
from tests.harness import build

Y = np.random.default_rng(0).normal(1.0, 1.5, 12)
GRAPH = np.array([[0, 1, 1, 1], [1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]], float)
SLIPS = {}


def slip(function):
    SLIPS[function.__name__] = function
    return function


def conditional(model, name, function, **options):
    model.conditional(name, name="suspect", **options)(function)
    return model


def proposal(model, name, function, **options):
    model.proposal(name, name="suspect", **options)(function)
    return model


def normal_sample():
    return build(
        lambda mu, tau: gd.logp(dist.Normal(mu, tau**-0.5), Y),
        mu=dist.Normal(0.0, 2.0),
        tau=dist.Gamma(2.0, 3.0),
    )


def mean_given(tau, prior=0.25):
    precision = prior + len(Y) * tau
    return tau * Y.sum() / precision, precision


def precision_given(mu, share=0.5):
    return 2 + share * len(Y), 3 + ((Y - mu) ** 2).sum() / 2


@slip
def scale_for_rate(wrong):
    def law(mu):
        shape, rate = precision_given(mu)
        return dist.Gamma(shape, 1 / rate if wrong else rate)

    return conditional(normal_sample(), "tau", law)


@slip
def variance_for_sd(wrong):
    def law(tau):
        mean, precision = mean_given(tau)
        return dist.Normal(mean, precision ** (-1 if wrong else -0.5))

    return conditional(normal_sample(), "mu", law)


@slip
def keyed_variance_for_sd(wrong):
    def draw(key, tau):
        mean, precision = mean_given(tau)
        return mean + random.normal(key) * precision ** (-1 if wrong else -0.5)

    return conditional(normal_sample(), "mu", draw)


@slip
def keyed_dropped_prior(wrong):
    def draw(key, tau):
        mean, precision = mean_given(tau, 0 if wrong else 0.25)
        return mean + random.normal(key) * precision**-0.5

    return conditional(normal_sample(), "mu", draw)


@slip
def keyed_n_for_half_n(wrong):
    def draw(key, mu):
        shape, rate = precision_given(mu, 1 if wrong else 0.5)
        return random.gamma(key, shape) / rate

    return conditional(normal_sample(), "tau", draw)


@slip
def keyed_n_less_one(wrong):
    def draw(key, mu):
        shape, rate = precision_given(mu)
        return random.gamma(key, shape - 0.5 * wrong) / rate

    return conditional(normal_sample(), "tau", draw)


@slip
def one_normal_for_every_element(wrong):
    model = build(x=dist.Normal(np.zeros(5), 1.0))
    return conditional(model, "x", lambda key: jnp.zeros(5) + random.normal(key, 1 if wrong else 5))


@slip
def ising_without_the_two(wrong):
    def law(s):
        field = 0.4 * (jnp.roll(2 * s - 1, 1) + jnp.roll(2 * s - 1, -1))
        return dist.Bernoulli(logits=field * (1 if wrong else 2))

    model = build(lambda s: 0.4 * (2 * s - 1) * jnp.roll(2 * s - 1, 1), s=gd.Finite(2, 6))
    return conditional(model, "s", law)


@slip
def wrong_in_one_rare_state(wrong):
    logits = np.random.default_rng(0).normal(size=(200, 2)) - 9 * (np.arange(200) == 77)[:, None]
    used = logits + wrong * 0.5 * (np.arange(400) == 154).reshape(200, 2)
    model = build(lambda a, b: jnp.asarray(logits)[a, b], a=gd.Finite(200), b=gd.Finite(2))
    return conditional(model, "b", lambda a: dist.Categorical(logits=jnp.asarray(used)[a]))


@slip
def missing_jacobian(wrong):
    def step(key, tau):
        change = 0.3 * random.normal(key)
        return tau * jnp.exp(change), 0.0 if wrong else change

    return proposal(normal_sample(), "tau", step)


@slip
def inverted_ratio(wrong):
    def step(key, mu):
        law = dist.Normal(0.5, 1.0)
        new = law.sample(key)
        return new, (law.log_prob(mu) - law.log_prob(new)) * (-1 if wrong else 1)

    return proposal(normal_sample(), "mu", step)


@slip
def langevin_without_correction(wrong):
    scales = np.linspace(1, 2, 10)

    def step(key, x):
        def law(at):
            return dist.Normal(at - 0.3 * at / scales**2, 0.6**0.5)

        new = law(x).sample(key)
        return new, (not wrong) * (law(new).log_prob(x) - law(x).log_prob(new)).sum()

    return proposal(build(x=dist.Normal(0.0, scales)), "x", step)


@slip
def clipped_step(wrong):
    def step(key, p):
        new = p + 0.3 * random.normal(key)
        return jnp.clip(new, 0.01, 0.99) if wrong else jnp.abs(new)

    return proposal(build(p=dist.Beta(1.5, 2.0)), "p", step, symmetric=True)


@slip
def uniform_neighbour(wrong):
    def step(key, v):
        new = random.categorical(key, jnp.log(GRAPH)[v])
        degrees = jnp.asarray(GRAPH.sum(1))
        return new if wrong else (new, jnp.log(degrees[v] / degrees[new]))

    model = build(lambda v: jnp.log(1.0 + v), v=gd.Finite(4))
    return proposal(model, "v", step, symmetric=wrong)


@slip
def reflected_count(wrong):
    def step(key, k):
        new = k + random.rademacher(key, ())
        return jnp.abs(new) if wrong else new

    return proposal(build(k=dist.Poisson(2.0)), "k", step, symmetric=True)


@slip
def one_way_rotation(wrong):
    def step(key, order):
        places = jnp.sort(random.choice(key, 6, (3,), replace=False))
        return order.at[places].set(order[jnp.roll(places, 1) if wrong else places[::-1]])

    model = build(lambda order: 0.1 * order * np.arange(6), order=gd.Permutation(6))
    return proposal(model, "order", step, symmetric=True)


@slip
def dirichlet_step_without_ratio(wrong):
    def step(key, w):
        new = random.dirichlet(key, 30 * w + 1)
        back, forth = dist.Dirichlet(30 * new + 1), dist.Dirichlet(30 * w + 1)
        return new, (not wrong) * (back.log_prob(w) - forth.log_prob(new))

    return proposal(build(w=dist.Dirichlet(np.array([2.0, 3.0, 5.0]))), "w", step)


@slip
def over_relaxation(wrong):
    def move(key, mu, tau):
        mean, precision = mean_given(tau)
        noise = (1 - 0.5 if wrong else (1 - 0.5**2) ** 0.5) * random.normal(key)
        return mean - 0.5 * (mu - mean) + noise * precision**-0.5

    return conditional(normal_sample(), "mu", move, joint=True)


@slip
def stale_neighbour(wrong):
    def move(key, x):
        noise = 0.6 * random.normal(key, (2,))
        first = 0.8 * x[1] + noise[0]
        return jnp.stack([first, 0.8 * (x[0] if wrong else first) + noise[1]])

    model = build(x=dist.MultivariateNormal(np.zeros(2), np.array([[1, 0.8], [0.8, 1]])))
    return conditional(model, "x", move, joint=True)


@slip
def sample_that_ignores_its_density(wrong):
    class Step(dist.Laplace):
        def sample(self, key, sample_shape=()):
            return super().sample(key, sample_shape) + 0.2 * wrong

    return proposal(normal_sample(), "mu", lambda mu: Step(mu, 0.5))
