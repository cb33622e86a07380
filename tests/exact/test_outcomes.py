"""The outcomes of code with dependent draws, loops and branches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import sparse, stats

from gibbsdsl.exact.outcomes import compile_outcomes
from gibbsdsl.exact.source import Enumerating
from gibbsdsl.exact.tables import Column

SOURCE = Enumerating()
MOVES = np.array([[0.9, 0.1], [0.4, 0.6]])


def law(function):
    with jax.enable_x64(True):
        run = compile_outcomes(jax.make_jaxpr(function)(0), jax.devices("cpu")[0])
        found = run([Column.of(np.array([0]))], 1)
    values = found.columns[0].expanded(found.size).reshape(found.size, -1)
    return dict(zip(map(tuple, values), sparse.csr_array(found.matrix).toarray()[0], strict=True))


def test_a_backward_scan_of_dependent_draws():
    def path(start):
        def step(state, tilt):
            state = SOURCE.choose(jnp.log(MOVES)[state] + tilt * jnp.arange(2)).astype(int)
            return state, state

        return lax.scan(step, start, jnp.array([0.0, 0.0, np.log(9)]), reverse=True)[1]

    truth = {(a, b, c): 0.5 * MOVES[c, b] * MOVES[b, a] for a, b, c in np.ndindex(2, 2, 2)}
    assert law(path) == pytest.approx(truth)


def test_paths_merge_in_a_long_loop_whose_length_is_drawn():
    def heads(start):
        tosses = 30 + 10 * SOURCE.integer(2)
        return lax.fori_loop(0, tosses, lambda _, n: n + SOURCE.chance(0.3, ()), start)

    truth = {(k,): stats.binom.pmf(k, [30, 40], 0.3).mean() for k in range(41)}
    assert law(heads) == pytest.approx(truth)


def test_draws_under_vmap_and_in_branches():
    def count(start):
        accepted = jax.vmap(SOURCE.accept)(jnp.log(jnp.array([0.5, 2.0, np.nan])))
        return lax.cond(
            accepted[0], lambda: SOURCE.integer(2) + 5, lambda: accepted.sum(dtype="i4")
        )

    assert law(count) == pytest.approx({(1,): 0.5, (5,): 0.25, (6,): 0.25})
