"""What earlier releases stored opens whole, and goes on.

Each `released/<version>.zip` is the store of `sample(draws=20, store=...)` under that version.
"""

import shutil
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest

import gibbsdsl as gd
from tests.harness import assert_moments, build

pytestmark = pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
STORES = sorted((Path(__file__).parent / "released").glob("*.zip"))


def sample(**options):
    model = build(x=dist.Normal(0.0, 2.0), y=lambda x: dist.Normal(x, 2.0))
    settings = {"updates": [gd.Metropolis("x")], "chains": 2, "warmup": 200, "seed": 1}
    return gd.sample(model, {"y": 3.0}, **settings | options)


@pytest.mark.parametrize("archive", STORES, ids=lambda path: path.stem)
def test_a_store_resumes_though_the_plan_has_changed(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    before = gd.open_store(tmp_path).load()
    after = sample(draws=2000, store=tmp_path, updates=[gd.Slice("x")])
    np.testing.assert_array_equal(after.posterior["x"][:, :20], before.posterior["x"])
    rates = after.sample_stats["acceptance_rate_x"]
    assert np.isfinite(rates[:, :20]).all() and np.isnan(rates[:, 20:]).all()
    assert_moments(after.posterior["x"], 1.5, 2.0)


@pytest.mark.parametrize("archive", STORES, ids=lambda path: path.stem)
def test_its_draws_continue_with_their_tuning(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    more = sample(draws=4000, init=gd.open_store(tmp_path))
    assert more.attrs["warmup"] == 0
    assert_moments(more.posterior["x"], 1.5, 2.0)
