"""Between what a user knows and a program: operands, registers and lines of source.

Code may come from a stranger, so a path that it names is never opened. Source text comes from a file of the same
name among those that the user gives, or else from the code itself, or else from a source file beside a port's own.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

from rrlab.debugger.trace import Trace
from rrlab.errors import Error, suggestion
from rrlab.files import PathLike
from rrlab.machine.effects import Passing
from rrlab.machine.program import Listing, Origin, Step, file_name
from rrlab.machine.registers import TYPES, Constant, Register
from rrlab.machine.runtime.diagnosis import Whereabouts
from rrlab.machine.state import WINDOWS
from rrlab.numerics.formats import U32, U64, Format
from rrlab.options import as_list
from rrlab.text import decode_text, printable

_MOST_COPIES = 8  # to look through for a register's type
_SOURCE_SUFFIXES = (".cu", ".cuh", ".hip", ".cpp", ".h", ".hpp", ".comp", ".glsl", ".hlsl", ".slang")
Sources: TypeAlias = PathLike | Iterable[PathLike]


class Items(NamedTuple):
    items: tuple[Register | Constant, ...]
    format: Format  # of an element, of which an item may hold several


def results_of(step: Step) -> dict[str, Items]:
    if step.form is None:
        return {}
    items, formats = iter(step.results), step.effects.formats
    return {
        each.name: Items(tuple(next(items) for _ in each.widths), formats.get(each.name, each.type.element))
        for each in step.form.operands
        if each.is_written and each.widths
    }


def sources_of(step: Step) -> dict[str, Items]:
    items = (item for item in step.sources if isinstance(item, Register | Constant))
    if step.form is None:
        return {str(number): Items((item,), U32) for number, item in enumerate(items)}
    sources = {}
    for each in step.form.operands:
        if each.is_read and each.widths:
            element = U64 if each.passing is Passing.ADDRESS else step.effects.formats.get(each.name, each.type.element)
            sources[each.name] = Items(tuple(next(items) for _ in each.widths), element)
    return sources


class RegisterNames:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._program = trace, trace.program
        self._formats: dict[Register, Format] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._uses

    def find(self, name: str, time: int) -> tuple[Register, Format]:
        """Of several scopes' registers with the name, the nearest to the statement at that time; and what it holds."""
        if name not in self._uses:
            advice = suggestion(str(name), self._uses) if len(self._uses) < 5000 else ""
            raise Error(f"The kernel uses no register {name!r}.{advice}")
        here = int(self._trace.entries["row"][min(time, len(self._trace) - 1)])
        uses = self._uses[name]
        after = bisect_left(uses, here, key=lambda use: use[0])
        register = min(uses[max(after - 1, 0) : after + 1], key=lambda use: abs(use[0] - here + 0.25))[1]
        return register, self.format_of(register)

    def format_of(self, register: Register) -> Format:
        if register not in self._formats:
            self._formats[register] = self._usual_format(register)
        return self._formats[register]

    def visible(
        self, entries: Iterable[int], of: Callable[[Step], dict[str, Items]], with_guard: bool = False
    ) -> list[str]:
        steps = [self._trace.step_of(entry) for entry in entries]
        items: list[object] = [steps[-1].predicate] if with_guard else []
        items += [item for step in steps for operand in of(step).values() for item in operand.items]
        return list(dict.fromkeys(item.name for item in items if isinstance(item, Register) and item.is_visible))

    def _usual_format(self, register: Register) -> Format:
        """Registers are mostly declared as bits, so go by what writes it or else by what reads it."""
        steps = [self._program.steps[row] for row, each in self._uses.get(register.name, ()) if each is register]
        operands = (
            each for step in steps[:_MOST_COPIES] for of in (results_of, sources_of) for each in of(step).values()
        )
        formats = [each.format for each in operands if register in each.items and each.format.bits <= register.width]
        typed = [each for each in formats if each.is_float] or [each for each in formats if each.is_signed]
        return typed[0] if typed else _moved_float(register, steps[0]) if steps else TYPES[register.type].element

    @cached_property
    def _uses(self) -> dict[str, list[tuple[int, Register]]]:
        uses: dict[str, list[tuple[int, Register]]] = {}
        for row, step in enumerate(self._program.steps):
            for item in (*step.results, *step.sources, step.predicate):
                if type(item) is Register:
                    uses.setdefault(item.name, []).append((row, item))
        return uses


def _moved_float(register: Register, step: Step) -> Format:
    """The type of a float register whose bits the step moves into this one; or else this one's own."""
    match [each for each in sources_of(step).values() if register in step.results]:
        case [Items(items=[Register() as source], format=moved)] if (
            not moved.is_float and source.width == register.width
        ):
            if (declared := TYPES[source.type].element).is_float:
                return declared
    return TYPES[register.type].element


def is_visible(item: object) -> bool:
    return isinstance(item, Register) and item.is_visible


def variable_at(listing: Listing, place: Whereabouts, address: int) -> str | None:
    """The scalar of the source that lies there, such as `tile[3][1]`."""
    address = WINDOWS["shared"] + place.offset if place.rank else address
    scalars = (each.scalar_at(address) for each in listing.variables_in_memory())
    return next((printable(each.name) for each in scalars if each), None)


def place_name(listing: Listing, place: Whereabouts, address: int) -> str:
    """As the source has it, or else as a place in memory."""
    variable = variable_at(listing, place, address)
    return f"{variable} of rank {place.rank}" if variable and place.rank is not None else variable or str(place)


class SourceLine(NamedTuple):
    """`file` is as the code names it. `text` is None where it is not known."""

    file: str
    line: int
    text: str | None

    @property
    def place(self) -> str:
        return printable(f"{file_name(self.file)}:{self.line}")

    def __str__(self) -> str:
        return f"{self.place}  {printable(self.text)}" if self.text else self.place


def source_paths(sources: Sources) -> list[Path]:
    listed = as_list(sources)
    for each in listed:
        if not isinstance(each, str | os.PathLike) or not os.path.exists(each):
            raise Error(f"sources= takes source files or their folders, and {each!r} is neither.")
    return [Path(each).absolute() for each in listed]


class SourceMap:
    def __init__(self, listing: Listing, sources: Sources, code_folder: Path | None = None) -> None:
        self._listing, self._given, self._code_folder = listing, source_paths(sources), code_folder
        self._texts: dict[str, dict[int, str]] = {}

    def line_of(self, origin: Origin) -> SourceLine | None:
        """Of inlined code, the innermost line in the kernel's own file, and not one of a library's header."""
        if not (stack := self._listing.source_lines(origin)):
            return None
        own = (place for place in stack if place[0] == stack[-1][0] or self._given_file(place[0]))
        file, line = next(own) if self._listing.conventions.has_libraries else stack[0]
        return SourceLine(file, line, self.text_of(file).get(line, "").strip() or None) if line else None

    def cited(self, origin: Origin) -> str:
        """How a message names an instruction: "line 412", or "port.comp:19"."""
        source = self.line_of(origin) if self._listing.conventions.cites_source else None
        return source.place if source else f"line {origin.line}"

    def text_of(self, file: str) -> dict[int, str]:
        """The lines that are known, by number."""
        if file not in self._texts:
            embedded = dict(self._listing.source_text(file))
            path = self._given_file(file) or (None if embedded else self._file_beside(file))
            try:
                lines = decode_text(path.read_bytes()).split("\n") if path else []
            except OSError as error:
                raise Error(f"Cannot read {path}: {error.strerror}.") from None
            self._texts[file] = dict(enumerate(lines, 1)) or embedded
        return self._texts[file]

    def _file_beside(self, file: str) -> Path | None:
        path = self._code_folder and self._code_folder / file_name(file)
        return path if path and path.suffix in _SOURCE_SUFFIXES and os.path.isfile(path) else None

    def _given_file(self, file: str) -> Path | None:
        return self._given_by_name.get(file_name(file))

    @cached_property
    def _given_by_name(self) -> dict[str, Path]:
        files = (file for path in reversed(self._given) for file in (path.glob("*") if path.is_dir() else [path]))
        return {file.name: file for file in files if file.is_file()}
