"""What users put in `updates=` to override the plan."""

from __future__ import annotations

from typing import Literal

from gibbsdsl.errors import ModelError

Sites = Literal["colours", "single", "joint"]


class Request:
    """An update for the variables `names`.

    `sites` is "colours" (all the elements of a colour at once), "single" (one element at a time)
    or "joint" (everything as one); by default the planner picks. Several names move jointly.
    """

    def __init__(self, *names: str, sites: Sites | None = None) -> None:
        kind = f"gd.{type(self).__name__}"
        if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
            raise ModelError(
                f'{kind} needs distinct variable names, as in {kind}("a", "b"), but got {names!r}.'
            )
        if sites not in (None, "colours", "single", "joint"):
            raise ModelError(f'`sites` must be "colours", "single" or "joint", but got {sites!r}.')
        self.names, self.sites = names, sites

    def __repr__(self) -> str:
        sites = [f"sites={self.sites!r}"] if self.sites else []
        return f"gd.{type(self).__name__}({', '.join([*map(repr, self.names), *sites])})"


class Gibbs(Request):
    """An exact draw from the conditional: the model's own, or by enumerating finite values."""


class Metropolis(Request):
    """The model's own proposals for these variables, or else a random walk tuned in warm-up."""


class Slice(Request):
    """Slice sampling of continuous variables, with widths and directions tuned in warm-up."""


class NUTS(Request):
    """The No-U-Turn sampler on continuous variables, all as one block."""

    def __init__(self, *names: str, sites: Literal["joint"] | None = None) -> None:
        if sites not in (None, "joint"):
            raise ModelError(f"gd.NUTS moves all its elements at once, but got sites={sites!r}.")
        super().__init__(*names, sites=sites)


class Tempering(Request):
    """Parallel tempering of the whole model, on a ladder of `rungs` that warm-up tunes."""

    def __init__(self, *, rungs: int | None = None) -> None:
        if rungs is not None and (type(rungs) is not int or not 2 <= rungs <= 1024):
            raise ModelError(f"`rungs` must be an integer from 2 to 1,024, but got {rungs!r}.")
        self.names, self.sites, self.rungs = (), None, rungs

    def __repr__(self) -> str:
        return f"gd.Tempering({f'rungs={self.rungs}' if self.rungs else ''})"
