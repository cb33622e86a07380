"""Placing a directed graph in rows, so that its edges run downwards and seldom cross."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean

import numpy as np

Edge = tuple[Hashable, Hashable]
Place = tuple[float, int]
"""A position across, and a row."""
_GAP = 16.0


def _rows(nodes: Sequence[Hashable], edges: Sequence[Edge]) -> dict[Hashable, int]:
    """Each node is below all that lead to it, and a source is just above its first reader."""
    parents = {node: [a for a, b in edges if b == node] for node in nodes}
    while True:
        try:
            order = list(TopologicalSorter(parents).static_order())
            break
        except CycleError as error:
            first, second = error.args[1][:2]
            parents[second].remove(first)
    rows: dict[Hashable, int] = {}
    for node in order:
        rows[node] = max((rows[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(order):
        below = [rows[child] for child in order if node in parents[child]]
        rows[node] = min(below, default=rows[node] + 1) - 1
    return rows


def arrange(
    widths: Mapping[Hashable, float], edges: Sequence[Edge]
) -> tuple[dict[Hashable, Place], list[list[Place]]]:
    """The place of each node, and those that each edge passes through."""
    from scipy.optimize import isotonic_regression

    rows, paths = _rows(list(widths), edges), []
    for a, b in edges:
        # An edge takes up a place in each row that it crosses, so that it passes behind no node.
        bends: dict[Hashable, int] = {(a, b, row): row for row in range(rows[a] + 1, rows[b])}
        rows |= bends
        paths.append([a, *bends, b])
    neighbours: dict[Hashable, list[Hashable]] = {node: [] for node in rows}
    for a, b in (pair for path in paths for pair in pairwise(path)):
        neighbours[a].append(b)
        neighbours[b].append(a)
    layers = [[node for node in rows if rows[node] == row] for row in sorted({*rows.values()})]
    across = {node: 100.0 * position for layer in layers for position, node in enumerate(layer)}
    for turn in range(16):
        # Early turns follow the row just placed, which untangles; later ones both, which balances.
        side = 0 if turn >= 8 else 1 if turn % 2 else -1
        for layer in layers[:: -side or 1]:
            wish = {}
            for node in layer:
                near = [n for n in neighbours[node] if side * (rows[n] - rows[node]) >= 0]
                wish[node] = fmean(across[other] for other in near or [node])
            layer.sort(key=wish.__getitem__)
            room = np.array([widths.get(node, 0.0) + _GAP for node in layer])
            packed = room.cumsum() - room / 2
            nearest = isotonic_regression([wish[node] for node in layer] - packed).x + packed
            across |= dict(zip(layer, nearest.tolist(), strict=True))
    left = min((across[node] - widths.get(node, 0) / 2 for node in rows), default=0.0)
    top = min(rows.values(), default=0)
    places = {node: (across[node] - left, rows[node] - top) for node in rows}
    return {node: places[node] for node in widths}, [[places[n] for n in path] for path in paths]
