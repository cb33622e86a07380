"""What differs between a CPU and an accelerator. Either form is right on both, only slower."""

import jax
from jax import lax


def on_cpu() -> bool:
    """Whether the code that is being traced is meant for a CPU."""
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def fence[T](values: T) -> T:
    """On a CPU, `values` are written out before anything reads them.

    Otherwise XLA works them out again for each reader, or fuses them into a loop that it cannot
    vectorise. On a GPU it weighs that itself, and a fence would cost a kernel and a trip to memory.
    """
    return lax.optimization_barrier(values) if on_cpu() else values
