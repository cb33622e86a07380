"""Time every model, update, scan and public call: `python -m benchmarks.survey [PATTERN ...]`.

Each row is a fresh process with no compiled programs on disk. `first` and `later` are the seconds
of two equal calls, and `compile` is their difference, with planning. For a sampler they end at the
first draw, and `sweep` is the microseconds of a sweep of all its chains, half of them in warm-up. A
command's later call is a new process, which finds the first one's programs on disk. `GB` is the
host's peak memory. After each figure is its growth from the size before, marked `!` where that is
clearly more than the job's.
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from queue import SimpleQueue

from benchmarks.environments import COLD, ROOT
from benchmarks.survey.cases import CASES, SIZES
from benchmarks.survey.measuring import measure

_FLOORS = {"first": 0.05, "later": 0.05, "compile": 0.3, "sweep": 5e-6, "GB": 0.0}
"""Figures below these are too noisy to measure a growth from."""
_SLACK = 1.6
"""A larger job also falls out of the processor's caches."""


def with_growth(row, before):
    growth = {
        key: row[key] / max(before[key], floor)
        for key, floor in _FLOORS.items()
        if key in row and key in before
    }
    steep = [key for key in growth if growth[key] > _SLACK * row["size"] / before["size"]]
    return row | {"growth": growth, "steep": steep}


def line(row):
    text = f"{row['case']:28}{row['size']:4}"
    for key in _FLOORS:
        figure = f"{row[key] * (1e6 if key == 'sweep' else 1):.2f}" if key in row else ""
        growth = f"x{row['growth'][key]:.1f}" if key in row["growth"] else ""
        text += f"{figure:>10} {growth + '!' * (key in row['steep']):7}"
    return f"{text}{row.get('note', '')}".rstrip()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=[""], metavar="PATTERN", help="part of a name, or a glob")
    add("--sizes", nargs="+", type=int, default=SIZES, choices=SIZES)
    add("--cap", type=float, default=60, metavar="SECONDS", help="for each row (60)")
    add("--jobs", type=int, default=1, metavar="N", help="cases at once, which divide the cores")
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--json", type=Path, metavar="FILE", help="save the rows")
    add("--list", action="store_true", help="only name the cases")
    options = parser.parse_args()
    names = [name for name in CASES if any(fnmatch(name, f"*{p}*") for p in options.patterns)]
    cores = sorted(os.sched_getaffinity(0))
    if not names or not 1 <= options.jobs <= len(cores):
        parser.error(f"--jobs must be from 1 to {len(cores)}" if names else "no case has that name")
    if options.list:
        return print(*names, sep="\n")
    os.environ |= COLD | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, sys.path)])}
    os.environ |= (
        {"JAX_DEFAULT_DEVICE": "gpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if options.device == "gpu"
        else {"JAX_PLATFORMS": "cpu"}
    )
    share, free, rows = len(cores) // options.jobs, SimpleQueue(), []
    os.environ["OPENBLAS_NUM_THREADS"] = str(share)
    for job in range(options.jobs):
        free.put(cores[job * share : (job + 1) * share])

    def survey(name):
        own, row = free.get(), {}
        for size in (size for size in CASES[name].sizes if size in options.sizes):
            skipped = {"note": "skipped, after a smaller size"}
            figures = skipped if "note" in row else measure(name, size, own, options.cap)
            rows.append(row := with_growth({"case": name, "size": size} | figures, row))
            print(line(row) + "\n", end="", flush=True)
        free.put(own)

    print(f"{'case':28}size" + "".join(f"{key:>10}{'':8}" for key in _FLOORS).rstrip(), flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        for _ in pool.map(survey, names):
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1))
    flagged = [row for row in rows if row["steep"] or "note" in row]
    print(f"\n{len(flagged)} of {len(rows)} rows grew too fast or did not finish.")
    for row in flagged:
        print(line(row))


if __name__ == "__main__":
    main()
