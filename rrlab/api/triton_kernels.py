"""Triton's own compiler, run for an H100 on a machine that need not have one. This module needs Triton."""

import inspect
import linecache
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import Autotuner, Heuristics, JITFunction

from rrlab.devices.recorder.sources import triton_contracts
from rrlab.errors import Error

_OLDEST = (3, 6)
_ARCHITECTURE = 90
_SHARED_BYTES = 227 << 10  # the most that an H100 gives a block
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_LOC = re.compile(r"^\s*\.loc\s+(\d+)\s+(\d+)", re.MULTILINE)

_compiling = threading.Lock()  # Triton has one driver for all threads


def unwrapped(kernel: Any, args: Sequence[object], keywords: Mapping[str, object]) -> tuple[Any, dict[str, Any]]:
    """The @triton.jit function inside any wrappers, and the keywords that they would call it with."""
    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST:
        raise Error(f"from_triton needs Triton {'.'.join(map(str, _OLDEST))} or later, not {triton.__version__}.")
    keywords = dict(keywords)
    while isinstance(kernel, Heuristics | Autotuner):
        positional = dict(zip(kernel.arg_names, args, strict=False))
        if isinstance(kernel, Heuristics):
            for name, heuristic in kernel.values.items():
                keywords[name] = heuristic(positional | keywords)
        else:
            config = _chosen_config(kernel, keywords)
            keywords |= config.all_kwargs()
            if config.pre_hook:
                config.pre_hook(positional | keywords)
        kernel = kernel.fn
    if not isinstance(kernel, JITFunction):
        advice = " Unset TRITON_INTERPRET, under which nothing is compiled." if triton.knobs.runtime.interpret else ""
        raise Error(f"from_triton takes a @triton.jit function, not a {type(kernel).__name__}.{advice}")
    return kernel, keywords


def _chosen_config(tuner: Any, keywords: Mapping[str, object]) -> Any:
    """The one that the keywords agree with. A card would take the fastest, and the bits may depend on which that is."""
    tuned = {name for config in tuner.configs for name in config.all_kwargs()}
    given = {name: value for name, value in keywords.items() if name in tuned}
    exact = [config for config in tuner.configs if config.all_kwargs() == given]
    fitting = exact[:1] or [config for config in tuner.configs if given.items() <= config.all_kwargs().items()]
    if len(fitting) == 1:
        return fitting[0]
    choices = (", ".join(f"{name}={value!r}" for name, value in each.all_kwargs().items()) for each in tuner.configs)
    raise Error(
        f"{tuner.base_fn.__name__} is autotuned, which needs a GPU, and the keywords fit {len(fitting) or 'none'} of "
        "its configurations. Give enough of them to choose one:" + "".join(f"\n  {each}" for each in choices)
    )


class _H100:
    """As much of a driver as Triton asks for while it compiles."""

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", _ARCHITECTURE, 32)

    def get_current_device(self) -> str:
        return "rrlab"  # a function keeps its builds by device, so ours stay apart from those for a real card

    def get_current_stream(self, device: str) -> None:
        return None


@contextmanager
def _as_on_an_h100() -> Iterator[None]:
    # Triton's set_active cannot be undone where there is no GPU.
    with _compiling, mock.patch.object(triton.runtime.driver, "_active", _H100()), triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True  # a cached build names the file that the function was first in
        yield


def compiled(function: Any, args: Sequence[object], keywords: Mapping[str, object]) -> Any:
    """Triton's CompiledKernel, specialised for these arguments. Triton's own errors pass through."""
    with _as_on_an_h100():
        kernel = function.warmup(*args, grid=None, **keywords)
    facts = kernel.metadata
    if facts.arch != f"sm{_ARCHITECTURE}":
        raise Error(f"Triton built {facts.name} for {facts.arch}. Unset TRITON_OVERRIDE_ARCH, and give no arch=.")
    if facts.shared > _SHARED_BYTES:
        raise Error(
            f"{facts.name} needs {facts.shared:,} bytes of shared memory, and an H100 has {_SHARED_BYTES:,}. "
            "Use smaller blocks, or fewer stages."
        )
    return kernel


def may_fuse(kernel: Any) -> bool:
    """Whether ptxas was free to contract mul and add. That of Triton 3.6 does not note its options in the cubin."""
    is_optimised = not triton.knobs.nvidia.disable_ptxas_opt
    return is_optimised and bool(triton_contracts(kernel.metadata._asdict()))


def with_source(ptx: str) -> str:
    """With the text of the functions that it came from, and no more of their files, as nvcc --source-in-ptx has it."""
    paths, quoted = dict(_FILE.findall(ptx)), dict[tuple[str, int], str]()
    for path, line in sorted({(paths[file], int(line)) for file, line in _LOC.findall(ptx)}):
        if (path, line) not in quoted:
            quoted |= {(path, number): text for number, text in _function_around(path, line)}
    comments = "".join(f"//{path}:{line} {text.rstrip()}\n" for (path, line), text in quoted.items())
    return f"{ptx}\n{comments.encode('ascii', 'backslashreplace').decode()}"  # ptxas takes nothing else


def _function_around(path: str, line: int) -> Iterator[tuple[int, str]]:
    lines = linecache.getlines(path)  # which also has a notebook's cells
    starts = [number for number, text in enumerate(lines[:line], 1) if text.lstrip().startswith("def ")]
    if starts:
        yield from enumerate(inspect.getblock(lines[starts[-1] - 1 :]), starts[-1])
