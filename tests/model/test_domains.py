"""A domain keeps its numbers exactly, although it is made where JAX computes in float32."""

import numpy as np

import gibbsdsl as gd
from tests.harness import assert_mean, build, run


def test_ends_and_values_are_not_rounded():
    low = 1e9 + 0.3
    model = build(
        x=gd.Interval(low, [low + 1, low + 2]),
        k=gd.Finite([0.1, low]),
        n=gd.Integer(2**40 + 1, 2**40 + 2),
    )
    draws = run(model, draws=1000)
    assert_mean(draws["x"] - low, [0.5, 1])
    assert np.unique(draws["k"]).tolist() == [0.1, low]
    assert np.unique(draws["n"]).tolist() == [2**40 + 1, 2**40 + 2]
