"""Comparing integers, and floats of any format."""

import operator
from collections.abc import Callable

from rrlab.numerics.floats import is_nan, widen
from rrlab.numerics.formats import F32, F64
from rrlab.numerics.lanes import Value

RELATIONS: dict[str, Callable[[Value, Value], Value]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def compare_floats(test: str, a: Value, b: Value) -> Value:
    """A relation fails beside a NaN, unless "u" follows its name. "nan" asks only for a NaN, and "num" for none."""
    a, b = (widen(x, F64 if x.format is F64 else F32) for x in (a, b))
    unordered = is_nan(a) | is_nan(b)
    if test in ("num", "nan"):
        return unordered if test == "nan" else ~unordered
    holds = RELATIONS[test[:2]](a, b)
    return holds | unordered if test.endswith("u") else holds & ~unordered
