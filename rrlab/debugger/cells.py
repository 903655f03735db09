"""Cells: some bits of a register or of memory at one time, and the executions that read and write them."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.names import results_of, sources_of
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.machine.effects import MEMORY, Access, Flags, Matrix, Numbers, Product, Wire, lanewise, wires_of
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import LANES
from rrlab.model.images import PACKED_BITS
from rrlab.numerics.formats import F32, U32, Format, decode
from rrlab.numerics.layouts import Position


class TracedExecution:
    """Lanes that wait for others may go on at different times. It is seen from one `lane`, by default the first."""

    def __init__(self, player: Player, entry: int, lane: int | None = None) -> None:
        self.player, self.entry, self.step = player, entry, player.trace.step_of(entry)
        assert self.step.form
        self.warp, self.effects, self._lane = player.trace.warp_of(entry), self.step.effects, lane
        self.operands = {each.name: each for each in self.step.form.operands if each.widths or each.value is not None}
        self.sources, self.results = sources_of(self.step), results_of(self.step)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return self.player.trace.accesses_by(self.entry)

    @cached_property
    def completion(self) -> int:
        """The entry at whose end it takes effect."""
        trace, lane = self.player.trace, self._lane
        if lane is None:
            lane = int(lane_flags(trace.entries["active"][self.entry]).argmax())
        return trace.completion(self.entry, LANES * self.warp + lane)

    @cached_property
    def members(self) -> Flags:
        record = self.player.trace.entries[self.completion]
        return lane_flags(int(record["met"] or record["active"]))

    @cached_property
    def wires(self) -> list[Wire]:
        return [] if self.effects.product and self.effects.flow is lanewise else wires_of(self)

    @cached_property
    def product(self) -> Product | None:
        return self.effects.product(self) if self.effects.product else None

    def values(self, operand: str, item: int = 0) -> Numbers:
        held: Numbers = self.player.register(self.sources[operand].items[item], self.entry)[self.warp].astype(np.int64)
        bits = self.operands[operand].type.bits
        return held if bits >= 64 else held & (1 << bits) - 1

    def read(self, address: int, size: int) -> bytes:
        return self.player.read(address, size, self.entry)

    def channels_at(self, address: int) -> tuple[Sequence[int], Format]:
        texels = [each.texels for each in self.player.memory.images.writable if each.address <= address][-1]
        element = texels.format.element
        widths = PACKED_BITS if texels.format.is_packed else (element.bits,) * texels.shape[2]
        return widths, F32 if texels.is_normalised or element.is_float else U32


class Held(NamedTuple):
    time: int
    thread: int
    register: Register | Constant
    bit: int
    format: Format  # says how many bits, and how to show them


class Stored(NamedTuple):
    time: int
    thread: int  # whose local memory, if it is that
    bit: int  # eight times a generic address, and then some
    format: Format

    @property
    def address(self) -> int:
        return self.bit // 8

    @property
    def size(self) -> int:
        return -(-self.format.bits // 8)


Cell: TypeAlias = Held | Stored


def bits_of(player: Player, cell: Cell) -> int:
    if isinstance(cell, Stored):
        data, shift = player.read(cell.address, cell.size, cell.time, cell.thread), cell.bit % 8
    else:
        data, shift = player.register(cell.register, cell.time)[divmod(cell.thread, LANES)].tobytes(), cell.bit
    return int.from_bytes(data, "little") >> shift & (1 << cell.format.bits) - 1


@lru_cache(maxsize=1 << 14)
def value_of(bits: int, element: Format) -> float | int:
    if element.is_float:
        return float(decode(np.array([bits], f"u{element.size}"), element)[0])
    return bits - (1 << element.bits) if element.is_signed and bits & element.sign_bit else bits


def shown(bits: int, element: Format) -> str:
    value = value_of(bits, element)
    return f"{value:.9g} ({bits:#x})" if element.is_float else f"{value} ({bits:#x})"


def matrix_cells(run: TracedExecution, role: str) -> dict[Position, Cell]:
    """Where the elements of a product's a, b, c or d are: the result just after it, and the others just before."""
    matrix: Matrix = getattr(run.product, role)
    positions = [Position(*each) for each in np.ndindex(matrix.item.shape)]
    return {position: element_cell(run, matrix, position, is_result=role == "d") for position in positions}


def matrix_bits(run: TracedExecution, role: str) -> NDArray[np.uint64]:
    """What the `matrix_cells` hold, as [product][row][column]."""
    matrix: Matrix = getattr(run.product, role)
    if matrix.operand == MEMORY:
        listed = [bits_of(run.player, cell) for cell in matrix_cells(run, role).values()]
        return np.array(listed, np.uint64).reshape(matrix.item.shape)
    time, operands = (run.entry + 1, run.results) if role == "d" else (run.entry, run.sources)
    held = np.array([run.player.register(item, time).ravel() for item in operands[matrix.operand].items], np.uint64)
    words = held[matrix.item, LANES * run.warp + matrix.lane]
    return np.asarray(words >> matrix.low.astype(np.uint64) & np.uint64((1 << matrix.format.bits) - 1))


def matrix_values(run: TracedExecution, role: str) -> NDArray[Any]:
    bits, element = matrix_bits(run, role), getattr(run.product, role).format
    if element.bits >= 8:
        return decode(bits.astype(f"u{element.size}"), element)
    return np.array([value_of(each, element) for each in bits.ravel().tolist()], np.int8).reshape(bits.shape)


def element_cell(run: TracedExecution, matrix: Matrix, position: Position, is_result: bool = False) -> Cell:
    item, lane, low = (int(each[position]) for each in (matrix.item, matrix.lane, matrix.low))
    if matrix.operand == MEMORY:
        return Stored(run.entry, 0, 8 * int(run.accesses[item].addresses[lane]) + low, matrix.format)
    time, operands = (run.entry + 1, run.results) if is_result else (run.entry, run.sources)
    return Held(time, LANES * run.warp + lane, operands[matrix.operand].items[item], low, matrix.format)
