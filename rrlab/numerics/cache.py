"""The folder that keeps compiled code between processes. Losing it, or failing to write it, only costs time."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("RRLAB_CACHE_DIR") or platformdirs.user_cache_dir("rrlab", appauthor=False))


def holds(name: str) -> bool:
    return os.path.isfile(_path(name))


def fetch(name: str, make: Callable[[], bytes]) -> bytes:
    """What is stored under `name`, made and stored first if it is missing or damaged."""
    path = _path(name)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    content = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        os.replace(file.name, path)
    return content


def _path(name: str) -> Path:
    return folder() / "routines" / name
