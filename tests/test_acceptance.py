"""Calls as a new user would write them, under the default plans."""

import re

import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from models import rats


def suggested_updates(model, data):
    with pytest.raises(gd.ModelError, match="no coupling") as refusal:
        gd.burn_in(model, data)
    return eval(re.search(r"updates=(\[.*?\])\.", str(refusal.value))[1], {"gd": gd})


def test_the_updates_that_burn_in_suggests_keep_a_field_whole():
    model = gd.Model()
    model.declare(mean=dist.Normal(0.0, 10.0), precision=dist.Gamma(1.0, 1.0))
    model.variable(
        lambda mean, precision: dist.Normal(mean, precision**-0.5).expand([3]), name="effect"
    )
    model.observed(lambda effect: dist.Normal(effect, 1.0), name="y")
    updates = suggested_updates(model, {"y": [0.5, 1.0, 3.0]})
    assert [set(update.names) for update in updates] == [{"mean", "effect"}, {"precision"}]


@pytest.mark.slow
def test_the_updates_that_burn_in_suggests_give_the_rats_a_number():
    data = rats.example_data()
    updates = suggested_updates(rats.model, data)
    assert gd.burn_in(rats.model, data, tv=0.05, updates=updates, seed=1).sweeps < 100


def test_a_count_of_states_stands_for_the_labels_from_zero():
    chain = gd.MarkovChain.fit([[0, 1, 1], [1, 0]], states=3)
    np.testing.assert_allclose(chain.to_dense(), [[0, 1, 0], [0.5, 0.5, 0], [0, 0, 1]])
    assert gd.MarkovChain.from_edges([(0, 1)], states=3).absorbing_states == [2]


@pytest.mark.parametrize("seed", [-1, "one", 0.5])
def test_a_walk_refuses_a_bad_seed_by_name(seed):
    with pytest.raises(gd.ModelError, match="`seed`"):
        gd.MarkovChain([[0.5, 0.5], [0.5, 0.5]]).simulate(3, seed=seed)
