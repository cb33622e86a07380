"""Where the peers are installed, and the environment variables that suit each contestant.

Numba needs an older NumPy than this project's, so nutpie and smurff have an environment of their
own. Make it with `SET_UP`, or name another one's interpreter in `GIBBSDSL_PEERS_PYTHON`.
"""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS_PYTHON = os.environ.get("GIBBSDSL_PEERS_PYTHON", str(ROOT / ".venv" / "peers/bin/python"))
SET_UP = "uv venv .venv/peers && uv pip install --python .venv/peers 'nutpie[pymc]' smurff"
# Compilation is timed from nothing.
COLD = {"GIBBSDSL_CACHE": ""}
# Chains already fill the cores.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# One host device leaves cores idle, and the YNN fusions halve THRML's speed and quarter NumPyro's.
JAX_PEER = {
    "XLA_FLAGS": f"--xla_force_host_platform_device_count={os.cpu_count() or 1}"
    " --xla_cpu_experimental_ynn_fusion_type="
}


def why_absent(package: str) -> str | None:
    """What to do, if the peers' environment lacks this package."""
    probe = f"import importlib.util as u; raise SystemExit(not u.find_spec({package!r}))"
    if Path(PEERS_PYTHON).exists() and not subprocess.run([PEERS_PYTHON, "-c", probe]).returncode:
        return None
    return f"it is not installed. Run: {SET_UP}"
