"""Declarations, dims and `fix`, and the faults in a model that are refused."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from tests.harness import assert_mean, build, run

STANDARD = dist.Normal(0.0, 1.0)
offset = 3.0


def shapes(model, data=None, **options):
    return {
        name: value.shape for name, value in gd.plan(model, data, **options).graph.values.items()
    }


def test_decorators_return_the_function_and_names_are_replaced():
    model = gd.Model()

    def x():
        return STANDARD

    assert model.variable(x) is x
    assert model.variable(dims="i")(x) is x
    model.declare(x=gd.Finite(3, 2), w=STANDARD)
    del model["w"]
    assert shapes(model) == {"x": (2,)}
    with pytest.raises(KeyError, match="no 'w'"):
        del model["w"]


@pytest.mark.slow
def test_order_does_not_matter_even_in_a_long_chain():
    model = gd.Model()
    for t in range(1200, 0, -1):
        model.deterministic(
            lambda before: before + 1, name=f"x{t}", inputs=[f"x{t - 1}"], record=t == 1200
        )
    model.declare(x0=STANDARD.expand([2]))
    model.logdensity(lambda x1200: 0.5 * x1200[0] + jnp.sin(x1200[1] - x1200[0]) * 0, name="tilt")
    draws = run(model, draws=1000)
    assert set(draws) == {"x0", "x1200"}
    assert_mean(draws["x1200"], [1200.5, 1200])


def test_like_variables_from_a_loop_are_pooled():
    model, coupling = gd.Model(), np.linspace(-0.8, 0.8, 39)
    model.declare(**{f"s{i}": gd.Finite([-1, 1]) for i in range(40)})
    for i, strength in enumerate(coupling):
        model.logdensity(
            lambda a, b, j=strength: j * a * b, name=f"bond{i}", inputs=[f"s{i}", f"s{i + 1}"]
        )
    plan = gd.plan(model, fix={"s0": 1}, updates=[gd.Metropolis("s7")])
    assert (len(plan.steps), plan["s3"].moved[0].size) == (2, 38)
    draws = run(model, fix={"s0": 1}, init={"s5": -1}, updates=[gd.Metropolis("s7")])
    spins = np.dstack([draws[f"s{i}"] for i in range(40)])
    assert_mean(spins[..., 1:] * spins[..., :-1], np.tanh(coupling))


def test_dims_expand_from_coords_data_and_other_variables():
    model = gd.Model()
    model.variable(lambda: STANDARD, name="late", dims="k")
    model.variable(lambda: gd.Finite(3, 4), name="sized", dims="k")
    model.variable(lambda: STANDARD, name="grid", dims=["i", "j"])
    model.variable(lambda: dist.Dirichlet(jnp.ones(4)), name="named", dims=["j", "k"])
    model.variable(lambda: dist.Dirichlet(jnp.ones(5)), name="rows", dims="i")
    model.variable(lambda: dist.Wishart(4.0, np.eye(2)), name="matrices", dims="i")
    model.observed(lambda: STANDARD, name="y", dims="j")
    assert shapes(model, {"y": [0, 0, 0]}, coords={"i": ["a", "b"]}) == {
        "late": (4,),
        "sized": (4,),
        "grid": (2, 3),
        "named": (3, 4),
        "rows": (2, 5),
        "matrices": (2, 2, 2),
    }


@pytest.mark.parametrize(
    ("coords", "message"),
    [(None, "dimension 'i'.*is unknown"), ({"k": [1, 2]}, "'k' has length 2 in `coords`, but 4")],
)
def test_bad_dims(coords, message):
    model = gd.Model()
    model.variable(lambda: gd.Real(4), name="sized", dims="k")
    model.variable(lambda: STANDARD, name="x", dims="i")
    with pytest.raises(gd.ModelError, match=message):
        gd.plan(model, coords=coords)


def test_fix_clamps_whole_variables_and_single_cells():
    model = build(
        a=STANDARD, b=lambda a: dist.Normal(a, 1.0).expand([3]), p=dist.Dirichlet(np.ones((2, 2)))
    )
    draws = run(model, fix={"b": [3.0, np.nan, 0.0], "p": [[np.nan, np.nan], [0.1, 0.9]]})
    assert_mean(draws["a"], 1)
    assert_mean(draws["b"], [3, 1, 0])
    assert_mean(draws["p"], [[0.5, 0.5], [0.1, 0.9]])


@pytest.mark.parametrize(
    ("fix", "message"),
    [
        ({"k": 2}, "outside its support"),
        ({"k": 3.5}, "outside its support"),
        ({"k": [3, 3]}, "shape"),
        ({"kk": 3}, "not a latent"),
        ({"k": 3, "x": 0}, "nothing to sample"),
    ],
)
def test_bad_fix(fix, message):
    with pytest.raises(gd.ModelError, match=message):
        gd.plan(build(k=gd.Finite([3, 5]), x=STANDARD), fix=fix)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (build(lambda x: x > 0, x=STANDARD), "'term0'.*got bool values"),
        (build(lambda x: None, x=STANDARD), "'term0'.*got None"),
        (build(lambda x: dist.Normal(x), x=STANDARD), "gd.logp"),
        (build(lambda x: jnp.log(x), x=STANDARD), "NaN in the logdensity 'term0'"),
        (build(lambda k: k * jnp.log(k), k=gd.Finite(20)), "NaN in the logdensity 'term0'"),
        (build(lambda x: 0.0 if x > 0 else 1.0, x=STANDARD), "'term0'.*jnp.where"),
        (build(lambda x: x + offset, x=STANDARD, offset=STANDARD), "Python variable 'offset'"),
        (build(lambda x: gd.logp(dist.Normal(x), x[:, None]), x=gd.Real(3)), "'term0'.*every pair"),
        (build(a=lambda b: dist.Normal(b), b=lambda a: dist.Normal(a)), "cycle: a -> b -> a"),
        (build(x=lambda: jnp.ones(3)), "'x'.*expected a NumPyro distribution"),
        (build(x=gd.Interval(2, 1)), "'x' has no value"),
        (build(x=lambda: gd.Finite(["red", "blue"])), "'x'.*distinct, finite numbers"),
        (build(lambda z: jnp.where(~z, 1.0, 0.0), z=dist.Bernoulli(0.5)), "'term0'.*x == 0"),
        (build(x=STANDARD, s=gd.Positive()), "No term reads 's'"),
        (build(draw=STANDARD), "'draw' cannot have that name"),
        (gd.Model(), "nothing to sample"),
    ],
)
def test_bad_models(model, message):
    with pytest.raises(gd.ModelError, match=message):
        run(model)


def test_bad_declarations():
    model = gd.Model()
    with pytest.raises(gd.ModelError, match="name="):
        model.logdensity(lambda x: x)
    with pytest.raises(gd.ModelError, match="would replace it"):
        model.conditional("x", name="x")(lambda: STANDARD)
    with pytest.raises(gd.ModelError, match="variables' names"):
        model.conditional(lambda: STANDARD)
