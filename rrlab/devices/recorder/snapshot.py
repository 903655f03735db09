"""Finding the device memory that a launch can reach, and copying it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from rrlab.capture.launch import Launch, Result
from rrlab.devices.cuda.driver import CudaError, DeviceImage, Driver, find_image, sampler_of
from rrlab.devices.recorder.request import Unrecordable
from rrlab.devices.recorder.sources import Block, block_at
from rrlab.errors import Error
from rrlab.languages.ptx.sources import Kernel
from rrlab.languages.ptx.syntax import Address, AddressOf, Statement, Variable
from rrlab.machine.registers import Register
from rrlab.model.contents import Absent, Bytes, InMemory
from rrlab.model.descriptors import descriptors_in
from rrlab.model.images import Image, Kind
from rrlab.model.launch import why_partial
from rrlab.model.memory import Allocation, Pointer, allocation_at, word_at

TOO_LARGE = "Its memory does not fit in what is left of the size limit. Raise max_bytes (--max-size), or record less."

_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 32, 1 << 57
_NEARBY = 1 << 40  # a stored word this near to an allocation may be an address
_MOST_PROBES = 4096
_LARGE = 20 << 20  # up to this, an allocation is kept whole, so that a replay can repeat an access beyond a tensor
_WINDOW, _PAGE = 16 << 20, 1 << 16

_USERS: dict[str, Kind] = {
    **dict.fromkeys(("tex", "tld4", "txq"), "texture"),
    **dict.fromkeys(("suld", "sust", "sured", "suq"), "surface"),
}


class Snapshot:
    """Collects the memory of one launch. `borders` are by texture handle, and `room` is how many bytes it may copy.

    With `blocks`, a large allocation is cut down to the block that an address is in. With `is_tight`, every one is.
    """

    def __init__(
        self,
        driver: Driver,
        borders: Mapping[int, tuple[float, ...]],
        room: int,
        blocks: Sequence[Block] = (),
        is_tight: bool = False,
    ) -> None:
        self._borders = borders
        self._driver = driver
        self._room = room
        self._blocks = blocks
        self._is_tight = is_tight
        self._allocations: list[Allocation] = []
        self._reaches: dict[int, int] = {}  # how many bytes the tensor maps describe, by address
        self._device_images: dict[DeviceImage, Image] = {}
        self.notes: list[str] = []

    def before(self, launch: Launch, kernel: Kernel | None, module: int, offsets: list[int]) -> Launch:
        """`launch` with its memory. Without a parsed kernel, variables and images stay unknown."""
        images = {}
        if kernel:
            self._add_variables(kernel, module)
            for offset, kinds in handle_offsets(kernel, offsets, len(launch.args)).items():
                if image := self._image(word_at(launch.args, offset), kinds):
                    images[offset] = image
        words = {offset: word_at(launch.args, offset) for offset in range(0, len(launch.args) - 7, 8)}
        addresses = {offset: word for offset, word in words.items() if offset not in images}
        self._reaches |= {each.address: each.extent for _, each in descriptors_in(launch.args)}
        self._add_around(addresses.values())
        pointers = {
            offset: Pointer(found.id, address - found.base)
            for offset, address in addresses.items()
            if (found := self._holding(address) or self._holding(address - 1))
        }
        self._follow_stored_addresses()
        if kernel:
            self._add_neighbours(addresses.values())
        self.notes += [why_partial(self._allocations[key]) for key in self._partial(pointers.values())]
        return replace(
            launch, allocations={each.id: each for each in self._allocations}, pointers=pointers, images=images
        )

    def after(self, launch: Launch) -> Result:
        buffers = {each.id: self._driver.read(each.base, each.size) for each in self._allocations}
        stores = {image.id: store for store, image in self._device_images.items()}
        surfaces = {
            offset: stores[image.id].texels.arrange(stores[image.id].read(self._driver))
            for offset, image in launch.images.items()
            if image.kind == "surface"
        }
        return Result(launch, buffers, surfaces, origin="recording")

    def _add_variables(self, kernel: Kernel, module: int) -> None:
        for variable in kernel.module.variables:
            if variable.space in ("global", "const") and _is_used(variable, kernel.module.text):
                # The device's addresses of functions and of hidden variables mean nothing to a replay.
                if any(isinstance(each, AddressOf) for each in variable.initial):
                    self.notes.append(f"{variable.name} holds addresses, so it starts as the PTX initialises it.")
                elif (found := self._driver.variable(module, variable.name)) and found[1] == variable.size:
                    self._add(*found, variable.name)

    def _partial(self, pointers: Iterable[Pointer]) -> list[int]:
        return sorted({key for key, _ in pointers if self._allocations[key].is_part})

    def _holding(self, address: int) -> Allocation | None:
        return allocation_at(address, self._allocations)

    def _add_around(self, addresses: Iterable[int]) -> None:
        """The memory that these point into, or just past. If it does not all fit, the largest is kept in part."""
        reached: dict[range, list[int]] = defaultdict(list)
        for address in dict.fromkeys(addresses):
            for byte in (address, address - 1):
                if self._holding(byte):
                    break
                if extent := self._extent(byte):
                    reached[extent].append(byte)
                    break
        parts = {extent: [extent] for extent in reached}
        for extent in sorted(reached, key=len, reverse=True):
            if sum(len(part) for each in parts.values() for part in each) > self._room:
                parts[extent] = self._windows(extent, reached[extent])
        for extent, each in parts.items():
            for part in each:
                self._add(part.start, len(part), is_part=part != extent)

    def _windows(self, extent: range, addresses: list[int]) -> list[range]:
        """The parts of an allocation that a kernel is likeliest to use: mostly what follows each address."""
        windows: list[range] = []
        for address in sorted(addresses):
            reach = min(self._reaches.get(address, 0), self._room // (2 * len(addresses)))
            start = max(address - address % _PAGE - _PAGE, extent.start)
            stop = min(address + max(reach, _WINDOW), extent.stop)
            if windows and start <= windows[-1].stop:
                start, stop = windows[-1].start, max(stop, windows.pop().stop)
            windows.append(range(start, stop))
        return windows

    def _add_neighbours(self, addresses: Iterable[int]) -> None:
        """The start of one allocation may be meant as the end of the one below it. That of a block seldom is."""
        for address in addresses:
            is_start = any(each.base == address and not each.is_part for each in self._allocations)
            if not is_start or block_at(self._blocks, address) or self._holding(address - 1):
                continue
            if extent := self._extent(address - 1):
                part = extent[-_WINDOW:]
                with suppress(Unrecordable, CudaError):
                    self._add(part.start, len(part), is_part=part != extent)

    def _extent(self, address: int) -> range | None:
        """What to record for an address that is in nothing recorded so far."""
        if not _LOWEST_ADDRESS <= address < _HIGHEST_ADDRESS or (found := self._driver.allocation(address)) is None:
            return None
        start, size = found
        if (self._is_tight or size > _LARGE) and (block := block_at(self._blocks, address)):
            start, size = block.start, block.used if self._is_tight or not block.used else block.size
            if address >= start + size:  # in free memory, where stale bytes among the arguments may point
                return None
        # The driver may take all variables of a module as one allocation, so cut out what is known.
        below = (each.base + each.size for each in self._allocations if each.base < address)
        above = (each.base for each in self._allocations if each.base > address)
        return range(max([start, *below]), min([start + size, *above]))

    def _add(self, base: int, size: int, variable: str | None = None, is_part: bool = False) -> None:
        self._take_room(size)
        contents = InMemory(self._driver.read(base, size))
        self._allocations.append(Allocation(len(self._allocations), base, size, contents, variable, is_part))

    def _take_room(self, size: int) -> None:
        if size > self._room:
            raise Unrecordable(TOO_LARGE)
        self._room -= size

    def _follow_stored_addresses(self) -> None:
        probes = 0
        for allocation in self._allocations:  # which grows
            data = allocation.read()
            self._reaches |= (maps := {each.address: each.extent for _, each in descriptors_in(data)})
            for address in chain(maps, _possible_addresses(data, allocation.base)):
                if self._holding(address):
                    continue
                if (probes := probes + 1) > _MOST_PROBES:
                    self.notes.append("Its memory holds very many addresses, and not all were followed.")
                    return
                try:
                    self._add_around([address])
                except CudaError:  # such as memory of another device, and the word may be no address at all
                    continue
                except Unrecordable:
                    self.notes.append(f"The memory at {address:#x}, a stored address, was too large to record.")
                    return

    def _image(self, handle: int, kinds: list[Kind]) -> Image | None:
        for kind in kinds if handle else ():
            try:
                store = find_image(self._driver, kind, handle)
            except Error as error:
                return Image(-1, None, handle, None, None, str(error), Absent(str(error)))
            if store:
                if store not in self._device_images:
                    self._take_room(store.texels.size)
                    key, contents = len(self._device_images), InMemory(store.read(self._driver))
                    self._device_images[store] = Image(key, kind, handle, store.texels, None, "the device", contents)
                border = self._borders.get(handle)
                sampler = sampler_of(self._driver, handle, store.texels, border) if kind == "texture" else None
                return replace(self._device_images[store], kind=kind, handle=handle, sampler=sampler)
        return None


def _is_used(variable: Variable, text: str) -> bool:
    """Headers such as Thrust's leave dozens of variables in a module that nothing names."""
    return len(re.findall(rf"{re.escape(variable.name)}(?![\w$])", text)) > 1


def _possible_addresses(data: Bytes, base: int) -> Iterator[int]:
    words = data[-base % 8 :]
    words = words[: words.size // 8 * 8].view(np.uint64)
    near = words[(words >= max(base - _NEARBY, _LOWEST_ADDRESS)) & (words < base + _NEARBY)]
    return map(int, np.unique(near[(near < base) | (near >= base + data.size)]))


def handle_offsets(kernel: Kernel, offsets: list[int], size: int) -> dict[int, list[Kind]]:
    """Which arguments the kernel may use as textures and surfaces. Handles are small numbers, so values do not tell.

    `offsets` are those of the parameters. Where a handle is not simply loaded from one, any word may be it.
    """
    starts = dict(zip(kernel.entry.parameters, offsets, strict=True))
    definitions: dict[object, list[Statement]] = defaultdict(list)
    for statement in kernel.entry.statements:
        if statement.operands and isinstance(statement.operands[0], Register):
            definitions[statement.operands[0]].append(statement)

    def origins(register: object) -> list[int]:
        match definitions[register]:
            case [Statement(operands=(_, Address(base=Variable() as parameter, offset=offset)))] if parameter in starts:
                return [starts[parameter] + offset]
        return list(range(0, size - 7, 8))

    kinds: dict[int, dict[Kind, None]] = defaultdict(dict)
    for function in kernel.module.functions.values():
        if function is kernel.entry or not function.is_entry:
            for statement in function.statements:
                if kind := _USERS.get(statement.opcode.partition(".")[0]):
                    handle = next((each.base for each in statement.operands if isinstance(each, Address)), None)
                    for offset in origins(handle):
                        kinds[offset][kind] = None
    return {offset: list(kinds[offset]) for offset in sorted(kinds) if offset + 8 <= size}
