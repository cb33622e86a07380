"""gibbsdsl as a contestant: the whole call of `gd.sample` is timed, with default updates."""

import time
import warnings

import gibbsdsl as gd
from benchmarks.mixing.models import MODELS
from benchmarks.mixing.protocol import Run, Task, Timed

LAZY = True


def prepare(task: Task) -> Run:
    warnings.simplefilter("ignore", gd.ConvergenceWarning)  # The table has its own mark for that.

    def run(draws: int) -> Timed:
        began = time.perf_counter()
        result = gd.sample(
            MODELS[task.name], task.data, draws=draws, keep=task.top_level, seed=1, progress=False
        )
        seconds = time.perf_counter() - began
        return Timed(seconds, {name: result.posterior[name].to_numpy() for name in task.top_level})

    return run
