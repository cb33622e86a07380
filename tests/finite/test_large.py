"""Each route that a large chain can take, against known laws or dense elimination."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import gibbsdsl as gd
from gibbsdsl.finite import reduction, solvers
from tests.finite import shapes


def close(found, truth, tolerance=1e-9):
    np.testing.assert_allclose(found, truth, rtol=tolerance, atol=1e-280)


@pytest.mark.parametrize(
    "make",
    [
        lambda: shapes.torus(20_000),
        lambda: shapes.torus(80, 80),
        lambda: shapes.torus(6, 6, 300),
        lambda: shapes.torus(28, 28, 28),
        lambda: shapes.expander(6000),
        lambda: shapes.expander(6000, parts=3, leak=1e-17),
        lambda: shapes.periodic(6000, 3),
        lambda: shapes.periodic(30_000, 60),
    ],
)
def test_known_laws(make):
    chain, law = make()
    assert chain.is_irreducible and not chain.is_reversible
    close(chain.stationary(), law)


def two_basins(side=24):
    """No single step is rare, but crossing the ridge between the basins is."""
    chain = shapes.torus(side, side)[0]
    height = 30 * np.cos(4 * np.pi * (np.arange(side**2) // side) / side)
    moves = sparse.coo_array(chain.P)
    moves.data *= np.exp(np.minimum(height[moves.row] - height[moves.col], 0))
    return gd.MarkovChain(moves + sparse.diags_array(np.maximum(1 - moves.sum(axis=1), 0)))


@pytest.mark.parametrize("thin", [0, 300])
@pytest.mark.parametrize(
    "make",
    [
        two_basins,
        lambda: shapes.drifting_grid(24),
        lambda: shapes.expander(600, parts=2, leak=1e-15)[0],
        lambda: shapes.drifting_grid(24).teleport(0.99, to=0),
    ],
)
def test_sparse_solvers_agree_with_dense_elimination(make, thin, monkeypatch):
    def numbers():
        chain = make()
        return chain.stationary(), chain.hitting_times(len(chain) // 4)

    monkeypatch.setattr(reduction, "SMALL", 1000)
    truth = numbers()
    monkeypatch.undo()
    monkeypatch.setattr(reduction, "CORE", 0)
    monkeypatch.setattr(solvers, "_THIN", thin)
    close(numbers(), truth, 1e-8)


def test_long_paths():
    size = 20_001
    place = np.arange(size)
    ruin = shapes.path(size, absorbing=True)
    close(ruin.absorption_times(), place * (size - 1 - place), 1e-12)
    close(ruin.absorption_probabilities()[:, 1], place / (size - 1), 1e-12)
    close(shapes.path(size, 0.75).stationary(), 2 / 3 * (1 / 3) ** place[::-1])
    close(shapes.path(size).spectral_gap(), 2 * np.sin(np.pi / size / 2) ** 2)
    ring = gd.MarkovChain.from_graph(np.column_stack([place, np.roll(place, 1)]))
    close(ring.spectral_gap(), 2 * np.sin(np.pi / size / 2) ** 2)
    with pytest.raises(gd.ModelError, match="start"):
        ring.mixing_time()


def test_a_law_beyond_the_range_of_floats():
    size = 900
    moves = 0.9 * sparse.eye_array(size, k=1) + 0.001 * sparse.eye_array(size, k=-2)
    order = np.random.default_rng(0).permutation(size)
    chain = gd.MarkovChain.from_graph(moves.toarray()[np.ix_(order, order)])
    law = chain.stationary()
    close(chain.distribution(1, law), law)
    close(reduction.gth.stationary(chain.to_dense()) * law.max(), law)


@pytest.mark.slow
def test_gaps_of_large_chains_are_those_of_their_matrices():
    for chain in (shapes.expander(1100)[0].teleport(), shapes.path(1100, 0.4)):
        matrix = chain.to_dense()
        matrix = np.sqrt(matrix * matrix.T) if chain.is_reversible else matrix
        close(chain.spectral_gap(), 1 - np.sort(abs(np.linalg.eigvals(matrix)))[-2], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", ["torus(10**6)", "torus(1000, 1000)", "expander(10**6)", "expander(10**6, 4, 1e-17)"]
)
def test_a_million_states_take_under_two_gigabytes(make):
    script = (
        f"import resource; from tests.finite.shapes import *; chain, law = {make}; "
        "assert chain.is_ergodic; np.testing.assert_allclose(chain.stationary(), law, 1e-9); "
        "assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2e6"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_random_chains_agree_with_quantecon():
    quantecon = pytest.importorskip("quantecon")
    random = np.random.default_rng(0)
    for trial in range(300):
        size, parts = int(random.integers(4, 300)), int(random.integers(2, 5))
        weights, part = random.random((size, size)), np.arange(size) % parts
        if trial % 3 == 0:
            weights *= random.random((size, size)) < 1.5 / size
        elif trial % 3 == 1:
            weights *= (part[:, None] + 1) % parts == part
        else:
            weights *= np.where(part[:, None] == part, 1, 10.0 ** -random.uniform(5, 30))
        ours = gd.MarkovChain.from_graph(sparse.csr_array(weights) if trial % 2 else weights)
        theirs = quantecon.MarkovChain(ours.to_dense())
        assert ours.communicating_classes == sorted(map(list, theirs.communication_classes))
        assert ours.recurrent_classes == sorted(map(list, theirs.recurrent_classes))
        assert ours.period == theirs.period
        laws = theirs.stationary_distributions
        close(ours.stationary_distributions(), laws[np.argsort((laws > 0).argmax(1))], 1e-11)
