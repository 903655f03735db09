"""`why`: from an element of an output to the store that wrote it."""

import re
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.capture.result import Result
from rrlab.debugger.cells import Stored
from rrlab.debugger.debugger import Debugger, cursor_of
from rrlab.debugger.explanation import Explanation
from rrlab.debugger.player import Player
from rrlab.errors import Error
from rrlab.interpreter.replay import replay
from rrlab.numerics.formats import U8, Format

_MEMORY = re.compile(r"(alloc|surface) ([0-9]{1,9})")


class _Element(NamedTuple):
    is_surface: bool
    key: int  # an allocation's id, or a surface's argument offset
    offset: int
    format: Format

    def bytes_in(self, result: Result) -> bytes:
        data = np.ascontiguousarray((result.surfaces if self.is_surface else result.buffers)[self.key])
        return data.reshape(-1).view(np.uint8)[self.offset :][: self.format.size].tobytes()


def explain_element(
    open_block: Callable[..., Debugger],
    launch: Launch,
    output: str,
    index: int | Sequence[int],
    run: Result | None,
    **options: Any,
) -> Explanation:
    """`run` knows which block wrote what, and is made if it is not given. The options are those of `replay`."""
    if not isinstance(launch, Launch):
        raise Error(f"why takes a Launch, such as capture.launches[0], not a {type(launch).__name__}.")
    element = _element(launch, output, index)
    run = replay(launch, **options) if run is None else run
    if not isinstance(run, Result) or run.writes is None:
        raise Error("run= takes a Result that knows which block wrote what, such as one from rrlab.replay.")
    ranges = run.writes.of_surface(element.key) if element.is_surface else run.writes.of_buffer(element.key)
    if (number := int(ranges.owners(element.offset))) < 0:
        raise Error(f"No block {'' if run.blocks is None else 'that ran '}writes {output} at {index}.")
    block = np.unravel_index(number, launch.grid, order="F")
    options = {"numerics": run.numerics, "fuse": run.fuse} | {
        key: each for key, each in options.items() if each is not None
    }

    debugger = open_block(launch, block, **options)
    if number and (debugger.error or element.bytes_in(debugger.result) != element.bytes_in(run)):
        debugger = open_block(launch, block, earlier_first=True, **options)  # it may read what they write
    player = cursor_of(debugger).player
    stored = Stored(len(player.trace), 0, 8 * _address(player, element), element.format)
    explanation = Explanation(debugger, player, stored)
    if explanation.step is None:
        raise Error(
            f"Block {debugger.block} does not write {output} at {index} when it runs by itself. {debugger.error or ''}"
        )
    debugger.goto(explanation.step)
    return explanation


def _element(launch: Launch, output: str, index: Any) -> _Element:
    indices = list(index) if isinstance(index, Sequence | np.ndarray) else [index]
    if not all(isinstance(each, Integral) for each in indices):
        raise Error(f"An index is one whole number for each dimension, not {index!r}.")
    found = _MEMORY.fullmatch(str(output))
    if not found:
        placement = launch.regions[output].place(launch)
        return _Element(False, placement.allocation, int(placement.offsets(indices)), placement.region.format)
    key, is_surface = int(found[2]), found[1] == "surface"
    if is_surface:
        texels = launch.images[key]._known_texels()
        shape, element = tuple(texels.shape), texels.format.element
    else:
        shape, element = (launch.allocations[key].size,), U8
    if len(indices) != len(shape) or not all(0 <= each < size for each, size in zip(indices, shape, strict=True)):
        raise Error(f"{output} has the shape {shape}, and no element {index}.")
    return _Element(is_surface, key, int(np.ravel_multi_index(indices, shape)) * element.size, element)


def _address(player: Player, element: _Element) -> int:
    if not element.is_surface:
        return player.setup.launch.allocations[element.key].base + element.offset
    store = next(each for each in player.memory.images.writable if element.key in each.surfaces)
    row, inside = divmod(element.offset, store.row_size)
    return store.address + row * int(store.rows.shape[1]) + inside
