"""The capture that is being written. Several processes may share it, and it can be opened at any moment."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.capture import layout
from rrlab.capture.documents import (
    JOURNAL_DRAFT,
    JOURNAL_FILE,
    PTX_FOLDER,
    REGIONS_FILE,
    SETTINGS_FILE,
    Journal,
    read_journal,
    write_journal,
    write_regions,
    write_settings,
)
from rrlab.capture.launch import Launch, Result, files_after, files_before, write_array
from rrlab.capture.log import log_text
from rrlab.capture.manifest import manifest_text
from rrlab.errors import CaptureError
from rrlab.files import PathLike, absolute, atomic_folder, draft_name, is_in_use, list_folder
from rrlab.model.contents import bytes_of
from rrlab.model.defaults import Defaults

_STORE = ".contents"  # a link to each file, named by its hash, for as long as the recording lasts
_LOG_FOLDER = Path(layout.LOG_FILES[0]).parent.name
_MODULE_FILE = re.compile(rf"{PTX_FOLDER}/\w+-[0-9a-f]{{12}}\.ptx")


def new_folder(path: PathLike) -> Path:
    folder = absolute(path)
    if os.path.lexists(folder) and not _is_free(folder):
        raise CaptureError(f"{folder} is not empty. A recording needs a new or empty folder.")
    layout.refuse_inside_capture(folder, ())
    try:
        for name in (PTX_FOLDER, _LOG_FOLDER, layout.REPLAY_FOLDER):
            shutil.rmtree(folder / name, ignore_errors=True)
        (folder / SETTINGS_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder / _STORE, ignore_errors=True)
        (folder / _STORE).mkdir(parents=True)
        (folder / _STORE / draft_name()).touch()  # tells a recording that is running from one that was killed
        write_journal(folder, Journal())
    except OSError as error:
        raise CaptureError(f"{folder} cannot be written: {error.strerror}.") from None
    return folder


def _is_free(folder: Path) -> bool:
    """Whether it holds at most what is left of an attempt that recorded nothing, which may have been killed."""
    if not os.path.isdir(folder):
        return False
    names = {each.name for each in list_folder(folder)} - {JOURNAL_DRAFT}
    read_journal(folder)  # refuses someone else's file of that name
    if names <= {JOURNAL_FILE}:
        return True
    if not os.path.isdir(folder / _STORE) or any(map(is_in_use, os.listdir(folder / _STORE))):
        return False
    if JOURNAL_FILE not in names:
        return names == {_STORE} and not list_folder(folder / _STORE)
    folders = names & {PTX_FOLDER, _LOG_FOLDER, layout.REPLAY_FOLDER}
    inside = (f"{name}/{each.name}" for name in folders for each in list_folder(folder / name))
    return names - folders <= {JOURNAL_FILE, _STORE, SETTINGS_FILE} and all(
        path == layout.LOG_FILES[0] or _MODULE_FILE.fullmatch(path) for path in inside
    )


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        """The journal, locked against other processes, and saved afterwards."""
        import fcntl  # which Windows lacks

        lock = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield (journal := read_journal(self._root))
            write_journal(self._root, journal)
        finally:
            os.close(lock)

    def write_before(self, number: int, launch: Launch, code: str | bytes, driver: str) -> int:
        """Returns how many bytes were new. The launch is whole on disk before it runs, as it may end the program.

        `code` is PTX, or else a cubin, which is empty when it is unknown.
        """
        defaults = launch.defaults
        with self.journal():
            if not os.path.exists(self._root / SETTINGS_FILE):
                write_settings(self._root, Defaults(None, defaults.numerics, True, defaults.device), driver)
            module = self._write_ptx(launch.kernel, code) if isinstance(code, str) else None
            if lines := log_text(number, launch.kernel, launch.images.values()):
                (log := self._root / layout.LOG_FILES[0]).parent.mkdir(exist_ok=True)
                with log.open("a", encoding="utf-8") as file:
                    file.write(lines)
        files = dict(files_before(launch))
        if code and isinstance(code, bytes):
            files[layout.CUBIN_FILE] = np.frombuffer(code, np.uint8)
        with atomic_folder(layout.launch_folder(self._root, number, launch.kernel)) as folder:
            (folder / layout.MANIFEST_FILE).write_text(manifest_text(launch), encoding="utf-8")
            (folder / layout.ARGS_FILE).write_bytes(launch.args)
            if module:
                (folder / PTX_FOLDER).mkdir()
                _link(module, folder / PTX_FOLDER / module.name)
            write_settings(folder, defaults, driver)
            if launch.declared_regions:
                write_regions(folder / REGIONS_FILE, launch.kernel, launch.regions.values())
            return self._store(folder, files)

    def write_after(self, number: int, result: Result) -> int:
        with atomic_folder(
            layout.launch_folder(self._root, number, result.launch.kernel) / layout.OUTPUT_FOLDER
        ) as folder:
            return self._store(folder, dict(files_after(result)))

    def remove(self, number: int, kernel: str) -> None:
        shutil.rmtree(layout.launch_folder(self._root, number, kernel), ignore_errors=True)

    def close(self) -> Journal:
        shutil.rmtree(self._root / _STORE, ignore_errors=True)
        return read_journal(self._root)

    def _write_ptx(self, kernel: str, ptx: str) -> Path:
        name = f"{layout.file_stem(kernel)}-{hashlib.sha256(ptx.encode()).hexdigest()[:12]}.ptx"
        if not os.path.exists(module := self._root / PTX_FOLDER / name):
            module.parent.mkdir(exist_ok=True)
            module.write_text(ptx, encoding="utf-8", newline="\n")
        return module

    def _store(self, folder: Path, files: Mapping[str, NDArray[Any]]) -> int:
        """Equal files are hard links to one."""
        added = 0
        for name, array in files.items():
            stored = self._root / _STORE / hashlib.sha256(bytes_of(array).data).hexdigest()
            try:
                os.link(stored, folder / name)
            except OSError:
                write_array(folder / name, array)
                added += (folder / name).stat().st_blocks * 512
                with suppress(OSError):  # some file systems have no links
                    os.link(folder / name, stored)
        return added


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
