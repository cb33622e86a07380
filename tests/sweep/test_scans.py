import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from tests.harness import assert_mean, assert_moments, build, run

pytestmark = pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")


def independent(*names):
    return build(**dict.fromkeys(names, dist.Normal(0.0, 1.0)))


def moved(draws, names):
    """For each chain, step and variable, whether it changed."""
    return np.diff(np.dstack([draws[name] for name in names]), axis=1) != 0


@pytest.mark.parametrize("sites", ["colours", "single"])
@pytest.mark.parametrize(
    "scan",
    ["permuted", "random", gd.RandomScan(weights={"s": 5, "h": 1}), gd.SystematicScan(steps=4)],
    ids=str,
)
def test_every_scan_keeps_the_target(scan, sites):
    model = build(
        lambda s: 0.4 * s * jnp.roll(s, 1),
        s=gd.Finite([-1, 1], 5),
        h=lambda s: dist.Normal(s[0] * s[1], 2.0),
    )
    draws = run(model, updates=[gd.Gibbs("s", sites=sites)], scan=scan)
    t = np.tanh(0.4)
    pair = (t + t**4) / (1 + t**5)
    assert_mean(draws["s"] * np.roll(draws["s"], 1, -1), pair)
    assert_moments(draws["h"], pair, 5 - pair**2)


def test_a_lattice_keeps_its_target_under_a_random_scan():
    model = build(lambda s: 0.4 * s[1:] * s[:-1], s=gd.Finite([-1, 1], (30, 11)))
    s = run(model, scan="random", draws=1000)["s"]
    assert_mean((s[:, :, 1:] * s[:, :, :-1]).mean((2, 3)), np.tanh(0.4))


def test_a_systematic_scan_records_each_step_in_order():
    changes = moved(
        run(independent(*"abc"), scan=gd.SystematicScan(steps=1), warmup=0, draws=10), "abc"
    )
    assert (changes == np.tile(np.eye(3), (4, 1))[1:10]).all()


def test_a_permuted_scan_visits_each_once_in_a_fresh_order():
    changes = moved(
        run(independent(*"abc"), scan=gd.PermutedScan(steps=1), warmup=2, draws=3001), "abc"
    )
    passes = changes.reshape(4, -1, 3, 3)
    assert (passes.sum(2) == 1).all()
    assert_mean(passes, 1 / 3)


def test_a_random_scan_follows_its_weights_in_each_chain_apart():
    scan = gd.RandomScan(weights={"a": 0.7, "b": 0.1, "c": 0.2}, steps=1)
    changes = moved(run(independent(*"abc"), scan=scan), "abc")
    assert (changes.sum(-1) == 1).all()
    assert_mean(changes, [0.7, 0.1, 0.2])
    assert_mean(changes[:2, :, 0] & changes[2:, :, 0], 0.49)


def test_single_sites_can_be_weighted():
    model = build(x=dist.Normal(0.0, 1.0).expand([3]))
    scan = gd.RandomScan(weights={"x": [1, 2, 5]}, steps=1)
    x = run(model, updates=[gd.Slice("x", sites="single")], scan=scan)["x"]
    assert_mean(np.diff(x, axis=1) != 0, np.array([1, 2, 5]) / 8)


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        ("randm", "must be one of"),
        (gd.RandomScan(weights={"a": 0}), "must be a positive number"),
        (gd.RandomScan(weights={"aa": 1}), "not a free variable"),
        (gd.RandomScan(weights=[1]), "1 `weights`, but the plan has 2"),
    ],
)
def test_bad_scans(scan, message):
    with pytest.raises(gd.ModelError, match=message):
        run(independent(*"ab"), scan=scan)
