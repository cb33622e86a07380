"""The example models, against closed forms and the reference data."""

import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ellipk

import gibbsdsl as gd
from models import banana, bivariate, change_point, colouring, denoise, graph_walk, pumps
from tests.harness import assert_mean, assert_moments, build, reference, run


def assert_exact(draws, exact, names):
    found = np.dstack([draws[name] for name in names])
    means, sds = (np.array([entry[key] for entry in exact]) for key in ("mean", "sd"))
    assert_moments(found, means, sds**2, truth_error=1e-5 * means)


@pytest.mark.parametrize(
    "updates", [[], [gd.Slice("rate"), gd.Metropolis("alpha", "beta")]], ids=["default", "generic"]
)
@pytest.mark.slow
def test_pumps(updates):
    given, exact = reference("bugs/pumps/data.json"), reference("bugs/pumps/exact.json")
    draws = run(
        pumps.model, {"hours": given["t"], "failures": given["x"]}, updates=updates, draws=20_000
    )
    assert_exact(draws, exact.values(), ["alpha", "beta", "rate"])


@pytest.mark.slow
def test_coal():
    exact, of_k = reference("bugs/coal/exact.json"), reference("bugs/coal/exact_k.json")
    draws = run(change_point.model, {"counts": reference("bugs/coal/data.json")["y"]})
    order = ["k", "lambda[1]", "lambda[2]", "b[1]", "b[2]"]
    assert_exact(draws, [exact[name] for name in order], ["change", "rate", "prior_rate"])
    values, odds = of_k.values()
    assert_mean(draws["change"][..., None] == np.array(values), odds)


@pytest.mark.parametrize("colours", [4, 5])
@pytest.mark.slow
def test_myciel3(colours):
    lines = reference("colouring/myciel3.col").splitlines()
    edges = np.array([line.split()[1:] for line in lines if line.startswith("e")], int) - 1
    truth = reference("colouring/reference.json")["myciel3"]["same_colour_probability"][
        str(colours)
    ]
    c = run(colouring.model, {"edges": edges, "vertices": 11, "colours": colours}, draws=10_000)[
        "colour"
    ]
    assert_mean(c[..., :, None] == c[..., None, :], truth)


def segmentation_factors():
    factors = reference("networks/Segmentation_12/factors.json")["factors"]
    return [(f["scope"], np.log(f["values"]).reshape([2] * len(f["scope"]))) for f in factors]


def segmentation_marginals():
    return np.array(reference("networks/Segmentation_12/marginals.json")["cases"][0]["marginals"])[
        :, 1
    ]


@pytest.mark.slow
def test_segmentation():
    def terms(x):
        for arity in (1, 2):
            scopes, tables = zip(
                *(f for f in segmentation_factors() if len(f[0]) == arity), strict=True
            )
            yield jnp.array(tables)[np.arange(len(tables)), *x[np.array(scopes)].T]

    truth = segmentation_marginals()
    assert_mean(run(build(lambda x: tuple(terms(x)), x=gd.Finite(2, 229)), thin=5)["x"], truth)


def onsager_energy(coupling):
    """The mean of s_i s_j over the edges of the infinite square lattice."""
    modulus = 2 * np.sinh(2 * coupling) / np.cosh(2 * coupling) ** 2
    elliptic = 2 / np.pi * (2 * np.tanh(2 * coupling) ** 2 - 1) * ellipk(modulus**2)
    return (1 + elliptic) / np.tanh(2 * coupling) / 2


@pytest.mark.parametrize(("coupling", "side"), [(0.3, 64), (0.35, 49), (0.55, 64)])
@pytest.mark.slow
def test_onsager(coupling, side):
    model = build(lambda bonds, coupling: coupling * bonds, s=gd.Finite([-1, 1], (side, side)))
    model.deterministic(
        lambda s: s * (jnp.roll(s, 1, 0) + jnp.roll(s, 1, 1)), name="bonds", record=False
    )
    model.deterministic(lambda bonds: bonds.mean() / 2, name="energy")
    # Below the critical temperature, a random start can freeze into stripes for a long time.
    init = {"s": 1} if coupling > 0.44 else None
    draws = run(model, {"coupling": coupling}, keep="energy", init=init, draws=2000)
    assert_mean(draws["energy"], onsager_energy(coupling))


def test_bivariate():
    draws = run(bivariate.model, bivariate.example_data())
    assert_moments(draws["x"], 0, 1)
    assert_mean(draws["x"] * draws["y"], 0.8)


def test_banana():
    assert_moments(run(banana.model, banana.example_data(), thin=5)["point"], 0, [4, 3])


def test_graph_walk():
    data = graph_walk.example_data()
    visits = run(graph_walk.model, data, draws=20_000)["vertex"]
    assert_mean(visits[..., None] == np.arange(8), np.array(data["weights"]) / 20)
    assert (data["adjacency"] + np.eye(8))[visits[:, :-1], visits[:, 1:]].all()


def test_change_point_is_found():
    assert (
        abs(run(change_point.model, change_point.example_data(), draws=1000)["change"].mean() - 40)
        < 5
    )


@pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
def test_denoising_removes_most_of_the_noise():
    data = denoise.example_data()
    draws = gd.sample(denoise.model, data, summarize="clean", warmup=100, draws=200, seed=1)
    restored = np.sign(draws["summary"]["clean_mean"].mean("chain"))
    assert (restored != denoise.picture()).mean() < 0.035
    assert len(denoise.figure(data["noisy"], draws).axes) == 4


QUICK = {"pumps", "chest_clinic", "hidden_markov"}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem not in QUICK))
        for path in sorted(Path(pumps.__file__).parent.glob("*.py"))
    ],
)
@pytest.mark.slow
def test_each_model_runs_by_itself(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out.strip()
