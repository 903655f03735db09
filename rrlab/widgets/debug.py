"""`debug`, `why` and `blame`. They lie among the views so that a notebook shows their Debugger as the stepper."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from rrlab.api.blaming import as_port_of
from rrlab.api.comparing import compare
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.pairing import IgnoreLike
from rrlab.comparison.tally import Difference
from rrlab.debugger.blame.search import Question, find_blame
from rrlab.debugger.blame.verdict import Blame
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.names import Sources
from rrlab.debugger.steering import Follow, vias_of
from rrlab.debugger.symptom import element_of, explain_element, named_element
from rrlab.dlss.locating import stage_at
from rrlab.errors import Error
from rrlab.languages.replaying import ReplayOptions
from rrlab.model.defaults import PtxSource
from rrlab.model.images import Samplers
from rrlab.options import first_given, remembered

if TYPE_CHECKING:
    from rrlab.widgets.stepper import Stepper


class NotebookDebugger(Debugger):
    __doc__ = Debugger.__doc__

    @cached_property
    def stepper(self) -> Stepper:
        """The widget that shows it."""
        from rrlab.widgets.stepper import Stepper  # so that a script never waits for ipywidgets

        return Stepper(self)

    def _ipython_display_(self) -> None:
        self.stepper._ipython_display_()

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
    output: str | Difference | Comparison,
    index: int | Sequence[int] | None = None,
    *,
    follow: Follow = (),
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
    A Difference takes the place of `output` and `index`, and so does a Comparison, for its worst element.
    `follow` names what the links follow besides data: "addresses", "conditions" or both.

    The launch is replayed to find the block, unless `run` is such a replay. The other options are those of `debug`.
    The Explanation's `debugger` is stopped at the store, and its `notes` name the element's other writers.
    """
    (output, index), vias = named_element(output, index), vias_of(follow)
    if isinstance(run, Result):
        numerics, fuse = first_given(numerics, run.numerics), first_given(fuse, run.fuse)
    setup = ReplayOptions(ptx, numerics, fuse, samplers, out_of_range, max_steps).set_up(launch)
    return explain_element(partial(NotebookDebugger, sources=sources), setup, output, index, run, vias)


@remembered
def blame(
    launch: Launch,
    port: Launch,
    output: str | None = None,
    index: int | Sequence[int] | None = None,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    ignore: IgnoreLike = (),
    observed: Result | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    samplers: Samplers | None = None,
    out_of_range: Literal["error", "zero"] = "error",
    max_steps: int | None = None,
    sources: Sources = (),
    progress: bool | None = None,
) -> Blame:
    """Replay a launch and its port under one profile, and name the lines of the port that make their outputs differ.

    - `port`: from `open_port`, or a launch of another build with the same inputs.
    - `output`, `index`: one element to ask about, as for `why`. By default the worst few are followed.
    - `atol`, `rtol`, `steps`, `ignore`: as for `compare`. What they admit is not blamed.
    - `observed`: what the port gave on a device. If only that is wrong, the verdict says so.

    The other options are those of `debug`, and apply to both sides. Without `fuse`, each keeps its own default.
    """
    port = as_port_of(launch, port)
    if (output is None) != (index is None):
        raise Error('To ask about one element, give its output and its index, as blame(launch, port, "out", (3, 7)).')
    if not isinstance(observed, Result | None):
        raise Error(f"observed= takes a Result, as from load_result or run_shader, not a {type(observed).__name__}.")
    Tolerance(atol, rtol, steps)  # refuse a bad one before the replays
    original = ReplayOptions(None, numerics, fuse, samplers, out_of_range, max_steps).set_up(launch)
    question = Question(
        original,
        ReplayOptions(None, original.profile.name, fuse, samplers, out_of_range, max_steps).set_up(port),
        compare=lambda expected, actual: compare(expected, actual, atol=atol, rtol=rtol, steps=steps, ignore=ignore),
        open_block=partial(NotebookDebugger, sources=sources),
        name_stage=lambda stop: stage_at(stop.run, stop.step, stop.thread),
        element=None if output is None else element_of(launch, output, index),
        observed=observed,
        shown=progress is not False,
    )
    return find_blame(question)
