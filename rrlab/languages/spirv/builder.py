"""What instructions are lowered with: the table of their rules, and the Builder that those rules add steps to.

A rule takes the Builder and an Instruction, and returns its result: scalars, a pointer, or nothing.

    @lowers("OpVectorTimesScalar")
    def scaled(code: Builder, instruction: Instruction) -> list[Scalar]: ...

Most instructions apply one function over lanes to each component, and are declared with `@componentwise`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from rrlab.languages.spirv.module import Instruction, SpirvModule
from rrlab.languages.spirv.pipeline import Pipeline
from rrlab.languages.spirv.values import MOST_PARTS, Data, DataType, ImageView, Reference
from rrlab.machine.building import Scalar, StepWriter, TooLarge, operation_of
from rrlab.machine.program import Operation, Refusal
from rrlab.machine.registers import Register
from rrlab.numerics.formats import BF16, Format, signed, unsigned
from rrlab.numerics.sampler import Sampler

MOST_WORK = 1 << 25  # see Builder.spend

Rule: TypeAlias = Callable[["Builder", Instruction], Sequence[Scalar] | Reference | None]
RULES: dict[str, Rule] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])
_VIEWS = {"s": signed, "u": unsigned}


class AlreadyRefused(Exception):
    """An operand comes from an instruction that was refused, so there is nothing new to say."""


class FloatMode(NamedTuple):
    rounding: str = "rn"
    ftz: bool = False


_DEFAULT_MODE = FloatMode()


class Builder(StepWriter):
    def __init__(self, module: SpirvModule, pipeline: Pipeline, fuse: bool) -> None:
        super().__init__()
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
        self._work = 0

    def spend(self, work: int) -> None:
        """Count operands and scalars that are gone through. Large values cost time and memory without taking a step."""
        self._work += work
        if self._work > MOST_WORK:
            raise TooLarge(f"passes the limit of {MOST_WORK:,} operands and scalars")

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
        return _DEFAULT_MODE if element is BF16 else self.float_modes.get(element.bits, _DEFAULT_MODE)

    def fresh(self, element: Format, name: str = "", *, packed: int = 1) -> Scalar:
        """A new register. One without a name gets that of its instruction's result, if it is part of that."""
        assert packed == 1
        return Scalar(Register(name, element.name, is_visible=bool(name)), element)

    def compute(self, meaning: Callable[..., Any], *inputs: Scalar, result: Format | None = None) -> Scalar:
        """`apply` for a function over lanes that is declared by `@meaning`, or is lanewise and needs nothing more.

        It also gets `rounding` and `ftz` if it takes them. Its result is like its first input, unless that is given.
        """
        element = inputs[0].format
        return self.apply(_operation_in(self.float_mode(element), meaning), result or element, *inputs)


def lowers(*names: str) -> Callable[[_Function], _Function]:
    """Declare the rule of some instructions. An extended one is named as "OpExtInst.Sqrt"."""

    def declare(rule: _Function) -> _Function:
        RULES.update(dict.fromkeys(names, rule))
        return rule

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
        if len(scalars) not in (1, count):
            raise Refusal(f"it has an operand of {len(scalars)} components, and a result of {count}")
        columns.append(scalars if len(scalars) == count else [scalars[0]] * count)
    return zip(*columns, strict=True)


@functools.cache
def _operation_in(mode: FloatMode, function: Callable[..., Any]) -> Operation:
    return operation_of(function, rounding=mode.rounding, ftz=mode.ftz)
