"""Running a program under a time limit, and leaving none of its processes behind."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import IO

import psutil

from rrlab.errors import Error
from rrlab.text import decode_text

IMPORT_ROOT = Path(__file__).parents[2]  # where another Python finds this copy of rrlab

_POLL_SECONDS = 0.2  # also how long Ctrl-C may take on Windows, where it cannot interrupt a wait
_DYING_SECONDS = 0.5
_KEPT_BYTES = 1 << 20
_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Finished:
    """`code` is as from `run_child`. The texts are the ends of what the child printed."""

    code: int | None
    stdout: str
    stderr: str

    def last_words(self, count: int) -> list[str]:
        """The last lines on stderr, fit to quote."""
        lines = [line for line in self.stderr.splitlines() if line.strip()][-count:]
        return ["".join(filter(str.isprintable, line))[:_LONGEST_QUOTE] for line in lines]


def check_timeout(timeout: object) -> None:
    if not (isinstance(timeout, Real) and float(timeout) > 0):
        raise Error(f"timeout must be a positive number of seconds, not {timeout!r}.")


def run_logged(
    command: Sequence[str | Path],
    logs: Path,
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Finished:
    """Leaves stdout.log and stderr.log in the folder `logs`, which must have neither."""
    with (logs / "stdout.log").open("x+b") as stdout, (logs / "stderr.log").open("x+b") as stderr:
        code = run_child(command, stdout=stdout, stderr=stderr, timeout=timeout, cwd=cwd, env=env)
        return Finished(code, _end_of(stdout), _end_of(stderr))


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


def _end_of(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _KEPT_BYTES))
    return decode_text(log.read(_KEPT_BYTES))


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
