"""Running a program under a time limit, and leaving none of its processes behind."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from rrlab.errors import Error

_POLL_SECONDS = 0.2  # also how long Ctrl-C may take on Windows, where it cannot interrupt a wait
_DYING_SECONDS = 0.5


def run_child(
    command: Sequence[str | Path],
    *,
    stdout: IO[bytes],
    stderr: IO[bytes],
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> int | None:
    """The exit code, negative for a signal, or None after a time-out.

    The output goes to files, since a pipe stays open for as long as any descendant lives.
    """
    try:
        process = subprocess.Popen(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
    except OSError as error:
        raise Error(f"{command[0]} cannot be started: {error.strerror}.") from None
    deadline = time.monotonic() + timeout
    # Noted while it runs: a descendant that leaves the process group and loses its parent cannot be found later.
    family: set[psutil.Process] = set()
    try:
        with suppress(psutil.Error):
            family.add(psutil.Process(process.pid))
        while (left := deadline - time.monotonic()) > 0:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(min(left, _POLL_SECONDS))
            family = _with_descendants(family)
        return None
    finally:
        _kill(process, _with_descendants(family))


def ending(code: int) -> str:
    """How a child ended, to follow its name: "exited with status 1" or "was killed by SIGSEGV"."""
    if code < 0:
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"was killed by signal {-code}"
    return f"crashed with code {code:#x}" if code >= 0xC0000000 else f"exited with status {code}"


def _with_descendants(family: set[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in family:
        if process not in found:
            with suppress(psutil.Error):
                found.update([process, *process.children(recursive=True)])
    return found


def _kill(leader: "subprocess.Popen[bytes]", family: set[psutil.Process]) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver may not die
        leader.wait(_DYING_SECONDS)
