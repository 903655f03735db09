"""A module as text, one instruction a line, and the source that it carries."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.module import Instruction, SpirvModule, string_of
from rrlab.languages.spirv.symbols import ShaderSymbols
from rrlab.machine.program import Listing, Origin, file_name
from rrlab.machine.registers import Register
from rrlab.machine.state import LANES
from rrlab.machine.symbols import Conventions, SourceVariable
from rrlab.text import printable

_LONGEST_STRING = 80
_LONGEST_NAME = 32
_MOST_MARKERS = 4  # between a line's marker and its first instruction
_NAMED = ("OpVariable", "OpFunction", "OpFunctionParameter")
# A branch copies for the phis of its target.
_RENAMING = ("OpLoad", "OpStore", "OpCopyMemory", "OpReturnValue", "OpBranch", "OpBranchConditional", "OpSwitch")


class SpirvListing(Listing):
    """`callers` has, for an instruction of an inlined function, the source lines of its calls from the inside out."""

    conventions = Conventions(
        advice_for_lines="Build it with glslang -g, or with -gVS if it is optimised.",
        advice_for_variables="Build the shader with glslang -gVS to keep their names.",
        product="OpCooperativeMatrixMulAddKHR",
        group="subgroup",
        misalignment="Vulkan leaves that undefined.",
        register="variable",
        preset="a built-in",
        names_registers=True,
        has_dynamic_shared=False,
        cites_source=True,
        needs_uniform_barriers=True,
        barriers_skip_buffers=True,
        copies_unwritten=True,
    )

    def __init__(
        self,
        module: SpirvModule,
        callers: Mapping[Origin, Sequence[tuple[str, int]]],
        symbols: ShaderSymbols,
        subgroup: int,
    ) -> None:
        self._symbols, self._subgroup = symbols, subgroup
        self.name, self._module, self._callers = module.name, module, callers

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        return "\n".join(map(self._line, self._module.instructions))

    def instruction(self, origin: Origin) -> str:
        return self._line(self._module.instructions[origin.line - 1]).strip()

    def source_lines(self, origin: Origin) -> Sequence[tuple[str, int]]:
        source = self._module.instructions[origin.line - 1].source
        return [source, *self._symbols.inlined_calls(origin), *self._callers.get(origin, ())] if source else []

    def source_text(self, file: str) -> Mapping[int, str]:
        return dict(enumerate(self._module.sources[file].split("\n"), 1)) if file in self._module.sources else {}

    def variables(self, origin: Origin) -> Iterator[SourceVariable]:
        return self._symbols.visible(origin)

    def variables_in_memory(self) -> Sequence[SourceVariable]:
        return self._symbols.in_memory

    def variable_in(self, register: Register) -> str | None:
        return self._symbols.by_register.get(register)

    def only_renames(self, origin: Origin) -> bool:
        return origin.opcode in _RENAMING

    def warp_name(self, warp: int) -> str:
        number, lane = divmod(LANES * warp, self._subgroup)
        return str(number) + (f", {'upper' if lane else 'lower'} half" if self._subgroup > LANES else "")

    def _line(self, instruction: Instruction) -> str:
        if instruction.name in ("OpLine", "OpExtInst.DebugLine") and (source := self._source_after(instruction)):
            return printable(f"// {file_name(source[0])}:{source[1]}")
        words = [instruction.name.replace(".", " ", 1), *([self._id(instruction.type)] if instruction.type else [])]
        result = f"{self._id(instruction.result)} =" if instruction.result else ""
        return f"{result:>14} {' '.join([*words, *self._operands(instruction)])}"

    def _source_after(self, marker: Instruction) -> tuple[str, int] | None:
        """What the instructions that a marker stands before come from."""
        following = self._module.instructions[marker.line : marker.line + _MOST_MARKERS]
        first = next((each for each in following if each.source or each.name == marker.name), None)
        return first.source if first and first.name != marker.name else None

    def _operands(self, instruction: Instruction) -> Iterator[str]:
        if instruction.name in ("OpConstant", "OpSpecConstant"):
            yield self._number(instruction)
            return
        words = deque(instruction.operands)
        for kind, quantifier in instruction.signature.operands if instruction.signature else [("IdRef", "*")]:
            while words:
                yield from self._operand(kind, words)
                if quantifier != "*":
                    break
        yield from map(self._id, words)

    def _operand(self, kind: str, words: deque[int]) -> Iterator[str]:
        if not words:
            return
        description = grammar.operand_kinds()[kind]
        if kind == "LiteralString":
            taken = [words.popleft()]
            while words and taken[-1] >> 24:
                taken.append(words.popleft())
            text = string_of(taken)
            yield json.dumps(text if len(text) <= _LONGEST_STRING else f"{text[:_LONGEST_STRING]}...")
        elif description["category"] == "Composite":
            for base in description["bases"]:
                yield from self._operand(base, words)
        elif description["category"] in ("ValueEnum", "BitEnum"):
            word = words.popleft()
            is_mask = description["category"] == "BitEnum" and word
            values = [1 << bit for bit in range(32) if word >> bit & 1] if is_mask else [word]
            yield "|".join(grammar.name_of(kind, value) for value in values)
            for enumerant in filter(None, map(grammar.enumerants(kind).get, values)):
                for parameter in enumerant.parameters:
                    yield from self._operand(parameter, words)
        else:
            yield self._id(words.popleft()) if description["category"] == "Id" else str(words.popleft())

    def _id(self, number: int) -> str:
        return f"%{self._names.get(number, number)}"

    def _number(self, constant: Instruction) -> str:
        kind, data = self._module.declarations.get(constant.type), np.array(constant.operands, "<u4").tobytes()
        match kind and (kind.name, *kind.operands):
            case ("OpTypeFloat", 16 | 32 | 64 as bits) if len(data) >= bits // 8:
                return str(np.frombuffer(data, f"<f{bits // 8}", 1)[0])
        is_signed = kind is not None and kind.name == "OpTypeInt" and any(kind.operands[1:])
        return str(int.from_bytes(data, "little", signed=is_signed))

    @cached_property
    def _names(self) -> dict[int, str]:
        """The user's own, or ones made of a type's or a constant's content. A name that is taken gets the id too."""
        names: dict[int, str] = {}
        for key, each in self._module.declarations.items():
            match (each.name, *each.operands):
                case ("OpTypeBool" | "OpTypeVoid",):
                    names[key] = each.name.removeprefix("OpType").lower()
                case ("OpTypeInt", bits, is_signed):
                    names[key] = f"{'s' if is_signed else 'u'}{bits}"
                case ("OpTypeFloat", bits):
                    names[key] = f"f{bits}"
                case ("OpTypeVector", int(element), count):
                    names[key] = f"{names.get(element, element)}x{count}"
                case ("OpTypePointer", int(storage), int(element)):
                    names[key] = f"{grammar.name_of('StorageClass', storage)}_{names.get(element, element)}"
                case ("OpConstant", *_):
                    names[key] = f"{names.get(each.type, '')}_{self._number(each)}"
        # The debugger knows the values inside functions by their ids.
        values = {each.result for each in self._module.instructions if each.type and each.name not in _NAMED}
        for target, name in self._module.names.items():
            if isinstance(target, int) and name and (target not in values or target in self._module.declarations):
                names[target] = re.sub(r"[^\w.]", "_", name.partition("(")[0], flags=re.ASCII)
        names = {key: name[:_LONGEST_NAME] for key, name in names.items()}
        counts = Counter(names.values())
        return {key: name if counts[name] == 1 else f"{name}_{key}" for key, name in names.items()}
