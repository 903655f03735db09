"""The captures that ship with the package."""

from rrlab.bundled import EXAMPLE_CAPTURES
from rrlab.capture import Capture, open_capture
from rrlab.errors import CaptureError, suggestion


def example_capture(name: str = "window_f16") -> Capture:
    """Open a capture recorded on an H100: "window_f16", "window_fp8" or "temporal_filter".

    It holds its PTX, and replays with numerics="sm_90" unless told otherwise.
    """
    names = sorted(folder.name for folder in EXAMPLE_CAPTURES.iterdir() if folder.is_dir())
    if name not in names:
        raise CaptureError(
            f"There is no example {name!r}.{suggestion(str(name), names)} There are: {', '.join(names)}."
        )
    return open_capture(EXAMPLE_CAPTURES / name, numerics="sm_90")
