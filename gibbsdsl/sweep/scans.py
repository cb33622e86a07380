"""Scans: the order in which colours are visited, and how many visits make one sweep."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gibbsdsl.errors import ModelError, suggestion
from gibbsdsl.planning.plan import Plan


@dataclass(frozen=True, kw_only=True)
class Scan:
    steps: int | None = None
    """How many colours one sweep visits. By default, as many as the plan has."""

    @property
    def weighted(self) -> Iterable[str]:
        """The variables that it gives weights to."""
        weights = getattr(self, "weights", None)
        return weights if isinstance(weights, Mapping) else ()

    def __post_init__(self) -> None:
        if self.steps is not None and not (
            isinstance(self.steps, int | np.integer) and 0 < self.steps < 2**31
        ):
            raise ModelError(
                f"A scan's `steps` must be a positive integer, but got {self.steps!r}."
            )


@dataclass(frozen=True)
class SystematicScan(Scan):
    """Every colour of every update, in the plan's order. `steps=1` records each state between."""


@dataclass(frozen=True)
class PermutedScan(Scan):
    """Every colour of every update once, in an order drawn afresh for each pass."""


@dataclass(frozen=True)
class RandomScan(Scan):
    """Each step picks an update, and then one of its colours. Chains pick independently.

    `weights` gives the updates' odds, by variable name (1 for any left out) or as a list in the
    plan's order. For an update of single sites, a weight may be an array with one for each site.
    By default every colour is equally likely.
    """

    weights: Mapping[str, Any] | Sequence[Any] | None = None

    def weights_by_step(self, plan: Plan) -> list[np.ndarray]:
        """For each step of the plan, one weight for each of its colours."""
        given = [step.colours for step in plan.steps] if self.weights is None else self.weights
        if isinstance(given, Mapping):
            for name in given:
                if name not in plan:
                    raise ModelError(
                        f"The scan's `weights` name {name!r}, which is not a free "
                        f"variable.{suggestion(name, plan)}"
                    )
            by_latent = {plan.graph.by_name[name]: weight for name, weight in given.items()}
            given = [next((by_latent[x] for x in s.moved if x in by_latent), 1) for s in plan.steps]
        if len(given) != len(plan.steps):
            raise ModelError(
                f"The scan has {len(given)} `weights`, but the plan has {len(plan.steps)} "
                "updates. Give them by name."
            )
        found = []
        for step, weight in zip(plan.steps, given, strict=True):
            weights = np.asarray(weight, float)
            by_site = weights.size == step.sites == step.colours
            if not ((weights > 0) & np.isfinite(weights)).all() or (weights.ndim and not by_site):
                raise ModelError(
                    f"The scan's weight for {', '.join(step.variables)} must be a positive "
                    'number, or one for each site of an update with sites="single", but got '
                    f"{weight!r}."
                )
            found.append(
                weights.ravel() if weights.ndim else np.full(step.colours, weights / step.colours)
            )
        return found


def as_scan(scan: str | Scan) -> Scan:
    named = {"systematic": SystematicScan(), "permuted": PermutedScan(), "random": RandomScan()}
    found = named.get(scan) if isinstance(scan, str) else scan
    if not isinstance(found, Scan):
        raise ModelError(
            f"`scan` must be one of {list(named)} or a scan such as gd.RandomScan(), but got "
            f"{scan!r}."
        )
    return found
