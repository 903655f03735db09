"""The bridge's `dump/` folder, where all that is known of a file is in its name, and what the log adds to it."""

import bisect
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rrlab.capture.layout import DUMP_FOLDER, LOG_FILES, REPLAY_FOLDER, Boundary, launch_folders_in
from rrlab.capture.log import Log, LoggedFile, LoggedLaunch, LoggedTexture, is_bridge_log, read_log
from rrlab.capture.manifest import BrokenLaunch, Entry, Manifest, read_entries
from rrlab.errors import CaptureError
from rrlab.files import list_folder
from rrlab.model.contents import InFile
from rrlab.model.images import Texels
from rrlab.model.memory import word_at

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


class CaptureParts:
    """The dump, the log and the other launches. `entries` is None when one launch folder was opened by itself."""

    def __init__(
        self,
        root: Path,
        dump: Path | None,
        log: Path | None,
        entries: Sequence[Entry | BrokenLaunch] | None,
        boundary: Boundary,
    ) -> None:
        self.root = root
        self.dump_was_named = dump is not None
        self.dump_folder = dump or (root / DUMP_FOLDER if os.path.isdir(root / DUMP_FOLDER) else None)
        self._log_files = [log] if log else [root / name for name in LOG_FILES]
        self.entries = entries
        self._boundary = boundary
        self._launch_dumps: dict[Path, LaunchDump] = {}

    def dumped(self, entry: Entry) -> LaunchDump:
        if self._dump is None or entry.number is None:
            return LaunchDump()
        if entry.path not in self._launch_dumps:
            files = self._dump.files(entry.number, entry.manifest, lambda: self.logged_files(entry))
            self._launch_dumps[entry.path] = files
        return self._launch_dumps[entry.path]

    def should_be_dumped(self, entry: Entry) -> bool:
        """Whether the launch's files belong in the dump, which a filter may have kept to other kernels."""
        if self._dump is None:
            return False
        return self.dump_was_named or bool(self.logged_files(entry)) or self._dump.should_hold(entry.kernel)

    def runs_with(self, entry: Entry) -> int:
        """How many runs in the log have this launch. The last counts, since it overwrote the others' files."""
        return len(self._log.find(entry.number, entry.kernel))

    def logged_files(self, entry: Entry) -> list[LoggedFile]:
        return self._log.files(launch) if (launch := self._logged(entry)) else []

    def fault(self, entry: Entry) -> int:
        return self._log.fault(launch) if (launch := self._logged(entry)) else 0

    def texture(self, entry: Entry, handle: int) -> LoggedTexture:
        return self._log.texture(launch, handle) if (launch := self._logged(entry)) else LoggedTexture()

    def earlier_dumps(self, entry: Entry, handle: int) -> Iterator[tuple[int, DumpFile]]:
        """Launch numbers and dumps of a surface, latest first, back to when its handle stood for something else."""
        if self._dump is None or entry.number is None:
            return
        uses = self._surface_uses.get(handle, [])
        now = self._logged(entry)
        for number, earlier, offset in reversed(uses[: bisect.bisect_left(uses, entry.number, key=lambda use: use[0])]):
            if now and (then := self._logged(earlier)) and not self._log.same_object("surface", handle, then, now):
                return
            if file := self.dumped(earlier).by_offset.get(offset):
                yield number, file

    def _logged(self, entry: Entry) -> LoggedLaunch | None:
        found = self._log.find(entry.number, entry.kernel)
        return found[-1] if found else None

    @cached_property
    def _dump(self) -> Dump | None:
        return Dump(self.dump_folder) if self.dump_folder else None

    @cached_property
    def _log(self) -> Log:
        texts = (read_log(path) for path in self._log_files if os.path.isfile(path))
        return Log(next(filter(is_bridge_log, texts), ""))

    @cached_property
    def _surface_uses(self) -> dict[int, list[tuple[int, Entry, int]]]:
        """For each handle, the number, entry and argument offset of each launch that had it as a surface."""
        uses = defaultdict(list)
        for entry in self.entries or read_entries(launch_folders_in(self.root / REPLAY_FOLDER), self._boundary):
            if isinstance(entry, Entry) and entry.number is not None:
                for offset, binding in entry.manifest.bindings.items():
                    if binding.kind == "surface":
                        uses[word_at(entry.manifest.args, offset)].append((entry.number, entry, offset))
        return uses
