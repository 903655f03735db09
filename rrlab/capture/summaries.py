"""What the reprs of captures, launches and results show. Nothing here reads bulk data."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rrlab.capture.defaults import Defaults
from rrlab.capture.images import Image
from rrlab.capture.journal import Unrecorded
from rrlab.capture.manifest import Manifest
from rrlab.capture.regions import Region
from rrlab.capture.writes import Ranges
from rrlab.display import Summary, Table, count_text, list_text, shape_text, size_text
from rrlab.errors import Error

if TYPE_CHECKING:
    from rrlab.capture.capture import Capture
    from rrlab.capture.launch import Launch
    from rrlab.capture.result import Result


def summarise_capture(capture: Capture, note: str | None) -> Summary:
    by_kernel = defaultdict(list)
    for entry in capture._usable:
        by_kernel[entry.kernel].append(entry.manifest)
    kernels = [_kernel_row(kernel, manifests) for kernel, manifests in by_kernel.items()]
    launches = f"{len(capture._usable):,}, of {count_text(len(kernels), 'kernel')}"
    tables = [
        Table("Kernels", ("kernel", "launches", "grid", "block", "memory"), kernels),
        Table("Broken launches", ("folder", "reason"), [(each.path.name, each.reason) for each in capture.broken]),
        Table("Not recorded", Unrecorded._fields, [each.abridged() for each in capture.unrecorded]),
    ]
    facts = [("folder", str(capture.path)), ("launches", launches), *default_facts(capture.defaults)]
    return Summary("Capture", capture.path.name, facts, tables, [note] if note else [])


def summarise_launch(launch: Launch) -> Summary:
    notes = [*launch.notes, *(problem for each in launch.allocations.values() if (problem := each.problem))]
    notes += (problems := recording_problems(launch))
    try:
        regions = [_region_row(region) for region in launch.regions.values()]
    except Error as error:
        regions = []
        notes.append(str(error))
    facts = [
        ("grid", f"{shape_text(launch.grid)} blocks of {shape_text(launch.block)} threads"),
        *([("shared", f"{size_text(launch.shared)} dynamic")] if launch.shared else []),
        ("args", size_text(len(launch.args))),
        ("recorded", _recorded_text(launch, problems)),
        *default_facts(launch.defaults),
        *([("folder", str(launch.path))] if launch.path else []),
    ]
    users = _users_of_allocations(launch)
    allocations = [
        (each.id, f"{each.base:#x}", size_text(each.size), users[each.id]) for each in launch.allocations.values()
    ]
    images = [(offset, *_image_row(image)) for offset, image in launch.images.items()]
    tables = [
        Table("Allocations", ("id", "base", "size", "arguments"), allocations),
        Table("Regions", ("name", "argument", "dtype", "shape"), regions),
        Table("Images", ("argument", "kind", "texels", "sampler", "before the launch"), images),
    ]
    return Summary("Launch", launch.kernel, facts, tables, notes)


def recording_problems(launch: Launch) -> list[str]:
    """What is missing or unfit in a recording that the launch should have."""
    from rrlab.capture.launch import Recording  # which imports this module

    if isinstance(recording := launch._recording, Recording):
        contents = (*recording.buffers.values(), *recording.surfaces.values())
        return [f"In the recording: {problem}" for each in contents if (problem := each.problem())]
    return [f"The recording is lost: {recording}"] if launch.expects_recording else []


def _recorded_text(launch: Launch, problems: Sequence[str]) -> str:
    if launch.has_recording:
        return "in part" if problems else "yes"
    return "lost" if problems else "no"


def summarise_result(result: Result) -> Summary:
    launch, writes = result.launch, result.writes
    total = math.prod(launch.grid)
    facts = [("blocks", f"all {total:,}" if result.blocks is None else f"{result.blocks.size:,} of {total:,}")]
    facts += default_facts(Defaults(None, result.numerics, result.fuse))
    written = ["written"] if writes else []
    users = _users_of_allocations(launch)
    buffers = [
        (key, size_text(launch.allocations[key].size), users[key])
        + ((_written_text(writes.of_buffer(key)),) if writes else ())
        for key in result.buffers
    ]
    surfaces = [
        (key, _texels_text(launch.images[key])) + ((_written_text(writes.of_surface(key)),) if writes else ())
        for key in result.surfaces
    ]
    tables = [
        Table("Buffers", ("id", "size", "arguments", *written), buffers),
        Table("Surfaces", ("argument", "texels", *written), surfaces),
    ]
    return Summary("Result", f"{result.origin} of {launch.kernel}", facts, tables, result.notes)


def default_facts(defaults: Defaults) -> list[tuple[str, str]]:
    ptx = defaults.ptx
    if ptx is not None and not isinstance(ptx, Path):
        ptx = "given as text" if isinstance(ptx, str) else "given as a module"
    settings = {"ptx": ptx, "numerics": defaults.numerics, "fuse": defaults.fuse}
    return [(name, str(value)) for name, value in settings.items() if value is not None]


def _kernel_row(kernel: str, manifests: Sequence[Manifest]) -> tuple[object, ...]:
    grids = dict.fromkeys(shape_text(manifest.geometry[0]) for manifest in manifests)
    blocks = dict.fromkeys(shape_text(manifest.geometry[1]) for manifest in manifests)
    memory = max(manifest.memory for manifest in manifests)
    return kernel, len(manifests), list_text(grids, 2), list_text(blocks, 2), size_text(memory)


def _users_of_allocations(launch: Launch) -> dict[int, str]:
    users = defaultdict(list)
    for offset, (key, delta) in launch.pointers.items():
        users[key].append(f"{offset} (+{delta:#x})" if delta else str(offset))
    return {
        key: ", ".join([*users[key], f"variable {each.variable}"] if each.variable else users[key])
        for key, each in launch.allocations.items()
    }


def _region_row(region: Region) -> tuple[object, ...]:
    shape = ", ".join(f"{dim}: {length}" for dim, length in zip(region.dims, region.shape, strict=True))
    layout = f" in planes of {region.planes}" if region.planes else f" by {region.strides}" if region.strides else ""
    argument = f"{region.argument} (+{region.offset:#x})" if region.offset else region.argument
    return region.name, argument, region.dtype, f"({shape}){layout}"


def _image_row(image: Image) -> tuple[str, ...]:
    if image.sampler:
        sampler = f"{image.sampler.filter}, {'/'.join(dict.fromkeys(image.sampler.address))}"
    else:
        sampler = "" if image.kind == "surface" else "unknown"
    return image.kind or "unknown", _texels_text(image), sampler, image.problem or image.origin


def _texels_text(image: Image) -> str:
    if (texels := image.texels) is None:
        return "unknown"
    return f"{shape_text((texels.width, texels.shape[0], texels.channels))} {texels.requested_format.name}"


def _written_text(ranges: Ranges) -> str:
    return f"{size_text(ranges.size)} in {count_text(len(ranges), 'range')}" if len(ranges) else "nothing"
