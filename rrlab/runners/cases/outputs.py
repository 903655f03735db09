"""Finding a case's outputs, and telling whether they can be those of its last run. `kvk` never removes old ones."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from rrlab.capture import Launch
from rrlab.capture.contents import InFile
from rrlab.capture.dispatch import Dispatch
from rrlab.capture.documents import read_document, write_document
from rrlab.capture.files import staged
from rrlab.errors import Error
from rrlab.runners.cases import files

_COPYING_SECONDS = 2  # the files of a copied case may have got their times in any order


def output_files(launch: Launch, dispatch: Dispatch, folder: Path) -> dict[int, InFile]:
    """By argument offset, the file of each surface and pointer. All are whole, and are where the manifest writes."""
    sizes = {offset: launch.allocations[key].size for offset, (key, _) in launch.pointers.items()}
    sizes |= {offset: each.known_texels().size for offset, each in launch.images.items() if each.kind == "surface"}
    targets = {line.offset: line.out for line in dispatch.buffers} | {s.offset: s.out for s in dispatch.surfaces}
    manifest, outputs = folder / files.MANIFEST_FILE, {}
    for offset, size in sorted(sizes.items()):
        file, target = InFile(folder / files.output_file(offset), size), targets.get(offset)
        if target is None or _is_elsewhere(target, file.path):
            raise Error(
                f"{manifest} writes to {target or 'no file'} for argument {offset}, so {file.path} could only be "
                "an old output. Make the case anew."
            )
        if problem := file.problem():
            raise Error(f"{problem} Run the case first: rrlab dispatch SHADER {manifest}")
        outputs[offset] = file
    return outputs


class Ages:
    """Which outputs have been written since the last comparison. Comparing one run twice is fine; mixing two is not."""

    def __init__(self, outputs: Mapping[int, InFile], folder: Path) -> None:
        self._folder = folder
        self._written = {each.path.name: each.path.stat().st_mtime_ns for each in outputs.values()}
        self._check_are_of_this_case()
        seen: object = None
        with suppress(Error):
            seen = read_document(folder / files.COMPARED_FILE, required=["written"])["written"]
        self._may_write = seen is not None or not os.path.lexists(folder / files.COMPARED_FILE)
        self._old = [name for name, time in self._written.items() if isinstance(seen, dict) and seen.get(name) == time]
        self.new = [offset for offset, each in outputs.items() if each.path.name not in self._old]

    @property
    def notes(self) -> list[str]:
        if not self._old:
            return []
        which = ", ".join(self._old) if self.new else "any output"
        return [f"OLD OUTPUTS: nothing has written {which} since the last comparison. If a runner ran, it failed."]

    @property
    def mixture(self) -> str | None:
        """The message for outputs that are not of one run."""
        if not (self._old and self.new):
            return None
        return f"The outputs in {self._folder} are not of one run. {self.notes[0]} Run the case again."

    def remember(self) -> None:
        if self._may_write and not self._old:
            with suppress(Error), staged(self._folder) as staging:  # a folder that is read-only can still be compared
                write_document(staging / files.COMPARED_FILE, {"written": self._written})

    def _check_are_of_this_case(self) -> None:
        """`make_case` removes the outputs of the case that it replaces, but kcase.py does not."""
        if os.path.lexists(self._folder / files.ABOUT_FILE):
            return
        made = min((self._folder / name).stat().st_mtime for name in (files.MANIFEST_FILE, files.EXPECT_FILE))
        for name, time in self._written.items():
            if time / 1e9 < made - _COPYING_SECONDS:
                raise Error(
                    f"{self._folder / name} is older than its case, so it is an old output. Run the case again."
                )


def _is_elsewhere(target: Path, file: Path) -> bool:
    """As in a copy of a case. A target that is not found may be meant for another machine or working directory."""
    if PureWindowsPath(target).name != file.name:  # this takes either slash
        return True
    is_found = os.path.isdir(target.parent) if target.is_absolute() else os.path.exists(target)
    return is_found and not target.parent.samefile(file.parent)
