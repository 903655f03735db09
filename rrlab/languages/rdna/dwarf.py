"""A code object's debug information, of DWARF 4 or 5: the line and the scopes of each address."""

import functools
import itertools
import posixpath
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any, Generic, TypeAlias, TypeVar

from elftools.common.utils import struct_parse
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor
from elftools.dwarf.enums import ENUM_DW_AT, ENUM_DW_FORM, ENUM_DW_TAG
from elftools.dwarf.locationlists import LocationParser

from rrlab.languages.dwarf import Attribute, DebugEntry, Tag
from rrlab.languages.rdna import limits
from rrlab.languages.rdna.code_object import (
    CodeObject,
    CodeObjectError,
    Damage,
    MeteredBytes,
    check_limit,
    open_elf,
    reading,
)
from rrlab.text import decode_text

Place: TypeAlias = tuple[str, int]  # a file and a line
Expression: TypeAlias = list[tuple[str, *tuple[Any, ...]]]  # operations, without "DW_OP_", and their operands

_T = TypeVar("_T")
_EVERYWHERE = range(1 << 64)
_SCOPES = (Tag.FUNCTION, Tag.INLINED_CALL, Tag.BLOCK)
_RELATIVE = ("DW_FORM_ref1", "DW_FORM_ref2", "DW_FORM_ref4", "DW_FORM_ref8", "DW_FORM_ref_udata")
_NARROW_POINTERS = (2, 3, 5)  # the address classes of shared and private memory
_FORMS = {number: name for name, number in ENUM_DW_FORM.items()}
_PATH_FORMS = ("DW_FORM_string", "DW_FORM_strp", "DW_FORM_line_strp")


@dataclass(eq=False)
class TreeEntry(DebugEntry):
    die: Any = None  # as pyelftools has it
    parent: "TreeEntry | None" = None
    call: Place | None = None  # of an inlined function
    ranges: list[range] = field(default_factory=list)  # of a scope

    def outwards(self) -> Iterator["TreeEntry"]:
        entry: TreeEntry | None = self
        while entry:
            yield entry
            entry = entry.parent


class _Intervals(Generic[_T]):
    """Values by address. Where ranges nest, the innermost counts, and of equal ones the last."""

    def __init__(self, pairs: Iterable[tuple[range, _T]] = ()) -> None:
        self._starts: list[int] = [0]
        self._values: list[_T | None] = [None]
        around: list[tuple[int, _T]] = []
        for addresses, value in sorted(pairs, key=lambda pair: (pair[0].start, -pair[0].stop)):
            self._close(around, addresses.start)
            around.append((min(addresses.stop, around[-1][0]) if around else addresses.stop, value))
            self._starts.append(addresses.start)
            self._values.append(value)
        self._close(around, float("inf"))

    def _close(self, around: list[tuple[int, _T]], address: float) -> None:
        while around and around[-1][0] <= address:
            self._starts.append(around.pop()[0])
            self._values.append(around[-1][1] if around else None)

    def at(self, address: int) -> _T | None:
        return self._values[bisect_right(self._starts, address) - 1]


class DebugInformation:
    """A kernel runs without it. So where it cannot be read it is empty, and `problem` says why."""

    def __init__(self, module: CodeObject) -> None:
        self._name, self._work = module.name, 0
        self.problem: str | None = None
        self.entries: dict[int, TreeEntry] = {}  # by offset
        self.sources: dict[str, str] = {}  # from -gembed-source, by file
        self._lines: _Intervals[Place] = _Intervals()
        self._scopes: _Intervals[TreeEntry] = _Intervals()
        try:
            with reading(module.name, "debug information"):
                self._read(module)
        except CodeObjectError as error:
            self.problem, self.entries = str(error), {}

    def scope_at(self, address: int) -> TreeEntry | None:
        """The innermost."""
        return self._scopes.at(address)

    def stack_at(self, address: int) -> list[Place]:
        """Its own place, and then those of the calls that were inlined."""
        if (place := self._lines.at(address)) is None:
            return []
        scope = self.scope_at(address)
        return [place, *(each.call for each in (scope.outwards() if scope else ()) if each.call)]

    def expression(self, entry: TreeEntry, attribute: str, address: int) -> Expression:
        """Of a location, as it is at that address. Empty if there is none, or it cannot be read."""
        try:
            with reading(self._name, "debug information"):
                return self._expression(entry.die, attribute, address)
        except CodeObjectError:
            return []

    def _expression(self, die: Any, attribute: str, address: int) -> Expression:
        if attribute not in die.attributes:
            return []
        unit, info = die.cu, die.dwarfinfo
        given = LocationParser(info.location_lists()).parse_from_attribute(
            die.attributes[attribute], unit["version"], die
        )
        choices = _absolute(given, unit) if isinstance(given, list) else [(_EVERYWHERE, given)]
        data = next((each.loc_expr for addresses, each in choices if address in addresses), [])
        return [
            ("addr", info.get_addr(unit, each.args[0]))
            if each.op_name == "DW_OP_addrx"
            else (each.op_name.removeprefix("DW_OP_"), *each.args)
            for each in DWARFExprParser(unit.structs).parse_expr(data)
        ]

    def _read(self, module: CodeObject) -> None:
        elf = open_elf(self._name, module.data)
        if elf.get_section_by_name(".debug_info") is None:
            return
        sections = [each for each in elf.iter_sections() if each.name.startswith((".debug", ".eh_", ".gnu_debug"))]
        check_limit(self._name, sum(each.data_size for each in sections), "bytes of DWARF", limits.DEBUG_BYTES)
        if any(each.compressed and not each.data_size for each in sections) or elf.get_section_by_name(".zdebug_info"):
            raise Damage("its debug information is compressed in an unknown way")
        info = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        for name, section in vars(info).items():
            if isinstance(section, DebugSectionDescriptor) and name not in ("debug_loc_sec", "debug_loclists_sec"):
                section.stream.seek(0)
                setattr(info, name, section._replace(stream=MeteredBytes(section.stream.read())))
        lines: list[tuple[range, Place]] = []
        for unit in info.iter_CUs():
            _check_tables(info, unit)
            program = info.line_program_for_CU(unit)
            files = self._files(program, unit) if program else {}
            lines += self._rows(program, files) if program else ()
            self._read_entries(unit, files)
        scopes = [(addresses, each) for each in self.entries.values() for addresses in each.ranges]
        self._lines, self._scopes = _Intervals(lines), _Intervals(scopes)

    def _count(self, work: int) -> None:
        self._work += work
        check_limit(self._name, self._work, "attributes, ranges and lines in its DWARF", limits.DEBUG_ATTRIBUTES)

    def _files(self, program: Any, unit: Any) -> dict[int, str]:
        """Before DWARF 5, files and folders count from 1, and the unit names the folder 0."""
        folders = [_decoded(each) for each in program["include_directory"] or ()]
        if is_old := program["version"] < 5:
            own = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
            folders.insert(0, _decoded(own.value) if own else "")
        folders[1:] = [_joined(folders[0], each) for each in folders[1:]]
        listed = program["file_entry"] or ()
        self._count(len(listed) + len(folders))
        names = [_joined(folders[each.dir_index or 0], _decoded(each.name)) for each in listed]
        for name, described in zip(names, () if is_old else program["file_names"], strict=False):
            if (text := described.get("DW_LNCT_LLVM_source", b"")).strip():
                self.sources[name] = decode_text(text)
        return dict(enumerate(names, 1 if is_old else 0))

    def _rows(self, program: Any, files: dict[int, str]) -> Iterator[tuple[range, Place]]:
        """A linker puts the lines of a function that it drops at address 0."""
        self._count(program["unit_length"] // 4)
        states = [each.state for each in program.get_entries() if each.state]
        is_dropped = bool(states) and not states[0].address
        for state, following in itertools.pairwise(states):
            if state.end_sequence:
                is_dropped = not following.address
            elif state.line > 0 and state.address < following.address and not is_dropped:
                yield range(state.address, following.address), (files[state.file], state.line)

    def _read_entries(self, unit: Any, files: dict[int, str]) -> None:
        """One after the other, since damaged references to siblings could form a loop."""
        offset, end = unit.cu_die_offset, unit.cu_offset + unit.size
        parents: list[TreeEntry] = []
        while offset < end:
            die = unit.get_DIE_from_refaddr(offset)
            self._count(1 + len(die.attributes))
            offset += die.size
            if die.is_null():
                del parents[-1:]
                continue
            entry = self.entries[die.offset] = _entry(die, parents[-1] if parents else None, files)
            if entry.tag in _SCOPES:
                entry.ranges = [each for each in _ranges(die) if 0 < each.start < each.stop]
                self._count(len(entry.ranges))
            if die.has_children:
                parents.append(entry)
                check_limit(self._name, len(parents), "nested scopes", limits.NESTING)


debug_information = functools.lru_cache(maxsize=4)(DebugInformation)


def _entry(die: Any, parent: TreeEntry | None, files: dict[int, str]) -> TreeEntry:
    attributes = {
        ENUM_DW_AT.get(name, 0): each.value + die.cu.cu_offset if each.form in _RELATIVE else each.value
        for name, each in die.attributes.items()
    }
    if Attribute.NAME in attributes:
        attributes[Attribute.NAME] = _decoded(attributes[Attribute.NAME])
    entry = TreeEntry(ENUM_DW_TAG.get(die.tag, 0), attributes, die=die, parent=parent)
    if entry.tag == Tag.POINTER and attributes.get(Attribute.ADDRESS_CLASS) in _NARROW_POINTERS:
        attributes[Attribute.SIZE] = 4
    if entry.tag == Tag.INLINED_CALL and (line := int(attributes.get(Attribute.CALL_LINE, 0))) > 0:
        entry.call = files[attributes[Attribute.CALL_FILE]], line
    if parent:
        parent.children.append(entry)
    return entry


def _ranges(die: Any) -> list[range]:
    low, high, listed = map(die.attributes.get, ("DW_AT_low_pc", "DW_AT_high_pc", "DW_AT_ranges"))
    if listed:
        entries = die.dwarfinfo.range_lists().get_range_list_at_offset(listed.value, cu=die.cu)
        return [addresses for addresses, _ in _absolute(entries, die.cu)]
    if low and high:
        return [range(low.value, high.value if high.form.startswith("DW_FORM_addr") else low.value + high.value)]
    return []


def _absolute(entries: Iterable[Any], unit: Any) -> Iterator[tuple[range, Any]]:
    """The addresses of each entry in a list of ranges or of locations."""
    low = unit.get_top_DIE().attributes.get("DW_AT_low_pc")
    base = low.value if low else 0
    for each in entries:
        if hasattr(each, "base_address"):
            base = each.base_address
        else:
            start = 0 if each.is_absolute else base
            yield range(start + each.begin_offset, start + each.end_offset), each


def _check_tables(info: Any, unit: Any) -> None:
    """pyelftools would read any number of folders and files of DWARF 5, if their format takes no bytes."""
    if (start := unit.get_top_DIE().attributes.get("DW_AT_stmt_list")) is None:
        return
    stream, structs = info.debug_line_sec.stream, unit.structs
    struct_parse(structs.Dwarf_initial_length(""), stream, start.value)
    if struct_parse(structs.Dwarf_uint16(""), stream) < 5:
        return
    opcodes = stream.read(2 + structs.dwarf_format // 8 + 6)[-1]
    stream.read(max(opcodes - 1, 0))
    number = functools.partial(struct_parse, structs.Dwarf_uleb128(""), stream)
    for _table in ("folders", "files"):
        forms = [_FORMS[form] for _, form in [(number(), number()) for _ in range(stream.read(1)[0])]]
        if forms[0] not in _PATH_FORMS or (count := number()) > limits.SYMBOLS // len(forms):
            raise Damage("its table of source files cannot be read")
        for form in forms * count:
            struct_parse(structs.Dwarf_dw_form[form], stream)


def _decoded(name: bytes) -> str:
    return name[: limits.NAME_BYTES].decode(errors="replace")


def _joined(folder: str, name: str) -> str:
    """Of a compiler on any system."""
    is_absolute = name.startswith("/") or PureWindowsPath(name).is_absolute()
    return posixpath.normpath(name if is_absolute else posixpath.join(folder, name))
