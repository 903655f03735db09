"""The modules and libraries that the program has loaded, and the code that they hold for a kernel."""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rrlab.capture.fatbin import HEADER_SIZE, assembler_options, cubin_size, is_cubin, may_contract
from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.cupti import DriverCall
from rrlab.devices.recorder.host import read, text_at, word
from rrlab.devices.recorder.sources import Compiler, FrameworkCall, Source, compiler_of_load, cubin_in, source_in

_FROM_FILES = ("cuModuleLoad", "cuLibraryLoadFromFile")
_FROM_MEMORY = ("cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary", "cuLibraryLoadData")
_UNLOADS = ("cuModuleUnload", "cuLibraryUnload")
LOADS = (*_FROM_FILES, *_FROM_MEMORY, *_UNLOADS)

# Which parameters are the count, the keys and the values of the options for the driver's assembler.
_JIT_OPTIONS = {"cuModuleLoadDataEx": (2, 3, 4), "cuLibraryLoadData": (4, 2, 3), "cuLibraryLoadFromFile": (4, 2, 3)}
_OPTIMISATION_LEVEL, _DEBUG_INFO = 7, 11
_PTX_VERSION = 5  # an attribute of a function

_FATBIN, _FATBIN_WRAPPER = (struct.pack("<I", magic) for magic in (0xBA55ED50, 0x466243B1))

# It only chooses the words for a kernel whose module is unknown.
_OF_A_LIBRARY = re.compile(r"2at(6native|4cuda)|at_cuda_detail|pytorch_flash|fmha_|nvjet|xmma|cublas|cudnn|cutlass_\d")
_KEEP_ANYWAY = "machine_code=True (--machine-code) keeps such launches, to compare but not to replay."
_NO_PTX = (
    "It has no PTX, only machine code, as the kernels of cuBLAS, cuDNN and PyTorch itself have. Build your own with "
    f"-arch=sm_XX for this GPU, or add -lineinfo. {_KEEP_ANYWAY}"
)
_LOADED_EARLIER = (
    "Its module was loaded before the recording began, so any PTX that it has is unknown. The command rrlab record "
    f"sees every module. {_KEEP_ANYWAY}"
)


@dataclass
class _Loaded:
    image: bytes
    compiler: Compiler | None
    is_unoptimised: bool  # if the driver assembles it
    sources: dict[tuple[str, int], Source | None] = field(default_factory=dict)  # these two by kernel and architecture
    cubins: dict[tuple[str, int], bytes] = field(default_factory=dict)

    def cubin(self, kernel: str, architecture: int) -> bytes:
        if (key := (kernel, architecture)) not in self.cubins:
            cubin = cubin_in(self.image, *key)
            self.cubins[key] = next((each for each in self.cubins.values() if each == cubin), cubin)  # one copy
        return self.cubins[key]


class Modules:
    """`is_from_start` says that no module was loaded before the recording began."""

    def __init__(self, driver: Driver, is_from_start: bool) -> None:
        self._driver = driver
        self._is_from_start = is_from_start
        self._modules: dict[int, _Loaded] = {}
        self._libraries: dict[int, _Loaded] = {}

    def note(self, call: DriverCall) -> None:
        """Follow one of LOADS that succeeded."""
        known = self._libraries if "Library" in call.function else self._modules
        if call.function in _UNLOADS:
            known.pop(word(call.parameters), None)
            return
        handle, address = word(word(call.parameters)), word(call.parameters, 1)
        image = b""
        with suppress(OSError):
            is_file = call.function in _FROM_FILES
            image = Path(os.fsdecode(text_at(address))).read_bytes() if is_file else _image_at(address)
        known[handle] = _Loaded(image, compiler_of_load(call.thread), _is_unoptimised(call))

    def source(self, function: int, kernel: str, architecture: int, known: FrameworkCall) -> Source | None:
        if (loaded := self._loaded(function, kernel)) is None:
            return known.source or (known.fallback() if known.fallback else None)
        if (key := (kernel, architecture)) not in loaded.sources:
            target = self._driver.find("cuFuncGetAttribute", _PTX_VERSION, function)
            loaded.sources[key] = source_in(loaded.image, *key, target)
        source = known.source or loaded.sources[key]
        if source is None and (compiler := loaded.compiler or known.fallback):
            source = compiler()
        cubin = loaded.cubin(*key)
        may_fuse = may_contract(assembler_options(cubin)) if cubin else not loaded.is_unoptimised
        return source._replace(fuse=source.fuse and may_fuse) if source else None

    def cubin(self, function: int, kernel: str, architecture: int) -> bytes:
        """Empty when it is unknown."""
        loaded = self._loaded(function, kernel)
        return loaded.cubin(kernel, architecture) if loaded else b""

    def why_no_ptx(self, function: int, kernel: str) -> str:
        is_certain = self._is_from_start or _OF_A_LIBRARY.search(kernel) or self._loaded(function, kernel)
        return _NO_PTX if is_certain else _LOADED_EARLIER

    def _loaded(self, function: int, kernel: str) -> _Loaded | None:
        """The driver does not say which library a module came from."""
        driver = self._driver
        if (module := driver.get("cuFuncGetModule", function)) in self._modules:
            return self._modules[module]
        for handle, loaded in reversed(list(self._libraries.items())):  # another thread may load one
            has_kernel = driver.find("cuLibraryGetKernel", handle, kernel.encode())
            if has_kernel and driver.find("cuLibraryGetModule", handle) == module:
                return loaded
        return None


def _is_unoptimised(call: DriverCall) -> bool:
    if call.function not in _JIT_OPTIONS:
        return False
    count, keys, values = (word(call.parameters, index) for index in _JIT_OPTIONS[call.function])
    options = {
        int.from_bytes(read(keys + 4 * index, 4), "little"): word(values, index) & 0xFFFFFFFF
        for index in range(count & 0xFFFFFFFF)
    }
    return options.get(_OPTIMISATION_LEVEL) == 0 or bool(options.get(_DEBUG_INFO))


def _image_at(address: int) -> bytes:
    """A copy, since the program may free its own. The driver is given no size, so each format tells its own."""
    start = read(address, 20)
    if start.startswith(_FATBIN_WRAPPER):
        return _image_at(word(address, 1))
    if start.startswith(_FATBIN):
        return read(address, 16 + word(address, 1))
    if is_cubin(start):
        return read(address, cubin_size(read(address, HEADER_SIZE)))
    return text_at(address)
