"""Read-only mappings whose failed lookups explain themselves."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from rrlab.errors import CaptureError, suggestion

K = TypeVar("K")
V = TypeVar("V")


class NotFoundError(CaptureError, KeyError):
    """A failed lookup. It is a KeyError too, so that `get` works."""


class Lookup(Mapping[K, V]):
    """A mapping of `noun`s. `absent` gives the reason for keys that one would expect and that are not there."""

    def __init__(self, noun: str, items: Mapping[K, V], absent: Mapping[K, str] | None = None) -> None:
        self._noun = noun
        self._items = items
        self._absent = absent or {}

    def __getitem__(self, key: K) -> V:
        if key in self._items:
            return self._items[key]
        if key in self._absent:
            raise NotFoundError(self._absent[key])
        near = suggestion(key, map(str, self)) if isinstance(key, str) else ""
        known = ", ".join(map(repr, self)) or "none"
        raise NotFoundError(f"There is no {self._noun} {key!r}.{near} There are: {known}.")

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


class OnDemand(Mapping[K, V]):
    """A mapping that calls a reader at each lookup, so that it keeps no data and no open file."""

    def __init__(self, readers: Mapping[K, Callable[[], V]]) -> None:
        self._readers = readers

    def __getitem__(self, key: K) -> V:
        return self._readers[key]()

    def __contains__(self, key: object) -> bool:
        return key in self._readers

    def __iter__(self) -> Iterator[K]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: <read on demand>" for key in self) + "}"
