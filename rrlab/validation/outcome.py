"""What the results of `validate` share."""

from abc import ABC, abstractmethod

from rrlab.display import Summary
from rrlab.errors import Error


class Outcome(ABC):
    @abstractmethod
    def _summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def __bool__(self) -> bool:
        """Every object is true unless it says otherwise, so `assert validate(...)` would always pass."""
        raise Error("A validation is neither true nor false. Ask for .passed.")
