"""Launches and Results that are put together in memory, with no kernel behind them."""

import struct

import numpy as np

from rrlab.capture.launch import Launch, Result
from rrlab.model.contents import InMemory
from rrlab.model.memory import Allocation, Lookup, Pointer
from rrlab.model.writes import Writes


def as_bytes(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def make_launch(*before, grid=(1, 1, 1), regions=(), kernel="demo"):
    """Allocation `i` starts as `before[i]`, and the argument at offset `8 * i` points to it."""
    allocations = {
        key: Allocation(key, key + 1 << 40, array.nbytes, InMemory(as_bytes(array))) for key, array in enumerate(before)
    }
    args = b"".join(struct.pack("<Q", each.base) for each in allocations.values())
    pointers = {8 * key: Pointer(key, 0) for key in allocations}
    return Launch(kernel, grid, (32, 1, 1), 0, args, allocations, pointers, declared_regions=tuple(regions))


def recording(launch, *after, surfaces=None):
    """A Result that does not know what it wrote. An allocation that is None is lacking."""
    return Result(launch, _buffers(after), surfaces, origin="recording")


def computed(launch, *after, wrote, surfaces=None, painted=None, blocks=None, numerics="sm_90"):
    """A Result with writes: `wrote` and `painted` give (start, stop, block) arrays by allocation and by surface."""
    writes = Writes.from_ranges(wrote, painted)
    return Result(launch, _buffers(after), surfaces, origin="replay", numerics=numerics, blocks=blocks, writes=writes)


def shares(size, blocks):
    """The ranges of blocks that each write `size` bytes, one after the other."""
    blocks = np.arange(blocks) if isinstance(blocks, int) else np.array(blocks)
    return blocks * size, (blocks + 1) * size, blocks


def _buffers(arrays):
    """A Result copies the arrays of a dict, and tests spoil theirs afterwards."""
    return Lookup("allocation", {key: as_bytes(array) for key, array in enumerate(arrays) if array is not None})
