"""Chains spread over one JAX device for each core. Importing this starts no JAX backend."""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def on_cpu() -> bool:
    """Whether JAX computes on the host."""
    return jax.default_backend() == "cpu"


def fastest_generator() -> str:
    """Philox 2x32 on a CPU, where random bits dominate a cheap step; elsewhere JAX's default."""
    return "philox2x32" if on_cpu() else "threefry2x32"


def compile_chains(
    run: Callable[..., jax.Array], chains: int, generator: str, chain_axis: int = 0, *examples: int
) -> Callable[..., np.ndarray]:
    """Compile ``run`` with the chains shared equally among as many devices as possible.

    ``run`` takes one key for each of a device's chains and returns an array with those chains
    along ``chain_axis``. The returned call blocks and gives all the chains along the first axis.
    Both take further arguments like ``examples``.
    """
    count = max(n for n in range(1, jax.device_count() + 1) if chains % n == 0)
    mesh = Mesh(np.array(jax.devices()[:count]), ("chains",))
    keys = jax.device_put(
        jax.random.split(jax.random.key(0, impl=generator), chains),
        NamedSharding(mesh, PartitionSpec("chains")),
    )
    sharded = jax.shard_map(
        run,
        mesh=mesh,
        in_specs=(PartitionSpec("chains"), *[PartitionSpec()] * len(examples)),
        out_specs=PartitionSpec(*[None] * chain_axis, "chains"),
        # The peers' loops start from constants, which this check rejects as carries.
        check_vma=False,
    )
    compiled = jax.jit(sharded).lower(keys, *examples).compile()
    return lambda *given: np.moveaxis(np.asarray(compiled(keys, *given)), chain_axis, 0)
