"""`check` fails each slip by name, and passes its right version."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import random

import gibbsdsl as gd
from gibbsdsl.checking.signs import Tally
from gibbsdsl.updates.metropolis import RandomWalk
from tests.checking.slips import SLIPS, conditional, normal_sample, proposal
from tests.harness import build

QUICK = {"uniform_neighbour", "missing_jacobian", "stale_neighbour"}


def marked(quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in SLIPS]


@pytest.mark.parametrize("name", marked(QUICK))
def test_a_slip_is_caught(name):
    result = gd.check(SLIPS[name](True), seed=1)
    assert not result.ok and result.culprits == ["suspect"] and "'suspect'" in str(result)


@pytest.mark.parametrize("name", marked({"missing_jacobian"}))
def test_the_right_version_passes(name):
    result = gd.check(SLIPS[name](False), seed=1)
    assert result.ok and result.verdicts and not result.unverified, result


@pytest.mark.slow
@pytest.mark.parametrize("name", SLIPS)
def test_the_right_version_passes_over_many_seeds(name):
    model = SLIPS[name](False)
    # At this rate, the bound is tested where it is far more easily broken than at the default.
    assert all(gd.check(model, seed=seed, false_alarm=1e-3).ok for seed in range(2, 10))


def test_the_false_alarm_rate_is_a_bound():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(300):
        tally = Tally()
        tally.add("noise", random.standard_cauchy((200, 5)), 0)
        tally.add("signs", random.integers(-1, 2, (200, 5)), 0)
        tally.add_flows("flows", *random.integers(5, size=(2, 200)))
        alarms += tally.evidence(0.1) is not None
    assert alarms <= 30
    tally.add("drift", random.normal(0.5, 1, (200, 1)), 0)
    assert tally.evidence(1e-3).startswith("drift")


@pytest.mark.slow
def test_only_the_culprit_is_named_even_if_it_cannot_be_traced():
    model = SLIPS["scale_for_rate"](False)
    model.conditional("mu", name="misshapen")(lambda key: jnp.zeros(3))
    result = gd.check(model)
    assert result.culprits == ["misshapen"] and "shape" in result.text and "passed" in result.text
    model.logdensity(lambda absent: absent, name="broken")
    with pytest.raises(gd.ModelError, match="absent"):
        gd.check(model)


@pytest.mark.slow
def test_a_proposal_that_cannot_reach_every_state_fails():
    def two_on(k):
        return dist.Categorical(jnp.roll(jnp.array([0.5, 0, 0.5, 0]), k))

    result = gd.check(proposal(build(k=gd.Finite(4)), "k", two_on))
    assert not result.ok and "reducible" in result.text


@pytest.mark.slow
def test_what_could_not_be_verified_is_said():
    replaced = gd.check(SLIPS["scale_for_rate"](True), updates=gd.Slice("tau"))
    assert replaced.ok and "does not use it" in replaced.unverified[0]
    stuck = proposal(build(x=dist.HalfNormal()), "x", lambda key, x: -x, symmetric=True)
    assert "accepted" in gd.check(stuck).unverified[0]
    assert "Nothing to check" in gd.check(normal_sample()).text


@pytest.mark.slow
def test_a_jump_between_modes_is_judged_though_no_other_update_can_make_it():
    model = build(lambda x: jnp.logaddexp(-((x - 50) ** 2), 1 - (x + 50) ** 2), x=gd.Real())
    proposal(model, "x", lambda key, x: 0.5 * random.normal(key) - x, symmetric=True)
    result = gd.check(model, seed=1)
    assert result.ok and not result.unverified


@pytest.mark.slow
def test_missing_cells_and_blocks():
    def both(key, y):
        first, second = random.normal(key, (2,))
        a = y / 3 + (2 / 3) ** 0.5 * first
        return {"a": a, "b": (a + y) / 2 + 0.5**0.5 * second}

    model = build(a=dist.Normal(), b=lambda a: dist.Normal(a), y=lambda b: dist.Normal(b))
    model.conditional("a", "b")(both)
    for y in (3.0, np.nan):
        assert gd.check(model, {"y": y}, seed=1).ok
    conditional(model, "b", lambda a: dist.Normal(a))
    assert gd.check(model, {"y": 3.0}, seed=1).culprits == ["suspect"]


@pytest.mark.slow
@pytest.mark.parametrize("scan", ["systematic", "random"])
def test_a_whole_sweep_of_built_in_updates(scan, monkeypatch):
    model = build(tau=dist.Gamma(3.0, 2.0), x=lambda tau: dist.Normal(jnp.zeros(3), tau**-0.5))
    options = {"updates": gd.Metropolis("tau"), "scan": scan, "whole_sweep": True, "seed": 1}
    result = gd.check(model, **options)
    assert result.ok and "exact draws of the prior" in result.text
    honest = RandomWalk.step

    def drifting(self, *arguments):
        move = honest(self, *arguments)
        return move._replace(values=(move.values[0] + 0.05,))

    monkeypatch.setattr(RandomWalk, "step", drifting)
    assert gd.check(model, **options).culprits == ["sweep"]
