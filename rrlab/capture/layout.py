"""The names and places of a capture's parts, and the boundary that its symbolic links must stay within.

An archive can hold links. One called alloc-0.bin that led to a private key would put that key into results and reports.
"""

import os
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path

from rrlab.bundled import EXAMPLE_CAPTURES
from rrlab.capture.documents import JOURNAL_FILE, PTX_FOLDER, REGIONS_FILE, SETTINGS_FILE, read_journal
from rrlab.errors import CaptureError
from rrlab.files import absolute, list_folder

MANIFEST_FILE = "manifest.txt"
ARGS_FILE = "args.bin"
CUBIN_FILE = "kernel.cubin"
REPLAY_FOLDER = "replay"
DUMP_FOLDER = "dump"
OUTPUT_FOLDER = "gpu-output"
LOG_FILES = ("run/run.log", "run.log", "cuda.log")
ROOT_FOLDERS = (REPLAY_FOLDER, DUMP_FOLDER, PTX_FOLDER)
ROOT_FILES = (SETTINGS_FILE, REGIONS_FILE, JOURNAL_FILE, *LOG_FILES)
LAUNCH_FOLDER_NAME = re.compile(r"replay-([0-9]{1,18})-(.+)")

TRUSTED_FOLDERS = "RRLAB_TRUSTED_FOLDERS"

_MEMORY_FILE = re.compile(r"(?:alloc|image)-[0-9]+\.bin")
_LAUNCH_FILES = (MANIFEST_FILE, ARGS_FILE, CUBIN_FILE, SETTINGS_FILE, REGIONS_FILE)
_KEYWORDS = {DUMP_FOLDER: "dump", PTX_FOLDER: "ptx", REGIONS_FILE: "regions"}
_KEYWORDS |= dict.fromkeys(LOG_FILES, "log")


def file_stem(kernel: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", kernel)[:64]


def launch_folder(root: Path, number: int, kernel: str) -> Path:
    return root / REPLAY_FOLDER / f"replay-{number:06}-{file_stem(kernel)}"


def allocation_file(allocation: int) -> str:
    return f"alloc-{allocation}.bin"


def image_file(image: int) -> str:
    return f"image-{image}.bin"


def surface_file(offset: int) -> str:
    return f"surface-{offset}.bin"


@dataclass(frozen=True)
class CaptureLayout:
    root: Path  # where dump/, ptx/, the log and rrlab's own files would be
    launch_folders: list[Path]


def find_layout(path: Path) -> CaptureLayout:
    """Make sense of a capture's root, a folder of launch folders, or one launch folder."""
    if not os.path.isdir(path):
        fault = "is a file" if os.path.exists(path) else "does not exist"
        raise CaptureError(f"{path} {fault}. A capture is a folder.")
    if _is_launch_folder(path):
        return CaptureLayout(path.parent.parent if path.parent.name == REPLAY_FOLDER else path, [path])
    if folders := launch_folders_in(path / REPLAY_FOLDER):
        return CaptureLayout(path, folders)
    if folders := launch_folders_in(path):
        return CaptureLayout(path.parent if path.name == REPLAY_FOLDER else path, folders)
    if _should_be_launch_folder(path):
        return CaptureLayout(path, [path])
    if os.path.isfile(journal := path / JOURNAL_FILE) and not os.path.islink(journal):  # links are checked later
        raise CaptureError("\n  ".join([f"{path} holds no launch.", *read_journal(path).lines()]))
    raise CaptureError(
        f"{path} holds no launch: there is no folder with {MANIFEST_FILE} and {ARGS_FILE} in it or in its "
        f"{REPLAY_FOLDER}/. Record with D4R_CUDA_REPLAY_DUMP_DIR set."
    )


def is_capture(path: Path) -> bool:
    """Whether `find_layout` would find launches there."""
    return _is_launch_folder(path) or bool(launch_folders_in(path / REPLAY_FOLDER) or launch_folders_in(path))


def launch_folders_in(folder: Path) -> list[Path]:
    """The children that are launch folders, or the remains of one."""
    if not os.path.isdir(folder):
        return []
    children = (folder / entry.name for entry in list_folder(folder) if entry.name[0] != ".")
    return [child for child in children if os.path.isdir(child) and _should_be_launch_folder(child)]


def refuse_inside_capture(path: Path, own_folders: Iterable[Path]) -> None:
    """Stop a write to the folders that a launch came from, or to the parts of any other capture."""
    protected = {Path(os.path.realpath(each)) for each in own_folders}
    for target in {path, Path(os.path.realpath(path))}:  # a part may be a link, and so may the way to one
        if _is_root(target) or any(place in protected or _is_part(place) for place in (target, *target.parents)):
            raise CaptureError(f"{path} is part of a capture, and rrlab never changes one. Choose another folder.")


def _is_part(place: Path) -> bool:
    lowered = place.as_posix().lower()  # for file systems that ignore case
    roots = (place.parents[name.count("/")] for name in (*ROOT_FOLDERS, *ROOT_FILES) if lowered.endswith(f"/{name}"))
    return _is_launch_folder(place) or any(map(_is_root, roots))


def _is_root(folder: Path) -> bool:
    """Names are not enough, since the results of several launches lie in folders named like theirs."""
    holders = (each for each in (folder / REPLAY_FOLDER, folder) if os.path.isdir(each) and os.access(each, os.R_OK))
    children = (each / entry.name for each in holders for entry in list_folder(each))
    return any(LAUNCH_FOLDER_NAME.fullmatch(child.name) and _is_launch_folder(child) for child in children)


def _is_launch_folder(folder: Path) -> bool:
    return os.path.exists(folder / MANIFEST_FILE) and os.path.exists(folder / ARGS_FILE)


def _should_be_launch_folder(folder: Path) -> bool:
    named = LAUNCH_FOLDER_NAME.fullmatch(folder.name)
    return bool(named) or any(os.path.exists(folder / name) for name in (MANIFEST_FILE, ARGS_FILE))


class Boundary:
    """Where links may lead: the folders that the user named or trusts, and the capture's own.

    Only what rrlab would read is checked, since a capture may share its folder with other work.
    """

    def __init__(self, root: Path, named: Iterable[Path], replaced: Container[str]) -> None:
        """`replaced` has the keywords of `open_capture` that were given, whose parts of the capture are not read."""
        self._root, self._real_root = root, _real(root)
        self._unread = {name for name, keyword in _KEYWORDS.items() if keyword in replaced}
        self._is_own = root.is_relative_to(EXAMPLE_CAPTURES)  # some installers make every file a link
        trusted = [absolute(each) for each in os.environ.get(TRUSTED_FOLDERS, "").split(os.pathsep) if each]
        self._folders = [_real(each) for each in (*named, *trusted)]
        self._folders += [self._real_root / name for name in ROOT_FOLDERS]

    def check_root(self) -> None:
        for name in (DUMP_FOLDER, PTX_FOLDER, *ROOT_FILES):
            if name not in self._unread:
                self.check(self._root / name, _KEYWORDS.get(name))

    def check_launch(self, folder: Path) -> None:
        self._check_one(folder)
        for entry in list_folder(folder):
            if (name := entry.name.lower()) in self._unread:  # lowered, as some file systems ignore case
                continue
            if name in (OUTPUT_FOLDER, PTX_FOLDER):
                self.check(folder / entry.name, _KEYWORDS.get(name))
            elif entry.is_symlink() and (name in _LAUNCH_FILES or _MEMORY_FILE.fullmatch(name)):
                self._check_one(folder / entry.name, _KEYWORDS.get(name))

    def check(self, path: Path, keyword: str | None = None) -> None:
        """A file, or a folder with the files directly in it. `keyword` is how the user can name it."""
        self._check_one(path, keyword)
        for entry in list_folder(path) if os.path.isdir(path) else ():
            if entry.is_symlink():
                self._check_one(path / entry.name, keyword if keyword == "ptx" else None)

    def _check_one(self, path: Path, keyword: str | None = None) -> None:
        if self._is_own or not os.path.exists(path):
            return
        target = _real(path)
        if path.is_relative_to(self._root) and target == self._real_root / path.relative_to(self._root):
            return  # there is no link on the way from the root
        if not any(map(target.is_relative_to, self._folders)):
            naming = f"name it with {keyword}= (--{keyword}), or " if keyword else ""
            raise CaptureError(
                f"{path} leads out of the capture, to {target}, and rrlab does not follow a link that may be a "
                f"stranger's. If it is yours, {naming}set {TRUSTED_FOLDERS} to a folder that holds what it leads to."
            )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
