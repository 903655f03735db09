"""Read a binary module into instructions, functions, names and decorations. It is not a validator."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from rrlab.errors import Error
from rrlab.languages.spirv import grammar

MAGIC = 0x07230203
MOST_BYTES = 32 << 20
MOST_INSTRUCTIONS = 1 << 20
LONGEST_NAME = 256  # a longer one is cut

_HEADER_WORDS = 5
_NEWEST_VERSION = 0x10600
_ENDS_BLOCK = frozenset(
    ("OpBranch", "OpBranchConditional", "OpSwitch", "OpReturn", "OpReturnValue", "OpUnreachable", "OpAbortKHR")
) | {"OpKill", "OpTerminateInvocation", "OpIgnoreIntersectionKHR", "OpTerminateRayKHR", "OpEmitMeshTasksEXT"}
_DEBUG_PRINTF = "NonSemantic.DebugPrintf"
_PREAMBLE = re.compile(r"\A(// OpModuleProcessed .*\n)+#line 1\n")  # which glslang puts before a source for SPIR-V 1.0

Words = Sequence[int]


class SpirvError(Error):
    """A shader is damaged, or uses something that rrlab does not implement."""


@dataclass(slots=True, eq=False)
class Instruction:
    """An extended instruction has a name such as "OpExtInst.Sqrt", and only its own operands."""

    line: int  # its position in the module, from 1, which is its line in the listing
    name: str
    type: int  # 0 if it has none
    result: int
    operands: Words
    signature: grammar.Signature | None
    source: tuple[str, int] | None = None  # the file and line that it was compiled from

    @property
    def ids(self) -> Words:
        """Its operands before the first that is a literal or a mask. No variable is named after that."""
        if self.name == "OpVariable":
            return self.operands[1:]
        return self.operands[: _first_literal(self.signature)]


@cache
def _first_literal(signature: grammar.Signature | None) -> int | None:
    kinds = [kind for kind, _ in signature.operands] if signature else []
    return next((at for at, kind in enumerate(kinds) if not kind.startswith(("Id", "PairId"))), None)


@dataclass(eq=False)
class SpirvFunction:
    head: Instruction
    parameters: list[Instruction] = field(default_factory=list)
    blocks: dict[int, list[Instruction]] = field(default_factory=dict)  # by label; each ends with its branch


class EntryPoint(NamedTuple):
    name: str
    model: str
    function: int


class SpirvModule:
    """Decorations are by id and then by name; those of a member by (id, member)."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.instructions: list[Instruction] = []
        self.declarations: dict[int, Instruction] = {}  # types, constants and global variables, in order
        self.functions: dict[int, SpirvFunction] = {}
        self.entry_points: list[EntryPoint] = []
        self.modes: dict[int, list[tuple[str, Words]]] = defaultdict(list)  # by function
        self.capabilities: set[str] = set()
        self.names: dict[int | tuple[int, int], str] = {}
        self.decorations: dict[int | tuple[int, int], dict[str, Words]] = defaultdict(dict)
        self.strings: dict[int, str] = {}

        self._source_parts: dict[str, list[str]] = {}
        self._grouped = 0  # decorations that were copied from groups
        self._sets: dict[int, str] = {}
        self._debug_sources: dict[int, str] = {}
        self._local_names: dict[int, str] = {}
        self._function: SpirvFunction | None = None
        self._block: list[Instruction] | None = None
        self._source: tuple[str, int] | None = None
        self._last_file = ""
        for instruction in self._split(data):
            try:
                self._file(instruction)
            except (LookupError, ValueError):
                raise self.damaged(instruction, "its operands do not fit") from None
        if self._function or not self.functions:
            raise SpirvError(f"{name} is cut short: it ends before the end of its code.")
        if sum(len(part) for parts in self._source_parts.values() for part in parts) > MOST_BYTES:
            raise SpirvError(f"{name} carries more than {MOST_BYTES:,} characters of source, which is the limit.")
        # By file, the text that the module carries.
        self.sources = {file: _PREAMBLE.sub("", "".join(parts)) for file, parts in self._source_parts.items()}

    @cached_property
    def types_of(self) -> dict[int, int]:
        """By the id of a value, that of its type."""
        return {each.result: each.type for each in self.instructions if each.type}

    def damaged(self, instruction: Instruction, what: str) -> SpirvError:
        return SpirvError(
            f"{self.name}:{instruction.line}: {instruction.name}: {what}. Check the module with spirv-val."
        )

    def _split(self, data: bytes) -> Iterator[Instruction]:
        orders = {MAGIC.to_bytes(4, "little"): "<u4", MAGIC.to_bytes(4, "big"): ">u4"}
        if data[:4] not in orders:
            raise SpirvError(f"{self.name} is not SPIR-V. Compile it, as with glslang --target-env vulkan1.3 -g.")
        if len(data) > MOST_BYTES:
            raise SpirvError(f"{self.name} has {len(data):,} bytes, and the limit is {MOST_BYTES:,}.")
        if len(data) % 4 or len(data) < 4 * _HEADER_WORDS:
            raise SpirvError(f"{self.name} is cut short or damaged: {len(data):,} bytes are not a header and words.")
        words = np.frombuffer(data, orders[data[:4]]).tolist()
        if words[1] > _NEWEST_VERSION:
            raise SpirvError(
                f"{self.name} is SPIR-V {words[1] >> 16}.{words[1] >> 8 & 255}, and rrlab reads up to 1.6."
            )
        start, signatures = _HEADER_WORDS, grammar.signatures(grammar.CORE)
        while start < len(words):
            (length, opcode), line = divmod(words[start], 1 << 16), len(self.instructions) + 1
            signature = signatures.get(opcode)
            head = 1 + signature.has_type + signature.has_result if signature else 1
            if not head <= length <= len(words) - start:
                raise SpirvError(f"{self.name} is cut short or damaged at byte {4 * start:,}, in instruction {line:,}.")
            if line > MOST_INSTRUCTIONS:
                raise SpirvError(f"{self.name} has more than {MOST_INSTRUCTIONS:,} instructions, which is the limit.")
            kind = words[start + 1] if signature and signature.has_type else 0
            result = words[start + head - 1] if signature and signature.has_result else 0
            name = signature.name if signature else f"Op{opcode}"
            self.instructions.append(
                Instruction(line, name, kind, result, words[start + head : start + length], signature)
            )
            yield self.instructions[-1]
            start += length

    def _file(self, instruction: Instruction) -> None:
        """Put an instruction where it belongs."""
        if instruction.name in ("OpExtInst", "OpExtInstWithForwardRefsKHR") and not self._is_semantic(instruction):
            return
        instruction.source = self._source
        if self._annotates(instruction):
            return
        if instruction.name == "OpFunction" and not self._function:
            self._function = self.functions[instruction.result] = SpirvFunction(instruction)
        elif not self._function:
            key = instruction.result or -instruction.line  # a forward pointer has no id, nor has what is to be refused
            self.declarations[key] = instruction
        elif self._block is not None:
            self._block.append(instruction)
            if instruction.name in _ENDS_BLOCK:
                self._block = None
        elif instruction.name == "OpFunctionParameter":
            self._function.parameters.append(instruction)
        elif instruction.name == "OpLabel":
            self._block = self._function.blocks[instruction.result] = []
        elif instruction.name == "OpFunctionEnd":
            self._function = self._source = None
        else:
            raise self.damaged(instruction, "it stands between two blocks")

    def _annotates(self, instruction: Instruction) -> bool:
        """Take in an instruction that computes nothing, or return False."""
        operands = instruction.operands
        match instruction.name:
            case "OpLine":
                self._source = self.strings[operands[0]], operands[1]
            case "OpNoLine":
                self._source = None
            case "OpName":
                self.names[operands[0]] = string_of(operands[1:])[:LONGEST_NAME]
            case "OpMemberName":
                self.names[operands[0], operands[1]] = string_of(operands[2:])[:LONGEST_NAME]
            case "OpDecorate" | "OpDecorateId" | "OpDecorateString":
                self.decorations[operands[0]][grammar.name_of("Decoration", operands[1])] = operands[2:]
            case "OpMemberDecorate" | "OpMemberDecorateString":
                self.decorations[operands[0], operands[1]][grammar.name_of("Decoration", operands[2])] = operands[3:]
            case "OpGroupDecorate":
                self._decorate_all(operands[0], operands[1:])
            case "OpGroupMemberDecorate":
                self._decorate_all(operands[0], list(zip(operands[1::2], operands[2::2], strict=True)))
            case "OpString":
                self.strings[instruction.result] = string_of(operands)
            case "OpSource" if len(operands) > 3:
                self._last_file = self.strings[operands[2]]
                self._source_parts[self._last_file] = [string_of(operands[3:])]
            case "OpSourceContinued":
                self._source_parts[self._last_file].append(string_of(operands))
            case "OpExtInstImport":
                self._sets[instruction.result] = string_of(operands)[:LONGEST_NAME]
            case "OpCapability":
                self.capabilities.add(grammar.name_of("Capability", operands[0]))
            case "OpEntryPoint":
                model = grammar.name_of("ExecutionModel", operands[0])
                self.entry_points.append(EntryPoint(string_of(operands[2:]), model, operands[1]))
            case "OpExecutionMode" | "OpExecutionModeId":
                self.modes[operands[0]].append((grammar.name_of("ExecutionMode", operands[1]), operands[2:]))
            case "OpSource" | "OpSourceExtension" | "OpModuleProcessed" | "OpExtension" | "OpMemoryModel":
                pass
            case name:
                return name in ("OpDecorationGroup", "OpNop")
        return True

    def _decorate_all(self, group: int, targets: Sequence[int | tuple[int, int]]) -> None:
        decorations = dict(self.decorations[group])
        self._grouped += len(targets) * max(len(decorations), 1)
        if self._grouped > MOST_INSTRUCTIONS:
            raise SpirvError(f"{self.name} gives more than {MOST_INSTRUCTIONS:,} decorations, which is the limit.")
        for target in targets:
            self.decorations[target] |= decorations

    def _is_semantic(self, instruction: Instruction) -> bool:
        """Give an extended instruction its own name, and take in one that only describes the source."""
        name, number = self._sets[instruction.operands[0]], instruction.operands[1]
        if name.startswith("NonSemantic.Shader.DebugInfo."):  # later versions only add to it
            name = grammar.DEBUG_INFO
        signature = grammar.signatures(name).get(number) if name in (grammar.GLSL, grammar.DEBUG_INFO) else None
        instruction.name = f"OpExtInst.{signature.name if signature else f'{name}.{number}'}"
        operands = instruction.operands = instruction.operands[2:]
        instruction.signature = None
        if (name, number) == (_DEBUG_PRINTF, 1):
            instruction.name = "OpExtInst.DebugPrintf"
            return True
        match signature and signature.name:
            case "DebugSource":
                self._last_file = self._debug_sources[instruction.result] = self.strings[operands[0]]
                if len(operands) > 1:
                    self._source_parts[self._last_file] = [self.strings[operands[1]]]
            case "DebugSourceContinued":
                self._source_parts[self._last_file].append(self.strings[operands[0]])
            case "DebugLine":
                self._source = self._debug_sources[operands[0]], self.declarations[operands[1]].operands[0]
            case "DebugLocalVariable":
                self._local_names[instruction.result] = self.strings[operands[0]][:LONGEST_NAME]
            case "DebugDeclare" if operands[0] in self._local_names and len(operands) == 3:
                self.names.setdefault(operands[1], self._local_names[operands[0]])
        return not name.startswith(("NonSemantic.", "OpenCL.DebugInfo"))


def string_of(words: Words) -> str:
    return np.array(words, "<u4").tobytes().partition(b"\0")[0].decode(errors="replace")
