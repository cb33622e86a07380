"""Numbers from the stock are fresh in every sweep, and at every address."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from gibbsdsl.random.source import Source, seed_words
from gibbsdsl.random.stock import Ledger, Stocked, empty_stock


def sweeps(first, last):
    ledger, words = Ledger(), jnp.stack([seed_words(1), seed_words(2)])

    def draw(number, starts, numbers, own):
        own = Source(own)[number].words
        source = Stocked(own, ledger=ledger, numbers=numbers, starts=starts)
        deep = source[0][1][2][3][4][5][70]
        uniforms = [source[1].uniform((3,)), deep[0].uniform((3,)), source[2][number].uniform((2,))]
        normals = [deep[1].normal((5,)), *(source[3][i].normal((60,)) for i in range(5))]
        return jnp.concatenate([*uniforms, *map(jax.scipy.special.ndtr, normals)])

    def sweep(stock, number):
        stock, starts = ledger.supply(stock, words, number)
        numbers = {kind: shelf.numbers for kind, shelf in stock.items()}
        return stock, jax.vmap(draw, (None, None, 0, 0))(number, starts, numbers, words)

    with jax.enable_x64(True):
        numbers = jnp.arange(first, last, dtype=np.int32)
        jax.eval_shape(lambda *given: sweep(*given), empty_stock(2), numbers[0])
        return np.asarray(jax.lax.scan(sweep, empty_stock(2), numbers)[1])


def test_no_number_is_used_twice_and_none_depends_on_where_a_run_was_cut():
    found = sweeps(0, 200)
    assert len(np.unique(found)) == found.size
    assert stats.kstest(found.ravel(), "uniform").pvalue > 1e-5
    np.testing.assert_array_equal(sweeps(87, 200), found[87:])
