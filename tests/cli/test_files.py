"""Data files give the clean file's values, or a message that names the cause."""

import json

import numpy as np
import pandas as pd
import pytest

from gibbsdsl.cli.cells import Spelling
from gibbsdsl.cli.files import read_files, read_settings
from gibbsdsl.cli.wanted import Wanted
from gibbsdsl.errors import ModelError

CLEAN = {"run_hours": [1094.3, 1.25], "failures": [5, None]}
WANTED = Wanted([*CLEAN, "site", "eta"], ["site"], ["eta"])


@pytest.fixture
def read(tmp_path):
    def read(*texts, suffix=".csv", **spelling):
        paths = [tmp_path / f"{number}{suffix}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        data = read_files(paths, WANTED, Spelling(**spelling))
        return {name: data[name] for name in data if name in WANTED.names}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "run_hours,failures\n1094.3,5\n1.25,NA\n",
        "\ufeffRun Hours ; Failures\r\n1094,3;5\r\n1,25;\r\n;\r\n",
        "Pump failures\n\npump\trun.hours\tfailures\na\t1094.3\t5\n\nb\t1.25\tn/a",
        '"run_hours","failures",\n"1094.3", 5,\n1.25,,\n',
        'sep=,\r,RUN_HOURS,failures\r0,"1,094.3",5\r1,1.250,#N/A\r',
        "Failures, by pump;\nrun-hours;failures\n1.094,3;5\n1,250;-\n",
        "run_hours|failures\n1\u202f094,3|+5\n1,25e0|null\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run_hours;failures\n1,250;5\n", "line 2: '1,250'.*thousands.*--decimal"),
        ("run_hours;failures\n1.250;5\n", "line 2: '1.250'.*thousands"),
        ("run_hours;failures\n2,5;5\n1.250;5\n", "line 3: '1.250'.*thousands"),
        ('run_hours,failures\n2.5,"1,250"\n', "line 2: '1,250'.*thousands"),
        ("run_hours;failures\n2.5;1\n2,5;1\n", "line 3: '2,5'.*one decimal mark"),
        ("run_hours,failures\n94,3,5\n", "line 2 has 3 fields"),
        ("run_hours\n94,3\n", "line 2 has 2 fields.*--decimal ,"),
        ("failures\n1\n\n2\n", "line 3 is empty"),
        ("run_hours,failures\n1,5\n2,five\n", "line 3: 'five'.*--coords"),
        ("run_hours,failures\n1_0,5\n", "'1_0'.*not a plain number"),
        ("run_hours,failures\n-,-\n1,5\n", "line 2.*units"),
        ("run_hours,run_hours,failures\n1,2,3\n", "'run_hours' appears 2 times"),
        ("Run Hours,RUN HOURS\n1,2\n", "'run_hours' appears 2 times"),
        ("site\na\nsite\nb\n", "line 3 repeats the header"),
        ("pump,run_hours,failures\na,1,5\nTotal,1,5\n", "line 3 has 'Total'"),
        ("site,failures\nNA,1\nEU,2\n", "line 2: 'NA'.*label or a missing value"),
        ("94.3,5\n1.5,2\n", "no header names a column"),
        ("site\nZürich\n".encode("cp1252"), "not UTF-8.*--encoding"),
        ("", "no rows"),
    ],
)
def test_ambiguous_tables(read, text, message):
    with pytest.raises(ModelError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    text = "run_hours;site\n1,250;NA\n-99;EU\n"
    assert read(text, decimal=",", missing=[""]) == {"run_hours": [1.25, -99], "site": ["NA", "EU"]}
    found = read(text.encode("utf-16"), decimal=".", missing=["NA", "-99"], encoding="utf-16")
    assert found == {"run_hours": [1250, None], "site": [None, "EU"]}
    assert read("run_hours\n94,3\n", decimal=",") == {"run_hours": [94.3]}


def test_another_column_shows_the_decimal_mark(read):
    assert read("run_hours;eta\n1,250;0,5\n") == {"run_hours": [1.25], "eta": [0.5]}


def test_labels(read):
    assert read("site\n10\n9.0\n")["site"] == [10, 9]
    assert read("site\n010\n9\n")["site"] == ["010", "9"]
    with pytest.warns(UserWarning, match="'North' and 'north'"):
        read("site\nNorth\nnorth\n")


FRAME = pd.DataFrame(CLEAN).astype({"failures": "Int64"})


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(CLEAN),
        '{"Run Hours": ["1094.3", 1.25], "failures": [5, "NA"], "ETA": 3}',
        '[{"run_hours": 1094.3, "failures": 5}, {"run_hours": 1.25}]',
        *(FRAME.to_json(orient=orient) for orient in ("columns", "records", "split", "table")),
    ],
)
def test_json(read, text):
    assert read(text, suffix=".json") == CLEAN


def test_binary_files_and_json_lines(read, tmp_path):
    assert read(FRAME.to_json(orient="records", lines=True), suffix=".jsonl") == CLEAN
    np.savez(tmp_path / "a.npz", run_hours=CLEAN["run_hours"])
    assert read((tmp_path / "a.npz").read_bytes(), suffix=".npz")["run_hours"][1] == 1.25
    found = read(FRAME.assign(site=["a", "b"]).set_index("site").to_parquet(), suffix=".parquet")
    assert found["failures"].tolist() == [5, pd.NA]
    assert found["site"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ('{"eta": 1,\n}', ".json", "not JSON at line"),
        ('{"eta": 1, "eta": 2}', ".json", "'eta' appears 2 times"),
        ('{"failures": [1, "two"]}', ".json", "item 2: 'two'"),
        ("[1, 2]", ".json", "object of named arrays"),
        ("text", ".npz", "not an archive"),
        ("text", ".parquet", "0.parquet: "),
        ("text", ".xlsx", "must be a .csv"),
    ],
)
def test_broken_files(read, text, suffix, message):
    with pytest.raises(ModelError, match=message):
        read(text, suffix=suffix)


def test_several_files(read):
    hours = "id,run_hours\na,1094.3\nb,1.25\n"
    assert read(hours, "id,failures\na,5\nb,\n") == CLEAN
    with pytest.raises(ModelError, match="'id' in different orders"):
        read(hours, "id,failures\nb,\na,5\n")
    with pytest.raises(
        ModelError, match=r"0.csv and .*1.csv have different values for 'run_hours'"
    ):
        read(hours, "run_hours\n1\n2\n")


@pytest.mark.parametrize(
    ("text", "value"),
    [("3", 3), ("3.0", 3.0), (".5", 0.5), ("true", True), ("[1, 2]", [1, 2]), ("logit", "logit")],
)
def test_settings(text, value):
    assert repr(read_settings([f"eta={text}"], WANTED)) == repr({"eta": value})


@pytest.mark.parametrize(
    ("setting", "message"),
    [("eta", "name=value"), ("etta=1", "Did you mean 'eta'"), ("eta=1,5", "decimal point")],
)
def test_bad_settings(setting, message):
    with pytest.raises(ModelError, match=message):
        read_settings([setting], WANTED)
