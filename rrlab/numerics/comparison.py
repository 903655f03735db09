"""Comparing integers, and floats of any format."""

import operator
from collections.abc import Callable

from rrlab.numerics.floats import as_wide, is_nan
from rrlab.numerics.lanes import Value

RELATIONS: dict[str, Callable[[Value, Value], Value]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def compare_floats(test: str, a: Value, b: Value) -> Value:
    """A relation fails beside a NaN, unless "u" follows its name. "nan" asks only for a NaN, and "num" for none."""
    a, b = as_wide(a), as_wide(b)
    unordered = is_nan(a) | is_nan(b)
    if test in ("num", "nan"):
        return unordered if test == "nan" else ~unordered
    holds = RELATIONS[test[:2]](a, b)
    return holds | unordered if test.endswith("u") else holds & ~unordered
