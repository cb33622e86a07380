"""`gibbsdsl run` and `gibbsdsl plan`."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import tempfile
import traceback
import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from gibbsdsl import api
from gibbsdsl.cli.files import read_data
from gibbsdsl.errors import ModelError
from gibbsdsl.model.model import Model
from gibbsdsl.version import VERSION

_SUMMARY_ROWS = 40


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gibbsdsl", description="Sample from a model file.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    # An option that is left out keeps the default of the Python call.
    run = commands.add_parser(
        "run", help="sample, and print a summary", argument_default=argparse.SUPPRESS
    )
    plan = commands.add_parser(
        "plan", help="print each variable's update", argument_default=argparse.SUPPRESS
    )
    for command in (run, plan):
        command.add_argument(
            "model", type=Path, metavar="MODEL.py", help="a file that defines `model`"
        )
        command.add_argument(
            "--data",
            type=Path,
            metavar="FILE",
            help="CSV, JSON or NPZ (default: the file's example_data())",
        )
        command.add_argument(
            "--coords",
            action="append",
            metavar="COLUMN",
            help="pass a column of labels as codes from 0",
        )
    run.add_argument("--out", type=Path, metavar="FILE.nc", help="save the draws as netCDF")
    run.add_argument("--draws", type=int, help="draws kept in each chain (1000)")
    run.add_argument("--warmup", type=int, help="sweeps before the first draw (1000)")
    run.add_argument("--chains", type=int, help="how many chains (4)")
    run.add_argument("--thin", type=int, help="sweeps between draws (1)")
    run.add_argument("--seed", type=int, help="fixes the draws")
    run.add_argument("--scan", choices=["systematic", "permuted", "random"])
    run.add_argument(
        "--keep", action="append", metavar="NAME", help="store only these draw by draw"
    )
    run.add_argument(
        "--summarize", action="append", metavar="NAME", help="store running moments instead"
    )
    run.add_argument("--dtype", choices=["float64", "float32"])
    run.add_argument("--device", choices=["cpu", "gpu"])
    run.add_argument(
        "--no-progress", dest="progress", action="store_false", help="show no progress bar"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    command, out = options.pop("command"), options.pop("out", None)
    try:
        if out and out.resolve() in [
            options[key].resolve() for key in ("model", "data") if key in options
        ]:
            raise ModelError(f"--out would overwrite the input {out}. Choose another name.")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {message}", file=sys.stderr
            )
            model, data = _load(
                options.pop("model"), options.pop("data", None), options.get("coords", ())
            )
            if command == "plan":
                print(api.plan(model, data, **options))
            else:
                _run(model, data, options, out)
    except (ModelError, OSError) as error:
        print(f"gibbsdsl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _load(path: Path, data_path: Path | None, labels: Sequence[str]) -> tuple[Model, Any]:
    if not path.is_file():
        raise ModelError(f"There is no model file {path}.")
    sys.path.insert(0, str(path.resolve().parent))  # As when Python runs the file itself.
    try:
        names = runpy.run_path(str(path), run_name=path.stem + "_model")
        example = names["example_data"]() if data_path is None and "example_data" in names else None
    except Exception as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ModelError(f"{place}: {type(error).__name__}: {error}") from error
    model = names.get("model")
    if not isinstance(model, Model):
        raise ModelError(f"{path} must define `model = gd.Model(...)`.")
    if data_path is None:
        return model, example
    wanted = {name for d in model.declared() for name in d.inputs if name not in model}
    return model, read_data(
        data_path, wanted | {d.name for d in model.declared("observed")}, labels
    )


def _run(model: Model, data: Any, options: dict[str, Any], out: Path | None) -> None:
    if out is None:
        _print_summary(api.sample(model, data, **options))
        return
    if out.is_dir() or not out.parent.is_dir():
        raise ModelError(f"Cannot write {out}: it must be a file in a folder that exists.")
    # Made before sampling, so that a folder that cannot be written to costs no run.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".gibbsdsl-") as folder:
        draws = api.sample(model, data, **options)
        draws.to_netcdf(Path(folder) / "draws.nc", engine="h5netcdf")
        os.replace(Path(folder) / "draws.nc", out)
    _print_summary(draws)
    print(f"Saved to {out}")


def _print_summary(draws: xr.DataTree) -> None:
    import arviz as az  # Slow to import, and needed only here.

    posterior = draws["posterior"].to_dataset()
    shown: list[Hashable] = []
    rows = 0
    for name, array in posterior.items():
        size = array.size // max(array.sizes["chain"] * array.sizes["draw"], 1)
        if size and rows + size <= _SUMMARY_ROWS:
            shown, rows = [*shown, name], rows + size
    if shown:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            print(az.summary(posterior[shown]))
    summaries = draws["summary"].to_dataset() if "summary" in draws else ()
    left = [str(name) for name in (*posterior, *summaries) if name not in shown]
    if left:
        print(f"Not shown: {', '.join(left[:10])}{', ...' * (len(left) > 10)}")
