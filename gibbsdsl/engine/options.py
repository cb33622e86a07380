"""The options of `sample` that do not depend on the model, checked."""

from __future__ import annotations

import math
import os
import secrets
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from gibbsdsl.engine.continuation import Continuation, load
from gibbsdsl.engine.progress import MOST_SWEEPS
from gibbsdsl.errors import ModelError


@dataclass(frozen=True)
class Options:
    draws: int
    warmup: int
    chains: int
    thin: int
    seed: int | None
    init: Any
    """Starting values, unless the run continues `earlier`."""
    earlier: Continuation | None
    target_ess: float | None
    max_draws: int | None
    superchains: int
    """How many groups of chains share a start, or 0 if each has its own."""
    folder: Path | None

    @property
    def superchain_ids(self) -> np.ndarray:
        return np.arange(self.chains) // (self.chains // (self.superchains or self.chains))

    @staticmethod
    def checked(
        draws: Any,
        warmup: Any,
        chains: Any,
        thin: Any,
        seed: Any,
        init: Any,
        target_ess: Any,
        max_draws: Any,
        superchains: Any,
        store: Any,
    ) -> Options:
        draws, warmup = whole_number("draws", draws, 1), whole_number("warmup", warmup, 0)
        chains, thin = whole_number("chains", chains, 1), whole_number("thin", thin, 1)
        seed = None if seed is None else whole_number("seed", seed, 0)
        superchains = 0 if superchains is None else whole_number("superchains", superchains, 2)
        earlier = load(init) if isinstance(init, xr.DataTree) else None
        if earlier:
            if superchains not in (0, earlier.superchains):
                raise ModelError(
                    f"The chains in `init` did not start in {superchains} groups. Leave "
                    "`superchains` out to continue them."
                )
            init, chains, superchains = None, earlier.chains, earlier.superchains
            seed = earlier.seed if seed is None else seed
        if superchains and (chains % superchains or chains == superchains):
            raise ModelError(
                f"{chains} chains do not make {superchains} `superchains` of two or more chains "
                f"each. Give `chains` a multiple, such as {64 * superchains}."
            )
        if (end := (earlier.sweep if earlier else 0) + warmup + draws * thin) > MOST_SWEEPS:
            raise ModelError(
                f"A chain can make at most {MOST_SWEEPS:,} sweeps, but this run needs {end:,}. "
                "Use more chains."
            )
        return Options(
            draws,
            warmup,
            chains,
            thin,
            seed,
            init,
            earlier,
            *_target(target_ess, max_draws, draws),
            superchains,
            None if store is None else as_folder(store),
        )


def _target(ess: Any, max_draws: Any, draws: int) -> tuple[float | None, int | None]:
    if ess is None:
        if max_draws is not None:
            raise ModelError("`max_draws` is the cap for `target_ess`. Without one, give `draws`.")
        return None, None
    if isinstance(ess, bool) or not isinstance(ess, Real) or not 0 < float(ess) < math.inf:
        raise ModelError(f"`target_ess` must be a positive number such as 400, but got {ess!r}.")
    if max_draws is not None and whole_number("max_draws", max_draws, 1) < draws:
        raise ModelError(
            f"`max_draws` is {max_draws}, but the first attempt has {draws} `draws`. Lower `draws`."
        )
    return float(ess), max_draws and int(max_draws)


def seed_or_fresh(seed: Any) -> int:
    return secrets.randbits(63) if seed is None else whole_number("seed", seed, 0)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"`{name}` must be an integer of at least {least}, but got {value!r}.")
    return int(value)


def as_folder(store: Any) -> Path:
    if not isinstance(store, str | os.PathLike) or not os.fspath(store) or "://" in str(store):
        raise ModelError(f"`store` must be the path of a folder, but got {store!r}.")
    return Path(store).expanduser().resolve()
