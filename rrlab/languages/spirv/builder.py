"""What instructions are lowered with: the table of their rules, and the Builder that those rules add steps to.

A rule takes the Builder and an Instruction, and returns its result: scalars, a pointer, or nothing.

    @lowers("OpVectorTimesScalar")
    def scaled(code: Builder, instruction: Instruction) -> list[Scalar]: ...

Most instructions apply one function over lanes to each component, and are declared with `@componentwise`.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from rrlab.languages.spirv.module import Instruction, SpirvModule
from rrlab.languages.spirv.pipeline import Pipeline
from rrlab.languages.spirv.values import MOST_PARTS, Data, DataType, ImageView, Reference, Scalar
from rrlab.machine import limits
from rrlab.machine.effects import Effects, Operand, Passing
from rrlab.machine.operations.bits import MOVE, RESIZE, SELECT
from rrlab.machine.program import Form, Item, Operation, Origin, Preset, Refusal, Role, Step, require
from rrlab.machine.registers import Label, Not, Register, Type
from rrlab.machine.state import Kind
from rrlab.numerics.formats import BF16, U32, Format, signed, unsigned
from rrlab.numerics.profiles import Aspect
from rrlab.numerics.sampler import Sampler

MOST_STEPS = 1 << 21  # after inlining
MOST_WORK = 1 << 25  # see Builder.spend

Rule: TypeAlias = Callable[["Builder", Instruction], Sequence[Scalar] | Reference | None]
RULES: dict[str, Rule] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LANEWISE = Effects()
_INPUTS = "abce"  # the names of a meaning's operands, in order
_VIEWS = {"s": signed, "u": unsigned}


class AlreadyRefused(Exception):
    """An operand comes from an instruction that was refused, so there is nothing new to say."""


class TooLarge(Exception):
    """The program has passed a limit, and lowering ends at once."""


class At(NamedTuple):
    """An operand that is an address."""

    base: Scalar
    offset: int = 0
    is_common: bool = False  # all lanes mean the same bytes


class FloatMode(NamedTuple):
    rounding: str = "rn"
    ftz: bool = False


class Builder:
    """Steps belong to the instruction that is being lowered, and have its guard."""

    def __init__(self, module: SpirvModule, pipeline: Pipeline, fuse: bool) -> None:
        self.module, self.pipeline, self.fuse = module, pipeline, fuse
        self.types: dict[int, DataType] = {}
        self.values: dict[int, Data | Reference] = {}
        self.definitions: dict[int, Instruction] = {}
        self.unusable: set[int] = set()  # the results of refused instructions
        self.float_modes: dict[int, FloatMode] = {}  # by width
        self.fast_math: dict[Format, int] = {}  # the flags of instructions that have none of their own
        self.block = (1, 1, 1)
        self.image_views: dict[object, dict[int, ImageView]] = {}  # by type and handle
        self.samplers: list[Sampler] = []
        self.has_shared_blocks = False  # shared memory is laid out by decorations

        self.items: list[Step | Label] = []
        self.origin, self.role = Origin(1, ""), Role.FRAME
        self.guard: Register | Not | None = None
        self.presets: dict[Register, Preset] = {}
        self.zeroed: list[Register] = []
        self.notes: dict[str, None] = {}
        self._forms: dict[object, Form] = {}
        self._work = 0

    def spend(self, work: int) -> None:
        """Count operands and scalars that are gone through. Large values cost time and memory without taking a step."""
        self._work += work
        if self._work > MOST_WORK:
            raise TooLarge(
                f"the shader passes the limit of {MOST_WORK:,} operands and scalars once its calls are inlined"
            )

    def type(self, number: int) -> DataType:
        if number in self.unusable:
            raise AlreadyRefused
        kind = self.types[number]
        self.spend(kind.parts if kind.parts <= MOST_PARTS else 1)
        return kind

    def value(self, number: int) -> Data | Reference:
        if number in self.unusable:
            raise AlreadyRefused
        value = self.values[number]
        self.spend(value.type.scalars if isinstance(value, Data) else 1)
        return value

    def data(self, number: int) -> Data:
        if not isinstance(value := self.value(number), Data):
            raise Refusal("it takes a pointer for a value")
        return value

    def scalars(self, number: int) -> Sequence[Scalar]:
        return self.data(number).scalars

    def scalar(self, number: int) -> Scalar:
        (only,) = self.scalars(number)
        return only

    def number(self, number: int) -> int:
        """Of an integer or boolean constant."""
        if (value := self.scalar(number).number) is None:
            raise Refusal("an operand that must be a constant is not")
        return value

    def decorations(self, instruction: Instruction) -> dict[str, Sequence[int]]:
        return self.module.decorations.get(instruction.result, {})

    def float_mode(self, element: Format) -> FloatMode:
        """The float controls do not reach bf16."""
        return FloatMode() if element is BF16 else self.float_modes.get(element.bits, FloatMode())

    def note(self, text: str) -> None:
        """For the Result of every replay."""
        self.notes[text] = None

    def fresh(self, element: Format, name: str = "") -> Scalar:
        """A new register. One without a name gets that of its instruction's result, if it is part of that."""
        return Scalar(Register(name, element.name, is_visible=bool(name)), element)

    def preset(self, name: str, preset: Preset) -> Scalar:
        """A u32 register that the geometry decides."""
        register = next((each for each in self.presets if each.name == name), None) or Register(name, "u32", True)
        self.presets[register] = preset
        return Scalar(register, U32)

    def emit(
        self, operation: Operation, results: Sequence[Scalar] = (), /, **sources: Scalar | list[Scalar] | At | int
    ) -> None:
        """Add a step. `results` are its operand `d`: a list if there are several, which then have one format."""
        operands = [_operand("d", results[0] if len(results) == 1 else list(results), True)] if results else []
        items: list[Item] = []
        for name, source in sources.items():
            operands.append(_operand(name, source, False))
            if isinstance(source, Scalar):
                items.append(source.item)
            elif isinstance(source, At):
                items += (source.base.item, source.offset)
            elif isinstance(source, list):
                items += (each.item for each in source)
        if (form := self._forms.get(key := (operation, *operands))) is None:
            if len(self._forms) >= limits.FORMS:
                raise TooLarge(f"the shader passes the limit of {limits.FORMS:,} different forms")
            form = self._forms[key] = Form(operation, tuple(operands))
        if operation.polls:
            self.zeroed.append(Register("poll", "b64"))
            items.append(self.zeroed[-1])
        registers = [each.item for each in results if isinstance(each.item, Register)]
        require(len(registers) == len(results), "it writes to a constant")
        self.add(Step(operation.kind, self.origin, self.guard, registers, items, form, role=self.role))

    def apply(self, operation: Operation, result: Format, /, *inputs: Scalar, **others: Any) -> Scalar:
        """Add a step with one new result. The inputs are its operands a, b, c and e."""
        made = self.fresh(result)
        self.emit(operation, [made], **dict(zip(_INPUTS, inputs, strict=False)), **others)
        return made

    def compute(self, meaning: Callable[..., Any], *inputs: Scalar, result: Format | None = None) -> Scalar:
        """`apply` for a function over lanes that is declared by `@meaning`, or is lanewise and needs nothing more.

        It also gets `rounding` and `ftz` if it takes them. Its result is like its first input, unless that is given.
        """
        rounding, ftz = self.float_mode(inputs[0].format)
        return self.apply(operation_of(meaning, rounding=rounding, ftz=ftz), result or inputs[0].format, *inputs)

    def move(self, target: Scalar, source: Scalar) -> None:
        self.emit(MOVE, [target], a=source.view(target.format))

    def copy(self, source: Scalar) -> Scalar:
        return self.apply(MOVE, source.format, source)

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

    def add(self, item: Step | Label) -> None:
        if len(self.items) >= MOST_STEPS:
            raise TooLarge(f"the shader passes the limit of {MOST_STEPS:,} steps once its calls are inlined")
        self.items.append(item)


def lowers(*names: str) -> Callable[[_Function], _Function]:
    """Declare the rule of some instructions. An extended one is named as "OpExtInst.Sqrt"."""

    def declare(rule: _Function) -> _Function:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return declare


def meaning(effects: Effects = _LANEWISE, aspect: Aspect | None = None) -> Callable[[_Function], _Function]:
    """Declare the effects of a function over lanes, and whether the profile decides its bits."""

    def declare(function: _Function) -> _Function:
        _DECLARED[function] = effects, aspect
        return function

    return declare


def componentwise(*names: str, takes: str = "") -> Callable[[_Function], _Function]:
    """Declare a function over lanes as the meaning of some instructions, for each component of their result.

    `takes` has a letter for each operand: "s" or "u" takes its bits as a signed or an unsigned integer, and "." as
    they are. An operand with one component serves all.
    """

    def declare(function: _Function) -> _Function:
        def rule(code: Builder, instruction: Instruction) -> list[Scalar]:
            kind = code.type(instruction.type)
            return [code.compute(function, *each, result=kind.format) for each in components(code, instruction, takes)]

        lowers(*names)(rule)
        return function

    return declare


def components(code: Builder, instruction: Instruction, takes: str = "") -> Iterable[tuple[Scalar, ...]]:
    """The operands for each component of an instruction's result."""
    count, columns = code.type(instruction.type).scalars, []
    for operand, letter in itertools.zip_longest(instruction.operands, takes, fillvalue="."):
        scalars = code.scalars(int(operand))
        if view := _VIEWS.get(str(letter)):
            scalars = [each.view(view(each.format.bits)) for each in scalars]
        require(len(scalars) in (1, count), f"it has an operand of {len(scalars)} components, and a result of {count}")
        columns.append(scalars if len(scalars) == count else [scalars[0]] * count)
    return zip(*columns, strict=True)


def operation_of(function: Callable[..., Any], /, **options: Any) -> Operation:
    """The one Operation for a function with those of some options that it takes."""
    wanted = _parameters(function)
    return _operation(function, tuple(item for item in options.items() if item[0] in wanted))


_DECLARED: dict[Callable[..., Any], tuple[Effects, Aspect | None]] = {}


@functools.cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


@functools.cache
def _operation(function: Callable[..., Any], options: tuple[tuple[str, Any], ...]) -> Operation:
    effects, aspect = _DECLARED.get(function, (_LANEWISE, None))
    return Operation(functools.partial(function, **dict(options)), effects, aspect=aspect)


def _operand(name: str, given: Scalar | list[Scalar] | At | int, is_result: bool) -> Operand:
    if isinstance(given, Scalar):
        return _plain_operand(name, given.format, is_result)
    if isinstance(given, At):
        element = given.base.format
        return Operand(name, Type(element), (element.bits,), Passing.ADDRESS, value=int(given.is_common))
    if isinstance(given, int):
        return Operand(name, Type(U32), (), Passing.IMMEDIATE, value=given)
    element = given[0].format
    require(all(each.format.bits == element.bits for each in given), "its components have different widths")
    return Operand(name, Type(element), (element.bits,) * len(given), Passing.LIST, not is_result, is_result)


@functools.cache
def _plain_operand(name: str, element: Format, is_result: bool) -> Operand:
    return Operand(name, Type(element), (element.bits,), Passing.VALUE, not is_result, is_result)
