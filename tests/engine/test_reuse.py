"""A second call reuses the first one's plan only if that would change nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import gibbsdsl as gd
from gibbsdsl import api
from gibbsdsl.engine.fingerprints import of_model
from gibbsdsl.engine.reuse import forget, memo_for
from gibbsdsl.ir.nodes import data
from gibbsdsl.tracing.builder import trace
from tests.harness import build

MODEL = build(x=dist.Gamma(2.0, 1.0), y=lambda x, t: dist.Poisson(x * t))


def test_a_second_call_plans_nothing_and_draws_the_same(monkeypatch):
    def sample(seed):
        return gd.sample(MODEL, {"y": [1, 4], "t": [0.5, 2.0]}, seed=seed)

    fresh = sample(2)
    forget()
    sample(1)
    monkeypatch.setattr(api, "make_plan", lambda *_: pytest.fail("planned again"))
    xr.testing.assert_identical(sample(2), fresh)


def calling(function):
    shape = jax.ShapeDtypeStruct((), np.float32)
    return trace(build(lambda x: jax.pure_callback(function, shape, x), x=gd.Real()))


@pytest.mark.parametrize(
    "call",
    [
        lambda other: trace(MODEL, {"y": [1, 4], "t": [0.5, 2.0 + other]}),
        lambda other: trace(build(x=dist.Normal(0.0, 1.0 + other))),
        lambda other: trace(build(x=gd.Real(2)), coords={"x_dim_0": ["1" if other else 1, None]}),
        lambda other: [gd.Gibbs("x", sites="single" if other else None)],
        lambda other: gd.RandomScan(weights={"x": np.arange(2000.0) + other * np.eye(2000)[999]}),
    ],
)
def test_any_difference_is_a_new_call(call):
    first = memo_for(call(0))
    assert memo_for(call(0)) is first
    assert memo_for(call(1)) is not first


def test_callbacks_differ_though_they_print_alike():
    assert memo_for(calling(lambda x: x)) is not memo_for(calling(lambda x: -x))


def test_an_array_that_was_changed_in_place_is_noticed():
    values = np.zeros(3)
    first = memo_for(values)
    values += 1
    assert memo_for(np.zeros(3)) is not first


def test_an_array_that_was_changed_in_place_alters_no_literal():
    centre = np.array(1.0, jnp.result_type(float))
    shared = data(centre)
    centre += 4
    assert data(1.0, centre.dtype) is shared and shared.value == 1


def test_a_store_is_of_the_same_model_whatever_was_called_before(monkeypatch):
    model = build(x0=dist.Normal())
    for i in range(1, 20):
        model.variable(lambda x: dist.Normal(x, 1.0), name=f"x{i}", inputs=[f"x{i - 1}"])
    monkeypatch.setattr(api, "Job", lambda recorder, *_: of_model(recorder.selection.graph))
    monkeypatch.setattr(api, "conclude", lambda digest, _: digest)
    assert gd.sample(model) == gd.sample(model, init={"x0": 1.0})
