"""A kernel between syntax and table: steps over registers that have no slots yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from rrlab.languages.ptx.declare import Modifiers, Parameter
from rrlab.languages.ptx.syntax import Arguments, Function, Label, Not, Operand, Register, Statement
from rrlab.machine.register_types import Type
from rrlab.machine.state import Kind


class Constant(NamedTuple):
    """The same bits in every lane."""

    bits: int
    width: int


# An int goes into the operand array as it is, and a Label as the number of its row.
Item: TypeAlias = Register | Constant | Label | int


class Binding(NamedTuple):
    """How the items of a step reach one parameter of its instruction."""

    parameter: Parameter
    type: Type
    widths: tuple[int, ...]  # of its registers; none if it is left out, or is a Python int
    value: int | None = None  # that Python int; for an address, 1 if all lanes mean the same bytes
    selectors: tuple[str, ...] = ()  # such as "negate" and "b0"


class Form(NamedTuple):
    """All that decides a handler's code, apart from the numerics."""

    op: Modifiers
    bindings: tuple[Binding, ...]

    def binding(self, name: str) -> Binding:
        return next(binding for binding in self.bindings if binding.parameter.name == name)


@dataclass(slots=True, eq=False)
class Step:
    """One row to be. A statement becomes one or more."""

    kind: Kind
    statement: Statement
    guard: Register | Not | None
    results: Sequence[Register]
    sources: Sequence[Item]
    form: Form | None = None
    target: Item = 0


class Code(Protocol):
    """What an expansion writes to. Its steps belong to the statement being expanded, and have that one's guard."""

    heap: int  # its address
    items: list[Step | Label]  # so far
    machine: dict[str, Register]  # special and hidden registers

    def emit(self, opcode: str, *operands: Operand) -> None:
        """Add an ordinary instruction."""

    def control(self, kind: Kind, *sources: Item, target: Item = 0) -> None:
        """Add a step for the scheduler."""

    def source(self, operand: Operand, type_name: str) -> Item: ...

    def hidden(self, name: str, type_name: str) -> Register:
        """A register of the machine, which PTX cannot name."""

    def call(self, callee: Operand, arguments: Arguments, results: Arguments, signature: Function) -> None: ...

    def leave(self) -> None:
        """Return from the function."""
