"""Where the recorder finds a kernel's PTX and its tensors: in the bytes of a module, and in its framework.

The recorder runs during the call that Triton, torch.compile, Numba or CuPy makes to the driver, so it reads what they
know from the frames of the Python stack. Nothing is patched, and they build the same machine code as without it.
"""

import inspect
import json
import math
import os
import re
import struct
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from rrlab.capture.fatbin import (
    FatbinEntry,
    assembler_options,
    embedded_ptx,
    fatbin_entries,
    has_kernel,
    is_cubin,
    may_contract,
)
from rrlab.capture.launch import Launch
from rrlab.errors import Error
from rrlab.model.defaults import ModuleText
from rrlab.model.memory import word_at
from rrlab.model.regions import Region
from rrlab.text import decode_text

_STORED_AS = {"bool": "uint8"}
_NUMBA_HEADER = 4  # parameters of an array before its address; its shape and strides follow that

_FRAMES_SEARCHED = 16
_AUTOTUNERS = {("triton.runtime.autotuner", "_bench"), ("torch._inductor.runtime.triton_heuristics", "bench")}
_XLA_COMPILES = {("jax._src.compiler", "backend_compile"), ("jax._src.compiler", "backend_compile_and_load")}


class Source(NamedTuple):
    """The PTX that a kernel was built from, and how it was assembled."""

    ptx: str
    fuse: bool = True


def source_in(image: bytes, kernel: str, architecture: int, target: int | None = None) -> Source | None:
    """The PTX of what a GPU runs of a module. Any other PTX in it may be other code, as under `#if __CUDA_ARCH__`.

    `target` is the architecture that the driver says the kernel's PTX was for.
    """
    if is_cubin(image):
        return _source_in_cubin(image, kernel)
    entries = list(fatbin_entries(image)) or [FatbinEntry(True, 0, "", b"", lambda: image)]
    ptx = _runnable([_with_own_target(each) for each in entries if each.is_ptx], architecture)
    if chosen := _cubin_entry(entries, kernel, architecture):
        cubin, built_for = chosen.read(), (target or chosen.architecture, chosen.suffix)
        options = assembler_options(cubin)
        fitting = (each for each in ptx if (each.architecture, each.suffix) == built_for)
        found = (_defining(each.read(), kernel, options or each.options) for each in fitting)
        return next(filter(None, found), None) or _source_in_cubin(cubin, kernel)
    return next(filter(None, (_defining(each.read(), kernel, each.options) for each in ptx)), None)


def cubin_in(image: bytes, kernel: str, architecture: int) -> bytes:
    """The machine code that a GPU runs of a module. Empty if the driver has to assemble it."""
    if is_cubin(image):
        return image
    chosen = _cubin_entry(list(fatbin_entries(image)), kernel, architecture)
    return chosen.read() if chosen else b""


def _cubin_entry(entries: Sequence[FatbinEntry], kernel: str, architecture: int) -> FatbinEntry | None:
    if os.environ.get("CUDA_FORCE_PTX_JIT") == "1":
        return None
    cubins = (each for each in _runnable(entries, architecture) if not each.is_ptx)
    return next((each for each in cubins if has_kernel(each.read(), kernel)), None)


def _with_own_target(entry: FatbinEntry) -> FatbinEntry:
    """Text that is loaded by itself has no header to tell it."""
    text = entry.read()
    found = re.fullmatch(r"\D*(\d+)([af]?)", ModuleText("its PTX", text).architecture)
    entry = entry._replace(read=lambda: text)
    return entry._replace(architecture=int(found[1]), suffix=found[2]) if found else entry


def _runnable(entries: Sequence[FatbinEntry], architecture: int) -> list[FatbinEntry]:
    """What a GPU can run, in the order that its driver prefers: the newest, and then the most specific."""

    def runs(entry: FatbinEntry) -> bool:
        if entry.suffix == "a":
            return entry.architecture == architecture
        is_portable = entry.is_ptx and not entry.suffix
        return entry.architecture <= architecture and (is_portable or entry.architecture // 10 == architecture // 10)

    return sorted(filter(runs, entries), key=lambda entry: (-entry.architecture, ("a", "f", "").index(entry.suffix)))


def _source_in_cubin(cubin: bytes, kernel: str) -> Source | None:
    return _defining(embedded_ptx(cubin), kernel, assembler_options(cubin))


def _defining(ptx: bytes, kernel: str, options: bytes) -> Source | None:
    module = ModuleText("its PTX", ptx.rstrip(b"\0"))
    return Source(module.text, may_contract(options)) if kernel in module.entries else None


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
    if type(value).__name__ == "TensorDescriptor" and (base := _tensor(name, value.base)):  # Triton's
        return base._replace(shape=tuple(value.shape), strides=tuple(value.strides))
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


class Block(NamedTuple):
    """A piece that a framework has cut from an allocation of the driver."""

    start: int
    size: int
    used: int  # the bytes that were asked for, or 0 if it is free


def block_at(blocks: Sequence[Block], address: int) -> Block | None:
    after = bisect_right(blocks, address, key=lambda block: block.start)
    return block if after and address < (block := blocks[after - 1]).start + block.size else None


Compiler: TypeAlias = Callable[[], Source]


class FrameworkCall(NamedTuple):
    """What a framework knows of the launch that it is making."""

    tensors: Sequence[DeviceTensor] = ()
    source: Source | None = None
    fallback: Compiler | None = None  # for a module that was loaded before the recording began


def framework_call(thread: int, kernel: str, args: bytes, parameters: Sequence[tuple[int, int]]) -> FrameworkCall:
    try:
        known = _framework_call(list(_callers(thread)), kernel, args, parameters)
    except (AttributeError, LookupError, TypeError):  # another version of a framework; the module may still have PTX
        return FrameworkCall()
    if known.source and kernel not in ModuleText("its PTX", known.source.ptx.encode()).entries:
        return FrameworkCall()  # another's kernel, such as one that Triton's hook or allocator launches
    return known


def _framework_call(
    frames: Sequence[FrameType], kernel: str, args: bytes, parameters: Sequence[tuple[int, int]]
) -> FrameworkCall:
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


def is_autotuning(thread: int) -> bool:
    """XLA tunes while it compiles, on the thread that asked for that or on threads of its own."""
    if places := set(map(_place, _callers(thread))):
        return bool(places & (_AUTOTUNERS | _XLA_COMPILES))
    return any(_place(frame) in _XLA_COMPILES for frame in sys._current_frames().values())  # noqa: SLF001


def pytorch_blocks() -> list[Block]:
    """The blocks of PyTorch's allocator, in order of address. A block that is in use is the storage of a tensor."""
    try:
        cuda = sys.modules["torch"].cuda
        segments = cuda.memory_snapshot() if cuda.is_initialized() else []
        return sorted(
            Block(each["address"], each["size"], each["requested_size"] if each["state"] != "inactive" else 0)
            for segment in segments
            for each in segment["blocks"]
        )
    except (AttributeError, KeyError, RuntimeError):  # there is no PyTorch, or it has another allocator
        return []


def compiler_of_load(thread: int) -> Compiler | None:
    """A way to get the PTX of the machine code that CuPy is loading."""
    for frame in _callers(thread):
        if frame.f_code.co_name == "_compile_with_cache_cuda" and (known := frame.f_locals)["backend"] == "nvrtc":
            return partial(_cupy_source, known["source"], known["options"], tuple(known["name_expressions"] or ()))
    return None


def _callers(thread: int) -> Iterator[FrameType]:
    """From the innermost outwards, without the recorder's own."""
    frame = sys._current_frames().get(thread)  # noqa: SLF001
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
    return Source(compiled.asm["ptx"], triton_contracts(compiled.metadata._asdict()))


def triton_contracts(metadata: Mapping[str, Any]) -> bool:
    """Triton's ptxas may be too old to note its options. The metadata has them, with the environment of that time."""
    is_optimised = metadata.get("DISABLE_PTXAS_OPT") != "true"
    options = metadata.get("ptx_options") or ""
    return metadata["enable_fp_fusion"] and is_optimised and may_contract(options.encode())


def _inductor_source(launcher: Any, kernel: str) -> Source | None:
    """Its kernels keep only a key into Triton's cache. A cubin from inductor's own cache comes without the PTX."""
    device = sys.modules["torch"].cuda.current_device()
    folder = Path(sys.modules["torch._inductor.runtime.cache_dir_utils"].triton_cache_dir(device), launcher.cache_hash)
    for ptx in folder.glob("*.ptx"):
        if (metadata := ptx.with_suffix(".json")).exists():
            return Source(decode_text(ptx.read_bytes()), triton_contracts(json.loads(metadata.read_bytes())))
    return _source_in_cubin(next((each.read_bytes() for each in folder.glob("*.cubin")), b""), kernel)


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
