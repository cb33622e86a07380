"""Reading arrays of shape (chain, draw, ...), which may be on disk, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

_BLOCK_VALUES = 2**22


def _shares(shape: tuple[int, ...], most: int) -> list[int]:
    """By what factor to cut each axis, the first ones first, to leave about `most` elements."""
    factors, excess = [], math.prod(shape) / max(most, 1)
    for n in shape:
        factors.append(min(max(math.ceil(excess), 1), n))
        excess /= factors[-1]
    return factors


def evenly(draws: Any, thin: int, most: int) -> np.ndarray:
    """Every `thin`-th draw of an even sample of elements, in about `most` values."""
    chains, length, *shape = draws.shape
    length = math.ceil(length / thin)
    steps = (slice(None, None, step) for step in _shares(tuple(shape), most // (chains * length)))
    return np.asarray(draws[:, ::thin, *steps]).reshape(chains, length, -1)


def blocks(draws: Any) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """All elements, some at a time: where they lie, and floats of shape (element, chain, draw)."""
    chains, length, *shape = draws.shape
    if not draws.size:
        return
    factors = _shares(tuple(shape), _BLOCK_VALUES // (chains * length))
    widths = [math.ceil(n / factor) for n, factor in zip(shape, factors, strict=True)]
    cuts = ([slice(i, i + w) for i in range(0, n, w)] for n, w in zip(shape, widths, strict=True))
    for place in product(*cuts):
        block = np.asarray(draws[:, :, *place]).reshape(chains, length, -1)
        yield place, np.ascontiguousarray(np.moveaxis(block, -1, 0), float)


def varying(block: np.ndarray, dtype: Any) -> np.ndarray:
    """Which elements of a block are finite and differ by more than the rounding of `dtype`."""
    high, low = block.max((1, 2)), block.min((1, 2))
    rounding = 8 * np.finfo(dtype).eps if np.dtype(dtype).kind == "f" else 0
    with np.errstate(invalid="ignore"):
        return high - low > rounding * np.maximum(high, -low)
