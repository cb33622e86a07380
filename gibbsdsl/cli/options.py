"""The commands and their options. One that is left out keeps the default of the Python call."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from gibbsdsl.version import VERSION


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gibbsdsl: {message}. See `{self.prog} --help`.\n")


def _add_inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "model",
        type=Path,
        nargs="?",
        default=None,
        metavar="MODEL.py",
        help="a file that defines `model`",
    )
    add = command.add_argument_group("data").add_argument
    add(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="CSV, JSON, NPZ or Parquet (default: the model file's example_data())",
    )
    add(
        "--set",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="a number, list or word, which replaces that in the files",
    )
    add("--coords", action="append", metavar="COLUMN", help="pass labels as codes from 0")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where a table leaves doubt")
    add("--na", action="append", metavar="TEXT", help="text that marks a missing cell, as -999")
    add("--encoding", help="of text files (UTF-8)")


def _add_sampling(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE.nc", help="save the draws as netCDF")
    add("--report", type=Path, metavar="FILE.html", help="save the report, with its plots")
    add("--store", type=Path, metavar="FOLDER", help="stream there; the same command resumes")
    add("--keep", action="append", metavar="NAME", help="store only these draw by draw")
    add("--summarize", action="append", metavar="NAME", help="store running moments instead")
    add("--no-progress", dest="progress", action="store_false", help="show no progress bar")
    add = command.add_argument_group("sampling").add_argument
    add("--draws", type=int, metavar="N", help="draws kept in each chain (1000)")
    add("--warmup", type=int, metavar="N", help="sweeps before the first draw (1000)")
    add("--chains", type=int, metavar="N", help="how many chains (4)")
    add("--thin", type=int, metavar="N", help="sweeps between draws (1)")
    add("--seed", type=int, metavar="N", help="fixes the draws")
    add("--target-ess", type=float, metavar="N", help="run until this many effective draws")
    add("--max-draws", type=int, metavar="N", help="the most draws that --target-ess may take")
    add("--superchains", type=int, metavar="N", help="groups of chains that share a start")
    add("--init", type=Path, metavar="FILE.nc", help="continue this earlier run")
    add("--scan", choices=["systematic", "permuted", "random"])
    add("--dtype", choices=["float64", "float32"])
    add("--device", choices=["cpu", "gpu"])


def parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    parser = _Parser(prog="gibbsdsl", description="Sample from a model file.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    run, plan, check, report = (
        commands.add_parser(name, help=job, description=job, argument_default=argparse.SUPPRESS)
        for name, job in {
            "run": "sample, and print a report",
            "plan": "print each variable's update",
            "check": "test the model's own conditionals and proposals",
            "report": "judge saved draws",
        }.items()
    )
    for command in (run, plan, check):
        _add_inputs(command)
    _add_sampling(run)
    check.add_argument("--seed", type=int, metavar="N", help="fixes the tests' random numbers")
    report.add_argument("draws", type=Path, metavar="DRAWS", help="a netCDF file or a store")
    report.add_argument(
        "--out", "--report", "-o", dest="report", type=Path, metavar="FILE.html", help="save it"
    )
    report.add_argument("--names", nargs="+", action="extend", metavar="NAME", help="only these")

    options = vars(parser.parse_args(arguments))
    if options["command"] != "report" and options["model"] is None:
        # An option that takes several values has taken a model file that follows it too.
        lists = [options[key] for key in ("data", "set") if len(options.get(key, ())) > 1]
        holders = [own for own in lists if str(own[-1]).endswith(".py")]
        if not holders:
            commands.choices[options["command"]].error("a model file, MODEL.py, is required")
        options["model"] = Path(holders[0].pop())
    return options
