"""Checks and defaults for the options that several calls share."""

import os
from numbers import Integral
from typing import Any

from rrlab.errors import Error


def first_given(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def positive(name: str, value: int | None, default: int) -> int:
    if value is None:
        return default
    if not isinstance(value, Integral) or int(value) < 1:
        raise Error(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
