"""What Triton, torch.compile, Numba and CuPy know of a launch: its PTX, and the tensors that it was given.

The recorder runs inside the framework's call to the driver, so it reads this from the frames of the Python stack.
Nothing is patched, and the framework builds the same machine code as without a recorder.
"""

import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from rrlab.devices.recorder.sources import Source, source_in
from rrlab.devices.recorder.tensors import Tensor, numba_tensors, tensors_among
from rrlab.text import decode_text

_FRAMES_SEARCHED = 16
_AUTOTUNERS = {("triton.runtime.autotuner", "_bench"), ("torch._inductor.runtime.triton_heuristics", "bench")}


Compiler: TypeAlias = Callable[[], Source]


class Knowledge(NamedTuple):
    tensors: Sequence[Tensor] = ()
    source: Source | None = None
    fallback: Compiler | None = None  # for a module that was loaded before the recording began


def knowledge_of_launch(kernel: str, args: bytes, parameters: Sequence[tuple[int, int]]) -> Knowledge:
    frames = list(_callers())
    for frame in frames:
        variables, place = frame.f_locals, _place(frame)
        if place == ("triton.runtime.jit", "run"):
            return Knowledge(tensors_among(variables["bound_args"]), _triton_source(variables["kernel"]))
        if place == ("triton.compiler.compiler", "runner"):
            return Knowledge(tensors_among(_by_position(variables["args"])), _triton_source(variables["self"]))
        if hasattr(launcher := frame.f_globals.get("launcher"), "cache_hash"):  # a function that inductor generates
            return Knowledge(tensors_among(variables), _inductor_source(launcher, kernel))
        if place == ("numba.cuda.dispatcher", "launch"):
            return _numba_knowledge(variables["self"], args, parameters)
    # CuPy's launches have no frame of their own, so its arrays and kernels are known by the caller's names for them.
    variables = {**frames[0].f_globals, **frames[0].f_locals} if frames and "cupy" in sys.modules else {}
    return Knowledge(tensors_among(variables), fallback=_cupy_raw_compiler(variables, kernel))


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


def _numba_knowledge(compiled: Any, args: bytes, parameters: Sequence[tuple[int, int]]) -> Knowledge:
    names = inspect.signature(compiled.py_func).parameters if hasattr(compiled, "py_func") else None
    types = compiled.argument_types
    typed = dict(zip(names, types, strict=False)) if names else _by_position(types)
    return Knowledge(list(numba_tensors(typed, args, parameters)), _numba_source(compiled._codelibrary))


@cache
def _numba_source(library: Any) -> Source:
    return Source(library.get_lto_ptx() if library._lto else library.get_asm_str())


def _cupy_raw_compiler(variables: Mapping[str, Any], kernel: str) -> Compiler | None:
    if not variables:
        return None
    cupy = sys.modules["cupy"]
    raw = [each for each in variables.values() if isinstance(each, cupy.RawKernel) and each.name == kernel]
    if len({(each.code, each.options) for each in raw}) != 1 or raw[0].backend != "nvrtc" or not raw[0].code:
        return None
    options = (*cupy._core.core.assemble_cupy_compiler_options(raw[0].options), "-ftz=true")
    return partial(_cupy_source, raw[0].code, options, ())


@cache
def _cupy_source(code: str, options: tuple[str, ...], name_expressions: tuple[str, ...]) -> Source:
    """CuPy keeps only the machine code, so NVRTC compiles the source again."""
    compiler = sys.modules["cupy.cuda.compiler"]
    target, _ = compiler._get_arch_for_options_for_nvrtc()
    program = compiler._NVRTCProgram(code, name_expressions=name_expressions, method="ptx")
    ptx, _ = program.compile((*options, target, "--device-as-default-execution-space"))
    return Source(decode_text(ptx))
