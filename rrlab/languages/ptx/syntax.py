"""What the parser makes of PTX text.

Names are already resolved: an operand is the declaration that it refers to. Declarations compare by identity, so two
registers called `low` in different scopes stay apart. Words carry no leading dot ("b32", "shared").
A `.v2` or `.v4` register is a Vector of scalar ones.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from rrlab.machine.registers import Label, Not, Register

# Bytes of each type that a declaration can name.
TYPE_SIZES = {
    **dict.fromkeys(("b8", "s8", "u8", "pred"), 1),
    **dict.fromkeys(("b16", "s16", "u16", "f16", "bf16"), 2),
    **dict.fromkeys(("b32", "s32", "u32", "f32", "f16x2", "bf16x2"), 4),
    **dict.fromkeys(("b64", "s64", "u64", "f64", "texref", "samplerref", "surfref"), 8),
    "b128": 16,
}


@dataclass(eq=False, slots=True)
class Mark(Label):
    """A label that the text defines."""

    index: int  # of the statement that follows it; the number of statements when none does


@dataclass(eq=False, slots=True)
class Variable:
    """Memory in a state space other than `.reg`."""

    name: str
    space: str  # global, const, shared, local or param
    type: str  # of one element; also texref, samplerref or surfref
    size: int  # in bytes; 0 for an array declared with [] and no initialiser
    align: int
    line: int
    extern: bool = False
    initial: tuple[int | Float | AddressOf, ...] = ()  # elements from the first on; those after the last are zero


@dataclass(eq=False, slots=True)
class Function:
    """An `.entry`, a `.func` or a `.callprototype`. A forward declaration and its definition are one object."""

    name: str
    line: int
    is_entry: bool = False
    defined: bool = False
    parameters: list[Variable | Register] = field(default_factory=list)
    returns: list[Variable | Register] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)  # declared in the body, in any scope
    statements: list[Statement] = field(default_factory=list)
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)  # maxntid, reqntid, ...


class Special(NamedTuple):
    """A predefined register, such as "%tid.x"."""

    name: str


class Float(NamedTuple):
    """A floating-point literal, as bits so that NaN payloads survive. Only `0f...` literals have width 32."""

    bits: int
    width: int


class AddressOf(NamedTuple):
    """`name+4` as an operand; in an initialiser also `name`, `generic(name)+4` and `0xFF00(name)`."""

    target: Variable | Function
    offset: int = 0
    generic: bool = False
    byte: int | None = None  # which byte of the address a mask operator takes


class Address(NamedTuple):
    """`[base+offset]`, or an image access such as `[handle, {x, y}]`, whose further items are in `rest`.

    `name[3]` is the Address of that element, whether an instruction accesses it or (`mov`, `cvta`) takes the address.
    """

    base: Register | Variable | None
    offset: int = 0
    rest: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Arguments:
    """`(a, b)` in a call."""

    items: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Targets:
    """What the label of a `.branchtargets` or `.calltargets` list refers to."""

    items: tuple[Mark | Function, ...]


class TwoResults(NamedTuple):
    """`d|p`."""

    first: Operand
    second: Operand


@dataclass(frozen=True, slots=True)
class Computed:
    """An operand with an operation built in: `%r1.b0` and `-%r1` of the video instructions, `%r1+4`, `name[%r1]`."""

    operand: Operand
    operation: str  # "negate", "add", "index", or a selector such as "b0"
    argument: Operand = None  # what is added, or the index


# An int is an integer literal or a folded constant expression (WARP_SZ is 32). None is the sink `_`.
Operand: TypeAlias = (
    "Register | Mark | Variable | Function | Special | Float | AddressOf | Address | Vector | Arguments | Targets"
    " | TwoResults | Not | Computed | int | None"
)


class Location(NamedTuple):
    """What the latest `.loc` said. `file` is a key of `Module.files`."""

    file: int
    line: int
    column: int


class Statement(NamedTuple):
    """One instruction."""

    opcode: str  # as written, with its modifiers: "ld.global.L1::no_allocate.v4.b32"
    operands: tuple[Operand, ...]
    line: int  # where it starts, from 1
    guard: Register | Not | None = None
    location: Location | None = None

    @property
    def marks(self) -> list[Mark]:
        """The labels that it names, itself or through a list."""
        lists = (each.items if isinstance(each, Targets) else (each,) for each in self.operands)
        return [item for items in lists for item in items if isinstance(item, Mark)]


@dataclass(eq=False, slots=True)
class Module:
    name: str  # what errors call it: a file name, or a name such as "nvngx_dlss.dll#117"
    text: str = field(repr=False)
    version: tuple[int, int] = (0, 0)
    target: tuple[str, ...] = ()
    address_size: int = 64
    variables: list[Variable] = field(default_factory=list, repr=False)  # those at module scope
    functions: dict[str, Function] = field(default_factory=dict, repr=False)
    files: dict[int, str] = field(default_factory=dict, repr=False)
