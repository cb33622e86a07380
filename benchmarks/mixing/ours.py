"""gibbsdsl as a contestant: `gd.sample` with default updates.

As for the peers, a rate leaves out tracing and compiling. The time to a first run has them.
"""

import time
import warnings
from unittest import mock

import gibbsdsl as gd
from benchmarks.mixing.models import MODELS
from benchmarks.mixing.protocol import Run, Task, Timed
from gibbsdsl.engine.runner import Runner

LAZY = True


def prepare(task: Task) -> Run:
    warnings.simplefilter("ignore", gd.ConvergenceWarning)  # The table has its own mark for that.
    finish, names = Runner.finish, task.top_level

    def run(draws: int) -> Timed:
        ticks = []

        def timed(runner: Runner):
            ticks.append(time.perf_counter())
            return finish(runner)

        with mock.patch.object(Runner, "finish", timed):
            result = gd.sample(
                MODELS[task.name], task.data, draws=draws, keep=names, seed=1, progress=False
            )
        seconds = time.perf_counter() - ticks[0]
        return Timed(seconds, {name: result.posterior[name].to_numpy() for name in names})

    return run
