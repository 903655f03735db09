"""The hidden folders in which files are written before they appear, and what a killed process leaves of them."""

import json
import os
import platform
import re
import shutil
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

from rrlab.errors import CaptureError

STAGING_NAME = re.compile(r"\.rrlab-[0-9a-f]{8}(?:-(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9}))?")

_PLAN = ".rrlab-plan"  # there while files move: for each name, the identities of the new file and of the old
_OLD = ".rrlab-old"
_LONGEST_MOVE_SECONDS = 60


def staging_name() -> str:
    """It names its process, since others may be writing to the same folder."""
    return f".rrlab-{uuid.uuid4().hex[:8]}-{_host()}-{os.getpid()}"


def move_contents(staging: Path, names: list[str]) -> None:
    """Move files up into the folder that holds `staging`, in the order given.

    Old files go before new ones come, so that even a killed process leaves no mixture that looks whole.
    """
    folder = staging.parent
    existing = [name for name in names if os.path.lexists(folder / name)]
    for path in (folder / name for name in existing):
        if os.path.exists(path) and not os.path.isfile(path):
            kind = "a folder" if os.path.isdir(path) else "not a plain file"
            raise CaptureError(f"{path} is {kind}, and is in the way. Choose another place.")
    if len(names) == 1:
        (staging / names[0]).replace(folder / names[0])
        return
    (staging / _OLD).mkdir()
    plan = {name: [_identity(staging / name), _identity(folder / name)] for name in names}
    (staging / _PLAN).write_text(json.dumps(plan), encoding="ascii")
    try:
        for name in existing:
            (folder / name).rename(staging / _OLD / name)
        for name in names:
            (staging / name).rename(folder / name)
    except BaseException:
        _move_back(staging, names)
        raise
    (staging / _PLAN).unlink()


def is_in_use(name: str) -> bool:
    """Whether a name from `staging_name` is that of a process that still runs on this machine."""
    owner = STAGING_NAME.fullmatch(name)
    return owner is not None and owner["host"] == _host() and _is_running(int(owner["pid"]))


def half_moved(staging: Path) -> list[str]:
    """What a killed process had moved out of `staging`, when it did not get to move all."""
    names = _interrupted_move(staging) if _is_abandoned(staging) else []
    return [name for name in names if not os.path.lexists(staging / name)]


def clear_abandoned(folder: Path) -> None:
    """Undo what killed processes had begun in a folder, and free the room."""
    with suppress(OSError):  # what stays is hidden, and in nobody's way
        for staging in [folder / name for name in os.listdir(folder) if STAGING_NAME.fullmatch(name)]:
            if _is_abandoned(staging):
                _move_back(staging, _interrupted_move(staging))
                shutil.rmtree(staging)


def _move_back(staging: Path, names: list[str]) -> None:
    folder = staging.parent
    for name in reversed(names):
        if not os.path.lexists(staging / name) and os.path.lexists(folder / name):
            (folder / name).rename(staging / name)
    for name in names:
        if os.path.lexists(staging / _OLD / name):
            (staging / _OLD / name).rename(folder / name)


def _interrupted_move(staging: Path) -> list[str]:
    """The names of a move that can be undone: it did not end, and nobody has touched its files since."""
    try:
        plan = json.loads((staging / _PLAN).read_bytes())
        is_untouched = all(
            Path(name).name == name != ".." and _identity(staging.parent / name) in (None, new, old)
            for name, (new, old) in plan.items()
        )
    except (OSError, ValueError, TypeError, AttributeError):  # the process died before its plan was whole
        return []
    return list(plan) if is_untouched and any(os.path.lexists(staging / name) for name in plan) else []


def _is_abandoned(staging: Path) -> bool:
    owner = STAGING_NAME.fullmatch(staging.name)
    if owner is None or os.path.islink(staging):
        return False
    with suppress(OSError):
        if time.time() - (staging / _PLAN).stat().st_mtime > _LONGEST_MOVE_SECONDS:
            return True
    return owner["host"] == _host() and not is_in_use(staging.name)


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
