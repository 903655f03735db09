"""The variables of a program's source, as a front end describes them to the debugger."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rrlab.machine.registers import Constant, Register
from rrlab.numerics.formats import Format

COMPONENTS = "xyzw"


class SourceMember(NamedTuple):
    name: str
    offset: int
    type: SourceType


@dataclass(frozen=True)
class SourceType:
    """A scalar, a sequence or a structure. Sizes and offsets count bytes in memory, and scalars in registers."""

    size: int
    format: Format | None = None  # of a scalar
    element: SourceType | None = None
    count: int = 0
    stride: int = 0
    is_vector: bool = False
    members: Sequence[SourceMember] = ()


@dataclass(frozen=True)
class SourceVariable:
    """A variable, or a part of one. It lies in `registers` from `start` on, or else at that generic address."""

    name: str
    type: SourceType
    start: int = 0
    registers: Sequence[Register | Constant | None] | None = None  # None for a scalar that the compiler did not keep
    frame: Register | None = None  # whose value is added to the address

    def element(self, index: int) -> SourceVariable:
        kind = self.type
        assert kind.element
        has_letter = kind.is_vector and kind.count <= len(COMPONENTS)
        name = f"{self.name}.{COMPONENTS[index]}" if has_letter else f"{self.name}[{index}]"
        return replace(self, name=name, type=kind.element, start=self.start + index * kind.stride)

    def members(self) -> dict[str, SourceVariable]:
        return {
            name: replace(self, name=f"{self.name}.{name}" if self.name else name, type=kind, start=self.start + offset)
            for name, offset, kind in self.type.members
        }

    def scalars(self) -> Iterator[SourceVariable]:
        if not self.type.size:
            return
        if self.type.format:
            yield self
        for part in map(self.element, range(self.type.count)) if self.type.element else self.members().values():
            yield from part.scalars()

    def scalar_at(self, address: int) -> SourceVariable | None:
        kind, offset = self.type, address - self.start
        if not 0 <= offset < kind.size:
            return None
        if kind.element:
            index = offset // max(kind.stride, 1)
            return self.element(index).scalar_at(address) if index < kind.count else None
        if kind.format:
            return self
        return next(filter(None, (each.scalar_at(address) for each in self.members().values())), None)


class Conventions(NamedTuple):
    """Where the words and the rules of languages differ, for the debugger and the checks."""

    advice_for_lines: str  # how to build code that names its lines of source
    advice_for_variables: str
    product: str  # the opcode of a matrix product
    group: str = "warp"  # lanes that run together
    misalignment: str = "A card faults too."
    register: str = "register"  # what a value of one thread is kept in
    preset: str = "a special register"
    names_registers: bool = False  # a register that has the name of a variable is that variable
    has_dynamic_shared: bool = True
    has_libraries: bool = False  # code that is inlined from other files is not the user's
    cites_source: bool = False  # users do not read the listing, so messages name the line of source
    needs_uniform_barriers: bool = False  # all threads of a block must reach the very same barrier
    barriers_skip_buffers: bool = False  # a barrier shows writes to global memory only with a fence for them
    hides_arrays: bool = False  # the code does not say which shared array an address is made from
    hides_atomic_stores: bool = False  # an atomic store is the same instruction as a plain one
    runs_in_step: bool = False  # a warp never parts, so each instruction is over for all its lanes before the next
    copies_unwritten: bool = False  # compilers copy variables that are not yet written, as a matter of course
