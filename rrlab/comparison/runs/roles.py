"""Sorting what two launches have into inputs and outputs.

No recording says what a kernel read. So an output is what either side changed, and an input is a tensor of known extent
that neither changed. Any other difference before the launch may or may not have mattered, and is kept as a doubt.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from rrlab.capture.launch import Launch, Result
from rrlab.comparison.pair import Pair, Side
from rrlab.comparison.runs.tensors import Extent, Tensor, pair_tensors
from rrlab.comparison.spans import Mask, Spans
from rrlab.comparison.windows import Window, differs, windows

_MOST_OFFSETS_LISTED = 8


@dataclass
class Roles:
    inputs: list[Pair] = field(default_factory=list)
    outputs: list[Pair] = field(default_factory=list)
    leftovers: list[Pair] = field(default_factory=list)  # elements of known outputs that differ, and neither changed
    settings: list[str] = field(default_factory=list)  # arguments and samplers that differ
    doubts: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # possible outputs that cannot be compared
    omissions: dict[str, int] = field(default_factory=dict)  # where memory of open extent first differed, by name


def find_roles(expected: Result, actual: Result) -> Roles:
    tensors = pair_tensors(expected, actual)
    roles = Roles(
        settings=_differing_settings(expected.launch, actual.launch), doubts=tensors.unread, gaps=tensors.gaps
    )
    for tensor in tensors.paired:
        _assign(tensor, roles)
    if places := ", ".join(f"{name} + {first:,}" for name, first in roles.omissions.items()):
        roles.doubts.append(f"Memory differed before the launch from {places}, which the kernel may read.")
    return roles


def _assign(tensor: Tensor, roles: Roles) -> None:
    pair, extent = tensor
    if pair.expected.start is None or pair.actual.start is None:
        roles.outputs.append(pair)
        if differs(pair):
            roles.doubts.append(f"What {pair.name} held before the launch is unknown.")
        return
    before = replace(pair, expected=Side(pair.expected.start), actual=Side(pair.actual.start))
    changed = _changed_range(pair)
    if extent is Extent.KNOWN and not changed:
        roles.inputs.append(before)
        return

    output = pair if extent is Extent.KNOWN else replace(pair, scope=_inside(pair.scope, changed))
    if (first := _first_difference(before)) is not None:
        untouched = _differing_and_unchanged(output)
        output = replace(output, scope=output.scope.without(untouched))
        if extent is Extent.KNOWN:
            roles.doubts.append(f"{pair.name!r} differed before it was written, which matters if the kernel reads it.")
            if untouched.size:
                roles.leftovers.append(replace(before, scope=untouched))
        elif extent is Extent.OPEN:
            roles.omissions[pair.name] = first
    if changed:
        roles.outputs.append(output)


def _changed(window: Window) -> Mask:
    """The compared elements that either side changed."""
    mask = np.zeros(len(window), bool)
    for side in (window.pair.expected, window.pair.actual):
        assert side.start is not None
        mask |= window.of(side.bits) != window.of(side.start)
    return mask if window.compared is None else mask & window.compared


def _changed_range(pair: Pair) -> range:
    """From the first element that either side changed to the last."""
    ends = [
        (window.low + int(mask.argmax()), window.high - int(mask[::-1].argmax()))
        for window in windows(pair)
        if (mask := _changed(window)).any()
    ]
    return range(ends[0][0], ends[-1][1]) if ends else range(0)


def _inside(spans: Spans, part: range) -> Spans:
    return spans.within(part.start, part.stop).shifted(part.start) if part else Spans.of()


def _first_difference(pair: Pair) -> int | None:
    found = (window.low + int(mask.argmax()) for window in windows(pair) if (mask := window.differing()) is not None)
    return next(found, None)


def _differing_and_unchanged(pair: Pair) -> Spans:
    return Spans.union(
        Spans.of_mask(mask & ~_changed(window)).shifted(window.low)
        for window in windows(pair)
        if (mask := window.differing()) is not None
    )


def _differing_settings(expected: Launch, actual: Launch) -> list[str]:
    settings = [
        f"The sampler of texture {offset} differs."
        for offset, image in expected.images.items()
        if image.sampler and offset in actual.images and actual.images[offset].sampler not in (None, image.sampler)
    ]
    if len(expected.args) != len(actual.args):
        return [f"The arguments have {len(expected.args)} bytes on one side and {len(actual.args)} on the other."]
    # Addresses and handles change from run to run.
    addresses = set.intersection(*({*each.pointers, *each.lost_pointers, *each.images} for each in (expected, actual)))
    differing = np.frombuffer(expected.args, np.uint8) != np.frombuffer(actual.args, np.uint8)
    for offset in addresses:
        differing[offset : offset + 8] = False
    if words := sorted({int(offset) // 4 * 4 for offset in np.flatnonzero(differing)}):
        listed = ", ".join(map(str, words[:_MOST_OFFSETS_LISTED])) + " and more" * (len(words) > _MOST_OFFSETS_LISTED)
        settings.append(f"The arguments differ at {'offset' if len(words) == 1 else 'offsets'} {listed}.")
    return settings
