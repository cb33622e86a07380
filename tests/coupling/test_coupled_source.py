"""Under each coupled draw both chains keep their own laws, and meet as often as they should."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gibbsdsl.coupling.source import PAIR, Coupled
from gibbsdsl.random import variates
from gibbsdsl.random.source import seed_words, stride_chance
from tests.harness import assert_mean, assert_moments

COUNT = 40_000


def both(draw, parameters, near=True):
    """The draws of each chain, laid out as the harness expects."""
    with jax.enable_x64(True):
        source = Coupled(jnp.asarray(seed_words(1)), near=near)
        run = jax.vmap(lambda own: draw(source, own), axis_name=PAIR)
        found = np.asarray(jax.jit(run)(np.asarray(parameters)))
    return found.reshape(2, 4, COUNT // 4, *found.shape[2:])


def by_site(logits):
    return jnp.broadcast_to(logits[:, None], (len(logits), COUNT))


CHOICES = {
    "array": lambda source, logits: source.choose(by_site(logits)),
    "list": lambda source, logits: source.choose(list(by_site(logits))),
    "classes": lambda source, logits: source.choose_by_class(
        list(jnp.exp(logits)[:, None]), jnp.zeros(COUNT, np.int32)
    ),
}


@pytest.mark.parametrize("form", CHOICES)
def test_choices_are_coupled_maximally(form):
    laws = np.array([[0.5, 0.2, 0.0, 0.3], [0.1, 0.2, 0.4, 0.3]])
    with np.errstate(divide="ignore"):
        found = both(CHOICES[form], np.log(laws))
    for draws, law in zip(found, laws, strict=True):
        assert_mean(draws[..., None] == np.arange(4), law)
    assert not (found[0] == 2).any()
    assert_mean(found[0] == found[1], laws.min(0).sum())


def test_a_walk_is_coupled_maximally():
    root, starts = np.array([[2.0, 0.0], [1.0, 0.5]]), np.array([[0.0, 0.0], [1.0, 1.0]])

    def walk(source, start):
        start = jnp.broadcast_to(start, (COUNT, 2))
        return source.walk(start, lambda z: z @ root.T, lambda x: x @ np.linalg.inv(root).T)

    found = both(walk, starts)
    for draws, start in zip(found, starts, strict=True):
        assert_moments(draws, start, [4, 1.25])
        assert_mean((draws - start).prod(-1), 2)
    gap = np.linalg.norm(np.linalg.solve(root, starts[1]))
    assert_mean((found[0] == found[1]).all(-1), 2 * stats.norm.sf(gap / 2))


def test_a_stride_is_coupled_maximally():
    found = both(lambda source, x: source.stride(jnp.full(COUNT, x), 2.0, 4), [0, 3])
    places = np.arange(-4, 8)
    laws = np.array([stride_chance(places - start, 2.0, 4) for start in (0, 3)], float)
    for draws, law in zip(found, laws, strict=True):
        assert_mean(draws[..., None] == places, law)
    assert_mean(found[0] == found[1], laws.min(0).sum())


@pytest.mark.parametrize("near", [True, False])
def test_any_law_keeps_its_own_draws(near):
    def gamma(source, a):
        return source.draw(
            lambda source: variates.log_gamma(source, (COUNT,), a), lambda x, y: a * (x - y)
        )

    found = np.exp(both(gamma, [2.0, 3.0], near))
    assert_moments(found[0], 2, 2)
    assert_moments(found[1], 3, 3)
    meets = (found[0] == found[1]).mean()
    assert (
        0.55 < meets < 0.73
        if near
        else meets == 0 and np.corrcoef(found.reshape(2, -1))[0, 1] > 0.9
    )


def test_normals_of_different_scales():
    def normal(source, own):
        return source.gaussian(
            lambda z: own[0] + own[1] * z, lambda x: (x - own[0]) / own[1], (COUNT, 2), sites=1
        )

    found = both(normal, [[0.0, 1.0], [0.3, 1.5]])
    assert_moments(found[0], 0, 1)
    assert_moments(found[1], 0.3, 2.25)
    assert (found[0] == found[1]).all(-1).mean() > 0.4
