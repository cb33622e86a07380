"""JAGS through its command line, one process for each core. Only its updates are timed."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.mixing.protocol import CHAINS, WARMUP, Run, Task, Timed

from .jags_models import MODELS

_TRIAL_SWEEPS, _LONGEST_SECONDS = 20, 12.0


def _dump(values: dict[str, Any]) -> str:
    """R's text format, whose arrays are in column-major order."""
    lines = []
    for name, value in values.items():
        array = np.atleast_1d(np.asarray(value, float))
        cells = ", ".join(map(repr, array.ravel("F").tolist())).replace("nan", "NA")
        lines.append(f'"{name}" <- structure(c({cells}), .Dim = c({str(array.shape)[1:-1]}))')
    return "\n".join(lines).replace(",))", "))") + "\n"


def _process(task: Task, warmup: int, draws: int, seeds: np.ndarray) -> Timed:
    bugs = MODELS[task.name]
    files = {
        "model": f"model {{\n{bugs.text}\n}}\n",
        "data": _dump(task.data | bugs.derived(task.data)),
    }
    for chain, seed in enumerate(seeds, 1):
        starts = _dump(bugs.starts(task.data) | {".RNG.seed": seed + 1})
        files[f"starts{chain}"] = starts + '".RNG.name" <- "base::Mersenne-Twister"\n'
    clock = "system date +clock=%s.%N"
    files["script"] = "\n".join(
        [
            *["load glm"] * bugs.glm,
            'model in "model"',
            'data in "data"',
            f"compile, nchains({len(seeds)})",
            *(f'parameters in "starts{c}", chain({c})' for c in range(1, len(seeds) + 1)),
            "initialize",
            clock,
            f"update {warmup}, by(0)",
            *(f"monitor {name}" for name in task.top_level),
            f"update {draws}, by(0)",
            clock,
            "coda *",
            "exit\n",
        ]
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in files.items():
            (folder / file).write_text(text)
        done = subprocess.run(["jags", "script"], cwd=folder, capture_output=True, text=True)
        if not (folder / "CODAindex.txt").exists():
            raise RuntimeError(f"JAGS failed:\n{done.stdout}{done.stderr}")
        columns = [line.split()[0] for line in (folder / "CODAindex.txt").read_text().splitlines()]
        chains = [np.loadtxt(file, usecols=1) for file in sorted(folder.glob("CODAchain*"))]
    began, ended = map(float, re.findall(r"clock=([\d.]+)", done.stdout))
    values = np.reshape(chains, (len(seeds), len(columns), draws)).swapaxes(1, 2)
    names = np.array([column.partition("[")[0] for column in columns])
    return Timed(ended - began, {name: values[..., names == name] for name in task.top_level})


def _run(task: Task, warmup: int, draws: int) -> Timed:
    shares = np.array_split(np.arange(CHAINS), min(CHAINS, os.cpu_count() or 1))
    with ThreadPoolExecutor(len(shares)) as pool:
        runs = list(pool.map(partial(_process, task, warmup, draws), shares))
    values = {name: np.concatenate([run.draws[name] for run in runs]) for name in task.top_level}
    return Timed(max(run.seconds for run in runs), values)


def prepare(task: Task) -> Run:
    """A model whose default run would take long gets less warm-up and fewer draws."""
    fit = int(_LONGEST_SECONDS / _run(task, _TRIAL_SWEEPS - 1, 1).seconds * _TRIAL_SWEEPS)
    if fit >= 2 * WARMUP:
        return partial(_run, task, WARMUP)
    return lambda _: _run(task, fit // 4, fit - fit // 4)
