"""DWARF's entries and the types that they describe, for the front ends whose compilers write it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from rrlab.machine.symbols import SourceMember, SourceType
from rrlab.numerics.formats import FORMATS, PRED, U32, U64

_DEEPEST = 64  # types inside types
_MOST_PARTS = 8192  # the entries of one type
_BOOLEAN, _ENCODINGS = 2, {4: "f", 5: "s", 6: "s", 7: "u", 8: "u"}
_SMALL_FLOATS = {
    "__half": "f16",
    "__bf16": "bf16",
    "__hip_bfloat16": "bf16",
    "__nv_bfloat16": "bf16",
    "__nv_fp8_e4m3": "e4m3",
    "__nv_fp8_e5m2": "e5m2",
}


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    PARAMETER = 0x05
    BLOCK = 0x0B
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCTURE = 0x13
    UNION = 0x17
    INHERITANCE = 0x1C
    INLINED_CALL = 0x1D
    BASE = 0x24
    FUNCTION = 0x2E
    VARIABLE = 0x34
    RVALUE_REFERENCE = 0x42


class Attribute(IntEnum):
    LOCATION = 0x02
    NAME = 0x03
    SIZE = 0x0B
    BIT_SIZE = 0x0D
    LOW = 0x11
    HIGH = 0x12
    CONSTANT = 0x1C
    UPPER_BOUND = 0x2F
    ORIGIN = 0x31
    ADDRESS_CLASS = 0x33
    COUNT = 0x37
    OFFSET = 0x38
    ENCODING = 0x3E
    TYPE = 0x49
    CALL_FILE = 0x58
    CALL_LINE = 0x59
    ALIGNMENT = 0x88
    VECTOR = 0x2107


@dataclass(eq=False)
class DebugEntry:
    """A name is a string, a member's offset a number, and a reference the offset of an entry in the section."""

    tag: int
    attributes: dict[int, Any]
    children: list[DebugEntry] = field(default_factory=list)


def whole_attributes(entry: DebugEntry, entries: Mapping[int, DebugEntry]) -> dict[int, Any]:
    """With those that an inlined copy leaves to its original."""
    origin = entry.attributes.get(Attribute.ORIGIN)
    original = entries.get(origin) if isinstance(origin, int) else None
    return (original.attributes if original else {}) | entry.attributes


def type_at(reference: int, entries: Mapping[int, DebugEntry]) -> SourceType:
    """Raises LookupError, TypeError or ValueError for one that is damaged, too large, or of a kind that rrlab lacks."""
    return _TypeReader(entries).type(reference, 0)


class _TypeReader:
    def __init__(self, entries: Mapping[int, DebugEntry]) -> None:
        self._entries, self._parts = entries, 0

    def type(self, reference: int, depth: int) -> SourceType:
        entry = self._entries[reference]
        self._parts += 1 + len(entry.children)
        if depth > _DEEPEST or self._parts > _MOST_PARTS:
            raise ValueError("the type is too large")
        numbers = _numbers(entry)
        size = numbers.get(Attribute.SIZE, 0)
        if size and (small := _SMALL_FLOATS.get(str(entry.attributes.get(Attribute.NAME)))):
            return SourceType(size, FORMATS[small])
        match entry.tag:
            case Tag.BASE | Tag.ENUMERATION:
                encoding = numbers.get(Attribute.ENCODING, 5)
                return SourceType(size, PRED if encoding == _BOOLEAN else FORMATS[f"{_ENCODINGS[encoding]}{8 * size}"])
            case Tag.POINTER | Tag.REFERENCE | Tag.RVALUE_REFERENCE:
                return SourceType(4, U32) if size == 4 else SourceType(8, U64)
            case Tag.ARRAY:
                kind = self.type(numbers[Attribute.TYPE], depth + len(entry.children) + 1)
                for bounds in map(_numbers, reversed(entry.children)):
                    count = bounds.get(Attribute.COUNT) or bounds.get(Attribute.UPPER_BOUND, -1) + 1
                    is_vector = Attribute.VECTOR in numbers
                    kind = SourceType(
                        size if is_vector and size else count * kind.size, None, kind, count, kind.size, is_vector
                    )
                return kind
            case Tag.STRUCTURE | Tag.CLASS | Tag.UNION:
                return SourceType(size, members=list(self._members(entry, depth)))
        return self.type(numbers[Attribute.TYPE], depth + 1)  # a typedef, const or volatile

    def _members(self, structure: DebugEntry, depth: int) -> Iterator[SourceMember]:
        """With those of its bases, and without bit fields and static members."""
        for member in structure.children:
            numbers = _numbers(member)
            if member.tag not in (Tag.MEMBER, Tag.INHERITANCE) or Attribute.BIT_SIZE in numbers:
                continue
            if (offset := numbers.get(Attribute.OFFSET)) is not None:
                kind = self.type(numbers[Attribute.TYPE], depth + 1)
                if member.tag == Tag.INHERITANCE:
                    yield from (each._replace(offset=offset + each.offset) for each in kind.members)
                else:
                    yield SourceMember(str(member.attributes.get(Attribute.NAME, "_")), offset, kind)


def _numbers(entry: DebugEntry) -> dict[int, int]:
    return {key: value for key, value in entry.attributes.items() if isinstance(value, int) and value >= 0}
