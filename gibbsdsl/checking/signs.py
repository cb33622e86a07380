"""Many tests at once that differences are as likely to be negative as positive.

For independent d, each symmetric about zero, z = sum(d) / sqrt(sum(d^2)) exceeds t in size with
probability at most 2 exp(-t^2 / 2), whatever their sizes (Hoeffding). A union bound joins the
tests, so the false-alarm rate is a bound and no approximation.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np


class Tally:
    def __init__(self) -> None:
        self._sums: dict[tuple[str, Hashable], Any] = defaultdict(float)
        self._scores: list[tuple[float, str, int]] = []

    def add(self, what: str, differences: np.ndarray, *groups: Hashable) -> None:
        """Rows are independent. Each column is a test within each of `groups`."""
        columns = np.nan_to_num(differences.astype(float), posinf=0, neginf=0)
        sums = np.array([columns.sum(0), (columns**2).sum(0)])
        for group in groups:
            self._sums[what, group] += sums

    def add_flows(self, what: str, sources: np.ndarray, targets: np.ndarray) -> None:
        """Between any two numbered states, moves should go each way equally often."""
        moved = sources != targets
        sources, targets = sources[moved], targets[moved]
        ends = np.minimum(sources, targets) * 1_000_003 + np.maximum(sources, targets)
        _, pair, counts = np.unique(ends, return_inverse=True, return_counts=True)
        squares = (np.bincount(pair, np.where(sources < targets, 1, -1)) ** 2 / counts)[counts > 1]
        if squares.size:
            # Chernoff's bound on the sum of the squares, as the z that has the same bound.
            mean = max(squares.mean(), 1)
            self._scores.append((math.sqrt(squares.size * (mean - 1 - math.log(mean))), what, 1))
            self._scores.append((math.sqrt(squares.max()), what, squares.size))

    def evidence(self, false_alarm: float) -> str | None:
        """Words for the worst test, if chance does not explain it."""
        scores = list(self._scores)
        for (what, _), (net, squares) in self._sums.items():
            each = abs(net) / np.sqrt(np.maximum(squares, 1e-300))
            scores.append((float(each.max(initial=0)), what, each.size))
        score, what, _ = max(scores, default=(0.0, "", 0))
        limit = math.sqrt(2 * math.log(2 * max(sum(s[2] for s in scores), 1) / false_alarm))
        if score <= limit:
            return None
        return f"{what} by {score:.1f} standard errors, where chance allows {limit:.1f}"
