"""The notebooks run, in one kernel, and still show what their stored output shows."""

import os
import re
import tempfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "docs" / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def kernel():
    with tempfile.TemporaryDirectory() as folder:
        sockets = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
        manager = KernelManager(kernel_name="python3", **sockets)
        # Notebooks sample for long enough to repay the optimiser, which the quick tests turn off.
        manager.start_kernel(cwd=folder, env={**os.environ, "XLA_FLAGS": ""})
        yield manager
        manager.shutdown_kernel(now=True)


def shown(notebook):
    """For each cell, the kinds of rich output that it has."""
    return [
        {kind for output in cell.outputs for kind in output.get("data", ())}
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, kernel):
    notebook = nbformat.read(path, as_version=4)
    stored = shown(notebook)
    assert any(stored)
    assert not re.search(r"site-packages|ipykernel_\d", path.read_text("utf-8"))

    notebook.cells.append(nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert shown(notebook)[:-1] == stored
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    assert "ConvergenceWarning" not in outputs
    assert "Do not rely on these draws" not in outputs
