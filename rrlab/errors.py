"""The errors that bad input can cause."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base class of every error that bad input can cause."""


class CaptureError(Error):
    """A capture, or a folder of results, cannot be used."""


class PtxError(Error):
    """PTX is missing, malformed, or uses something that rrlab does not implement."""


class ReplayError(Error):
    """A kernel faulted, deadlocked or passed a limit while it ran."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a failed lookup, or nothing when no known name is near."""
    near = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(near)}?" if near else ""
