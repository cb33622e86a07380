import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from gibbsdsl.prediction import evaluation
from tests.harness import assert_mean, assert_moments, build


def simulate(model, data=None, **options):
    tree = gd.simulate(model, data, **{"seed": 1, "draws": 4000} | options)
    return {name: a.to_numpy() for group in tree.children.values() for name, a in group.items()}


def hierarchy():
    return build(
        y=lambda b, x: dist.Normal(b * x, 1.0),
        b=lambda a: dist.Normal(a, 2.0),
        a=dist.Normal(1.0, 1.0),
    )


def test_ancestral_draws_have_the_prior_moments():
    x = np.array([1.0, 2.0])
    draws = simulate(hierarchy(), {"x": x})
    assert draws["y"].shape == (1, 4000, 2)
    assert_moments(draws["b"], 1, 5)
    assert_moments(draws["y"], x, 5 * x**2 + 1)
    assert not jax.config.jax_enable_x64


def test_families_with_and_without_a_draw_of_their_own():
    laws = {
        "gamma": dist.Gamma(2.0, 3.0),
        "beta": dist.Beta(2.0, 5.0).expand([2]),
        "simplex": dist.Dirichlet(np.array([1.0, 2.0, 3.0])).expand([2]),
        "pair": dist.MultivariateNormal(np.ones(2), np.array([[2.0, 1.0], [1.0, 3.0]])),
        "coin": dist.Bernoulli(0.3),
        "count": dist.Poisson(3.0).expand([2]),
        "laplace": dist.Laplace(1.0, 2.0),
    }
    draws = simulate(build(**laws))
    for name, law in laws.items():
        assert_moments(draws[name], np.asarray(law.mean), np.asarray(law.variance))
    assert draws["coin"].dtype.kind == draws["count"].dtype.kind == "i"


def test_groups_dims_and_deterministics():
    model = gd.Model()
    model.variable(lambda: dist.Normal(), name="effect", dims="site")
    model.deterministic(lambda effect: effect > 0, name="positive", dims="site")
    model.deterministic(lambda site: site + 1, name="constant")
    model.observed(lambda effect, site: dist.Normal(effect[site]), name="y", dims="row")
    tree = gd.simulate(model, {"site": ["b", "a", "b"]}, coords="site", draws=5)
    assert list(tree.prior.data_vars) == ["effect", "positive"]
    assert list(tree.prior["site"]) == ["a", "b"]
    assert tree.prior_predictive["y"].sizes == {"chain": 1, "draw": 5, "row": 3}


def test_fix_sets_cells_and_leaves_the_rest_free():
    model = build(a=dist.Normal().expand([2]), s=gd.Positive(), y=lambda a, s: dist.Normal(a, s))
    draws = simulate(model, fix={"a": [5.0, np.nan], "s": 2.0})
    assert_moments(draws["y"], [5, 0], [4, 5])
    with pytest.raises(gd.ModelError, match="outside its support"):
        simulate(model, fix={"s": -1.0})


def test_observed_data_gives_only_its_shape():
    model = build(
        a=lambda y: dist.Normal().expand(y.shape),
        y=lambda a: dist.Normal(a, 1.0),
        y2=lambda y: dist.Normal(y, 1.0),
    )
    assert_moments(simulate(model, {"y": [50.0, 60.0]})["y2"], [0, 0], [3, 3])


def test_draws_do_not_depend_on_the_chunks(monkeypatch):
    whole = simulate(hierarchy(), {"x": [1.0, 2.0]}, draws=50)
    monkeypatch.setattr(evaluation, "CHUNK_ELEMENTS", 200)
    np.testing.assert_allclose(simulate(hierarchy(), {"x": [1.0, 2.0]}, draws=50)["y"], whole["y"])


def test_a_term_on_fixed_variables_is_no_obstacle():
    model = build(lambda a: -(a**2), a=gd.Real(), b=lambda a: dist.Normal(a, 1.0))
    assert_mean(simulate(model, fix={"a": 2.0})["b"], 2)


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        (build(lambda a: -(a**2), a=dist.Normal()), None, "ignore the logdensity 'term0'"),
        (build(a=gd.Real()), None, "'a', which has only a domain"),
        (build(y=lambda y: dist.Normal(jnp.roll(y, 1))), {"y": [1.0, 2.0]}, "'y' itself"),
        (hierarchy(), None, "reads 'x'"),
        (
            build(k=dist.Poisson(3.0), y=lambda k, table: dist.Normal(table[k])),
            {"table": [1.0, 2.0]},
            "out of range",
        ),
    ],
)
def test_refusals(model, data, words):
    with pytest.raises(gd.ModelError, match=words):
        simulate(model, data)


def test_invalid_parameters_warn():
    with pytest.warns(UserWarning, match="distribution of 'y' has a parameter outside"):
        simulate(build(s=dist.Normal(), y=lambda s: dist.Normal(0.0, s)))
