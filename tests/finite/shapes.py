"""Large sparse chains that are not reversible, but whose stationary laws are known.

Flows that are sums of cycles enter each state as they leave it. Dividing them by any weights gives
a chain whose stationary law is those weights.
"""

import numpy as np
from scipy import sparse

import gibbsdsl as gd


def from_cycles(maps, strengths, seed=0):
    """`maps` are permutations of the states. Gives the chain and its stationary law."""
    size = len(maps[0])
    weights = np.random.default_rng(seed).uniform(1, 2, size)
    flows = sum(
        sparse.csr_array((strength / sum(strengths) / weights, (np.arange(size), targets)))
        for targets, strength in zip(maps, strengths, strict=True)
    )
    return gd.MarkovChain(flows + sparse.diags_array(1 - 1 / weights)), weights / weights.sum()


def torus(*shape):
    cells = np.arange(np.prod(shape)).reshape(shape)
    maps = [np.roll(cells, by, axis).ravel() for axis in range(len(shape)) for by in (1, -1)]
    return from_cycles(maps, [1.1, 0.9] * len(shape))


def expander(size, parts=1, leak=0.0):
    """Random moves within each part, and a few rare moves between them."""
    random = np.random.default_rng(1)
    cells = np.arange(size).reshape(parts, -1)
    maps = [random.permuted(cells, axis=1).ravel() for _ in range(4)]
    cells[:, :5] = np.roll(cells[:, :5], 1, 0)
    return from_cycles([*maps, cells.ravel()], [1, 1, 1, 1, leak])


def periodic(size, period):
    random = np.random.default_rng(1)
    following = np.roll(np.arange(size).reshape(period, -1), -1, 0)
    moves = sum(
        sparse.csr_array(
            (np.full(size, p), (np.arange(size), random.permuted(following, axis=1).ravel()))
        )
        for p in (0.5, 0.3, 0.2)
    )
    return gd.MarkovChain(moves), np.full(size, 1 / size)


def path(size, up=0.5, absorbing=False):
    ups, downs = np.full(size - 1, up), np.full(size - 1, 1 - up)
    if absorbing:
        ups[0] = downs[-1] = 0
    moves = sparse.diags_array([ups, downs], offsets=[1, -1])
    return gd.MarkovChain(moves + sparse.diags_array(np.maximum(1 - moves.sum(axis=1), 0)))


def drifting_grid(side):
    """A walk that is pulled into one corner, so that its law spans hundreds of decades."""
    line, down = path(side, 0.3).P, sparse.eye_array(side, k=-1)
    return gd.MarkovChain.from_graph(sparse.kronsum(line, line) + 0.1 * sparse.kron(down, down))
