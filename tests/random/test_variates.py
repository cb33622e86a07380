"""Gamma variates by each platform's method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import digamma, polygamma

from gibbsdsl.random import variates
from gibbsdsl.random.source import Source, seed_words
from tests.harness import assert_moments


@pytest.mark.parametrize("on_cpu", [True, False])
def test_logs_of_gammas(monkeypatch, on_cpu):
    monkeypatch.setattr(variates, "on_cpu", lambda: on_cpu)
    shapes = np.array([0.01, 1.0, 2.5, 1e6])

    def draw(chain):
        source = Source(jnp.asarray(seed_words(1)))[chain]
        return variates.log_gamma(source, (5,), np.append(shapes, np.nan))

    with jax.enable_x64(True):
        logs = np.asarray(jax.jit(jax.vmap(draw))(np.arange(40_000))).reshape(4, -1, 5)
    assert_moments(logs[..., :4], digamma(shapes), polygamma(1, shapes))
    assert np.isnan(logs[..., 4]).all()
