"""Running a dispatch's child process in a folder of its own, and explaining why it gave no answer."""

import errno
import itertools
import json
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Self

from rrlab.capture.dispatch import Dispatch, manifest_text
from rrlab.devices.child import IMPORT_ROOT, Finished, check_timeout, ending, run_logged
from rrlab.devices.vulkan.needs import NoDeviceError, Offer
from rrlab.errors import Error

_QUOTED_LINES = 8

_GRACE_SECONDS = 5
_ADVICE = {
    "compiling the shader": " Check the file with `spirv-val`.",
    "running the shader": " The usual causes are an address out of range and a loop that does not end.",
}


class Workspace:
    """A fresh private folder for one run of a runner, so that nothing in it can be left from an earlier one."""

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="rrlab-dispatch-")).absolute()
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def lay_out(self, shader: Path, dispatch: Dispatch) -> list[Path]:
        """Make `shader.spv`, `manifest` and the inputs, under names without spaces, since `kvk` has no quoting.

        Returns where the runner will write each of `dispatch.outputs()`.
        """
        numbers = itertools.count()
        self._link(shader, Path("shader.spv"))
        local = dispatch.with_paths(
            lambda file: self._link(file, Path(f"in{next(numbers)}.bin")), lambda _: Path(f"out{next(numbers)}.bin")
        )
        (self.folder / "manifest").write_text(manifest_text(local), encoding="utf-8", newline="\n")
        return [self.folder / name for name in local.output_files()]

    def _link(self, file: Path, name: Path) -> Path:
        try:
            (self.folder / name).symlink_to(file.absolute())
        except OSError:  # Windows allows links only to some users
            shutil.copyfile(file, self.folder / name)
        return name


def failure_of(child: Finished, timeout: float) -> str | None:
    """What went wrong, to follow the runner's name in a sentence."""
    if child.code is None:
        return f"was stopped after {timeout:g} s (see --timeout)"
    return ending(child.code) if child.code else None


def quotation(child: Finished) -> str:
    return "\n  ".join([" It said:", *lines]) if (lines := child.last_words(_QUOTED_LINES)) else ""


def ask(workspace: Workspace, request: dict[str, object], timeout: float) -> dict[str, Any]:
    # The child finds the packages that this process does, but nothing by way of the working directory (-P).
    paths = [*filter(os.path.isabs, sys.path), str(IMPORT_ROOT)]
    lifetime = min(timeout + _GRACE_SECONDS, threading.TIMEOUT_MAX / 2)
    arguments = str(workspace.folder), json.dumps(request), str(float(lifetime))
    command = [sys.executable, "-P", "-m", "rrlab.devices.vulkan", *arguments]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    child = run_logged(command, workspace.folder, timeout=timeout, env=env)

    phase_file, answer_file = workspace.folder / "phase", workspace.folder / "answer.json"
    phase = phase_file.read_text(encoding="utf-8") if phase_file.exists() else "starting"
    if child.code == errno.ENOSPC:
        raise Error(f"The Vulkan runner cannot write in {workspace.folder.parent}: {os.strerror(errno.ENOSPC)}.")
    failure = failure_of(child, timeout)
    if not failure:
        answer: dict[str, Any] = json.loads(answer_file.read_bytes())
        if "error" in answer:
            raise (NoDeviceError if answer.get("no_device") else Error)(answer["error"])
        if "failure" not in answer:
            return answer
        failure = f"got {answer['failure']}"
    raise Error(f"The Vulkan runner {failure} while {phase}.{_ADVICE.get(phase, '')}{quotation(child)}")


def list_devices(timeout: float) -> list[Offer]:
    check_timeout(timeout)
    with Workspace() as workspace:
        return [Offer(**fields) for fields in ask(workspace, {}, timeout)["devices"]]
