"""Numbers from the stock are fresh in every sweep, and at every address."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from gibbsdsl.random.source import seed_words
from gibbsdsl.random.stock import in_turn, stocked


def draw(number, source, _):
    def inner(turn, source, found):
        return found.at[turn].set(source[0].uniform((20,)))

    deep = source[0][1][2][3][4][5][70]
    uniforms = [source[1].uniform((3,)), deep[0].uniform((3,)), source[2][number].uniform((2,))]
    uniforms.append(in_turn(source[4], 30, inner, jnp.zeros((30, 20))).ravel())
    normals = [deep[1].normal((5,)), *(source[3][i].normal((60,)) for i in range(5))]
    return jnp.concatenate([*uniforms, *map(jax.scipy.special.ndtr, normals)])


def sweeps(first, last):
    def kept(carry, number):
        return (carry := body(number, carry)), carry[0]

    with jax.enable_x64(True):
        words, blank = jnp.stack([seed_words(1), seed_words(2)]), jnp.zeros((2, 913))
        body, stock = stocked(draw, words, blank, jax.vmap)
        numbers = jnp.arange(first, last, dtype=np.int32)
        return np.asarray(jax.lax.scan(kept, (blank, stock), numbers)[1])


def test_no_number_is_used_twice_and_none_depends_on_where_a_run_was_cut():
    found = sweeps(0, 200)
    assert len(np.unique(found)) == found.size
    assert stats.kstest(found.ravel(), "uniform").pvalue > 1e-5
    np.testing.assert_array_equal(sweeps(87, 200), found[87:])
