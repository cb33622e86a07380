"""Print this project beside its peers: `python -m benchmarks [WORKLOAD ...]`."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from benchmarks.peers import blackjax_walk, numpy_gibbs, numpyro_pumps, thrml_ising

PEERS: dict[str, tuple[str, Mapping[str, str]]] = {
    "ising_thrml": ("THRML float32", thrml_ising.ENVIRONMENT),
    "walk_blackjax": ("BlackJAX", blackjax_walk.ENVIRONMENT),
    "pumps_numpyro": ("NumPyro NUTS", numpyro_pumps.ENVIRONMENT),
    **dict.fromkeys(
        ["slopes_numpy", "mixture_numpy", "factors_numpy"],
        ("NumPy by hand", numpy_gibbs.ENVIRONMENT),
    ),
}
_CHILD = (
    "import json, sys; from benchmarks import workloads; name, arguments = json.loads(sys.argv[1]);"
    "print(json.dumps(getattr(workloads, name)(*arguments)))"
)


@cache
def measure(name: str, *arguments: Any) -> Any:
    """Run one contestant in a fresh process, with the settings that suit it."""
    environment = {**os.environ, **(PEERS[name][1] if name in PEERS else {})}
    command = [sys.executable, "-c", _CHILD, json.dumps([name, arguments])]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{name}{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(label: str, unit: str, ours: tuple[Any, ...], peer: tuple[Any, ...]) -> None:
    own, other = measure(*ours), measure(*peer)
    print(f"{label:38}{own:8.4g} {unit:12}{PEERS[peer[0]][0]:14}{other:8.4g}{own / other:8.2f}x")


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


def conjugate() -> None:
    compare("slopes", "k ESS/s", ("slopes",), ("slopes_numpy",))
    compare("mixture", "sweeps/s", ("mixture",), ("mixture_numpy",))
    compare("factors", "sweeps/s", ("factors", False), ("factors_numpy",))
    print(f"{'factors, heavy-tailed counts':38}{measure('factors', True):8.3g} sweeps/s")


def start() -> None:
    for kind, size in [
        ("pumps", 0),
        *((k, n) for k in ("lattice", "graph") for n in (10**6, 10**7)),
    ]:
        first, again, peak = measure("first_draw", kind, size)
        label = f"first draw, {kind}" + f" of {size:,}" * bool(size)
        print(f"{label:38}{first:8.1f} s, {again:.1f} s again, peak {peak:.2f} GB")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (ising, walk, pumps, conjugate, start)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {list(tables)}")
    for chosen in parser.parse_args().workloads or tables:
        tables[chosen]()
