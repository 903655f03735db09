"""The values behind an element, as sums of products, whichever instructions and threads a program spent on them.

What a step computes is inferred from the numbers that it took and gave, so nothing here depends on a language.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from rrlab.debugger.cells import Cell, Held, Stored, bits_of, value_of
from rrlab.debugger.debugger import Debugger
from rrlab.debugger.dependencies import Cause, cause_of
from rrlab.debugger.explanation import link_of
from rrlab.debugger.names import SourceLine
from rrlab.debugger.trace import lane_flags
from rrlab.machine.program import Form, Step
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import LANES, Kind
from rrlab.numerics.formats import F16, F64, Format, decode

Line: TypeAlias = SourceLine | int  # of the source, or else of the listing

MOST_TERMS = 1500
_NEIGHBOURS = 40
_SAMPLED_ENTRIES, _SAMPLED_LANES = 3, 5
_MOST_SEARCHED = 256  # executions of one step
_UNDERFLOW = {16: 2.0**-24, 32: 2.0**-126}  # what a float of so many bits may lose near zero


class Calculation(Enum):
    """In the order in which they are preferred, where the numbers allow several."""

    SUM = auto()
    DIFFERENCE = auto()
    NEGATION = auto()
    PRODUCT = auto()
    MULTIPLY_ADD = auto()
    EXTREME = auto()  # one of its inputs, as a minimum, a maximum or a clamp gives
    MATRIX = auto()
    OTHER = auto()


_ADDING = (Calculation.SUM, Calculation.DIFFERENCE, Calculation.NEGATION, Calculation.MULTIPLY_ADD, Calculation.MATRIX)


class Moment(NamedTuple):
    """One thread at one entry of a trace."""

    entry: int
    thread: int


class Summand(NamedTuple):
    sign: int
    factors: tuple[BlockValue, ...]
    adder: BlockValue  # the value that takes it in
    multiplier: BlockValue  # the value that has its last factor as an input

    @property
    def number(self) -> float:
        return self.sign * math.prod(float(each.number) for each in self.factors)


class Sum(NamedTuple):
    terms: list[Summand]
    steps: list[BlockValue]  # the sums, products and roundings between the terms and the whole


class BlockValues:
    """The values of one block."""

    def __init__(self, debugger: Debugger) -> None:
        self.debugger, self.player, self.trace = debugger, debugger.cursor.player, debugger.cursor.trace
        self._values: dict[Cell, BlockValue] = {}
        self._causes: dict[Cell, Cause | None] = {}
        self._lanes: dict[tuple[Register | Constant, int, int], bytes] = {}
        self._made: dict[object, set[float | int]] = {}
        self._arithmetic: dict[Form | None, list[Calculation]] = {}

    def at(self, cell: Cell) -> BlockValue:
        if cell not in self._values:
            self._values[cell] = BlockValue(self, cell)
        return self._values[cell]

    def cause(self, cell: Cell) -> Cause | None:
        if cell not in self._causes:
            self._causes[cell] = cause_of(self.player, cell)
        return self._causes[cell]

    def number(self, cell: Cell) -> float | int:
        """Wide integers count as signed, since languages differ in which of them they call so."""
        if isinstance(cell, Stored):
            bits = bits_of(self.player, cell)
        else:
            warp, lane = divmod(cell.thread, LANES)
            held, size = self._held(cell.register, warp, cell.time), cell.register.size
            bits = int.from_bytes(held[lane * size :][:size], "little") >> cell.bit & (1 << cell.format.bits) - 1
        number = value_of(bits, cell.format)
        is_wide = not cell.format.is_float and cell.format.bits >= 32
        return number - (1 << cell.format.bits) if is_wide and number >= 1 << cell.format.bits - 1 else number

    def row(self, entry: int) -> int:
        return int(self.trace.entries["row"][entry])

    def first_thread(self, entry: int, lanes: int) -> Moment:
        return Moment(entry, LANES * self.trace.warp_of(entry) + (lanes & -lanes).bit_length() - 1)

    def made_by(self, value: BlockValue) -> set[float | int]:
        """Whatever the step that made a value and its copies make in this block around that time, in any thread."""
        origin, trace = value.origin, self.trace
        if not (value.made and isinstance(origin, Held) and 8 <= origin.format.bits <= origin.register.width <= 64):
            return set()
        step = trace.step_of(value.made.entry)
        entries = np.sort(np.concatenate([trace.entries_of_row(row) for row in self._copies[self._source_of(step)]]))
        first = int(np.searchsorted(entries, value.made.entry)) // _MOST_SEARCHED * _MOST_SEARCHED
        result = step.results.index(origin.register)
        if (key := (int(entries[first]), result, origin.bit, origin.format)) not in self._made:
            found = []
            for entry in entries[first : first + _MOST_SEARCHED].tolist():
                lanes = self.player.register(trace.step_of(entry).results[result], entry + 1)[trace.warp_of(entry)]
                found.append(lanes[lane_flags(trace.entries["active"][entry])] >> origin.bit)
            bits = np.concatenate(found).astype(f"u{origin.format.size}")
            self._made[key] = set(decode(bits, origin.format).astype(np.float64).tolist())
        return self._made[key]

    def _source_of(self, step: Step) -> Hashable:
        """What the copies in an unrolled loop have in common."""
        return step.form, tuple(self.trace.program.listing.source_lines(step.origin)) or step

    @cached_property
    def _copies(self) -> dict[Hashable, list[int]]:
        rows = defaultdict(list)
        for row, step in enumerate(self.trace.program.steps):
            rows[self._source_of(step)].append(row)
        return rows

    def possible_arithmetic(self, value: BlockValue) -> list[Calculation]:
        """What fits some executions of a value's step. A maximum with 0 may look like a sum in any one of them."""
        assert value.made
        form = self.trace.step_of(value.made.entry).form
        if form not in self._arithmetic:
            possible, entries = list(Calculation), self.trace.entries_of_row(self.row(value.made.entry))
            for entry in entries[:: -(-len(entries) // _SAMPLED_ENTRIES)].tolist():
                for cell in self._like(value, entry, _SAMPLED_LANES):
                    if (cause := self.cause(cell)) and not cause.is_copy:
                        inputs = [self.number(each) for each in cause.inputs]
                        possible = [each for each in possible if _fits(each, self.number(cell), inputs, cell.format)]
            self._arithmetic[form] = possible
        return self._arithmetic[form]

    def _like(self, value: BlockValue, entry: int, most: int) -> Iterator[Held]:
        """Where another execution of a value's step leaves its own results."""
        lanes = np.flatnonzero(lane_flags(self.trace.entries["active"][entry])).tolist()
        if isinstance(origin := value.origin, Held):
            for lane in lanes[:: -(-len(lanes) // most) or 1]:
                thread = LANES * self.trace.warp_of(entry) + lane
                yield origin._replace(time=self.trace.completion(entry, thread) + 1, thread=thread)

    def _held(self, register: Register | Constant, warp: int, time: int) -> bytes:
        if (key := (register, warp, time)) not in self._lanes:
            now = self.player.time
            if isinstance(register, Register) and self._is_unchanged(register, warp, *sorted((time, now))):
                time = now  # going back in time costs a copy of the whole block
            self._lanes[key] = self.player.register_bytes(register, time, warp).tobytes()
        return self._lanes[key]

    def _is_unchanged(self, register: Register, warp: int, start: int, stop: int) -> bool:
        if register in self._collected:
            return False
        writes = self.trace.writes_to(register, warp)
        return bool(writes.searchsorted(start) == writes.searchsorted(stop))

    @cached_property
    def _collected(self) -> set[Register]:
        """The results of collectives, which may be written at another row's entry."""
        return {each for step in self.trace.program.steps if step.kind is Kind.COLLECTIVE for each in step.results}


class BlockValue:
    """A number in a cell. It was made by a step, or found in memory or in the code, and then only handed on."""

    def __init__(self, block: BlockValues, cell: Cell) -> None:
        self.block, self.cell, self.format = block, cell, cell.format

    @cached_property
    def number(self) -> float | int:
        return self.block.number(self.cell)

    @property
    def moves(self) -> list[Moment]:
        """The loads, stores, shuffles, selections and exact conversions that brought it here, the last first."""
        return self._past[0]

    @property
    def origin(self) -> Cell:
        return self._past[1]

    @property
    def made(self) -> Moment | None:
        return Moment(cause.entry, cause.thread) if (cause := self._past[2]) else None

    @property
    def is_constant(self) -> bool:
        return isinstance(self.origin, Held) and isinstance(self.origin.register, Constant)

    @property
    def is_loaded(self) -> bool:
        return self.made is None and isinstance(self.origin, Stored)

    @property
    def is_telling(self) -> bool:
        """Whether it is unlikely to turn up elsewhere by chance."""
        return not self.is_constant and (self.number % 1 != 0 or abs(self.number) > 16)

    @cached_property
    def inputs(self) -> list[BlockValue]:
        """Those of a division that ends by checking an estimate are the dividend and the divisor."""
        found = [self.block.at(each) for each in cause.inputs] if (cause := self._past[2]) else []
        if len(found) == 3 and self.origin.format.is_float:
            estimate, divisor, dividend = (each.number for each in found)
            is_quotient = dividend and distance(estimate * divisor, dividend) <= 2 * precision(self.origin.format)
            if is_quotient and estimate == self.number != divisor and estimate != dividend:
                return found[:0:-1]
        return found

    @cached_property
    def is_rounding(self) -> bool:
        """Whether it is a float of another format, rounded."""
        cause = self._past[2]
        source, own = cause.inputs[0].format if cause and cause.is_copy else None, self.origin.format
        return bool(source and source != own and source.is_float and own.is_float)

    @property
    def unrounded(self) -> BlockValue:
        value = self
        while value.is_rounding:
            value = value.inputs[0]
        return value

    @cached_property
    def arithmetic(self) -> Calculation:
        if self.made is None or not self.inputs:
            return Calculation.OTHER
        if self.block.trace.step_of(self.made.entry).effects.product:
            return Calculation.MATRIX
        numbers = [each.number for each in self.inputs]
        possible = self.block.possible_arithmetic(self)
        return next(each for each in possible if _fits(each, self._as_made, numbers, self.origin.format))

    @property
    def _as_made(self) -> float | int:
        """An exact conversion on its way here may have turned an integer into a float."""
        return self.number if self.origin.format.is_float or not math.isfinite(self.number) else int(self.number)

    @cached_property
    def as_sum(self) -> Sum:
        """A value that is neither a sum nor a product is its own one term, with one factor."""
        found, pending = Sum([], []), [(1, self, self)]
        while pending:
            sign, value, adder = pending.pop()
            value = _through_roundings(value, found.steps)
            kind = value.arithmetic if len(found.terms) + len(pending) < MOST_TERMS else Calculation.OTHER
            if value.origin.format.is_float != self.origin.format.is_float:  # it was converted, exactly only by chance
                found.terms.append(Summand(sign, (value,), adder, adder))
                continue
            if kind not in _ADDING:
                factors, multiplier = _factors([value], adder, found.steps)
                found.terms.append(Summand(sign, factors, adder, multiplier))
                continue
            found.steps.append(value)
            addends, products = _parts(kind, value.inputs)
            found.terms.extend(
                Summand(sign, _factors(each, value, found.steps)[0], value, value) for each in products[::-1]
            )
            pending += [(sign * own, each, value) for own, each in addends]
        return Sum([each for each in found.terms[::-1] if not _is_nothing(each)], found.steps)

    @property
    def is_compound(self) -> bool:
        return self.arithmetic in (*_ADDING, Calculation.PRODUCT)

    @property
    def operands(self) -> list[BlockValue]:
        """Its inputs. Of minima and maxima of each other, all that take part."""
        return self.contest[0] if self.arithmetic is Calculation.EXTREME else self.inputs

    @cached_property
    def contest(self) -> tuple[list[BlockValue], list[BlockValue]]:
        """What it was chosen among, and the minima and maxima that chose."""
        rivals: list[BlockValue] = []
        rounds, pending = {}, [self]
        while pending:
            value = pending.pop()
            if value.arithmetic is not Calculation.EXTREME or len(rivals) + len(pending) >= MOST_TERMS:
                rivals.append(value)
            elif (value.made, value.origin.bit) not in rounds:  # lanes that exchange their values meet them again
                rounds[value.made, value.origin.bit] = value
                pending += value.inputs[::-1]
        return rivals, list(rounds.values())

    @cached_property
    def neighbours(self) -> dict[BlockValue, BlockValue]:
        """The nearest values behind it, each with one that it goes into."""
        found: dict[BlockValue, BlockValue] = {}
        pending = deque([self])
        while pending and len(found) < _NEIGHBOURS:
            value = pending.popleft()
            fresh = [each for each in value.inputs if each not in found]
            found.update(dict.fromkeys(fresh, value))
            if len(fresh) <= 8:  # following the factors of a matrix product would take long
                pending += fresh
        return found

    @property
    def place(self) -> str | None:
        """Where it was loaded from, in words that are the same for both programs. None if it was not loaded."""
        return link_of(self.block.player, self.origin, None).where if self.is_loaded else None

    def __str__(self) -> str:
        """Where it was loaded from, if it was, and the number."""
        number, player = number_text(self.number, self.format), self.block.player
        if not (self.is_loaded and isinstance(cell := self.origin, Stored)):
            return number
        memory = player.place(cell.address)
        # The other program has the same allocations, so only what lies outside those goes by its name in the source.
        variable = player.variable_at(cell.address) if memory.allocation is None else None
        remark = ", which was never written" if memory.space in ("shared", "local") else ""
        return f"{variable or self.place} = {number}{remark}"

    @cached_property
    def _past(self) -> tuple[list[Moment], Cell, Cause | None]:
        block, moves, cell = self.block, [], self.cell
        while (cause := block.cause(cell)) and len(cause.inputs) in (1, 2):
            source = cause.inputs[0]
            if len(cause.inputs) == 2:  # compilers quieten a NaN by taking its maximum with itself
                if source != cause.inputs[1] or self.number in (0, 1) or not same(block.number(source), self.number):
                    break
                cell = source
                continue
            effects, is_alike = block.trace.step_of(cause.entry).effects, source.format == cell.format
            is_moved = cause.is_copy and is_alike and (effects.only_moves or effects.reads or effects.writes)
            if is_alike and not cause.is_copy:
                break  # such as an absolute value, which leaves some numbers as they are
            if not is_moved and not same(block.number(source), self.number):
                break
            moves.append(Moment(cause.entry, cause.thread))
            cell = source
        return moves, cell, cause


def same(a: float, b: float) -> bool:
    return a == b or (a != a and b != b)


def distance(a: float, b: float) -> float:
    """Relative, and 1 at most."""
    if same(a, b):
        return 0.0
    return min(abs(a - b) / max(abs(a), abs(b)), 1.0) if math.isfinite(a - b) else 1.0


def precision(element: Format) -> float:
    """The relative distance between neighbouring values, at most."""
    return 2.0**-element.fraction_bits if element.is_float else 0.0


def number_text(number: float | int, element: Format) -> str:
    """In as few digits as tell it from its neighbours."""
    if not element.is_float:
        return str(number)
    return str({F16: np.float16, F64: np.float64}.get(element, np.float32)(number))


def _parts(
    kind: Calculation, inputs: list[BlockValue]
) -> tuple[list[tuple[int, BlockValue]], list[Sequence[BlockValue]]]:
    """The addends with their signs, and the factors of the products."""
    match kind:
        case Calculation.DIFFERENCE:
            return [(1, inputs[0]), (-1, inputs[1])], []
        case Calculation.NEGATION:
            return [(-1, inputs[0])], []
        case Calculation.MULTIPLY_ADD:
            return [(1, inputs[2])], [inputs[:2]]
        case Calculation.MATRIX:
            first = len(inputs) % 2
            return [(1, each) for each in inputs[:first]], list(
                zip(inputs[first::2], inputs[first + 1 :: 2], strict=True)
            )
    return [(1, each) for each in inputs], []


def _through_roundings(value: BlockValue, steps: list[BlockValue]) -> BlockValue:
    while value.is_rounding:
        steps.append(value)
        value = value.inputs[0]
    return value


def _factors(
    values: Sequence[BlockValue], user: BlockValue, steps: list[BlockValue]
) -> tuple[tuple[BlockValue, ...], BlockValue]:
    """With the outermost product among them, or else the user. A matrix's factors stay as they are, for speed."""
    if user.arithmetic is Calculation.MATRIX and len(values) > 1:
        return tuple(values), user
    found: list[BlockValue] = []
    products, pending = [], list(values[::-1])
    while pending:
        value = pending.pop()
        if value.arithmetic is Calculation.PRODUCT and len(found) + len(pending) < 16:
            products.append(value)
            pending += value.inputs[::-1]
        else:
            found.append(value)
    steps += products
    return tuple(found), products[0] if products else user


def _is_nothing(term: Summand) -> bool:
    """The 0 that a sum starts from."""
    return len(term.factors) == 1 and term.factors[0].number == 0 and term.factors[0].is_constant


def _fits(kind: Calculation, result: float, inputs: Sequence[float], element: Format) -> bool:
    match kind, inputs:
        case Calculation.OTHER, _:
            return True
        case Calculation.EXTREME, [_, _, *_]:
            return any(same(result, each) for each in inputs)
        case Calculation.SUM, [_, _, *_]:
            terms = inputs
        case Calculation.DIFFERENCE, [a, b]:
            terms = [a, -b]
        case Calculation.NEGATION, [a]:
            terms = [-a]
        case Calculation.PRODUCT, [a, b]:
            terms = [a * b]
        case Calculation.MULTIPLY_ADD, [a, b, c]:
            terms = [a * b, c]
        case _:
            return False
    total = sum(terms)
    if not element.is_float:
        return isinstance(total, int) and isinstance(result, int) and (total - result) % (1 << element.bits) == 0
    if not math.isfinite(total - result):
        return same(total, result)
    rounding = len(terms) * precision(element) * sum(map(abs, terms))
    return abs(total - result) <= rounding + _UNDERFLOW.get(element.bits, 0)
