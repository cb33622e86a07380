"""`gibbsdsl run`, `plan`, `check` and `report`."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gibbsdsl import api
from gibbsdsl.checking.calls import check
from gibbsdsl.cli.inputs import take_inputs
from gibbsdsl.cli.options import parse
from gibbsdsl.cli.outputs import beside, check_outputs, save_draws
from gibbsdsl.errors import ModelError
from gibbsdsl.reporting.calls import Report, report
from gibbsdsl.reporting.result import open_draws

_FAILED, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warned: list[str] = []

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        warned.append(str(message))
        print(f"warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            check_outputs(options)
            if command == "run":
                return _run(options, warned)
            return {"plan": _plan, "check": _check, "report": _report}[command](options)
    except (ModelError, OSError) as error:
        print(f"gibbsdsl: {error}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _plan(options: dict[str, Any]) -> int:
    model, data = take_inputs(options)
    print(api.plan(model, data, **options))
    return 0


def _check(options: dict[str, Any]) -> int:
    model, data = take_inputs(options)
    result = check(model, data, **options)
    print(result)
    return 0 if result.ok else _FAILED


def _report(options: dict[str, Any]) -> int:
    _show(report(options["draws"], options.get("names")), options.get("report"))
    return 0


def _run(options: dict[str, Any], warned: list[str]) -> int:
    out, page = options.pop("out", None), options.pop("report", None)
    model, data = take_inputs(options)
    if "init" in options:
        options["init"] = open_draws(options["init"])
    draws = api.sample(model, data, **options)
    interrupted = any("was interrupted" in message for message in warned)
    if interrupted:
        out, page = out and beside(out), page and beside(page)
    if out:
        save_draws(draws, out)
    if not interrupted or draws["sample_stats"].sizes["draw"]:
        _show(report(draws), page)
    if out:
        print(f"Saved to {out}")
    return _INTERRUPTED if interrupted else 0


def _show(found: Report, page: Path | None) -> None:
    if page:
        found.save(page)  # First, since a pager that is closed ends the printing.
    print(found, end="\n\n")
    if page:
        print(f"Saved the report to {page}")
