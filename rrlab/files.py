"""Reading small files and writing atomically, with failures turned into errors that name the path.

Files are written in a hidden draft folder and then moved into place. What a killed process leaves of a draft is undone
by the next writer.
"""

import codecs
import json
import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from rrlab.errors import CaptureError, Error
from rrlab.text import decode_text

PathLike: TypeAlias = str | os.PathLike[str]

_TEXT_BYTES = 32 << 20  # of text that is read whole, such as a JSON file
_STRAY_FILES = frozenset({".DS_Store", ".directory", "Thumbs.db", "desktop.ini"})

_DRAFT_NAME = re.compile(r"\.rrlab-[0-9a-f]{8}(?:-(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9}))?")
_PLAN = ".rrlab-plan"  # there while files move: for each name, the identities of the new file and of the old
_OLD = ".rrlab-old"
_LONGEST_MOVE_SECONDS = 60
_TELLING_BYTES = 4096
_SIGNATURES = {
    b"\x03\x02\x23\x07": "a SPIR-V shader",
    b"\x7fELF": "a program",
    b"\x89PNG": "a picture",
    b"\x89HDF": "a netCDF or HDF5 file",
    b"\x93NUMPY": "a NumPy file",
    b"PK\x03\x04": "an archive",
    b"%PDF-": "a document",
}
_SECOND = 10**9
_FINE_TICK = 30_000_000  # file times move in steps of at most 10 ms on Linux, and 16 ms on Windows
_COARSE_TICK = 2 * _SECOND + _FINE_TICK  # FAT's


def absolute(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected a path, not {type(path).__name__}.")
    if "\0" in str(path):
        raise Error(f"{path} is not a path, since it holds a NUL.")
    return Path(os.path.abspath(os.path.expanduser(path)))


def existing_file(path: PathLike) -> Path:
    _check_is_file(file := absolute(path))
    return file


def _check_is_file(path: Path) -> None:
    if not os.path.isfile(path):
        raise CaptureError(f"{path} is {'not a file' if os.path.exists(path) else 'missing'}.")


@contextmanager
def opened(path: Path, limit: int | None, advice: str = "") -> Iterator[BinaryIO]:
    """A regular file of at most `limit` bytes."""
    _check_is_file(path)  # opening a pipe would wait for ever
    try:
        with path.open("rb") as file:
            if limit is not None and (size := os.fstat(file.fileno()).st_size) > limit:
                raise CaptureError(f"{path} has {size:,} bytes, and the limit is {limit:,}. {advice}".rstrip())
            yield file
    except OSError as error:
        raise CaptureError(f"{path} cannot be read: {error.strerror}.") from error


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    with opened(path, limit) as file:
        return file.read()


def read_text(path: Path, limit: int = _TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit))


def other_kind(path: Path) -> str | None:
    """What a file is, such as "text" or "a picture", if it is plainly not raw memory."""
    with opened(path, None) as file:
        start = file.read(_TELLING_BYTES)
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(start)  # the last character may be cut
    except UnicodeDecodeError:
        return None
    return "text" if "\n" in text and "".join(text.split()).isprintable() else None


def seconds_to_settle(status: os.stat_result) -> float:
    """How long a write might still leave a file's times as they are, by falling in the same tick of their clock."""
    waits = [0]
    for moment in (status.st_mtime_ns, status.st_ctime_ns):
        tick = _FINE_TICK if moment % _SECOND else _COARSE_TICK
        if abs(age := time.time_ns() - moment) < tick:
            waits.append(tick - age)
    return max(waits) / _SECOND


def list_folder(folder: Path) -> list[os.DirEntry[str]]:
    """Without the files that a desktop leaves in any folder that it shows or copies, and those of unfinished saves."""
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be listed: {error.strerror}.") from error
    drafts = [entry.name for entry in entries if _DRAFT_NAME.fullmatch(entry.name)]
    hidden = {*_STRAY_FILES, *drafts, *(name for each in drafts for name in _half_moved(folder / each))}
    return [entry for entry in entries if entry.name not in hidden and not entry.name.startswith("._")]


def write_file(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one, and never a part. Missing folders are made."""
    with suppress(OSError):  # so that writers do not race to create it; any failure is reported below
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_folder(path.parent) as draft:
        (draft / path.name).write_bytes(data)


@contextmanager
def atomic_folder(folder: Path, last: str | None = None) -> Iterator[Path]:
    """An empty folder to write in. What it holds appears in `folder` only once all of it is written.

    `last` names the entry that makes the rest count, and so must not appear before them.
    """
    existed = os.path.isdir(folder)
    if not existed and os.path.lexists(folder):
        raise CaptureError(f"{folder} exists and is not a folder.")
    draft = (folder if existed else folder.parent) / draft_name()
    _clear_abandoned(draft.parent)
    try:
        draft.mkdir(parents=True)
        yield draft
        if existed:
            names = (entry.name for entry in list_folder(draft))
            _move_contents(draft, sorted(names, key=lambda name: (name == last, name)))
        else:
            draft.rename(folder)
    except OSError as error:
        raise CaptureError(f"{folder} cannot be written: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def draft_name() -> str:
    """It names its process, since others may be writing to the same folder."""
    return f".rrlab-{uuid.uuid4().hex[:8]}-{_host()}-{os.getpid()}"


def _move_contents(draft: Path, names: list[str]) -> None:
    """Move files up into the folder that holds `draft`, in the order given.

    Old files go before new ones come, so that even a killed process leaves no mixture that looks whole.
    """
    folder = draft.parent
    existing = [name for name in names if os.path.lexists(folder / name)]
    for path in (folder / name for name in existing):
        if os.path.exists(path) and not os.path.isfile(path):
            kind = "a folder" if os.path.isdir(path) else "not a plain file"
            raise CaptureError(f"{path} is {kind}, and is in the way. Choose another place.")
    if len(names) == 1:
        (draft / names[0]).replace(folder / names[0])
        return
    (draft / _OLD).mkdir()
    plan = {name: [_identity(draft / name), _identity(folder / name)] for name in names}
    (draft / _PLAN).write_text(json.dumps(plan), encoding="ascii")
    try:
        for name in existing:
            (folder / name).rename(draft / _OLD / name)
        for name in names:
            (draft / name).rename(folder / name)
    except BaseException:
        _move_back(draft, names)
        raise
    (draft / _PLAN).unlink()


def is_in_use(name: str) -> bool:
    """Whether a name from `draft_name` is that of a process that still runs on this machine."""
    owner = _DRAFT_NAME.fullmatch(name)
    return owner is not None and owner["host"] == _host() and _is_running(int(owner["pid"]))


def _half_moved(draft: Path) -> list[str]:
    """What a killed process had moved out of `draft`, when it did not get to move all."""
    names = _interrupted_move(draft) if _is_abandoned(draft) else []
    return [name for name in names if not os.path.lexists(draft / name)]


def _clear_abandoned(folder: Path) -> None:
    """Undo what killed processes had begun in a folder, and free the room."""
    with suppress(OSError):  # what stays is hidden, and in nobody's way
        for draft in [folder / name for name in os.listdir(folder) if _DRAFT_NAME.fullmatch(name)]:
            if _is_abandoned(draft):
                _move_back(draft, _interrupted_move(draft))
                shutil.rmtree(draft)


def _move_back(draft: Path, names: list[str]) -> None:
    folder = draft.parent
    for name in reversed(names):
        if not os.path.lexists(draft / name) and os.path.lexists(folder / name):
            (folder / name).rename(draft / name)
    for name in names:
        if os.path.lexists(draft / _OLD / name):
            (draft / _OLD / name).rename(folder / name)


def _interrupted_move(draft: Path) -> list[str]:
    """The names of a move that can be undone: it did not end, and nobody has touched its files since."""
    try:
        plan = json.loads((draft / _PLAN).read_bytes())
        is_untouched = all(
            Path(name).name == name != ".." and _identity(draft.parent / name) in (None, new, old)
            for name, (new, old) in plan.items()
        )
    except (OSError, ValueError, TypeError, AttributeError):  # the process died before its plan was whole
        return []
    return list(plan) if is_untouched and any(os.path.lexists(draft / name) for name in plan) else []


def _is_abandoned(draft: Path) -> bool:
    owner = _DRAFT_NAME.fullmatch(draft.name)
    if owner is None or os.path.islink(draft):
        return False
    with suppress(OSError):
        if time.time() - (draft / _PLAN).stat().st_mtime > _LONGEST_MOVE_SECONDS:
            return True
    return owner["host"] == _host() and not is_in_use(draft.name)


def _is_running(pid: int) -> bool:
    import psutil  # slow to import, and most folders hold nothing that was left

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _identity(path: Path) -> str | None:
    """It survives a rename, and not a write."""
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"
