"""Each contestant in a process of its own, which is stopped if it runs past a cap."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from benchmarks.environments import COLD, JAX_PEER, ONE_THREAD, PEERS_PYTHON, ROOT, why_absent
from benchmarks.mixing.protocol import Task


class Result(NamedTuple):
    first_seconds: float
    """To a first run of the default length, with compilation."""
    rate: float
    """The least bulk ESS of the top-level parameters, a second."""
    r_hat: float
    draws: int
    medians: np.ndarray
    """Of the top-level parameters, some of which have no mean."""
    errors: np.ndarray


@dataclass
class Contestant:
    module: str
    python: str = sys.executable
    environment: Mapping[str, str] = field(default_factory=dict)
    why_absent: Callable[[], str | None] = lambda: None
    _process: subprocess.Popen[bytes] | None = None

    def measure(self, task: Task, cap: float) -> Result | str:
        """The result, or else a few words on why there is none."""
        try:
            if self._process is None:
                self._start()
            self._pipe.send(task)
            if self._pipe.poll(cap):
                first, timed = self._pipe.recv()
                return _summarise(first, timed.seconds, [timed.draws[n] for n in task.top_level])
            reason = f"over {cap:g} s"
        except (EOFError, OSError, ValueError) as error:
            self._log.seek(0)
            print(self._log.read().decode(errors="replace")[-2000:], repr(error), file=sys.stderr)
            reason = "failed"
        self.stop()
        return reason

    def _start(self) -> None:
        (self._pipe, theirs), self._log = multiprocessing.Pipe(), tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [self.python, "-m", "benchmarks.mixing.worker", self.module, str(theirs.fileno())],
                cwd=ROOT,
                env={**os.environ, **self.environment},
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
                process_group=0,  # JAGS runs in children of its own, which must stop with it.
            )
        self._pipe.recv()

    def stop(self) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None


def _summarise(first: float, seconds: float, arrays: list[np.ndarray]) -> Result:
    import arviz as az

    columns = np.moveaxis(np.dstack(arrays), -1, 0)
    ess = np.array([az.ess(column) for column in columns], float)
    if not np.isfinite(ess).all():
        raise ValueError("The draws have no effective sample size.")
    # The error of a median, from the spread of the quartiles as if they were a normal's.
    low, median, high = np.quantile(columns, [0.25, 0.5, 0.75], axis=(1, 2))
    errors = 0.93 * (high - low) / np.sqrt(np.minimum(ess, columns[0].size))
    r_hat = float(az.rhat(columns[np.argmin(ess)]))
    return Result(first, ess.min() / seconds, r_hat, columns.shape[2], median, errors)


def _why_no_jags() -> str | None:
    return None if shutil.which("jags") else "it is not installed. Run: apt-get install jags"


CONTESTANTS = {
    "gibbsdsl": Contestant("benchmarks.mixing.ours", environment=COLD),
    "jags": Contestant("benchmarks.peers.jags", environment=ONE_THREAD, why_absent=_why_no_jags),
    "numpyro": Contestant("benchmarks.peers.numpyro_nuts", environment=JAX_PEER),
    "nutpie": Contestant(
        "benchmarks.peers.nutpie_nuts", PEERS_PYTHON, ONE_THREAD, lambda: why_absent("nutpie")
    ),
}
