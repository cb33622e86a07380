"""One case at one size, in a process of its own that is ended at the cap."""

import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from contextlib import suppress

import psutil

import gibbsdsl as gd
from benchmarks.survey.cases import CASES

_ENOUGH_SECONDS, _SLOW_SECONDS = 0.2, 3
# Each process is forked from one that has imported the library, and has run nothing.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__])


def measure(name, size, cores, cap):
    """The figures that were ready within `cap` seconds, with a `note` if any is lacking."""
    receiver, sender = _processes.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        process = _processes.Process(target=_work, args=(name, size, cores, folder, sender))
        process.start()
        sender.close()
        row, end = {}, time.monotonic() + cap
        with suppress(EOFError):
            while receiver.poll(max(end - time.monotonic(), 0)):
                row |= receiver.recv()
            row["note"] = f"over the cap of {cap:g} s"
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
        process.join()
    return ({"note": f"failed with status {process.exitcode}"} if process.exitcode else {}) | row


def _work(name, size, cores, folder, sender):
    os.sched_setaffinity(0, cores)
    os.chdir(folder)
    warnings.simplefilter("ignore", gd.ConvergenceWarning)  # The runs are short.
    try:
        for figures in _figures(CASES[name], size):
            whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
            sender.send(figures | {"GB": max(resource.getrusage(w).ru_maxrss for w in whose) / 1e6})
    except Exception as error:
        sender.send({"note": f"failed with {type(error).__name__}: {str(error)[:200]}"})


def _figures(case, size):
    call = case.prepare(size)

    def seconds(**options):
        began = time.perf_counter()
        call(**options)
        return time.perf_counter() - began

    least = {"warmup": 0, "draws": 1} if case.sweeps else {}
    yield {"first": (first := seconds(**least))}
    if not case.repeats:
        return
    later = seconds(**least)
    yield {"later": later, "compile": max(first - later, 0)}
    # A sweep is timed by a longer call, whose excess must stand out from the noise of setting up.
    # Four draws are the fewest that the convergence screen reads.
    sweeps, noise = 20, 0.005 + later / 10
    base = seconds(warmup=0, draws=4) if case.sweeps else 0
    for _ in range(case.sweeps * (3 if later < _SLOW_SECONDS else 1)):
        excess = seconds(warmup=sweeps // 2, draws=10, thin=sweeps // 20) - base
        if excess > noise:
            yield {"sweep": excess / (sweeps - 4)}
        if excess > (enough := _ENOUGH_SECONDS + noise):
            return
        sweeps *= round(2 * enough / max(excess, noise))
