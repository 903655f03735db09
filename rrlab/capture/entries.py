"""Launch folders, as far as opening a capture reads them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rrlab.capture.layout import LAUNCH_FOLDER_NAME
from rrlab.capture.links import Boundary
from rrlab.capture.manifest import Manifest, read_manifest
from rrlab.errors import CaptureError


@dataclass(frozen=True, eq=False)
class Entry:
    """A launch folder whose manifest could be read."""

    path: Path
    number: int | None  # None when the folder's name has none
    manifest: Manifest = field(repr=False)

    @property
    def kernel(self) -> str:
        return self.manifest.kernel


@dataclass(frozen=True)
class BrokenLaunch:
    """A launch folder that cannot be used, and why."""

    path: Path
    kernel: str | None  # as the folder's name has it
    reason: str


def read_entries(folders: Iterable[Path], boundary: Boundary) -> list[Entry | BrokenLaunch]:
    """Read launch folders in the order of their numbers. Those without one come last."""
    numbered = [(folder, LAUNCH_FOLDER_NAME.fullmatch(folder.name)) for folder in folders]
    numbered.sort(key=lambda pair: (int(pair[1][1]) if pair[1] else float("inf"), pair[0].name))
    entries: list[Entry | BrokenLaunch] = []
    for folder, name in numbered:
        try:
            boundary.check_launch(folder)
            entries.append(Entry(folder, int(name[1]) if name else None, read_manifest(folder)))
        except CaptureError as error:
            entries.append(BrokenLaunch(folder, name[2] if name else None, str(error)))
    return entries
