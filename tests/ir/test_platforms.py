"""The forms that are meant for a GPU must be right too, on whatever device there is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gibbsdsl as gd
from gibbsdsl.ir import platforms
from tests.harness import assert_mean, build

CHILDREN = np.arange(1, 300)
PARENTS = (np.random.default_rng(0).random(299) ** 3 * CHILDREN).astype(int)
BONDS = {
    "tree": (300, lambda s: s[PARENTS] * s[CHILDREN]),
    "rows": ((40, 130), lambda s: s[:, 1:] * s[:, :-1]),
}


@pytest.mark.parametrize("name", BONDS)
def test_batched_spins(name, monkeypatch):
    monkeypatch.setattr(platforms, "_platform", lambda: "gpu")
    shape, bonds = BONDS[name]
    model = build(lambda s: 0.3 * bonds(s), s=gd.Finite([-1, 1], shape))
    init, step = gd.compile(model, updates=gd.Gibbs("s", sites="colours"))

    def advance(state, key):
        return (state := step(key, state)), jnp.mean(bonds(state["s"]))

    def chain(key):
        return jax.lax.scan(advance, init(key), jax.random.split(key, 500))[1][20:]

    found = jax.jit(jax.vmap(jax.vmap(chain)))(jax.random.split(jax.random.key(1), (2, 2)))
    assert_mean(found.reshape(4, -1), np.tanh(0.3))
