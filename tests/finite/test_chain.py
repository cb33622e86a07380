"""Small chains against closed forms and exact rational arithmetic."""

import io
import math
from fractions import Fraction

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gibbsdsl as gd
from tests.harness import assert_mean, reference

EDGES = ["ab", "ac", "ad", "bd", "cd", "ce", "ef", "eg", "fg", "fh"]
DEGREES = np.array([3, 2, 3, 3, 3, 3, 2, 1])
RUIN = [[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]]
Chain = gd.MarkovChain
both_forms = pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])


def close(found, truth, tolerance=1e-11):
    np.testing.assert_allclose(found, truth, rtol=tolerance, atol=0)


def exact_solve(matrix, side):
    rows = [[*row, b] for row, b in zip(matrix, side, strict=True)]
    for k in range(len(rows)):
        rows[k] = [x / rows[k][k] for x in rows[k]]
        for i in set(range(len(rows))) - {k}:
            rows[i] = [x - rows[i][k] * y for x, y in zip(rows[i], rows[k], strict=True)]
    return [row[-1] for row in rows]


def test_the_walk_on_a_small_graph():
    chain = Chain.from_graph(EDGES)
    assert chain.states == list("abcdefgh")
    close(chain.distribution(1, "b"), np.array([1, 0, 0, 1, 0, 0, 0, 0]) / 2)
    close(chain.distribution(2, "b"), np.array([1, 2, 2, 1, 0, 0, 0, 0]) / 6)
    close(chain.distribution(3, "b"), np.array([3, 1, 1, 3, 1, 0, 0, 0]) / 9)
    close(chain.stationary(), DEGREES / 20)
    close(chain.distribution(10**30, {"a": 0.5, "h": 0.5}), DEGREES / 20)
    close(chain.return_times(), 20 / DEGREES)
    assert chain.is_ergodic and chain.is_reversible and not chain.why_not_ergodic


def test_every_form_of_a_graph_gives_one_chain():
    rows = [("a", "b", 2.0), ("b", "c", 1.0), ("c", "a", 3.0), ("a", "c", 6.0)]
    matrix = np.array([[0, 2, 6], [0, 0, 1], [3, 0, 0]])
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(rows)
    frame = pd.DataFrame(matrix, list("abc"), list("abc"))[list("cab")]
    nested = {"a": {"b": 2, "c": 6}, "b": ["c"], "c": {"a": 3}}
    forms = [rows, pd.DataFrame(rows), matrix, matrix.tolist(), sparse.coo_array(matrix)]
    for form in [*forms, graph, frame, nested]:
        chain = Chain.from_graph(form, states="abc", directed=True)
        close(chain.to_dense(), matrix / matrix.sum(1, keepdims=True))
    grid = Chain.from_graph(nx.grid_2d_graph(2, 2))
    close(grid.hitting_times((0, 0)), [0, 3, 3, 4])
    assert grid.simulate(3, (0, 1), seed=0)[0] == (0, 1)


def test_the_metropolis_chain_of_a_graph():
    weights = dict(zip("abcdefgh", range(1, 9), strict=True))
    chain = Chain.metropolis(EDGES, weights)
    close(chain.to_dense()[1], [1 / 6, 1 / 2, 0, 1 / 3, 0, 0, 0, 0])
    close(chain.stationary(), np.arange(1, 9) / 36)
    assert Chain.metropolis(nx.hypercube_graph(7)).period == 2


def test_fitting_counts_within_sequences_only():
    close(Chain.fit("aababb").to_dense(), [[1 / 3, 2 / 3], [1 / 2, 1 / 2]])
    for runs in ([[1, 1, 5], [5, 1]], [1, 1, 5, None, 5, 1], np.array([1, 1, 5, np.nan, 5, 1])):
        chain = Chain.fit(runs)
        assert chain.states == [1, 5]
        close(chain.to_dense(), [[0.5, 0.5], [1, 0]])
    smoothed = Chain.fit(["sun", "sun", "rain"], ["sun", "rain"], pseudocount=2)
    close(smoothed.to_dense(), np.full((2, 2), 0.5))


@both_forms
def test_columns_need_saying(form):
    matrix = form([[0.9, 0.3], [0.1, 0.7]])
    with pytest.raises(gd.ModelError, match="columns=True"):
        Chain(matrix)
    close(Chain(matrix, columns=True).stationary(), [0.75, 0.25])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Chain([[0.5, 0.4], [0.2, 0.8]]), "sums to 0.9"),
        (lambda: Chain([[1.5, -0.5], [0, 1]]), "-0.5"),
        (lambda: Chain([[np.nan, 1], [0, 1]]), "nan"),
        (lambda: Chain([[1, 0]]), "square"),
        (lambda: Chain([[1, 0], [1]]), "square"),
        (lambda: Chain(np.eye(2), "aa"), "repeated"),
        (lambda: Chain(np.eye(2), "abc"), "3 labels"),
        (lambda: Chain(RUIN).stationary(), "not unique"),
        (lambda: Chain(RUIN).distribution(1, 7), "not a state"),
        (lambda: Chain(RUIN).distribution(-1, 0), "whole number"),
        (lambda: Chain(RUIN).distribution(1, [1, 1, 0, 0]), "sum to 1"),
        (lambda: Chain([[0, 1], [1, 0]]).mixing_time(), "lazy"),
        (lambda: Chain.from_graph([("a", "b", -1)]), "negative"),
        (lambda: Chain.from_graph(3), "A graph is"),
        (lambda: Chain.metropolis(EDGES, {"a": 1}), "nothing for 'b'"),
        (lambda: Chain.metropolis(EDGES, np.arange(8)), "positive"),
        (lambda: Chain.metropolis(EDGES, directed=True), "no way back"),
        (lambda: Chain.fit("a"), "no transition"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(gd.ModelError, match=words):
        call()


@both_forms
def test_absorption(form):
    chain = Chain(form(RUIN))
    assert chain.communicating_classes == [[0], [1, 2], [3]]
    assert chain.recurrent_classes == [[0], [3]]
    assert (chain.absorbing_states, chain.transient_states) == ([0, 3], [1, 2])
    assert "absorbing" in chain.why_not_ergodic and "transient" in chain.why_not_ergodic
    close(chain.stationary_distributions(), np.eye(4)[[0, 3]])
    close(chain.absorption_probabilities(), np.array([[3, 0], [2, 1], [1, 2], [0, 3]]) / 3)
    close(chain.hitting_probabilities(2), [0, 0.5, 1, 0])
    close(chain.absorption_times(), [0, 2, 2, 0])
    close(chain.hitting_times(0), [0, np.inf, np.inf, np.inf])
    close(chain.return_times(), [1, np.inf, np.inf, 1])


def test_periods_and_their_repairs():
    chain = Chain.from_graph(["ab", "ba", "cd", "de", "ec"], directed=True)
    assert chain.period == 6 and chain.spectral_gap() == 0 and not chain.is_reversible
    assert "cyclic" in chain.why_not_ergodic and "disconnected" in chain.why_not_ergodic
    assert chain.lazy().period == 1 and chain.teleport().is_ergodic
    assert Chain.from_graph(["ab", "bc"], directed=True).teleport(1, to="a").period == 3


@both_forms
def test_a_nearly_reducible_pair(form):
    chain = Chain(form([[1 - 1e-17, 1e-17], [2e-17, 1 - 2e-17]]))
    close(chain.stationary(), [2 / 3, 1 / 3])
    close(chain.hitting_times(), [[0, 1e17], [5e16, 0]])
    close(chain.spectral_gap(), 3e-17)
    close(chain.mixing_time(0.01), math.log(200 / 3) / 3e-17, 1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_rates_of_every_size_against_rational_arithmetic(seed):
    size = 9
    rates = 10.0 ** -np.random.default_rng(seed).uniform(1, 60, (size, size)) * (1 - np.eye(size))
    chain = Chain(rates + np.diag(1 - rates.sum(1)))
    exact = -np.vectorize(Fraction)(rates)
    exact -= np.diag(exact.sum(1))
    weights = [1, *exact_solve(exact[1:, 1:].T, -exact[0, 1:])]
    close(chain.stationary(), [float(w / sum(weights)) for w in weights])
    times = [0, *map(float, exact_solve(exact[1:, 1:], [1] * (size - 1)))]
    close(chain.hitting_times(0), times)
    close(chain.hitting_times()[:, 0], times)


def test_distance_mixing_time_and_gap_follow_the_powers():
    for chain in (Chain.from_graph(EDGES), Chain.from_graph(EDGES, directed=True).teleport()):
        matrix, law = chain.to_dense(), chain.stationary()
        truth = [abs(np.linalg.matrix_power(matrix, t) - law).sum(1).max() / 2 for t in range(70)]
        np.testing.assert_allclose(chain.distance(69), truth, atol=1e-13)
        for epsilon in (0.99, 0.25, 0.01):
            assert chain.mixing_time(epsilon) == np.argmax(np.array(truth) <= epsilon)
        close(chain.spectral_gap(), 1 - np.sort(abs(np.linalg.eigvals(matrix)))[-2], 1e-7)


def test_teleporting_is_the_same_chain_sparse_or_dense():
    chain = Chain.from_graph(EDGES, directed=True).teleport(0.7, to={"a": 1, "e": 3}).lazy(0.1)
    full = Chain(chain.to_dense(), chain.states)
    close(chain.stationary(), full.stationary())
    close(chain.hitting_times(["g", "d"]), full.hitting_times(["g", "d"]))
    assert chain.is_reversible == full.is_reversible
    assert Chain.from_graph(nx.cycle_graph(5)).teleport().is_reversible


def test_pagerank_of_political_blogs():
    edges, nodes = (
        pd.read_csv(io.StringIO(reference(f"graphs/polblogs/{name}.csv")))
        for name in ("edges", "nodes")
    )
    chain = Chain.from_graph(edges, states=nodes["node"], directed=True)
    assert max(map(len, chain.communicating_classes)) == 793
    close(chain.teleport(0.85).stationary(), nodes["pagerank"], 1e-10)


def test_walks_follow_the_matrix():
    for chain in (Chain.from_graph(EDGES), Chain.from_graph(EDGES, directed=True).teleport()):
        paths = chain.simulate(3, "b", walks=20_000, seed=1)
        assert paths.shape == (20_000, 4) and (paths[:, 0] == "b").all()
        assert_mean(paths[None, :, 3, None] == np.array(chain.states), chain.distribution(3, "b"))
        assert (paths == chain.simulate(3, "b", walks=20_000, seed=1)).all()
    ring = Chain(np.roll(np.eye(7), 1, 1))
    assert (ring.simulate(300_000, 0) == np.arange(300_001) % 7).all()


def test_views():
    matplotlib.use("agg")
    chain = Chain(RUIN, ["<b>", "$", "c", "d"]).teleport()
    assert "<b>" not in chain._repr_html_() and "&lt;b&gt;" in chain._repr_html_()
    assert "$\n↻0.038" in [text.get_text() for text in chain.plot().texts]
    assert chain.plot_convergence().lines[0].get_ydata()[-1] <= 0.01
    matplotlib.pyplot.close("all")


def test_tables_are_matched_by_label():
    counts = pd.crosstab(pd.Series(list("aaab")), pd.Series(list("bccc")))
    chain = Chain.from_graph(counts)
    assert chain.states == ["a", "b", "c"]
    close(chain.to_dense(), [[0, 1 / 3, 2 / 3], [0, 0, 1], [0, 0, 1]])
    with pytest.raises(gd.ModelError, match="'c' sums to 0"):
        Chain(counts.div(counts.sum(axis=1), axis=0))
    saved = pd.read_csv(io.StringIO(",2,1\n1,0.1,0.9\n2,0.7,0.3"), index_col=0)
    close(Chain(saved).stationary(), [0.75, 0.25])
    close(Chain.fit(pd.DataFrame({"weather": list("abba")})).to_dense(), [[0, 1], [0.5, 0.5]])


def test_a_mask_picks_states_by_position():
    chain = Chain(np.roll(np.eye(3), 1, 1), states=[1, 0, 2])
    close(chain.hitting_times(np.array(chain.states) == 2), [2, 1, 0])


def test_a_two_way_edge_counts_once_without_directions():
    chain = Chain.from_graph(nx.DiGraph([(0, 1), (1, 0), (0, 2)]), directed=False)
    close(chain.to_dense()[0], [0, 0.5, 0.5])


@pytest.mark.parametrize("method", ["lazy", "teleport", "mixing_time"])
@pytest.mark.parametrize("value", ["a", None, 1.5, np.nan, [0.1, 0.2]])
def test_a_bad_share_is_named(method, value):
    with pytest.raises(gd.ModelError, match="between 0 and 1"):
        getattr(Chain([[0.5, 0.5], [1, 0]]), method)(value)
