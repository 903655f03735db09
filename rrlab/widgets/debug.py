"""`debug`: a Debugger that a notebook shows as the stepper."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from rrlab.capture.launch import Launch
from rrlab.capture.samplers import Samplers
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.names import Sources
from rrlab.languages.ptx.module_text import PtxSource
from rrlab.languages.replaying import ReplayOptions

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
