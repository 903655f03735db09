"""Keeps a capture's symbolic links from leading out of it.

An archive can hold links. One called alloc-0.bin that led to a private key would put that key into results and reports.
"""

import os
import re
from collections.abc import Container, Iterable
from pathlib import Path

from rrlab.bundled import EXAMPLE_CAPTURES
from rrlab.capture import layout
from rrlab.capture.defaults import PTX_FOLDER, SETTINGS_FILE
from rrlab.capture.files import absolute, list_folder
from rrlab.capture.regions_file import REGIONS_FILE
from rrlab.errors import CaptureError

TRUSTED_FOLDERS = "RRLAB_TRUSTED_FOLDERS"

_MEMORY_FILE = re.compile(r"(?:alloc|image)-[0-9]+\.bin")
_LAUNCH_FILES = (layout.MANIFEST_FILE, layout.ARGS_FILE, SETTINGS_FILE, REGIONS_FILE)
_KEYWORDS = {layout.DUMP_FOLDER: "dump", PTX_FOLDER: "ptx", REGIONS_FILE: "regions"}
_KEYWORDS |= dict.fromkeys(layout.LOG_FILES, "log")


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
        self._folders += [self._real_root / name for name in layout.ROOT_FOLDERS]

    def check_root(self) -> None:
        for name in (layout.DUMP_FOLDER, PTX_FOLDER, *layout.ROOT_FILES):
            if name not in self._unread:
                self.check(self._root / name, _KEYWORDS.get(name))

    def check_launch(self, folder: Path) -> None:
        self._check_one(folder)
        for entry in list_folder(folder):
            if (name := entry.name.lower()) in self._unread:  # lowered, as some file systems ignore case
                continue
            if name in (layout.OUTPUT_FOLDER, PTX_FOLDER):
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
