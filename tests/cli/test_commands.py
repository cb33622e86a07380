import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from gibbsdsl.cli.commands import main
from gibbsdsl.cli.files import read_data
from gibbsdsl.errors import ModelError
from models import pumps

CLEAN = {"hours": [94.3, 1.5], "failures": [5, None]}


def test_run_saves_draws_from_the_installed_command(tmp_path):
    command = [
        Path(sys.executable).with_name("gibbsdsl"),
        "run",
        pumps.__file__,
        "--out",
        "out.nc",
        "--seed",
        "1",
    ]
    if not command[0].exists():
        pytest.skip("the package is not installed")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "rate[9]" in done.stdout
    assert not done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["out.nc"]
    assert xr.open_datatree(tmp_path / "out.nc").posterior["rate"].shape == (4, 1000, 10)


def test_plan_reads_a_data_file(tmp_path, capsys):
    (tmp_path / "data.json").write_text(json.dumps(CLEAN))
    assert main(["plan", pumps.__file__, "--data", str(tmp_path / "data.json")]) == 0
    assert "failures_missing" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define `model"),
        ("x = 1\n1 / 0", "line 2: ZeroDivisionError"),
        ("import gibbsdsl\nmodel = gibbsdsl.Model()", "nothing to sample"),
    ],
)
def test_a_fault_gives_one_message_and_keeps_the_old_output(tmp_path, capsys, source, message):
    (tmp_path / "model.py").write_text(source)
    (tmp_path / "out.nc").write_text("good")
    assert main(["run", str(tmp_path / "model.py"), "--out", str(tmp_path / "out.nc")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "out.nc").read_text() == "good"


def test_an_input_is_never_the_output(tmp_path):
    data = tmp_path / "data.json"
    data.write_text(json.dumps(CLEAN))
    assert main(["run", pumps.__file__, "--data", str(data), "--out", str(data)]) == 1
    assert json.loads(data.read_text()) == CLEAN


def read(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_bytes(text.encode())
    data = read_data(tmp_path / name, CLEAN)
    return {name: data[name] for name in CLEAN}


@pytest.mark.parametrize(
    "text",
    [
        "hours,failures\n94.3,5\n1.5,NA\n",
        "\ufeffHours ; Failures\r\n94,3;5\r\n1,5;\r\n;\r\n",
        "Pump failures\n\npump\thours\tfailures\na\t94.3\t5\n\nb\t1.5\tn/a",
        '"hours","failures",\n"94.3", 5,\n1.5,,\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hours;failures\n1,250;5\n", "line 2: '1,250'.*thousands"),
        ("hours;failures\n1.250;5\n", "line 2: '1.250'.*thousands"),
        ("hours,failures\n94,3,5\n", "line 2 has 3 fields"),
        ("hours,failures\n1,5\n2,five\n", "line 3: 'five'.*--coords"),
        ("hours,hours,failures\n1,2,3\n", "'hours' appears 2 times"),
        ("pump,hours,failures\na,1,5\nTotal,1,5\n", "line 3 has 'Total'"),
        ("", "no rows"),
    ],
)
def test_ambiguous_tables(tmp_path, text, message):
    with pytest.raises(ModelError, match=message):
        read(tmp_path, text)


def test_records_and_arrays(tmp_path):
    assert read(tmp_path, '[{"hours": 94.3, "failures": 5}, {"hours": 1.5}]', "data.json") == CLEAN
    np.savez(tmp_path / "data.npz", hours=CLEAN["hours"])
    assert read_data(tmp_path / "data.npz", CLEAN)["hours"].tolist() == CLEAN["hours"]
