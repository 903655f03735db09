"""One step back from a cell: the entry that wrote it, and the cells from which that entry made it."""

from typing import NamedTuple

import numpy as np

from rrlab.debugger.cells import Cell, Held, Stored, TracedExecution, bits_of, element_cell
from rrlab.debugger.player import Player
from rrlab.machine.effects import MEMORY, Bits, Lanewise, Product, Relation, Wire
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES, Kind
from rrlab.model.memory import pointer_to
from rrlab.numerics.formats import Format, unsigned
from rrlab.numerics.layouts import Position


class Cause(NamedTuple):
    entry: int
    thread: int
    inputs: list[Cell]
    is_copy: bool  # its one input is the same element, moved or converted


def cause_of(player: Player, cell: Cell) -> Cause | None:
    """None for what the block did not write: constants, special and undefined registers, and memory as it began."""
    trace = player.trace
    if isinstance(cell, Held):
        if not isinstance(cell.register, Register):
            return None
        if (entry := trace.last_write(cell.register, cell.thread, cell.time)) is None:
            return None
        run = TracedExecution(player, entry, cell.thread % LANES)
        name, (items, _) = next(each for each in run.results.items() if cell.register in each[1].items)
        return _Target(run, cell.thread, name, items.index(cell.register), cell.bit, cell.format).cause()

    stores = trace.stores_to(cell.address, cell.thread, cell.size)
    last = next((each for each in reversed(stores) if trace.accesses["entry"][each[0]] < cell.time), None)
    if last is None:
        return None
    (number, lane), thread = last, trace.thread_of(*last)
    access = trace.accesses[number]
    entry, start = int(access["entry"]), int(access["addresses"][lane])
    if start <= cell.address <= start + int(access["size"]) - cell.size:
        run, low = TracedExecution(player, entry, lane), cell.bit - 8 * start
        return _Target(run, thread, MEMORY, trace.number_in_entry(number), low, cell.format).cause()
    # Its halves have pasts of their own. The one that this store wrote comes first.
    half = unsigned(cell.format.bits // 2)
    lower, upper = (cell._replace(bit=cell.bit + bit, format=half) for bit in (0, half.bits))
    return Cause(entry, thread, [lower, upper] if start < upper.address else [upper, lower], is_copy=False)


def original_of(player: Player, cell: Cell) -> tuple[Cell, Cause | None]:
    """Back through moves and conversions, to where the value was computed or found."""
    while (cause := cause_of(player, cell)) and cause.is_copy:
        cell = cause.inputs[0]
    return cell, cause


def loaded_from(player: Player, cell: Cell) -> tuple[int, int]:
    """The allocation and offset of which a cell is a copy, or (-1, -1)."""
    original, cause = original_of(player, cell)
    if isinstance(original, Stored) and cause is None:
        return pointer_to(original.address, player.setup.launch.allocations.values()) or (-1, -1)
    return -1, -1


class _Strand(NamedTuple):
    """What one wire brings to a target in one lane: `width` bits of its source from `low` on."""

    wire: Wire
    lane: int
    low: int
    width: int
    covers: int  # how many of the target's bits
    shift: int  # from a bit of the target to the bit of the source in the same place


class _Target(NamedTuple):
    """Some bits that one thread got from an execution: of one item of a result, or of one of its accesses."""

    run: TracedExecution
    thread: int
    operand: str
    item: int
    low: int
    format: Format

    def cause(self) -> Cause:
        run = self.run
        if run.product and (factors := self._factors(run.product)):
            return Cause(run.entry, self.thread, factors, is_copy=False)
        # Of a register that is wider than its type, the type's bits stand for all.
        room = self.format.bits if self.operand == MEMORY else run.operands[self.operand].type.bits - self.low
        target = self._replace(format=unsigned(room)) if 0 < room < self.format.bits else self
        strands = target.strands()
        if source := target.copied([each for each in strands if each.wire.relation is not Relation.CHOOSE]):
            return Cause(run.entry, self.thread, [source], is_copy=True)
        # A register that is two operands counts twice, and an element that two wires start in counts once.
        inputs = {(each.wire.source.operand, cell): cell for each in strands for cell in target.elements(each)}
        return Cause(run.entry, self.thread, list(inputs.values()), is_copy=False)

    def strands(self) -> list[_Strand]:
        lane, strands = self.thread % LANES, []

        def own(numbers: Lanewise) -> int:
            return int(numbers[lane] if isinstance(numbers, np.ndarray) else numbers)

        for wire in self.run.wires:
            target, source = wire.target, wire.source
            if (target.operand, target.item) != (self.operand, self.item) or not wire.lanes[lane]:
                continue
            low = max(self.low, own(target.low))
            covers = min(self.low + self.format.bits, own(target.low + target.width)) - low
            other, shift = lane if source.lane is None else own(source.lane), own(source.low - target.low)
            if covers <= 0 or (source.operand == MEMORY and not self.run.accesses[source.item].lanes[other]):
                continue
            if wire.relation in (Relation.COPY, Relation.BITWISE):
                strands.append(_Strand(wire, other, low + shift, covers, covers, shift))
            else:
                strands.append(_Strand(wire, other, own(source.low), own(source.width), covers, shift))
        return strands

    def copied(self, strands: list[_Strand]) -> Cell | None:
        """The one cell that it is, moved or converted."""
        relations, bits = {each.wire.relation for each in strands}, self.format.bits
        if relations == {Relation.BITWISE} and bits > 1:  # packing by logic: all sides but one are neutral
            strands = [each for each in strands if not self._is_neutral(each)] if len(strands) > 1 else []
        elif relations == {Relation.CONVERT} and [each.covers for each in strands] == [bits]:
            return self.elements(strands[0])[0]
        elif relations != {Relation.COPY}:
            return None
        places = {(*each.wire.source[:2], each.lane, each.shift) for each in strands}
        if len(places) != 1 or sum(each.covers for each in strands) != bits:
            return None
        return self._cell(strands[0].wire.source, strands[0].lane, self.low + strands[0].shift, self.format)

    def elements(self, strand: _Strand) -> list[Cell]:
        """The whole elements in which a strand starts."""
        source = strand.wire.source
        if source.operand == MEMORY:  # which has no type, but is most likely that of its target
            if strand.width < self.format.bits or source.width != strand.wire.target.width:
                return [self._cell(source, strand.lane, strand.low, unsigned(min(strand.width, 64)))]
            return [self._cell(source, strand.lane, self.low + strand.shift, self.format)]
        element = source.format or self.run.sources[source.operand].format
        lows = range(strand.low - strand.low % element.bits, strand.low + strand.width, element.bits)
        return [self._cell(source, strand.lane, low, element) for low in lows]

    def _is_neutral(self, strand: _Strand) -> bool:
        neutral = {0: (1 << self.format.bits) - 1, 1: 0, None: None}[strand.wire.absorbing]
        return bits_of(self.run.player, self._cell(strand.wire.source, strand.lane, strand.low, self.format)) == neutral

    def _cell(self, source: Bits, lane: int, low: int, element: Format) -> Cell:
        run, thread = self.run, LANES * self.run.warp ^ lane  # lanes from 32 on are the other half's
        if source.operand == MEMORY:
            return Stored(run.entry, thread, 8 * int(run.accesses[source.item].addresses[lane]) + low, element)
        # Lanes may come to a collective from different steps, and offer their operand until it has run.
        is_offered = run.step.kind is Kind.COLLECTIVE and source.lane is not None
        item = run.sources[source.operand].items[source.item]
        return Held(run.completion + 1 if is_offered else run.entry, thread, item, low, element)

    def _factors(self, product: Product) -> list[Cell]:
        """The addend, and then the factors in pairs. There are none for bits that are no element of D."""
        d = product.d
        is_here = (
            (d.item == self.item) & (d.lane == self.thread % LANES) & (d.low == self.low - self.low % d.format.bits)
        )
        if not is_here.any():
            return []
        number, row, column = np.argwhere(is_here)[0].tolist()
        places = [(product.c, row, column)] if product.adds else []
        for k, picked in enumerate(product.b_rows(number, row).tolist()):
            places += [(product.a, row, k), (product.b, picked, column)]
        return [element_cell(self.run, matrix, Position(number, *place)) for matrix, *place in places]
