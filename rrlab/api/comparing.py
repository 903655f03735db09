"""`compare`, and the replays that it may need."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

import numpy as np

from rrlab.capture.capture import Capture
from rrlab.capture.launch import Launch, Result
from rrlab.comparison.building import Comparable, Ownership, build_comparison, code_text
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.elements import Tolerance
from rrlab.comparison.launches import (
    CaptureComparison,
    LaunchComparison,
    Method,
    compare_captures,
    compare_launches,
    settle,
)
from rrlab.comparison.pairing import IgnoreLike
from rrlab.dlss.call import LayerCall
from rrlab.errors import Error
from rrlab.model.launch import has_code
from rrlab.model.regions import Region
from rrlab.options import call_of, remembered

OTHER_MEMORY = "The port runs on the memory of another launch. Open it on this one, with rrlab.open_port."

_Compare = TypeVar("_Compare", bound=Callable[..., object])


def _replaying_ports(function: _Compare) -> _Compare:
    """Put Results in the place of a port and its partner, before the call is remembered for reports."""

    @wraps(function)
    def wrapper(expected: object, actual: object, **options: object) -> object:
        if isinstance(expected, Launch) and isinstance(actual, Launch) and (expected.original or actual.original):
            if not share_memory(expected, actual):
                raise Error(OTHER_MEMORY)
            expected, actual = _result_of(expected), _result_of(actual)
        return function(expected, actual, **options)

    return cast("_Compare", wrapper)


@overload
def compare(
    expected: Capture,
    actual: Capture,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
) -> CaptureComparison: ...
@overload
def compare(
    expected: Launch, actual: Launch, *, atol: float | None = None, rtol: float | None = None, steps: int | None = None
) -> Any: ...  # a LaunchComparison, or a Comparison if either is a port
@overload
def compare(
    expected: Comparable,
    actual: Comparable,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    ignore: IgnoreLike = (),
    regions: Region | Iterable[Region] = (),
    owners: Result | None = None,
) -> Comparison: ...
@_replaying_ports
@remembered
def compare(
    expected: Comparable | Capture | Launch,
    actual: Comparable | Capture | Launch,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    steps: int | None = None,
    ignore: IgnoreLike = (),
    regions: Region | Iterable[Region] = (),
    owners: Result | None = None,
) -> Comparison | CaptureComparison | LaunchComparison:
    """Compare two Results of a launch, byte for byte and block by block.

    Either side may be a NumPy array, or arrays by output name.

    - `atol`, `rtol`, `steps`: an element passes within `atol + rtol * |expected|`, or within `steps` representable
      values. They decide `.passed`, and never `.identical`.
    - `ignore`: surface channels, as "56:3" or (56, 3), and bytes, as "alloc0:256-512" or (0, range(256, 512)).
    - `regions`: tensors besides those that the launch knows. Bytes outside any region are only counted.
    - `owners`: a Result that knows which block wrote what, for when neither side does. Without it, a launch with PTX
      is replayed if anything differs, a K or M layer has its windows, and any other is divided into tiles.

    A port stands for its replay, and the launch that it is compared with for its recording, or else its replay.
    Blocks are the port's, unless only the other side is a partial run; `blocks.source` says whose they are.

    Two Captures of the same frames, or one Launch from each, are compared by their recordings, with memory paired by
    argument offset. That finds the first launch whose inputs agree and whose outputs differ. Only tolerances apply.
    """
    tolerance = Tolerance(atol, rtol, steps)
    if isinstance(expected, Capture | Launch) or isinstance(actual, Capture | Launch):
        if ignore or regions or owners is not None:
            raise Error("ignore=, regions= and owners= are for Results. Give a capture its regions in open_capture.")
        return _compare_runs(expected, actual, Method(tolerance, partial(_borrow, None), _replay_both))
    if owners is not None and not (isinstance(owners, Result) and owners.writes is not None):
        raise Error("owners= takes a Result that knows which block wrote what, such as one from rrlab.replay.")
    given = list(regions) if isinstance(regions, Iterable) else [regions]
    if not all(isinstance(region, Region) for region in given):
        raise Error("regions= takes Region objects. A regions file goes to open_capture(path, regions=FILE).")
    comparison = build_comparison(expected, actual, tolerance, ignore, given, partial(_borrow, owners))
    for replayed, other in ((expected, actual), (actual, expected)):
        if call_of(replayed, "replay") and isinstance(other, Result) and not other.numerics:
            comparison.pairing = replace(comparison.pairing, find_causes=partial(_hazards, replayed))
    return comparison


def _hazards(replayed: Any) -> list[str]:
    from rrlab.api.checking import hazards_of  # slow to import, and most comparisons do not need it

    return hazards_of(replayed)


def _compare_runs(expected: object, actual: object, method: Method) -> CaptureComparison | LaunchComparison:
    if isinstance(expected, Capture) and isinstance(actual, Capture):
        return compare_captures(expected, actual, method)
    if isinstance(expected, Launch) and isinstance(actual, Launch):
        launch = compare_launches(expected, actual, method)
        return settle(launch) if launch.outcome == "may diverge" else launch
    raise Error(
        f"A {type(expected).__name__} cannot be compared with a {type(actual).__name__}. Give two Captures, two "
        "Launches, or two Results, such as launch.recorded and rrlab.replay(launch)."
    )


def share_memory(first: Launch, second: Launch) -> bool:
    """Whether they are one launch, perhaps opened twice, or ports of it."""
    first, second = first.original or first, second.original or second
    return first is second or (first.path is not None and (first.path, first.args) == (second.path, second.args))


def _result_of(launch: Launch) -> Result:
    return launch.recorded if launch.original is None and launch.expects_recording else _replay(launch)


def _replay(launch: Launch, **options: Any) -> Result:
    from rrlab.languages.replaying import replay  # slow to import, and most comparisons do not need it

    return replay(launch, **options)


def _replay_both(expected: Launch, actual: Launch) -> tuple[Result, Result] | None:
    defaults = next((each.defaults for each in (expected, actual) if each.defaults.ptx is not None), None)
    if defaults is None or expected.code or actual.code:
        return None
    # Only whether the two agree matters, so any arithmetic will do as long as it is the same.
    run = partial(_replay, ptx=defaults.ptx, numerics=defaults.numerics or "ideal", fuse=False)
    return run(expected), run(actual)


def _borrow(owners: Result | None, launches: Sequence[Launch], is_needed: bool) -> Ownership:
    if owners is not None:
        if _outline(owners.launch) != _outline(launches[0]):
            raise Error("owners= is a Result of another launch: its kernel or the sizes of its allocations differ.")
        ownership = Ownership((owners,), f"from the writes of owners= ({owners.origin})")
    elif not (ownership := _from_replay(launches, is_needed)).results:
        ownership = _from_layer(launches[0].original or launches[0]) or ownership
    if ownership.results and any(each.original for each in (*launches, ownership.results[0].launch)):
        return ownership._replace(source=f"{ownership.source}, on the grid of {code_text(ownership.results[0].launch)}")
    return ownership


def _from_replay(launches: Sequence[Launch], is_needed: bool) -> Ownership:
    launch = next((each for each in launches if has_code(each)), None)
    if launch is None:
        return Ownership((), "neither side lists its writes and there is no PTX to replay")
    if not is_needed:
        return Ownership((), "neither side lists its writes and nothing differs; owners= gives blocks")
    try:
        return Ownership((_replay(launch),), "from the writes of a replay, as neither side lists its own")
    except Error as error:
        return Ownership((), f"neither side lists its writes and the replay to find them failed: {error}")


def _from_layer(launch: Launch) -> Ownership | None:
    """Where each block of a K or M layer writes is known without running it."""
    try:
        call = LayerCall.of(launch)
    except Error:
        return None
    model = Result(call.launch, {}, origin="layer", writes=call.writes(np.arange(math.prod(call.launch.grid))))
    return Ownership((model,), f"from the windows of {call.layer.name}, as neither side lists its writes")


def _outline(launch: Launch) -> tuple[str, dict[int, int]]:
    original = launch.original or launch
    return original.kernel, {key: each.size for key, each in original.allocations.items()}
