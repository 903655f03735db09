"""The settings that calls on a launch use when they are given none, and the `rrlab.json` that can hold them."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from rrlab.capture.documents import read_document, write_document
from rrlab.capture.files import absolute
from rrlab.capture.samplers import Samplers
from rrlab.errors import CaptureError, Error, PtxError
from rrlab.languages.ptx.module_text import ModuleText, PtxSource, is_path
from rrlab.numerics.profiles import profile_named
from rrlab.text import printable_line

SETTINGS_FILE = "rrlab.json"
PTX_FOLDER = "ptx"
_SETTINGS = ("numerics", "fuse", "device", "driver", "notes")
# An earlier rrlab saved this guess for every capture that named no device.
_GUESSED_DEVICE = "a Radeon through ZLUDA, not on NVIDIA hardware, "


@dataclass(frozen=True)
class Opening:
    """What `open_capture` was given, with every path absolute, so that the capture can be opened again."""

    path: Path = field(compare=False)
    ptx: Path | str | ModuleText | None
    numerics: str | None
    fuse: bool | None
    regions: object  # a file's Path, Region objects, or None
    samplers: Samplers
    log: Path | None
    dump: Path | None


@dataclass(frozen=True)
class Defaults:
    """Each is None when nothing sets it."""

    ptx: Path | str | ModuleText | None = None  # a str is PTX text
    numerics: str | None = None
    fuse: bool | None = None
    device: str | None = None  # what the recordings were made on
    notes: tuple[str, ...] = ()  # of the recorder
    opening: Opening | None = field(default=None, repr=False, compare=False)


def resolve_ptx(ptx: PtxSource) -> Path | str | ModuleText:
    """Make a path absolute, so that it outlives a change of directory."""
    if not is_path(ptx):
        return ptx if isinstance(ptx, ModuleText) else str(ptx)
    path = absolute(ptx)
    if not (os.path.exists(path) or os.path.isfile(without_module_number(path))):
        raise Error(f"ptx={os.fspath(ptx)!r} is neither PTX text nor a file or folder that exists.")
    return path


def without_module_number(path: Path) -> Path:
    """FILE#N is one module of a file."""
    return Path(re.sub(r"#\d+$", "", str(path)))


def choose_ptx(given: PtxSource | None, defaults: Defaults, kernel: str) -> PtxSource:
    if (source := defaults.ptx if given is None else given) is None:
        raise PtxError(f"The capture has no PTX for {kernel}. Give ptx= (--ptx) a .ptx file, a DLL or a folder.")
    return source


def choose_fuse(given: bool | None, defaults: Defaults) -> bool:
    _check_fuse(given)
    return bool(defaults.fuse if given is None else given)


def _check_fuse(given: object) -> None:
    if not isinstance(given, bool | None):
        raise Error(f"fuse must be True, False or None, not {given!r}.")


def choose_defaults(root: Path, ptx: PtxSource | None, numerics: str | None, fuse: bool | None) -> Defaults:
    """What the caller gives, or else what the capture at `root` says."""
    settings_file, ptx_folder = root / SETTINGS_FILE, root / PTX_FOLDER
    has_settings, has_ptx = os.path.exists(settings_file), os.path.isdir(ptx_folder)
    stored = read_document(settings_file, optional=_SETTINGS) if has_settings else {}
    if not isinstance(stored.get("numerics", ""), str) or not isinstance(stored.get("fuse", False), bool):
        raise CaptureError(f'{settings_file}: "numerics" must be the name of a profile, and "fuse" true or false.')
    device, driver, notes = stored.get("device"), stored.get("driver", ""), stored.get("notes", [])
    if not (isinstance(notes, list) and all(isinstance(each, str) for each in (device or "", driver, *notes))):
        raise CaptureError(f'{settings_file}: "device" and "driver" must be text, and "notes" a list of texts.')
    if device and driver:
        device = f"{device}, with {driver}"
    if device and device.startswith(_GUESSED_DEVICE):
        device = None
    _check_fuse(fuse)
    if ptx is None and has_ptx:
        ptx = ptx_folder
    return Defaults(
        None if ptx is None else resolve_ptx(ptx),
        stored.get("numerics") if numerics is None else profile_named(numerics).name,
        stored.get("fuse") if fuse is None else fuse,
        printable_line(device) if device else None,
        tuple(map(printable_line, notes)),
    )


def own_defaults(folder: Path, given: Defaults, of_capture: Defaults) -> Defaults:
    """Those of a launch folder. Its own settings and PTX come after the caller's, and before the capture's."""
    if not os.path.exists(folder / SETTINGS_FILE):
        return of_capture
    own = choose_defaults(folder, given.ptx, given.numerics, given.fuse)
    return replace(of_capture, **{name: value for name, value in vars(own).items() if value is not None})


def write_settings(folder: Path, defaults: Defaults, driver: str | None = None) -> None:
    settings = vars(defaults) | {"driver": driver, "notes": defaults.notes or None}
    write_document(folder / SETTINGS_FILE, {name: settings[name] for name in _SETTINGS if settings[name] is not None})
