"""Changed copies of a launch. The files of its capture are only ever read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rrlab.capture.contents import Contents, InMemory
from rrlab.capture.files import bytes_of
from rrlab.capture.memory import Allocation, Pointer, word_at
from rrlab.capture.packing import base_after, by_value, checked_array
from rrlab.capture.regions import Placement
from rrlab.capture.snapshots import Bytes
from rrlab.capture.storing import as_buffer, is_array, revised
from rrlab.errors import Error

if TYPE_CHECKING:
    from rrlab.capture.launch import Launch


@dataclass(frozen=True, eq=False)
class _Patched(Contents):
    """Other contents with new values in one region. A chain of layers then holds its tensors, and not their arenas."""

    original: Contents
    placement: Placement
    stored: NDArray[Any] = field(repr=False)

    def problem(self) -> str | None:
        return self.original.problem()

    def private_copy(self) -> Bytes:
        data = self.original.private_copy()
        self.placement.write(data, self.stored)
        return data


def with_arguments(launch: Launch, values: Mapping[int, object]) -> Launch:
    """The launch with values at offsets of its argument block. An array becomes a new allocation."""
    args, allocations = bytearray(launch.args), dict(launch.allocations)
    for offset, value in values.items():
        if isinstance(offset, bool) or not isinstance(offset, int | np.integer):
            raise Error(f"args= takes values by their byte offset in the argument block, not by {offset!r}.")
        if is_array(value):
            key = max([*allocations, *(lost.allocation for lost in launch.lost_pointers.values())], default=-1) + 1
            contents = bytes_of(checked_array(offset, value).ravel("K")).copy()
            allocations[key] = Allocation(key, base_after(allocations.values()), contents.size, InMemory(contents))
            data, alignment = by_value(offset, np.uint64(allocations[key].base))
        else:
            data, alignment = by_value(offset, value)
        if not 0 <= offset <= len(args) - len(data):
            raise Error(f"args[{offset}] has {len(data)} bytes, which do not fit in {len(args)} bytes of arguments.")
        if offset % alignment and not isinstance(value, bytes | bytearray):
            raise Error(f"args[{offset}] needs an offset that is a multiple of {alignment}. The keys are byte offsets.")
        args[offset : offset + len(data)] = data
    return launch if args == launch.args else _reclassified(launch, bytes(args), allocations)


def with_buffer(launch: Launch, allocation: int, data: ArrayLike) -> Launch:
    new, old = as_buffer(launch, allocation, data), launch.allocations[allocation]
    if not old.problem and np.array_equal(new, old.read()):
        return launch
    return _with_contents(launch, old, InMemory(new.copy()))


def with_region(launch: Launch, name: str, values: ArrayLike) -> Launch:
    placement = launch.regions[name].place(launch)
    allocation = launch.allocations[placement.allocation]
    old = placement.read(allocation.read())
    notes = list(launch.notes)
    new = revised(old, values, placement.region.format, placement.region.dims, f"Region {name!r}", notes)
    if np.array_equal(bytes_of(new), bytes_of(old)):
        return launch
    launch = replace(launch, notes=tuple(notes))
    return _with_contents(launch, allocation, _Patched(allocation._contents, placement, new))


def _with_contents(launch: Launch, allocation: Allocation, contents: Contents) -> Launch:
    return replace(launch, allocations={**launch.allocations, allocation.id: replace(allocation, _contents=contents)})


def _reclassified(launch: Launch, args: bytes, allocations: Mapping[int, Allocation]) -> Launch:
    """A word that has changed is a pointer or a handle if its value is one, which is how the recorders decide."""
    pointers, images, lost = dict(launch.pointers), dict(launch.images), dict(launch.lost_pointers)
    by_handle = {image.handle: image for image in launch.images.values()}
    for offset in range(0, len(args) - 7, 8):
        if (word := word_at(args, offset)) == word_at(launch.args, offset):
            continue
        for table in (pointers, images, lost):
            table.pop(offset, None)
        if word in by_handle:
            images[offset] = by_handle[word]
        for allocation in allocations.values():
            if 0 <= word - allocation.base < max(allocation.size, 1):
                pointers[offset] = Pointer(allocation.id, word - allocation.base)
    pointers, images = dict(sorted(pointers.items())), dict(sorted(images.items()))
    return replace(launch, args=args, allocations=allocations, pointers=pointers, images=images, lost_pointers=lost)
