import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from tests.harness import build

RING = np.roll(np.eye(30), 1, 0)
U = np.arange(30)
V = (U + 1) % 30


@pytest.mark.parametrize(
    ("shape", "terms", "colours"),
    [
        (30, lambda x: jax.scipy.stats.norm.logcdf(1.0 * x) + jnp.log2(x + 2.0), 1),
        (30, lambda x: jnp.sum(x[1:] * x[:-1]) / 2 + 3 * x.mean(), 2),
        (30, lambda x: x @ RING @ x, 2),
        (30, lambda x: jnp.where(jnp.all(x[U] != x[V]), 0, -jnp.inf), 2),
        (30, lambda x: jnp.sum(x[U] == x[V]) * 0.5, 2),
        (30, lambda x: sum(x[i] * x[i + 1] for i in range(29)), 2),
        (30, lambda x: jax.ops.segment_sum(x, U // 3, 10) ** 2, 3),
        (31, lambda x: x * jnp.roll(x, 1), 3),
        (30, lambda x: x.sum() ** 2, 30),
        (30, lambda x: jax.lax.scan(lambda c, s: (c * s, c), 1, x)[1], 30),
        ((40, 4), lambda x: jax.nn.logsumexp(1.0 * x, 1), 4),
        ((20, 20), lambda x: 0.4 * jnp.sum(x * (jnp.roll(x, 1, 0) + jnp.roll(x, 1, 1))), 2),
        ((8, 8, 8), lambda x: tuple(x * jnp.roll(x, 1, axis) for axis in range(3)), 2),
    ],
)
def test_colours(shape, terms, colours):
    plan = gd.plan(build(terms, x=gd.Finite([-1, 1], shape)), updates=gd.Gibbs("x"))
    assert plan["x"].colours == colours


def test_the_plan_shows_terms_updates_and_reasons():
    model = build(x=dist.Gumbel(0.0, 1.0), k=dist.Bernoulli(0.5), n=dist.Poisson(2.0))
    plan = gd.plan(model)
    assert {name: step.exact for name, step in plan.items()} == {"x": False, "k": True, "n": False}
    assert "Gumbel (NumPyro's log_prob)" in str(plan)
    assert all(step.update in str(plan) and step.reason in str(plan) for step in plan.steps)


def test_names_stay_text_in_a_notebook():
    model = gd.Model("<script>")
    model.declare(**{"<b>&": dist.Normal(0.0, 1.0)})
    html = gd.plan(model)._repr_html_()
    assert "&lt;script&gt;" in html
    assert "&lt;b&gt;&amp;" in html


def test_a_joint_draw_of_a_wide_lattice_is_refused():
    model = build(lambda s: s * (jnp.roll(s, 1, 0) + jnp.roll(s, 1, 1)), s=gd.Finite(2, (20, 20)))
    with pytest.raises(gd.ModelError, match=r"10\^120 values"):
        gd.plan(model, updates=gd.Gibbs("s", sites="joint"))
