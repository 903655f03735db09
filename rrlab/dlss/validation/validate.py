"""`validate`: judge a port of a K or M layer."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict, Unpack, overload

from rrlab.capture.capture import Capture
from rrlab.capture.launch import Launch, Result
from rrlab.dlss.call import LayerCall
from rrlab.dlss.validation.captures import CaptureValidation, load_port, validate_capture
from rrlab.dlss.validation.request import Request
from rrlab.dlss.validation.running import validate_call
from rrlab.dlss.validation.sweep import Means
from rrlab.dlss.validation.validation import Validation
from rrlab.errors import Error
from rrlab.executors import Executor
from rrlab.files import PathLike
from rrlab.model.defaults import PtxSource
from rrlab.numerics.profiles import IDEAL, profile_named
from rrlab.options import remembered


class _Keywords(TypedDict, total=False):
    layer: str | None
    ptx: PtxSource | Literal[False] | None
    variant: str | None
    numerics: str | None
    real_capture: bool
    blocks: Iterable[Sequence[int]] | None
    sample: int | None
    worst: int | None
    threads: int | None
    architecture: str | None
    executor: Executor | None
    progress: bool | None


@overload
def validate(launch: Launch, port: Result | PathLike, **keywords: Unpack[_Keywords]) -> Validation: ...
@overload
def validate(launch: Capture, port: PathLike, **keywords: Unpack[_Keywords]) -> CaptureValidation: ...
@remembered
def validate(
    launch: Launch | Capture,
    port: Result | PathLike,
    *,
    layer: str | None = None,
    ptx: PtxSource | Literal[False] | None = None,
    variant: str | None = None,
    numerics: str | None = None,
    real_capture: bool = False,
    blocks: Iterable[Sequence[int]] | None = None,
    sample: int | None = None,
    worst: int | None = None,
    threads: int | None = None,
    architecture: str | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Validation | CaptureValidation:
    """Check a port's result, or its output folder, in every block of a K or M layer. The worst block decides.

    Given a whole capture, and a folder with an output folder named after each launch folder, it makes one table.

    - `ptx`: by default the capture's. With PTX, both the port and the model are judged against its replay. With none,
      or False, the port is judged against the model.
    - `layer`, `variant`, `threads`, `progress`: as for `reference`.
    - `numerics`: by default "ideal" whatever the capture says, since a port runs on another chip.
    - `real_capture`: the looser limits, for a game's data.
    - `blocks`: check only these.
    - `sample`, `worst`: as d4r's scripts do, check a sample of this many blocks, and replay its `worst` (default 2).
    - `architecture`: what the port ran on, such as "gfx1201". It is only printed.
    - `executor`: as for `replay`. A capture is split by launch, if it has enough of them to keep the workers busy.
    """
    profile = IDEAL if numerics is None else profile_named(numerics)
    named = list(blocks) if isinstance(blocks, Iterable) else blocks
    means = Means(threads, executor, progress)
    request = Request(layer, ptx, variant, profile.name, real_capture, named, sample, worst, architecture, means)
    if not isinstance(launch, Capture):
        call = LayerCall.of(launch, layer)
        return validate_call(call, port if isinstance(port, Result) else load_port(launch, port), request)
    if isinstance(port, Result):
        raise Error("A Result is of one launch. Validate it with that launch, such as capture.launch(NAME).")
    return validate_capture(launch, port, request)
