"""`compare_case`."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rrlab.api.comparing import compare
from rrlab.capture import Launch, Result, open_capture
from rrlab.capture.calls import remembered
from rrlab.capture.contents import InFile, Zeros
from rrlab.capture.defaults import resolve_ptx
from rrlab.capture.dispatch import BoundSurface, Dispatch, image_bytes, read_manifest
from rrlab.capture.files import PathLike, absolute
from rrlab.capture.images import Image, Texels
from rrlab.capture.launch import Recording
from rrlab.capture.snapshots import Bytes
from rrlab.comparison import Comparison
from rrlab.comparison.ignore import IgnoreLike
from rrlab.comparison.pair import Target
from rrlab.errors import Error
from rrlab.runners.cases import files
from rrlab.runners.cases.outputs import Ages, output_files
from rrlab.runners.resources import memory_after

# By a manifest's BITS, the CUDA array formats with 1, 2 and 4 channels.
_FORMATS = {8: (192, 193, 194), 9: (198, 199, 200), 10: (80,) * 3, 16: (16,) * 3, 32: (32,) * 3}


@remembered
def compare_case(folder: PathLike, *, ignore: IgnoreLike = ()) -> Comparison:
    """Compare what a runner wrote for a case with what the case expects: every surface, and every buffer.

    `folder` comes from `make_case`, or from d4r's kcase.py, whose cases have only surfaces to compare.
    `ignore` is as in `compare`.
    """
    folder = absolute(folder)
    if not os.path.isfile(folder / files.MANIFEST_FILE):
        raise Error(f"{folder} is not a case: it has no {files.MANIFEST_FILE}. Make one with `rrlab case make`.")
    dispatch = read_manifest(folder / files.MANIFEST_FILE)
    expected = _own_case(folder) if os.path.lexists(folder / files.ABOUT_FILE) else _kcase(folder, dispatch)
    outputs = output_files(expected.launch, dispatch, folder)
    after = _memory_in(expected.launch, outputs)
    ages = Ages(outputs, folder)
    notes = [*_start_notes(expected.launch, dispatch), *ages.notes]
    actual = Result(expected.launch, after.buffers, after.surfaces, origin=f"outputs in {folder.name}", notes=notes)
    comparison = compare(expected, actual, ignore=ignore)
    if ages.mixture and not _differs_at(ages.new, comparison, expected.launch):
        raise Error(ages.mixture)
    ages.remember()
    return comparison


def _differs_at(offsets: Iterable[int], comparison: Comparison, launch: Launch) -> bool:
    targets = {
        Target("surface", at) if at in launch.images else Target("alloc", launch.pointers[at].allocation)
        for at in offsets
    }
    return any(pair.place and pair.place.target in targets for pair in comparison._unequal)


def _own_case(folder: Path) -> Result:
    about = files.read_about(folder / files.ABOUT_FILE)
    ptx = None
    with suppress(Error):  # the PTX may have moved, and it only serves to place differences in blocks
        ptx = resolve_ptx(Path(about.ptx)) if about.ptx else None
    # The copy's folder is named as a first launch, whichever it was, so it must not stand for the launch.
    launch = replace(open_capture(folder / files.LAUNCH_FOLDER, ptx=ptx).launch(), path=None)
    recorded = launch.recorded
    origin = f"{about.expected} ({about.launch})"
    return Result(launch, recorded.buffers, recorded.surfaces, origin=origin, notes=recorded.notes)


def _kcase(folder: Path, dispatch: Dispatch) -> Result:
    """A launch of just the surfaces, since that is all that kcase.py's files tell."""
    lines, images, references = {line.offset: line for line in dispatch.surfaces}, {}, {}
    for offset, reference, channels, bits in files.read_expect(folder / files.EXPECT_FILE):
        if (line := lines.pop(offset, None)) is None or (line.channels, line.bits) != (channels, bits):
            raise Error(f"{folder}: {files.EXPECT_FILE} and {files.MANIFEST_FILE} disagree on surface {offset}.")
        images[offset], references[offset] = _image(line), InFile(reference, image_bytes(line))
    if not images:
        raise Error(f"{folder / files.EXPECT_FILE} lists no surface, so there is nothing to compare.")
    notes = [f"Surface {offset} is not in {files.EXPECT_FILE}, so it is not compared." for offset in lines]
    notes += ["The buffers are not compared: only a case from `rrlab case make` has them."] * bool(dispatch.buffers)
    recording = Recording({}, references, tuple(notes))
    launch = Launch(folder.name, (*dispatch.grid, 1), (1, 1, 1), 0, b"", {}, {}, images, _recording=recording)
    return launch.recorded


def _image(line: BoundSurface) -> Image:
    size = image_bytes(line)
    texels = Texels.from_codes(line.width, line.height, line.channels, _FORMATS[line.bits][line.channels // 2])
    start = InFile(line.init, size) if line.init else Zeros(size)
    return Image(line.offset, "surface", 1, texels, None, "the manifest", start)


def _memory_in(launch: Launch, outputs: Mapping[int, InFile]) -> Result:
    buffers: dict[int, list[Bytes]] = defaultdict(list)
    images: dict[int, list[Bytes]] = defaultdict(list)
    for offset, file in outputs.items():
        if offset in launch.images:
            images[launch.images[offset].id].append(file.read())
        else:
            buffers[launch.pointers[offset].allocation].append(file.read())
    return memory_after(launch, buffers, images)


def _start_notes(launch: Launch, dispatch: Dispatch) -> Iterator[str]:
    for line in dispatch.surfaces:
        if line.init is None and line.offset in launch.images and launch.images[line.offset].is_known:
            yield f"Surface {line.offset} starts as zeros, since the capture does not say what it held."
