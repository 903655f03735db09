"""Writing out the PTX that a validation replayed. It is the vendor's, so this happens only on request."""

import os
import re
from pathlib import Path

from rrlab.capture.launch import Launch, refuse_inside_its_capture
from rrlab.capture.ptx import find_modules
from rrlab.errors import Error
from rrlab.files import absolute, atomic_folder, read_bytes

_LONGEST_NAME = 200


def save_ptx(launch: Launch, folder: Path) -> None:
    assert launch.defaults.ptx is not None
    refuse_inside_its_capture(launch, folder)
    module = find_modules(launch.defaults.ptx, launch.kernel)[-1]
    name = re.sub(r"[^A-Za-z0-9_]", "_", launch.kernel)[:_LONGEST_NAME]
    target = absolute(folder) / f"{name}.ptx"
    if not os.path.lexists(target):
        with atomic_folder(target.parent) as staging:
            (staging / target.name).write_bytes(module.data)
    elif read_bytes(target) != module.data:  # it may be an edited copy, and nothing in it would tell
        raise Error(f"{target} exists and is not this PTX, so it is left as it is. Move it, or name another folder.")
