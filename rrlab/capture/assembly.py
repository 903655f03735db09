"""Putting a Launch together from its folder and the rest of the capture."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rrlab.capture.binding import bind_images
from rrlab.capture.contents import Absent, Contents, InFile
from rrlab.capture.defaults import SETTINGS_FILE, Defaults
from rrlab.capture.entries import Entry
from rrlab.capture.evidence import Evidence
from rrlab.capture.images import Image
from rrlab.capture.launch import Launch, LostRecording, Recording
from rrlab.capture.layout import MANIFEST_FILE, OUTPUT_FOLDER, allocation_file, image_file
from rrlab.capture.manifest import Manifest
from rrlab.capture.memory import Allocation
from rrlab.capture.regions import Region
from rrlab.capture.regions_file import RegionRule
from rrlab.languages.ptx.module_text import CUT_NAME_LENGTH

_ZLUDA_HANDLE_SIZES = {272: "texture", 96: "surface"}
_UNKNOWN_DEVICE = f"The device that made the recording is unknown: no {SETTINGS_FILE} names it."
_HOW_TO_RECORD = (
    "With the bridge, record with D4R_CUDA_LAUNCH_STATS=1 and D4R_CUDA_LAUNCH_DUMP_DIR set, and a "
    "D4R_CUDA_LAUNCH_STATS_FILTER that lets this kernel through. If the dump is elsewhere, name it with dump=."
)


def assemble_launch(
    entry: Entry, evidence: Evidence, defaults: Defaults, regions: Sequence[Region | RegionRule]
) -> Launch:
    manifest = entry.manifest
    allocations = _allocations(entry)
    pointers = {
        offset: pointer for offset, pointer in sorted(manifest.pointers.items()) if offset not in manifest.bindings
    }
    images = bind_images(entry, evidence)
    recording: Recording | LostRecording | str
    if os.path.isdir(output := entry.path / OUTPUT_FOLDER) and not evidence.dump_was_named:
        recording = _recording_in_folder(output, allocations, images)
        handles = _possible_handles(manifest, evidence.root)
        notes = list(handles.values())
    elif os.path.exists(entry.path / SETTINGS_FILE) and evidence.dump_folder is None:
        recording = LostRecording(
            f"{output} is missing. The kernel faulted, or the program was stopped before it ended, "
            "or the folder was removed."
        )
        handles, notes = {}, []
    else:
        recording = _recording_in_dump(entry, evidence, allocations, images)
        handles = {}
        notes = _possible_aliases(entry, evidence) if images else []
    if isinstance(recording, Recording) and (unlisted := _unlisted_output(entry, evidence)):
        recording = LostRecording(
            f"{entry.path / MANIFEST_FILE} does not account for {unlisted}. It may be damaged or cut short."
        )
    if isinstance(recording, Recording) and defaults.device is None:
        recording = replace(recording, notes=(*recording.notes, _UNKNOWN_DEVICE))
    if len(entry.kernel) == CUT_NAME_LENGTH:
        notes.append(f"The kernel's name may be longer: the bridge cuts names at {CUT_NAME_LENGTH} characters.")
    if images and (runs := evidence.runs_with(entry)) > 1:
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
        _regions=tuple(regions),
        _recording=recording,
        lost_pointers=lost,
        _possible_handles=frozenset(handles),
        capture_folders=tuple(folder for folder in (evidence.root, entry.path, evidence.dump_folder) if folder),
    )


def _allocations(entry: Entry) -> dict[int, Allocation]:
    """All but those that only a handle points to: a ZLUDA handle is an address, so the hooks copy its object too."""
    manifest = entry.manifest
    behind_handles = {key for offset, (key, _) in manifest.pointers.items() if offset in manifest.bindings}
    behind_handles -= {key for offset, (key, _) in manifest.pointers.items() if offset not in manifest.bindings}
    return {
        key: Allocation(key, base, size, InFile(entry.path / allocation_file(key), size), manifest.variables.get(key))
        for key, (base, size) in sorted(manifest.allocations.items())
        if key not in behind_handles
    }


def _unlisted_output(entry: Entry, evidence: Evidence) -> Path | None:
    """A recorded file that the manifest has lost the line of, so that a comparison would pass it over."""
    manifest = entry.manifest
    unused = next(key for key in itertools.count() if key not in manifest.allocations)
    has_unlisted_input = os.path.exists(entry.path / allocation_file(unused))
    if os.path.isdir(output := entry.path / OUTPUT_FOLDER) and not evidence.dump_was_named:
        bound = {binding.image for binding in manifest.bindings.values()}
        names = [image_file(key) for key in manifest.images if key not in bound]
        names += [allocation_file(unused)] if has_unlisted_input else []
        return next((output / name for name in names if os.path.exists(output / name)), None)
    dump = evidence.dumped(entry)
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


def _possible_aliases(entry: Entry, evidence: Evidence) -> list[str]:
    """The bridge does not say which array a surface writes, so equal dump files are the only hint."""
    files = evidence.logged_files(entry)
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
    entry: Entry, evidence: Evidence, allocations: Mapping[int, Allocation], images: Mapping[int, Image]
) -> Recording | LostRecording | str:
    if evidence.dump_folder is None:
        return f"The capture has neither dump/ nor {OUTPUT_FOLDER}/. {_HOW_TO_RECORD}"
    if entry.number is None:
        cause = f"Its folder is not named replay-NUMBER-KERNEL, so its files in {evidence.dump_folder} cannot be found."
        return LostRecording(cause) if evidence.should_be_dumped(entry) else cause
    dump = evidence.dumped(entry)
    if not dump.by_offset:
        if code := evidence.fault(entry):
            return f"The kernel faulted on the device, with CUDA error {code}."
        if dump.notes:
            return LostRecording(" ".join(dump.notes))
        cause = f"{evidence.dump_folder} has no file of launch {entry.number}. {_HOW_TO_RECORD}"
        return LostRecording(cause) if (allocations or images) and evidence.should_be_dumped(entry) else cause
    buffers: dict[int, Contents] = {}
    for key, allocation in allocations.items():
        file = dump.buffers.get(allocation.base)
        absent = Absent(f"{evidence.dump_folder} has no file of launch {entry.number} with base {allocation.base:#x}.")
        buffers[key] = file.contents(allocation.size) if file else absent
    surfaces: dict[int, Contents] = {}
    for offset, image in images.items():
        if image.kind == "surface":
            file = dump.by_offset.get(offset)
            absent = Absent(image.problem or f"{evidence.dump_folder} has no file of it for launch {entry.number}.")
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
