"""The settings that calls on a launch use when they are given none, and the `rrlab.json` that can hold them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rrlab.capture.documents import read_document, write_document
from rrlab.capture.files import absolute
from rrlab.errors import CaptureError, Error
from rrlab.numerics.profiles import profile_named
from rrlab.ptx.module_text import ModuleText, PtxSource

SETTINGS_FILE = "rrlab.json"
PTX_FOLDER = "ptx"
_D4R_DEVICE = 'a Radeon through ZLUDA, not on NVIDIA hardware, {}; numerics="zluda" models that'


@dataclass(frozen=True)
class Defaults:
    """Each is None when nothing sets it."""

    ptx: Path | str | ModuleText | None = None  # a str is PTX text
    numerics: str | None = None
    fuse: bool | None = None
    device: str | None = None  # what the recordings were made on


def resolve_ptx(ptx: PtxSource) -> Path | str | ModuleText:
    """Make a path absolute, so that it outlives a change of directory."""
    if isinstance(ptx, ModuleText) or (isinstance(ptx, str) and ("\n" in ptx or ptx.lstrip().startswith(".version"))):
        return ptx
    if not isinstance(ptx, str | os.PathLike):
        raise Error(f"ptx= takes text, a path or one module from find_modules, not a {type(ptx).__name__}.")
    path = absolute(ptx)
    if not (os.path.exists(path) or os.path.isfile(re.sub(r"#\d+$", "", str(path)))):  # FILE#N is one module of a file
        raise Error(f"ptx={os.fspath(ptx)!r} is neither PTX text nor a file or folder that exists.")
    return path


def choose_defaults(root: Path, ptx: PtxSource | None, numerics: str | None, fuse: bool | None) -> Defaults:
    """What the caller gives, or else what the capture at `root` says."""
    settings_file, ptx_folder = root / SETTINGS_FILE, root / PTX_FOLDER
    stored = read_document(settings_file, optional=("numerics", "fuse", "device")) if settings_file.exists() else {}
    if not isinstance(stored.get("numerics", ""), str) or not isinstance(stored.get("fuse", False), bool):
        raise CaptureError(f'{settings_file}: "numerics" must be the name of a profile, and "fuse" true or false.')
    if not isinstance(device := stored.get("device"), str | None):
        raise CaptureError(f'{settings_file}: "device" must be text.')
    if not settings_file.exists():  # d4r's recorders write neither that file nor any PTX
        device = _D4R_DEVICE.format("if d4r recorded it" if ptx_folder.is_dir() else "as all of d4r's captures are")
    if not isinstance(fuse, bool | None):
        raise Error(f"fuse must be True, False or None, not {fuse!r}.")
    if ptx is None and ptx_folder.is_dir():
        ptx = ptx_folder
    return Defaults(
        None if ptx is None else resolve_ptx(ptx),
        stored.get("numerics") if numerics is None else profile_named(numerics).name,
        stored.get("fuse") if fuse is None else fuse,
        device,
    )


def write_settings(root: Path, numerics: str | None, fuse: bool | None, device: str | None) -> None:
    settings = {"numerics": numerics, "fuse": fuse, "device": device}
    write_document(root / SETTINGS_FILE, {name: value for name, value in settings.items() if value is not None})
