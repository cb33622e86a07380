"""Chains on several devices and hosts. Each needs processes of its own, and so is slow."""

import os
import socket
import subprocess
import sys

import jax
import pytest
import xarray as xr

import gibbsdsl as gd
from tests.engine.test_store import ROOT, sample

pytestmark = pytest.mark.filterwarnings("ignore::gibbsdsl.ConvergenceWarning")
CALLS = {
    "few": {"chains": 1},
    "ragged": {"chains": 37},
    "target": {"target_ess": 200, "chains": 16, "superchains": 4, "warmup": 0, "draws": 8},
}
HOST = """
import functools, sys
import jax, pytest
from jax._src.lib import _jax

# Gloo would listen on whatever address the host's name has.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
folder, address, index = sys.argv[1], f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)

import gibbsdsl as gd
from gibbsdsl.engine import fleet, store
from tests.engine.test_fleet import CALLS, sample
from tests.engine.test_store import fill_the_disk

moved, work = set(), fleet.Fleet._work
def watched(self, share, *rest):
    work(self, share, *rest)
    for chains in (self._groups[position].chains for position in share):
        moved.update((chains.device, chain) for chain in chains.tolist())
fleet.Fleet._work = watched
sample(chains=4)
assert moved == {(device, 2 * index + i) for i, device in enumerate(jax.local_devices())}, moved

for name, options in CALLS.items():
    sample(**options).to_netcdf(f"{folder}/{name}{index}.nc")
sample(seed=None).to_netcdf(f"{folder}/fresh{index}.nc")
with pytest.raises(gd.ModelError, match="Every host must make the same call"):
    sample(seed=index)
if index:
    sample(device=jax.local_devices()).to_netcdf(f"{folder}/alone.nc")

store._WINDOW_BYTES, store._LEAST_SECONDS = 2000, 0
with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
    fill_the_disk(patch, store.Path(folder, "store"), 12)
    sample(store=f"{folder}/store")
sample(store=f"{folder}/store").to_netcdf(f"{folder}/stored{index}.nc")
"""


@pytest.mark.slow
def test_two_hosts_of_two_devices_give_the_draws_of_one(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-W", "ignore", "-c", HOST, str(tmp_path), str(port)]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    hosts = [subprocess.Popen([*command, str(i)], cwd=ROOT, env=environment) for i in range(2)]
    try:
        assert [host.wait(200) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()

    def saved(name):
        return xr.open_datatree(tmp_path / f"{name}.nc")

    for name, options in (CALLS | {"stored": {}}).items():
        expected = sample(**options)
        xr.testing.assert_equal(saved(f"{name}0"), expected)
        xr.testing.assert_equal(saved(f"{name}1"), expected)
    xr.testing.assert_identical(saved("fresh0"), saved("fresh1"))
    xr.testing.assert_equal(saved("alone"), sample())


def test_a_list_of_devices():
    xr.testing.assert_identical(sample(device=jax.local_devices()), sample(device="cpu"))
    for device in ([], ["cpu"], 0):
        with pytest.raises(gd.ModelError, match="a list of devices"):
            sample(device=device)
