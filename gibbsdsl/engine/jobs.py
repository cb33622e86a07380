"""Chains made ready to run: from new starts, from earlier draws, or from a store's checkpoint."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from gibbsdsl.engine import continuation, fingerprints
from gibbsdsl.engine.chains import Group
from gibbsdsl.engine.checkpoints import Checkpoint
from gibbsdsl.engine.continuation import Continuation
from gibbsdsl.engine.fleet import Fleet, Hardware
from gibbsdsl.engine.inits import Given, share_a_start
from gibbsdsl.engine.options import Options, seed_or_fresh
from gibbsdsl.engine.probing import checked_starts
from gibbsdsl.engine.progress import Progress, Schedule
from gibbsdsl.engine.recording import Recorder
from gibbsdsl.engine.reuse import Memo
from gibbsdsl.engine.starting import Starter
from gibbsdsl.errors import ModelError
from gibbsdsl.random.source import seed_words
from gibbsdsl.version import VERSION

_DIGESTS = ("data", "model", "plan", "scan", "`init`", "`keep`", "`summarize`")
"""The parts of a call that a message cannot usefully quote."""


class Job:
    def __init__(
        self,
        recorder: Recorder,
        given: list[Given],
        options: Options,
        hardware: Hardware,
        checkpoint: Checkpoint | None,
        memo: Memo,
    ) -> None:
        self.kernel, self.selection, self.options = recorder.kernel, recorder.selection, options
        self._given, self._memo = given, memo
        self.dispersed = not share_a_start(self._given)
        if options.seed is not None:
            self.seed = options.seed
        elif checkpoint:
            self.seed = checkpoint.call["seed"]
        else:
            self.seed = hardware.hosts.by_first(lambda: seed_or_fresh(None))
        self.fleet = Fleet(recorder, options.chains, seed_words(self.seed), hardware, memo)
        self._example = self.fleet.advance.begin.results
        if hardware.hosts.count > 1:
            self._require_one_call(hardware.hosts.exchange(self.call))
        self.progress = self._resume(checkpoint) if checkpoint else self._start(hardware.devices[0])

    def state(self, sweep: int) -> xr.Dataset:
        """The `sampler_state` of the chains, which have made `sweep` sweeps."""
        state = self.fleet.gathered("state")
        return continuation.save(self.kernel, state, self.seed, sweep, self.options.superchains)

    @cached_property
    def call(self) -> dict[str, Any]:
        """Everything that fixes the draws, in the order in which a difference is best explained."""
        options, kernel, digest = self.options, self.kernel, fingerprints.digest
        saved = options.earlier.saved.variables if options.earlier else {}
        settings = [
            {k: v for k, v in vars(step.kernel).items() if isinstance(v, int | float | str)}
            for step in kernel.plan.steps
        ]
        return {
            "version": VERSION,
            "dtype": str(jnp.result_type(float)),
            "data": fingerprints.of_data(kernel.graph),
            "model": fingerprints.of_model(self.selection.graph),
            "plan": digest([continuation.updates_in_words(kernel, self._example.state), settings]),
            "scan": digest(kernel.scan),
            "`keep`": sorted(self.selection.kept),
            "`summarize`": sorted(self.selection.summarized),
            "chains": options.chains,
            "superchains": options.superchains or None,
            "`init`": digest([self._given, {name: a.values for name, a in saved.items()}]),
            "seed": self.seed,
            "warmup": options.warmup,
            "thin": options.thin,
            "draws": options.draws,
            "target_ess": options.target_ess,
            "max_draws": options.max_draws,
        }

    def _require_one_call(self, calls: list[dict[str, Any]]) -> None:
        for host, call in enumerate(calls):
            if difference := _difference(calls[0], call):
                raise ModelError(
                    f"Every host must make the same call, but host 0 has {difference} on host "
                    f"{host}. For a run on one host alone, pass device=jax.local_devices()."
                )

    def _start(self, device: Any) -> Progress:
        options, kernel, earlier = self.options, self.kernel, self.options.earlier
        given = [Given()] * options.chains if earlier else self._given
        width = min(self.fleet.advance.width, len(given))
        starter = Starter(kernel.graph, seed_words(self.seed), given, device, width, self._memo)
        ends = earlier.values(kernel.graph) if earlier else None
        starts = checked_starts(kernel.plan, starter, ends)
        self.fleet.start(starts, np.arange(options.chains) if earlier else options.superchain_ids)
        warmup = options.warmup
        if earlier and earlier.fits(kernel, self._example.state):
            self.fleet.change(partial(earlier.restored, kernel))
            warmup = 0
        schedule = Schedule(earlier.sweep if earlier else 0, warmup, options.draws, options.thin)
        blank = jax.tree.map(
            lambda a: np.zeros((options.chains, *a.shape[1:])), self._example.moments
        )
        return Progress(schedule, schedule.start, [(0, blank), (0, blank)])

    def _resume(self, checkpoint: Checkpoint) -> Progress:
        progress, draws = checkpoint.progress, self.options.draws
        free = ["target_ess", "max_draws"]
        if checkpoint.call.get("version") != VERSION:
            # Another release may plan the same call otherwise.
            free += ["version", "plan", "`init`"]
        if draws > checkpoint.call["draws"] and not (progress.doublings or checkpoint.segment):
            free.append("draws")  # More draws change none of those before.
            progress = replace(progress, schedule=replace(progress.schedule, draws=draws))
        stored = {key: value for key, value in checkpoint.call.items() if key not in free}
        if difference := _difference(stored, self.call):
            folder = str(self.options.folder)
            raise ModelError(
                f"The store {folder} holds a run with {difference} in this call. Repeat the call "
                "that made it, or use another folder. To go on from where its chains are, pass "
                f"init=gd.open_store({folder!r}) with the new folder."
            )
        saved = Continuation(checkpoint.state)
        tuned = saved.fits(self.kernel, self._example.state)

        def restored(group: Group) -> Group:
            moments = jax.tree.map(lambda a: a[np.asarray(group.chains)], checkpoint.segment)
            group = saved.restored(self.kernel, group) if tuned else group
            return group._replace(moments=moments)

        self.fleet.start(saved.values(self.kernel.graph), np.arange(saved.chains))
        self.fleet.change(restored)
        if not tuned:
            self.fleet.warm_up(self.options.warmup)
        return progress


def _difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    for key, value in first.items():
        if value != (other := second.get(key)):
            if key in _DIGESTS:
                return f"{'other' if key == 'data' else 'another'} {key} than"
            return f"{key}={value!r}, which is {other!r}"
    return None
