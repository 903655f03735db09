"""Recording a program that is not changed: the driver loads a library of ours, which starts the recorder in it."""

import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from rrlab.capture.documents import Journal
from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.cupti import find_cupti
from rrlab.devices.recorder.folder import Folder, new_folder
from rrlab.devices.recorder.injection import injection_library
from rrlab.devices.recorder.request import Request
from rrlab.errors import Error

# It runs in the program's Python, or in one that the library starts. The program's own packages come first.
_START = """
import os, sys
sys.path += [each for each in map(os.fsdecode, {paths!r}) if each not in sys.path]
try:
    from rrlab.recorder.record import Request, start
    folder, kernel, *counts = {request!r}
    start(Request(os.fsdecode(folder), kernel, *counts), os.fsdecode({cupti!r}))
except Exception as error:
    os.write(2, f"rrlab cannot record in {{sys.executable}}: {{error}}\\n".encode(errors="replace"))
"""


def record_command(request: Request, command: Sequence[str]) -> tuple[int, Journal]:
    """The program's exit code, and what was recorded."""
    Driver().initialise()
    cupti = find_cupti()
    root = new_folder(request.folder)
    try:
        with tempfile.TemporaryDirectory(prefix="rrlab-") as scratch:
            library = Path(scratch, "librrlab-record.so")
            script = _start_script(replace(request, folder=str(root)), cupti)
            library.write_bytes(injection_library(script, sys.executable, shared_python()))
            code = _run(command, {**os.environ, "CUDA_INJECTION64_PATH": str(library)})
    finally:
        journal = Folder(root).close()
    return code, journal


def shared_python() -> str | None:
    """This Python as a library, which a program that is not written in Python must load."""
    version = f"{sysconfig.get_config_var('VERSION')}{sys.abiflags}"
    folders = (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib"))
    paths = (Path(folder, f"libpython{version}.so{suffix}") for folder in folders for suffix in (".1.0", ""))
    return next((str(path) for path in paths if path.exists()), None)


def _start_script(request: Request, cupti: str) -> str:
    """Paths go as bytes, since the program's locale may not be ours."""
    paths = [os.fsencode(each) for each in (Path(__file__).parents[2], sysconfig.get_path("purelib"))]
    fields = (os.fsencode(request.folder), *astuple(request)[1:])
    return _START.format(paths=paths, request=fields, cupti=os.fsencode(cupti))


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise Error(f"{command[0]} cannot be started: {error.strerror}.") from None
    # A terminal sends Ctrl-C to the program too, which decides what to make of it.
    handlers = {signal.SIGINT: signal.SIG_IGN, signal.SIGTERM: lambda *_: process.terminate()}
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}  # type: ignore[arg-type]
    try:
        return process.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
