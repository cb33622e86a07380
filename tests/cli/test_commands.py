import errno
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import xarray as xr

from gibbsdsl import api
from gibbsdsl.cli.commands import main
from tests.harness import assert_mean

MODEL = """
import numpyro.distributions as dist
import gibbsdsl as gd

model = gd.Model()
model.variable(lambda centre=0.0: dist.Normal(centre, 1.0), name="mu")
model.observed(lambda mu, sd: dist.Normal(mu, sd), name="y")

def example_data():
    return {"y": [1.0, 3.0], "sd": 1.0}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)
    Path("y.csv").write_text("Y;note\n1,5;a\n2,5;b\n")
    Path("sd.json").write_text(json.dumps({"sd": 1.0, "centre": 9.0}))


def call(line):
    return main(line.split())


def mu(path):
    with xr.open_datatree(path) as draws:
        return draws.posterior["mu"].to_numpy()


@pytest.mark.slow
def test_the_installed_command(tmp_path):
    command = Path(sys.executable).with_name("gibbsdsl")
    if not command.exists():
        pytest.skip("the package is not installed")
    line = [command, "run", "model.py", "--out", "out.nc", "--seed", "1"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("The chains look converged")
    assert not done.stderr
    assert mu("out.nc").shape == (4, 1000)


def test_run_joins_files_and_settings_and_report_says_the_same(capsys):
    inputs = "--data y.csv sd.json --set centre=2.0 model.py"
    assert call(f"run {inputs} --seed 1 --out out.nc --report run.html") == 0
    assert_mean(mu("out.nc"), 2)
    printed = capsys.readouterr().out
    assert call("report out.nc --out again.html") == 0
    assert capsys.readouterr().out.split("Saved")[0] == printed.split("Saved")[0]
    assert Path("again.html").read_bytes() == Path("run.html").read_bytes()
    assert not [name for name in os.listdir() if name.startswith(".") or "partial" in name]


def test_stores_targets_and_continuations(monkeypatch):
    monkeypatch.setattr("gibbsdsl.cli.outputs._LARGEST_COPIED", 0)
    assert call("run model.py --seed 1 --store store --target-ess 6000 --out first.nc") == 0
    assert mu("first.nc").size >= 6000
    assert call("report store --names mu") == 0
    assert call("run model.py --init first.nc --out first.nc") == 0
    assert mu("first.nc").shape == (4, 1000)


def test_a_setting_joins_the_example_data(capsys):
    assert call("plan model.py --set y=[1,null]") == 0
    assert "y_missing" in capsys.readouterr().out


def test_check_fails_a_wrong_conditional(capsys):
    own = "\nmodel.conditional('mu', lambda y: dist.Normal(y.sum() / {0}, {0} ** -0.5), name='own')"
    for precision, status in [(3, 0), (2, 1)]:
        Path("model.py").write_text(MODEL + own.format(precision))
        assert call("check model.py --seed 1") == status
        assert "own" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        ("x = 1", "run model.py", "must define `model"),
        ("x = 1\n1 / 0", "run model.py", "line 2: ZeroDivisionError"),
        ("import gibbsdsl\nmodel = gibbsdsl.Model()", "run model.py", "nothing to sample"),
        (MODEL, "run model.py --data absent.csv", "no data file absent.csv"),
        (MODEL, "run model.py --data y.csv", "reads 'sd'"),
        (MODEL, "run model.py --set mu=1", "does not take from its data"),
        (MODEL, "run model.py --draws 0", "at least 1"),
        (MODEL, "run model.py --report absent/report.html", "folder that exists"),
        (MODEL, "run model.py --report model.py", "overwrite the input"),
        (MODEL, "run model.py --report y.csv", "ending in .html"),
        (MODEL, "report y.csv", "not a whole netCDF file"),
        (MODEL, "report absent.nc", "no file of draws"),
        (MODEL, "report .", "store"),
    ],
)
def test_a_fault_gives_one_message_and_keeps_the_old_output(capsys, source, line, message):
    Path("model.py").write_text(source)
    Path("old.html").write_text("good")
    assert call(f"{line} --out old.html") == 1
    (printed,) = capsys.readouterr().err.splitlines()
    assert message in printed
    assert Path("old.html").read_text() == "good"


@pytest.mark.parametrize("line", ["run", "run model.py --draws many", "sample model.py"])
def test_a_bad_option_gives_one_message(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        call(line)
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_full_disk_keeps_the_old_output(monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("out.nc").write_text("good")
    monkeypatch.setattr(os, "fsync", full)
    assert call("run model.py --seed 1 --out out.nc") == 1
    assert capsys.readouterr().err == "gibbsdsl: Cannot write out.nc: No space left on device.\n"
    assert Path("out.nc").read_text() == "good"


def test_an_interrupted_run_replaces_no_whole_one(monkeypatch):
    def interrupted(*arguments, sample=api.sample, **options):
        warnings.warn("Sampling was interrupted: each chain has 1000 of 2000 draws.", stacklevel=1)
        return sample(*arguments, **options)

    Path("out.nc").write_text("good")
    monkeypatch.setattr(api, "sample", interrupted)
    assert call("run model.py --seed 1 --out out.nc") == 130
    assert Path("out.nc").read_text() == "good"
    assert mu("out.partial.nc").shape == (4, 1000)
