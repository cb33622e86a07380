"""THRML's blocked Gibbs sampler for spins on any graph."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from thrml import AbstractNode, Block, SamplingSchedule, SpinNode, sample_states
from thrml.models import IsingEBM, IsingSamplingProgram

from .devices import compile_chains, fastest_generator


def prepare(
    fields: np.ndarray,
    ends: np.ndarray,
    weights: np.ndarray,
    colours: np.ndarray,
    chains: int,
    sweeps: int,
) -> Callable[[], np.ndarray]:
    """Compile float32 sweeps that return the last ±1 spins, as (chains, sites).

    The log-density is ``sum(fields * s) + sum(weights * s[ends[0]] * s[ends[1]])``.
    """
    nodes: list[AbstractNode] = [SpinNode() for _ in fields]
    edges = [(nodes[i], nodes[j]) for i, j in ends.T.tolist()]
    members = [np.flatnonzero(colours == colour) for colour in np.unique(colours)]
    blocks = [Block([nodes[i] for i in sites]) for sites in members]
    schedule = SamplingSchedule(n_warmup=sweeps, n_samples=1, steps_per_sample=1)

    with jax.enable_x64(False):
        biases, couplings = jnp.asarray(fields, float), jnp.asarray(weights, float)
        model = IsingEBM(nodes, edges, biases, couplings, beta=jnp.ones(()))
        program = IsingSamplingProgram(model, [*blocks], clamped_blocks=[])
        start = [jnp.asarray(fields[sites] > 0) for sites in members]

        def chain(key: jax.Array) -> jax.Array:
            (up,) = sample_states(key, program, schedule, start, [], [Block(nodes)])
            return 2 * up.astype(jnp.int8) - 1

        # Batched chains share each read of THRML's neighbour and weight tables.
        return compile_chains(jax.vmap(chain), chains, fastest_generator())


def prepare_lattice(
    noisy: np.ndarray, eta: float, beta: float, chains: int, sweeps: int
) -> Callable[[], np.ndarray]:
    """The denoising model: a checkerboard with free boundaries."""
    sites = np.arange(noisy.size).reshape(noisy.shape)
    pairs = (sites[:-1], sites[1:]), (sites[:, :-1], sites[:, 1:])
    ends = np.hstack([np.reshape(pair, (2, -1)) for pair in pairs])
    parity = np.indices(noisy.shape).sum(0).ravel() % 2
    return prepare(eta * noisy.ravel(), ends, np.full(ends.shape[1], beta), parity, chains, sweeps)
