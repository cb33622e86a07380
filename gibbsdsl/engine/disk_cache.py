"""Compiled programs on disk, so that a later process skips XLA.

JAX's own cache is switched on through its global configuration, which belongs to the caller.
"""

from __future__ import annotations

import hashlib
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from gibbsdsl.engine.files import write_atomically

_MOST_BYTES = 2**29
_SUFFIX = ".program"


def compile_or_load(lowered: Any, device: Any, options: dict[str, Any] | None) -> Any:
    """`lowered.compile(options)`. A cache that cannot be read or written is only a miss."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("GIBBSDSL_CACHE", os.path.join(caches, "gibbsdsl"))
    text = lowered.as_text() if folder else ""
    if not folder or "callback" in text:  # A Python callback lives only in this process.
        return lowered.compile(options)
    path = Path(folder) / (_digest(repr((text, options, _machine(device))).encode()) + _SUFFIX)
    with suppress(OSError, RuntimeError, ValueError):
        checksum, _, program = path.read_bytes().partition(b"\n")
        if checksum.decode() == _digest(program):
            path.touch()
            trees = lowered.in_tree, lowered.out_tree
            return deserialize_and_load(program, *trees, device.client, [device])
    compiled = lowered.compile(options)
    with suppress(OSError, RuntimeError, ValueError):
        program = serialize(compiled)[0]
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(path, _digest(program).encode() + b"\n" + program)
        _evict(path.parent)
    return compiled


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _machine(device: Any) -> tuple[Any, ...]:
    """What machine code depends on. Hosts that share a home folder may have other processors."""
    return (
        (jax.__version__, jaxlib.__version__, device.client.platform_version),
        (device.device_kind, device.id, os.environ.get("XLA_FLAGS"), os.cpu_count()),
        (platform.node(), platform.machine(), np.show_config("dicts").get("SIMD Extensions")),
    )


def _evict(folder: Path) -> None:
    """Remove the programs that were used longest ago, down to the limit."""
    files = {path: path.stat() for path in folder.glob("*" + _SUFFIX)}
    total = 0
    for path in sorted(files, key=lambda path: -files[path].st_mtime):
        total += files[path].st_size
        if total > _MOST_BYTES:
            path.unlink()
