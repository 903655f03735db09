"""Putting a Launch together from its folder and the rest of the capture: memory, recording, images and regions."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from rrlab.capture.documents import REGIONS_FILE, SETTINGS_FILE, RegionEntry, own_defaults, read_regions
from rrlab.capture.dump import CaptureParts
from rrlab.capture.launch import Launch
from rrlab.capture.layout import (
    LAUNCH_FOLDER_NAME,
    MANIFEST_FILE,
    OUTPUT_FOLDER,
    REPLAY_FOLDER,
    allocation_file,
    file_stem,
    image_file,
    launch_folders_in,
)
from rrlab.capture.log import LoggedTexture
from rrlab.capture.manifest import Entry, Manifest
from rrlab.display import list_text
from rrlab.errors import CaptureError, Error, suggestion
from rrlab.files import absolute
from rrlab.model import limits
from rrlab.model.contents import Absent, Contents, InFile, Zeros
from rrlab.model.defaults import CUT_NAME_LENGTH, Defaults
from rrlab.model.images import Image, Samplers, Texels, with_samplers
from rrlab.model.launch import LostRecording, Recording
from rrlab.model.memory import Allocation, word_at
from rrlab.model.regions import Region, RegionFinder, RegionRule
from rrlab.progress import announce
from rrlab.text import printable_line

_ZLUDA_HANDLE_SIZES = {272: "texture", 96: "surface"}
_UNKNOWN_DEVICE = f"The device that made the recording is unknown: no {SETTINGS_FILE} names it."
_HOW_TO_RECORD = (
    "With the bridge, record with D4R_CUDA_LAUNCH_STATS=1 and D4R_CUDA_LAUNCH_DUMP_DIR set, and a "
    "D4R_CUDA_LAUNCH_STATS_FILTER that lets this kernel through. If the dump is elsewhere, name it with dump=."
)

_ByPattern: TypeAlias = Mapping[str, Sequence[Region | RegionEntry]]


@dataclass
class LaunchAssembler:
    """Holds what the launches of a capture have in common."""

    parts: CaptureParts
    defaults: Defaults
    given: Defaults  # by the caller, which come before a launch folder's own
    regions: RegionChoice
    samplers: Samplers
    find_regions: RegionFinder | None
    _assembled: dict[Path, Launch] = field(default_factory=dict)

    def launch(self, entry: Entry) -> Launch:
        if entry.path not in self._assembled:
            defaults = own_defaults(entry.path, self.given, self.defaults)
            if entry.manifest.is_machine_code:  # a kernel of the same name in the capture's PTX is other code
                defaults = replace(defaults, ptx=self.given.ptx, is_machine_code=True)
            launch = _assemble_launch(entry, self.parts, defaults, self.regions.of(entry))
            images, notes = with_samplers(launch.images, self.samplers), (*launch.notes, *self.regions.notes(entry))
            self._assembled[entry.path] = replace(launch, images=images, notes=notes, find_regions=self.find_regions)
        return self._assembled[entry.path]


def _assemble_launch(
    entry: Entry, parts: CaptureParts, defaults: Defaults, regions: Sequence[Region | RegionRule]
) -> Launch:
    manifest = entry.manifest
    allocations = _allocations(entry)
    pointers = {
        offset: pointer for offset, pointer in sorted(manifest.pointers.items()) if offset not in manifest.bindings
    }
    images = _bind_images(entry, parts)
    recording: Recording | LostRecording | str
    if os.path.isdir(output := entry.path / OUTPUT_FOLDER) and not parts.dump_was_named:
        recording = _recording_in_folder(output, allocations, images)
        handles = _possible_handles(manifest, parts.root)
        notes = list(handles.values())
    elif os.path.exists(entry.path / SETTINGS_FILE) and parts.dump_folder is None:
        recording = LostRecording(
            f"{output} is missing. The kernel faulted, or the program was stopped before it ended, "
            "or the folder was removed."
        )
        handles, notes = {}, []
    else:
        recording = _recording_in_dump(entry, parts, allocations, images)
        handles = {}
        notes = _possible_aliases(entry, parts) if images else []
    if isinstance(recording, Recording) and (unlisted := _unlisted_output(entry, parts)):
        recording = LostRecording(
            f"{entry.path / MANIFEST_FILE} does not account for {unlisted}. It may be damaged or cut short."
        )
    if isinstance(recording, Recording) and defaults.device is None:
        recording = replace(recording, notes=(*recording.notes, _UNKNOWN_DEVICE))
    if len(entry.kernel) == CUT_NAME_LENGTH:
        notes.append(f"The kernel's name may be longer: the bridge cuts names at {CUT_NAME_LENGTH} characters.")
    if images and (runs := parts.runs_with(entry)) > 1:
        notes.append(f"The log holds {runs} runs with this launch. Samplers and handles are those of the last.")
    lost = {offset: pointer for offset, pointer in pointers.items() if pointer.allocation not in allocations}
    notes += [f"The recorder failed to copy the memory that argument {offset} points to." for offset in lost]
    return Launch(
        entry.kernel,
        *manifest.geometry,
        manifest.args,
        allocations,
        {offset: pointer for offset, pointer in pointers.items() if offset not in lost},
        images,
        defaults,
        entry.path,
        (*defaults.notes, *notes),
        declared_regions=tuple(regions),
        recording=recording,
        lost_pointers=lost,
        possible_handles=frozenset(handles),
        cluster=manifest.cluster,
        capture_folders=tuple(folder for folder in (parts.root, entry.path, parts.dump_folder) if folder),
    )


def _allocations(entry: Entry) -> dict[int, Allocation]:
    """All but those that only a handle points to: a ZLUDA handle is an address, so the hooks copy its object too."""
    manifest = entry.manifest
    behind_handles = {key for offset, (key, _) in manifest.pointers.items() if offset in manifest.bindings}
    behind_handles -= {key for offset, (key, _) in manifest.pointers.items() if offset not in manifest.bindings}
    return {
        key: Allocation(
            key,
            base,
            size,
            InFile(entry.path / allocation_file(key), size),
            manifest.variables.get(key),
            is_part=key in manifest.parts,
        )
        for key, (base, size) in sorted(manifest.allocations.items())
        if key not in behind_handles
    }


def _unlisted_output(entry: Entry, parts: CaptureParts) -> Path | None:
    """A recorded file that the manifest has lost the line of, so that a comparison would pass it over."""
    manifest = entry.manifest
    unused = next(key for key in itertools.count() if key not in manifest.allocations)
    has_unlisted_input = os.path.exists(entry.path / allocation_file(unused))
    if os.path.isdir(output := entry.path / OUTPUT_FOLDER) and not parts.dump_was_named:
        bound = {image_file(binding.image) for binding in manifest.bindings.values() if binding.image is not None}
        images = {*map(image_file, manifest.images), *(each.name for each in entry.path.glob("image-*.bin"))}
        names = sorted(images - bound)
        names += [allocation_file(unused)] if has_unlisted_input else []
        return next((output / name for name in names if os.path.exists(output / name)), None)
    dump = parts.dumped(entry)
    handles, bases = {*manifest.bindings, *manifest.unresolved}, {each.base for each in manifest.allocations.values()}
    files = [file for file in dump.by_offset.values() if file.description.startswith("surface")]
    files = [file for file in files if file.offset not in handles]
    if has_unlisted_input:  # the dump alone may hold more, as the bridge copies only some allocations beforehand
        files += [file for base, file in dump.buffers.items() if base not in bases]
    return files[0].path if files else None


def _possible_handles(manifest: Manifest, root: Path) -> dict[int, str]:
    """The plain hook writes a handle as it writes a pointer, so the size of the allocation is the only hint."""
    if manifest.bindings or os.path.exists(root / SETTINGS_FILE):
        return {}
    sizes = {key: extent.size for key, extent in manifest.allocations.items()}
    return {
        offset: f"Argument {offset} may be a {kind} handle: it points to {sizes[key]} bytes, the size of one in ZLUDA. "
        "This recorder keeps no images."
        for offset, (key, delta) in manifest.pointers.items()
        if delta == 0 and (kind := _ZLUDA_HANDLE_SIZES.get(sizes.get(key, 0)))
    }


def _possible_aliases(entry: Entry, parts: CaptureParts) -> list[str]:
    """The bridge does not say which array a surface writes, so equal dump files are the only hint."""
    files = parts.logged_files(entry)
    checksums = {(file.description, file.checksum): file.offset for file in files}
    return [
        f"The texture at argument offset {texture} may be the surface at {file.offset}, as their dumps are equal. "
        "If so, what it held before the launch was not recorded."
        for file in files
        if file.description.startswith("surface")
        and (texture := checksums.get((file.description.replace("surface", "texture"), file.checksum))) is not None
    ]


def _recording_in_folder(
    folder: Path, allocations: Mapping[int, Allocation], images: Mapping[int, Image]
) -> Recording | LostRecording | str:
    buffers = {key: InFile(folder / allocation_file(key), each.size) for key, each in allocations.items()}
    surfaces = {
        offset: InFile(folder / image_file(image.id), image.texels.size) if image.texels else Absent(image.origin)
        for offset, image in images.items()
        if image.kind == "surface"
    }
    return _if_any_readable(Recording(buffers, surfaces))


def _recording_in_dump(
    entry: Entry, parts: CaptureParts, allocations: Mapping[int, Allocation], images: Mapping[int, Image]
) -> Recording | LostRecording | str:
    if parts.dump_folder is None:
        return f"The capture has neither dump/ nor {OUTPUT_FOLDER}/. {_HOW_TO_RECORD}"
    if entry.number is None:
        cause = f"Its folder is not named replay-NUMBER-KERNEL, so its files in {parts.dump_folder} cannot be found."
        return LostRecording(cause) if parts.should_be_dumped(entry) else cause
    dump = parts.dumped(entry)
    if not dump.by_offset:
        if code := parts.fault(entry):
            return f"The kernel faulted on the device, with CUDA error {code}."
        if dump.notes:
            return LostRecording(" ".join(dump.notes))
        cause = f"{parts.dump_folder} has no file of launch {entry.number}. {_HOW_TO_RECORD}"
        return LostRecording(cause) if (allocations or images) and parts.should_be_dumped(entry) else cause
    buffers: dict[int, Contents] = {}
    for key, allocation in allocations.items():
        file = dump.buffers.get(allocation.base)
        absent = Absent(f"{parts.dump_folder} has no file of launch {entry.number} with base {allocation.base:#x}.")
        buffers[key] = file.contents(allocation.size) if file else absent
    surfaces: dict[int, Contents] = {}
    for offset, image in images.items():
        if image.kind == "surface":
            file = dump.by_offset.get(offset)
            absent = Absent(image.problem or f"{parts.dump_folder} has no file of it for launch {entry.number}.")
            surfaces[offset] = file.contents(image.texels.size) if file and image.texels else absent
    return _if_any_readable(Recording(buffers, surfaces, tuple(dump.notes)))


def _if_any_readable(recording: Recording) -> Recording | LostRecording | str:
    """A recording with nothing in it would be identical to every result."""
    problems = []
    for contents in (*recording.buffers.values(), *recording.surfaces.values()):
        if (problem := contents.problem()) is None:
            return recording
        problems.append(problem)
    return LostRecording(" ".join([*recording.notes, *problems])) if problems else "It has no captured memory."


class _Before(NamedTuple):
    texels: Texels | None
    contents: Contents
    origin: str


def _bind_images(entry: Entry, parts: CaptureParts) -> dict[int, Image]:
    """What the handles of textures and surfaces stood for, and what those held before the launch."""
    manifest = entry.manifest
    ids: dict[Hashable, int] = {}
    first_free_id = max(manifest.images, default=-1) + 1
    images = {}
    for offset in sorted({*manifest.bindings, *manifest.unresolved}):
        handle = word_at(manifest.args, offset)
        kind, image = manifest.bindings.get(offset, (None, None))
        logged = parts.texture(entry, handle) if kind == "texture" else LoggedTexture()
        try:
            if image is not None:
                before = _from_launch_folder(entry, image)
            elif kind == "texture":
                before = _texture_from_dump(entry, parts, offset, logged)
            elif kind == "surface":
                before = _surface_from_history(entry, parts, offset, handle)
            else:
                before = _unknown_image(
                    f"The recorder could not resolve handle {handle:#x}: {manifest.unresolved[offset]}."
                )
        except CaptureError as error:
            before = _unknown_image(str(error))
        if image is None:
            image = ids.setdefault(logged.array or (kind, handle), first_free_id + len(ids))
        images[offset] = Image(
            image,
            kind,
            handle,
            before.texels,
            logged.sampler,
            before.origin,
            before.contents,
            manifest.unresolved.get(offset),
        )
    return images


def _unknown_image(reason: str, texels: Texels | None = None) -> _Before:
    return _Before(texels, Absent(reason), reason)


def _from_launch_folder(entry: Entry, image: int) -> _Before:
    if isinstance(texels := entry.manifest.images[image], str):
        return _unknown_image(texels)
    if image in entry.manifest.assumed:
        return _Before(texels, Zeros(texels.size), "assumed to be zeros: the capture that was saved did not have it")
    return _Before(texels, InFile(entry.path / image_file(image), texels.size), image_file(image))


def _texture_from_dump(entry: Entry, parts: CaptureParts, offset: int, logged: LoggedTexture) -> _Before:
    file = parts.dumped(entry).by_offset.get(offset)
    is_linear = file.description.startswith("buffer") if file else logged.is_linear
    if file and not is_linear:
        texels = file.texels()
        return _Before(texels, file.contents(texels.size), "this launch's dump, taken after it")
    if is_linear:
        reason = f"The texture at argument offset {offset} reads linear memory, whose pitch the bridge does not record."
    else:
        reason = f"The texture at argument offset {offset} is not in the dump."
    return _unknown_image(reason, Texels.from_codes(*logged.codes) if logged.codes else None)


def _surface_from_history(entry: Entry, parts: CaptureParts, offset: int, handle: int) -> _Before:
    """The bridge records no surface before a launch. Handles are followed, as offsets swap roles every frame."""
    after = parts.dumped(entry).by_offset.get(offset)
    texels = after.texels() if after else None
    for number, file in parts.earlier_dumps(entry, handle):
        earlier = file.texels()
        if texels not in (None, earlier):  # without a log, only this shows that a handle was reused
            break
        if not (contents := file.contents(earlier.size)).problem():
            return _Before(earlier, contents, f"the dump of launch {number}, the latest with this handle")
    if texels is None:
        return _unknown_image(f"The surface at argument offset {offset} is not in the dump, so its shape is unknown.")
    return _Before(texels, Zeros(texels.size), "assumed to be zeros: no earlier dump has this handle")


class RegionChoice:
    """Which regions a launch gets: the caller's, or else those of its own folder, or else the capture's."""

    def __init__(self, root: Path, given: object, kernels: Sequence[str]) -> None:
        self._were_given = given is not None
        self._rules = _given(given, kernels) if self._were_given else _stored(root, {})
        self._notes = _unmatched_notes(_for_no_other_launch(self._rules, kernels, root), kernels)
        for note in self._notes:
            announce(note)

    def notes(self, entry: Entry) -> list[str]:
        """On keys that match no kernel. They are no error, as one file may serve several captures."""
        own = {} if self._were_given else _stored(entry.path, {})
        return _unmatched_notes(_unmatched(own, [entry.kernel]), [entry.kernel]) if own else self._notes

    def of(self, entry: Entry) -> list[Region | RegionEntry]:
        rules = self._rules if self._were_given else _stored(entry.path, self._rules)
        regions = [region for pattern in rules if _matches(entry.kernel, pattern) for region in rules[pattern]]
        if len(regions) > limits.REGIONS:
            raise CaptureError(f"{entry.path} has {len(regions):,} regions, and the limit is {limits.REGIONS:,}.")
        return regions


def _matches(kernel: str, pattern: str) -> bool:
    return kernel == pattern or (len(pattern) <= limits.PATTERN_LENGTH and fnmatchcase(kernel, pattern))


def _unmatched(patterns: Iterable[str], kernels: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(_matches(kernel, pattern) for kernel in kernels)]


def _for_no_other_launch(patterns: Iterable[str], kernels: Sequence[str], root: Path) -> list[str]:
    """The patterns that match neither these kernels nor a launch of the capture that is broken or was not opened."""
    if not (unmatched := _unmatched(patterns, kernels)):
        return []
    names = (LAUNCH_FOLDER_NAME.fullmatch(folder.name) for folder in launch_folders_in(root / REPLAY_FOLDER))
    others = {name[2] for name in names if name} - set(map(file_stem, kernels))
    return [pattern for pattern in _unmatched(unmatched, list(others)) if file_stem(pattern) not in others]


def _unmatched_notes(patterns: Sequence[str], kernels: Sequence[str]) -> list[str]:
    if not patterns:
        return []
    listed, near = list_text([repr(pattern) for pattern in patterns]), suggestion(patterns[0], kernels)
    return [printable_line(f"The regions for {listed} are not used: no kernel here has such a name.{near}")]


def _stored(folder: Path, otherwise: _ByPattern) -> _ByPattern:
    return read_regions(folder / REGIONS_FILE) if os.path.exists(folder / REGIONS_FILE) else otherwise


def _given(given: object, kernels: Sequence[str]) -> _ByPattern:
    regions = read_regions(absolute(given)) if isinstance(given, str | os.PathLike) else _by_pattern(given, kernels)
    if regions and not any(_matches(kernel, pattern) for kernel in kernels for pattern in regions):
        raise CaptureError(
            f"The regions are for {list_text(regions)}, but the capture's kernels are: {list_text(kernels)}. "
            "Give a whole name, or a pattern such as *enc1*."
        )
    return regions


def _by_pattern(given: Any, kernels: Sequence[str]) -> dict[str, list[Region]]:
    if not isinstance(given, Mapping):
        if len(kernels) > 1:
            raise Error("The capture has several kernels. Say which has these regions: regions={KERNEL: [...]}.")
        given = {"*": given}
    regions = {pattern: list(each) if isinstance(each, Iterable) else [each] for pattern, each in given.items()}
    for pattern, group in regions.items():
        if not isinstance(pattern, str) or not all(isinstance(region, Region) for region in group):
            raise Error("regions= takes the path of a regions file, Region objects, or those by kernel name.")
    return regions
