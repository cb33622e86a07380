"""Reads at latent indices."""

import jax
import numpy as np

from gibbsdsl.ir.build import read
from gibbsdsl.ir.evaluate import Scope
from gibbsdsl.ir.nodes import placeholder


def test_many_reads_of_a_few_values_keep_an_infinity_to_itself():
    values = np.array([[1, -np.inf, 3], [4, 5, np.nan]], np.float32)
    labels = np.random.default_rng(0).integers(3, size=500, dtype=np.int32)
    x, z = placeholder("x", (2, 3), np.float32), placeholder("z", (500,), np.int32)
    node = read(x, [np.arange(500) % 2, z])
    found = jax.jit(lambda a, b: Scope({x: a, z: b})(node))(values, labels)
    np.testing.assert_array_equal(found, values[np.arange(500) % 2, labels])
