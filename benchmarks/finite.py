"""`gd.MarkovChain` beside QuantEcon and PyDTMC: `python -m benchmarks.finite [case ...]`.

Each time covers making the chain and answering, after a first call that compiles. A peer that is
not installed is left out. `million` runs gibbsdsl alone.
"""

import importlib.util
import sys
import time

import numpy as np
from scipy import sparse

import gibbsdsl as gd


def random_matrix(size, per_row=None):
    random = np.random.default_rng(0)
    if per_row is None:
        weights = random.random((size, size))
        return weights / weights.sum(1, keepdims=True)
    targets = random.integers(size, size=(size, per_row))
    targets[:, 0] = np.roll(np.arange(size), 1)
    weights = random.dirichlet(np.ones(per_row), size)
    return sparse.csr_matrix((weights.ravel(), (np.arange(size).repeat(per_row), targets.ravel())))


def peers(**functions):
    return {name: f for name, f in functions.items() if importlib.util.find_spec(name)}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def show(label, times):
    ours, *others = times.values()
    ratio = f"; {min(others) / ours:.1f}x the faster peer" if others else ""
    print(f"{label}: {', '.join(f'{n} {t:.3f} s' for n, t in times.items())}{ratio}", flush=True)


def chain(library, matrix):
    if library == "pydtmc" and sparse.issparse(matrix):
        matrix = matrix.toarray()
    return importlib.import_module(library).MarkovChain(matrix)


def stationary(per_row):
    solvers = peers(
        gibbsdsl=lambda matrix: chain("gibbsdsl", matrix).stationary(),
        quantecon=lambda matrix: chain("quantecon", matrix).stationary_distributions,
        pydtmc=lambda matrix: chain("pydtmc", matrix).pi,
    )
    for solve in solvers.values():
        solve(random_matrix(50, per_row))
    for size in (500, 5000):
        matrix = random_matrix(size, per_row)
        label = f"stationary, {size} states, {per_row or 'all'} a row"
        show(label, {name: seconds(solve, matrix) for name, solve in solvers.items()})


def walks(count=10_000, steps=1000):
    walkers = peers(
        gibbsdsl=lambda matrix, n: chain("gibbsdsl", matrix).simulate(steps, walks=n),
        quantecon=lambda matrix, n: chain("quantecon", matrix).simulate(steps + 1, num_reps=n),
    )
    for size, per_row in ((8, None), (1000, None), (100_000, 10)):
        matrix = random_matrix(size, per_row)
        for walk in walkers.values():
            walk(matrix, 1024)
        times = {name: seconds(walk, matrix, count) for name, walk in walkers.items()}
        if size == 8 and importlib.util.find_spec("pydtmc"):
            # It makes one walk a call, so one is timed.
            times["pydtmc"] = count * seconds(chain("pydtmc", matrix).simulate, steps)
        show(f"{count} walks of {steps} steps, {size} states, {per_row or 'all'} a row", times)


def million():
    def solve(weights, damping=1):
        own = gd.MarkovChain.from_graph(weights).teleport(damping)
        return own.is_ergodic, own.stationary()

    line = sparse.eye_array(1000, k=1) + sparse.eye_array(1000, k=-1)
    path = sparse.eye_array(10**6, k=1) + sparse.eye_array(10**6, k=-1)
    grid = sparse.csr_array(sparse.kronsum(line, line))
    directed = grid.copy()
    directed.data = np.random.default_rng(0).uniform(1, 2, grid.nnz)
    for label, arguments in {
        "path": (path,),
        "grid": (grid,),
        "grid with random directed weights": (directed,),
        "random digraph": (random_matrix(10**6, 5),),
        "PageRank": (random_matrix(10**6, 5), 0.85),
    }.items():
        show(f"a million states, {label}", {"gibbsdsl": seconds(solve, *arguments)})


CASES = {
    "dense": lambda: stationary(None),
    "sparse": lambda: stationary(10),
    "walks": walks,
    "million": million,
}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
