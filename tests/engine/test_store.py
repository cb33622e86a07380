"""`store=`: exact resumption after kills and full disks, and what is refused."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr

import gibbsdsl as gd
from gibbsdsl.engine import checkpoints, files, runner, store
from gibbsdsl.engine.fingerprints import of_model
from gibbsdsl.tracing.builder import trace
from tests.harness import build

pytestmark = pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
ROOT = Path(__file__).parents[2]
DATA = {"y": [0.3, 1.9, -0.4], "town": ["Ely", "Rye", "Ely"]}
OPTIONS = {
    "updates": [gd.Metropolis("x")],
    "coords": {"town": ["Ely", "Rye"]},
    "summarize": ["x", "s"],
    "keep": ["x", "s"],
    "seed": 1,
    "chains": 3,
    "warmup": 30,
    "draws": 50,
    "thin": 3,
}


def make_model(spread=2.0):
    model = build(s=gd.Finite([-1, 1], 3), y=lambda x, town, s: dist.Normal(x[town] + s, 1.0))
    model.variable(lambda: dist.Normal(0.0, spread), name="x", dims="town")
    return model


def sample(model=None, data=DATA, **options):
    return gd.sample(model or make_model(), data, **OPTIONS | options)


def assert_same(found, expected):
    found = found.copy()
    assert found.attrs.pop("complete") == 1
    xr.testing.assert_identical(found, expected)


@pytest.fixture(scope="module")
def expected():
    return sample()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    sample(store=folder)
    return folder


@pytest.fixture
def small_steps(monkeypatch):
    """Rounds that end between draws, chunks of a few draws, and a checkpoint after each round."""
    legs = runner.Runner._legs

    def short_legs(self, window):
        self._sweeps = 23
        return legs(self, window)

    monkeypatch.setattr(runner.Runner, "_legs", short_legs)
    monkeypatch.setattr(store, "_WINDOW_BYTES", 2000)
    monkeypatch.setattr(store, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(store, "_OVERHEAD", np.inf)


def fill_the_disk(monkeypatch, folder, after):
    """Writes fail with their bytes half out, from the `after`-th on.

    It counts from the first checkpoint, or if it is negative, from the very first write.
    """
    count = itertools.count()

    def fsync(descriptor):
        if (after < 0 or (folder / checkpoints.FILE).exists()) and next(count) >= abs(after):
            os.ftruncate(descriptor, 5)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", fsync)


def test_a_store_holds_the_same_result(finished, expected, tmp_path):
    assert_same(gd.open_store(str(finished)), expected)
    assert_same(sample(store=finished, seed=None), expected)
    gd.open_store(finished).to_netcdf(tmp_path / "copy.nc")
    for group, name in (("posterior", "x"), ("summary", "x_sd")):
        plain = xr.open_zarr(finished, group=group, consolidated=False)
        np.testing.assert_array_equal(plain[name], expected[group][name])


def full_disks(limits, folder, monkeypatch, expected, **options):
    stops = []
    for after in limits:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="same call resumes"):
            fill_the_disk(patch, folder, after)
            sample(store=folder, **options)
        if (folder / checkpoints.FILE).exists():
            stops.append(gd.open_store(folder))
            assert not stops[-1].attrs["complete"]
    assert_same(sample(store=folder, **options), expected)
    return stops


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, small_steps, expected):
    stops = full_disks([-9, 1, 14, 8], tmp_path, monkeypatch, expected)
    draws = [stop.posterior.sizes["draw"] for stop in stops]
    assert 0 == draws[0] < draws[1] < draws[2] < 50


@pytest.mark.slow
@pytest.mark.parametrize("after", [*range(-50, 0, 10), *range(16), 30, 44])
def test_a_disk_may_fill_at_any_write(tmp_path, monkeypatch, small_steps, expected, after):
    full_disks([after], tmp_path, monkeypatch, expected)


def test_ctrl_c_is_resumed(tmp_path, monkeypatch, small_steps, expected):
    advanced = store.Store.advanced

    def interrupting(self, progress):
        advanced(self, progress)
        if progress.draws > 10:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="same call resumes"):
        patch.setattr(store.Store, "advanced", interrupting)
        part = sample(store=tmp_path)
    count = part.posterior.sizes["draw"]
    assert 10 < count < 50
    xr.testing.assert_equal(part.posterior["x"], expected.posterior["x"][:, :count])
    np.testing.assert_allclose(part["summary"]["x_mean"], part.posterior["x"].mean("draw"))
    assert_same(sample(store=tmp_path), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": DATA | {"y": [0.3, 1.9, -0.400001]}}, "other data"),
        ({"model": make_model(2.000001)}, "another model"),
        ({"seed": 2}, "seed=1, which is 2"),
        ({"draws": 20}, "draws=50, which is 20"),
        ({"init": {"x": 0.0}}, "another `init`"),
        pytest.param({"updates": [gd.Slice("x")]}, "another plan", marks=pytest.mark.slow),
        pytest.param({"scan": "random"}, "another scan", marks=pytest.mark.slow),
        pytest.param({"fix": {"s": [1, np.nan, 1]}}, "another model", marks=pytest.mark.slow),
        pytest.param({"keep": "x"}, "another `keep`", marks=pytest.mark.slow),
        pytest.param({"dtype": "float32"}, "dtype='float64'", marks=pytest.mark.slow),
    ],
)
def test_another_call_is_refused(finished, change, message):
    before = (finished / checkpoints.FILE).read_bytes()
    with pytest.raises(gd.ModelError, match=message):
        sample(store=finished, **change)
    assert (finished / checkpoints.FILE).read_bytes() == before


def test_a_change_inside_opaque_code_is_another_model():
    def fingerprint(decay):
        def term(x):
            return -(jax.lax.scan(lambda c, v: (decay * c + jnp.sin(v), c), 0.0, x)[0] ** 2)

        return of_model(trace(build(term, x=dist.Normal(0.0, 1.0).expand([3])), None, None, None))

    assert fingerprint(0.5) == fingerprint(0.5) != fingerprint(0.6)


def test_a_second_writer_is_refused(finished):
    with (
        store.locked(finished, store.Hosts()),
        pytest.raises(gd.ModelError, match="Another run is writing"),
    ):
        sample(store=finished)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.partial").write_text("Chapter 1")
    for path in (tmp_path, tmp_path / "thesis.partial"):
        with pytest.raises(gd.ModelError, match="is not a store"):
            sample(store=path)
    with pytest.raises(gd.ModelError, match="has no checkpoint"):
        gd.open_store(tmp_path)
    with pytest.raises(gd.ModelError, match="path of a folder"):
        sample(store=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.partial"]


def test_damage_is_never_read_as_draws(finished, tmp_path, monkeypatch):
    folder = shutil.copytree(finished, tmp_path / "copy")
    chunk = folder / "posterior/x/c/0/0/0"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    with pytest.raises(ValueError, match="checksum"):
        gd.open_store(folder)
    chunk.unlink()
    with pytest.raises(Exception, match=r"(?i)chunk"):
        gd.open_store(folder)
    monkeypatch.setattr(checkpoints, "FORMAT", 0)
    with pytest.raises(gd.ModelError, match="format 1, which needs a newer"):
        gd.open_store(folder)
    (folder / checkpoints.FILE).write_bytes((finished / checkpoints.FILE).read_bytes()[:-99])
    with pytest.raises(gd.ModelError, match="is damaged"):
        sample(store=folder)
    (folder / checkpoints.FILE).unlink()
    with pytest.raises(gd.ModelError, match="has lost its checkpoint"):
        sample(store=folder)


@pytest.mark.slow
def test_more_draws_extend_a_store_and_a_store_serves_as_init(tmp_path):
    sample(store=tmp_path / "a", summarize=(), draws=20)
    whole = sample(summarize=(), draws=3000)
    more = sample(store=tmp_path / "b", summarize=(), draws=30, init=gd.open_store(tmp_path / "a"))
    np.testing.assert_array_equal(more.posterior["x"], whole.posterior["x"][:, 20:50])
    assert_same(sample(store=tmp_path / "a", summarize=(), draws=3000), whole)


@pytest.mark.slow
def test_a_target_is_resumed(tmp_path, monkeypatch, small_steps):
    options = {"target_ess": 100, "draws": 10, "warmup": 0, "thin": 1}
    monkeypatch.setattr(store, "_WINDOW_BYTES", 20_000)
    whole = sample(**options)
    assert whole.attrs["warmup"] > 0
    stops = full_disks([20, 21, 22, 23, 24, 25, 26], tmp_path, monkeypatch, whole, **options)
    assert len({stop.attrs["warmup"] for stop in stops}) > 1


def child(code, *arguments):
    prelude = "import sys; from tests.engine.test_store import *; "
    command = [sys.executable, "-W", "ignore", "-c", prelude + code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_random_kills_change_no_draw(tmp_path, seed):
    """Each child spends nearly all its time writing, so that is where the kills land."""
    code = (
        "store._WINDOW_BYTES, store._LEAST_SECONDS, store._OVERHEAD = 20_000, 0, 3; "
        "create, save = store.Store.__init__, store.Store._save; "
        "store.Store._save = lambda *a: (save(*a), print(flush=True)); "
        "store.Store.__init__ = lambda *a: (print(flush=True), create(*a))[1]; "
        "sample(store=sys.argv[1], draws=30_000, warmup=20_000)"
    )
    rng, sweeps = np.random.default_rng(seed), []
    for kill in range(10):
        with child(code, tmp_path) as process:
            # Waiting for checkpoints spreads the kills over the run, however busy the machine is.
            for _ in range(1 if kill < 2 else rng.integers(3, 9)):
                assert process.stdout.readline()
            if kill == 5:
                with pytest.raises(gd.ModelError, match="Another run is writing"):
                    sample(store=tmp_path)
            time.sleep(rng.uniform(0, 0.2))
            process.kill()
        if (tmp_path / checkpoints.FILE).exists():
            sweeps.append(gd.open_store(tmp_path)["sampler_state"].attrs["sweep"])
    assert sweeps == sorted(sweeps) and len(set(sweeps)) > 3
    options = {"draws": 30_000, "warmup": 20_000}
    assert_same(sample(store=tmp_path, **options), sample(**options))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_does_not_grow_with_the_draws(tmp_path):
    code = (
        "import re; model = build(x=dist.Normal(0.0, 1.0).expand([20_000]))\n"
        "for draws in 200, 2000:\n"
        "    found = gd.sample(model, draws=draws, warmup=0, store=f'{sys.argv[1]}/{draws}')\n"
        "    assert abs(float(found.posterior['x'][:, -1].std()) - 1) < 0.02\n"
        "    print(re.search(r'VmHWM:(.*)kB', Path('/proc/self/status').read_text())[1])"
    )
    with child(code, tmp_path) as process:
        short, long = map(int, process.communicate()[0].split())
    print(short, long)
    assert (long - short) * 1024 < 0.2 * 4 * 2000 * 20_000 * 8


@pytest.mark.slow
@pytest.mark.parametrize("updates", [[gd.NUTS("x")], [gd.Tempering()]], ids=["NUTS", "tempering"])
def test_updates_with_a_large_tuning_are_resumed(tmp_path, monkeypatch, small_steps, updates):
    whole = sample(updates=updates)
    full_disks([5, 14], tmp_path / "store", monkeypatch, whole, updates=updates)
    sample(updates=updates, draws=20).to_netcdf(tmp_path / "draws.nc")
    rest = sample(updates=updates, draws=30, init=xr.open_datatree(tmp_path / "draws.nc"))
    np.testing.assert_array_equal(rest.posterior["x"], whole.posterior["x"][:, 20:])
