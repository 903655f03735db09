"""How front ends add steps: typed operands, a writer that works out each step's form, and operations from functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from rrlab.machine import limits
from rrlab.machine.effects import Effects, Operand, Passing
from rrlab.machine.operations.bits import MOVE, RESIZE, SELECT
from rrlab.machine.program import Form, Item, Operation, Origin, Preset, Role, Step, require
from rrlab.machine.registers import Constant, Label, Not, Register, Type
from rrlab.machine.state import ALL_LANES, Kind
from rrlab.numerics.formats import PRED, U32, Format, signed, unsigned
from rrlab.numerics.profiles import Aspect

MOST_STEPS = 1 << 21
INPUTS = "abce"  # the names of a meaning's operands, in order

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LANEWISE = Effects()


class TooLarge(Exception):
    """The program has passed a limit, and lowering ends at once."""


class Scalar(NamedTuple):
    """A register or a constant, and what its low bits are taken for: one element, or several that are packed."""

    item: Register | Constant
    format: Format
    packed: int = 1

    @staticmethod
    def of(bits: int, element: Format = U32) -> Scalar:
        """A constant. Integers wrap, and a float is given by its bits."""
        if element is PRED:
            return Scalar(Constant(ALL_LANES if bits else 0, 1), PRED)
        return Scalar(Constant(bits % (1 << element.bits), element.bits), element)

    @property
    def type(self) -> Type:
        return Type(self.format, self.packed)

    @property
    def number(self) -> int | None:
        """Of a constant: its value if it is an integer or a boolean, and else its bits."""
        if not isinstance(self.item, Constant):
            return None
        bits = self.item.bits & (1 << self.format.bits) - 1
        return bits - (1 << self.format.bits) if self.format.is_signed and bits & self.format.sign_bit else bits

    def view(self, element: Format, packed: int = 1) -> Scalar:
        """The same bits as another type."""
        if element is self.format and packed == self.packed:
            return self
        fits = element.bits * packed == self.format.bits * self.packed
        require(fits, f"it takes a value of type {self.format} for one of type {element}")
        return Scalar(self.item, element, packed)

    def low(self, element: Format) -> Scalar:
        """Its lowest bits, which take no step to get."""
        return Scalar(self.item, element)

    @property
    def signed(self) -> Scalar:
        return self.view(signed(self.format.bits), self.packed)

    @property
    def unsigned(self) -> Scalar:
        return self.view(unsigned(self.format.bits), self.packed)


class At(NamedTuple):
    """An operand that is an address."""

    base: Scalar
    offset: int = 0
    is_common: bool = False  # all lanes mean the same bytes


Given: TypeAlias = Scalar | list[Scalar] | At | int  # for an operand


class StepWriter:
    """Steps belong to the instruction that is being lowered, and have its guard."""

    def __init__(self) -> None:
        self.items: list[Step | Label] = []
        self.origin, self.role = Origin(1, ""), Role.FRAME
        self.guard: Register | Not | None = None
        self.presets: dict[Register, Preset] = {}
        self.zeroed: list[Register] = []
        self.notes: dict[str, None] = {}
        self._forms: dict[object, Form] = {}

    def note(self, text: str) -> None:
        """For the Result of every replay."""
        self.notes[text] = None

    def fresh(self, element: Format, *, packed: int = 1) -> Scalar:
        """A temporary."""
        raise NotImplementedError

    def preset(self, name: str, preset: Preset, is_visible: bool = True) -> Scalar:
        """A u32 register that the geometry decides."""
        known = next((each for each in self.presets if each.name == name), None)
        register = known or Register(name, "u32", is_visible)
        self.presets[register] = preset
        return Scalar(register, U32)

    def emit(self, operation: Operation, results: Sequence[Scalar] = (), /, **sources: Given) -> None:
        """Add a step. `results` are its operand `d`: a list if there are several, which then have one format."""
        items: list[Item] = []
        # All that decides the form, in terms that are quicker to make and to hash than its operands.
        key: list[object] = [operation, *map(_shape, results), *sources]
        for source in sources.values():
            if isinstance(source, Scalar):
                items.append(source.item)
                key.append(_shape(source))
            elif isinstance(source, At):
                items += (source.base.item, source.offset)
                key.append((At, source.base.format.name, source.is_common))
            elif isinstance(source, list):
                items += (each.item for each in source)
                key.append((list, *map(_shape, source)))
            else:
                key.append(source)
        if (form := self._forms.get(tuple(key))) is None:
            if len(self._forms) >= limits.FORMS:
                raise TooLarge(f"passes the limit of {limits.FORMS:,} different forms")
            form = self._forms[tuple(key)] = _form(operation, results, sources)
        if operation.polls:
            self.zeroed.append(Register("poll", "b64"))
            items.append(self.zeroed[-1])
        registers = [each.item for each in results if isinstance(each.item, Register)]
        require(len(registers) == len(results), "it writes to a constant")
        self.add(Step(operation.kind, self.origin, self.guard, registers, items, form, role=self.role))

    def apply(self, operation: Operation, result: Format | Type, /, *inputs: Scalar, **others: Given) -> Scalar:
        """Add a step with one new result. The inputs are its operands a, b, c and e."""
        made = self.fresh(result) if isinstance(result, Format) else self.fresh(result.element, packed=result.packed)
        self.emit(operation, [made], **dict(zip(INPUTS, inputs, strict=False)), **others)
        return made

    def move(self, target: Scalar, source: Scalar) -> None:
        self.emit(MOVE, [target], a=source.view(target.format, target.packed))

    def copy(self, source: Scalar) -> Scalar:
        return self.apply(MOVE, source.type, source)

    def select(self, condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
        return self.apply(SELECT, if_true.format, if_true, if_false.view(if_true.format), condition)

    def resized(self, integer: Scalar, element: Format) -> Scalar:
        """Cut, or extended as its own sign says."""
        if integer.number is not None:
            return Scalar.of(integer.number, element)
        return integer.view(element) if integer.format.bits == element.bits else self.apply(RESIZE, element, integer)

    def control(self, kind: Kind, *sources: Item, target: Item = 0, guard: Register | Not | None = None) -> None:
        """Add a step for the scheduler."""
        self.add(Step(kind, self.origin, guard, (), list(sources), target=target, role=self.role))

    def block_barrier(self) -> None:
        self.control(Kind.SYNC, Scalar.of(0).item, Scalar.of(0).item, Scalar.of(0, PRED).item)

    def add(self, item: Step | Label) -> None:
        if len(self.items) >= MOST_STEPS:
            raise TooLarge(f"passes the limit of {MOST_STEPS:,} steps")
        self.items.append(item)


def _shape(scalar: Scalar) -> object:
    item = scalar.item
    return scalar.format.name, scalar.packed, item.type if type(item) is Register else item.width


def _form(operation: Operation, results: Sequence[Scalar], sources: Mapping[str, Given]) -> Form:
    written = [_operand("d", results[0] if len(results) == 1 else list(results), True)] if results else []
    return Form(operation, (*written, *(_operand(name, given, False) for name, given in sources.items())))


def _operand(name: str, given: Given, is_result: bool) -> Operand:
    if isinstance(given, Scalar):
        return Operand(name, given.type, (given.item.width,), Passing.VALUE, not is_result, is_result)
    if isinstance(given, At):
        element = given.base.format
        return Operand(name, Type(element), (element.bits,), Passing.ADDRESS, value=int(given.is_common))
    if isinstance(given, int):
        return Operand(name, Type(U32), (), Passing.IMMEDIATE, value=given)
    kind = given[0].type
    require(all(each.type.bits == kind.bits for each in given), "its components have different widths")
    return Operand(name, kind, tuple(each.item.width for each in given), Passing.LIST, not is_result, is_result)


def meaning(effects: Effects = _LANEWISE, aspect: Aspect | None = None) -> Callable[[_Function], _Function]:
    """Declare the effects of a function over lanes, and whether the profile decides its bits."""

    def declare(function: _Function) -> _Function:
        _DECLARED[function] = effects, aspect
        return function

    return declare


def operation_of(function: Callable[..., Any], /, **options: Any) -> Operation:
    """The one Operation for a function with those of some options that it takes."""
    wanted = parameters_of(function)
    return _operation(function, tuple(item for item in options.items() if item[0] in wanted))


@functools.cache
def parameters_of(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


_DECLARED: dict[Callable[..., Any], tuple[Effects, Aspect | None]] = {}


@functools.cache
def _operation(function: Callable[..., Any], options: tuple[tuple[str, Any], ...]) -> Operation:
    effects, aspect = _DECLARED.get(function, (_LANEWISE, None))
    return Operation(functools.partial(function, **dict(options)), effects, aspect=aspect)
