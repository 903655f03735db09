"""`recording.json`: how far rrlab's recorder has come, and which launches it could not record."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.documents import checked_fields, read_document, write_document
from rrlab.display import count_text
from rrlab.errors import CaptureError
from rrlab.text import printable_line

JOURNAL_FILE = "recording.json"
JOURNAL_DRAFT = f".{JOURNAL_FILE}"

_COUNTS = ("seen", "recorded", "bytes")
_LONGEST_NAME = 60
_MOST_LISTED = 20


class Unrecorded(NamedTuple):
    kernel: str
    launches: int
    reason: str

    def abridged(self) -> "Unrecorded":
        """C++ names run to thousands of characters."""
        return self if len(self.kernel) <= _LONGEST_NAME else self._replace(kernel=f"{self.kernel[:_LONGEST_NAME]}...")


@dataclass
class Journal:
    seen: int = 0  # launches that passed the filter
    recorded: int = 0
    bytes: int = 0
    unrecorded: tuple[Unrecorded, ...] = ()

    def add_unrecorded(self, kernel: str, reason: str) -> None:
        counts = {(each.kernel, each.reason): each.launches for each in self.unrecorded}
        key = printable_line(kernel), printable_line(reason)  # as they are read back
        counts[key] = counts.get(key, 0) + 1
        self.unrecorded = tuple(Unrecorded(name, count, why) for (name, why), count in counts.items())

    def lines(self) -> list[str]:
        """Why launches are missing."""
        lines = [
            f"Not recorded: {count_text(launches, 'launch', 'launches')} of {kernel}. {reason}"
            for kernel, launches, reason in map(Unrecorded.abridged, self.unrecorded[:_MOST_LISTED])
        ]
        if more := self.unrecorded[_MOST_LISTED:]:
            lines.append(f"{JOURNAL_FILE} lists {len(more):,} more.")
        if not self.seen:
            lines.append("The program launched no kernel, or none with the name that was asked for.")
        elif not self.recorded and not self.unrecorded:
            lines.append(f"The program made only {count_text(self.seen, 'launch', 'launches')}, and all were skipped.")
        return lines


def read_journal(root: Path) -> Journal:
    if not os.path.exists(path := root / JOURNAL_FILE):
        return Journal()
    stored = read_document(path, required=(*_COUNTS, "unrecorded"))
    if not isinstance(listed := stored.pop("unrecorded"), list) or any(
        type(each) is not int for each in stored.values()
    ):
        raise CaptureError(f'{path}: "unrecorded" must be a list, and the other fields whole numbers.')
    unrecorded = tuple(Unrecorded(**checked_fields(each, str(path), Unrecorded._fields, ())) for each in listed)
    if any(tuple(map(type, each)) != (str, int, str) for each in unrecorded):
        raise CaptureError(f'{path}: "kernel" and "reason" must be text, and "launches" a whole number.')
    lines = (Unrecorded(printable_line(kernel), count, printable_line(why)) for kernel, count, why in unrecorded)
    return Journal(**stored, unrecorded=tuple(lines))


def write_journal(root: Path, journal: Journal) -> None:
    draft = root / JOURNAL_DRAFT
    write_document(draft, vars(journal) | {"unrecorded": [each._asdict() for each in journal.unrecorded]})
    draft.replace(root / JOURNAL_FILE)
