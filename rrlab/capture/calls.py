"""The call that made an object, kept so that a report can give the command that makes it again."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Made = TypeVar("_Made")

_KEY = "_calls"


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
