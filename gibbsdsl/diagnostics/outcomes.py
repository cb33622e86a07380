"""From chains that are ready to the result: running them, judging them, and warning."""

from __future__ import annotations

import json
import warnings
from functools import partial
from typing import Any

import xarray as xr

from gibbsdsl.diagnostics.convergence import faults
from gibbsdsl.diagnostics.results import as_tree, summaries
from gibbsdsl.diagnostics.targets import Faults, Target
from gibbsdsl.engine.jobs import Job
from gibbsdsl.engine.runner import Run, Runner
from gibbsdsl.engine.sinks import InMemory, blank_record, named
from gibbsdsl.errors import ConvergenceWarning

_CALLER = 4
"""The stack level, in a function that `conclude` calls, of whoever called `sample`."""
_MANY_CHAINS = 64


def conclude(job: Job, shown: bool) -> xr.DataTree:
    graph, folder = job.kernel.graph, job.options.folder
    if folder is None:
        runner = Runner(job.fleet, job.progress, InMemory(job.fleet), shown)
        run, ending, notes = _judged(job, runner)
        _warn(notes)
        return as_tree(graph, run, job.state(runner.progress.sweep), _settings(job) | ending)

    from gibbsdsl.diagnostics.stored import read_result
    from gibbsdsl.engine.store import Store

    empty = Run(named(job.fleet, blank_record(job.fleet, 0), slice(0)), job.progress.halves, 0)
    store = Store(
        folder, job.fleet, job.call, as_tree(graph, empty, None, _settings(job)), job.state
    )
    runner = Runner(job.fleet, job.progress, store, shown)
    run, ending, notes = _judged(job, runner)
    if not runner.interrupted():
        summary = {name: values for name, (_, values) in summaries(run.halves).items()}
        store.complete(runner.progress, ending, summary)
    _warn(notes)
    return read_result(folder)


def _settings(job: Job) -> dict[str, Any]:
    options = job.options
    settings = {
        "seed": job.seed if job.seed < 2**63 else str(job.seed),
        "thin": options.thin,
        "plan": repr(job.kernel.plan),
    }
    if options.superchains:
        ids = options.superchain_ids.tolist()
        settings |= {"superchains": options.superchains, "superchain_ids": ids}
    return settings


def _judged(job: Job, runner: Runner) -> tuple[Run, dict[str, Any], list[Warning]]:
    """The run, the attributes that say how it ended, and what to warn of."""
    options, by_first = job.options, job.fleet.hosts.by_first
    ending: dict[str, Any] = {}
    notes: list[Warning] = []

    def screen(run: Run) -> Faults:
        return by_first(partial(faults, job.kernel.graph, run, job.dispersed, options.superchains))

    with runner.interruptible():
        if options.target_ess is None:
            run = runner.finish()
            found, opening = screen(run), "The chains have not converged"
        else:
            target = Target(job.kernel.plan, options, options.target_ess)
            run, found, stop = target.pursue(runner, screen)
            ending["target_ess"] = options.target_ess
            opening = (
                f"The chains have not reached target_ess={options.target_ess:g} in "
                f"{run.draws:,} draws each, and {stop}"
            )
            if constants := [] if found else by_first(partial(target.never_varied, run)):
                notes.append(_never_varied(constants, options.chains * run.draws))
    schedule = runner.progress.schedule
    if run.interrupted:
        text = f"Sampling was interrupted: each chain has {run.draws} of {schedule.draws} draws."
        notes.append(UserWarning(text + " The same call resumes it." * bool(options.folder)))
    if found:
        notes.append(ConvergenceWarning(f"{opening}: {_listed(found)}. {_advice(job)}"))
    return run, ending | {"warmup": schedule.warmup, "faults": json.dumps(found)}, notes


def _listed(found: Faults) -> str:
    phrases = [f"{name} ({fault})" for name, fault in found.items()]
    return "; ".join(phrases[:8]) + "; and more" * (len(phrases) > 8)


def _never_varied(names: list[str], draws: int) -> Warning:
    return UserWarning(
        f"{', '.join(names[:8])} never varied in {draws:,} draws, and so has no known ESS. Another "
        "value may be impossible, or only too rare to have been drawn."
    )


def _advice(job: Job) -> str:
    many = job.options.chains >= _MANY_CHAINS and not job.options.superchains
    return (
        "Run longer with more `warmup` and `draws` or a larger `thin`, or move variables that are "
        "tied together in one update. If the chains differ only in the order of a mixture's "
        "labels, relabel the draws."
        + " Short chains can be judged only in groups: pass superchains=16." * many
        + " gd.report(draws) says more."
    )


def _warn(notes: list[Warning]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=_CALLER)
