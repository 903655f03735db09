"""Cells: some bits of a register or of memory, at one time."""

from typing import NamedTuple, TypeAlias

import numpy as np

from rrlab.debugger.execution import TracedExecution
from rrlab.debugger.player import Player
from rrlab.machine.effects import MEMORY, Matrix
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import LANES
from rrlab.numerics.formats import Format, decode
from rrlab.numerics.layouts import Position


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


def element_cell(run: TracedExecution, matrix: Matrix, position: Position, is_result: bool = False) -> Cell:
    item, lane, low = (int(each[position]) for each in (matrix.item, matrix.lane, matrix.low))
    if matrix.operand == MEMORY:
        return Stored(run.entry, 0, 8 * int(run.accesses[item].addresses[lane]) + low, matrix.format)
    time, operands = (run.entry + 1, run.results) if is_result else (run.entry, run.sources)
    return Held(time, LANES * run.warp + lane, operands[matrix.operand].items[item], low, matrix.format)
