"""The variables of a kernel's source, from the DWARF 2 sections that `nvcc -G` writes into PTX as text.

An address of code is a label there, so ranges become lines of the listing. A register's number spells its name.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from rrlab.languages.dwarf import Attribute, DebugEntry, Tag, type_at, whole_attributes
from rrlab.machine.registers import Register
from rrlab.machine.symbols import SourceType, SourceVariable

_SECTION = re.compile(r"\.section\s+(\.debug_\w+)\s*\{([^{}]*)\}")
_DATA = re.compile(r"\.b(8|16|32|64)[ \t]+([^\n/]+)")
_LABEL = re.compile(r"\s*([\w$]+):")
_DEEPEST = 64  # entries inside entries
_UNFIT = (LookupError, ValueError, TypeError, AttributeError)  # the kernel runs without its debug information

_NUMBER_SIZES = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 4, 0x17: 4}  # by form
_REFERENCE_SIZES = {0x11: 1, 0x12: 2, 0x13: 4, 0x14: 8}
_BLOCK_SIZES = {0x0A: 1, 0x03: 2, 0x04: 4}
_STRING, _VARIABLE_LENGTH = 0x08, (0x0D, 0x0F)
_ADDRESS, _PLUS, _REGISTER = 0x03, 0x23, 0x90  # operations of a location


class Home(NamedTuple):
    """Where a variable of the PTX lies: a generic address, to which a frame register may be added."""

    address: int
    frame: Register | None = None


class _Bytes:
    """A section, or a block in one. The first byte of a symbol's address holds its name."""

    def __init__(self, items: list[int | str], at: int = 0) -> None:
        self.items, self.at = items, at

    @property
    def is_over(self) -> bool:
        return self.at >= len(self.items)

    def block(self, size: int) -> list[int | str]:
        if self.at + size > len(self.items):
            raise ValueError("the section is cut short")
        self.at += size
        return self.items[self.at - size : self.at]

    def value(self, size: int) -> int | str:
        items = self.block(size)
        return items[0] if isinstance(items[0], str) else int.from_bytes(bytes(map(int, items)), "little")

    def number(self, size: int = 1) -> int:
        return int(self.value(size))

    def leb128(self) -> int:
        number = 0
        for shift in range(0, 7 * 32, 7):
            number |= ((byte := self.number()) & 127) << shift
            if byte < 128:
                return number
        raise ValueError("the number is too long")

    def string(self) -> str:
        return bytes(iter(self.number, 0)).decode(errors="replace")


class KernelSymbols:
    """`homes` has the PTX's variables by name, and `registers` those of each function by its first line."""

    def __init__(self, text: str, homes: Mapping[str, Home], registers: Mapping[int, Mapping[str, Register]]) -> None:
        self._text, self._homes, self._registers = text, homes, registers
        self._entries: dict[int, DebugEntry] = {}  # by offset

    def visible(self, line: int) -> list[SourceVariable]:
        """The innermost first."""
        found = [self._variable(each, line) for unit in self._units for each in self._declared(unit, line)]
        return [each for each in reversed(found) if each]

    @cached_property
    def in_memory(self) -> list[SourceVariable]:
        """Those that have one address for the whole run."""
        entries = (each for _ in self._units[:1] for each in self._entries.values() if each.tag == Tag.VARIABLE)
        found = (self._variable(each, 0) for each in entries)
        return [each for each in found if each and each.registers is None and each.frame is None]

    def _declared(self, scope: DebugEntry, line: int) -> Iterator[DebugEntry]:
        yield from (each for each in scope.children if each.tag in (Tag.VARIABLE, Tag.PARAMETER))
        for each in scope.children:
            if self._covers(each.attributes.get(Attribute.LOW), each.attributes.get(Attribute.HIGH), line):
                yield from self._declared(each, line)

    def _covers(self, low: object, high: object, line: int) -> bool:
        return self._labels.get(str(low), line + 1) <= line < self._labels.get(str(high), 0)

    def _variable(self, entry: DebugEntry, line: int) -> SourceVariable | None:
        """One that has no place on that line still hides others of its name."""
        attributes = whole_attributes(entry, self._entries)
        if not isinstance(name := attributes.get(Attribute.NAME), str):
            return None
        with suppress(*_UNFIT):
            kind, location = (
                type_at(attributes[Attribute.TYPE], self._entries),
                self._location(attributes[Attribute.LOCATION], line),
            )
            operation = location.number()
            if operation == _REGISTER and kind.format:
                spelt = location.leb128()
                register = self._registers_at(line)[spelt.to_bytes(32, "big").lstrip(b"\0").decode()]
                if location.is_over:
                    return SourceVariable(name, replace(kind, size=1), registers=[register])
            elif operation == _ADDRESS:
                address, frame = self._homes[str(location.value(8))]
                if location.is_over or (
                    location.number() == _PLUS and (address := address + location.leb128()) and location.is_over
                ):
                    return SourceVariable(name, kind, address, frame=frame)
        return SourceVariable(name, SourceType(0), registers=())

    def _location(self, given: int | str | list[int | str], line: int) -> _Bytes:
        if isinstance(given, list):
            return _Bytes(given)
        ranges = _Bytes(self._sections[".debug_loc"], _offset(given))
        while low := ranges.value(8):
            high, location = ranges.value(8), ranges.block(ranges.number(2))
            if self._covers(low, high, line):
                return _Bytes(location)
        raise LookupError("it has no place there")

    def _registers_at(self, line: int) -> Mapping[str, Register]:
        return self._registers[max(start for start in self._registers if start <= line)]

    @cached_property
    def _units(self) -> list[DebugEntry]:
        top = DebugEntry(0, {})
        with suppress(*_UNFIT):
            data = _Bytes(self._sections[".debug_info"])
            while not data.is_over:
                start, length, _ = data.at, data.number(4), data.number(2)
                abbreviations, _ = self._abbreviations(_offset(data.value(4))), data.number()
                parents = [top]
                while data.at < start + 4 + length and 0 < len(parents) < _DEEPEST:
                    offset = data.at
                    if not (code := data.leb128()):
                        parents.pop()
                        continue
                    tag, has_children, forms = abbreviations[code]
                    entry = self._entries[offset] = DebugEntry(
                        tag, {key: _read(data, form, start) for key, form in forms}
                    )
                    if isinstance(place := entry.attributes.get(Attribute.OFFSET), list):
                        entry.attributes[Attribute.OFFSET] = _Bytes(place, 1).leb128()
                    parents[-1].children.append(entry)
                    if has_children:
                        parents.append(entry)
                data.at = start + 4 + length
        return top.children

    def _abbreviations(self, start: int) -> dict[int, tuple[int, int, list[tuple[int, int]]]]:
        """By code: the tag, whether it has children, and its attributes with their forms."""
        data = _Bytes(self._sections[".debug_abbrev"], start)
        return {
            code: (data.leb128(), data.number(), list(iter(lambda: (data.leb128(), data.leb128()), (0, 0))))
            for code in iter(data.leb128, 0)
        }

    @cached_property
    def _sections(self) -> dict[str, list[int | str]]:
        sections: dict[str, list[int | str]] = {}
        for name, body in _SECTION.findall(self._text):
            items = sections.setdefault(name, [])
            for bits, words in _DATA.findall(body):
                size = int(bits) // 8
                for word in map(str.strip, words.split(",")):
                    is_number = word.lstrip("-")[:1].isdigit()
                    items += (
                        (int(word, 0) % (1 << 8 * size)).to_bytes(size, "little")
                        if is_number
                        else [word, *bytes(size - 1)]
                    )
        return sections

    @cached_property
    def _labels(self) -> dict[str, int]:
        found = ((_LABEL.match(line), number) for number, line in enumerate(self._text.split("\n"), 1))
        return {label[1]: number for label, number in found if label}


def _read(data: _Bytes, form: int, unit: int) -> int | str | list[int | str]:
    if form == _STRING:
        return data.string()
    if form in _VARIABLE_LENGTH:
        return data.leb128()
    if form in _BLOCK_SIZES:
        return data.block(data.number(_BLOCK_SIZES[form]))
    if form in _REFERENCE_SIZES:
        return unit + data.number(_REFERENCE_SIZES[form])
    return data.value(_NUMBER_SIZES[form])


def _offset(value: object) -> int:
    """Of a number, or of a place in a section such as `.debug_loc+16`."""
    return value if isinstance(value, int) else int(str(value).partition("+")[2] or 0)
