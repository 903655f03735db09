"""What an edit can put in an operand's place: the port's variables, the arguments, and both programs' constants."""

import functools
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rrlab.debugger.blame.trails import argument_loads
from rrlab.debugger.blame.values import Line, number_text
from rrlab.debugger.cells import value_of
from rrlab.debugger.names import SourceLine, results_of
from rrlab.debugger.player import Player
from rrlab.debugger.slices import Slices
from rrlab.machine.effects import Operand, Passing
from rrlab.machine.program import Program, Step
from rrlab.machine.registers import TYPES, Constant, Register
from rrlab.numerics.formats import Format, dtype_of, signed, unsigned

Number: TypeAlias = float | int

_NEAREST_VARIABLES = 20
_MOST_CONSTANTS = 16
_MOST_ARGUMENTS = 8  # of each kind
_MOST_COPIES = 64
_MOST_OF_A_ROLE = 3  # among the nearest variables, which an unrolled loop would fill otherwise
_POINTER = 8  # bytes


class Input(NamedTuple):
    """One of a step's sources."""

    position: int
    item: Register | Constant
    operand: Operand
    format: Format

    @property
    def is_plain(self) -> bool:
        """One number that fills its register."""
        return self.format.bits == self.item.width and self.item.width in (8, 16, 32, 64)


class Word(NamedTuple):
    """A variable or an argument. Each copy of inlined or unrolled code may find it in a register of its own."""

    name: str
    items: Sequence[Register | Constant]
    is_unused: bool = False  # the port sets it, and never reads it


class _Definition(NamedTuple):
    row: int
    register: Register
    is_float: bool
    role: Hashable  # what its copies have in common


class Vocabulary:
    """`lines` has the line of each row.

    `kept` has registers that the port lacks, each with the step and the result that it is a copy of. They hold values
    whose own registers a compiler has used again.
    """

    def __init__(self, player: Player, slices: Slices, lines: Sequence[Line], original: Program) -> None:
        self._program, self._steps, self._launch = player.program, player.program.steps, player.setup.launch
        self._lines, self._argument_loads = lines, argument_loads(player)
        self._trace = player.trace
        self.inputs = _typed_inputs(self._program)
        self.makers: dict[tuple[int, int], int] = {}  # by a row and a position: the nearest row that writes that
        self.readers: dict[tuple[int, Register], list[tuple[int, Input]]] = defaultdict(list)  # by row and result
        for row in range(len(self._steps)):
            self._link(row, slices)
        self.own_numbers, self.their_numbers = _numbers_in(self.inputs), _numbers_in(_typed_inputs(original))
        reused = self._definitions if self._program.lane_mask else ()
        self._keepers = {each: Register("kept", "b32") for each in reused if each.register.width == 32}
        self.kept = {copy: (self._steps[each.row], each.register) for each, copy in self._keepers.items()}
        self._words: dict[Hashable, list[Word]] = {}

    def _link(self, row: int, slices: Slices) -> None:
        """Note where a row's inputs come from. Bits that it only moves or stores have the format they were made in."""
        step = self._steps[row]
        for number, source in enumerate(self.inputs[step]):
            if not (isinstance(register := source.item, Register) and (writers := slices.writers(row, register))):
                continue
            earlier = bisect_left(writers, row)
            self.makers[row, source.position] = maker = writers[earlier - 1]
            element = self._format_of(maker, register)
            hands_on = step.effects.only_moves or step.effects.writes
            if hands_on and element.is_float and _is_moved(source, step, element):
                self.inputs[step][number] = source = source._replace(format=element)
            for writer in writers[max(earlier - 1, 0) :]:  # the later ones come round a loop
                self.readers[writer, register].append((row, source))

    def _format_of(self, row: int, register: Register) -> Format:
        """Of what a row writes."""
        step = self._steps[row]
        if step.effects.only_moves and (moved := [each for each in self.inputs[step] if each.format.is_float]):
            return moved[0].format
        formats = (each.format for each in results_of(step).values() if register in each.items)
        return next(formats, TYPES[register.type].element)

    def is_variable(self, row: int, source: Input) -> bool:
        """Whether an input comes from another line, or is built in."""
        if (maker := self.makers.get((row, source.position))) is None:
            return isinstance(source.item, Register)
        return self._lines[maker] != self._lines[row]

    def is_only_use(self, row: int, source: Input) -> bool:
        """Whether a variable is read by this line alone."""
        maker = self.makers.get((row, source.position))
        if maker is None or not self.is_variable(row, source) or not isinstance(source.item, Register):
            return False
        return [self._lines[each] for each, _ in self.readers[maker, source.item]] == [self._lines[row]]

    def variables(self, site: Sequence[int], element: Format) -> list[Word]:
        """Those that were set last before some copies of a step, the nearest first, and then the built-in ones."""
        if (key := (*site[:2], len(site), element.bits, element.is_float)) not in self._words:
            found = self._words_before(site, element) if len(site) <= _MOST_COPIES else ()
            self._words[key] = list({tuple(each.items): each for each in found}.values())
        return self._words[key]

    def arguments(self, site: Sequence[int], element: Format) -> list[Word]:
        """The launch's scalars. A port that has forgotten one has no register for it."""
        numbers = self._arguments[element.is_float] if element.bits == 32 else {}
        return [
            Word(f"the argument at offset {offset} ({number:.6g})", [constant_of(number, element)] * len(site))
            for number, offset in numbers.items()
        ]

    def input_name(self, row: int, source: Input) -> str:
        if isinstance(source.item, Constant):
            return constant_name(source.item, source.format)
        maker = self.makers.get((row, source.position))
        return self._name(source.item, maker, row) or "its operand"

    def result_name(self, row: int) -> str:
        return self._name(self._steps[row].results[0], row, row) or "its result"

    def _name(self, register: Register, maker: int | None, user: int) -> str | None:
        """A temporary that only holds a variable goes by its name. Who has lines of source knows no registers."""
        held, is_copy = [register], maker is not None and self._steps[maker].effects.only_moves
        if maker is not None and is_copy:
            held += [each for each in self._steps[maker].sources[:1] if isinstance(each, Register)]
        if variable := next(filter(None, map(self._program.listing.variable_in, held)), None):
            return variable
        if maker is None or not isinstance(self._lines[user], SourceLine):
            return register.name if register.is_visible else None
        if maker in self._argument_loads:
            return "an argument"
        if not isinstance(line := self._lines[maker], SourceLine):
            return "a built-in value"
        return None if line == self._lines[user] else f"line {line.line}'s value"

    def _words_before(self, site: Sequence[int], element: Format) -> Iterator[Word]:
        seen, roles = set[object](), Counter[Hashable]()
        for each in reversed(self._definitions[: bisect_left(self._definitions, site[0], key=_row)]):
            identity = self._keepers.get(each, each.register)
            fits = (each.register.width, each.is_float) == (element.bits, element.is_float)
            if fits and identity not in seen and roles[each.role] < _MOST_OF_A_ROLE:
                seen.add(identity)
                roles[each.role] += 1
                name = self._name(each.register, each.row, site[0]) or "an earlier value of the line"
                copies, is_unused = self._copies[each.role], self._is_unused(each)
                own = [self._holder(copies[bisect_left(copies, row, key=_row) - 1], row) for row in site]
                yield Word(name, own, is_unused)
                yield Word(name, [self._holder(each, row) for row in site], is_unused)
                if len(seen) == _NEAREST_VARIABLES:
                    break
        for register in () if element.is_float else (*self._program.presets, *self._program.block_indices):
            if register.width == element.bits:
                yield Word(self._name(register, None, site[0]) or "a built-in value", [register] * len(site))

    def _is_unused(self, definition: _Definition) -> bool:
        """The components of a built-in vector that come along with another do not count."""
        sources = self._steps[definition.row].sources
        is_built_in = all(isinstance(each, Constant) or each in self._program.predefined for each in sources)
        return definition.register not in self._read and not is_built_in

    def _holder(self, definition: _Definition, row: int) -> Register:
        """Where a row finds a value."""
        writers = self._trace.rows_writing(definition.register)
        is_intact = writers[bisect_left(writers, row) - 1] == definition.row
        return definition.register if is_intact else self._keepers.get(definition, definition.register)

    @functools.cached_property
    def _definitions(self) -> list[_Definition]:
        """The results that another line reads, or that no later step reads."""
        found, ordinals = [], Counter[Hashable]()
        for row, step in enumerate(self._steps):
            if self._lines[row] != self._lines[row - 1]:
                ordinals.clear()
            for register in step.results:
                uses = self.readers.get((row, register), [])
                others = [each for user, each in uses if self._lines[user] != self._lines[row]]
                if others or (register.is_visible and not uses and not self._program.lane_mask):
                    element = others[0].format if others else TYPES[register.type].element
                    ordinals[step.form] += 1
                    found.append(
                        _Definition(row, register, element.is_float, (self._lines[row], step.form, ordinals[step.form]))
                    )
        return found

    @functools.cached_property
    def _copies(self) -> dict[Hashable, list[_Definition]]:
        copies = defaultdict(list)
        for each in self._definitions:
            copies[each.role].append(each)
        return copies

    @functools.cached_property
    def _read(self) -> set[object]:
        return {item for step in self._steps for item in (*step.sources, step.predicate)}

    @functools.cached_property
    def _arguments(self) -> dict[bool, dict[Number, int]]:
        """The offset of each number, for integers and for floats. A word's size tells which it is."""
        launch = self._launch
        taken = {start + each for start in (*launch.pointers, *launch.images) for each in range(_POINTER)}
        found: dict[bool, dict[Number, int]] = {False: {}, True: {}}
        for offset in range(0, len(launch.args) - 3, 4):
            whole, real = (np.frombuffer(launch.args, kind, 1, offset).item() for kind in ("<i4", "<f4"))
            is_float = abs(whole) >= 1 << 23
            if whole and offset not in taken and len(found[is_float]) < _MOST_ARGUMENTS:
                found[is_float].setdefault(real if is_float else whole, offset)
        return found


def nearest(numbers: Iterable[Number], own: Number) -> list[Number]:
    """Of the same kind, floats or integers."""
    alike = (each for each in numbers if isinstance(each, float) == isinstance(own, float) and each != own)
    return sorted(alike, key=lambda each: abs(each - own))[:_MOST_CONSTANTS]


def number_of(constant: Constant, element: Format) -> Number:
    return value_of(constant.bits & (1 << element.bits) - 1, element if element.is_float else signed(element.bits))


@functools.lru_cache(maxsize=4096)
def constant_of(number: Number, element: Format) -> Constant:
    if not element.is_float:
        return Constant(int(number) % (1 << element.bits), element.bits)
    with np.errstate(over="ignore", invalid="ignore"):
        return Constant(int(np.array(float(number)).astype(dtype_of(element)).view(f"u{element.size}")), element.bits)


def _row(definition: _Definition) -> int:
    return definition.row


def constant_name(constant: Constant, element: Format) -> str:
    element = element if element.bits == constant.width else unsigned(max(constant.width, 8))
    return number_text(number_of(constant, element), element)


def _typed_inputs(program: Program) -> dict[Step, list[Input]]:
    """A move takes bits, so it gets the format of what is later done with them."""
    found: dict[Step, list[Input]] = {}
    floats: dict[object, Format] = {}
    for step in reversed(program.steps):
        inputs = _inputs(step)
        if step.effects.only_moves and step.results:
            element = floats.get(step.results[0]) or TYPES[step.results[0].type].element
            if element.is_float:
                inputs = [each._replace(format=element) if _is_moved(each, step, element) else each for each in inputs]
        for register in step.results:  # before this step it may hold something else
            floats.pop(register, None)
        floats |= {each.item: each.format for each in inputs if each.format.is_float and each.is_plain}
        found[step] = inputs
    return found


def _is_moved(source: Input, step: Step, element: Format) -> bool:
    """A shuffle moves its operand `a`. The others name lanes."""
    if source.operand.passing is Passing.ADDRESS:
        return False
    return source.item.width == element.bits and (source.operand.name in ("a", "other") or not step.effects.controls)


def _inputs(step: Step) -> list[Input]:
    found, position = [], 0
    for operand in step.form.operands if step.form else ():
        for _ in operand.widths if operand.is_read else ():
            item = step.sources[position]
            assert isinstance(item, Register | Constant)
            found.append(Input(position, item, operand, operand.type.element))
            position += 2 if operand.passing is Passing.ADDRESS else 1
    return found if len(found) <= 8 else [each for each in found if each.operand.passing is not Passing.LIST]


def _numbers_in(inputs: dict[Step, list[Input]]) -> dict[Number, None]:
    """A float comes with its reciprocal, which a compiler may have put in its place."""
    found = [
        number_of(each.item, each.format)
        for step in inputs.values()
        for each in step
        if isinstance(each.item, Constant) and each.is_plain
    ]
    reciprocals = [1 / each for each in found if isinstance(each, float) and 1e-6 < abs(each) < 1e6]
    return dict.fromkeys(each for each in (*found, *reciprocals) if each == each)
