"""Eight draws from one hash behave as independent ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gibbsdsl.random.source import Source, seed_words
from gibbsdsl.random.words import MULTIPLIERS, WHOLE


def reduced(basis):
    """Lenstra, Lenstra and Lovász's reduction of integer rows."""
    rows, k = np.array(basis, object), 1
    while k < len(rows):
        for j in reversed(range(k)):
            r = np.linalg.qr(rows[: k + 1].astype(float).T, "r")
            rows[k] -= round(r[j, k] / r[j, j]) * rows[j]
        r = np.linalg.qr(rows[: k + 1].astype(float).T, "r")
        if r[k, k] ** 2 + r[k - 1, k] ** 2 >= 0.99 * r[k - 1, k - 1] ** 2:
            k += 1
        else:
            rows[[k - 1, k]], k = rows[[k, k - 1]], max(k - 1, 1)
    return rows.astype(float)


def test_the_multipliers_pass_the_spectral_test():
    relations = np.eye(8, dtype=object)
    relations[:2] *= 2**32
    relations[2:, :2] = -MULTIPLIERS[:, 2:].T.astype(object)
    # 2^64 points in eight dimensions can lie in planes about 1 / 2^8 apart, and no closer.
    assert np.linalg.norm(reduced(relations), axis=1).min() > 2**8
    for (a, b), (c, d) in itertools.combinations(MULTIPLIERS.T.tolist(), 2):
        assert (a * d - b * c) % 8


@pytest.mark.parametrize("by_class", [True, False])
def test_the_outcomes_of_one_hash_are_independent(by_class):
    chances, count = np.linspace(0.3, 0.7, 8), 2**18
    classes = jnp.broadcast_to(jnp.arange(8, dtype=np.uint8)[:, None], (8, count))

    @jax.jit
    def draw(words):
        if by_class:
            return Source(words).choose_by_class([jnp.array(1 - chances), chances], classes)
        return Source(words).lots(classes.shape) < chances[:, None]

    outcomes = np.array(list(itertools.product([0, 1], repeat=8)))
    expected = np.where(outcomes, chances, 1 - chances).prod(1) * count
    found = np.bincount(2 ** np.arange(8)[::-1] @ np.asarray(draw(seed_words(3))), minlength=256)
    assert stats.chisquare(found, expected).pvalue > 1e-5


def test_a_probability_below_one_word_is_right_on_average():
    chances = [jnp.array([0.25 / WHOLE, 0.0, 1.0]), jnp.array([1 - 0.25 / WHOLE, 1.0, 0.0])]
    thresholds = jax.vmap(lambda i: Source(seed_words(1))[i]._thresholds(chances)[0])
    rare, never, always = np.asarray(thresholds(jnp.arange(10_000))).T
    assert abs(rare.mean() - 0.25) < 0.02
    assert (never == 0).all() and (always == WHOLE).all()
