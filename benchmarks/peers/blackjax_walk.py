"""BlackJAX's random-walk Metropolis on a standard normal."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from .devices import compile_chains, fastest_generator, on_cpu

# On a CPU a lone chain's loop beats a batch, except for wide batches in float32.
_WIDE_BATCH = 256


def prepare(
    dimension: int, chains: int, steps: int, thin: int, dtype: str
) -> Callable[[], np.ndarray]:
    """Compile walks from the origin that return (chains, steps, dimension), `thin` moves apart."""
    if dtype not in ("float32", "float64"):
        raise ValueError(f"dtype must be 'float32' or 'float64', got {dtype!r}")

    # Importing BlackJAX starts JAX's backend, which only a run should do.
    import blackjax
    from blackjax.mcmc.random_walk import RWState

    with jax.enable_x64(dtype == "float64"):
        walk = blackjax.additive_step_random_walk.normal_random_walk(
            lambda position: -0.5 * jnp.sum(position**2), 2.38 / math.sqrt(dimension)
        )

        def step(state: RWState, key: jax.Array) -> tuple[RWState, jax.Array]:
            if thin == 1:
                state, _ = walk.step(key, state)
            else:
                move = lambda i, state: walk.step(jax.random.fold_in(key, i), state)[0]  # noqa: E731
                state = jax.lax.fori_loop(0, thin, move, state)
            return state, state.position

        def chain(key: jax.Array) -> jax.Array:
            start = walk.init(jnp.zeros(dimension, dtype))
            return jax.lax.scan(step, start, jax.random.split(key, steps))[1]

        def batch(keys: jax.Array) -> jax.Array:
            start = jax.vmap(walk.init)(jnp.zeros((len(keys), dimension), dtype))
            step_keys = jax.vmap(lambda key: jax.random.split(key, steps), out_axes=1)(keys)
            return jax.lax.scan(jax.vmap(step), start, step_keys)[1]

        if not on_cpu() or (dtype == "float32" and chains >= _WIDE_BATCH):
            # Threefry beats Philox on a batch of short draws.
            return compile_chains(batch, chains, "threefry2x32", chain_axis=1)
        return compile_chains(lambda keys: jax.lax.map(chain, keys), chains, fastest_generator())
