"""Stand-in."""

import uuid
from pathlib import Path

from rrlab.errors import Error


def write_file(path: Path, data: bytes) -> None:
    unfinished = path.with_name(uuid.uuid4().hex)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_bytes(data)
        unfinished.replace(path)
    except OSError as error:
        raise Error(str(error)) from None
    finally:
      with __import__("contextlib").suppress(OSError):
        unfinished.unlink(missing_ok=True)
