"""Other libraries' runs of the benchmark workloads, each at its fastest known settings.

Each module has ``ENVIRONMENT``, to be set before JAX starts, and ``prepare``, which compiles and
returns the call to time. Seeds are fixed, so every call repeats the same work. Importing a module
starts no JAX backend.
"""

import os
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# One host device leaves cores idle, and the YNN fusions halve THRML's speed.
XLA_FLAGS = (
    f"--xla_force_host_platform_device_count={os.cpu_count() or 1}"
    " --xla_cpu_experimental_ynn_fusion_type="
)


def on_cpu() -> bool:
    """Whether JAX computes on the host."""
    return jax.default_backend() == "cpu"


def fastest_generator() -> str:
    """Philox 2x32 on a CPU, where random bits dominate a cheap step; elsewhere JAX's default."""
    return "philox2x32" if on_cpu() else "threefry2x32"


def compile_chains(
    run: Callable[[jax.Array], jax.Array], chains: int, generator: str, chain_axis: int = 0
) -> Callable[[], np.ndarray]:
    """Compile ``run`` with the chains shared equally among as many devices as possible.

    ``run`` takes one key for each of a device's chains and returns an array with those chains
    along ``chain_axis``. The returned call blocks and gives all the chains along the first axis.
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
        in_specs=PartitionSpec("chains"),
        out_specs=PartitionSpec(*[None] * chain_axis, "chains"),
        # The peers' loops start from constants, which this check rejects as carries.
        check_vma=False,
    )
    compiled = jax.jit(sharded).lower(keys).compile()
    return lambda: np.moveaxis(np.asarray(compiled(keys)), chain_axis, 0)
