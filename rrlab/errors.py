"""The errors that bad input can cause."""

import heapq
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches
from itertools import islice

from rrlab.text import printable

# Matching takes up to cubic time, and names come from files.
_MOST_NAMES, _MOST_MATCHED, _MATCHED_LENGTH = 5000, 100, 100


class Error(Exception):
    """Base class of every error that bad input can cause."""

    def __str__(self) -> str:
        return printable(Exception.__str__(self))  # messages quote files


class CaptureError(Error):
    """A capture, or a folder of results, cannot be used."""


class PtxError(Error):
    """PTX is missing, malformed, or uses something that rrlab does not implement."""


class ReplayError(Error):
    """A kernel faulted, deadlocked or passed a limit while it ran."""

    block: int | None = None  # the linear number of the one that did, if one did


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a failed lookup, or nothing when no known name is near."""
    start = name[:_MATCHED_LENGTH]
    by_start = {each[:_MATCHED_LENGTH]: each for each in islice(known, _MOST_NAMES)}
    likely = heapq.nlargest(_MOST_MATCHED, by_start, lambda each: SequenceMatcher(a=each, b=start).quick_ratio())
    near = [by_start[each] for each in get_close_matches(start, likely, n=3)]
    return f" Did you mean {' or '.join(near)}?" if near else ""
