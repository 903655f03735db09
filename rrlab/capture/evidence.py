"""What a capture holds outside its launch folders. Each part is read when a launch first needs it."""

import bisect
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from rrlab.capture.dump import Dump, DumpFile, LaunchDump
from rrlab.capture.entries import BrokenLaunch, Entry, read_entries
from rrlab.capture.layout import DUMP_FOLDER, LOG_FILES, REPLAY_FOLDER, launch_folders_in
from rrlab.capture.links import Boundary
from rrlab.capture.log import Log, LoggedFile, LoggedLaunch, LoggedTexture, is_bridge_log, read_log
from rrlab.capture.memory import word_at


class Evidence:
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
        self._entries = entries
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
        for entry in self._entries or read_entries(launch_folders_in(self.root / REPLAY_FOLDER), self._boundary):
            if isinstance(entry, Entry) and entry.number is not None:
                for offset, binding in entry.manifest.bindings.items():
                    if binding.kind == "surface":
                        uses[word_at(entry.manifest.args, offset)].append((entry.number, entry, offset))
        return uses
