"""Putting a second launch on the memory of a first, so that `blame` can compare their code."""

from dataclasses import replace

import numpy as np

from rrlab.api.comparing import OTHER_MEMORY, share_memory
from rrlab.capture.launch import Launch, check_is_launch
from rrlab.errors import Error

_WORD = 8


def as_port_of(launch: Launch, port: Launch) -> Launch:
    """A port from `open_port` stays as it is. Another build's launch gets the memory of `launch`."""
    check_is_launch(launch, "blame")
    if not isinstance(port, Launch):
        raise Error(
            f"blame takes the port as a Launch, such as rrlab.open_port(launch, code), not a {type(port).__name__}."
        )
    if share_memory(launch, port):
        return port
    if port.code is not None:
        raise Error(OTHER_MEMORY)
    mine = launch.original or launch
    if (set(port.pointers), set(port.images)) != (set(mine.pointers), set(mine.images)):
        raise Error(f"{port.kernel} has its pointers and images at other argument offsets than {mine.kernel}.")
    for offset, pointer in mine.pointers.items():
        other = port.pointers[offset]
        own, given = mine.allocations[pointer.allocation].read(), port.allocations[other.allocation].read()
        size = min(len(own) - pointer.delta, len(given) - other.delta)
        if not (_is_written(mine, offset) or np.array_equal(own[pointer.delta :][:size], given[other.delta :][:size])):
            raise Error(
                f"The two launches have other inputs behind the pointer at argument offset {offset}, so an earlier "
                "launch is to blame. rrlab.compare of the two captures finds the first that differs."
            )
    args = bytearray(port.args)
    for offset in (*mine.pointers, *mine.images):
        args[offset : offset + _WORD] = mine.args[offset : offset + _WORD]
    geometry = {name: getattr(port, name) for name in ("kernel", "grid", "block", "shared", "cluster", "defaults")}
    return replace(mine, **geometry, args=bytes(args), original=mine)


def _is_written(launch: Launch, offset: int) -> bool:
    """What an output holds before a launch is often left over from elsewhere."""
    key = launch.pointers[offset].allocation
    if not launch.has_recording or key not in launch.recorded.buffers:
        return False
    return not np.array_equal(launch.recorded.buffers[key], launch.allocations[key].read())
