"""The model and data that a command names."""

from __future__ import annotations

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from gibbsdsl.cli.cells import Spelling
from gibbsdsl.cli.files import read_files, read_settings
from gibbsdsl.cli.wanted import Wanted
from gibbsdsl.errors import ModelError
from gibbsdsl.model.frames import table
from gibbsdsl.model.model import Model


def take_inputs(options: dict[str, Any]) -> tuple[Model, Any]:
    """Reads them, and leaves in `options` only what the Python call takes."""
    paths = options.pop("data", [])
    model, data = _model_file(options.pop("model"), with_example=not paths)
    wanted = Wanted.by(model, options.get("coords", ()))
    spelling = Spelling(
        options.pop("decimal", None), options.pop("na", None), options.pop("encoding", "utf-8-sig")
    )
    settings = read_settings(options.pop("set", ()), wanted)
    if paths:
        return model, read_files(paths, wanted, spelling) | settings
    if settings:
        columns, names = table(data)
        return model, {name: columns[name] for name in names} | settings
    return model, data


def _model_file(path: Path, with_example: bool) -> tuple[Model, Any]:
    if not path.is_file():
        raise ModelError(f"There is no model file {path}.")
    sys.path.insert(0, str(path.resolve().parent))  # As when Python runs the file itself.
    try:
        names = runpy.run_path(str(path), run_name=path.stem + "_model")
        example = names["example_data"]() if with_example and "example_data" in names else None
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
    return model, example
