"""One dispatch from start to end: check, upload, compile, run, save and time."""

import functools
from collections.abc import Callable
from pathlib import Path

from rrlab.devices.vulkan.adapter import Adapter
from rrlab.devices.vulkan.device import Device
from rrlab.devices.vulkan.interface import image_formats
from rrlab.devices.vulkan.needs import can_require, check_needs, fills_subgroups
from rrlab.devices.vulkan.pipeline import Pipeline
from rrlab.devices.vulkan.resources import Image, Resource, StorageBuffer
from rrlab.devices.vulkan.spirv import Shader, read_shader
from rrlab.devices.vulkan.timing import timing_line
from rrlab.runners.manifest import Dispatch, InOut, OutBuf, Surface, Texture


def execute(
    adapter: Adapter, file: Path, dispatch: Dispatch, repeats: int, subgroup: int, begin: Callable[[str], None]
) -> dict[str, object]:
    """The fields of a DispatchReport. `begin` hears of each step, so that a crash can be placed."""
    shader = read_shader(file)
    notes = check_needs(adapter.offer, shader, dispatch, subgroup)
    begin("uploading the inputs")
    device = Device(adapter)
    bound, outputs = _upload(device, shader, dispatch)

    begin("compiling the shader")
    offered = can_require(adapter.offer, shader, subgroup)
    size = subgroup if offered and adapter.sets_subgroup_size else None
    pipeline = Pipeline(device, file.read_bytes(), bound, size, full=offered and fills_subgroups(shader, subgroup))

    begin("running the shader")
    pipeline.submission(dispatch.grid, 1)()
    begin("saving the outputs")
    for path, resource in outputs.items():
        resource.save(path)

    begin("timing the shader")
    timing = timing_line(functools.partial(pipeline.submission, dispatch.grid), repeats) if repeats > 1 else None
    return {"device": adapter.offer.name, "timing": timing, "notes": notes, "compile_seconds": pipeline.compile_seconds}


def _upload(device: Device, shader: Shader, dispatch: Dispatch) -> tuple[dict[int, Resource], dict[Path, Resource]]:
    """The resources by binding, and those that are saved by file."""
    bound: dict[int, Resource] = {}
    outputs: dict[Path, Resource] = {}
    addresses = {}
    for buffer in dispatch.buffers:
        addressed = StorageBuffer(device, buffer.file.stat().st_size, addressed=True)
        addressed.fill(buffer.file)
        addresses[buffer.offset] = (addressed.address() + buffer.delta).to_bytes(8, "little")
        if buffer.out:
            outputs[buffer.out] = addressed

    formats = image_formats(shader, dispatch)
    for binding, item in dispatch.bound().items():
        resource: Resource
        if isinstance(item, Path):
            resource = StorageBuffer(device, item.stat().st_size)
            resource.fill(item, addresses)
        elif isinstance(item, Texture | Surface):
            resource = Image(device, item, formats[binding])
            resource.fill(item.file if isinstance(item, Texture) else item.init)
        elif isinstance(item, OutBuf):
            resource = StorageBuffer(device, item.size)
            resource.fill(None)
        else:
            resource = StorageBuffer(device, item.file.stat().st_size)
            resource.fill(item.file)
        bound[binding] = resource
        if isinstance(item, Surface | OutBuf | InOut):
            outputs[item.out] = resource
    return bound, outputs
