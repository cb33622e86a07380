"""smurff's Bayesian matrix factorisation, with one single-threaded chain on each core at a time.

It runs in the peers' environment, so a chain reports its own seconds, without Python's start.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.environments import ONE_THREAD, PEERS_PYTHON, ROOT


def seconds(data: dict[str, Any], chains: int, sweeps: int) -> float:
    """How long the slowest core takes over its share of the chains."""

    def share(seeds: np.ndarray) -> float:
        done = subprocess.run(
            [PEERS_PYTHON, "-m", __name__],
            input=pickle.dumps((data, sweeps, seeds.tolist())),
            cwd=ROOT,
            env=os.environ | ONE_THREAD,
            stdout=subprocess.PIPE,
            check=True,
        )
        return float(done.stdout.split()[-1])

    shares = np.array_split(np.arange(chains), min(chains, os.cpu_count() or 1))
    with ThreadPoolExecutor(len(shares)) as pool:
        return max(pool.map(share, shares))


def _chain(data: dict[str, Any], sweeps: int, seed: int) -> float:
    """It has no test set, and saves nothing."""
    import smurff
    from scipy import sparse

    ratings = sparse.coo_matrix((data["rating"], (data["user"], data["item"])))
    session = smurff.TrainSession(
        num_latent=data["rank"], num_threads=1, burnin=sweeps - 1, nsamples=1, seed=seed, verbose=0
    )
    session.setTrain(ratings, smurff.FixedNoise(data["noise"]))
    began = time.perf_counter()
    session.init()
    # The Python class's own `step` also works out a status for every sweep.
    while super(smurff.TrainSession, session).step():
        pass
    return time.perf_counter() - began


if __name__ == "__main__":
    given, length, own = pickle.load(sys.stdin.buffer)
    print(sum(_chain(given, length, seed) for seed in own))
