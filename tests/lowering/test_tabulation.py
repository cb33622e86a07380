"""A table by class of site must hold exactly each site's own conditional."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gibbsdsl as gd
from gibbsdsl.random.choices import probabilities
from gibbsdsl.sweep.kernel import Kernel
from tests.harness import build

RNG = np.random.default_rng(0)
FEW, MANY = RNG.choice([-0.5, 0.25, 2.0], (401, 402)), RNG.normal(size=(401, 402))


@pytest.mark.parametrize(
    ("terms", "tabulated"),
    [
        (lambda s, beta: (FEW * s, beta * s[1:] * s[:-1], 0.3 * s[:, 1:] * s[:, :-1]), True),
        (lambda s, beta: jnp.where(s == jnp.roll(s, 1, 1), -jnp.inf, beta * s), True),
        (lambda s, beta: (MANY * s, beta * s[1:] * s[:-1]), False),
    ],
)
def test_tables_match_the_sites(terms, tabulated):
    with jax.enable_x64(True):
        kernel = Kernel(
            gd.plan(build(terms, s=gd.Finite([-1, 0, 1], FEW.shape), beta=gd.Real())),
            gd.SystematicScan(),
        )
        state = kernel.initial(
            {"s": jnp.array(RNG.integers(3, size=FEW.shape), np.int8), "beta": jnp.array(0.7)}
        )
        program, values = kernel.programs[0], [(np.array(code, np.int8),) for code in range(3)]
        for stage in range(len(program.locals)):
            conditional = program.conditional(
                *program.begin(state.stored, [], jnp.zeros(0)), stage, 0
            )
            classes = conditional.classes(values)
            assert (classes is not None) == tabulated
            if classes:
                logits = jnp.stack(list(map(conditional.log_density_at, values)))
                found = jnp.stack(classes.chances)[:, classes.of_sites]
                np.testing.assert_allclose(found, probabilities(logits), atol=1e-12)
