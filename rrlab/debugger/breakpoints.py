"""A set of lines that tells the views when it changes."""

from collections.abc import Callable, Iterable, Iterator, MutableSet
from numbers import Integral

from rrlab.errors import Error


class Breakpoints(MutableSet[int]):
    def __init__(self) -> None:
        self._lines: frozenset[int] = frozenset()
        self.listeners: list[Callable[[], object]] = []

    def replace(self, lines: Iterable[int]) -> None:
        wanted = list(lines) if isinstance(lines, Iterable) else [lines]
        if not all(isinstance(line, Integral) for line in wanted):
            raise Error(f"A breakpoint is the number of a line of the listing, and these are {wanted!r}.")
        if self._lines != (chosen := frozenset(map(int, wanted))):
            self._lines = chosen
            for listener in list(self.listeners):
                listener()

    def add(self, value: int) -> None:
        self.update([value])

    def update(self, lines: Iterable[int]) -> None:
        self.replace([*self._lines, *lines])

    def discard(self, value: int) -> None:
        self.replace(self._lines - {value})

    def __contains__(self, line: object) -> bool:
        return line in self._lines

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._lines))

    def __len__(self) -> int:
        return len(self._lines)

    def __repr__(self) -> str:
        return repr(set(self._lines))

    @classmethod
    def _from_iterable(cls, lines: Iterable[int]) -> set[int]:  # type: ignore[override]
        """What `|` and the other operators make."""
        return set(lines)
