from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from benchmarks.survey import inputs
from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.factors import Factors
from gibbsdsl.engine.continuation import Continuation, save, state_dataset
from gibbsdsl.lowering.layout import Layout
from gibbsdsl.planning.pooling import pooled
from gibbsdsl.sweep.kernel import State
from gibbsdsl.tracing.builder import trace
from tests.harness import assert_mean, assert_moments, build, run


def ragged():
    """A stack of scalars, with vectors and simplexes of other shapes, and bounds that differ."""
    model = gd.Model()
    for i in range(34):
        shape = [(), (2,), (), (3, 1)][i % 4]
        model.declare(**{f"g{i}": dist.Gamma(2.0 + i, 2.0).expand(shape)})
        if i < 16:
            model.declare(**{f"u{i}": dist.Uniform(1.0 + i, 2.0 + 2 * i).expand(shape)})
            model.declare(**{f"p{i}": dist.Dirichlet(np.arange(2.0, 5.0) + i).expand(shape)})
    return model


def network():
    model = inputs.network(7)[0]
    model.declare(rare=gd.Finite([-3, 0, 4, 7, 9]), z=gd.Real())
    model.logdensity(lambda rare, x7: jnp.where(rare > 2 * x7, 0.1 * rare, -jnp.inf), name="hard")
    model.logdensity(lambda z, x3: -((z - x3) ** 2), name="mixed")
    return model


@pytest.mark.parametrize("make, count", [(ragged, 3), (network, None)])
def test_every_factor_and_value_is_kept(make, count):
    graph, rng = trace(make()), np.random.default_rng(0)
    other = pooled(graph, ())
    assert len(other.latents) == count or other.factors[0].terms.node.source.size > 100
    for _ in range(2):
        stored = {
            x.name: rng.integers(len(x.space.values), size=x.leaf.shape, dtype=x.leaf.dtype)
            if x.space.discrete
            else rng.normal(size=x.leaf.shape).astype(x.leaf.dtype)
            for x in other.latents
        }
        stored = jax.tree.map(jnp.asarray, stored)
        parts = {n: stored[x.name][other.slots.get(n, ...)] for n, x in other.by_name.items()}
        own = {x.name: parts[x.name].reshape(x.leaf.shape) for x in graph.latents}
        found = [
            [scope.tensor(t) for t in [*(f.terms for f in g.factors), *g.values.values()]]
            for g, scope in [(graph, graph.scope(own)), (other, other.scope(stored))]
        ]
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), *found)


def test_values_that_were_saved_apart_continue_in_their_pool():
    traced = trace(ragged())
    graph, rng = pooled(traced, ()), np.random.default_rng(0)
    values = {x.name: rng.normal(size=(2, *x.leaf.shape)) for x in traced.latents}
    scalars = [f"g{i}" for i in range(0, 34, 2)]
    saved = {f"value {name}": value for name, value in values.items() if name not in scalars}
    saved["value g0 to g32"] = np.stack([values[name] for name in scalars], 1)
    kinds = {"g": "HalfLine 1", "u": "Between", "p": "Simplex"}
    notes = {name: {"space": kinds[name[6]]} for name in saved}
    found = Continuation(state_dataset(saved, notes, {})).values(graph).arrays
    for name, value in values.items():
        own = found[graph.by_name[name].name][:, graph.slots[name]]
        np.testing.assert_allclose(own.reshape(value.shape), value, 1e-6)


def test_values_continue_when_a_plan_pools_them_otherwise():
    rng = np.random.default_rng(0)
    before, after = (pooled(trace(ragged()), named) for named in (["u3"], ["u4", "g2"]))
    stored = {x.name: rng.normal(size=(2, *x.leaf.shape)) for x in before.latents}
    layouts = {x.leaf: Layout(x.leaf) for x in before.latents}
    kernel = SimpleNamespace(graph=before, layouts=layouts, plan=SimpleNamespace(steps=[]))
    state = State({n: (a,) for n, a in stored.items()}, [], [], np.zeros(2), np.zeros((2, 0)))
    found = Continuation(save(kernel, state, 1, 0)).values(after).arrays
    for name in before.by_name:
        old, new = (
            arrays[graph.by_name[name].name][:, graph.slots.get(name, ...)].ravel()
            for arrays, graph in ((stored, before), (found, after))
        )
        np.testing.assert_allclose(new, old, 1e-6)


def test_variables_that_need_other_updates_are_not_joined():
    model = gd.Model()
    model.declare(**{f"b{i}": dist.Normal(0.0, 1.0).expand([i + 1]) for i in range(16)})
    model.declare(log_sd=dist.Normal(0.0, 1.0))
    for i in range(16):
        law = lambda b, log_sd: dist.Normal(b, jnp.exp(log_sd))  # noqa: E731
        model.observed(law, name=f"y{i}", inputs=[f"b{i}", "log_sd"])
    graph = pooled(trace(model, {f"y{i}": np.ones(i + 1) for i in range(16)}), ())
    assert [x.size for x in graph.latents] == [136, 1]


def test_a_network_with_rare_kinds_of_node_is_still_eliminated():
    model = network()
    del model["z"], model["mixed"]
    assert [step.update for step in gd.plan(model).steps] == ["Gibbs by elimination"]


def test_rows_that_need_many_colours_are_listed_in_batches():
    rng = np.random.default_rng(0)
    scopes = np.array([rng.choice(20, 3, replace=False) for _ in range(200)])
    table = rng.normal(size=(200, 5, 5, 5))
    model = build(lambda x: jnp.asarray(table)[np.arange(200), *x[scopes.T]], x=gd.Finite(5, 20))
    graph = trace(model)
    factors = Factors(Block(tuple(graph.latents), 0), [graph.factors[-1].terms.node])
    state, found = rng.integers(5, size=20), np.full(200, np.nan)
    for probe, values in zip(factors.probes, factors.known_tables, strict=True):
        combination = (state[probe.scopes] * probe.places).sum(1)
        found[probe.rows] = values[combination, np.arange(len(probe.rows))]
    np.testing.assert_allclose(found, table[np.arange(200), *state[scopes.T]], 1e-5)


@pytest.mark.slow
def test_joined_variables_have_their_laws_and_their_starts():
    draws = run(ragged(), init={"g2": 3.0, "g3": np.ones((3, 1)), "u1": [2.5, 3.0]})
    for i in range(16):
        assert_moments(draws[f"g{i}"], 1 + i / 2, (2 + i) / 4)
        assert_moments(draws[f"u{i}"], 1.5 + 1.5 * i, (1 + i) ** 2 / 12)
        assert_mean(draws[f"p{i}"], (np.arange(2, 5) + i) / (9 + 3 * i))


@pytest.mark.slow
@pytest.mark.parametrize("updates", [(), gd.Gibbs("x3"), gd.Tempering(rungs=2)])
def test_a_network_has_the_marginals_of_its_forward_draws(updates):
    model = inputs.network(6)[0]
    truth, rng = {}, np.random.default_rng(1)
    for node in model.declared():
        odds = node.function.args[0][tuple(truth[name] for name in node.inputs)]
        truth[node.name] = (rng.random((200_000, 1)) > odds.cumsum(-1)).sum(-1)
    for name, values in run(model, updates=updates, thin=5).items():
        own = truth[name]
        assert_mean(values, own.mean(), truth_error=own.std() / own.size**0.5)


@pytest.mark.slow
def test_a_chain_of_look_ups_is_sampled_perfectly():
    model, coupling = gd.Model(), np.linspace(0.1, 0.5, 39)
    model.declare(**{f"s{i}": gd.Finite([-1, 1]) for i in range(40)})
    for i, strength in enumerate(coupling):
        bond = lambda a, b, j=strength: j * a * b  # noqa: E731
        model.logdensity(bond, name=f"bond{i}", inputs=[f"s{i}", f"s{i + 1}"])
    draws = gd.perfect_sample(model, draws=2000, seed=1).posterior
    spins = np.dstack([draws[f"s{i}"] for i in range(40)])
    assert_mean(spins[..., 1:] * spins[..., :-1], np.tanh(coupling))
