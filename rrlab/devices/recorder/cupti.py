"""CUPTI, which calls us before and after each call of the driver."""

import ctypes
import sys
from collections.abc import Callable, Collection
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_uint32, c_void_p
from typing import NamedTuple

from rrlab.errors import Error

_DRIVER_DOMAIN = 1
_MOST_CALLBACK_IDS = 2048
_SUFFIXES = ("_ptsz", "_v2")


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
