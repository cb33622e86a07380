"""Timing contestants, each in a process of its own. Several may compile at once, but not run."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

Call = tuple[Any, ...]
"""The name of a function in `workloads`, and its arguments."""
Figures = dict[str, float]


class Timed(NamedTuple):
    run: Callable[[], Any]
    work: Callable[[Any], Figures]
    """From what a run returns, the amounts that its seconds are to divide."""


def measure(
    calls: Sequence[Call], environment: Callable[[Call], Mapping[str, str]], jobs: int
) -> Iterator[tuple[Call, Figures]]:
    """Each call's figures, with its peak memory as `GB`. One that fails has none."""
    for batch in batched(calls, jobs):
        children = [_Child(call, environment(call)) for call in batch]
        for child in children:
            child.hear()
        yield from ((child.call, child.finish()) for child in children)


class _Child:
    def __init__(self, call: Call, environment: Mapping[str, str]) -> None:
        self.call, self._errors = call, tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps(call)],
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )

    def hear(self) -> None:
        assert self._process.stdout
        next((line for line in self._process.stdout if line == "ready\n"), None)

    def finish(self) -> Figures:
        output = self._process.communicate()[0]
        with self._errors as errors:
            if not self._process.returncode:
                return json.loads(output.splitlines()[-1])
            errors.seek(0)
            print(f"{self.call} failed:\n{errors.read()[-2000:]}", file=sys.stderr)
        return {}


def _contend(name: str, *arguments: Any) -> Figures:
    """The better of two timed runs, after one that compiles."""
    from benchmarks import workloads

    prepared = getattr(workloads, name)(*arguments)
    result = prepared.run() if isinstance(prepared, Timed) else None
    print("ready", flush=True)
    sys.stdin.read()
    times = []
    for _ in range(2 * isinstance(prepared, Timed)):
        began, result = time.perf_counter(), None
        result = prepared.run()
        times.append(time.perf_counter() - began)
    peak = {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    if not times:
        return peak | prepared
    return peak | {unit: amount / min(times) for unit, amount in prepared.work(result).items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # By its proper name, so that `workloads` and this process mean one class by `Timed`.
    from benchmarks.contests import _contend as contend

    print(json.dumps(contend(*json.loads(sys.argv[1]))))
