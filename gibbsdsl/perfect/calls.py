"""`perfect_sample`: independent draws with no burn-in and no bias."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import Array

from gibbsdsl.api import Names
from gibbsdsl.diagnostics.results import as_tree, check_names
from gibbsdsl.engine.options import seed_or_fresh, whole_number
from gibbsdsl.engine.probing import checked_starts
from gibbsdsl.engine.programs import Program, find_device
from gibbsdsl.engine.recording import Record, Selection
from gibbsdsl.engine.runner import Run, progress_bar
from gibbsdsl.engine.starting import Starter
from gibbsdsl.errors import ModelError
from gibbsdsl.families.spaces import Finite
from gibbsdsl.finite.chain import MarkovChain
from gibbsdsl.ir.nodes import Tensor, placeholder
from gibbsdsl.model.model import Model
from gibbsdsl.perfect.factors import finite_factors, scope_at, tabulated
from gibbsdsl.perfect.past import Coupling, Past, of_chain, of_model
from gibbsdsl.planning.plan import Plan
from gibbsdsl.planning.pooling import pooled
from gibbsdsl.random.source import seed_words
from gibbsdsl.tracing.builder import trace
from gibbsdsl.tracing.graph import Graph

MOST_STATES = 4096
_MOST_SWEEPS = 2**16
_WORK = 2**31

type Arrays = dict[str, np.ndarray]


def perfect_sample(
    model: Model | MarkovChain,
    data: Any = None,
    *,
    draws: int = 1000,
    chains: int = 1,
    seed: int | None = None,
    max_sweeps: int | None = None,
    fix: Mapping[str, Any] | None = None,
    keep: Names | None = None,
    coords: Any = None,
    device: Any = None,
    progress: bool = True,
) -> xr.DataTree:
    """Exact independent draws of a finite model, or of a `MarkovChain`'s stationary law.

    Args:
        chains: Only the shape of the result: each "chain" has `draws` independent draws.
        max_sweeps: How far into the past a draw may reach: by default 65,536 sweeps, and fewer for
            a large model. If any draw needs more, `ModelError` is raised and none is returned.

    `attrs["method"]` says which coupling was used. A chain's draws are named "state".

    >>> import gibbsdsl as gd
    >>> model = gd.Model()
    >>> model.declare(spin=gd.Finite([-1, 1], shape=50))
    >>> _ = model.logdensity(lambda spin: 0.5 * spin[1:] * spin[:-1], name="bonds")
    >>> draws = perfect_sample(model, draws=100, seed=1)
    >>> draws.posterior["spin"].shape, draws.attrs["method"]
    ((1, 100, 50), 'monotone')
    """
    shape = (whole_number("chains", chains, 1), whole_number("draws", draws, 1))
    seed = seed_or_fresh(seed)
    budget = None if max_sweeps is None else whole_number("max_sweeps", max_sweeps, 1)
    device, count = find_device(device), shape[0] * shape[1]
    with jax.enable_x64(True):
        subject = (
            _Chain(model, data, fix)
            if isinstance(model, MarkovChain)
            else _Model(trace(model, data, fix, coords), keep, count, device)
        )
        coupling = subject.coupling
        budget = budget or int(np.clip(_WORK // coupling.cost, 256, _MOST_SWEEPS))
        past = Past(coupling, seed_words(seed), count, device)
        values: Arrays = {}
        statistics: Arrays = {}
        with progress_bar(progress, total=count, unit="draw", delay=3) as bar:
            for number, (states, sweeps) in enumerate(past.groups(budget)):
                own, more = subject.read(states, past.width)
                for kept, arrays in ((values, own), (statistics, more | {"sweeps": sweeps})):
                    _store(kept, arrays, number * past.width, shape)
                bar.update(len(sweeps))
    settings = {
        "seed": seed if seed < 2**63 else str(seed),
        "method": coupling.name,
        "max_sweeps": budget,
    }
    run = Run(Record(values, statistics), [(0, {}), (0, {})], shape[1])
    return as_tree(subject.graph, run, None, settings)


class _Model:
    def __init__(self, graph: Graph, keep: Names | None, count: int, device: Any) -> None:
        for latent in graph.latents:
            if not isinstance(latent.space, Finite):
                raise ModelError(
                    f"gd.perfect_sample needs elements that each take finitely many values, unlike "
                    f"those of {latent.name!r}. Clamp it with `fix`, or use gd.sample."
                )
        self.graph, self._device = pooled(graph, ()), device
        self._selection = Selection(self.graph, keep, ())
        check_names(self.graph, self._selection.kept)
        self._selection.require_memory(1, count)
        checked_starts(Plan(self.graph, []), Starter(self.graph, seed_words(0), [{}], device))
        self._factors = finite_factors(self.graph)
        self.coupling = of_model(tabulated(self._factors, device))
        self._program: Program | None = None

    def read(self, states: np.ndarray, width: int) -> tuple[Arrays, Arrays]:
        rows = states[np.arange(width) % len(states)]
        self._program = self._program or Program(jax.vmap(self._values), self._device, rows)
        values, lp = jax.tree.map(lambda a: np.asarray(a)[: len(states)], self._program(rows))
        return {name: values[name] for name in self._selection.kept}, {"lp": lp}

    def _values(self, codes: Array) -> tuple[dict[str, Array], Array]:
        graph, selection = self.graph, self._selection
        scope = scope_at(self._factors, self._factors.split(codes))
        values = {
            n: scope.tensor(graph.values[n]).astype(selection.dtype(n)) for n in selection.kept
        }
        return values, scope(graph.log_density()).reshape(())


class _Chain:
    coupling: Coupling

    def __init__(self, chain: MarkovChain, data: Any, fix: Any) -> None:
        if data is not None or fix:
            raise ModelError(
                "A MarkovChain takes neither data nor `fix`. Pass the number of draws as `draws=`."
            )
        if len(chain) > MOST_STATES:
            raise ModelError(
                f"gd.perfect_sample follows every state of a chain, at most {MOST_STATES:,}, but "
                f"this one has {len(chain):,}. Draw from its `stationary()` law instead."
            )
        if len(chain.recurrent_classes) > 1:
            raise ModelError(f"The chain's stationary law is not unique: {chain.why_not_ergodic}.")
        number = Tensor(placeholder("position", (), int), ())
        self.graph = Graph("MarkovChain", values={"state": number, "position": number})
        self.coupling = of_chain((chain if chain.is_aperiodic else chain.lazy()).stepper)
        self._labels = chain.labelled(np.arange(len(chain)))
        if self._labels.dtype == object:  # A file of draws holds only numbers and text.
            self._labels = np.array(list(map(str, self._labels)))

    def read(self, states: np.ndarray, width: int) -> tuple[Arrays, Arrays]:
        return {"state": self._labels[states], "position": states.astype(int)}, {}


def _store(kept: Arrays, arrays: Arrays, first: int, shape: tuple[int, int]) -> None:
    for name, array in arrays.items():
        if name not in kept:
            kept[name] = np.empty(shape + array.shape[1:], array.dtype)
        kept[name].reshape(shape[0] * shape[1], *array.shape[1:])[first:][: len(array)] = array
