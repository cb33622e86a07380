"""Calls as a new user would write them, under the default plans."""

import numpy as np
import pytest

import gibbsdsl as gd


def test_a_count_of_states_stands_for_the_labels_from_zero():
    chain = gd.MarkovChain.fit([[0, 1, 1], [1, 0]], states=3)
    np.testing.assert_allclose(chain.to_dense(), [[0, 1, 0], [0.5, 0.5, 0], [0, 0, 1]])
    assert gd.MarkovChain.from_edges([(0, 1)], states=3).absorbing_states == [2]


@pytest.mark.parametrize("seed", [-1, "one", 0.5])
def test_a_walk_refuses_a_bad_seed_by_name(seed):
    with pytest.raises(gd.ModelError, match="`seed`"):
        gd.MarkovChain([[0.5, 0.5], [0.5, 0.5]]).simulate(3, seed=seed)
