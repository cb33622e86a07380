"""Posterior means with confidence intervals, from independent unbiased estimates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from gibbsdsl.diagnostics.results import as_dataset
from gibbsdsl.engine.recording import Moments
from gibbsdsl.tracing.graph import Graph


class Estimate(NamedTuple):
    mean: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Estimates(Mapping[str, Estimate]):
    """`mean`, its standard error `se`, and the ends `low` and `high` of its interval at `level`.

    Each is a labelled dataset, and `estimates[name]` has all four as arrays. Where no two pairs
    differed, the error is unknown and is NaN.
    """

    def __init__(
        self, graph: Graph, moments: Mapping[str, Moments], pairs: int, level: float, seed: int
    ) -> None:
        self.pairs, self.level, self.seed = pairs, level, seed
        names = [name for name in graph.values if name in moments]
        self.mean, squares = (
            as_dataset(graph, {n: (n, np.asarray(moments[n][i])) for n in names}, (), {})
            for i in range(2)
        )
        se = (squares / (pairs * (pairs - 1))) ** 0.5
        self.se: xr.Dataset = se.where(se > 0)
        margin = stdtrit(pairs - 1, (1 + level) / 2) * self.se
        self.low, self.high = self.mean - margin, self.mean + margin

    def __getitem__(self, name: str) -> Estimate:
        return Estimate(*(getattr(self, part)[name].to_numpy()[()] for part in Estimate._fields))

    def __iter__(self) -> Iterator[str]:
        return map(str, self.mean)

    def __len__(self) -> int:
        return len(self.mean)

    def summary(self) -> pd.DataFrame:
        """A row for each element."""
        labels = [
            f"{name}[{', '.join(map(str, place))}]" if place else name
            for name, array in self.mean.items()
            for place in product(*(array[dim].to_numpy() for dim in array.dims))
        ]
        rows = [np.reshape(estimate, (4, -1)).T for estimate in self.values()]
        return pd.DataFrame(np.concatenate([np.zeros((0, 4)), *rows]), labels, Estimate._fields)

    def _title(self) -> str:
        return f"Unbiased means from {self.pairs:,} pairs, with {100 * self.level:g}% intervals"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._title()}</p>{self.summary().to_html(max_rows=60)}"
