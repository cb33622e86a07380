"""What differs between a CPU and an accelerator. Either form is right on both, only slower."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.layout import Layout, with_layout_constraint


def _platform() -> str:
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device)


def on_cpu() -> bool:
    """Whether the code that is being traced is meant for a CPU."""
    return _platform() == "cpu"


def fence[T](values: T) -> T:
    """On a CPU, `values` are written out before anything reads them.

    Otherwise XLA works them out again for each reader, or fuses them into a loop that it cannot
    vectorise. On a GPU it weighs that itself, and a fence would cost a kernel and a trip to memory.
    """
    return lax.optimization_barrier(values) if on_cpu() else values


def full_precision() -> str:
    """For a matrix product. A CPU's default keeps every digit, and "highest" is far slower."""
    return "default" if on_cpu() else "highest"


def chains_last(function: Callable[..., Array]) -> Callable[..., Array]:
    """A gather or scatter `function(rows, *arrays)` that, on a GPU, batches along a last axis.

    `vmap` would put the chains first, where neighbouring threads touch distant memory.
    """
    turned = custom_vmap(function)

    @turned.def_vmap
    def batched(size: int, mapped: list[Any], rows: Any, *arrays: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(mapped[0])) or not all(mapped[1:]):
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(mapped))
            return jax.vmap(function, axes)(rows, *arrays), True
        moved = [jnp.moveaxis(array, 0, -1) for array in arrays]
        pinned = with_layout_constraint(moved[0], Layout(tuple(range(moved[0].ndim))))
        return jnp.moveaxis(turned(rows, pinned, *moved[1:]), -1, 0), True

    return lambda *arguments: (function if on_cpu() else turned)(*arguments)
