"""`why`. It lies among the views so that its Debugger shows as the stepper."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from rrlab.capture import Launch, Result
from rrlab.capture.samplers import Samplers
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.source_map import Sources
from rrlab.debugger.symptom import explain_element
from rrlab.languages.ptx.module_text import PtxSource
from rrlab.widgets.debug import debug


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
) -> Explanation:
    """The block, thread and store that last wrote an element, and the statements and values behind it.

    `output` is named as in a Comparison: a region, "surface 56" with (y, x, channel), or "alloc 0" with a byte offset.
    The launch is replayed to find the block, unless `run` is such a replay. The other options are those of `debug`.
    The Explanation's `debugger` is stopped at the store, and its `notes` name the element's other writers.
    """
    options = {"ptx": ptx, "numerics": numerics, "fuse": fuse, "samplers": samplers, "out_of_range": out_of_range}
    return explain_element(partial(debug, sources=sources), launch, output, index, run, max_steps=max_steps, **options)
