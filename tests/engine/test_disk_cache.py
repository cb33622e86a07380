import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gibbsdsl.engine import disk_cache
from tests.engine.test_store import ROOT

ONES = np.ones(3, np.float32)


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """What XLA has been asked to compile, with a cache that starts empty."""
    monkeypatch.setenv("GIBBSDSL_CACHE", str(tmp_path))
    asked, usual = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *a: (asked.append(a), usual(*a))[1])
    return asked


def cached(function):
    return disk_cache.compile_or_load(jax.jit(function).lower(ONES), jax.devices()[0], None)(ONES)


def test_a_program_is_compiled_once_and_a_changed_one_again(compiles):
    before = dict(jax.config.values)
    assert [float(cached(lambda x, c=c: c * x.sum())) for c in (2.0, 2.0, 3.0)] == [6, 6, 9]
    assert len(compiles) == 2
    assert dict(jax.config.values) == before


def test_a_damaged_program_is_replaced(compiles, tmp_path):
    cached(jnp.sum)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert cached(jnp.sum) == cached(jnp.sum) == 3
    assert len(compiles) == 2


def test_the_cache_may_be_off_or_unwritable(compiles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    for folder in ("", "file/cache"):
        monkeypatch.setenv("GIBBSDSL_CACHE", folder)
        assert cached(jnp.sum) == 3
    assert os.listdir() == ["file"]


def test_only_old_programs_are_evicted(compiles, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    cached(jnp.sum)
    (old,) = tmp_path.glob("*.program")
    os.utime(old, (0, 0))
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 1.5 * old.stat().st_size)
    cached(jnp.prod)
    assert not old.exists() and len(list(tmp_path.iterdir())) == 2


def test_a_callback_is_not_cached(compiles, tmp_path):
    assert cached(lambda x: jax.pure_callback(np.negative, x, x))[0] == -1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pumps", "mixture", "rats", "recommender", "denoise", "topics"])
def test_a_second_process_compiles_nothing_and_takes_the_same_store(name, tmp_path):
    code = (
        f"import sys, gibbsdsl as gd; from models.{name} import model, example_data; "
        "options = {'seed': 1, 'draws': 5, 'warmup': 5}; "
        "print(gd.sample(model, example_data(), **options).sample_stats['lp'].values.tolist()); "
        "gd.sample(model, example_data(), store=sys.argv[1], **options)"
    )

    def run():
        command = [sys.executable, "-W", "ignore", "-c", code, tmp_path / "store"]
        environment = os.environ | {"GIBBSDSL_CACHE": str(tmp_path / "cache")}
        printed = subprocess.check_output(command, cwd=ROOT, env=environment)
        return printed, {path.name: path.stat().st_ino for path in (tmp_path / "cache").iterdir()}

    assert run() == run()
