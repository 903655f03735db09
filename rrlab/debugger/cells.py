"""Cells: some bits of a register or of memory, at one time."""

from typing import NamedTuple, TypeAlias

import numpy as np

from rrlab.debugger.operands import format_named, matrix_layout, matrix_type, results_of, sources_of
from rrlab.debugger.player import Player
from rrlab.debugger.trace import Trace
from rrlab.languages.ptx.syntax import Register
from rrlab.machine.program import Constant
from rrlab.machine.state import LANES
from rrlab.numerics.arrays import decode
from rrlab.numerics.formats import Format
from rrlab.numerics.layouts import Position, Shape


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
    return bits - (bits >> element.bits - 1 << element.bits) * element.is_signed


def shown(bits: int, element: Format) -> str:
    value = value_of(bits, element)
    return f"{value:.9g} ({bits:#x})" if element.is_float else f"{value} ({bits:#x})"


def matrix_cells(trace: Trace, entry: int, role: str) -> dict[Position, Cell]:
    """Where the elements of a product's a, b, c or d are: the result just after it, and the others just before."""
    step = trace.step_of(entry)
    assert step.form
    op, sources = step.form.op, sources_of(step)
    element, first_thread = format_named(matrix_type(op, role)), LANES * trace.warp_of(entry)
    if f"{role}_descriptor" in sources:
        return _cells_in_shared(trace, entry, role, element)
    operand = results_of(step)["d"] if role == "d" else sources.get(role) or sources["d"]
    return {
        position: Held(entry + (role == "d"), first_thread + lane, operand.items[register], bit, element)
        for (lane, register, bit), position in reversed(
            matrix_layout(op, role).positions.items()
        )  # the first copy counts
    }


def _cells_in_shared(trace: Trace, entry: int, role: str, element: Format) -> dict[Position, Cell]:
    """A wgmma reads A in one access, and B in one for each eight columns: rows of 16 bytes, by halves of K."""
    form = trace.step_of(entry).form
    assert form
    shape, addresses = Shape.named(form.op.named["shape"]), trace.accesses_of(entry)["addresses"]
    is_transposed = any(each.value for each in form.bindings if each.parameter.name == f"trans_{role}")
    lines, addresses = (16, addresses[:1]) if role == "a" else (8, addresses[-shape.n // 8 :])
    cells: dict[Position, Cell] = {}
    for number, access in enumerate(addresses.tolist()):
        for line, k in np.ndindex(lines, shape.k):
            half, inner = divmod(k, shape.k // 2)
            row, column = (inner, line % 8) if is_transposed else (line % 8, inner)
            bit = 8 * access[half * lines + line // 8 * 8 + row] + column * element.bits
            position = Position(0, line, k) if role == "a" else Position(0, k, 8 * number + line)
            cells[position] = Stored(entry, 0, bit, element)
    return cells
