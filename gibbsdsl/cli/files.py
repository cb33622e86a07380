"""The data of a command: its files, and the values of `--set`."""

from __future__ import annotations

import ast
import csv
import json
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gibbsdsl.cli.cells import Spelling, labels, numbers
from gibbsdsl.cli.tables import read_table
from gibbsdsl.cli.wanted import Wanted, refuse_repeats
from gibbsdsl.errors import ModelError, suggestion

_NUMERAL = re.compile(r"[-+.]*\d[-+.,\deE ]*")


def read_files(paths: Sequence[Path], wanted: Wanted, spelling: Spelling) -> dict[str, Any]:
    """The arrays of all the files. One that several hold must be the same in each."""
    data: dict[str, Any] = {}
    sources: dict[str, Path] = {}
    for path in paths:
        for name, value in read_file(path, wanted, spelling).items():
            if name in data:
                _compare(name, data[name], value, f"{sources[name]} and {path}", wanted)
            data[name], sources[name] = value, path
    return data


def _compare(name: str, first: Any, second: Any, files: str, wanted: Wanted) -> None:
    a, b = (pd.Series(np.asarray(value, dtype=object).ravel()) for value in (first, second))
    if len(a) == len(b) and ((a == b) | (a.isna() & b.isna())).all():
        return
    words = [[str(cell) for cell in cells] for cells in (a, b)]
    if words[0] != words[1] and Counter(words[0]) == Counter(words[1]):
        raise ModelError(
            f"{files} have {name!r} in different orders, and rows are paired by position. Sort "
            "both in the same way."
        )
    if name in wanted.names:
        raise ModelError(f"{files} have different values for {name!r}. Keep it in one of them.")


def read_file(path: Path, wanted: Wanted, spelling: Spelling) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ModelError(f"There is no data file {path}.")
    try:
        if suffix in (".csv", ".tsv", ".txt"):
            return read_table(path.read_text(spelling.encoding), wanted, spelling)
        if suffix in (".json", ".jsonl", ".ndjson"):
            content = _renamed(_json(path.read_text(spelling.encoding), suffix), wanted)
            return {
                name: _from_text(name, value, wanted, spelling) if name in wanted.names else value
                for name, value in content.items()
            }
        if suffix == ".npz":
            if not zipfile.is_zipfile(path):
                raise ValueError("this is not an archive of arrays. Write it with numpy.savez.")
            with np.load(path) as arrays:
                return _renamed(arrays, wanted)
        if suffix in (".parquet", ".pq"):
            frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
            named = [name for name in frame.index.names if name not in (None, *frame.columns)]
            return _renamed(frame.reset_index(named) if named else frame, wanted)
    except UnicodeError as error:
        raise ModelError(
            f"{path} is not {spelling.encoding.removesuffix('-sig').upper()} text. Save it again "
            "as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except json.JSONDecodeError as error:
        raise ModelError(
            f"{path} is not JSON at line {error.lineno}, column {error.colno} "
            f"({error.doc[error.pos : error.pos + 20] or 'the end'!r}): {error.msg}. JSON has "
            "double quotes, no comments, and no comma after a last item."
        ) from error
    except (ValueError, LookupError, OSError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise ModelError(f"{path}: {error}") from error
    raise ModelError(f"{path} must be a .csv, .tsv, .json, .jsonl, .npz or .parquet file.")


def _renamed(content: Any, wanted: Wanted) -> dict[str, Any]:
    keys = list(content.keys())
    names = wanted.matched([str(key) for key in keys], exactly=wanted.optional)
    return {name: content[key] for name, key in zip(names, keys, strict=True)}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(content := dict(pairs)) < len(pairs):
        refuse_repeats([name for name, _ in pairs])
    return content


def _json(text: str, suffix: str) -> dict[str, Any]:
    """An object of arrays, from one, from records, or from what `DataFrame.to_json` writes."""
    if suffix != ".json":
        text = "[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]"
    content = json.loads(text, object_pairs_hook=_object)
    if isinstance(content, dict) and content.keys() == {"schema", "data"}:
        content = content["data"]
    if isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        names = dict.fromkeys(name for row in content for name in row)
        return {name: [row.get(name) for row in content] for name in names}
    if not isinstance(content, dict):
        raise ValueError("expected an object of named arrays, or a list of records.")
    if content.keys() - {"index"} == {"columns", "data"} and isinstance(content["columns"], list):
        return pd.DataFrame(content["data"], None, content["columns"], object).to_dict("list")
    rows = {tuple(column) if isinstance(column, dict) else ("",) for column in content.values()}
    if len(rows) == 1 and all(map(str.isdigit, *rows)):
        return {name: list(column.values()) for name, column in content.items()}
    return content


def _from_text(name: str, value: Any, wanted: Wanted, spelling: Spelling) -> Any:
    """A JSON value with its strings read as cells. A lone word is a setting, and stays."""
    if isinstance(value, str) and not _NUMERAL.fullmatch(value):
        return value
    array = np.array(value, dtype=object)
    flat = array.reshape(-1)
    marks = spelling.missing or ()
    text = [i for i, c in enumerate(flat) if isinstance(c, str) or (marks and str(c) in marks)]
    if not text or (name in wanted.labels and not marks):
        return value
    cells = [str(flat[i]).strip() for i in text]

    def place(position: int) -> str:
        return f"item {text[position] + 1}"

    if name in wanted.labels:
        flat[text] = labels(name, cells, place, spelling)
    else:
        flat[text] = numbers(name, cells, place, spelling, ".")
    return array.tolist()


def read_settings(settings: Sequence[str], wanted: Wanted) -> dict[str, Any]:
    """`name=value` pairs, each a number, a list, `true`, `false` or a word."""
    values = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not (name and equals and text):
            raise ModelError(f"--set takes name=value, as in --set eta=1.1, but got {setting!r}.")
        if name not in wanted.names:
            raise ModelError(
                f"--set names {name!r}, which the model does not take from its data."
                f"{suggestion(name, wanted.names)}"
            )
        values[name] = _setting(name, text)
    return values


def _setting(name: str, text: str) -> Any:
    for parse in (json.loads, int, float, ast.literal_eval):
        try:
            value = parse(text)
        except (ValueError, SyntaxError):
            continue
        if not isinstance(value, tuple) or text.startswith("("):  # 1,5 may be one and a half.
            return value
    if not re.fullmatch(r"[^\W\d][\w -]*", text):
        raise ModelError(
            f"--set cannot read {text!r} for {name!r}. Write a number with a decimal point, a "
            "list such as [1, 2], true, false or a word."
        )
    return text
