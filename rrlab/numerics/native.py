"""Numba functions, compiled as rrlab needs them and cached safely."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from rrlab.errors import Error
from rrlab.numerics import cache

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

    Numba notices edits only to the function's own file, so the cache folder is named after every file it imports.
    """
    dispatcher = numba.njit(**_OPTIONS)(function)
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder(function.__module__))
    try:
        with contextlib.suppress(RuntimeError):  # no folder is writable
            dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    return cast(_Function, dispatcher)


def is_compiled(entry: Any) -> bool:
    """Whether calling an entry is likely to be quick."""
    return bool(entry.signatures) or any(_cache_folder(entry.py_func.__module__).glob(f"*/*{entry.__name__}*.nbc"))


def check_float_mode() -> None:
    if np.float32(2.0**-126) / np.float32(2) * np.float32(2) != np.float32(2.0**-126):
        raise Error(
            "This process flushes subnormal numbers to zero, so rrlab would give wrong bits. A library built with "
            "-ffast-math, or torch.set_flush_denormal(True), switches that on."
        )


@functools.cache
def _cache_folder(module: str) -> Path:
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name] = _source(name)
            for package, names in _IMPORT.findall(sources[name]):
                pending += [package, *(f"{package}.{each}" for each in re.findall(r"\w+", names))]
    return cache.folder() / "numba" / hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


def _source(module: str) -> str:
    """Empty for a name that is not a module."""
    path = _ROOT.joinpath(*module.split("."))
    files = (path.with_suffix(".py"), path / "__init__.py")
    return next((file.read_text(encoding="utf-8") for file in files if file.is_file()), "")
