"""Philox 2x32-10 (Salmon, Moraes, Dror and Shaw 2011): random bits as a function of an address."""

import jax
import numpy as np
from jax import Array

_MULTIPLIER = 0xD256D193
_KEY_STEP = 0x9E3779B9


@jax.jit
def philox(key: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Two random words for the counter (`first`, `second`). Everything is `uint32`."""
    # One 64-bit product gives both halves, and XLA vectorises it twice as well as `mulhi`.
    with jax.enable_x64(True):
        key, first, second = (word.astype(np.uint64) for word in (key, first, second))
        for turn in range(10):
            product = (first & np.uint64(0xFFFFFFFF)) * np.uint64(_MULTIPLIER)
            round_key = key + np.uint64(turn * _KEY_STEP % 2**32)
            first, second = (product >> np.uint64(32)) ^ round_key ^ second, product
        return first.astype(np.uint32), second.astype(np.uint32)
