"""The parameters of the driver's functions, read from the program's memory."""

import ctypes
import itertools
import math
from collections.abc import Sequence
from ctypes import Structure, c_uint32, c_uint64
from typing import NamedTuple

from rrlab.devices.cuda.structures import LaunchConfiguration, Sampling
from rrlab.devices.recorder.cupti import DriverCall
from rrlab.devices.recorder.request import Unrecordable

LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")

_CLUSTER_DIMENSION = 4
_END, _BUFFER = 0, 1  # keys in the list of extra options


class _Launch(Structure):
    _fields_ = (
        ("function", c_uint64),
        ("geometry", c_uint32 * 7),
        ("stream", c_uint64),
        ("table", c_uint64),
        ("extra", c_uint64),
    )


class KernelCall(NamedTuple):
    function: int  # a CUfunction or a CUkernel
    geometry: tuple[int, ...]  # grid, block and dynamic shared memory
    stream: int
    table: int  # the address of a pointer to each argument,
    extra: int  # or else of options that hold them packed
    cluster_size: int = 1


def word(address: int, index: int = 0) -> int:
    """An entry of an array of pointers in this process."""
    return c_uint64.from_address(address + 8 * index).value


def kernel_call(call: DriverCall) -> KernelCall:
    if call.function != "cuLaunchKernelEx":
        plain = _Launch.from_address(call.parameters)
        extra = plain.extra if call.function == "cuLaunchKernel" else 0
        return KernelCall(plain.function, tuple(plain.geometry), plain.stream, plain.table, extra)
    address, function, table, extra = (word(call.parameters, index) for index in range(4))
    settings = LaunchConfiguration.from_address(address)
    attributes = [settings.attributes[index] for index in range(settings.attribute_count)]
    cluster = next((math.prod(each.value[:3]) for each in attributes if each.id == _CLUSTER_DIMENSION), 1)
    return KernelCall(function, tuple(settings.geometry), settings.stream, table, extra, cluster)


def new_texture(call: DriverCall) -> tuple[int, tuple[float, ...]]:
    """Its handle and border colour."""
    return word(word(call.parameters)), tuple(Sampling.from_address(word(call.parameters, 2)).border)


def argument_block(call: KernelCall, parameters: Sequence[tuple[int, int]]) -> bytes:
    block = bytearray(max((offset + size for offset, size in parameters), default=0))
    if call.table or not block:
        for index, (offset, size) in enumerate(parameters):
            block[offset : offset + size] = ctypes.string_at(word(call.table, index), size)
        return bytes(block)
    for index in itertools.count(0, 2):
        if not call.extra or (key := word(call.extra, index)) == _END:
            break
        if key == _BUFFER:
            return ctypes.string_at(word(call.extra, index + 1), len(block))
    raise Unrecordable("The program passed it no arguments.")
