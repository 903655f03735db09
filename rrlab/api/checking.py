"""`check`, for a launch in any language."""

from collections.abc import Iterable, Sequence
from typing import Literal

from rrlab.capture.launch import Launch
from rrlab.debugger.checks.check import check_blocks
from rrlab.debugger.checks.findings import Findings
from rrlab.debugger.names import Sources
from rrlab.languages.replaying import ReplayOptions
from rrlab.model.defaults import PtxSource
from rrlab.model.images import Samplers


def check(
    launch: Launch,
    blocks: Iterable[Sequence[int]] | Literal["all"] | None = None,
    *,
    ptx: PtxSource | None = None,
    numerics: str | None = None,
    fuse: bool | None = None,
    samplers: Samplers | None = None,
    max_steps: int | None = None,
    earlier_first: bool = False,
    sources: Sources = (),
    progress: bool | None = None,
) -> Findings:
    """Run some blocks, each by itself, and list what they do that is undefined or that a port must mind.

    `blocks` is a list of (x, y) or (x, y, z) tuples, or "all"; by default the first, a middle one and the last.
    The other options are those of `replay` and `debug`.
    """
    setup = ReplayOptions(ptx, numerics, fuse, samplers, "zero", max_steps).set_up(launch)
    return check_blocks(setup, blocks, earlier_first, sources, shown=progress is not False)
