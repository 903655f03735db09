"""`debug` and `why`. They lie among the views so that a notebook shows their Debugger as the stepper."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from rrlab.capture.launch import Launch, Result
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import Sources
from rrlab.debugger.symptom import explain_element
from rrlab.languages.replaying import ReplayOptions
from rrlab.model.defaults import PtxSource
from rrlab.model.images import Samplers
from rrlab.options import first_given

if TYPE_CHECKING:
    from rrlab.widgets.stepper import Stepper


class NotebookDebugger(Debugger):
    __doc__ = Debugger.__doc__

    @cached_property
    def stepper(self) -> Stepper:
        """The widget that shows it."""
        from rrlab.widgets.stepper import Stepper  # so that a script never waits for ipywidgets

        return Stepper(self)

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.stepper._repr_mimebundle_(**options)


def debug(
    launch: Launch,
    block: int | Sequence[int] = (0, 0, 0),
    *,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    samplers: Samplers | None = None,
    out_of_range: Literal["error", "zero"] = "error",
    max_steps: int | None = None,
    earlier_first: bool = False,
    sources: Sources = (),
) -> NotebookDebugger:
    """One block, stopped before its first step. In a notebook it shows as the stepper.

    The options are those of `replay`. The block sees memory as it was before the launch, unless `earlier_first` runs
    the earlier blocks first. `sources` are the kernel's source files or their folders, whose lines are then shown.
    """
    setup = ReplayOptions(ptx, numerics, fuse, samplers, out_of_range, max_steps).set_up(launch)
    return NotebookDebugger(setup, block, earlier_first, sources)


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
