"""`compare`, and the replays that it may need."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import overload

import numpy as np

from rrlab.capture import Capture, Launch, Region, Result
from rrlab.capture.calls import remembered
from rrlab.comparison import Comparison
from rrlab.comparison.building import Comparable, Ownership, build_comparison
from rrlab.comparison.ignore import IgnoreLike
from rrlab.comparison.runs.captures import CaptureComparison, compare_captures
from rrlab.comparison.runs.launches import LaunchComparison, Method, compare_launches, settle
from rrlab.comparison.tolerance import Tolerance
from rrlab.dlss.call import LayerCall
from rrlab.errors import Error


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
) -> LaunchComparison: ...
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
    return build_comparison(expected, actual, tolerance, ignore, given, partial(_borrow, owners))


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


def _replay_both(expected: Launch, actual: Launch) -> tuple[Result, Result] | None:
    defaults = next((each.defaults for each in (expected, actual) if each.defaults.ptx is not None), None)
    if defaults is None:
        return None

    from rrlab.languages.replaying import replay  # slow to import, and most comparisons do not need it

    # Only whether the two agree matters, so any arithmetic will do as long as it is the same.
    run = partial(replay, ptx=defaults.ptx, numerics=defaults.numerics or "ideal", fuse=False)
    return run(expected), run(actual)


def _borrow(owners: Result | None, sides: Sequence[Result], is_needed: bool) -> Ownership:
    if owners is not None:
        if _outline(owners) != _outline(sides[0]):
            raise Error("owners= is a Result of another launch: its kernel or the sizes of its allocations differ.")
        return Ownership((owners,), f"from the writes of owners= ({owners.origin})")
    replayed = _from_replay(sides, is_needed)
    return replayed if replayed.results else _from_layer(sides[0].launch) or replayed


def _from_replay(sides: Sequence[Result], is_needed: bool) -> Ownership:
    launch = next((side.launch for side in sides if side.launch.defaults.ptx is not None), None)
    if launch is None:
        return Ownership((), "neither side lists its writes and there is no PTX to replay")
    if not is_needed:
        return Ownership((), "neither side lists its writes and nothing differs; owners= gives blocks")

    from rrlab.languages.replaying import replay  # slow to import, and most comparisons do not need it

    try:
        return Ownership((replay(launch),), "from the writes of a replay, as neither side lists its own")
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


def _outline(result: Result) -> tuple[str, dict[int, int]]:
    return result.launch.kernel, {key: each.size for key, each in result.launch.allocations.items()}
