import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from tests.harness import build, run

RIDGE = build(a=dist.Normal(0.0, 100.0), b=lambda a: dist.Normal(a, 0.01))
LOCKED = build(lambda s: jnp.where(s[1:] != s[:-1], 0.0, -jnp.inf), s=gd.Finite(2, 20))
ALTERNATING = np.arange(20) % 2


@pytest.mark.parametrize("options", [{}, {"summarize": ["a", "b"]}, {"chains": 1}], ids=str)
def test_slow_mixing_warns(options):
    with pytest.warns(gd.ConvergenceWarning, match=r"a \((R-hat|about)"):
        run(RIDGE, updates=[gd.Slice("a"), gd.Slice("b")], **options)


@pytest.mark.parametrize(
    "init",
    [
        {"s": ALTERNATING},
        [{"s": ALTERNATING}] * 4,
        [{"s": ALTERNATING}, {"s": 1 - ALTERNATING}] * 2,
    ],
    ids=["one start", "equal starts", "two starts"],
)
def test_a_frozen_run_warns_and_returns_its_draws(init):
    with pytest.warns(gd.ConvergenceWarning, match=r"s \(frozen"):
        assert run(LOCKED, updates=[gd.Gibbs("s")], init=init, draws=200)["s"].shape == (4, 200, 20)


def test_a_constant_on_which_dispersed_chains_agree_is_no_fault():
    model = build(
        lambda k: jnp.where(k == 2, 0.0, -jnp.inf), k=gd.Finite(5), p=dist.Dirichlet(np.ones(3))
    )
    model.deterministic(lambda p: p.sum(), name="one")
    assert (run(model)["k"] == 2).all()


def test_many_elements_raise_no_false_alarm():
    assert run(build(x=dist.Bernoulli(np.geomspace(1e-5, 0.5, 5000))), draws=300)["x"].mean() < 0.1
