"""Print this project beside its peers: `python -m benchmarks [WORKLOAD ...]`."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from benchmarks.environments import COLD, JAX_PEER, ONE_THREAD, why_absent


class Peer(NamedTuple):
    label: str
    environment: Mapping[str, str] = {}
    package: str | None = None
    """What it needs beyond this project's own dependencies."""


PEERS = {
    "ising_thrml": Peer("THRML float32", JAX_PEER, "thrml"),
    "walk_blackjax": Peer("BlackJAX", JAX_PEER, "blackjax"),
    "pumps_numpyro": Peer("NumPyro NUTS"),
    "mixture_numpyro": Peer("NumPyro NUTS"),
    "slopes_nutpie": Peer("nutpie", package="nutpie"),
    "factors_smurff": Peer("smurff", package="smurff"),
    **dict.fromkeys(
        ["slopes_numpy", "mixture_numpy", "factors_numpy"],
        Peer("NumPy by hand", ONE_THREAD),
    ),
}
_CHILD = (
    "import json, sys; from benchmarks import workloads; name, arguments = json.loads(sys.argv[1]);"
    "print(json.dumps([getattr(workloads, name)(*arguments), workloads.peak_gigabytes()]))"
)


@cache
def measure(name: str, *arguments: Any) -> tuple[Any, float] | None:
    """One contestant's figure and peak gigabytes, from a fresh process; `None` if that fails."""
    environment = {**os.environ, **(PEERS[name].environment if name in PEERS else COLD)}
    command = [sys.executable, "-c", _CHILD, json.dumps([name, arguments])]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{name}{arguments} failed:\n{done.stderr[-2000:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def _why_skipped(package: str | None) -> str | None:
    if package in ("nutpie", "smurff"):
        return why_absent(package)
    return "run with `uv run --group peers`" if package and not find_spec(package) else None


def compare(label: str, unit: str, ours: tuple[Any, ...], peer: tuple[Any, ...] = ()) -> None:
    if (measured := measure(*ours)) is None:
        print(f"{label:42}failed", flush=True)
        return
    own, peak = measured
    own = own[unit] if isinstance(own, dict) else own
    row = f"{label:42}{own:8.4g} {unit:11}{peak:5.2f} GB  "
    if peer and (reason := _why_skipped(PEERS[peer[0]].package)):
        row += f"Skipping {PEERS[peer[0]].label}: {reason}"
    elif peer:
        other = measure(*peer)
        row += f"{PEERS[peer[0]].label:14}"
        row += f"{other[0]:8.4g}{own / other[0]:8.2f}x" if other else "failed"
    print(row, flush=True)


def ising() -> None:
    for dtype, summarize in [("float32", False), ("float64", False), ("float64", True)]:
        label = f"ising, {dtype}" + ", moments of every sweep" * summarize
        compare(label, "updates/ns", ("ising", dtype, summarize), ("ising_thrml",))


def walk() -> None:
    for chains in (4, 1024):
        for dtype in ("float64", "float32"):
            label = f"walk, {chains} chains, {dtype}"
            compare(label, "M steps/s", ("walk", chains, dtype), ("walk_blackjax", chains, dtype))


def pumps() -> None:
    compare("pumps, float64", "k ESS/s", ("pumps_ess",), ("pumps_numpyro",))


def slopes() -> None:
    for peer in ("slopes_numpy", "slopes_nutpie"):
        compare("slopes", "k ESS/s", ("slopes",), (peer,))


def mixture() -> None:
    compare("mixture", "sweeps/s", ("mixture",), ("mixture_numpy",))
    compare("mixture, the peer's labels summed out", "k ESS/s", ("mixture",), ("mixture_numpyro",))


def factors() -> None:
    for peer in ("factors_numpy", "factors_smurff"):
        compare("factors", "sweeps/s", ("factors", False), (peer,))
    compare("factors, heavy-tailed counts", "sweeps/s", ("factors", True))


def conjugate() -> None:
    for table in (slopes, mixture, factors):
        table()


def start() -> None:
    for kind, size in [
        ("pumps", 0),
        ("mixture", 10**6),
        *((k, n) for k in ("lattice", "graph") for n in (10**6, 10**7)),
    ]:
        label = f"first draw, {kind}" + f" of {size:,}" * bool(size)
        if (measured := measure("first_draw", kind, size)) is None:
            print(f"{label:42}failed", flush=True)
            continue
        (first, again), peak = measured
        print(f"{label:42}{first:8.1f} s, {again:.1f} s again, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    everything = (ising, walk, pumps, conjugate, start)
    tables = {table.__name__: table for table in (*everything, slopes, mixture, factors)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {list(tables)}")
    for chosen in parser.parse_args().workloads or [table.__name__ for table in everything]:
        tables[chosen]()
