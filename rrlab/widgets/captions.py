"""What a view says of a comparison, in words that may be saved with a notebook or a report."""

import re

from rrlab.comparison.comparison import Comparison
from rrlab.comparison.verdict import Status

_FOLDER_OF_DATA = re.compile(r"(?<!\w)(?:[A-Za-z]:)?[\\/](?:.*?[\\/])??(?=[\w.+-]+\.bin )")


def without_folders(verdict: str) -> str:
    """A verdict names the files that it could not use, and a saved picture holds no local path."""
    return _FOLDER_OF_DATA.sub("", verdict)


def caveat(diff: Comparison) -> str:
    """For a view that would otherwise look like a pass."""
    if diff.status is not Status.UNJUDGED:
        return ""
    return "Could not judge. This shows only what could be compared; the comparison's verdict says why."
