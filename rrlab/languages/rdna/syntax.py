"""The instructions in llvm-objdump's text, and their operands."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rrlab.machine.program import Origin, Refusal
from rrlab.text import printable

_WORDS = re.compile(r"([0-9A-F]{12}):((?: [0-9A-F]{8}){1,5})")
_INSTRUCTION = re.compile(r"[a-z.][ -~]{0,400}")
_HEADER = re.compile(r"[0-9a-f]{16} <(.+)>:")
_ENCODING = re.compile(r"(_e32|_e64)?(_dpp)?$")
_TOKEN = re.compile(r"(?:[^\s,(\[]|\([^)]*\)|\[[^\]]*\])+,?")
_REGISTERS = re.compile(r"(v|s|ttmp)(?:(\d{1,3})|\[(\d{1,3}):(\d{1,3})\])(?:\.([lh]))?")
_HIGH_HALF = re.compile(r"v(\d{3})/\*Invalid register, operand has '\w+_Lo128' register class\*/")  # before LLVM 20
_PAIRS = {"vcc": ("vcc_lo", "vcc_hi"), "exec": ("exec_lo", "exec_hi")}
_NAMED = frozenset(("vcc_lo", "vcc_hi", "exec_lo", "exec_hi", "m0", "src_scc"))
_FLAGS = frozenset(("gds", "glc", "slc", "dlc"))  # modifiers that may stand where a first operand would
_WIDEST = 32  # registers in one operand
_VOP3 = 0b110101  # the top bits of its first word


class RdnaOperand(NamedTuple):
    """Registers, a number, or else a word such as `off`, `null` or `src_shared_base`."""

    text: str  # without its modifiers
    registers: tuple[str, ...] = ()
    half: int | None = None  # 0 for v1.l, and 1 for v1.h
    number: int | float | None = None
    is_literal: bool = False  # 32 bits after the instruction, and no inline constant
    is_negated: bool = False
    is_absolute: bool = False

    @property
    def is_vector(self) -> bool:
        return bool(self.registers) and self.registers[0][1].isdigit() and self.registers[0][0] == "v"


class RdnaStatement(NamedTuple):
    """An instruction, or one of the two in a dual issue."""

    mnemonic: str  # without `dual_`, and without the suffix of its encoding
    operands: tuple[RdnaOperand, ...]
    modifiers: Mapping[str, str]  # a flag has an empty value
    is_short: bool  # VOP1, VOP2 or VOPC, where the top bit of a 16-bit operand's number chooses the half
    has_dpp: bool


@dataclass(eq=False, slots=True)
class RdnaInstruction:
    address: int
    encoding: bytes
    text: str
    origin: Origin

    @property
    def end(self) -> int:
        return self.address + len(self.encoding)

    @property
    def statements(self) -> tuple[RdnaStatement, ...]:
        return _statements(self.text)

    @property
    def op_sel(self) -> int | None:
        """Of VOP3: a bit for each of three sources, and one for the result. LLVM 19's text often lacks it."""
        word = int.from_bytes(self.encoding[:4], "little")
        return word >> 11 & 0xF if word >> 26 == _VOP3 else None

    @property
    def branch_target(self) -> int | None:
        if not self.origin.opcode.startswith(("s_branch", "s_cbranch", "s_call")):
            return None
        return self.end + 4 * int.from_bytes(self.encoding[:2], "little", signed=True)


class Disassembly:
    """`text` is for users, and has each instruction on the line of its origin."""

    def __init__(self, objdump: str) -> None:
        self.instructions: dict[int, RdnaInstruction] = {}  # by address
        lines: list[str] = []
        for line in objdump.split("\n"):
            if parts := parts_of(line):
                address, encoding, text = parts
                origin = Origin(len(lines) + 1, _ENCODING.sub("", text.partition(" ")[0]))
                self.instructions[address] = instruction = RdnaInstruction(address, encoding, text, origin)
                target = instruction.branch_target
                lines.append(f"    {text:<64} // {address:x}" + ("" if target is None else f", to {target:x}"))
            elif found := _HEADER.match(line):
                lines.append(printable(f"{found[1]}:"))
        self.text = "\n".join(lines)


def parts_of(line: str) -> tuple[int, bytes, str] | None:
    """The address, the encoding and the text, if the line has an instruction."""
    text, _, comment = line.partition("// ")
    if not (line.startswith((" ", "\t")) and (found := _WORDS.match(comment))):
        return None
    text = _HIGH_HALF.sub(lambda register: f"v{int(register[1]) % 128}.h", text.strip())
    if not _INSTRUCTION.fullmatch(text):
        return None
    return int(found[1], 16), b"".join(bytes.fromhex(word)[::-1] for word in found[2].split()), text


@functools.lru_cache(maxsize=1 << 12)
def _statements(text: str) -> tuple[RdnaStatement, ...]:
    return tuple(map(_statement, text.split(" :: ")))


def _statement(text: str) -> RdnaStatement:
    """Commas part the operands, and blanks the modifiers after them."""
    name, *tokens = _TOKEN.findall(text)
    count = 0
    if tokens and tokens[0] not in _FLAGS and not re.match(r"\w+:", tokens[0]):
        count = 1 + sum(token.endswith(",") for token in tokens)
    operands = [_operand(token.removesuffix(",")) for token in tokens[:count]]
    modifiers = dict(token.partition(":")[::2] for token in tokens[count:])
    mnemonic = _ENCODING.sub("", name).replace("v_dual_", "v_")
    if name == "v_dual_cndmask_b32":
        operands.append(_operand("vcc_lo"))
    has_dpp = "row_mask" in modifiers or "dpp8" in modifiers  # a short comparison has no suffix for it
    is_short = name.endswith("_e32") or (has_dpp and "_e64" not in name)
    return RdnaStatement(mnemonic, tuple(operands), modifiers, is_short, has_dpp)


@functools.lru_cache(maxsize=1 << 12)
def _operand(text: str) -> RdnaOperand:
    if found := re.fullmatch(r"neg\((.*)\)|-(\D.*)", text):
        return _operand(found[1] or found[2])._replace(is_negated=True)
    if found := re.fullmatch(r"\|(.*)\|", text):
        return _operand(found[1])._replace(is_absolute=True)
    if found := re.fullmatch(r"lit\((.*)\)", text):
        return _operand(found[1])._replace(is_literal=True)
    if found := _REGISTERS.fullmatch(text):
        first, last = int(found[2] or found[3]), int(found[2] or found[4])
        if not 0 <= last - first < _WIDEST:
            raise Refusal(f"{text} is no range of registers")
        registers = tuple(f"{found[1]}{number}" for number in range(first, last + 1))
        return RdnaOperand(text, registers, half={"l": 0, "h": 1}.get(found[5]))
    if re.fullmatch(r"-?0x[0-9a-f]{1,16}", text):
        return RdnaOperand(text, number=int(text, 16), is_literal=True)
    if found := re.fullmatch(r"-?\d{1,20}(\.\d+)?", text):
        return RdnaOperand(text, number=float(text) if found[1] else int(text))
    return RdnaOperand(text, _PAIRS.get(text, (text,) if text in _NAMED else ()))
