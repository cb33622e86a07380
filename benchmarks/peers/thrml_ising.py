"""THRML's checkerboard Gibbs sampler on the denoising Ising model."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from thrml import AbstractNode, Block, SamplingSchedule, SpinNode, sample_states
from thrml.models import IsingEBM, IsingSamplingProgram

from .devices import compile_chains, fastest_generator


def prepare(
    noisy: np.ndarray, eta: float, beta: float, chains: int, sweeps: int
) -> Callable[[], np.ndarray]:
    """Compile float32 sweeps that start at ``noisy`` and return ±1 spins as (chains, H, W).

    The log-density is ``eta * sum(noisy * s) + beta * sum(s_i * s_j)``, the second sum being over
    the 4-neighbour edges of a lattice with free boundaries.
    """
    nodes: list[AbstractNode] = [SpinNode() for _ in range(noisy.size)]
    sites = np.arange(noisy.size).reshape(noisy.shape)
    edges = [
        (nodes[i], nodes[j])
        for heads, tails in ((sites[:-1], sites[1:]), (sites[:, :-1], sites[:, 1:]))
        for i, j in zip(heads.flat, tails.flat, strict=True)
    ]
    parity = np.indices(noisy.shape).sum(axis=0) % 2
    colours = [sites[parity == colour] for colour in (0, 1)]
    blocks = [Block([nodes[i] for i in colour]) for colour in colours]
    schedule = SamplingSchedule(n_warmup=sweeps, n_samples=1, steps_per_sample=1)

    with jax.enable_x64(False):
        model = IsingEBM(
            nodes,
            edges,
            biases=jnp.asarray(eta * noisy.ravel(), float),
            weights=jnp.full(len(edges), beta, float),
            beta=jnp.ones(()),
        )
        program = IsingSamplingProgram(model, [*blocks], clamped_blocks=[])
        start = [jnp.asarray(noisy.ravel()[colour] > 0) for colour in colours]

        def chain(key: jax.Array) -> jax.Array:
            (up,) = sample_states(key, program, schedule, start, [], [Block(nodes)])
            return 2 * up.reshape(noisy.shape).astype(jnp.int8) - 1

        # Batched chains share each read of THRML's neighbour and weight tables.
        return compile_chains(jax.vmap(chain), chains, fastest_generator())
