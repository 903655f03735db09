"""`explore`: open the workbench on a capture."""

from collections.abc import Mapping
from functools import partial

from rrlab.capture import Capture, Launch, Result
from rrlab.capture.capture import occurrences
from rrlab.comparison.tolerance import Tolerance
from rrlab.debugger.names import Sources, source_paths
from rrlab.errors import Error
from rrlab.widgets.linked_views import Dumps, Explorer
from rrlab.widgets.pickers import LaunchPicker
from rrlab.widgets.side_picker import Side, SidePicker


def explore(
    capture: Capture | Launch,
    expected: Side | None = None,
    actual: Side | None = None,
    *,
    kernel: str | None = None,
    frame: int = 1,
    variant: str | None = None,
    dumps: Dumps | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    sources: Sources = (),
) -> Explorer:
    """The workbench: click a bad block, then a wrong element, and the stepper stands at the store that wrote it.

    - `expected`, `actual`: "recording", "replay" or "reference", the last two perhaps with a profile, as in
      "replay ideal"; a port's output folder; a Result; arrays, as for `compare`; or another Capture of the same
      frames. By default the first two that the launch has.
    - `kernel`, `frame`: the launch to start on, as in `capture.launch`. By default that of a Result, or else the first.
    - `variant`: of the reference. `dumps`: a port's stages by block, each as `compare_stages` takes them.
    - `atol`, `rtol`, `steps`: as for `compare`. `sources`: as for `debug`.
    """
    if not isinstance(capture, Capture | Launch):
        raise Error(f"explore takes a Capture, from rrlab.open_capture, or a Launch, not a {type(capture).__name__}.")
    if not isinstance(dumps, Mapping | None) or not all(isinstance(block, tuple) for block in dumps or ()):
        raise Error("dumps= takes a port's stages by block, such as {(2, 1): {'norm': array}}.")
    Tolerance(atol, rtol, steps)  # refuses bad ones now
    sides = SidePicker(expected, actual, variant, {"atol": atol, "rtol": rtol, "steps": steps})
    view = partial(
        Explorer, sides=sides, frame=frame, variant=variant, dumps=dumps or {}, sources=source_paths(sources)
    )
    if isinstance(capture, Launch):
        return view(capture)
    if kernel is None:
        paths = {side.launch.path for side in (expected, actual) if isinstance(side, Result)}
        entries = (entry for entry in capture._entries if entry.kernel)
        found = (place for place, entry in zip(occurrences(capture), entries, strict=True) if entry.path in paths)
        kernel, frame = next(found, (None, frame))
    return view(LaunchPicker(capture, kernel, frame))
