"""Lets commands share options, and receive them as one object."""

import dataclasses
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

_Command: TypeAlias = Callable[..., None]
_Decorator: TypeAlias = Callable[[_Command], _Command]


def option_group(name: str, holder: type[Any], *options: _Decorator) -> _Decorator:
    """Add `options` to a command, whose argument `name` then gets their values as the dataclass `holder`."""

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def gather(**values: object) -> None:
            names = [field.name for field in dataclasses.fields(holder) if field.name in values]
            grouped = holder(**{each: values.pop(each) for each in names})
            command(**values, **{name: grouped})

        decorated: _Command = gather
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate
