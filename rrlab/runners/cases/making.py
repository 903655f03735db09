"""`make_case`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from rrlab.capture import Launch, Result, open_capture
from rrlab.capture.capture import frame_of
from rrlab.capture.dispatch import BoundBuffer, Dispatch, manifest_text, read_manifest
from rrlab.capture.documents import write_document
from rrlab.capture.files import PathLike, absolute, list_folder, staged
from rrlab.capture.launch import refuse_inside_its_capture
from rrlab.capture.layout import ARGS_FILE, OUTPUT_FOLDER, allocation_file, find_layout, image_file
from rrlab.capture.result import losses_of
from rrlab.display import Displayed, Summary, Table, shape_text
from rrlab.errors import Error
from rrlab.runners.cases import files
from rrlab.runners.resources import binding_notes, check_is_bindable, check_is_launch, surface_line, texture_line


@dataclass(frozen=True, repr=False)
class Case(Displayed):
    """What `make_case` wrote. Give `manifest` to a runner, and then `folder` to `compare_case`."""

    folder: Path
    notes: tuple[str, ...]
    _launch: Launch
    _about: files.About
    _dispatch: Dispatch

    @property
    def manifest(self) -> Path:
        return self.folder / files.MANIFEST_FILE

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
    """
    check_is_launch("make_case", launch)
    if not isinstance(expected, Result | None):
        raise Error(f"expected= takes a Result, such as one from rrlab.replay, not a {type(expected).__name__}.")
    expected, folder = expected or launch.recorded, absolute(folder)
    refuse_inside_its_capture(launch, folder)
    _check_is_complete(launch, expected)
    outdated = _older_case(folder)
    ptx = launch.defaults.ptx
    source = launch.path.name if launch.path else "made from arrays"
    about = files.About(source, expected.origin, str(ptx) if isinstance(ptx, Path) else None, *_place_of(launch))
    with staged(folder, last=files.ABOUT_FILE) as staging:
        without_ptx = replace(launch, defaults=replace(launch.defaults, ptx=None))
        saved = open_capture(without_ptx.save(staging / files.LAUNCH_FOLDER, expected)).launch().path
        assert saved
        inputs = folder / saved.relative_to(staging)
        dispatch = _dispatch(launch, inputs, folder)
        references = {offset: inputs / OUTPUT_FOLDER / image_file(image.id) for offset, image in launch.images.items()}
        lines = [files.Expectation(s.offset, references[s.offset], s.channels, s.bits) for s in dispatch.surfaces]
        _write_text(staging / files.MANIFEST_FILE, manifest_text(dispatch))
        _write_text(staging / files.EXPECT_FILE, files.expect_text(lines))
        write_document(staging / files.ABOUT_FILE, asdict(about))
        for path in outdated:
            (shutil.rmtree if path.name == files.LAUNCH_FOLDER else os.unlink)(path)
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
    outputs = sorted(filter(files.OUTPUT_NAME.fullmatch, names))
    of_kcase = [name for name in (files.MANIFEST_FILE, files.EXPECT_FILE) if name in names]
    inputs = [name for name in names if name == files.LAUNCH_FOLDER]
    if files.ABOUT_FILE in names:
        files.read_about(folder / files.ABOUT_FILE)  # refuses someone else's file of that name
    elif foreign := inputs + ([] if _is_kcase(folder) else of_kcase + outputs):
        raise Error(f"{folder / foreign[0]} is in the way, and is not part of a case. Choose another folder.")
    return [folder / name for name in outputs + inputs]


def _is_kcase(folder: Path) -> bool:
    try:
        files.read_expect(folder / files.EXPECT_FILE)
        read_manifest(folder / files.MANIFEST_FILE)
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
            surfaces.append(surface_line(offset, image, init, folder / files.output_file(offset)))
    buffers = tuple(
        BoundBuffer(offset, inputs / allocation_file(key), delta, folder / files.output_file(offset))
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
