"""What everything that judges has in common: three outcomes, one line about them, notes, and one look."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable
from enum import StrEnum

from rrlab.display import Displayed
from rrlab.errors import Error


class Status(StrEnum):
    """Within one judgement, a fault that is proven makes it FAILED, whatever else could not be looked at."""

    PASSED = "passed"
    FAILED = "failed"
    UNJUDGED = "could not judge"

    @property
    def exit_code(self) -> int:
        return list(Status).index(self)

    @staticmethod
    def overall(statuses: Iterable["Status"]) -> "Status":
        """Of several launches: the one with the highest exit code. Having judged none is no pass."""
        return max(statuses, key=lambda status: status.exit_code, default=Status.UNJUDGED)


class Verdict(Displayed):
    """The base of whatever judges. It passed, it failed, or it could not judge, which is neither."""

    @property
    @abstractmethod
    def status(self) -> Status:
        """Equal to one of the strings "passed", "failed" and "could not judge"."""

    @property
    @abstractmethod
    def verdict(self) -> str:
        """The outcome in one line. When it could not judge, that is "could not judge: " and the cause."""

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """What was left out, and whatever else bears on the verdict."""

    @property
    def passed(self) -> bool:
        """Never when it could not judge."""
        return self.status is Status.PASSED

    def __bool__(self) -> bool:
        """Every object is true unless it says otherwise, so `assert compare(...)` would always pass."""
        raise Error(f"A {type(self).__name__} is neither true nor false. Ask for .passed.")


class TruthyVerdict(Verdict):
    """A Verdict that released programs may tell from None by its truth, so that asking can only be warned of."""

    def __bool__(self) -> bool:
        warnings.warn(f"A {type(self).__name__} is always true. Ask for .passed, or use `is None`.", stacklevel=2)
        return True
