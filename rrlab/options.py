"""Options that several calls share, and the arguments that a call was given, which a report turns into a command."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import wraps
from numbers import Integral
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from rrlab.errors import Error

_Parameters = ParamSpec("_Parameters")
_Made = TypeVar("_Made")

_KEY = "_calls"


def first_given(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def as_list(given: Any) -> list[Any]:
    """Of an option that takes one value or several. A text is one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def positive(name: str, value: int | None, default: int) -> int:
    if value is None:
        return default
    if not isinstance(value, Integral) or int(value) < 1:
        raise Error(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Call:
    arguments: Mapping[str, Any]  # by name, with defaults filled in
    folder: Path  # where relative paths start


def remembered(function: Callable[_Parameters, _Made]) -> Callable[_Parameters, _Made]:
    """Lets `call_of` find the arguments in what the function returns."""
    signature = inspect.signature(function)

    @wraps(function)
    def remembering(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> _Made:
        positional, named = [*map(_lasting, args)], {name: _lasting(value) for name, value in keywords.items()}
        made = function(*positional, **named)
        bound = signature.bind(*positional, **named)
        bound.apply_defaults()
        # An executor changes no result, and cannot be pickled with one.
        arguments = {name: value for name, value in bound.arguments.items() if name != "executor"}
        vars(made).setdefault(_KEY, {})[function.__name__] = Call(arguments, _current_folder())
        return made

    return remembering


def call_of(made: object, function: str) -> Call | None:
    """None unless the function of this name returned that very object."""
    calls: Mapping[str, Call] = getattr(made, _KEY, {})
    return calls.get(function)


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # it was removed, so no path that worked was relative
        return Path()


def _lasting(value: Any) -> Any:
    """Safe from being used up, or changed by the caller afterwards."""
    if isinstance(value, Iterator):
        return list(value)
    return copy(value) if isinstance(value, list | dict) else value
