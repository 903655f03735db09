"""Writing out the PTX that a validation replayed. It is the vendor's, so this happens only on request."""

import re
from pathlib import Path

from rrlab.capture import Launch
from rrlab.capture.files import absolute, staged
from rrlab.capture.launch import refuse_inside_its_capture
from rrlab.ptx.sources import find_modules

_LONGEST_NAME = 200


def save_ptx(launch: Launch, folder: Path) -> None:
    assert launch.defaults.ptx is not None
    refuse_inside_its_capture(launch, folder)
    module = find_modules(launch.defaults.ptx, launch.kernel)[-1]
    name = re.sub(r"[^A-Za-z0-9_]", "_", launch.kernel)[:_LONGEST_NAME]
    with staged(absolute(folder)) as staging:
        (staging / f"{name}.ptx").write_bytes(module.data)
