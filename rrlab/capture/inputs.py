"""The files that work on a launch reads."""

import os
from pathlib import Path

from rrlab.capture.contents import InFile
from rrlab.capture.defaults import without_module_number
from rrlab.capture.files import absolute
from rrlab.capture.launch import Launch, Recording
from rrlab.executors import Inputs
from rrlab.languages.ptx.module_text import PtxSource


def launch_inputs(launch: Launch, *, recording: bool = False) -> Inputs:
    """Of its memory before the launch, and perhaps after it. The rest of a Launch is small, and travels with it."""
    contents = [each._contents for each in launch.allocations.values()]
    contents += [each._contents for each in launch.images.values()]
    if recording and isinstance(recorded := launch._recording, Recording):
        contents += [*recorded.buffers.values(), *recorded.surfaces.values()]
    return Inputs.of(each.path for each in contents if isinstance(each, InFile))


def portable_ptx(source: PtxSource) -> PtxSource:
    """The same source for a process in another folder."""
    return absolute(source) if isinstance(source, str | os.PathLike) and _ptx_path(source) else source


def ptx_inputs(source: PtxSource | None) -> Inputs:
    path = _ptx_path(source) if isinstance(source, str | os.PathLike) else None
    return Inputs.of([path] if path else [])


def _ptx_path(source: str | os.PathLike[str]) -> Path | None:
    """None for text."""
    path = absolute(source)
    return next((each for each in (path, without_module_number(path)) if os.path.exists(each)), None)
