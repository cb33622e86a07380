"""Writing a file so that a crash at any moment leaves the old contents or the new."""

import os
import secrets
from pathlib import Path

PARTIAL = ".partial"


def write_atomically(path: Path, contents: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(secrets.token_hex(8) + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
