"""What functions receive, and the faults in data that are refused."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax import lax

import gibbsdsl as gd
from tests.harness import assert_mean, build, run

STANDARD = dist.Normal(0.0, 1.0)


def grouped(index=lambda mu, group: mu[group]):
    return build(mu=STANDARD.expand([3]), y=lambda mu, group: dist.Normal(index(mu, group), 1.0))


def value_of(function, data):
    """What a deterministic makes of the data."""
    model = build(x=STANDARD)
    model.deterministic(function, name="value")
    with jax.enable_x64(True):
        return np.asarray(gd.compile(model, data).init(jax.random.key(0))["value"])


def test_narrow_integers_are_widened():
    pixels = np.array([0, 200], np.uint8)
    assert value_of(lambda pixels: 2 * pixels - 1, {"pixels": pixels}).tolist() == [-1, 399]


def test_arrays_are_concrete_and_integer_scalars_are_python_ints():
    def picked(y, mask, n):
        assert type(n) is int
        return y[mask][:n] * float(np.asarray(y).max())

    data = {"y": [1.0, 2.0, 3.0, 4.0], "mask": [True, False, True, True], "n": np.int8(2)}
    assert value_of(picked, data).tolist() == [4, 12]


def test_defaults_are_data_that_can_be_overridden_and_shared():
    model = build(
        x=lambda centre=2.0: dist.Normal(centre, 0.01), w=lambda centre: dist.Normal(centre, 0.01)
    )
    for data, centre in [(None, 2), ({"centre": -1.0}, -1)]:
        draws = run(model, data, draws=500)
        assert_mean(np.dstack([draws["x"], draws["w"]]), centre)


@pytest.mark.parametrize("labels", [None, ["b", "a", "c"]], ids=["found", "given"])
def test_labels_arrive_as_codes_and_name_the_result(labels):
    model = build(y=lambda mu, county: dist.Normal(mu[county], 0.01))
    model.variable(lambda: dist.Normal(0.0, 100.0), name="mu", dims="county")
    frame = pd.DataFrame({"county": list("cabc"), "y": [3.0, 1, 2, 3], "note": list("wxyz")})
    means = (
        gd.sample(model, frame, coords={"county": labels}, seed=1)
        .posterior["mu"]
        .mean(["chain", "draw"])
    )
    assert means.sel(county=["a", "b", "c"]).round(1).values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "y",
    [
        [[4, None], [np.nan, 7]],
        np.ma.masked_equal([[4, -9], [-9, 7]], -9),
        pd.DataFrame([[4, pd.NA], [pd.NA, 7]], dtype="Int64"),
    ],
    ids=["none", "masked", "nullable"],
)
def test_missing_cells(y):
    model = gd.Model()
    model.observed(
        lambda: dist.Poisson(np.array([[1.0, 2.0], [30.0, 4.0]])), name="y", dims=["row", "column"]
    )
    model.deterministic(lambda y: y.sum(), name="total")
    posterior = gd.sample(
        model, {"y": y}, coords={"row": ["top", "foot"]}, seed=1, draws=4000
    ).posterior
    assert posterior["y_missing"].dtype.kind == "i"
    assert list(az.summary(posterior).index) == ["y_missing[top, 1]", "y_missing[foot, 0]", "total"]
    assert_mean(posterior["y_missing"], [2, 30])
    assert_mean(posterior["total"], 43)


def test_a_missing_category_can_index():
    model = build(
        y_kind=lambda: dist.Categorical(np.array([0.5, 0.5])),
        y=lambda y_kind, means: dist.Normal(means[y_kind], 1.0),
    )
    draws = run(model, {"y_kind": [0, None, 1], "y": [0.0, 1.0, 2.0], "means": [0.0, 1.0]})
    assert_mean(draws["y_kind_missing"], 1 / (1 + np.exp(-0.5)))


def scanned(mu, group):
    return lax.scan(lambda _, g: (0, mu[g]), 0, group)[1]


def masked_first(mu, group):
    return mu[group] * jnp.ones(2)[np.array([True, True])][jnp.arange(2) >= 0]


@pytest.mark.parametrize(
    "index",
    [
        lambda mu, g: mu[g],
        lambda mu, g: jnp.take(mu, g),
        lambda mu, g: mu[0] * jnp.arange(3.0)[g],
        lambda mu, g: mu[g[0]] + mu[g[1]],
        lambda mu, g: jnp.outer(mu, mu)[g, 0],
        lambda mu, g: jnp.zeros(3).at[g].add(mu[0])[:2],
        masked_first,
    ],
    ids=["index", "take", "data on data", "scalar", "matrix", "scatter", "beside concrete work"],
)
@pytest.mark.parametrize(
    ("group", "message"),
    [([0, 3], "index 3 is out of range.*0 to 2"), ([0, -1], "negative index -1")],
)
def test_bad_indices_in_the_data(index, group, message):
    with pytest.raises(gd.ModelError, match=f"observed 'y'.*{message}"):
        gd.plan(grouped(index), {"group": group, "y": [0.0, 0.0]})


@pytest.mark.slow
def test_an_index_inside_a_scan_is_checked():
    with pytest.raises(gd.ModelError, match="inside a `scan` is out of range"):
        run(grouped(scanned), {"group": [0, 3], "y": [0.0, 0.0]})
    assert_mean(run(grouped(scanned), {"group": [0, 2], "y": [2.0, 4.0]})["mu"], [1, 0, 2])


@pytest.mark.parametrize(
    ("k", "index"),
    [
        (gd.Finite(4), lambda k: k),
        (dist.Poisson(0.1), lambda k: k),
        (gd.Finite(2, 40), lambda k: k.sum() // 13),
        (gd.Positive(), lambda k: (k / 100).astype(int)),
    ],
    ids=["finite", "unbounded", "rare", "continuous"],
)
@pytest.mark.slow
def test_a_latent_index_is_checked_over_its_support(k, index):
    with pytest.raises(gd.ModelError, match=r"out of range.*whole support"):
        run(build(lambda k, table: table[index(k)], k=k), {"table": [0.0, 1.0, 2.0]})


def test_indices_that_wrap_or_clip_on_purpose_are_allowed():
    def terms(k, table):
        return table[(k + 1) % 3] + table[k - 1] + table[-1] + jnp.take(table, k + 9, mode="clip")

    odds = np.exp([1 + 3, 3 + 0, 0 + 1])
    draws = run(build(terms, k=gd.Finite(3)), {"table": [0.0, 1.0, 3.0]})
    assert_mean(draws["k"][..., None] == np.arange(3), odds / odds.sum())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"group": [0, 1], "y": [[0.0], [1.0]]}, r"shape \(2,\), but its data has \(2, 1\)"),
        ({"group": [[0], [1]], "y": [0.0, 1.0]}, r"shape \(2, 1\), but its data has \(2,\)"),
        ({"group": [0, 1], "y": [0.0, 1.0, 2.0]}, r"shape \(2,\), but its data has \(3,\)"),
        ({"group": [0, np.nan], "y": [0.0, 1.0]}, r"'group' is missing \(NaN\) at position \[1\]"),
        ({"group": ["a", "b"], "y": [0.0, 1.0]}, "'group' must hold numbers.*'a'.*`coords`"),
        ({"group": [0.0, 1.0], "y": [0.0, 1.0]}, "observed 'y'.*integer"),
        ({"group": [0, 1], "y": [[0.0], [1.0, 2.0]]}, "rectangular"),
        ({"group": [0, 1], "y": [0.0, 1.0], "mu": [0, 0, 0]}, "fix="),
        ({"group": [0, 1]}, "no 'y', which the model observes"),
        ({"y": [0.0]}, "reads 'group', which is not a variable"),
        ([1, 2], "mapping or a data frame"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(gd.ModelError, match=message):
        gd.plan(grouped(), data)


@pytest.mark.parametrize(
    ("law", "y", "message"),
    [
        (lambda x: dist.Poisson(x), [1, -2], r"holds -2 at position \[1\]"),
        (lambda x: dist.Poisson(x), [np.nan, 1.5], r"holds 1.5 at position \[1\]"),
        (lambda x: dist.Gamma(x, 1.0), [0.0], "outside its support"),
        (lambda x: dist.Bernoulli(logits=x), [-1, 1], "outside its support"),
        (lambda x: dist.Binomial(3, logits=x), 4, "outside its support"),
        (lambda x: dist.Categorical(logits=x * jnp.ones(3)), [1, 2, 3], "holds 3"),
        (lambda x: dist.Dirichlet(x * jnp.ones(2)), [0.5, 0.6], "outside its support"),
        (lambda x: dist.Normal(x, 1.0), [np.inf], "outside its support"),
        (lambda x, sd=(-1.0): dist.Normal(x, sd), 0.0, "the scale of Normal must be"),
    ],
)
def test_data_outside_the_support(law, y, message):
    with pytest.raises(gd.ModelError, match=message):
        gd.plan(build(x=dist.Exponential(1.0), y=law), {"y": y})


def test_masked_data_may_lie_outside_the_support():
    model = build(x=dist.Gamma(1.0, 1.0), y=lambda x, y: dist.Poisson(x).mask(y >= 0))
    assert_mean(run(model, {"y": [3, -1]})["x"], 2)


def test_an_unknown_label_is_named():
    with pytest.raises(gd.ModelError, match="holds 'z' at position"):
        gd.plan(grouped(), {"group": ["a", "z"], "y": [0.0, 0.0]}, coords={"group": list("abc")})


def test_an_unread_key_that_resembles_a_parameter_warns():
    with pytest.warns(UserWarning, match="does not read the data 'centr'. Did you mean 'centre'"):
        gd.plan(build(x=lambda centre=0.0: dist.Normal(centre, 1.0)), {"centr": 3.0, "other": 1})


def test_booleans_stay_boolean_beside_a_missing_cell():
    model = build(
        b=STANDARD,
        y_flag=lambda: dist.Bernoulli(0.999),
        y=lambda y_flag, b: dist.Normal(jnp.where(~y_flag, b, 0.0), 1.0),
    )
    draws = run(model, {"y_flag": [True, None, False, False], "y": [0.0, 0.0, 3.0, 3.0]})
    assert_mean(draws["b"], 2, truth_error=1e-4)


def test_a_cell_that_is_missing_and_masked_is_imputed():
    model = build(mu=STANDARD, y=lambda mu, ok: dist.Normal(mu, 1.0).mask(ok))
    assert_mean(
        run(model, {"y": [2.0, np.nan, 50.0], "ok": [True, False, False]})["y_missing"], [1]
    )


def test_fix_and_init_follow_the_labels_of_a_series():
    model = gd.Model()
    model.variable(lambda: STANDARD, name="x", dims="i")
    assert_mean(run(model, coords={"i": ["u", "v"]}, fix={"x": pd.Series({"v": 5.0})})["x"], [0, 5])
    with pytest.raises(gd.ModelError, match="label 'w'"):
        run(model, coords={"i": ["u", "v"]}, init={"x": pd.Series({"w": 5.0})})
