from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.tracing.builder import trace

MEANS = [1.0, 1.0, 1.0, 1.0, 2.0, -1.0]


def enclosing(mean):
    return lambda: dist.Normal(mean, 1.0)


def tabled(mean):
    table = np.full(100, mean)
    return lambda: dist.Normal(table[0], 1.0)


def means(functions):
    model = gd.Model()
    for i, function in enumerate(functions):
        model.variable(function, name=f"x{i}", inputs=[])
    return [latent.centre.node.value.item() for latent in trace(model).latents]


@pytest.mark.parametrize(
    "copy",
    [
        enclosing,
        tabled,
        lambda mean: lambda own=mean: dist.Normal(own, 1.0),
        lambda mean: lambda *, own=((mean,),): dist.Normal(own[0][0], 1.0),
        lambda mean: partial(dist.Normal, mean),
        lambda mean: partial(dist.Normal, loc=jnp.asarray(mean)),
        lambda mean: partial(lambda law: law, dist.Normal(mean).expand([1])),
    ],
)
def test_copies_of_a_function_keep_their_own_constants(copy):
    assert means(map(copy, MEANS)) == MEANS


def test_a_function_that_draws_its_constants_is_not_shared():
    rng = np.random.default_rng(0)
    assert len(set(means([lambda: dist.Normal(rng.normal(), 1.0)] * 6))) == 6


def test_equal_copies_are_run_only_a_few_times():
    class Counter:
        calls = 0

    def prior():
        Counter.calls += 1
        return dist.Normal(1.0, 1.0)

    assert means([prior] * 30) == [1.0] * 30 and Counter.calls == 4
