"""Lattices are coloured from their sides, and no term reads two sites of one colour."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gibbsdsl as gd
from gibbsdsl.analysis.block import Block
from gibbsdsl.analysis.lattices import Lattice
from gibbsdsl.analysis.structure import analyse, block_terms
from gibbsdsl.tracing.builder import trace
from tests.harness import build


@pytest.mark.parametrize(
    ("shape", "steps", "colours"),
    [
        ((64, 64), np.eye(2), 2),
        ((61, 253), np.eye(2), 4),
        ((421,), [[1], [2]], 4),
        ((16, 17), [[0, 1], [1, 0], [1, 1], [1, -1]], 6),
        ((41, 41, 41), np.eye(3), 4),
        ((10,) * 5, np.eye(5), 2),
    ],
)
def test_periodic_lattices(shape, steps, colours):
    axes, steps = tuple(range(len(shape))), np.array(steps, int).tolist()
    model = build(
        lambda s: tuple(s * jnp.roll(s, step, axes) for step in steps), s=gd.Finite([-1, 1], shape)
    )
    with jax.enable_x64(True):
        graph = trace(model)
        block = Block(tuple(graph.latents), len(shape))
        lattice = analyse(block, block_terms(graph, block)).colouring
    assert isinstance(lattice, Lattice) and lattice.count <= colours
    painted = np.full(shape, -1)
    for colour, members in enumerate(lattice.classes):
        for member in members:
            painted[np.ix_(*(c[i] for c, i in zip(lattice.combs, member, strict=True)))] = colour
    assert painted.min() == 0
    assert sum(map(len, lattice.classes)) == len(list(product(*lattice.combs)))
    for step in steps:
        assert (painted != np.roll(painted, step, axes)).all()
