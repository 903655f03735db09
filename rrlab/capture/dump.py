"""The bridge's `dump/` folder, where all that is known of a file is in its name."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.contents import InFile
from rrlab.capture.files import list_folder
from rrlab.capture.images import Texels
from rrlab.capture.log import LoggedFile
from rrlab.capture.manifest import Manifest
from rrlab.errors import CaptureError

_NUMBER = re.compile(r"launch-([0-9]+)-")
_WHOLE_NAME = re.compile(r"launch-[0-9]+-(?P<kernel>[^-]+)-arg(?P<offset>[0-9]+)-(?P<description>.+)\.bin")
_BUFFER = re.compile(r"buffer-base0x([0-9a-f]+)\+0x[0-9a-f]+-fmt-1")
_IMAGE = re.compile(r"(?:texture|surface)-([0-9]{1,18})x([0-9]{1,18})x([0-9]{1,18})-fmt([0-9]{1,18})")


class DumpFile(NamedTuple):
    path: Path
    offset: int
    description: str  # KIND-SHAPE-fmtF, in full even when the name is not
    checksum: int | None = None

    def contents(self, size: int) -> InFile:
        return InFile(self.path, size, self.checksum)

    def texels(self) -> Texels:
        if not (match := _IMAGE.fullmatch(self.description)):
            raise CaptureError(f"{self.path.name} is not an image.")
        width, height, channels, code = map(int, match.groups())
        return Texels.from_codes(width, height, channels, code)


@dataclass
class LaunchDump:
    """The files of one launch."""

    buffers: dict[int, DumpFile] = field(default_factory=dict)  # by base, as several arguments share an allocation
    by_offset: dict[int, DumpFile] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, file: DumpFile) -> None:
        buffer = _BUFFER.fullmatch(file.description)
        if buffer:
            self.buffers.setdefault(int(buffer[1], 16), file)
        if buffer or _IMAGE.fullmatch(file.description):
            self.by_offset.setdefault(file.offset, file)


class Dump:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[int, list[str]] = defaultdict(list)
        for entry in list_folder(folder):
            if match := _NUMBER.match(entry.name):
                self._names[int(match[1])].append(entry.name)

    def files(self, number: int, manifest: Manifest, logged: Callable[[], Sequence[LoggedFile]]) -> LaunchDump:
        """Find a launch's files. `logged` is called only if a name is truncated, since it reads the log."""
        dump = LaunchDump()
        stem = f"launch-{number:03}-{manifest.kernel}-arg"
        names = sorted(self._names.get(number, ()))
        for name in names:
            if (match := _WHOLE_NAME.fullmatch(name)) and match["kernel"] == manifest.kernel:
                dump.add(DumpFile(self._folder / name, int(match["offset"]), match["description"]))
        for name in names:
            if ".bin" not in name and (name.startswith(stem) or stem.startswith(name)):
                self._recover(dump, name, stem, manifest, logged())
        return dump

    def should_hold(self, kernel: str) -> bool:
        """The bridge dumps every launch of a kernel or none. Only a dump of other kernels alone shows a filter."""
        kernels = {name.split("-")[2] for names in self._names.values() for name in names}
        return not kernels or kernel in kernels

    def _recover(
        self, dump: LaunchDump, name: str, stem: str, manifest: Manifest, logged: Sequence[LoggedFile]
    ) -> None:
        """Work out what a truncated name stood for. It is never parsed: fmt1 may be what is left of fmt16."""

        def fits(offset: int, description: str) -> bool:
            return offset not in dump.by_offset and f"{stem}{offset:03}-{description}.bin".startswith(name)

        path = self._folder / name
        if candidates := [each for each in logged if fits(each.offset, each.description)]:
            # Files whose names became equal overwrote each other, so the last one written is left.
            last = candidates[-1]
            dump.add(DumpFile(path, last.offset, last.description, last.checksum if len(candidates) > 1 else None))
            dump.notes.append(f"The name {name} is truncated. By the log, it is the file of argument {last.offset}.")
            return
        for offset, description in _buffer_descriptions(manifest).items():
            if name.startswith(f"{stem}{offset:03}-") and fits(offset, description):
                dump.add(DumpFile(path, offset, description))
                dump.notes.append(
                    f"The name {name} is truncated. By the manifest, it is the file of argument {offset}."
                )
                return
        dump.notes.append(
            f"The name {name} is truncated, and no arg[...] line of the log tells what it holds, so it is not used. "
            "The bridge cuts paths at 259 characters: record to a shorter one."
        )


def _buffer_descriptions(manifest: Manifest) -> dict[int, str]:
    return {
        offset: f"buffer-base{manifest.allocations[key].base:#x}+{delta:#x}-fmt-1"
        for offset, (key, delta) in manifest.pointers.items()
        if key in manifest.allocations
    }
