"""CUPTI, which calls us before and after each call of the driver, and the parameters of those calls."""

import ctypes
import itertools
import math
import sys
from collections.abc import Callable, Collection, Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from rrlab.devices.cuda.driver import LaunchConfiguration, Sampling
from rrlab.devices.recorder.request import Unrecordable
from rrlab.errors import Error

_DRIVER_DOMAIN = 1
_MOST_CALLBACK_IDS = 2048
_SUFFIXES = ("_ptsz", "_v2")

LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")

_CLUSTER_DIMENSION = 4
_END, _BUFFER = 0, 1  # keys in the list of extra options


class _Data(Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (("has_returned", c_int), ("function", c_char_p), ("parameters", c_void_p), ("status", POINTER(c_int)))


_Callback = CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(_Data))


class DriverCall(NamedTuple):
    function: str  # without the suffixes of its variants
    parameters: int  # the address of a structure that has them in order
    status: int | None  # None before the call


def find_cupti() -> str:
    """The library's path. One that the process has loaded comes first."""
    if sys.platform != "linux":
        raise Error("Recording works on Linux only.")
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib("cupti").abs_path)
    except (ImportError, RuntimeError, ValueError):
        raise Error("Recording needs NVIDIA's CUPTI library. Install it with: pip install 'rrlab[record]'") from None


class Subscription:
    def __init__(self, library: str, functions: Collection[str], listener: Callable[[DriverCall], None]) -> None:
        self._library = ctypes.CDLL(library)
        self._handle = c_void_p()
        names = {number: name for number in range(_MOST_CALLBACK_IDS) if (name := self._name(number)) in functions}

        def relay(_user: object, _domain: int, number: int, pointer: "ctypes._Pointer[_Data]") -> None:
            data = pointer.contents
            listener(DriverCall(names[number], data.parameters, data.status[0] if data.has_returned else None))

        self._callback = _Callback(relay)
        self._call("cuptiSubscribe", byref(self._handle), self._callback, None)
        for number in names:
            self._call("cuptiEnableCallback", 1, self._handle, _DRIVER_DOMAIN, number)

    def cancel(self) -> None:
        if self._handle:
            self._library.cuptiUnsubscribe(self._handle)
            self._handle = c_void_p()

    def _name(self, number: int) -> str:
        self._library.cuptiGetCallbackName(_DRIVER_DOMAIN, number, byref(found := c_char_p()))
        name = (found.value or b"").decode()
        for suffix in _SUFFIXES:
            name = name.removesuffix(suffix)
        return name

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            self._library.cuptiGetResultString(status, byref(name := c_char_p()))
            raise Error(
                f"{function} failed with {(name.value or b'').decode() or status}. A process can have one recorder or "
                "profiler at a time, and CUPTI must not be newer than the driver."
            )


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
