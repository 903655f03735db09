"""Numba functions, compiled as rrlab needs them and cached safely."""

import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, compiler, serialize

from rrlab.errors import Error
from rrlab.numerics import cache
from rrlab.progress import shielded

_Function = TypeVar("_Function", bound=Callable[..., Any])
_IMPORT = re.compile(r"^from (rrlab[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_ROOT = Path(__file__).parents[2]

# Without Numba's runtime a function cannot allocate, and so does not count references to the arrays that it is given.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def native(function: _Function) -> _Function:
    """A function that only other Numba functions call."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def native_entry(function: _Function) -> _Function:
    """A Numba function that Python calls, cached on disk with all that it calls.

    It is compiled out of Ctrl-C's reach, which would leave Numba's registries half filled.
    """
    dispatcher = numba.njit(**_OPTIONS)(function)
    compile_here = dispatcher.compile
    dispatcher.compile = lambda signature: shielded(functools.partial(compile_here, signature))
    dispatcher._cache = _Cache(function)
    return cast(_Function, dispatcher)


def is_compiled(entry: Any) -> bool:
    """Whether calling an entry is likely to be quick."""
    return bool(entry.signatures) or cache.holds(_folder(entry.py_func))


def check_float_mode() -> None:
    if np.float32(2.0**-126) / np.float32(2) * np.float32(2) != np.float32(2.0**-126):
        raise Error(
            "This process flushes subnormal numbers to zero, so rrlab would give wrong bits. A library built with "
            "-ffast-math, or torch.set_flush_denormal(True), switches that on."
        )


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba's own fails on a damaged file or a full disk, and notices edits only to the function's own file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike Numba's, without `context.refresh()`: that takes half a second, and only compiling needs it."""
        stored = cache.read(self._name(signature, context.codegen()))
        return stored and compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # those are addresses in this process
            cache.write(self._name(signature, compiled.codegen), serialize.dumps(compiled._reduce()))

    def _name(self, signature: Any, generator: Any) -> str:
        return f"{_folder(self._function)}/{_hash(str(signature), generator.magic_tuple())}"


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
