"""Asking the built-in runner's child process, and explaining why it gave no answer."""

import errno
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

from rrlab.devices.vulkan.offer import Offer
from rrlab.errors import Error
from rrlab.runners.child import check_timeout, run_logged
from rrlab.runners.workspace import Workspace, failure_of, quotation

_GRACE_SECONDS = 5
_ADVICE = {
    "compiling the shader": " Check the file with `spirv-val`.",
    "running the shader": " The usual causes are an address out of range and a loop that does not end.",
}


def ask(workspace: Workspace, request: dict[str, object], timeout: float) -> dict[str, Any]:
    # The child finds the packages that this process does, but nothing by way of the working directory (-P).
    paths = [*filter(os.path.isabs, sys.path), str(Path(__file__).parents[3])]
    lifetime = min(timeout + _GRACE_SECONDS, threading.TIMEOUT_MAX / 2)
    arguments = str(workspace.folder), json.dumps(request), str(float(lifetime))
    command = [sys.executable, "-P", "-m", "rrlab.devices.vulkan", *arguments]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    child = run_logged(command, workspace.folder, timeout=timeout, env=env)

    step_file, answer_file = workspace.folder / "step", workspace.folder / "answer.json"
    step = step_file.read_text(encoding="utf-8") if step_file.exists() else "starting"
    if child.code == errno.ENOSPC:
        raise Error(f"The Vulkan runner cannot write in {workspace.folder.parent}: {os.strerror(errno.ENOSPC)}.")
    failure = failure_of(child, timeout)
    if not failure:
        answer: dict[str, Any] = json.loads(answer_file.read_bytes())
        if "error" in answer:
            raise Error(answer["error"])
        if "failure" not in answer:
            return answer
        failure = f"got {answer['failure']}"
    raise Error(f"The Vulkan runner {failure} while {step}.{_ADVICE.get(step, '')}{quotation(child)}")


def list_devices(timeout: float) -> list[Offer]:
    check_timeout(timeout)
    with Workspace() as workspace:
        return [Offer(**fields) for fields in ask(workspace, {}, timeout)["devices"]]
