"""Philox 2x32-10 (Salmon, Moraes, Dror and Shaw 2011): random bits as a function of an address."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MULTIPLIER = 0xD256D193
_KEY_STEP = 0x9E3779B9


@jax.jit
def philox(key: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Two random words for the counter (`first`, `second`). Everything is `uint32`."""
    # One 64-bit product gives both halves, and XLA vectorises it twice as well as `mulhi`.
    wide = jax.dtypes.canonicalize_dtype(np.uint64) == np.uint64
    lane = np.uint64 if wide else np.uint32
    key, first, second = (word.astype(lane) for word in (key, first, second))
    for turn in range(10):
        if wide:
            low = (first & lane(0xFFFFFFFF)) * lane(_MULTIPLIER)
            high = low >> lane(32)
        else:
            low = first * lane(_MULTIPLIER)
            high = lax.mulhi(first, jnp.full_like(first, _MULTIPLIER))
        first, second = high ^ (key + lane(turn * _KEY_STEP % 2**32)) ^ second, low
    return first.astype(np.uint32), second.astype(np.uint32)
