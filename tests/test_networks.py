"""The reference networks under default settings, written as a variable and a term for each node."""

import jax.numpy as jnp
import numpy as np
import pytest

import gibbsdsl as gd
from models import chest_clinic
from tests.harness import assert_mean, reference, run

LARGE = ["alarm", "sachs", "Promedus_24", "Grids_12", "Segmentation_12"]


def network(name):
    given, model = reference(f"networks/{name}/factors.json"), gd.Model(name)
    counts = given["cardinalities"]
    model.declare(**{f"x{i}": gd.Finite(count) for i, count in enumerate(counts)})
    for i, factor in enumerate(given["factors"]):
        with np.errstate(divide="ignore"):
            table = np.log(factor["values"]).reshape([counts[j] for j in factor["scope"]])

        def look_up(table):
            return lambda *values: jnp.asarray(table)[values]

        model.logdensity(look_up(table), name=f"f{i}", inputs=[f"x{j}" for j in factor["scope"]])
    return model


@pytest.mark.parametrize(
    "name", ["asia", *(pytest.param(n, marks=pytest.mark.slow) for n in LARGE)]
)
def test_marginals(name):
    model = network(name)
    for case in reference(f"networks/{name}/marginals.json")["cases"]:
        draws = run(model, fix={f"x{i}": value for i, value in case["evidence"]}, draws=1000)
        for variable, values in draws.items():
            truth = case["marginals"][int(variable[1:])]
            found = np.bincount(values.ravel(), minlength=len(truth)) / values.size
            assert np.abs(found - truth).max() < 0.03, variable


def test_chest_clinic():
    _, case = reference("networks/asia/marginals.json")["cases"]
    draws = run(chest_clinic.model, fix={"visited_asia": 1, "abnormal_xray": 1, "breathless": 1})
    for name, (yes, _) in zip(
        ["tuberculosis", "smokes", "cancer", "bronchitis"], case["marginals"][1:], strict=False
    ):
        assert_mean(draws[name], yes, within=0.01)
