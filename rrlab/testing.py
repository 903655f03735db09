"""Assertions for a port's own test suite. They fail with the whole summary, and never pass on "could not judge"."""

from typing import Any

from rrlab.api.comparing import compare
from rrlab.comparison.verdict import Verdict
from rrlab.errors import Error
from rrlab.text import printable

__all__ = ["assert_identical", "assert_passed"]

_NOT_GIVEN: Any = ...  # None may be what a faulty port returned


def assert_identical(expected: Any, actual: Any = _NOT_GIVEN, **options: Any) -> None:
    """Fail unless `rrlab.compare(expected, actual, **options)` is identical. It also takes one ready comparison.

    A tolerance never makes two sides identical: for that, give the comparison to `assert_passed`.
    """
    __tracebackhide__ = True
    if actual is not _NOT_GIVEN:
        comparison = compare(expected, actual, **options)
    elif not (isinstance(expected, Verdict) and hasattr(expected, "identical")):
        raise Error(f"assert_identical takes two sides or one comparison, not one {type(expected).__name__}.")
    elif options:
        raise Error(f"This comparison is already made. Give {', '.join(options)} to rrlab.compare.")
    else:
        comparison = expected
    assert_passed(comparison)
    if not comparison.identical:
        raise AssertionError(f"not identical, though within the tolerance\n{_whole_summary(comparison)}")


def assert_passed(verdict: Verdict) -> None:
    """Fail unless a comparison, a validation, a check or anything else that judges has passed."""
    __tracebackhide__ = True
    if not isinstance(verdict, Verdict):
        raise Error(f"assert_passed takes what judges, such as a comparison, not a {type(verdict).__name__}.")
    if not verdict.passed:
        raise AssertionError(f"{printable(verdict.verdict)}\n{_whole_summary(verdict)}")


def _whole_summary(verdict: Verdict) -> str:
    """A test's log is all that its reader has, so no row is left out."""
    return verdict.describe().text(whole=True)
