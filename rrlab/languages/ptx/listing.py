"""A module's text, and the lines of CUDA or Python that it was compiled from."""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from rrlab.languages.ptx.dwarf import KernelSymbols
from rrlab.languages.ptx.syntax import Module
from rrlab.machine.program import Listing, Origin, file_name
from rrlab.machine.symbols import Conventions, SourceVariable

_POSITION = r"(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
_LOC = re.compile(rf"\s*\.loc\s+{_POSITION}(?:[^/]*inlined_at\s+{_POSITION})?")
_TRITON_CALLER = re.compile(r"@\[ ([^\s:]+):(\d{1,9})")
_QUOTED_LINE = re.compile(r"//(\S.{0,4095}?):(\d{1,9}) (.*)")  # from nvcc --source-in-ptx
_DEEPEST = 64  # inlined calls
_LONGEST_STATEMENT = 24  # lines


class PtxListing(Listing):
    conventions = Conventions(
        advice_for_lines="Build it with nvcc -lineinfo.",
        advice_for_variables="Only PTX from nvcc -G names its variables; read registers with register().",
        product="mma",
        has_libraries=True,
    )

    def __init__(
        self, module: Module, unlocated: Collection[Origin], depths: Mapping[Origin, int], symbols: KernelSymbols
    ) -> None:
        self._depths, self._symbols = depths, symbols
        self.name, self.text = module.name, module.text
        self._files, self._unlocated = module.files, unlocated

    def instruction(self, origin: Origin) -> str:
        lines = self._lines[origin.line - 1 : origin.line + _LONGEST_STATEMENT]
        text = " ".join(re.sub("//.*", "", line) for line in lines)
        found = re.search(rf"(@!?\s*\S+\s+)?(?<![\w.]){re.escape(origin.opcode)}(?![\w.])[^;]*", text)
        return " ".join(found[0].split()) if found else origin.opcode

    def last_line(self, origin: Origin) -> int:
        lines = self._lines[origin.line - 1 : origin.line + _LONGEST_STATEMENT]
        text = "\n".join(line.partition("//")[0] for line in lines)
        end = text.find(";", max(text.find(origin.opcode), 0))
        return origin.line + text.count("\n", 0, max(end, 0))

    def source_lines(self, origin: Origin) -> Sequence[tuple[str, int]]:
        numbers, stacks = self._stacks
        found = bisect_right(numbers, origin.line)
        return stacks[found - 1] if found and origin not in self._unlocated else ()

    def source_text(self, file: str) -> Mapping[int, str]:
        return self._quoted.get(file_name(file), {})

    def call_depth(self, origin: Origin) -> int:
        return self._depths.get(origin, 0)

    def variables(self, origin: Origin) -> list[SourceVariable]:
        return self._symbols.visible(origin.line)

    def variables_in_memory(self) -> list[SourceVariable]:
        return self._symbols.in_memory

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _stacks(self) -> tuple[list[int], list[list[tuple[str, int]]]]:
        """The line of each `.loc`, and its place with those of its callers. nvcc names one caller, and Triton all."""
        files = self._files
        by_name = {file_name(file): file for file in files.values()}
        latest: dict[tuple[str, ...], list[tuple[str, int]]] = {}
        numbers, stacks = [], []
        for number, text in enumerate(self._lines, 1):
            if found := _LOC.match(text):
                own, caller = found.groups()[:3], found.groups()[3:]
                callers = [(by_name.get(name, name), int(line)) for name, line in _TRITON_CALLER.findall(text)]
                if caller[0] and not callers:
                    callers = latest.get(caller) or [(files.get(int(caller[0]), "?"), int(caller[1]))]
                latest[own] = [(files.get(int(own[0]), "?"), int(own[1])), *callers[-_DEEPEST:]]
                numbers.append(number)
                stacks.append(latest[own])
        return numbers, stacks

    @cached_property
    def _quoted(self) -> dict[str, dict[int, str]]:
        quoted: dict[str, dict[int, str]] = {}
        for found in filter(None, map(_QUOTED_LINE.match, self._lines)):
            quoted.setdefault(file_name(found[1]), {})[int(found[2])] = found[3]
        return quoted
