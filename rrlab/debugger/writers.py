"""Which blocks write an element of an output. A Result knows only the lowest."""

import re
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.capture.launch import Launch, Result
from rrlab.errors import Error
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.workers import Run
from rrlab.machine.setup import Setup
from rrlab.numerics.formats import U8, Format
from rrlab.progress import progress_bar

_MEMORY = re.compile(r"(alloc|surface) ([0-9]{1,9})")


class Element(NamedTuple):
    is_surface: bool
    key: int  # an allocation's id, or a surface's argument offset
    offset: int
    format: Format

    def bits_in(self, result: Result) -> int:
        return self.bits_of((result.surfaces if self.is_surface else result.buffers)[self.key])

    def bits_of(self, data: NDArray[Any]) -> int:
        own = np.ascontiguousarray(data).reshape(-1).view(np.uint8)[self.offset :][: self.format.size]
        return int.from_bytes(own.tobytes(), "little")

    def address(self, launch: Launch, memory: Memory) -> int:
        if not self.is_surface:
            return launch.allocations[self.key].base + self.offset
        store = next(each for each in memory.images.writable if self.key in each.surfaces)
        row, inside = divmod(self.offset, store.row_size)
        return store.address + row * int(store.rows.shape[1]) + inside


class Writers(NamedTuple):
    blocks: list[int]  # linear numbers, rising
    bits: int  # what the element holds in the end


def element_of(launch: Launch, output: str, index: Any) -> Element:
    indices = list(index) if isinstance(index, Sequence | np.ndarray) else [index]
    if not all(isinstance(each, Integral) for each in indices):
        raise Error(f"An index is one whole number for each dimension, not {index!r}.")
    found = _MEMORY.fullmatch(str(output))
    if not found:
        placement = launch.regions[output].place(launch)
        return Element(False, placement.allocation, int(placement.offsets(indices)), placement.region.format)
    key, is_surface = int(found[2]), found[1] == "surface"
    if is_surface:
        texels = launch.images[key].known_texels()
        shape, element = tuple(texels.shape), texels.format.element
    else:
        shape, element = (launch.allocations[key].size,), U8
    if len(indices) != len(shape) or not all(0 <= each < size for each, size in zip(indices, shape, strict=True)):
        raise Error(f"{output} has the shape {shape}, and no element {index}.")
    return Element(is_surface, key, int(np.ravel_multi_index(indices, shape)) * element.size, element)


def known_writers(run: Result, element: Element) -> Writers:
    """The lowest writer of each of the element's bytes."""
    if not isinstance(run, Result) or run.writes is None:
        raise Error("run= takes a Result that knows which block wrote what, such as one from rrlab.replay.")
    ranges = run.writes.of_surface(element.key) if element.is_surface else run.writes.of_buffer(element.key)
    owners = ranges.owners(element.offset + np.arange(element.format.size))
    blocks = np.unique(owners[owners >= 0]).tolist()
    return Writers(blocks, element.bits_in(run) if blocks else 0)


def all_writers(setup: Setup, element: Element, blocks: NDArray[np.int64] | None, progress: bool) -> Writers:
    """Run some blocks, or the grid. If several write the element, its bits are those that rising order gives."""
    launch = setup.launch
    run = Run(setup, setup.executable(), blocks)
    with progress_bar(launch.kernel, run.total, "block", progress) as report:
        run.execute(report)
    memory = run.memory
    targets = memory.images.surfaces() if element.is_surface else memory.buffers
    if element.key not in targets:
        return Writers([], 0)
    address = element.address(launch, memory)
    start = next(
        int(segment["position"]) + offset
        for segment in memory.segments
        if 0 <= (offset := address - int(segment["base"].view(np.uint64))) < segment["size"]
    )
    stop = start + element.format.size
    writers: set[int] = set()
    for part in run.totals().logged:
        writers.update(part["block"][(part["start"] < stop) & (part["stop"] > start)].tolist())
    if len(writers) > 1 and run.threads > 1:
        return all_writers(replace(setup, threads=1), element, blocks, progress)
    return Writers(sorted(writers), element.bits_of(targets[element.key]))
