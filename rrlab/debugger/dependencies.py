"""One step back from a cell: the entry that wrote it, and the cells from which that entry made it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rrlab.debugger.cells import Cell, Held, Stored, bits_of, matrix_cells
from rrlab.debugger.operands import (
    Operand,
    is_product,
    layout_in_memory,
    matrix_layout,
    results_of,
    shuffle_sources,
    sources_of,
)
from rrlab.debugger.player import Player
from rrlab.debugger.trace import lane_flags
from rrlab.languages.ptx.bind import width_of
from rrlab.languages.ptx.declare import Modifiers
from rrlab.languages.ptx.syntax import Register
from rrlab.machine.state import LANES, Kind
from rrlab.numerics.formats import F32, PRED, U32, Format, unsigned
from rrlab.numerics.layouts import Position, Shape, Slot, moved_layout


class Cause(NamedTuple):
    entry: int
    thread: int
    inputs: list[Cell]
    is_copy: bool  # its one input is the same element, moved or converted


def cause_of(player: Player, cell: Cell) -> Cause | None:
    """None for what the block did not write: constants, special and undefined registers, and memory as it began."""
    trace = player.trace
    if isinstance(cell, Stored):
        stores = trace.stores_to(cell.address, cell.thread, cell.size)
        earlier = next((each for each in reversed(stores) if trace.accesses["entry"][each[0]] < cell.time), None)
        if earlier is None:
            return None
        access = trace.accesses[earlier[0]]
        statement = _Statement(player, int(access["entry"]), trace.thread_of(*earlier))
        start = int(access["addresses"][earlier[1]])
        if start <= cell.address <= start + int(access["size"]) - cell.size:
            return statement.stored(cell)
        return statement.stored_in_part(cell, start)
    entry = trace.last_write(cell.register, cell.thread, cell.time) if isinstance(cell.register, Register) else None
    return None if entry is None else _Statement(player, entry, cell.thread).computed(cell)


def original_of(player: Player, cell: Cell) -> tuple[Cell, Cause | None]:
    """Back through moves and conversions, to where the value was computed or found."""
    while (cause := cause_of(player, cell)) and cause.is_copy:
        cell = cause.inputs[0]
    return cell, cause


def loaded_from(player: Player, cell: Cell) -> tuple[int, int]:
    """The allocation and offset of which a cell is a copy, or (-1, -1)."""
    original, cause = original_of(player, cell)
    if isinstance(original, Stored) and cause is None:
        for each in player.setup.launch.allocations.values():
            if 0 <= original.address - each.base < each.size:
                return each.id, original.address - each.base
    return -1, -1


class _Statement:
    """One thread's part in one entry. Each rule gives the cell that a result is a copy of, or None."""

    def __init__(self, player: Player, entry: int, thread: int) -> None:
        self._player, self._trace, self._entry, self._thread = player, player.trace, entry, thread
        self._step = self._trace.step_of(entry)
        assert self._step.form
        self._op: Modifiers = self._step.form.op
        self._sources = sources_of(self._step)
        self._lane, self._first_thread = thread % LANES, thread - thread % LANES
        self._accesses = self._trace.accesses_of(entry)

    def computed(self, cell: Held) -> Cause:
        name, result = next(item for item in results_of(self._step).items() if cell.register in item[1].items)
        number = result.items.index(cell.register)
        if is_product(self._step):
            return self._cause(self._factors(number, cell.bit))
        if self._op.mnemonic == "atom":
            before = self._operands_of_lower_lanes()
            return self._cause([self._loaded(cell, number), *before], is_copy=not before)
        rule: Callable[[Held, int], Cell | None] | None = getattr(self, f"_{self._op.mnemonic}", None)
        if name == "d" and rule and (source := rule(cell, number)):
            return self._copy(source)
        return self._cause(self._all_inputs(cell, result))

    def stored(self, cell: Stored) -> Cause:
        mnemonic, writes = self._op.mnemonic, self._accesses[self._accesses["is_write"] == 1]
        start = next(each for each in writes["addresses"][:, self._lane][::-1].tolist() if each <= cell.address)
        offset = cell.bit - 8 * start
        if mnemonic == "sust" and "p" in self._op.words:
            return self._cause(self._channels_stored(cell, offset))
        if mnemonic in ("st", "sust"):
            number, bit = divmod(offset, self._op.element().bits)
            if bit + cell.format.bits > self._op.element().bits and cell.size > 1:
                return self.stored_in_part(cell, start)
            return self._copy(self._held("b" if mnemonic == "st" else "c", number, bit, cell.format))
        if layout := layout_in_memory(self._op):
            piece = self._pieces().index(start)
            index, bit = divmod(piece * 8 * int(writes["size"][0]) + offset, layout.bits)
            lane, number, low = layout.slots_of(Position(*np.unravel_index(index, layout.extent)))[0]
            self._thread = self._first_thread + lane
            return self._copy(self._held("b", number, low + bit, cell.format))
        if mnemonic == "cp":
            sources = self._copied(cell, offset)
            reduced = [cell._replace(time=self._entry)] * ("reduce" in self._op.words)
            return self._cause(sources + reduced, is_copy=len(sources) == 1 and not reduced)
        own = self._all_inputs(None, None)
        if "exch" in self._op.words:
            return self._cause(own)
        return self._cause([cell._replace(time=self._entry), *own, *self._operands_of_lower_lanes()])

    def stored_in_part(self, cell: Stored, start: int) -> Cause:
        """Its halves have pasts of their own. The one that this store, from `start` on, wrote comes first."""
        half = unsigned(cell.format.bits // 2)
        low, high = (cell._replace(bit=cell.bit + bit, format=half) for bit in (0, half.bits))
        return self._cause([low, high] if start < high.address else [high, low])

    def _operands_of_lower_lanes(self) -> list[Cell]:
        """Those of an atomic operation that went into the same place just before this lane's."""
        if not len(self._accesses) or self._op.mnemonic not in ("atom", "red", "sured"):
            return []
        access, own = self._accesses[0], self._all_inputs(None, None)
        is_there = lane_flags(access["mask"]) & (access["addresses"] == access["addresses"][self._lane])
        lanes = np.flatnonzero(is_there[: self._lane])[::-1].tolist()
        return [cell._replace(thread=self._first_thread + lane) for lane in lanes for cell in own]

    def _channels_stored(self, cell: Stored, offset: int) -> list[Cell]:
        """The values that a formatted store converts into the cell's bits."""
        texels = [each.texels for each in self._player.memory.images.writable if each.address <= cell.address][-1]
        numbers = range(len(self._sources["c"].items))
        if not texels.format.is_packed:
            bits = texels.format.element.bits
            numbers = numbers[offset // bits : (offset + cell.format.bits - 1) // bits + 1]
        is_float = texels.is_normalised or texels.format.element.is_float
        return [self._held("c", number, 0, F32 if is_float else U32) for number in numbers]

    def _ld(self, cell: Held, number: int) -> Cell | None:
        return self._loaded(cell, number) if cell.bit < self._op.element().bits else None

    _ldu = _ld

    def _ldmatrix(self, cell: Held, number: int) -> Cell | None:
        layout = layout_in_memory(self._op)
        assert layout
        position = layout.positions[Slot(self._lane, number, cell.bit - cell.bit % layout.bits)]
        offset = int(np.ravel_multi_index(position, layout.extent)) * layout.bits + cell.bit % layout.bits
        piece, bit = divmod(offset, 8 * int(self._accesses["size"][0]))
        return Stored(
            self._entry, self._thread, 8 * self._pieces()[piece] + bit, self._fitted(cell.format, layout.bits)
        )

    _wmma = _ldmatrix

    def _mov(self, cell: Held, number: int) -> Cell | None:
        width = self._sources["a"].format.bits
        part, bit = divmod(number * width_of(cell.register) + cell.bit, width)
        return self._held("a", part, bit, cell.format) if bit + cell.format.bits <= width else None

    def _cvta(self, cell: Held, number: int) -> Cell | None:
        return self._held("a", 0, cell.bit, cell.format)

    def _selp(self, cell: Held, number: int) -> Cell | None:
        return self._held("a" if self._value("c") else "b", 0, cell.bit, cell.format)

    def _shfl(self, cell: Held, number: int) -> Cell | None:
        source = int(shuffle_sources(self._op, self._value("b"), self._value("c"))[self._lane])
        return self._offered(source)._replace(bit=cell.bit, format=cell.format)

    def _movmatrix(self, cell: Held, number: int) -> Cell | None:
        if cell.bit % 16 + cell.format.bits > 16:
            return None
        position = moved_layout(transposed=True).positions[Slot(self._lane, 0, cell.bit & 16)]
        lane, _, low = moved_layout().slots_of(position)[0]
        return self._held("a", 0, low + cell.bit % 16, cell.format)._replace(thread=self._first_thread + lane)

    def _cvt(self, cell: Held, number: int) -> Cell | None:
        result, a = results_of(self._step)["d"], self._sources["a"]
        if "c" in self._sources or "pack" in self._op.words:
            return None
        if not (result.format.is_float or a.format.is_float or "sat" in self._op.words):
            return self._held("a", 0, cell.bit, cell.format) if cell.bit + cell.format.bits <= a.format.bits else None
        part, inside = divmod(cell.bit, result.format.bits)
        if inside + cell.format.bits > result.format.bits or part >= 2 - ("x2" not in self._op.named.get("dtype", "")):
            return None
        if "b" in self._sources:
            return self._held("ba"[part], 0, 0, a.format)
        return self._held("a", 0, part * a.format.bits, a.format)

    def _prmt(self, cell: Held, number: int) -> Cell | None:
        first, last = cell.bit // 8, (cell.bit + cell.format.bits - 1) // 8
        picks = [self._value("c") >> 4 * byte & 15 for byte in range(first, last + 1)]
        if self._op.mode or picks[-1] > 7 or picks != list(range(picks[0], picks[0] + len(picks))):
            return None
        return self._shifted("ab"[picks[0] // 4], cell, 8 * (picks[0] % 4 - first))

    def _shl(self, cell: Held, number: int) -> Cell | None:
        return self._shifted("a", cell, -self._value("b"))

    def _shr(self, cell: Held, number: int) -> Cell | None:
        return self._shifted("a", cell, self._value("b"))

    def _bfi(self, cell: Held, number: int) -> Cell | None:
        start, stop = self._value("c"), self._value("c") + self._value("e")
        if start <= cell.bit and cell.bit + cell.format.bits <= stop:
            return self._shifted("a", cell, -start)
        return self._shifted("b", cell, 0) if cell.bit >= stop or cell.bit + cell.format.bits <= start else None

    def _or(self, cell: Held, number: int) -> Cell | None:
        """Packing by logic: one side is neutral in these bits."""
        neutral = (1 << cell.format.bits) - 1 if self._op.mnemonic == "and" else 0
        a, b = (self._held(name, 0, cell.bit, cell.format) for name in "ab")
        others = [other for each, other in ((a, b), (b, a)) if bits_of(self._player, each) == neutral]
        return others[0] if len(others) == 1 and cell.format.bits > 1 else None

    _and = _or

    def _factors(self, number: int, bit: int) -> list[Cell]:
        layout = matrix_layout(self._op, "d")
        matrix, row, column = layout.positions[Slot(self._lane, number, bit - bit % layout.bits)]
        a, b, c = (matrix_cells(self._trace, self._entry, role) for role in "abc")
        depths = range(Shape.named(self._op.shape).k)
        addend = [c[Position(matrix, row, column)]] * ("scale_d" not in self._sources or self._value("scale_d"))
        return [
            *addend,
            *(each for k in depths for each in (a[Position(matrix, row, k)], b[Position(matrix, k, column)])),
        ]

    def _all_inputs(self, cell: Held | None, result: Operand | None) -> list[Cell]:
        """Packed operations keep to the element; others take whole registers."""
        inputs: list[Cell] = []
        for name, (items, element, is_address) in self._sources.items():
            is_place = is_address or (self._op.mnemonic == "sured" and name == "b")
            for number, item in enumerate(() if is_place else items):
                parts = range(0, width_of(item) if "x2" in self._op.type_name or len(items) > 1 else 1, element.bits)
                if cell and result and element == result.format and width_of(item) == width_of(cell.register):
                    parts = range(cell.bit - cell.bit % element.bits, cell.bit + cell.format.bits, element.bits)
                inputs += [self._held(name, number, bit, element) for bit in parts]
        if self._step.kind is Kind.COLLECTIVE and "a" in self._sources and self._op.mnemonic != "shfl":
            return [self._offered(int(lane)) for lane in np.flatnonzero(lane_flags(self._members()))]
        if self._op.mnemonic == "movmatrix" and cell:
            halves = (self._movmatrix(cell._replace(bit=bit, format=unsigned(16)), 0) for bit in (0, 16))
            return [each for each in halves if each]
        return inputs

    def _copied(self, cell: Stored, offset: int) -> list[Cell]:
        """What an asynchronous copy read for a place; nothing where it fills with zeros."""
        reads = self._accesses[(self._accesses["is_write"] == 0) & (self._accesses["mask"] >> self._lane & 1 == 1)]
        if 8 * reads["size"].sum() <= offset:
            return []
        return [Stored(self._entry, self._thread, 8 * int(reads["addresses"][0, self._lane]) + offset, cell.format)]

    def _loaded(self, cell: Held, number: int) -> Stored:
        width = min(
            width_of(cell.register), 8 * int(self._accesses["size"][0]) // len(results_of(self._step)["d"].items)
        )
        bit = 8 * int(self._accesses["addresses"][0, self._lane]) + number * width + cell.bit
        return Stored(self._entry, self._thread, bit, self._fitted(cell.format, width))

    def _pieces(self) -> list[int]:
        """The addresses of a matrix's equal pieces, in order."""
        count = max(int(mask).bit_length() for mask in self._accesses["mask"])
        return list(self._accesses["addresses"][:, :count].ravel().tolist())

    def _offered(self, lane: int) -> Held:
        """Lanes put the operand of a collective in one register, and may come from different statements."""
        operand, time = self._sources["a"], self._trace.completion(self._entry, self._thread) + 1
        return Held(time, self._first_thread + lane, operand.items[0], 0, operand.format)

    def _members(self) -> int:
        record = self._trace.entries[self._trace.completion(self._entry, self._thread)]
        return int(record["met"] or record["active"]) & self._value("membermask")

    def _shifted(self, name: str, cell: Held, by: int) -> Cell | None:
        fits = 0 <= cell.bit + by <= self._sources[name].format.bits - cell.format.bits
        return self._held(name, 0, cell.bit + by, cell.format) if fits else None

    def _held(self, name: str, number: int, bit: int, element: Format) -> Held:
        item = self._sources[name].items[number]
        return Held(self._entry, self._thread, item, bit, self._fitted(element, width_of(item) - bit))

    def _value(self, name: str) -> int:
        return bits_of(self._player, self._held(name, 0, 0, PRED if self._sources[name].format is PRED else U32))

    @staticmethod
    def _fitted(element: Format, room: int) -> Format:
        return element if element.bits <= room else unsigned(room)

    def _copy(self, source: Cell) -> Cause:
        return self._cause([source], is_copy=True)

    def _cause(self, inputs: list[Cell], is_copy: bool = False) -> Cause:
        return Cause(self._entry, self._thread, inputs, is_copy)
