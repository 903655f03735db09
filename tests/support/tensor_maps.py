"""The copies of tests/data/tensor_maps.npz, as launches."""

import json

import numpy as np

import rrlab
from tests.hardware.record_tensor_maps import START, kernel, memory_before
from tests.support.vectors import DATA


def cases(path=DATA / "tensor_maps.npz"):
    """Each has the `descriptor` that the driver made, and the `crc` of what the card wrote, or None if it faulted."""
    with np.load(path) as archive:
        index, descriptors = json.loads(str(archive["index"])), archive["descriptors"]
    return [case | {"descriptor": descriptor} for case, descriptor in zip(index, descriptors, strict=True)]


def launch_of(case):
    """Alloc 0 has the map, alloc 1 the tile and alloc 2 the tensor."""
    operands, tensor, tile = memory_before(case, case["descriptor"])
    launch = rrlab.Launch.from_arrays(kernel(case), "k", [operands, tile, tensor], 1, 256)
    operands[:8].view(np.uint64)[0] = launch.allocations[2].base + START
    return launch.replace(buffers={0: operands})


def replayed(case):
    return rrlab.replay(launch_of(case), progress=False).buffers[1 if case["does"] == "load" else 2]
