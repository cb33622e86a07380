"""The bound against true distances, and what it refuses to say."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from matplotlib.figure import Figure
from scipy import stats

import gibbsdsl as gd
from gibbsdsl.coupling.bound import bound_with_limits
from models import banana, bivariate, colouring, graph_walk, logistic_mixed, pumps, rats
from tests.harness import build

slow = pytest.mark.slow
SINGLE, COLOURS = ([gd.Gibbs("s", sites=sites)] for sites in ("single", "colours"))
COST = np.random.default_rng(0).normal(size=(4, 4))


def ring(coupling, size=6):
    return build(lambda s: coupling * s * jnp.roll(s, 1) + 0.1 * s, s=gd.Finite([-1, 1], size))


def potts(values, size):
    return build(lambda s: 1.2 * (s[1:] == s[:-1]), s=gd.Finite(values, size))


def thinned():
    model = build(n=dist.DiscreteUniform(1, 12), k=lambda n: dist.Binomial(n, 0.7))
    model.conditional("k", name="own")(lambda n: dist.Binomial(n, 0.7))
    return model


def path_colouring():
    data = {"edges": np.array([[0, 1], [1, 2], [2, 3]]), "vertices": 4, "colours": 4}
    return colouring.model, data, {"updates": [gd.Gibbs("colour", sites="single")]}


# Each is a model, its data and the sampler's options. Chains start in the first state.
FINITE = {
    "ring": lambda: (ring(0.8), None, {"updates": COLOURS}),
    "cold ring": lambda: (ring(1.4), None, {"updates": SINGLE}),
    "frustrated": lambda: (ring(-1.0, 5), None, {"updates": SINGLE}),
    "random scan": lambda: (ring(0.6), None, {"updates": SINGLE, "scan": "random"}),
    "permuted scan": lambda: (ring(0.8, 4), None, {"updates": SINGLE, "scan": "permuted"}),
    "one step": lambda: (ring(0.5), None, {"updates": SINGLE, "scan": gd.RandomScan(steps=1)}),
    "metropolis": lambda: (ring(0.6, 4), None, {"updates": [gd.Metropolis("s")]}),
    "potts": lambda: (potts(3, 5), None, {"updates": COLOURS}),
    "wide potts": lambda: (potts(6, 3), None, {"updates": SINGLE}),
    "colouring": path_colouring,
    "own conditional": lambda: (thinned(), None, {"updates": [gd.Gibbs("n"), gd.Gibbs("k")]}),
    "own proposal": lambda: (graph_walk.model, graph_walk.example_data(), {}),
    "wide walk": lambda: (build(k=dist.Binomial(60, 0.6)), None, {"updates": [gd.Metropolis("k")]}),
    "permutation": lambda: (
        build(lambda p: 2 * jnp.asarray(COST)[np.arange(4), p], p=gd.Permutation(4)),
        None,
        {"updates": [gd.Metropolis("p")]},
    ),
}


def normal_distance(start, shrink):
    """From the standard normal, of a chain that keeps these shares of its start."""
    grid = np.linspace(-9, 9, 4001)
    gap = stats.norm.pdf(grid, start * shrink, np.sqrt(1 - shrink**2)) - stats.norm.pdf(grid)
    return np.trapezoid(np.abs(gap), grid) / 2


def assert_bounds(result, distance):
    """`distance(steps)` is the truth after each of that many sweeps, from 0."""
    truth = distance(len(result.bound) - 1)
    # The limit is for one sweep at 97.5%, and here there are many.
    assert (truth <= result.bound + 2 * (result.upper - result.bound) + 1e-12).all()
    needed = int(np.argmax(distance(3 * result.sweeps) <= result.tv))
    assert needed <= result.sweeps <= 3 * needed
    assert result.interval[0] <= result.estimate <= result.interval[1] == result.sweeps


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case == "ring" else slow) for case in FINITE]
)
def test_the_bound_lies_just_above_the_exact_distance(case):
    model, data, options = FINITE[case]()
    chain = gd.exact_chain(model, data, **options)
    init = {name: chain.values[name][0] for name in chain.plan}
    result = gd.burn_in(model, data, init=init, warmup=0, seed=1, **options)
    assert_bounds(result, lambda steps: chain.distance(steps, chain.states[0]))


@slow
@pytest.mark.parametrize("scan", [gd.SystematicScan(steps=1), gd.PermutedScan(steps=2)])
def test_a_sweep_may_end_within_a_pass(scan):
    model, options = ring(0.7, 3), {"updates": SINGLE, "scan": scan}
    chain = gd.exact_chain(model, **options)
    result = gd.burn_in(model, init={"s": [-1, -1, -1]}, seed=1, **options)

    def distance(steps):
        laws = [np.eye(len(chain))[0]]
        for _ in range(steps):
            laws.append(laws[-1] @ chain.P)
        return np.abs((laws - chain.target).reshape(steps + 1, 8, -1).sum(-1)).sum(-1) / 2

    assert result.lag % 3 == 0
    assert_bounds(result, distance)


@pytest.mark.parametrize(
    ("rho", "derived"), [(0.9, True), *(pytest.param(r, False, marks=slow) for r in (0.5, 0.99))]
)
def test_a_correlated_normal_against_its_closed_form(rho, derived):
    model = build(bivariate.joint, x=gd.Real(), y=gd.Real()) if derived else bivariate.model
    updates = [gd.Gibbs("x"), gd.Gibbs("y")]
    result = gd.burn_in(model, {"rho": rho}, updates=updates, init={"x": 5.0, "y": 5.0}, seed=1)

    def distance(steps):
        # Given x, y has its right law, so the distance is that of x.
        shrink = rho ** (2 * np.arange(1.0, steps + 1)[:, None] - 1)
        return np.array([1, *normal_distance(5, shrink)])

    assert_bounds(result, distance)
    assert "x=5.0" in repr(result) and "Gibbs" in repr(result)
    assert result.plot(ax=Figure().subplots()).get_yscale() == "log"


@pytest.mark.parametrize("init", [None, {"s": [1, 1]}])
def test_no_number_while_a_pair_has_not_met(init):
    model = build(lambda s: 10.0 * s[0] * s[1], s=gd.Finite([-1, 1], 2))
    with pytest.warns(gd.ConvergenceWarning, match="had not met after 10,000 sweeps"):
        result = gd.burn_in(model, updates=SINGLE, init=init, seed=1)
    assert result.unmet > 0
    assert result.sweeps is result.interval is result.bound is result.estimates is None
    assert "No bound" in result.plot(ax=Figure().subplots()).get_title()
    with pytest.raises(gd.ModelError, match="had not met"):
        gd.unbiased(model, updates=SINGLE, init=init, seed=1)


@slow
def test_a_start_in_a_sticky_mode_is_not_taken_for_the_target():
    model = build(lambda s: 2.5 * s[0] * s[1], s=gd.Finite([-1, 1], 2))
    chain = gd.exact_chain(model, updates=SINGLE)
    result = gd.burn_in(model, updates=SINGLE, init={"s": [1, 1]}, seed=1)
    assert_bounds(result, lambda steps: chain.distance(steps, (1, 1)))


def test_a_seed_fixes_the_result_and_listed_starts_are_mixed():
    options = {"updates": COLOURS, "init": [{"s": -1}, {"s": 1}], "tv": 0.1, "seed": 3}
    first, second = (gd.burn_in(ring(0.8), **options) for _ in range(2))
    np.testing.assert_array_equal(first.meeting_times, second.meeting_times)
    assert first.pairs == 200 and "one of the 2" in first.starts


def test_the_limits_cover_a_known_bound():
    rng, lag, steps = np.random.default_rng(0), 3, np.array([4, 12, 20])
    truth = 0.75**steps / (1 - 0.75**lag)
    found = np.array(
        [
            bound_with_limits(rng.geometric(0.25, 1000), lag).take(steps, 1, mode="clip")
            for _ in range(300)
        ]
    )
    np.testing.assert_allclose(found[:, 0].mean(0), truth, rtol=0.15)
    assert (((found[:, 1] <= truth) & (truth <= found[:, 2])).mean(0) > 0.93).all()


def test_tempering_and_keyed_proposals_are_refused():
    with pytest.raises(gd.ModelError, match=r"tempering.*`updates=`"):
        gd.burn_in(ring(0.8), updates=gd.Tempering())
    model = build(x=dist.Normal(0.0, 1.0))
    model.proposal("x", name="own", symmetric=True)(lambda key, x: x + jax.random.normal(key))
    with pytest.raises(gd.ModelError, match=r"'own', which takes `key`"):
        gd.burn_in(model)


def test_chains_that_only_come_closer_still_bound_the_distance():
    model = build(x=dist.Normal(0.0, 1.0))
    model.conditional("x", name="own", joint=True)(
        lambda key, x: 0.8 * x + 0.6 * jax.random.normal(key)
    )
    result = gd.burn_in(model, tv=0.05, init={"x": 5.0}, seed=1)
    shrink = 0.8 ** np.arange(1.0, len(result.bound))[:, None]
    assert (normal_distance(5, shrink) <= result.upper[1:]).all()
    assert result.sweeps < 100


@slow
def test_long_moves_on_the_way_from_a_distant_start_do_not_hasten_a_meeting():
    options = {"updates": [gd.Gibbs("x"), gd.Gibbs("y")], "init": {"x": 1e12, "y": 1e12}}
    result = gd.burn_in(bivariate.model, {"rho": 0.97}, tv=0.1, seed=1, **options)
    assert normal_distance(1e12, np.array([[0.97 ** (2 * result.sweeps - 1)]])) <= 0.1
    assert result.sweeps < 600


@slow
@pytest.mark.parametrize("example", [pumps, rats, banana, logistic_mixed])
def test_default_plans_get_a_number(example):
    data = example.example_data() if hasattr(example, "example_data") else None
    assert gd.burn_in(example.model, data, tv=0.05, keep=(), seed=1).sweeps < 500


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tv": 0}, "between 0 and 1"),
        ({"tv": 1e-9}, "limit"),
        ({"pairs": 100}, "at least pairs=369"),
        ({"lag": 0}, "`lag`"),
        ({"init": []}, "`init`"),
        ({"init": {"t": 1}}, "not a free variable"),
        ({"keep": "t"}, "`keep`"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(gd.ModelError, match=words):
        gd.burn_in(ring(0.8), updates=COLOURS, **options)
