"""Imported models against NumPyro's own NUTS, which gets discrete sites summed out."""

import inspect

import arviz as az
import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS

import gibbsdsl as gd
from tests.harness import assert_mean, run
from tests.importing.tutorials import TUTORIALS, hidden_markov


def errors(draws):
    columns = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
    return np.reshape([az.mcse(column) for column in columns], draws.shape[2:])


@pytest.mark.slow
@pytest.mark.parametrize("function", TUTORIALS, ids=lambda function: function.__name__)
def test_means_and_variances_match_nuts(function):
    arguments = TUTORIALS[function]
    summed = {"summed": True} if "summed" in inspect.signature(function).parameters else {}
    with jax.enable_x64(True):
        kernel = NUTS(function, target_accept_prob=0.95)
        nuts = MCMC(kernel, num_warmup=1000, num_samples=6000, progress_bar=False)
        nuts.run(jax.random.key(0), *arguments, **summed)
        expected = jax.tree.map(np.asarray, nuts.get_samples(group_by_chain=True))
    # With its states' names swapped, the hidden Markov model has a minor mode that traps chains.
    init = {"state": 1 * (arguments[0] > 0)} if function is hidden_markov else None
    found = run(gd.from_numpyro(function, *arguments), init=init)
    for name, truth in expected.items():
        # A Pareto prior leaves kappa without a variance.
        ours, truth = (np.log(a) if name == "kappa" else a for a in (found[name], truth))
        centre = truth.mean((0, 1))
        for own, theirs in [(ours, truth), ((ours - centre) ** 2, (truth - centre) ** 2)]:
            assert_mean(own, theirs.mean((0, 1)), truth_error=errors(theirs))
