"""Sums into segments, by each platform's method, against NumPy."""

import jax
import numpy as np
import pytest

from gibbsdsl.ir import sums
from gibbsdsl.ir.build import total_into
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import placeholder


@pytest.mark.parametrize("platform", ["cpu", "other"])
@pytest.mark.parametrize(("known", "count"), [(True, 700), (False, 30)])
def test_segments_with_a_hub_empty_ones_and_an_infinity(monkeypatch, platform, known, count):
    monkeypatch.setattr(sums, "on_cpu", lambda: platform == "cpu")
    rng = np.random.default_rng(0)
    owners = np.minimum(rng.zipf(1.5, 3000), count - 2).astype(np.int32)
    values = rng.normal(size=(3, 3000))
    values[1, np.argmax(owners == 2)] = -np.inf
    x, index = placeholder("x", values.shape, float), placeholder("index", (3000,), np.int32)
    targets = [owners if known else index, np.arange(3)[:, None]]
    node = total_into(x, x.shape, targets, (count, 3))
    with jax.enable_x64(True):
        found = jax.jit(lambda a, b: Scope({x: a, index: b})(node))(values, owners)
    truth = np.stack([np.bincount(owners, row, count) for row in values], 1)
    np.testing.assert_allclose(found, truth, atol=1e-10)
