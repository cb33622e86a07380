"""The harness must reject samplers that are wrong in the ways that samplers go wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.analysis import structure
from gibbsdsl.families import spaces
from tests.harness import assert_mean, assert_moments, build, run


def test_it_rejects_a_dropped_jacobian(monkeypatch):
    monkeypatch.setattr(spaces.HalfLine, "log_jacobian", lambda self, stored: 0 * stored)
    draws = run(build(x=dist.Gamma(10.0, 1.0)), updates=[gd.Slice("x")])["x"]
    with pytest.raises(AssertionError, match="is not 10"):
        assert_mean(draws, 10)


def test_it_rejects_neighbours_that_move_at_once(monkeypatch):
    colour = structure.colour
    monkeypatch.setattr(structure, "colour", lambda terms, *rest: colour([], *rest))
    draws = run(build(lambda s: 0.3 * s[1:] * s[:-1], s=gd.Finite([-1, 1], 3)))["s"]
    with pytest.raises(AssertionError, match="is not"):
        assert_mean(draws[..., 0] * draws[..., 1], np.tanh(0.3))


def test_it_rejects_a_missing_hastings_ratio():
    model = build(x=dist.Gamma(10.0, 1.0))
    scale = lambda key, x: x * jnp.exp(0.7 * jax.random.normal(key))  # noqa: E731
    model.proposal("x", name="scale", symmetric=True)(scale)
    draws = run(model)["x"]
    with pytest.raises(AssertionError, match="is not 10"):
        assert_mean(draws, 10)


def test_it_rejects_a_variance_that_is_a_tenth_off():
    draws = np.random.default_rng(0).normal(scale=1.05, size=(4, 4000))
    with pytest.raises(AssertionError, match="is not 1"):
        assert_moments(draws, 0, 1)


def test_it_rejects_chains_that_are_right_only_on_average():
    draws = np.array([[-1.0], [1.0], [-1.0], [1.0]]) + np.random.default_rng(0).normal(
        0, 0.01, (4, 1000)
    )
    with pytest.raises(AssertionError, match="mixes too slowly"):
        assert_mean(draws, 0)
