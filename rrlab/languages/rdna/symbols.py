"""The variables of a kernel's source, from the object's symbols and from what `-g` adds.

clang describes a variable of an optimised kernel only where it has a register to itself or is a constant.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from rrlab.languages.dwarf import Attribute, Tag, type_at, whole_attributes
from rrlab.languages.rdna.code_object import BASE, CodeObject, KernelDescriptor
from rrlab.languages.rdna.dwarf import DebugInformation, Expression, TreeEntry
from rrlab.machine.registers import Constant, Register
from rrlab.machine.state import WINDOWS
from rrlab.machine.symbols import SourceMember, SourceType, SourceVariable
from rrlab.numerics.formats import PRED, U8, U32

_UNFIT = (LookupError, ValueError, TypeError)  # of a type or a place that rrlab cannot follow
# DWARF's numbers for registers, each range with its first one.
_REGISTERS = {range(32, 96): ("s", 0), range(1088, 1130): ("s", 64), range(1536, 1792): ("v", 0)}
_SHARED_SPACES = ("lit2", "lit3")
_OPTIMISED = {0x7A, 0x2117}  # DW_AT_call_all_calls, and its forerunner in DWARF 4
_MOST_IN_REGISTERS = 1024  # bytes
_COMPILERS_OWN = re.compile(r"__hip_cuid_|__oclc_|.*\.kd$")
_PART = re.compile(r"\D{0,4}(\d{1,4})")
_PAIR = SourceType(2, members=[SourceMember("low", 0, SourceType(1, U32)), SourceMember("high", 1, SourceType(1, U32))])

_Held = Register | Constant | None


class WaveSymbols:
    """`register` gives the machine's register of a name such as "v1", if the kernel uses it."""

    def __init__(
        self,
        module: CodeObject,
        kernel: KernelDescriptor,
        debug: DebugInformation,
        register: Callable[[str], Register | None],
        has_calls: bool,
    ) -> None:
        self._module, self._kernel, self._debug = module, kernel, debug
        self._register, self._has_calls = register, has_calls

    def visible(self, address: int) -> Iterator[SourceVariable]:
        """The innermost first. One that has no place there still hides others of its name."""
        innermost = self._debug.scope_at(address)
        scopes = list(innermost.outwards()) if innermost else []
        function = next((each for each in scopes if each.tag == Tag.FUNCTION), None)
        frame = self._debug.expression(function, "DW_AT_frame_base", address) if function else []
        for scope in scopes:
            for entry in self._declared(scope):
                if name := self._attributes(entry).get(Attribute.NAME):
                    placed = self._static.get(entry) or self._local(name, entry, address, frame)
                    yield placed or SourceVariable(name, SourceType(0), registers=())
            if scope.tag != Tag.BLOCK:
                break
        yield from (each for entry, each in self._static.items() if not _is_in_function(entry))
        yield from self._undescribed

    @cached_property
    def in_memory(self) -> list[SourceVariable]:
        return [*self._static.values(), *self._undescribed]

    def _attributes(self, entry: TreeEntry) -> dict[int, Any]:
        return whole_attributes(entry, self._debug.entries)

    def _type(self, entry: TreeEntry) -> SourceType | None:
        with suppress(*_UNFIT):
            return type_at(self._attributes(entry)[Attribute.TYPE], self._debug.entries)
        return None

    def _declared(self, scope: TreeEntry) -> Iterator[TreeEntry]:
        """The original of an inlined function has its static variables, and those of which no copy is left."""
        origin = scope.attributes.get(Attribute.ORIGIN)
        original = self._debug.entries.get(origin) if isinstance(origin, int) else None
        for each in (*scope.children, *(original.children if original else ())):
            if isinstance(each, TreeEntry) and each.tag in (Tag.VARIABLE, Tag.PARAMETER):
                yield each

    # Variables with one address.

    @cached_property
    def _static(self) -> dict[TreeEntry, SourceVariable]:
        found, shared = {}, {}
        for entry in self._debug.entries.values():
            name = entry.attributes.get(Attribute.NAME)
            if entry.tag != Tag.VARIABLE or not name:
                continue
            is_fixed = isinstance(entry.attributes.get(Attribute.LOCATION), list)
            place = self._debug.expression(entry, "DW_AT_location", 0) if is_fixed else []
            match _without_space(place):
                case [("addr", int(address))] if 0 < address < len(self._module.image) and not _is_shared(place):
                    if kind := self._type(entry):
                        found[entry] = SourceVariable(name, kind, BASE + address)
                case _ if _is_shared(place) or _may_be_shared(entry):
                    if self._belongs_to_kernel(entry) and (kind := self._type(entry)) and kind.size:
                        shared[entry] = SourceVariable(name, kind)
        return found | dict(self._laid_out(shared))

    def _belongs_to_kernel(self, entry: TreeEntry) -> bool:
        function = next((each for each in entry.outwards() if each.tag == Tag.FUNCTION), None)
        return function is None or function in self._functions

    @cached_property
    def _functions(self) -> set[TreeEntry | None]:
        """The kernel's own, and the originals of those that were inlined into it."""
        innermost = self._debug.scope_at(self._kernel.entry)
        own = next((each for each in (innermost.outwards() if innermost else ()) if each.tag == Tag.FUNCTION), None)
        calls = (each for each in self._debug.entries.values() if each.tag == Tag.INLINED_CALL)
        origins = (each.attributes.get(Attribute.ORIGIN) for each in calls if own and own in each.outwards())
        return {own, *(self._debug.entries.get(each) for each in origins if isinstance(each, int))}

    def _laid_out(self, shared: dict[TreeEntry, SourceVariable]) -> Iterator[tuple[TreeEntry, SourceVariable]]:
        """clang gives no addresses in shared memory. They are inferred, where the variables fill it exactly.

        LLVM packs them by falling alignment and size, and aligns those of over 8 bytes to at least 16. What called
        functions use comes first. Those that it sorts by their mangled names are placed only within one function.
        """
        sizes = [each.type.size for each in shared.values()]
        is_kernels_alone = not self._has_calls or all(map(self._is_in_plain_function, shared))
        is_by_size = is_kernels_alone and all(
            size % _alignment(size) == 0 and entry.attributes.get(Attribute.ALIGNMENT, 1) in range(_alignment(size) + 1)
            for entry, size in zip(shared, sizes, strict=True)
        )
        if sum(sizes) != self._kernel.shared_size or not (len(shared) == 1 or is_by_size):
            return
        address = WINDOWS["shared"]
        for size in sorted(set(sizes), reverse=True):
            alike = [entry for entry, each in shared.items() if each.type.size == size]
            names = {f"{len(shared[entry].name)}{shared[entry].name}": entry for entry in alike}
            is_ordered = len(names) == len(alike) and len({each.parent for each in alike}) == 1
            if len(alike) == 1 or (is_ordered and _is_in_function(alike[0])):
                for number, name in enumerate(sorted(names)):
                    yield names[name], replace(shared[names[name]], start=address + number * size)
            address += size * len(alike)

    def _is_in_plain_function(self, entry: TreeEntry) -> bool:
        """An optimiser may move a variable's address into a function that is called with it."""
        optimised = (each for each in self._functions if each and _OPTIMISED & each.attributes.keys())
        return _is_in_function(entry) and not any(optimised)

    @cached_property
    def _undescribed(self) -> list[SourceVariable]:
        """A symbol has no type, so `table.bytes[12]` names a place in it."""
        described = {each.start for each in self._static.values()}
        found = []
        for name, (address, size, is_function) in self._module.symbols.items():
            if size and not is_function and BASE + address not in described and not _COMPILERS_OWN.match(name):
                data = SourceMember("bytes", 0, SourceType(size, None, SourceType(1, U8), size, 1))
                found.append(SourceVariable(_demangled(name), SourceType(size, members=[data]), BASE + address))
        return found

    # Variables of a thread.

    def _local(self, name: str, entry: TreeEntry, address: int, frame: Expression) -> SourceVariable | None:
        if (kind := self._type(entry)) is None:
            return None
        place = self._debug.expression(entry, "DW_AT_location", address)
        if isinstance(constant := entry.attributes.get(Attribute.CONSTANT), int):
            place = [("constu", constant), ("stack_value",)]
        match _without_space(place), frame:
            case [("fbreg", int(offset))], []:
                return SourceVariable(name, kind, WINDOWS["local"] + offset)
            case [("fbreg", int(offset))], [("regx", int(number))] if base := self._numbered(number):
                return SourceVariable(name, kind, WINDOWS["local"] + offset, frame=base)
        if kind.size > _MOST_IN_REGISTERS or not (pieces := dict(self._pieces(place, kind.size)) if place else {}):
            return None
        held: list[_Held] = []
        counted = _in_registers(kind, 0, pieces, held)
        return SourceVariable(name, counted, registers=held)

    def _pieces(self, place: Expression, whole: int) -> Iterator[tuple[int, tuple[int, Register | int]]]:
        """By the offset of each piece that is known: its size, and its register or value."""
        offset, start = 0, 0
        for end, (operation, *operands) in enumerate(place if place[-1][0] == "piece" else [*place, ("piece", whole)]):
            if operation == "bit_piece":
                return
            if operation == "piece":
                if (value := self._value(place[start:end])) is not None:
                    yield offset, (operands[0], value)
                offset, start = offset + operands[0], end + 1

    def _value(self, piece: Expression) -> Register | int | None:
        """LLVM 22 writes a value in a register as if the register held its address in a space."""
        match piece:
            case [("regx", int(number))] | [("bregx", int(number), 0), ("lit1",), ("swap",), ("xderef",)]:
                return self._numbered(number)
        match _without_space(piece[:-1]) if piece[-1:] == [("stack_value",)] else []:
            case [("constu" | "consts", int(number))]:
                return number
            case [(str(operation),)] if operation.startswith("lit"):
                return int(operation.removeprefix("lit"))
        return None

    def _numbered(self, number: int) -> Register | None:
        for numbers, (kind, first) in _REGISTERS.items():
            if number in numbers:
                return self._register(f"{kind}{first + number - numbers.start}")
        return None


def _in_registers(
    kind: SourceType, offset: int, pieces: dict[int, tuple[int, Register | int]], held: list[_Held]
) -> SourceType:
    """The type with sizes that count scalars, which are added to `held`. A pair of registers is `low` and `high`."""
    start = len(held)
    if start > _MOST_IN_REGISTERS:
        return SourceType(0)
    if kind.format:
        size, value = pieces.get(offset, (0, None))
        if isinstance(value, int):
            held.append(Constant(value % (1 << 8 * kind.size), 8 * kind.size) if size >= kind.size else None)
        elif kind.size == 8:
            halves = (pieces.get(offset + each, (0, None)) for each in (0, 4))
            held += [half if size == 4 and isinstance(half, Register) else None for size, half in halves]
            return _PAIR
        else:
            held.append(value if kind.format is not PRED and size >= kind.size else None)  # a bool may be a lane mask
        return replace(kind, size=1)
    if kind.element and 0 < kind.count * kind.stride <= _MOST_IN_REGISTERS:
        parts = [_in_registers(kind.element, offset + index * kind.stride, pieces, held) for index in range(kind.count)]
        if all(each == parts[0] for each in parts):
            return replace(kind, size=len(held) - start, element=parts[0], stride=parts[0].size)
    members = [
        SourceMember(name, len(held) - start, _in_registers(member, offset + at, pieces, held))
        for name, at, member in kind.members
    ]
    return SourceType(len(held) - start if members else 0, members=members)


def _without_space(place: Expression) -> Expression:
    """Which number stands for which address space differs between versions of LLVM."""
    return place[:-3] if place[-2:] == [("swap",), ("xderef",)] else place


def _is_shared(place: Expression) -> bool:
    return len(place) == 4 and place[0][0] == "addr" and place[1][0] in _SHARED_SPACES


def _may_be_shared(entry: TreeEntry) -> bool:
    """LLVM 22 gives it no place at all. A function's static variables stand before its parameters."""
    if not entry.parent or Attribute.LOCATION in entry.attributes or Attribute.CONSTANT in entry.attributes:
        return False
    siblings = entry.parent.children
    first = next((each for each in siblings if each.tag == Tag.PARAMETER or each is entry), None)
    return first is entry and entry.parent.tag not in (Tag.BLOCK, Tag.INLINED_CALL, Tag.STRUCTURE, Tag.CLASS)


def _is_in_function(entry: TreeEntry) -> bool:
    return any(each.tag == Tag.FUNCTION for each in entry.outwards())


def _alignment(size: int) -> int:
    return min(1 << (size - 1).bit_length(), 16)


def _demangled(name: str) -> str:
    """The last part of a name such as _ZN3d4rL7weightsE. Any but so plain a name stays as it is."""
    at, last = 2, name
    while name.startswith(("_ZL", "_ZN")) and (found := _PART.match(name, at)):
        at = found.end() + int(found[1])
        last = name[found.end() : at]
    return last if name[at:] in ("", "E") else name
