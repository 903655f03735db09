"""Finding a case's outputs, and telling whether they can be those of its last run. `kvk` never removes old ones."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from rrlab.capture import Launch
from rrlab.capture.contents import InFile
from rrlab.capture.documents import read_document, write_document
from rrlab.capture.files import staged
from rrlab.errors import Error
from rrlab.ports.cases import files
from rrlab.ports.manifest import Dispatch


def output_files(launch: Launch, dispatch: Dispatch, folder: Path) -> dict[int, InFile]:
    """By argument offset, the file of each surface and pointer. All are whole, and are where the manifest writes."""
    sizes = {offset: launch.allocations[key].size for offset, (key, _) in launch.pointers.items()}
    sizes |= {offset: each._known_texels().size for offset, each in launch.images.items() if each.kind == "surface"}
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


def staleness_notes(outputs: Iterable[InFile], folder: Path) -> list[str]:
    """Remember when the outputs were written, and warn of those that the last comparison saw already."""
    written = {each.path.name: each.path.stat().st_mtime_ns for each in outputs}
    seen: object = None
    with suppress(Error):
        seen = read_document(folder / files.COMPARED_FILE, required=["written"])["written"]
    if seen is not None or not os.path.lexists(folder / files.COMPARED_FILE):
        with suppress(Error), staged(folder) as staging:  # a folder that is read-only can still be compared
            write_document(staging / files.COMPARED_FILE, {"written": written})
    if not (old := [name for name in written if isinstance(seen, dict) and seen.get(name) == written[name]]):
        return []
    which = "any output" if len(old) == len(written) else ", ".join(old)
    return [f"OLD OUTPUTS: nothing has written {which} since the last comparison. If a runner ran, it failed."]


def _is_elsewhere(target: Path, file: Path) -> bool:
    """As in a copy of a case. A target that is not found may be meant for another machine or working directory."""
    if PureWindowsPath(target).name != file.name:  # this takes either slash
        return True
    is_found = os.path.isdir(target.parent) if target.is_absolute() else os.path.exists(target)
    return is_found and not target.parent.samefile(file.parent)
