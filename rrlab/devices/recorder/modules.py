"""The modules that a program loads, and the PTX of a kernel in them."""

import ctypes
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.fatbin import HEADER_SIZE, cubin_size, is_cubin
from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.calls import word
from rrlab.devices.recorder.cupti import DriverCall
from rrlab.devices.recorder.frameworks import Compiler, compiler_of_load
from rrlab.devices.recorder.request import Unrecordable
from rrlab.devices.recorder.sources import Source, source_in

_FROM_FILES = ("cuModuleLoad", "cuLibraryLoadFromFile")
_FROM_MEMORY = ("cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary", "cuLibraryLoadData")
_UNLOADS = ("cuModuleUnload", "cuLibraryUnload")
LOADS = (*_FROM_FILES, *_FROM_MEMORY, *_UNLOADS)

_FATBIN, _FATBIN_WRAPPER = (struct.pack("<I", magic) for magic in (0xBA55ED50, 0x466243B1))
_NO_PTX = (
    "Its module has machine code, and no PTX for this GPU. With nvcc, build with -arch=native or -lineinfo. "
    "The kernels of cuBLAS, cuDNN and PyTorch itself have none."
)
_LOADED_EARLIER = "Its module was loaded before the recording began. Start sooner, or use the command rrlab record."


class _Loaded(NamedTuple):
    source: Callable[[str, int], Source | None]  # by kernel and architecture
    compiler: Compiler | None


class Modules:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._modules: dict[int, _Loaded] = {}
        self._libraries: dict[int, _Loaded] = {}

    def note(self, call: DriverCall) -> None:
        """Follow one of LOADS that succeeded."""
        known = self._libraries if "Library" in call.function else self._modules
        if call.function in _UNLOADS:
            known.pop(word(call.parameters), None)
            return
        handle, address = word(word(call.parameters)), word(call.parameters, 1)
        image = _image_in_file(address) if call.function in _FROM_FILES else _image_at(address)
        known[handle] = _Loaded(cache(partial(source_in, image)), compiler_of_load())

    def source(self, module: int, kernel: str, architecture: int) -> Source:
        if (loaded := self._modules.get(module) or self._library_of(module, kernel)) is None:
            raise Unrecordable(_LOADED_EARLIER)
        if found := loaded.source(kernel, architecture):
            return found
        if loaded.compiler is None:
            raise Unrecordable(_NO_PTX)
        return loaded.compiler()

    def _library_of(self, module: int, kernel: str) -> _Loaded | None:
        """The driver does not say which library a module came from."""
        driver = self._driver
        for handle, loaded in reversed(list(self._libraries.items())):  # another thread may load one
            has_kernel = driver.find("cuLibraryGetKernel", handle, kernel.encode())
            if has_kernel and driver.find("cuLibraryGetModule", handle) == module:
                return loaded
        return None


def _image_in_file(name: int) -> bytes:
    with suppress(OSError):
        return Path(os.fsdecode(ctypes.string_at(name))).read_bytes()
    return b""


def _image_at(address: int) -> bytes:
    """A copy, since the program may free its own. The driver is given no size, so each format tells its own."""
    start = ctypes.string_at(address, 20)
    if start.startswith(_FATBIN_WRAPPER):
        return _image_at(word(address, 1))
    if start.startswith(_FATBIN):
        return ctypes.string_at(address, 16 + word(address, 1))
    if is_cubin(start):
        return ctypes.string_at(address, cubin_size(ctypes.string_at(address, HEADER_SIZE)))
    return ctypes.string_at(address)
