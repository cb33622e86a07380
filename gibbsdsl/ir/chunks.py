"""Lists of unequal length as one table: each is cut into chunks, so that a hub pads no other."""

from typing import NamedTuple

import numpy as np


class Chunks(NamedTuple):
    entries: np.ndarray
    """By chunk and place, which entry lies there. Padding repeats the last one."""
    used: np.ndarray
    owners: np.ndarray
    """The list of each chunk. If no list is cut, each has one chunk, even an empty list."""


def cut(counts: np.ndarray, width: int) -> Chunks:
    """Lists of these lengths, whose entries are numbered one list after another."""
    owners = np.arange(len(counts))
    if counts.max() > width:
        owners = np.repeat(owners, -(-counts // width))
    ends = np.cumsum(counts)[owners]
    firsts = ends - counts[owners] + width * (np.arange(len(owners)) - owners.searchsorted(owners))
    entries, ends = firsts[:, None] + np.arange(width), ends[:, None]
    return Chunks(np.minimum(entries, np.maximum(ends - 1, 0)), entries < ends, owners)


def best_width(counts: np.ndarray, overhead: float, widest: float = np.inf) -> int:
    """The cheapest width, where adding a chunk's sum to its list's costs `overhead` entries."""
    most = max(int(counts.max()), 1)
    costs: dict[int, float] = {most: most * len(counts)}
    for width in (2**power for power in range(1, (most - 1).bit_length())):
        costs[width] = int((-(-counts // width)).sum()) * (width + overhead)
    return min((width for width in costs if width <= widest), key=costs.__getitem__)
