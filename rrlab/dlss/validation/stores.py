"""Finding stray and missing stores in a result that does not list its writes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Result
from rrlab.comparison.elements import bits_differ
from rrlab.comparison.spans import Spans
from rrlab.display import count_text
from rrlab.dlss.call import LayerCall

_FLAGS_ARGUMENT, _FLAG_SPACING = 80, 32


class Stray(NamedTuple):
    """Bytes of one allocation that changed, and lie outside the layer's outputs."""

    allocation: int
    first: int
    size: int

    def __str__(self) -> str:
        return f"{count_text(self.size, 'byte')} from alloc {self.allocation} + {self.first:#x}"


def stray_stores(call: LayerCall, result: Result) -> Iterator[Stray]:
    outputs, flags = call.outputs.values(), outgoing_flags(call)
    for key, after in result.buffers.items():
        if call.launch.allocations[key].problem:
            continue
        before = call.launch.allocations[key].read()
        held = Spans.union(Spans.of(each.start, each.stop) for each in outputs if each.allocation == key)
        gaps = Spans.of(0, after.size).without(held)
        for start, stop in zip(gaps.start.tolist(), gaps.stop.tolist(), strict=True):
            if not bits_differ(before[start:stop], after[start:stop]):
                continue
            changed = before[start:stop] != after[start:stop]
            if flags and flags[0] == key:
                raised = np.array([at for at in flags[1] if start <= at < stop and after[at] == 1], np.int64)
                changed[raised - start] = False
            if size := int(np.count_nonzero(changed)):
                yield Stray(key, start + int(changed.argmax()), size)


def outgoing_flags(call: LayerCall) -> tuple[int, range] | None:
    """The allocation and bytes that M's tube sets to 1 as its blocks end. A port need not; the model does not."""
    launch = call.launch
    if call.layer.short != "enc3_tube" or _FLAGS_ARGUMENT not in launch.pointers:
        return None
    allocation, start = launch.pointers[_FLAGS_ARGUMENT]
    stop = min(start + _FLAG_SPACING * launch.grid[0] * launch.grid[1], launch.allocations[allocation].size)
    return allocation, range(start, stop, _FLAG_SPACING)


def untouched_tokens(call: LayerCall, expected: Result, actual: Result) -> NDArray[np.int64]:
    """The block of each token that `expected` changed, and that `actual` left as it was in every channel.

    The last frame's values can be within the limits of this frame's, so the error alone may not show a missing store.
    """
    assert expected.writes is not None
    blocks, bits = [], f"u{call.layer.format.size}"
    for place in call.outputs.values():
        before = place.read(call.launch.allocations[place.allocation].read()).view(bits)
        should_change, changed = (
            (place.read(side.buffers[place.allocation]).view(bits) != before).any(axis=-1)
            for side in (expected, actual)
        )
        y, x = np.nonzero(should_change & ~changed)
        blocks.append(expected.writes.of_buffer(place.allocation).owners(place.offsets((y, x, np.zeros_like(x)))))
    owners = np.concatenate(blocks)
    return owners[owners >= 0]
