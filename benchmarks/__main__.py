"""Print this project beside its peers: `python -m benchmarks [--gpu] [WORKLOAD ...]`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.contests import Call, Figures, measure
from benchmarks.environments import COLD, JAX_PEER, ONE_THREAD, why_absent


class Peer(NamedTuple):
    label: str
    environment: Mapping[str, str] = {}
    package: str | None = None
    """What it needs beyond this project's own dependencies."""


PEERS = {
    "thrml": Peer("THRML float32", JAX_PEER, "thrml"),
    "cuda": Peer("plain CUDA", package="cupy"),
    "blackjax": Peer("BlackJAX", JAX_PEER, "blackjax"),
    "numpyro": Peer("NumPyro NUTS"),
    "nutpie": Peer("nutpie", package="nutpie"),
    "smurff": Peer("smurff", package="smurff"),
    "numpy": Peer("NumPy by hand", ONE_THREAD),
    "jax": Peer("JAX by hand"),
}
"""A contestant's name ends in that of its peer."""


class Row(NamedTuple):
    """Where a side has several calls, the best counts."""

    label: str
    unit: str
    ours: Sequence[Call]
    theirs: Sequence[Call] = ()


def _row(label: str, unit: str, ours: Call, theirs: Call = ()) -> Row:
    return Row(label, unit, [ours], [theirs] if theirs else [])


SPINS, STEPS, SWEEPS, ESS = "updates/ns", "M steps/s", "sweeps/s", "k ESS/s"
DTYPES, GRAPHS = ("float64", "float32"), ("regular", "uniform", "glass", "hubs")
LARGE = {"slopes": (4, 20_000), "mixture": (4, 20_000), "factors": (1, 200)}
"""Chains and sweeps on a GPU."""


def _ising(side: int, chains: int, sweeps: int, theirs: Call) -> list[Row]:
    name, size = f"ising, {chains} of {side}^2", (side, chains)
    return [
        *(_row(f"{name}, {t}", SPINS, ("ising", *size, sweeps, t), theirs) for t in DTYPES),
        _row(f"{name}, all moments", SPINS, ("ising", *size, sweeps // 4, "float64", True), theirs),
    ]


def _graph(kind: str, dtype: str, sites: int, chains: int, sweeps: int) -> Row:
    theirs = "graph_thrml", kind, sites, chains, sweeps // (40 if kind == "hubs" else 8)
    return _row(
        f"graph, {kind}, {dtype}", SPINS, ("graph", kind, sites, chains, sweeps, dtype), theirs
    )


def _walk(chains: int, steps: int, thin: int, dtype: str) -> Row:
    label, size = f"walk, {chains} chains, thin {thin}, {dtype}", (chains, steps, thin, dtype)
    return _row(label, STEPS, ("walk", *size), ("walk_blackjax", *size))


def _start(kind: str, size: int, chains: int = 4, again: bool = True) -> list[Row]:
    label = f"first draw, {kind}" + f" of {size:,}" * bool(size) + ", 1 chain" * (chains == 1)
    call = "first_draw", kind, size, chains, again
    return [_row(label, "s", call), _row("  again, with new data", "s again", call)][: 1 + again]


CPU = {
    "ising": _ising(256, 4, 12_000, ("ising_thrml", 256, 4, 3000)),
    "graph": [_graph(kind, dtype, 20_000, 4, 4000) for kind in GRAPHS for dtype in DTYPES],
    "walk": [_walk(n, 2**23 // n, 1, dtype) for n in (4, 1024) for dtype in DTYPES],
    "pumps": [
        _row("pumps", ESS, ("pumps", 4, 200_000), (f"pumps_{peer}",))
        for peer in ("numpyro", "nutpie")
    ],
    "slopes": [_row("slopes", ESS, ("slopes",), (f"slopes_{p}",)) for p in ("numpy", "nutpie")],
    "mixture": [
        _row("mixture", SWEEPS, ("mixture",), ("mixture_numpy",)),
        _row("mixture, the peer's labels summed out", ESS, ("mixture",), ("mixture_numpyro",)),
    ],
    "factors": [
        *(
            _row("factors", SWEEPS, ("factors", False), (f"factors_{p}",))
            for p in ("numpy", "smurff")
        ),
        _row("factors, heavy-tailed counts", SWEEPS, ("factors", True)),
    ],
    "large": [
        _row(f"large {name}", SWEEPS, ("large", name, 2, sweeps))
        for name, sweeps in {"slopes": 1000, "mixture": 200, "factors": 2, "glmm": 40}.items()
    ],
    "start": [
        *_start("pumps", 0),
        *_start("mixture", 10**6),
        *(row for k in ("lattice", "graph") for n in (10**6, 10**7) for row in _start(k, n)),
    ],
}
GPU = {
    "ising": [
        *_ising(512, 256, 24_000, ("ising_thrml", 512, 256, 600))[::2],
        *_ising(2048, 16, 24_000, ("ising_cuda", 2048, 16, 4000))[:1],
    ],
    "graph": [_graph(kind, "float32", 100_000, 256, 4000) for kind in ("regular", "glass")],
    "walk": [_walk(16_384, 1000, 1, "float32"), _walk(262_144, 10_000, 500, "float32")],
    "pumps": [
        Row(
            "pumps",
            ESS,
            [("pumps", n, 1000) for n in (16_384, 65_536)],
            [("pumps_batched_numpyro", n, 1000) for n in (65_536,)],
        )
    ],
    "large": [
        *(
            _row(f"large {name}", SWEEPS, ("large", name, *size), ("large_jax", name, *size))
            for name, size in LARGE.items()
        ),
        _row("large glmm", SWEEPS, ("large", "glmm", 4, 600)),
    ],
    "start": _start("lattice", 16_384**2, chains=1, again=False),
}


def _peer(call: Call) -> Peer | None:
    return PEERS.get(call[0].rpartition("_")[2])


def _environment(call: Call) -> Mapping[str, str]:
    peer = _peer(call)
    return {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **(peer.environment if peer else COLD)}


def _why_skipped(call: Call) -> str | None:
    package = (peer := _peer(call)) and peer.package
    if package in ("nutpie", "smurff"):
        return why_absent(package)
    return f"{package} is not installed" if package and not find_spec(package) else None


def _line(row: Row, found: Mapping[Call, Figures]) -> str:
    own, other = (
        max((found[c] for c in calls if found.get(c)), key=lambda f: f[row.unit], default=None)
        for calls in (row.ours, row.theirs)
    )
    if not own:
        return f"{row.label:44}failed"
    line = f"{row.label:44}{own[row.unit]:9.4g} {row.unit:11}{own['GB']:5.2f} GB  "
    if row.theirs and (peer := _peer(row.theirs[0])):
        line += f"{peer.label:14}"
        if other:
            return line + f"{other[row.unit]:9.4g}{own[row.unit] / other[row.unit]:8.2f}x"
        return line + (_why_skipped(row.theirs[0]) or "failed")
    return line


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {list(CPU)}")
    parser.add_argument("--gpu", action="store_true", help="use the sizes that suit a GPU")
    parser.add_argument("--jobs", type=int, default=1, help="how many contestants compile at once")
    arguments = parser.parse_args()
    tables = GPU if arguments.gpu else CPU
    if unknown := set(arguments.workloads) - set(tables):
        parser.error(f"there is no workload {unknown.pop()!r}; choose from {list(tables)}")
    rows = [row for name in arguments.workloads or tables for row in tables[name]]
    calls = dict.fromkeys(call for row in rows for call in (*row.ours, *row.theirs))
    waiting, found = [call for call in calls if not _why_skipped(call)], {}
    results = measure(waiting, _environment, arguments.jobs)
    for row in rows:
        while any(call in waiting and call not in found for call in (*row.ours, *row.theirs)):
            found.update([next(results)])
        print(_line(row, found), flush=True)


if __name__ == "__main__":
    main()
