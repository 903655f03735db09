"""Stand-in."""

import uuid
from pathlib import Path

from rrlab.errors import Error


def write_file(path: Path, data: bytes) -> None:
    unfinished = path.with_name(uuid.uuid4().hex)
    try:
        unfinished.write_bytes(data)
        unfinished.replace(path)
    except OSError as error:
        raise Error(str(error)) from None
    finally:
        unfinished.unlink(missing_ok=True)
