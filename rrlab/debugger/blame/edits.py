"""The small changes of a port that would undo the usual slips: other constants, variables and operators."""

import functools
import inspect
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rrlab.debugger.blame.trials import Change, Derived
from rrlab.debugger.blame.values import number_text
from rrlab.debugger.cells import value_of
from rrlab.debugger.trace import Trace
from rrlab.machine.effects import Operand, Passing
from rrlab.machine.operations.bits import MOVE, shift_left, shift_right
from rrlab.machine.program import Form, Operation, Program, Step
from rrlab.machine.registers import Constant, Not, Register, Type
from rrlab.machine.state import Kind
from rrlab.numerics.formats import F32, F64, PRED, Format, dtype_of, signed, unsigned
from rrlab.numerics.lanes import maximum, minimum

_NEAREST_REGISTERS = 20
_MOST_CONSTANTS = 16
_MOST_FORMS = 16
_OFFSETS = (1, 2, 4, 8, 12, 16)  # bytes


def _operations(**meanings: Callable[..., object]) -> dict[str, Operation]:
    return {name: Operation(lambda a, b, *, meaning=meaning: meaning(a, b)) for name, meaning in meanings.items()}


_ARITHMETIC = _operations(**{"+": operator.add, "-": operator.sub, "*": operator.mul, "min": minimum, "max": maximum})
_OF_FLOATS = _ARITHMETIC | _operations(**{"/": operator.truediv})
_LOGIC = _operations(**{"&": operator.and_, "|": operator.or_, "^": operator.xor})
_OF_INTEGERS = _ARITHMETIC | _LOGIC | _operations(**{"<<": shift_left, ">>": shift_right})
_COMPARISONS = _operations(
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
)


class Edit(NamedTuple):
    """`text` goes on from "with"."""

    text: str
    changes: Sequence[Change]


class Family(NamedTuple):
    """Edits of one kind at one place. `likelihood` says how often a person's slip is undone by such an edit."""

    likelihood: float
    edits: Callable[[], Iterator[Edit]]


class _Source(NamedTuple):
    position: int
    item: Register | Constant
    operand: Operand
    format: Format

    @property
    def is_plain(self) -> bool:
        """One number that fills its register."""
        return self.format.bits == self.item.width and self.item.width in (8, 16, 32, 64)


class Editor:
    """`lines` has, for each row, what tells its line of source from others."""

    def __init__(self, trace: Trace, lines: Sequence[Hashable], original: Program) -> None:
        self._trace, self._program, self._lines = trace, trace.program, lines
        self._steps, self._sources = trace.program.steps, _typed_sources(trace.program)
        self._forms = [form for program in (original, trace.program) for form in program.forms if only_computes(form)]
        self._numbers = [_numbers_in(program) for program in (original, trace.program)]
        self._variables = self._find_variables()

    def sites(self, rows: Sequence[int]) -> list[list[int]]:
        """The rows that are copies of one piece of source, through inlining or unrolling; and those alone too."""
        alike: dict[Hashable, list[int]] = defaultdict(list)
        first = 0
        for row, step in enumerate(self._steps):
            first = first if step.origin is self._steps[first].origin else row
            constants = tuple(each if isinstance(each, Constant) else None for each in step.sources)
            if step.form:  # the second holds what a compiler has copied, and what only looks alike
                alike[self._lines[row], step.form, constants].append(row)
            alike[step.origin.line, row - first, step.form, constants].append(row)
        wanted = set(rows)
        distinct = dict.fromkeys(tuple(each) for each in alike.values() if not wanted.isdisjoint(each))
        return [list(each) for each in distinct]

    def families(self, site: list[int]) -> Iterator[Family]:
        step = self._steps[site[0]]

        def family(likelihood: float, edits: Callable[..., Iterator[Edit]], *given: object) -> Family:
            return Family(likelihood, functools.partial(edits, site, *given))

        if step.guard and all(self._steps[row].guard for row in site):
            yield family(0.7, self._guards)
        if step.form is None or step.form.operation.in_place:
            return
        if only_computes(step.form):
            yield family(0.95, self._operators)
            yield family(0.9, self._omissions)
        for source in self._sources[step]:
            is_constant = isinstance(source.item, Constant)
            if source.operand.passing is Passing.ADDRESS:
                yield family(0.9 if is_constant else 0.6, self._offsets, source)
            if source.is_plain and is_constant and source.operand.passing is not Passing.ADDRESS:
                yield family(1.0, self._near_constants, source)
                yield family(0.8, self._far_constants, source)
                yield family(0.55, self._other_variables, source)
            elif source.item in self._variables:
                yield family(0.95, self._other_variables, source)
            elif isinstance(source.item, Register) and any(
                self._steps[row].effects.reads for row in self._trace.rows_writing(source.item)
            ):
                yield family(0.8, self._other_variables, source)
            if source.is_plain and not is_constant and source.operand.passing is Passing.VALUE:
                yield family(0.65, self._adjustments, source)
                yield family(0.5, self._combinations, source)
                yield family(0.45, self._plain_constants, source)

    def exchanges(self, rows: Sequence[int]) -> Iterator[Edit]:
        """Of two variables throughout some rows, which are those of one line."""
        uses: dict[str, list[tuple[Step, _Source]]] = defaultdict(list)
        for row in rows:
            for source in self._sources[self._steps[row]]:
                if isinstance(source.item, Register) and source.item in self._variables and source.is_plain:
                    uses[self._name(source.item)].append((self._steps[row], source))
        for first, second in itertools.combinations(list(uses)[:8], 2):
            changes: dict[Step, dict[int, Register | Constant]] = defaultdict(dict)
            for own, other in ((first, second), (second, first)):
                for (step, source), (_, partner) in zip(uses[own], itertools.cycle(uses[other]), strict=False):
                    if partner.item.width == source.item.width:
                        changes[step][source.position] = partner.item
            yield Edit(f"{first} and {second} exchanged", [Change(step, each) for step, each in changes.items()])

    def _each(self, site: list[int], text: str, change: Callable[[Step], Change]) -> Edit:
        return Edit(text, [change(self._steps[row]) for row in site])

    def _guards(self, site: list[int]) -> Iterator[Edit]:
        def opposite(step: Step) -> Change:
            assert step.predicate
            return Change(step, guard=step.predicate if isinstance(step.guard, Not) else Not(step.predicate))

        yield self._each(site, "the opposite condition", opposite)
        for guard in (True, False):
            yield self._each(site, "no condition", functools.partial(Change, guard=guard))

    def _operators(self, site: list[int]) -> Iterator[Edit]:
        own = self._steps[site[0]].form
        assert own
        forms = {form: f"`{name}` as its operator" for name, form in _stock_like(own)}
        fitting = [each for each in self._forms if _shape(each) == _shape(own) and each != own]
        forms |= dict.fromkeys(fitting[:_MOST_FORMS], "another operation")
        for form, text in forms.items():
            yield self._each(site, text, functools.partial(Change, form=form))
        for first, second in itertools.combinations(self._sources[self._steps[site[0]]][:3], 2):
            if first.item.width == second.item.width:
                taken = {first.position: second.position, second.position: first.position}
                yield self._each(site, "its operands exchanged", functools.partial(_rearranged, taken=taken))

    def _omissions(self, site: list[int]) -> Iterator[Edit]:
        step = self._steps[site[0]]
        for source in self._sources[step] if len(step.results) == 1 and not step.effects.only_moves else ():
            if source.item.width == step.results[0].width <= 64:
                moved = functools.partial(_rearranged, taken={0: source.position}, form=_moving(source.item.width))
                text = f"only {self._name(source.item, source.format)}, and no operation on it"
                yield self._each(site, text, moved)

    def _offsets(self, site: list[int], source: _Source) -> Iterator[Edit]:
        at = source.position + 1
        for size in (sign * each for each in _OFFSETS for sign in (1, -1)):
            text = f"an address {abs(size)} bytes {'higher' if size > 0 else 'lower'}"
            if all(isinstance(offset := self._steps[row].sources[at], int) and abs(offset) < 1 << 30 for row in site):
                yield self._each(site, text, lambda step, size=size: Change(step, {at: step.sources[at] + size}))  # type: ignore[misc]

    def _near_constants(self, site: list[int], source: _Source) -> Iterator[Edit]:
        own, is_float = _number(source), source.format.is_float
        theirs = _nearest(self._numbers[0], own)[: None if is_float else 4]
        near = [own + 1, own - 1, own * 2, own / 2 if is_float else own // 2, -own, 0]
        return self._constants(site, source, [*theirs, *near] if is_float else [*near, *theirs])

    def _far_constants(self, site: list[int], source: _Source) -> Iterator[Edit]:
        own = _number(source)
        known = [*_nearest(self._numbers[0], own)[4:], *_nearest(self._numbers[1], own)[: _MOST_CONSTANTS // 2]]
        steps = [own + sign * size for size in (2, 4, 8, 16) for sign in (1, -1)]
        others = [1, -1e30, 1e30] if source.format.is_float else [1, 2 * own + 1, own * 4, own // 4, *steps]
        return self._constants(site, source, [*others, *known])

    def _plain_constants(self, site: list[int], source: _Source) -> Iterator[Edit]:
        theirs = _nearest(self._numbers[0], 0.0)[: _MOST_CONSTANTS // 2] if source.format.is_float else []
        return self._constants(site, source, [0, 1, *theirs])

    def _constants(self, site: list[int], source: _Source, numbers: Sequence[float | int]) -> Iterator[Edit]:
        element, item = source.format, source.item
        for new in dict.fromkeys(_constant(number, element) for number in numbers):
            if new != item:
                text = f"{self._name(new, element)} in place of {self._name(item, element)}"
                yield self._each(site, text, functools.partial(Change, sources={source.position: new}))

    def _other_variables(self, site: list[int], source: _Source) -> Iterator[Edit]:
        for registers in self._candidates(site, source):
            text = f"{self._name(registers[0])} in place of {self._name(source.item, source.format)}"
            yield Edit(
                text,
                [Change(self._steps[row], {source.position: each}) for row, each in zip(site, registers, strict=True)],
            )

    def _adjustments(self, site: list[int], source: _Source) -> Iterator[Edit]:
        element, name = source.format, self._name(source.item)
        theirs = [each for each in self._numbers[0] if isinstance(each, float) == element.is_float]
        lacking = [each for each in theirs if each not in self._numbers[1]][:4]
        tried: list[tuple[str, float]]
        if element.is_float:
            tried = [("*", -1.0), *itertools.product(("*", "+", "min", "max"), lacking or theirs[:4]), ("max", 0.0)]
        else:
            tried = [("+", 1), ("-", 1), ("*", 2), (">>", 1), ("+", 2), ("-", 2), ("max", 0), ("&", 255), ("&", 15)]
            tried += itertools.product(("min", "max"), lacking)
            element = signed(element.bits)
        for symbol, number in tried if element in (F32, F64) or not element.is_float else ():
            form, constant = _stock(symbol, element), _constant(number, element)
            text = f"{_expression(name, symbol, self._name(constant, element))} in place of {name}"
            yield self._computing(site, text, source, form, [constant] * len(site))

    def _combinations(self, site: list[int], source: _Source) -> Iterator[Edit]:
        element, name = source.format, self._name(source.item)
        symbols = ("+", "-", "*") if element in (F32, F64) else () if element.is_float else ("+", "-")
        for registers in self._candidates(site, source):
            for symbol in symbols:
                text = f"{name} {symbol} {self._name(registers[0])} in place of {name}"
                yield self._computing(
                    site, text, source, _stock(symbol, element if element.is_float else signed(element.bits)), registers
                )

    def _computing(
        self, site: list[int], text: str, source: _Source, form: Form, seconds: Sequence[Register | Constant]
    ) -> Edit:
        steps, at = [self._steps[row] for row in site], source.position
        pairs = zip(steps, seconds, strict=True)
        return Edit(text, [Change(step, {at: Derived(form, (step.sources[at], each))}) for step, each in pairs])  # type: ignore[arg-type]

    def _candidates(self, site: list[int], source: _Source) -> Iterator[list[Register]]:
        """The variables that were set last before a site. Each copy of inlined code has its own of one name."""
        fitting = [
            (first, register)
            for register, (first, is_float) in self._variables.items()
            if register.width == source.item.width and is_float == source.format.is_float
        ]
        by_name = [{each.name: each for first, each in fitting if first < row} for row in site[:64]]
        earlier = [each for first, each in fitting if 0 <= first < site[0] and by_name[0][each.name] is each]
        for register in (*earlier[::-1][:_NEAREST_REGISTERS], *(each for first, each in fitting if first < 0)):
            if register is not source.item and len(by_name) == len(site):
                yield [each[register.name] for each in by_name]

    def _find_variables(self) -> dict[Register, tuple[int, bool]]:
        """The registers that carry a value between lines: the first row to set each, and whether it is a float."""
        found = dict.fromkeys((*self._program.presets, *self._program.block_indices), (-1, False))
        for row, step in enumerate(self._steps):
            for source in self._sources[step]:
                if isinstance(source.item, Register):
                    writers = self._trace.rows_writing(source.item)
                    if any(self._lines[each] != self._lines[row] for each in writers):
                        found[source.item] = writers[0], source.format.is_float
        return dict(sorted(found.items(), key=lambda item: item[1][0]))

    def _name(self, item: Register | Constant, element: Format | None = None) -> str:
        """A temporary that only holds a variable goes by its name."""
        if isinstance(item, Constant):
            element = element if element and element.bits == item.width else unsigned(max(item.width, 8))
            return number_text(_value(item, element), element)
        listing, writers = self._program.listing, self._trace.rows_writing(item)
        held = [
            item,
            *(
                self._steps[writers[0]].sources[:1]
                if len(writers) == 1 and self._steps[writers[0]].effects.only_moves
                else ()
            ),
        ]
        names = (listing.variable_in(each) for each in held if isinstance(each, Register))
        return next(filter(None, names), None) or (item.name if item.is_visible else "its operand")


def _rearranged(step: Step, taken: Mapping[int, int], form: Form | None = None) -> Change:
    """With sources that come from other positions."""
    return Change(step, {position: step.sources[other] for position, other in taken.items()}, form)


def _typed_sources(program: Program) -> dict[Step, list[_Source]]:
    """A move takes bits, so it gets the format of what is later done with them."""
    found: dict[Step, list[_Source]] = {}
    floats: dict[object, Format] = {}
    for step in reversed(program.steps):
        sources = _sources(step)
        if step.effects.only_moves and step.results and (element := floats.get(step.results[0])):
            sources = [each._replace(format=element) if each.item.width == element.bits else each for each in sources]
        floats |= {each.item: each.format for each in sources if each.format.is_float and each.is_plain}
        found[step] = sources
    return found


def _sources(step: Step) -> list[_Source]:
    found, position = [], 0
    for operand in step.form.operands if step.form else ():
        for _ in operand.widths if operand.is_read else ():
            item = step.sources[position]
            assert isinstance(item, Register | Constant)
            found.append(_Source(position, item, operand, operand.type.element))
            position += 2 if operand.passing is Passing.ADDRESS else 1
    return found if len(found) <= 8 else [each for each in found if each.operand.passing is not Passing.LIST]


@functools.cache
def only_computes(form: Form) -> bool:
    """Whether it makes single registers of single registers. Without `warp` a meaning can reach nothing else."""
    operation, operands = form.operation, form.operands
    is_plain = all(each.passing in (Passing.VALUE, Passing.IMMEDIATE) for each in operands)
    has_result = any(each.is_written and each.widths for each in operands)
    is_alone = "warp" not in inspect.signature(operation.meaning).parameters
    return operation.kind is Kind.COMPUTE and is_plain and has_result and is_alone and not operation.polls


def _shape(form: Form) -> list[tuple[bool, tuple[int, ...], bool]]:
    """Forms of one shape can stand for each other."""
    return [(each.is_written, each.widths, each.type.element.is_float) for each in form.operands if each.widths]


def _stock_like(form: Form) -> Iterator[tuple[str, Form]]:
    result, *operands = (each for each in form.operands if each.widths)
    element = operands[0].type.element if operands else PRED
    if [(each.is_written, each.widths) for each in operands] != [(False, (element.bits,))] * 2:
        return
    if element is PRED:
        symbols, elements = _LOGIC, [PRED]
    elif element.is_float:
        symbols, elements = _OF_FLOATS, [element] if element in (F32, F64) else []
    else:
        symbols, elements = _OF_INTEGERS, [signed(element.bits), unsigned(element.bits)] if element.bits == 32 else []
    if result.widths != (element.bits,):
        symbols = _COMPARISONS if result.widths == (1,) else {}
    for number, each in enumerate(elements):
        for symbol in symbols:
            if number == 0 or symbol in ("min", "max", ">>", "<", "<=", ">", ">="):
                yield f"unsigned {symbol}" if number else symbol, _stock(symbol, each)


@functools.cache
def _stock(symbol: str, element: Format) -> Form:
    result = PRED if symbol in _COMPARISONS else element
    operands = [Operand(name, Type(element), (element.bits,)) for name in "ab"]
    operation = (_OF_FLOATS | _OF_INTEGERS | _COMPARISONS)[symbol]
    return Form(operation, (Operand("d", Type(result), (result.bits,), is_read=False, is_written=True), *operands))


@functools.cache
def _moving(width: int) -> Form:
    kind = Type(PRED if width == 1 else unsigned(width))
    return Form(MOVE, (Operand("d", kind, (width,), is_read=False, is_written=True), Operand("a", kind, (width,))))


def _expression(first: str, symbol: str, second: str) -> str:
    return f"{symbol}({first}, {second})" if symbol.isalpha() else f"{first} {symbol} {second}"


def _numbers_in(program: Program) -> dict[float | int, None]:
    """A float comes with its reciprocal, which a compiler may have put in its place."""
    found = [
        _number(source)
        for sources in _typed_sources(program).values()
        for source in sources
        if isinstance(source.item, Constant) and source.is_plain
    ]
    reciprocals = [1 / each for each in found if isinstance(each, float) and 1e-6 < abs(each) < 1e6]
    return dict.fromkeys(each for each in (*found, *reciprocals) if each == each)


def _nearest(numbers: Iterable[float | int], own: float | int) -> list[float | int]:
    """Of the same kind, floats or integers."""
    alike = (each for each in numbers if isinstance(each, float) == isinstance(own, float) and each != own)
    return sorted(alike, key=lambda each: abs(each - own))[:_MOST_CONSTANTS]


def _number(source: _Source) -> float | int:
    assert isinstance(source.item, Constant)
    return _value(source.item, source.format)


def _value(constant: Constant, element: Format) -> float | int:
    return value_of(constant.bits & (1 << element.bits) - 1, element if element.is_float else signed(element.bits))


def _constant(number: float | int, element: Format) -> Constant:
    if not element.is_float:
        return Constant(int(number) % (1 << element.bits), element.bits)
    with np.errstate(over="ignore", invalid="ignore"):
        return Constant(int(np.array(float(number)).astype(dtype_of(element)).view(f"u{element.size}")), element.bits)
