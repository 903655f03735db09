"""Where the recorder finds a kernel's PTX and its tensors: in the modules that the program loads, and in its framework.

The recorder runs inside the call that Triton, torch.compile, Numba or CuPy makes to the driver, so it reads what they
know from the frames of the Python stack. Nothing is patched, and they build the same machine code as without it.
"""

import ctypes
import inspect
import json
import math
import os
import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from rrlab.capture.fatbin import HEADER_SIZE, cubin_size, is_cubin, was_contracted
from rrlab.capture.launch import Launch
from rrlab.capture.ptx import search_bytes
from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.cupti import DriverCall, word
from rrlab.devices.recorder.request import Unrecordable
from rrlab.errors import Error
from rrlab.model.defaults import ModuleText
from rrlab.model.memory import word_at
from rrlab.model.regions import Region
from rrlab.text import decode_text

_ANY = 1 << 30

_STORED_AS = {"bool": "uint8"}
_NUMBA_HEADER = 4  # parameters of an array before its address; its shape and strides follow that

_FRAMES_SEARCHED = 16
_AUTOTUNERS = {("triton.runtime.autotuner", "_bench"), ("torch._inductor.runtime.triton_heuristics", "bench")}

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


class Source(NamedTuple):
    """The PTX that a kernel was built from, and how it was assembled."""

    ptx: str
    fuse: bool = True
    notes: tuple[str, ...] = ()


def source_in(image: bytes, kernel: str, architecture: int = _ANY) -> Source | None:
    """Of the PTX that a GPU can run, a driver takes the newest."""
    search = search_bytes("module", image)
    fitting = [each for each in search.modules if kernel in each.entries and _architecture(each) <= architecture]
    if not fitting:
        return None
    chosen = max(fitting, key=_architecture)
    notes = []
    if _architecture(chosen) < architecture and f"sm_{architecture}" in search.machine_code:
        notes.append(f"The GPU ran machine code for sm_{architecture}, and this PTX is for {chosen.architecture}.")
    return Source(chosen.text, not is_cubin(image) or was_contracted(image), tuple(notes))


def _architecture(module: ModuleText) -> int:
    return int(re.sub(r"\D", "", module.architecture) or 0)


class DeviceTensor(NamedTuple):
    name: str
    address: int
    dtype: str  # as NumPy or PyTorch names it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements


def tensors_among(variables: Mapping[str, object]) -> list[DeviceTensor]:
    return [tensor for name, value in variables.items() if (tensor := _tensor(name, value))]


def _tensor(name: str, value: Any) -> DeviceTensor | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(type(value), torch.Tensor):
        with suppress(RuntimeError):  # such as a sparse one, which has no address
            return DeviceTensor(
                name, value.data_ptr(), str(value.dtype).removeprefix("torch."), tuple(value.shape), value.stride()
            )
    if cupy and issubclass(type(value), cupy.ndarray):
        strides = tuple(step // value.itemsize for step in value.strides)
        return DeviceTensor(name, value.data.ptr, value.dtype.name, value.shape, strides)
    return None


def numba_tensors(
    types: Mapping[str, Any], args: bytes, parameters: Sequence[tuple[int, int]]
) -> Iterator[DeviceTensor]:
    """Numba passes the layout of an array as arguments, so host arrays that it copied are found too."""
    index = 0
    for name, kind in types.items():
        if hasattr(kind, "ndim"):
            count = 2 + 2 * kind.ndim
            size, address, *layout = struct.unpack_from(f"<{count}q", args, parameters[index + _NUMBA_HEADER - 1][0])
            strides = tuple(step // max(size, 1) for step in layout[kind.ndim :])
            yield DeviceTensor(name, address, str(kind.dtype), tuple(layout[: kind.ndim]), strides)
            index += _NUMBA_HEADER - 1 + count
        elif hasattr(kind, "types"):  # a tuple, whose parts are not followed
            return
        else:
            index += 2 if str(kind).startswith("complex") else 1


def regions_of(tensors: Iterable[DeviceTensor], launch: Launch) -> list[Region]:
    """The tensors that arguments point to. One whose type or layout a Region cannot state is left out."""
    regions = []
    offsets = {word_at(launch.args, offset): offset for offset in reversed(list(launch.pointers))}
    for name, address, dtype, shape, strides in tensors:
        if address in offsets:
            with suppress(Error):
                steps = None if strides == _in_c_order(shape) else strides
                region = Region(name, offsets[address], _STORED_AS.get(dtype, dtype), shape or 1, strides=steps)
                regions.append(region.place(launch).region)
                del offsets[address]
    return sorted(regions, key=lambda region: region.argument)


def _in_c_order(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


Compiler: TypeAlias = Callable[[], Source]


class FrameworkCall(NamedTuple):
    """What a framework knows of the launch that it is making."""

    tensors: Sequence[DeviceTensor] = ()
    source: Source | None = None
    fallback: Compiler | None = None  # for a module that was loaded before the recording began


def framework_call(kernel: str, args: bytes, parameters: Sequence[tuple[int, int]]) -> FrameworkCall:
    frames = list(_callers())
    for frame in frames:
        variables, place = frame.f_locals, _place(frame)
        if place == ("triton.runtime.jit", "run"):
            return FrameworkCall(tensors_among(variables["bound_args"]), _triton_source(variables["kernel"]))
        if place == ("triton.compiler.compiler", "runner"):
            return FrameworkCall(tensors_among(_by_position(variables["args"])), _triton_source(variables["self"]))
        if hasattr(launcher := frame.f_globals.get("launcher"), "cache_hash"):  # a function that inductor generates
            return FrameworkCall(tensors_among(variables), _inductor_source(launcher, kernel))
        if place == ("numba.cuda.dispatcher", "launch"):
            return _numba_call(variables["self"], args, parameters)
    # CuPy's launches have no frame of their own, so its arrays and kernels are known by the caller's names for them.
    variables = {**frames[0].f_globals, **frames[0].f_locals} if frames and "cupy" in sys.modules else {}
    return FrameworkCall(tensors_among(variables), fallback=_cupy_raw_compiler(variables, kernel))


def is_autotuning() -> bool:
    return any(_place(frame) in _AUTOTUNERS for frame in _callers())


def compiler_of_load() -> Compiler | None:
    """A way to get the PTX of the machine code that CuPy is loading."""
    for frame in _callers():
        if frame.f_code.co_name == "_compile_with_cache_cuda" and (known := frame.f_locals)["backend"] == "nvrtc":
            return partial(_cupy_source, known["source"], known["options"], tuple(known["name_expressions"] or ()))
    return None


def _callers() -> Iterator[FrameType]:
    """From the innermost outwards, without the recorder's own."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    for _ in range(_FRAMES_SEARCHED):
        if frame:
            yield frame
            frame = frame.f_back


def _place(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name


def _by_position(values: Sequence[object]) -> dict[str, object]:
    return {f"arg{position}": value for position, value in enumerate(values)}


def _triton_source(compiled: Any) -> Source:
    return Source(compiled.asm["ptx"], compiled.metadata.enable_fp_fusion)


def _inductor_source(launcher: Any, kernel: str) -> Source | None:
    """Its kernels keep only a key into Triton's cache. A cubin from inductor's own cache comes without the PTX."""
    device = sys.modules["torch"].cuda.current_device()
    folder = Path(sys.modules["torch._inductor.runtime.cache_dir_utils"].triton_cache_dir(device), launcher.cache_hash)
    for ptx in folder.glob("*.ptx"):
        if (metadata := ptx.with_suffix(".json")).exists():
            return Source(decode_text(ptx.read_bytes()), json.loads(metadata.read_bytes())["enable_fp_fusion"])
    return next((source_in(cubin.read_bytes(), kernel) for cubin in folder.glob("*.cubin")), None)


def _numba_call(compiled: Any, args: bytes, parameters: Sequence[tuple[int, int]]) -> FrameworkCall:
    names = inspect.signature(compiled.py_func).parameters if hasattr(compiled, "py_func") else None
    types = compiled.argument_types
    typed = dict(zip(names, types, strict=False)) if names else _by_position(types)
    return FrameworkCall(list(numba_tensors(typed, args, parameters)), _numba_source(compiled._codelibrary))  # noqa: SLF001


@cache
def _numba_source(library: Any) -> Source:
    return Source(library.get_lto_ptx() if library._lto else library.get_asm_str())  # noqa: SLF001


def _cupy_raw_compiler(variables: Mapping[str, Any], kernel: str) -> Compiler | None:
    if not variables:
        return None
    cupy = sys.modules["cupy"]
    raw = [each for each in variables.values() if isinstance(each, cupy.RawKernel) and each.name == kernel]
    if len({(each.code, each.options) for each in raw}) != 1 or raw[0].backend != "nvrtc" or not raw[0].code:
        return None
    options = (*cupy._core.core.assemble_cupy_compiler_options(raw[0].options), "-ftz=true")  # noqa: SLF001
    return partial(_cupy_source, raw[0].code, options, ())


@cache
def _cupy_source(code: str, options: tuple[str, ...], name_expressions: tuple[str, ...]) -> Source:
    """CuPy keeps only the machine code, so NVRTC compiles the source again."""
    compiler = sys.modules["cupy.cuda.compiler"]
    target, _ = compiler._get_arch_for_options_for_nvrtc()  # noqa: SLF001
    program = compiler._NVRTCProgram(code, name_expressions=name_expressions, method="ptx")  # noqa: SLF001
    ptx, _ = program.compile((*options, target, "--device-as-default-execution-space"))
    return Source(decode_text(ptx))


class _Loaded(NamedTuple):
    source: Callable[[str, int], Source | None]  # by kernel and architecture
    compiler: Compiler | None


class Modules:
    """The modules and libraries that the program has loaded."""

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
