"""Putting a launch's allocations on the device, at their captured addresses where those are free."""

from collections.abc import Iterable
from ctypes import byref

from rrlab.devices.cuda.driver import Driver
from rrlab.devices.cuda.structures import MemoryAccess, MemoryProperties
from rrlab.model.memory import Allocation

_PINNED, _ON_DEVICE, _READ_AND_WRITE = 1, 1, 3
_RESERVED_TOGETHER = 1 << 30  # the driver gives out addresses in large pieces, so near neighbours need one reservation
_ALIGNMENT = 32 << 20


def place(driver: Driver, allocations: Iterable[Allocation]) -> dict[int, int]:
    """The address of each, by id."""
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
