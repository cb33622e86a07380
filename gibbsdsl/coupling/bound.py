"""The L-lag bound on total variation (Biswas, Jacob and Vanetti 2019).

If a pair with lag L meets after M coupled sweeps, the distance from the target after t sweeps is
at most the mean of J(t) = max(0, ceil((M - t) / L)).
"""

from __future__ import annotations

import html
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from gibbsdsl.coupling.estimates import Estimates
from gibbsdsl.planning.plan import Plan
from gibbsdsl.sweep.scans import Scan

_TAIL = 0.025
_MOST_STEPS = 12


def fewest_pairs(tv: float) -> int:
    """With fewer, the upper limit would exceed `tv` even after every pair had met."""
    return math.floor(-math.log(_TAIL) / tv) + 1


def _lagged_sums(values: np.ndarray, lag: int) -> np.ndarray:
    """For each t, the sum of `values` at t, t + lag, t + 2 lag, and so on."""
    rows = np.pad(values, (0, -len(values) % lag)).reshape(-1, lag)
    return np.cumsum(rows[::-1], 0)[::-1].ravel()[: len(values)]


def bound_with_limits(times: np.ndarray, lag: int) -> np.ndarray:
    """The mean of J(t) and its 95% limits, for t from 0 to the last meeting.

    Where it matters few pairs are still apart, so the limits are those for a weighted sum of
    Poisson counts (Fay and Feuer 1997), and not a normal's.
    """
    count, steps = len(times), np.arange(times.max() + 1)
    total = _lagged_sums(count - np.cumsum(np.bincount(times)), lag)
    squares = 2 * _lagged_sums(total, lag) - total
    largest = np.maximum(-((steps - steps[-1]) // lag), 1)

    def quantile(mean: np.ndarray, variance: np.ndarray, level: float) -> np.ndarray:
        return gammaincinv(mean * (mean / variance), level) * (variance / mean)

    low = np.where(total > 0, quantile(np.fmax(total, 1), np.fmax(squares, 1), _TAIL), 0)
    high = quantile(total + largest, squares + largest**2, 1 - _TAIL)
    return np.minimum(np.stack([total, low, high]) / count, 1)


@dataclass(frozen=True, repr=False, eq=False)
class BurnIn:
    """How far a chain can be from its target after each sweep. It prints as a few sentences.

    While any pair has not met, every number that speaks of the bound is None.
    """

    tv: float
    meeting_times: np.ndarray
    """For each pair, its coupled sweeps until it met or was given up."""
    unmet: int
    lag: int
    starts: str
    plan: Plan
    scan: Scan
    seed: int
    estimates: Estimates | None
    """Unbiased estimates of posterior means, from the same pairs."""

    @property
    def pairs(self) -> int:
        return len(self.meeting_times)

    @cached_property
    def _curves(self) -> Any:
        return [None] * 3 if self.unmet else bound_with_limits(self.meeting_times, self.lag)

    @property
    def bound(self) -> np.ndarray | None:
        """The estimated bound on total variation after 0, 1, ... sweeps. It ends at zero."""
        return self._curves[0]

    @property
    def lower(self) -> np.ndarray | None:
        """The lower 95% limit of `bound`."""
        return self._curves[1]

    @property
    def upper(self) -> np.ndarray | None:
        """The upper 95% limit of `bound`."""
        return self._curves[2]

    def _reached(self, curve: np.ndarray | None) -> int | None:
        return None if curve is None else int(np.argmax(curve <= self.tv))

    @property
    def sweeps(self) -> int | None:
        """The sweeps to discard: those after which even `upper` is at most `tv`."""
        return self._reached(self.upper)

    @property
    def estimate(self) -> int | None:
        """The sweeps after which `bound` itself is at most `tv`."""
        return self._reached(self.bound)

    @property
    def interval(self) -> tuple[int, int] | None:
        """The 95% limits of `estimate`, of which the upper is `sweeps`."""
        low, high = self._reached(self.lower), self.sweeps
        return None if low is None or high is None else (low, high)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the bound and its limits on Matplotlib axes, which are returned.

        If a pair has not met, they show the share of pairs that were still apart instead.
        """
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        if self.unmet:
            times = np.sort(self.meeting_times)
            apart = np.maximum(self.pairs - np.arange(self.pairs + 1), self.unmet) / self.pairs
            ax.step([0, *times], apart, where="post")
            ax.set(ylim=(0, 1.05), xlabel="coupled sweeps", ylabel="share of pairs still apart")
            ax.set_title(f"No bound: {self.unmet} of {self.pairs} pairs have not met")
            return ax
        bound, lower, upper = self._curves
        steps = np.arange(len(bound))
        ax.plot(steps, bound, label=f"bound from {self.pairs:,} pairs")
        ax.fill_between(steps, lower, upper, alpha=0.25, linewidth=0, label="95% limits")
        ax.axhline(self.tv, color="grey", linestyle=":", label=f"tv = {self.tv:g}")
        ax.axvline(self.sweeps, color="black", linestyle="--", label=f"{self.sweeps:,} sweeps")
        ax.set(yscale="log", ylim=(0.5 / self.pairs, 1.3), xlabel="sweeps")
        ax.set_ylabel("total variation from the target")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        if (interval := self.interval) is None:
            verdict = f"No burn-in is known: {not_met(self.meeting_times, self.unmet)}"
        else:
            verdict = (
                f"Burn-in: after sweep {self.sweeps:,}, the chain is within {self.tv:g} of its "
                f"target in total variation.\nThe bound gets there at {self.estimate:,} (95% "
                f"interval {interval[0]:,} to {interval[1]:,}), by {self.pairs:,} pairs at lag "
                f"{self.lag:,}."
            )
        steps = [f"  {step!r}" for step in self.plan.steps[:_MOST_STEPS]]
        more = len(self.plan.steps) - len(steps)
        return "\n".join(
            [
                verdict,
                f"Starts: {self.starts}.",
                f"Plan, under {self.scan!r}, with any tuning frozen:",
                *steps,
                *[f"  and {more} more"] * (more > 0),
            ]
        )

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{html.escape(repr(self))}</pre>'


def not_met(times: np.ndarray, unmet: int) -> str:
    return (
        f"{unmet} of the first {len(times)} pairs had not met after {times.max():,} sweeps. The "
        "chain may be reducible, or slow to pass between modes. Move variables that are tied "
        "together in one update, or raise `max_sweeps`. If gd.sample mixes well, the coupling is "
        "what is slow: pairs meet soonest under gd.Gibbs."
    )
