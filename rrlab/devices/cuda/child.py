"""The process in which `run_cuda` uses the GPU: `python -m rrlab.devices.cuda.child CAPTURE OUT`.

It prints its notes, a line each, to OUT/notes.txt; the kernel's printf goes to standard output.
"""

import ctypes
import struct
import sys
from collections.abc import Iterable
from ctypes import byref, c_uint64

from rrlab.capture.capture import read_capture
from rrlab.capture.launch import Launch, Result
from rrlab.capture.ptx import find_modules
from rrlab.devices.cuda.driver import (
    CudaError,
    DeviceImage,
    Driver,
    LaunchAttribute,
    LaunchConfiguration,
    MemoryAccess,
    MemoryProperties,
    new_handle,
    upload_image,
)
from rrlab.errors import Error
from rrlab.model.memory import Allocation

NOTES_FILE = "notes.txt"

_ERROR_LOG, _ERROR_LOG_SIZE = 5, 6
_MOST_DYNAMIC_SHARED, _ALLOWS_LARGE_CLUSTERS = 8, 14  # attributes of a function
_COOPERATIVE, _CLUSTER = 2, 4  # attributes of a launch
_FIRST_WITH_CLUSTERS = 90

_PINNED, _ON_DEVICE, _READ_AND_WRITE = 1, 1, 3
_RESERVED_TOGETHER = 1 << 30  # the driver gives out addresses in large pieces, so near neighbours need one reservation
_ALIGNMENT = 32 << 20


def main(capture: str, out: str) -> None:
    try:
        driver = Driver()
        driver.use_first_device()
        result = run(driver, read_capture(capture).launches[0])
        (result.save(out) / NOTES_FILE).write_text("\n".join(result.notes), encoding="utf-8")
    except Error as error:
        sys.exit(str(error))


def run(driver: Driver, launch: Launch) -> Result:
    assert launch.defaults.ptx is not None
    (source,) = find_modules(launch.defaults.ptx)
    module = _load(driver, source.data)
    function = driver.get("cuModuleGetFunction", module, launch.kernel.encode())
    addresses = _upload_allocations(driver, launch, module)
    images, handles = _upload_images(driver, launch, gathered=b"tld4" in source.data)

    args = ctypes.create_string_buffer(launch.args)
    pointers = {offset: addresses[each.allocation] + each.delta for offset, each in launch.pointers.items()}
    for offset, word in (pointers | handles).items():
        struct.pack_into("<Q", args, offset, word)
    parameters = driver.parameters(function)
    if (needed := max((offset + size for offset, size in parameters), default=0)) > len(launch.args):
        raise Error(f"The kernel takes {needed} bytes of arguments, and the launch has {len(launch.args)}.")
    table = (c_uint64 * len(parameters))(*(ctypes.addressof(args) + offset for offset, _ in parameters))
    driver.call("cuFuncSetAttribute", function, _MOST_DYNAMIC_SHARED, launch.shared)
    if (device := driver.device()).architecture >= _FIRST_WITH_CLUSTERS:
        driver.call("cuFuncSetAttribute", function, _ALLOWS_LARGE_CLUSTERS, 1)
    # A cooperative launch passes the grid's barrier through %envreg.
    configuration = _configuration(launch, is_cooperative=b"%envreg" in source.data)
    driver.call("cuLaunchKernelEx", byref(configuration), function, table, None)
    driver.call("cuCtxSynchronize")

    notes = [f"Run on {device.name}, with {device.driver}."]
    if moved := [str(key) for key, address in addresses.items() if address != launch.allocations[key].base]:
        notes.append(
            f"Alloc {', '.join(moved)} could not have the captured address. The arguments were changed to suit, "
            "but not addresses that are stored in memory."
        )
    buffers = {key: driver.read(address, launch.allocations[key].size) for key, address in addresses.items()}
    surfaces = {
        offset: images[image.id].texels.arrange(images[image.id].read(driver))
        for offset, image in launch.images.items()
        if image.kind == "surface"
    }
    return Result(launch, buffers, surfaces, origin="GPU", notes=notes)


def _configuration(launch: Launch, is_cooperative: bool) -> LaunchConfiguration:
    attributes = [LaunchAttribute(_COOPERATIVE, value=(1,))] if is_cooperative else []
    if launch.cluster:
        attributes.append(LaunchAttribute(_CLUSTER, value=launch.cluster))
    geometry = (*launch.grid, *launch.block, launch.shared)
    return LaunchConfiguration(geometry, 0, (LaunchAttribute * len(attributes))(*attributes), len(attributes))


def _load(driver: Driver, ptx: bytes) -> int:
    log = ctypes.create_string_buffer(1 << 14)
    options, values = (ctypes.c_int * 2)(_ERROR_LOG, _ERROR_LOG_SIZE), (c_uint64 * 2)(ctypes.addressof(log), len(log))
    try:
        return driver.get("cuModuleLoadDataEx", ptx, 2, options, values)
    except CudaError as error:
        raise CudaError(f"{error}\n{log.value.decode(errors='replace')}") from None


def _upload_allocations(driver: Driver, launch: Launch, module: int) -> dict[int, int]:
    addresses = {}
    for each in launch.allocations.values():
        if each.variable and (found := driver.variable(module, each.variable)):
            addresses[each.id], size = found
            if size != each.size:
                raise Error(f"{each.variable} has {size:,} bytes, but the capture holds {each.size:,} for it.")
    addresses |= place(driver, [each for each in launch.allocations.values() if each.id not in addresses])
    for key, address in addresses.items():
        driver.write(address, launch.allocations[key].read())
    return dict(sorted(addresses.items()))


def _upload_images(driver: Driver, launch: Launch, gathered: bool) -> tuple[dict[int, DeviceImage], dict[int, int]]:
    """The images by id, and their new handles by argument offset."""
    by_id = {image.id: image for image in launch.images.values()}
    images = {key: upload_image(driver, image, gathered) for key, image in by_id.items()}
    return images, {offset: new_handle(driver, images[each.id], each.sampler) for offset, each in launch.images.items()}


def place(driver: Driver, allocations: Iterable[Allocation]) -> dict[int, int]:
    """Map memory for each, at its captured address if that is free. Returns the addresses by id."""
    properties = MemoryProperties(kind=_PINNED, place=_ON_DEVICE, device=driver.get("cuCtxGetDevice"))
    access = MemoryAccess(_ON_DEVICE, properties.device, _READ_AND_WRITE)
    page = driver.get("cuMemGetAllocationGranularity", byref(properties), 0)
    addresses: dict[int, int] = {}
    for start, stop, neighbours in _runs(allocations, max(page, _ALIGNMENT), _RESERVED_TOGETHER):
        shift = driver.get("cuMemAddressReserve", stop - start, 0, start, 0) - start
        for first, end, _ in _runs(neighbours, page, 0):
            memory = driver.get("cuMemCreate", end - first, byref(properties), 0)
            driver.call("cuMemMap", first + shift, end - first, 0, memory, 0)
            driver.call("cuMemSetAccess", first + shift, end - first, byref(access), 1)
        addresses |= {each.id: each.base + shift for each in neighbours}
    return addresses


def _runs(allocations: Iterable[Allocation], unit: int, gap: int) -> list[tuple[int, int, list[Allocation]]]:
    """Ranges of whole units with the allocations in each. Those at most `gap` apart are joined."""
    runs: list[tuple[int, int, list[Allocation]]] = []
    for each in sorted(allocations, key=lambda each: each.base):
        start, stop = each.base // unit * unit, -(-(each.base + max(each.size, 1)) // unit) * unit
        members: list[Allocation] = []
        if runs and start <= runs[-1][1] + gap:
            start, _, members = runs.pop()
        runs.append((start, stop, [*members, each]))
    return runs


if __name__ == "__main__":
    main(*sys.argv[1:])
