import json
import re
import subprocess
import sys

import pytest

import gibbsdsl as gd
from benchmarks.environments import ROOT
from benchmarks.survey.cases import CASES


def test_no_model_or_public_name_is_left_out():
    source = "".join(path.read_text() for path in (ROOT / "benchmarks/survey").glob("*.py"))
    assert set(gd.__all__) <= set(re.findall(r"\bgd\.(\w+)", source))
    for path in (ROOT / "models").glob("*.py"):
        assert {f"model.{path.stem}", f"cli.run.{path.stem}"} <= set(CASES)


@pytest.mark.slow
def test_rows_have_their_growth_or_say_that_they_met_the_cap(tmp_path):
    def rows(*arguments):
        command = [sys.executable, "-m", "benchmarks.survey", "--json", tmp_path / "rows.json"]
        subprocess.run([*command, *arguments], cwd=ROOT, check=True)
        return json.loads((tmp_path / "rows.json").read_text())

    small, large = rows("call.plan", "--sizes", "1", "10")
    assert large["growth"]["GB"] == large["GB"] / small["GB"]
    assert "cap" in rows("model.pumps", "--cap", "0.2")[0]["note"]
