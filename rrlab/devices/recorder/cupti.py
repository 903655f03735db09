"""CUPTI, which calls us before and after each call of the driver, and the parameters of those calls."""

import ctypes
import itertools
import sys
from collections.abc import Callable, Sequence
from ctypes import Structure, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from rrlab.devices.cuda.driver import LaunchAttribute, LaunchConfiguration, Sampling
from rrlab.devices.recorder.gate import Gate
from rrlab.devices.recorder.host import read, structure_at, word
from rrlab.devices.recorder.request import Unrecordable
from rrlab.errors import Error

_DRIVER_DOMAIN = 1
_INVALID_PARAMETER = 1
_MOST_CALLBACK_IDS = 2048
_SUFFIXES = ("_ptsz", "_ptds", "_v2")

LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")

CLUSTER_DIMENSION = 4  # an attribute of a launch
_END, _BUFFER = 0, 1  # keys in the list of extra options


class _Data(Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (
        ("has_returned", c_int),
        ("function", c_uint64),
        ("parameters", c_uint64),
        ("status", c_uint64),
        ("symbol", c_uint64),
        ("context", c_uint64),
    )


class DriverCall(NamedTuple):
    function: str  # without the suffixes of its variants
    parameters: int  # the address of a structure that has them in order
    status: int | None  # None before the call
    thread: int  # that makes the call, which the recorder's seldom is
    context: int = 0  # the current one there
    variant: str = ""  # the function's full name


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
    """Tells `listener` of the functions whose names start with one of `prefixes`."""

    def __init__(
        self, library: str, prefixes: tuple[str, ...], gate: Gate, listener: Callable[[DriverCall], None]
    ) -> None:
        self._library = ctypes.CDLL(library)
        self._handle = c_void_p()
        names = {
            number: name for number in range(_MOST_CALLBACK_IDS) if (name := self._name(number)).startswith(prefixes)
        }

        def relay(thread: int, number: int, address: int) -> None:
            data = structure_at(_Data, address)
            status = int.from_bytes(read(data.status, 4), "little") if data.has_returned else None
            function = variant = names[number]
            for suffix in _SUFFIXES:
                function = function.removesuffix(suffix)
            listener(DriverCall(function, data.parameters, status, thread, data.context, variant))

        self._call("cuptiSubscribe", byref(self._handle), *map(c_void_p, gate.callback(relay)))
        try:
            for number, name in names.items():
                # A CUPTI that is newer than the driver names functions which the driver lacks, and refuses them.
                harmless = () if name in LAUNCHES else (_INVALID_PARAMETER,)
                self._call("cuptiEnableCallback", 1, self._handle, _DRIVER_DOMAIN, number, harmless=harmless)
        except Error:
            self.cancel()
            raise

    def cancel(self) -> None:
        if self._handle:
            self._library.cuptiUnsubscribe(self._handle)
            self._handle = c_void_p()

    def _name(self, number: int) -> str:
        self._library.cuptiGetCallbackName(_DRIVER_DOMAIN, number, byref(found := c_char_p()))
        return (found.value or b"").decode()

    def _call(self, function: str, *arguments: object, harmless: Sequence[int] = ()) -> None:
        if (status := getattr(self._library, function)(*arguments)) and status not in harmless:
            self._library.cuptiGetResultString(status, byref(name := c_char_p()))
            raise Error(
                f"{function} failed with {(name.value or b'').decode() or status}. A process can have one recorder or "
                "profiler at a time, and CUPTI must not be of a later major version than the driver."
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
    cluster: tuple[int, ...] | None = None


def kernel_call(call: DriverCall) -> KernelCall:
    if call.function != "cuLaunchKernelEx":
        plain = structure_at(_Launch, call.parameters)
        extra = plain.extra if call.function == "cuLaunchKernel" else 0
        return KernelCall(plain.function, tuple(plain.geometry), plain.stream, plain.table, extra)
    address, function, table, extra = (word(call.parameters, index) for index in range(4))
    settings = structure_at(LaunchConfiguration, address)
    first, step = ctypes.cast(settings.attributes, c_void_p).value or 0, ctypes.sizeof(LaunchAttribute)
    attributes = (structure_at(LaunchAttribute, first + index * step) for index in range(settings.attribute_count))
    cluster = next((cluster_of(each.value) for each in attributes if each.id == CLUSTER_DIMENSION), None)
    return KernelCall(function, tuple(settings.geometry), settings.stream, table, extra, cluster)


def cluster_of(attribute: Sequence[int]) -> tuple[int, ...] | None:
    """Zeros stand for no cluster."""
    return tuple(attribute[:3]) if all(attribute[:3]) else None


def new_texture(call: DriverCall) -> tuple[int, tuple[float, ...]]:
    """Its handle and border colour."""
    return word(word(call.parameters)), tuple(structure_at(Sampling, word(call.parameters, 2)).border)


def argument_block(call: KernelCall, parameters: Sequence[tuple[int, int]]) -> bytes:
    block = bytearray(max((offset + size for offset, size in parameters), default=0))
    if call.table or not block:
        for index, (offset, size) in enumerate(parameters):
            block[offset : offset + size] = read(word(call.table, index), size)
        return bytes(block)
    for index in itertools.count(0, 2):
        if not call.extra or (key := word(call.extra, index)) == _END:
            break
        if key == _BUFFER:
            return read(word(call.extra, index + 1), len(block))
    raise Unrecordable("The program passed it no arguments.")
