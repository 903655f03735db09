"""Runner cases: a launch as a manifest for any runner, whose outputs are compared later.

`manifest`, `expect` and the outputs are the files of d4r's kcase.py, and the rest are ours. `kvk` never removes old
outputs, so `compare_case` must tell whether they can be those of the last run.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from rrlab.api.comparing import compare
from rrlab.api.opening import open_capture
from rrlab.capture.capture import frame_of
from rrlab.capture.dispatch import (
    BoundBuffer,
    BoundSurface,
    Dispatch,
    image_bytes,
    manifest_text,
    read_manifest,
    texels_of,
)
from rrlab.capture.documents import read_document, replace_document, write_document
from rrlab.capture.launch import Launch, Result, check_is_launch, refuse_inside_its_capture
from rrlab.capture.layout import ARGS_FILE, OUTPUT_FOLDER, allocation_file, find_layout, image_file
from rrlab.comparison.comparison import Comparison
from rrlab.comparison.pair import Pair, Target, chunks
from rrlab.comparison.pairing import IgnoreLike
from rrlab.display import Displayed, Summary, Table, shape_text
from rrlab.errors import Error
from rrlab.files import PathLike, absolute, atomic_folder, list_folder, read_text
from rrlab.model.contents import Bytes, InFile, Zeros
from rrlab.model.defaults import resolve_ptx
from rrlab.model.images import Image
from rrlab.model.launch import Recording
from rrlab.model.result import losses_of
from rrlab.options import remembered
from rrlab.runners.resources import (
    binding_notes,
    check_is_bindable,
    memory_after,
    surface_line,
    texture_line,
    with_assumed_starts,
)

MANIFEST_FILE = "manifest"
EXPECT_FILE = "expect"
ABOUT_FILE = "case.json"
COMPARED_FILE = "compared.json"
LAUNCH_FOLDER = "launch"  # a capture of the one launch, with the expected result as its recording
OUTPUT_NAME = re.compile(r"out-[0-9]+\.bin")

_EXPECT_LINE = re.compile(r"([0-9]{1,9})\s+([^\0]+?)\s+([0-9]{1,9})\s+([0-9]{1,9})")
_COPYING_SECONDS = 2  # the files of a copied case may have got their times in any order


def output_file(offset: int) -> str:
    return f"out-{offset}.bin"


class Expectation(NamedTuple):
    """A line of `expect`."""

    offset: int
    reference: Path
    channels: int
    bits: int


def read_expect(path: Path) -> list[Expectation]:
    expectations = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if found := _EXPECT_LINE.fullmatch(line.strip()):
            expectations.append(Expectation(int(found[1]), Path(found[2]), int(found[3]), int(found[4])))
        elif line.strip():
            raise Error(f"{path}:{number}: expected `OFF REFERENCE_FILE CHANNELS BITS`.")
    return expectations


@dataclass(frozen=True)
class About:
    """case.json. The PTX is only named, since it is seldom ours to copy."""

    source: str  # the folder name of the launch that the case was made from
    expected: str  # the origin of the expected result
    ptx: str | None
    capture: str | None = None  # the folder name of that launch's capture
    frame: int | None = None

    @property
    def launch(self) -> str:
        """For people. In the case's own capture, every launch is the first."""
        return f"{self.source}, frame {self.frame} of {self.capture}" if self.frame else self.source


def read_about(path: Path) -> About:
    about = About(**read_document(path, required=("source", "expected", "ptx"), optional=("capture", "frame")))
    if not all(isinstance(each, str) for each in (about.source, about.expected, about.ptx or "", about.capture or "")):
        raise Error(f'{path}: "source", "expected", "ptx" and "capture" must be text.')
    if not isinstance(about.frame, int | None):
        raise Error(f'{path}: "frame" must be a number.')
    return about


@dataclass(frozen=True, repr=False)
class Case(Displayed):
    """What `make_case` wrote. Give `manifest` to a runner, and then `folder` to `compare_case`."""

    folder: Path
    notes: tuple[str, ...]
    _launch: Launch
    _about: About
    _dispatch: Dispatch

    @property
    def manifest(self) -> Path:
        return self.folder / MANIFEST_FILE

    def describe(self) -> Summary:
        dispatch, images = self._dispatch, self._launch.images
        rows: list[tuple[object, ...]] = [(0, "", "parameters", f"{len(self._launch.args):,} bytes, as captured")]
        offsets = [line.offset for line in dispatch.textures] + [line.offset for line in dispatch.surfaces]
        for binding, offset in enumerate(offsets, 1):
            texels = (image := images[offset]).known_texels()
            what = f"{image.kind} {texels.width}x{texels.height} {texels.format.family} x{texels.channels}"
            rows.append((binding, offset, what, image.sampler.filter if image.sampler else image.origin))
        for offset, (key, delta) in self._launch.pointers.items():
            rows.append(("by address", offset, f"alloc {key} + {delta:#x}", "as before the launch"))
        facts = [("launch", self._about.launch), ("expected", self._about.expected)]
        facts += [("grid", shape_text(dispatch.grid)), ("manifest", str(self.manifest))]
        table = Table("Resources", ("binding", "argument", "what", "filter or start"), rows)
        return Summary("Case", self._launch.kernel, facts, [table], self.notes)


def make_case(launch: Launch, folder: PathLike, *, expected: Result | None = None) -> Case:
    """Write a runner's `manifest` for a launch into `folder`, with its inputs and what it should give.

    `expected` takes the place of the launch's recording. An older case in the folder is replaced, with its outputs.
    A port stands for its original.
    """
    check_is_launch(launch)
    launch = launch.original or launch
    if not isinstance(expected, Result | None):
        raise Error(f"expected= takes a Result, such as one from rrlab.replay, not a {type(expected).__name__}.")
    expected, folder = expected or launch.recorded, absolute(folder)
    if original := expected.launch.original:
        expected = Result(
            original,
            expected.buffers,
            expected.surfaces,
            origin=expected.origin,
            numerics=expected.numerics,
            fuse=expected.fuse,
            blocks=expected.blocks,
            notes=expected.notes,
        )
    refuse_inside_its_capture(launch, folder)
    _check_is_complete(launch, expected)
    outdated = _older_case(folder)
    ptx = launch.defaults.ptx
    source = launch.path.name if launch.path else "made from arrays"
    about = About(source, expected.origin, str(ptx) if isinstance(ptx, Path) else None, *_place_of(launch))
    with atomic_folder(folder, last=ABOUT_FILE) as staging:
        without_ptx = replace(with_assumed_starts(launch), defaults=replace(launch.defaults, ptx=None))
        saved = open_capture(without_ptx.save(staging / LAUNCH_FOLDER, expected)).launch().path
        assert saved
        inputs = folder / saved.relative_to(staging)
        dispatch = _dispatch(launch, inputs, folder)
        references = {offset: inputs / OUTPUT_FOLDER / image_file(image.id) for offset, image in launch.images.items()}
        lines = [Expectation(s.offset, references[s.offset], s.channels, s.bits) for s in dispatch.surfaces]
        _write_text(staging / MANIFEST_FILE, manifest_text(dispatch))
        _write_text(staging / EXPECT_FILE, "".join(" ".join(map(str, line)) + "\n" for line in lines))
        write_document(staging / ABOUT_FILE, asdict(about))
        for path in outdated:
            (shutil.rmtree if path.name == LAUNCH_FOLDER else os.unlink)(path)
    return Case(folder, tuple(_notes(launch, folder)), launch, about, dispatch)


def _place_of(launch: Launch) -> tuple[str | None, int | None]:
    """The name of its capture, and its frame there."""
    if launch.path is not None:
        with suppress(Error):
            return find_layout(launch.path).root.name, frame_of(launch)
    return None, None


def _check_is_complete(launch: Launch, expected: Result) -> None:
    if launch.grid[2] > 1:
        raise Error(f"The grid is {shape_text(launch.grid)}, but a manifest's has two dimensions.")
    if lost := launch.lost_pointers:
        raise Error(f"The capture lacks the memory behind argument {min(lost)}, so a shader would get a wild address.")
    for offset, image in launch.images.items():
        check_is_bindable(offset, image)
    if not launch.pointers and all(image.kind == "texture" for image in launch.images.values()):
        raise Error(f"This launch of {launch.kernel} has no surface and no buffer, so there is nothing to compare.")
    surfaces = [offset for offset, image in launch.images.items() if image.kind == "surface"]
    lacking = [f"alloc {key}" for key in launch.allocations if key not in expected.buffers]
    lacking += [f"surface {offset}" for offset in surfaces if offset not in expected.surfaces]
    if lacking:
        losses = [*losses_of(expected.buffers).values(), *losses_of(expected.surfaces).values()]
        causes = "".join(f"{loss.cause} " for loss in losses)
        raise Error(
            f"The {expected.origin} lacks {' and '.join(lacking)}, so the case could not be judged. {causes}"
            "A replay can take its place: expected=rrlab.replay(launch), or --against replay."
        )


def _older_case(folder: Path) -> list[Path]:
    """What must go before a new case moves in. Outputs come first: they must never outlive their case."""
    names = [entry.name for entry in list_folder(folder)] if os.path.isdir(folder) else []
    outputs = sorted(filter(OUTPUT_NAME.fullmatch, names))
    of_kcase = [name for name in (MANIFEST_FILE, EXPECT_FILE) if name in names]
    inputs = [name for name in names if name == LAUNCH_FOLDER]
    if ABOUT_FILE in names:
        read_about(folder / ABOUT_FILE)  # refuses someone else's file of that name
    elif foreign := inputs + ([] if _is_kcase(folder) else of_kcase + outputs):
        raise Error(f"{folder / foreign[0]} is in the way, and is not part of a case. Choose another folder.")
    return [folder / name for name in outputs + inputs]


def _is_kcase(folder: Path) -> bool:
    try:
        read_expect(folder / EXPECT_FILE)
        read_manifest(folder / MANIFEST_FILE)
    except Error:
        return False
    return True


def _dispatch(launch: Launch, inputs: Path, folder: Path) -> Dispatch:
    textures, surfaces = [], []
    for offset, image in sorted(launch.images.items()):
        file = inputs / image_file(image.id)
        if image.kind == "texture":
            textures.append(texture_line(offset, image, file))
        else:
            init = file if image.is_known else None
            surfaces.append(surface_line(offset, image, init, folder / output_file(offset)))
    buffers = tuple(
        BoundBuffer(offset, inputs / allocation_file(key), delta, folder / output_file(offset))
        for offset, (key, delta) in launch.pointers.items()
    )
    return Dispatch(inputs / ARGS_FILE, launch.grid[:2], tuple(textures), tuple(surfaces), buffers)


def _notes(launch: Launch, folder: Path) -> Iterator[str]:
    yield from launch.notes
    yield from binding_notes(launch.images, [pointer.allocation for pointer in launch.pointers.values()])
    for key in sorted(launch.allocations.keys() - {pointer.allocation for pointer in launch.pointers.values()}):
        variable = launch.allocations[key].variable
        what = f"the module's variable {variable}" if variable else "reached only by an address in memory"
        yield f"Alloc {key} is {what}. A manifest cannot give it to a shader, so it keeps its start state."
    if any(map(str.isspace, str(folder))):
        yield "The folder's path has a space, which d4r's kvk cannot read. Run the manifest with `rrlab dispatch`."


def _write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="surrogateescape", newline="\n")


@remembered
def compare_case(folder: PathLike, *, ignore: IgnoreLike = ()) -> Comparison:
    """Compare what a runner wrote for a case with what the case expects: every surface, and every buffer.

    `folder` comes from `make_case`, or from d4r's kcase.py, whose cases have only surfaces to compare.
    `ignore` is as in `compare`.
    """
    folder = absolute(folder)
    if not os.path.isfile(folder / MANIFEST_FILE):
        raise Error(f"{folder} is not a case: it has no {MANIFEST_FILE}. Make one with `rrlab case make`.")
    dispatch = read_manifest(folder / MANIFEST_FILE)
    expected = _own_case(folder) if os.path.lexists(folder / ABOUT_FILE) else _kcase(folder, dispatch)
    outputs = output_files(expected.launch, dispatch, folder)
    after = _memory_in(expected.launch, outputs)
    ages = _OutputAges(outputs, folder)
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
    return any(pair.place and pair.place.target in targets for pair in comparison.unequal)


def _own_case(folder: Path) -> Result:
    about = read_about(folder / ABOUT_FILE)
    ptx = None
    with suppress(Error):  # the PTX may have moved, and it only serves to place differences in blocks
        ptx = resolve_ptx(Path(about.ptx)) if about.ptx else None
    # The copy's folder is named as a first launch, whichever it was, so it must not stand for the launch.
    launch = replace(open_capture(folder / LAUNCH_FOLDER, ptx=ptx).launch(), path=None)
    recorded = launch.recorded
    origin = f"{about.expected} ({about.launch})"
    return Result(launch, recorded.buffers, recorded.surfaces, origin=origin, notes=recorded.notes)


def _kcase(folder: Path, dispatch: Dispatch) -> Result:
    """A launch of just the surfaces, since that is all that kcase.py's files tell."""
    lines, images, references = {line.offset: line for line in dispatch.surfaces}, {}, {}
    for offset, reference, channels, bits in read_expect(folder / EXPECT_FILE):
        if (line := lines.pop(offset, None)) is None or (line.channels, line.bits) != (channels, bits):
            raise Error(f"{folder}: {EXPECT_FILE} and {MANIFEST_FILE} disagree on surface {offset}.")
        images[offset], references[offset] = _image(line), InFile(reference, image_bytes(line))
    if not images:
        raise Error(f"{folder / EXPECT_FILE} lists no surface, so there is nothing to compare.")
    notes = [f"Surface {offset} is not in {EXPECT_FILE}, so it is not compared." for offset in lines]
    if dispatch.buffers:
        notes.append("The buffers are not compared: only a case from `rrlab case make` has them.")
    recording = Recording({}, references, tuple(notes))
    launch = Launch(folder.name, (*dispatch.grid, 1), (1, 1, 1), 0, b"", {}, {}, images, recording=recording)
    return launch.recorded


def _image(line: BoundSurface) -> Image:
    texels = texels_of(line)
    start = InFile(line.init, texels.size) if line.init else Zeros(texels.size)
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


def output_files(launch: Launch, dispatch: Dispatch, folder: Path) -> dict[int, InFile]:
    """By argument offset, the file of each surface and pointer. All are whole, and are where the manifest writes."""
    sizes = {offset: launch.allocations[key].size for offset, (key, _) in launch.pointers.items()}
    sizes |= {offset: each.known_texels().size for offset, each in launch.images.items() if each.kind == "surface"}
    targets = {line.offset: line.out for line in dispatch.buffers} | {s.offset: s.out for s in dispatch.surfaces}
    manifest, outputs = folder / MANIFEST_FILE, {}
    for offset, size in sorted(sizes.items()):
        file, target = InFile(folder / output_file(offset), size), targets.get(offset)
        if target is None or _is_elsewhere(target, file.path):
            raise Error(
                f"{manifest} writes to {target or 'no file'} for argument {offset}, so {file.path} could only be "
                "an old output. Make the case anew."
            )
        if problem := file.problem():
            raise Error(f"{problem} Run the case first: rrlab dispatch SHADER {manifest}")
        outputs[offset] = file
    return outputs


class _OutputAges:
    """Which outputs have been written since the last comparison. Comparing one run twice is fine; mixing two is not."""

    def __init__(self, outputs: Mapping[int, InFile], folder: Path) -> None:
        self._folder = folder
        self._written = {each.path.name: each.path.stat().st_mtime_ns for each in outputs.values()}
        self._check_are_of_this_case()
        seen: object = None
        with suppress(Error):
            seen = read_document(folder / COMPARED_FILE, required=["written"])["written"]
        self._may_write = seen is not None or not os.path.lexists(folder / COMPARED_FILE)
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
            with suppress(Error):  # a folder that is read-only can still be compared
                replace_document(self._folder / COMPARED_FILE, {"written": self._written})

    def _check_are_of_this_case(self) -> None:
        """`make_case` removes the outputs of the case that it replaces, but kcase.py does not."""
        if os.path.lexists(self._folder / ABOUT_FILE):
            return
        made = min((self._folder / name).stat().st_mtime for name in (MANIFEST_FILE, EXPECT_FILE))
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


def surface_lines(comparison: Comparison) -> Iterator[str]:
    """The lines that kcase.py prints, for scripts that search for them."""
    for pair in comparison.pairing.pairs:
        if pair.place and pair.place.target.kind == "surface" and pair.size:
            figures = comparison.outputs[pair.name].figures
            differing = int(figures["differing"])
            yield (
                f"{pair.name}: {pair.size} values, {differing} differ ({100 * differing / pair.size:.4f}%), "
                f"max |diff| {figures['max_abs']:.6g}, mean |ref| {_mean_magnitude(pair):.4g}"
            )


def _mean_magnitude(pair: Pair) -> float:
    """Of the expected values that are compared and finite."""
    assert pair.element
    total, count = 0.0, 0
    for window in chunks(pair):
        values = pair.element.values(window.of(pair.expected.bits), np.arange(window.low, window.high))
        counted = np.isfinite(values) & (True if window.compared is None else window.compared)
        total += np.abs(values[counted]).sum()
        count += int(counted.sum())
    return total / count if count else np.nan
