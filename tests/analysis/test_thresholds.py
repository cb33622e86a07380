"""A change point's terms by running sums, against the dense evaluator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gibbsdsl as gd
from gibbsdsl.analysis.thresholds import by_running_sums
from gibbsdsl.ir.build import substitute
from gibbsdsl.ir.nodes import data
from gibbsdsl.tracing.builder import trace
from tests.harness import build

RNG = np.random.default_rng(0)
TIME, Y = RNG.integers(12, size=30), RNG.normal(size=(30, 2))


@pytest.mark.parametrize(
    ("term", "summed"),
    [
        (lambda k, m: (Y[:, 0] - jnp.where(k > TIME, m[0], m[1])) ** 2, True),
        (lambda k, m: Y[:, 0] * m[(k <= TIME).astype(int)], True),
        (lambda k, m: jnp.where(jnp.asarray(TIME)[:, None] <= 11 - k, m * Y, 1.0), True),
        (lambda k, m: jnp.where(jnp.asarray(TIME) > k / 2, m[0], jnp.log(TIME * m[1] ** 2)), True),
        (lambda k, m: jnp.where(jax.nn.one_hot(k - 2, 12) @ TIME[:12] > TIME, *m) * Y[:, 0], True),
        (lambda k, m: jnp.where(k > TIME, m[0] * k, m[1]), False),
        (lambda k, m: jnp.roll(jnp.where(k > TIME, m[0], m[1]), 1) * Y[:, 0], False),
        (lambda k, m: jnp.where(k > TIME, m[0], m[1]).sum() * Y[:, 0], False),
        (lambda k, m: jnp.where(k + m[0] > TIME, Y[:, 0], 0), False),
    ],
)
def test_totals(term, summed):
    with jax.enable_x64(True):
        graph = trace(build(term, k=gd.Finite(range(2, 14)), m=gd.Real(2)), None, None, None)
        (k, m), whole = (x.leaf for x in graph.latents), graph.factors[-1].terms.node
        short = by_running_sums(whole, k, 12)
        assert (short is not whole) == summed
        for code in range(12):
            state = {k: data(code, k.dtype), m: data([0.3, -1.2], given=True)}
            found = (substitute(t, state, lambda n: bool(n.inputs)) for t in (short, whole))
            np.testing.assert_allclose(*(node.value.sum() for node in found))
