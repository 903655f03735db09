"""`why`. It lies among the views so that its Debugger shows as the stepper."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from rrlab.capture import Launch, Result
from rrlab.capture.samplers import Samplers
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import Sources
from rrlab.debugger.symptom import explain_element
from rrlab.languages.ptx.module_text import PtxSource
from rrlab.languages.replaying import ReplayOptions
from rrlab.options import first_given
from rrlab.widgets.debug import NotebookDebugger


def why(
    launch: Launch,
    output: str,
    index: int | Sequence[int],
    *,
    run: Result | None = None,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    samplers: Samplers | None = None,
    out_of_range: Literal["error", "zero"] = "error",
    max_steps: int | None = None,
    sources: Sources = (),
) -> Explanation[Debugger]:
    """The block, thread and store that last wrote an element, and the statements and values behind it.

    `output` is named as in a Comparison: a region, "surface 56" with (y, x, channel), or "alloc 0" with a byte offset.
    The launch is replayed to find the block, unless `run` is such a replay. The other options are those of `debug`.
    The Explanation's `debugger` is stopped at the store, and its `notes` name the element's other writers.
    """
    if isinstance(run, Result):
        numerics, fuse = first_given(numerics, run.numerics), first_given(fuse, run.fuse)
    setup = ReplayOptions(ptx, numerics, fuse, samplers, out_of_range, max_steps).set_up(launch)
    return explain_element(partial(NotebookDebugger, sources=sources), setup, output, index, run)
