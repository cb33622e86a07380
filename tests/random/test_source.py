import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gibbsdsl.random import variates
from gibbsdsl.random.philox import philox
from gibbsdsl.random.source import Source, seed_words
from tests.harness import assert_mean

SOURCE = Source(seed_words(1))
SHAPE = (4, 25_000)


@pytest.fixture(params=[True, False], ids=["float64", "float32"], autouse=True)
def precision(request):
    with jax.enable_x64(request.param):
        yield


def assert_law(draws, law):
    """The share of draws under each of several quantiles."""
    levels = np.array([0.001, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999])
    assert_mean(law.cdf(np.asarray(draws, float))[..., None] < levels, levels)


def test_philox_gives_the_published_answers():
    key, first, second = np.array(
        [[0, 0xFFFFFFFF, 0x13198A2E], [0, 0xFFFFFFFF, 0x243F6A88], [0, 0xFFFFFFFF, 0x85A308D3]],
        np.uint32,
    )
    expected = [[0xFF1DAE59, 0x2C3F628B, 0xDD7CE038], [0x6CD10DF2, 0xAB4FD7AD, 0xF62A4C12]]
    assert np.array(jax.jit(jax.vmap(philox))(key, first, second)).tolist() == expected


def test_children_are_distinct_streams():
    children = [SOURCE[i][j] for i in (0, 1, 62, 63, jnp.int32(0)) for j in (0, 1, 62, 63)]
    children += [SOURCE[2][2][2][2][2][2][i] for i in range(3)]
    assert len({tuple(child.key_words().tolist()) for child in children}) == len(children)


def test_uniform_and_normal():
    assert_law(SOURCE[0].uniform(SHAPE), stats.uniform)
    assert_law(SOURCE[1].normal(SHAPE), stats.norm)


@pytest.mark.parametrize("concentration", [0.001, 0.7, 1.0, 300.0])
def test_log_gamma(concentration):
    assert_law(
        variates.log_gamma(SOURCE, SHAPE, jnp.asarray(concentration)), stats.loggamma(concentration)
    )


@pytest.mark.parametrize(
    "ends", [(-np.inf, np.inf), (-1, 0.5), (2.9, np.inf), (3.1, 3.2), (-np.inf, -40)]
)
@pytest.mark.slow
def test_truncated_normal(ends):
    assert_law(
        variates.truncated_normal(SOURCE, SHAPE, *jnp.array(ends, float)), stats.truncnorm(*ends)
    )


@pytest.mark.parametrize("form", ["list", "array", "by class"])
def test_choose(form):
    odds = np.array([0.2, 0.0, 0.5, 0.3])
    logits = [jnp.full(SHAPE, jnp.log(p) if p else jnp.nan) + 500 for p in odds]
    if form == "by class":
        tables = [jnp.array([0.25, p]) for p in odds]
        drawn = SOURCE.choose_by_class(tables, jnp.ones(SHAPE, np.uint8))
    else:
        drawn = SOURCE.choose(logits if form == "list" else jnp.stack(logits))
    assert not (drawn == 1).any()
    assert_mean(np.asarray(drawn)[..., None] == np.arange(4), odds)
