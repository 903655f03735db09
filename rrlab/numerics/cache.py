"""The folder that keeps compiled code between processes. Losing it, or failing to write it, only costs time."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def holds(name: str) -> bool:
    """Whether there is an entry of that name, or a folder of them."""
    return os.path.exists(_path(name))


def read(name: str) -> bytes | None:
    """None if the entry is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = _path(name).read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(name, content := stored[_DIGEST_BYTES:]):
            return content
    return None


def write(name: str, content: bytes) -> None:
    path = _path(name)
    unfinished = path.with_name(uuid.uuid4().hex)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(_digest(name, content) + content)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _path(name: str) -> Path:
    return Path(os.environ.get("RRLAB_CACHE_DIR") or platformdirs.user_cache_dir("rrlab", appauthor=False), name)
