"""A code object's disassembly, and the lines of HIP that it was compiled from."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from rrlab.languages.graphs import post_order
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.code_object import CodeObject, KernelDescriptor
from rrlab.languages.rdna.dwarf import DebugInformation, debug_information
from rrlab.languages.rdna.symbols import WaveSymbols
from rrlab.languages.rdna.syntax import Disassembly
from rrlab.machine.program import Listing, Origin, file_name
from rrlab.machine.symbols import Conventions, SourceVariable
from rrlab.text import printable_line


class RdnaListing(Listing):
    """The debug information is read when it is first asked for, which a replay never does."""

    conventions = Conventions(
        advice_for_lines="Build it with -gline-tables-only.",
        advice_for_variables="Build it with -g, or read registers with register().",
        product="v_wmma",
        group="wave",
        has_libraries=True,
        cites_source=True,
        copies_unwritten=True,
        hides_arrays=True,
        hides_atomic_stores=True,
        runs_in_step=True,
    )

    def __init__(
        self, module: CodeObject, disassembly: Disassembly, kernel: KernelDescriptor, code: WaveBuilder
    ) -> None:
        self.name, self._module, self._disassembly, self._kernel = module.name, module, disassembly, kernel
        self._register, self._references = code.used_register, code.reach.references
        self._instructions = {each.origin: each for each in disassembly.instructions.values()}

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        """An instruction names its line of source where that is not the last one's."""
        lines, last = self._disassembly.text.split("\n"), None
        for origin in self._instructions:
            if (stack := self.source_lines(origin)) and stack != last:
                places = " in ".join(f"{file_name(file)}:{line}" for file, line in stack)
                lines[origin.line - 1] += printable_line(f"  {places}")
            last = stack
        return "\n".join(lines)

    def instruction(self, origin: Origin) -> str:
        return self._instructions[origin].text if origin in self._instructions else "the wave starts"

    def source_lines(self, origin: Origin) -> Sequence[tuple[str, int]]:
        return self._debug.stack_at(self._instructions[origin].address) if origin in self._instructions else ()

    def source_text(self, file: str) -> Mapping[int, str]:
        sources = self._debug.sources
        return dict(enumerate(sources[file].split("\n"), 1)) if file in sources else {}

    def call_depth(self, origin: Origin) -> int:
        return self._depths.get(self._function_at(self._address(origin)), 0)

    def variables(self, origin: Origin) -> Iterable[SourceVariable]:
        return self._symbols.visible(self._address(origin))

    def variables_in_memory(self) -> Sequence[SourceVariable]:
        return self._symbols.in_memory

    def _address(self, origin: Origin) -> int:
        return self._instructions[origin].address if origin in self._instructions else self._kernel.entry

    @cached_property
    def _debug(self) -> DebugInformation:
        debug = debug_information(self._module)
        if debug.problem:
            self.conventions = self.conventions._replace(
                advice_for_lines=debug.problem, advice_for_variables=debug.problem
            )
        return debug

    @cached_property
    def _symbols(self) -> WaveSymbols:
        return WaveSymbols(self._module, self._kernel, self._debug, self._register, has_calls=len(self._depths) > 1)

    @cached_property
    def _starts(self) -> list[int]:
        functions = (each.address for each in self._module.symbols.values() if each.is_function)
        return sorted({0, self._kernel.entry, *functions})

    def _function_at(self, address: int) -> int:
        return self._starts[bisect_right(self._starts, address) - 1]

    @cached_property
    def _depths(self) -> dict[int, int]:
        """By the start of each function: its place in an order with callers first, as far as recursion allows."""
        callees = defaultdict(list)
        for source, target in sorted(self._references):
            callees[self._function_at(source)].append(self._function_at(target))
        finished = post_order(self._kernel.entry, lambda function: reversed(callees[function]))
        return {function: depth for depth, function in enumerate(reversed(finished))}
