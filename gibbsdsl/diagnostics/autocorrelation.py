"""How many draws make one independent draw: τ = 1 + 2 Σ ρₜ, over the autocorrelations ρₜ.

The estimate is Geyer's (1992) initial monotone sequence, on halves of chains whose disagreement
counts as correlation (Vehtari et al. 2021). It is ArviZ's, for many elements at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gibbsdsl.diagnostics.elements import blocks, varying
from gibbsdsl.errors import ModelError, suggestion

_LEAST_TIMES = 50
"""An estimate needs the chains together to span this many autocorrelation times."""
_LEAST_TIMES_EACH = 10


def integrated_time(block: np.ndarray) -> np.ndarray:
    """τ for each element of an array of shape (element, chain, draw)."""
    from scipy import fft

    n = block.shape[2] // 2
    halves = np.concatenate([block[..., :n], block[..., -n:]], 1)
    with np.errstate(all="ignore"):
        halves -= halves[:, :1, :1].copy()
        halves /= np.abs(halves).max((1, 2), keepdims=True)  # Squares must not overflow.
        means, size = halves.mean(2), fft.next_fast_len(2 * n, real=True)
        spectra = fft.rfft(halves - means[..., None], size)
        covariances = fft.irfft((spectra.real**2 + spectra.imag**2).mean(1), size)[:, :n] / n
        within, total = covariances[:, :1] * n / (n - 1), covariances[:, 0] + means.var(1, ddof=1)
        rho = 1 - (within - covariances) / total[:, None]
    rho[:, 0] = 1
    pairs = np.minimum.accumulate(rho[:, : n - n % 2 : 2] + rho[:, 1::2], 1)
    kept = (pairs > 0).sum(1)
    # The even lag after the last pair lessens the bias for a chain that alternates.
    after = np.where(2 * kept < n, rho[np.arange(len(rho)), np.minimum(2 * kept, n - 1)], 0)
    times = 2 * np.maximum(pairs, 0).sum(1) - 1 + np.maximum(after, 0)
    return np.maximum(times, 1 / math.log10(max(halves[0].size, 10)))


class AutocorrelationTimes(Mapping[str, xr.DataArray]):
    """Prints as a table. `times[name]` has each element's τ in draws, and NaN for a constant."""

    def __init__(self, times: dict[str, xr.DataArray], chains: int, draws: int, thin: int) -> None:
        self._times = times
        slowest = pd.Series(
            {n: np.fmax.reduce(a.values, None, initial=np.nan) for n, a in times.items()},
            dtype=float,
        )
        longest = draws * min(chains / _LEAST_TIMES, 1 / _LEAST_TIMES_EACH)
        self.table = pd.DataFrame(
            {
                "tau": slowest,
                "sweeps": slowest * thin,
                "thin": (slowest.clip(lower=1) * thin).round().astype("Int64"),
                "ess": chains * draws / slowest,
                "reliable": slowest <= longest,
            }
        )
        """For each variable's slowest element: τ in draws and in sweeps, the `thin` that leaves
        about one draw for each τ, the effective draws, and whether the run is long enough to say.
        """

    @property
    def thinning(self) -> dict[str, int]:
        """For each variable that moves, the `thin` to pass to `gd.sample`."""
        return {str(name): int(thin) for name, thin in self.table["thin"].dropna().items()}

    @property
    def thin(self) -> int | None:
        """The `thin` that serves every variable, or nothing if none moves."""
        return max(self.thinning.values(), default=None)

    def __getitem__(self, name: str) -> xr.DataArray:
        return self._times[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._times)

    def __len__(self) -> int:
        return len(self._times)

    def _note(self) -> str:
        if self.table["reliable"].all():
            return ""
        return (
            "Where it is not reliable, the run is too short or the variable never moved, and the "
            "true time may be far longer."
        )

    def __repr__(self) -> str:
        return f"{self.table.round(1).to_string(max_rows=60)}\n{self._note()}".rstrip()

    def _repr_html_(self) -> str:
        return f"{self.table.round(1).to_html(max_rows=60)}<p>{self._note()}</p>"


def autocorrelation_time(draws: Any, names: Any = None) -> AutocorrelationTimes:
    """The integrated autocorrelation time of every variable, and the thinning that it implies.

    `draws` is a result of `gd.sample`, its posterior, a dict of arrays of shape (chain, draw,
    ...), or one such array, which gets the name "x". `names` picks some of the variables.

    >>> noise = np.random.default_rng(0).normal(size=(4, 5000))
    >>> autocorrelation_time({"slow": noise.repeat(10, axis=1)}).thinning
    {'slow': 10}
    """
    if isinstance(draws, xr.DataTree):
        draws = (draws["posterior"] if "posterior" in draws.children else draws).to_dataset()
    thin = int(getattr(draws, "attrs", {}).get("thin", 1))
    if not isinstance(draws, Mapping):
        draws = {getattr(draws, "name", None) or "x": draws}
    names = list(draws) if names is None else [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in draws:
            raise ModelError(f"There are no draws of {name!r}.{suggestion(name, draws)}")
    arrays = {name: _by_chain_and_draw(name, draws[name]) for name in names}
    sizes = {array.shape[:2] for array in arrays.values()}
    if len(sizes) != 1:
        raise ModelError(
            "An autocorrelation time needs variables with the same numbers of chains and draws, "
            f"but got {sorted(sizes) or 'none'}. A summarised variable has no draws: `keep` it."
        )
    chains, length = sizes.pop()
    return AutocorrelationTimes({n: _times(a) for n, a in arrays.items()}, chains, length, thin)


def _by_chain_and_draw(name: str, draws: Any) -> xr.DataArray:
    if isinstance(draws, xr.DataArray) and "draw" in draws.dims:
        draws = draws if "chain" in draws.dims else draws.expand_dims("chain")
        draws = draws.transpose("chain", "draw", ...)
    else:
        array = np.atleast_2d(draws)
        dims = ["chain", "draw", *(f"{name}_dim_{axis}" for axis in range(array.ndim - 2))]
        draws = xr.DataArray(array, dims=dims)
    if draws.dtype.kind not in "biuf" or draws.shape[1] < 4:
        raise ModelError(
            "An autocorrelation time needs numbers of shape (chain, draw, ...) with at least 4 "
            f"draws, but {name!r} has {draws.dtype} of shape {draws.shape}."
        )
    return draws


def _times(draws: xr.DataArray) -> xr.DataArray:
    times = np.full(draws.shape[2:], np.nan)
    for place, block in blocks(draws.variable):
        found = np.where(varying(block, draws.dtype), integrated_time(block), np.nan)
        times[place] = found.reshape(times[place].shape)
    dims = draws.dims[2:]
    return xr.DataArray(times, {dim: draws[dim] for dim in dims if dim in draws.coords}, dims)
