"""The captures and faulty ports that ship with the package."""

from pathlib import Path

from rrlab.api.opening import open_capture
from rrlab.bundled import EXAMPLE_CAPTURES, EXAMPLE_PORTS
from rrlab.capture.capture import Capture
from rrlab.errors import CaptureError, suggestion


def example_capture(name: str = "window_f16") -> Capture:
    """Open a capture recorded on an H100: "window_f16", "window_fp8", "temporal_filter", "k_enc2" or "m_enc1".

    It holds its PTX, and replays with numerics="sm_90" unless told otherwise.
    """
    return open_capture(_folder(EXAMPLE_CAPTURES, "example", name))


def example_port(name: str) -> Path:
    """The folder of a port, with a planted fault, of an example capture.

    - "k_enc2", "m_enc1": its output, computed as numerics="ideal" does. `stages-X-Y.npz` holds intermediate values of
      its worst block, (X, Y). "k_enc2" also has a GLSL port, built as `correct.spv` and `faulty.spv`, and a HIP port
      for gfx1201, as `correct.hsaco` and `faulty.hsaco`. Each has a fault of its own.
    - "temporal_filter": GLSL, built as the stages `correct.spv` and `faulty.spv`, and for a runner case as
      `case_correct.spv` and `case_faulty.spv`. `short.spv` is a shorter port, with another fault.
    """
    return _folder(EXAMPLE_PORTS, "example port", name)


def _folder(parent: Path, kind: str, name: str) -> Path:
    names = sorted(folder.name for folder in parent.iterdir() if folder.is_dir())
    if name not in names:
        raise CaptureError(f"There is no {kind} {name!r}.{suggestion(str(name), names)} There are: {', '.join(names)}.")
    return parent / name
