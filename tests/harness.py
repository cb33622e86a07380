"""The one statistical harness: estimates against truth, in Monte Carlo standard errors."""

import itertools
import json
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import gibbsdsl as gd

# A right sampler passes one comparison with probability 1 - 7e-6.
LIMIT = 4.5
REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


def reference(path):
    """The contents of a file of reference data. The test is skipped where there is none."""
    file = REFERENCE / path
    if not file.exists():
        pytest.skip(f"the reference data {path} is absent")
    return json.loads(file.read_text()) if file.suffix == ".json" else file.read_text()


def build(*terms, **variables):
    """A model from lambdas: each keyword is a variable, and each positional one a log-density."""
    model = gd.Model()
    for name, definition in variables.items():
        if getattr(definition, "__name__", None) == "<lambda>":
            declare = model.observed if name.startswith("y") else model.variable
            declare(definition, name=name)
        else:
            model.declare(**{name: definition})
    for number, term in enumerate(terms):
        model.logdensity(term, name=f"term{number}")
    return model


def run(model, data=None, **options):
    """The posterior draws as NumPy arrays, from a fixed seed."""
    options = {"seed": 1, "draws": 4000, "progress": False} | options
    return {
        name: array.to_numpy()
        for name, array in gd.sample(model, data, **options).posterior.items()
    }


def assert_mean(draws, truth, *, within=0.1, truth_error=0.0):
    """Each element's mean over (chain, draw) matches `truth`.

    Its standard error must also be under `within` standard deviations, so that a chain cannot
    pass by mixing badly.
    """
    draws = np.asarray(draws, float)
    flat = draws.reshape(*draws.shape[:2], -1)
    truth, truth_error = (np.broadcast_to(a, draws.shape[2:]).ravel() for a in (truth, truth_error))
    for i, column in enumerate(np.moveaxis(flat, -1, 0)):
        # A constant says only that anything else is rarer than one draw in the run.
        error = float(az.mcse(column)) if np.ptp(column) else 0.0
        assert error <= within * column.std(), f"element {i} mixes too slowly: {error:.3g}"
        rare = 2 / column.size if np.isin(column, (0, 1)).all() else 1e-12
        allowed = LIMIT * np.hypot(error + rare, truth_error[i])
        assert abs(column.mean() - truth[i]) <= allowed, (
            f"element {i}: {column.mean():.6g} is not {truth[i]:.6g} +- {allowed:.2g}"
        )


def assert_moments(draws, mean, variance, **options):
    assert_mean(draws, mean, **options)
    assert_mean((draws - np.asarray(mean)) ** 2, variance, **options)


def enumerated(log_density, values, size):
    """Every state of `size` elements, and the probability of each."""
    states = np.array(list(itertools.product(values, repeat=size)))
    logs = np.array([float(np.sum(log_density(state))) for state in states])
    weights = np.exp(logs - logs.max())
    return states, weights / weights.sum()
