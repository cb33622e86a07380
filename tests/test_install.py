"""The command works outside the checkout, however the package was installed."""

import shutil
import subprocess
from pathlib import Path

import pytest
import xarray as xr

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_run_after_installing(source, tmp_path):
    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    shutil.copy(ROOT / ".python-version", tmp_path)
    shutil.copy(ROOT / "models" / "pumps.py", tmp_path)
    call("uv", "venv", "env")
    if source == "wheel":
        call("uv", "build", "--wheel", "--out-dir", "dist", ROOT)
    package = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    call("uv", "pip", "install", "--python", "env", package)
    call(tmp_path / "env/bin/gibbsdsl", "run", "pumps.py", "--out", "out.nc")
    assert xr.open_datatree(tmp_path / "out.nc").posterior["alpha"].shape == (4, 1000)
