"""Numba functions, compiled as rrlab needs them, and the folder that keeps compiled code between processes.

Losing that folder, or failing to write it, only costs time. Only this module uses Numba's private names, and only for
speed. Where a version lacks one, rrlab does without it.
"""

import copy
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs

from rrlab.errors import Error
from rrlab.files import write_file
from rrlab.progress import shielded

_Function = TypeVar("_Function", bound=Callable[..., Any])
_IMPORT = re.compile(r"^from (rrlab[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_ROOT = Path(__file__).parents[2]

# Without Numba's runtime a function cannot allocate, and so does not count references to the arrays that it is given.
_PRIVATE_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}

_DIGEST_BYTES = hashlib.sha256().digest_size


class _ForLinking(numba.core.compiler.Compiler):  # type: ignore[misc]
    """Numba would optimise a function and make machine code of it, and then again within each caller, at every depth.

    This leaves both to the entry that the function ends up in.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        with suppress(AttributeError):
            library = self.state.targetctx.codegen().create_library(function.__qualname__)
            if library._shared_module is None:  # noqa: SLF001
                library._optimize_final_module = functools.partial(_set_aside, library)  # noqa: SLF001
                self.state.library = library
        return super().compile_extra(function)


def _set_aside(library: Any) -> None:
    """Callers link a copy of the library's module, and its own is left with nothing to generate."""
    own = library._final_module  # noqa: SLF001
    library._shared_module = copied = own.clone()  # noqa: SLF001
    for module, linkage in ((copied, "linkonce_odr"), (own, "available_externally")):
        for function in module.functions:
            if not function.is_declaration and function.linkage.name in ("external", "linkonce_odr"):
                function.linkage = linkage


def inlined(function: _Function) -> _Function:
    """A `native` function that is hot and takes arrays. A call would copy seven words for each of those."""
    return native(function, is_inlined=True)


def native(function: _Function, is_inlined: bool = False) -> _Function:
    """A function that only other Numba functions call."""
    private_options = _PRIVATE_OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inlined}
    dispatcher = _jit(function, private_options, pipeline_class=_ForLinking)
    with suppress(AttributeError):  # Numba would compile it again for each constant that it is given
        typed = dispatcher.get_call_template
        dispatcher.get_call_template = lambda args, keywords: typed(tuple(map(numba.types.unliteral, args)), keywords)
    return cast(_Function, dispatcher)


def native_entry(function: _Function) -> _Function:
    """A Numba function that Python calls, cached on disk with all that it calls.

    It is compiled out of Ctrl-C's reach, which would leave Numba's registries half filled.
    """
    dispatcher = _jit(function, _PRIVATE_OPTIONS)
    with suppress(AttributeError):
        compile_here = dispatcher.compile
        dispatcher.compile = lambda *args, **keywords: shielded(functools.partial(compile_here, *args, **keywords))
    with suppress(AttributeError):  # Numba's idle cache keeps whatever other methods this version calls
        dispatcher._cache = cache = copy.copy(dispatcher._cache)  # noqa: SLF001
        cache.load_overload = functools.partial(_or_none, _load, function)
        cache.save_overload = functools.partial(_or_none, _save, function)
    return cast(_Function, dispatcher)


def is_compiled(entry: Any) -> bool:
    """Whether calling an entry is likely to be quick."""
    return bool(entry.signatures) or is_cached(_folder(entry.py_func))


def check_float_mode() -> None:
    if np.float32(2.0**-126) / np.float32(2) * np.float32(2) != np.float32(2.0**-126):
        raise Error(
            "This process flushes subnormal numbers to zero, so rrlab would give wrong bits. A library built with "
            "-ffast-math, or torch.set_flush_denormal(True), switches that on."
        )


def is_cached(name: str) -> bool:
    """Whether there is an entry of that name, or a folder of them."""
    return os.path.exists(_cache_path(name))


def read_cached(name: str) -> bytes | None:
    """None if the entry is missing or damaged."""
    with suppress(OSError):
        stored = _cache_path(name).read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(name, content := stored[_DIGEST_BYTES:]):
            return content
    return None


def write_cached(name: str, content: bytes) -> None:
    with suppress(Error):
        write_file(_cache_path(name), _digest(name, content) + content)


def _jit(function: Callable[..., Any], private_options: dict[str, bool], **options: Any) -> Any:
    known = {}
    with suppress(AttributeError):
        known = {key: value for key, value in private_options.items() if hasattr(numba.core.cpu.CPUTargetOptions, key)}
    return numba.njit(nogil=True, error_model="numpy", **known, **options)(function)


def _or_none(action: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """However Numba's internals have changed, a cache that fails costs only a compilation."""
    with suppress(Exception):
        return action(*args, **keywords)
    return None


def _load(function: Callable[..., Any], signature: Any, context: Any) -> Any:
    """Numba's own cache fails on a damaged file or a full disk, and notices edits only to the function's own file.

    It also calls `context.refresh()`, which takes half a second and which only compiling needs.
    """
    if stored := read_cached(_entry_name(function, signature, context.codegen())):
        return numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(stored))  # noqa: SLF001
    return None


def _save(function: Callable[..., Any], signature: Any, compiled: Any) -> None:
    if not compiled.library.has_dynamic_globals:  # those are addresses in this process
        pickled = numba.core.serialize.dumps(compiled._reduce())  # noqa: SLF001
        write_cached(_entry_name(function, signature, compiled.codegen), pickled)


def _entry_name(function: Callable[..., Any], signature: Any, generator: Any) -> str:
    return f"{_folder(function)}/{_hash(str(signature), generator.magic_tuple())}"


@functools.cache
def _folder(function: Callable[..., Any]) -> str:
    """It is named after the sources of all that the function's module imports."""
    sources: dict[str, str] = {}
    pending = [function.__module__]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name] = _source(name)
            for package, names in _IMPORT.findall(sources[name]):
                pending += [package, *(f"{package}.{each}" for each in re.findall(r"\w+", names))]
    return f"numba/{function.__name__}-{_hash(sorted(sources.items()), numba.__version__, sys.version)}"


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _source(module: str) -> str:
    """Empty for a name that is not a module."""
    path = _ROOT.joinpath(*module.split("."))
    files = (path.with_suffix(".py"), path / "__init__.py")
    return next((file.read_text(encoding="utf-8") for file in files if file.is_file()), "")


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _cache_path(name: str) -> Path:
    return Path(os.environ.get("RRLAB_CACHE_DIR") or platformdirs.user_cache_dir("rrlab", appauthor=False), name)
