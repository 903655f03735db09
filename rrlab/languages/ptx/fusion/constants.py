"""The values that NVIDIA's assembler works out by itself. docs/reference/fusion.md has the evidence."""

import functools
import re

from rrlab.languages.ptx.fusion.flow import Flow, results_of
from rrlab.languages.ptx.literals import literal_bits
from rrlab.languages.ptx.syntax import Float, Operand, Statement, Vector
from rrlab.machine.program import Refusal
from rrlab.machine.registers import TYPES, Not, Register

# It leaves fma, directed rounding, IEEE division and roots, tanh and 16-bit arithmetic to the card.
_FOLDED = re.compile(
    r"(mov|cvt|selp|and|or|xor|not|shl|shr|prmt)\..*"
    r"|(add|sub|mul|mad|neg|abs|min|max|div|rem|setp)(\.\w+)*\.[sub](16|32|64)"
    r"|(add|sub|mul|neg|abs|min|max)(\.rn)?(\.ftz)?(\.sat)?\.f(32|64)"
    r"|(ex2|lg2|rcp|rsqrt|sqrt|sin|cos|div)\.(approx|full)(\.ftz)?\.f32"
)


class Constants:
    """Tells which operands are constant. It knows the bits only of copied literals; the run computes the rest."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._bits: dict[int, int | None] = {}  # by the position of each statement whose results are constant
        self._registers: set[Register] = set()  # that any of those writes
        for position, statement in enumerate(flow.statements):
            if statement.guard is None and _is_folded(statement.opcode):
                for operand in statement.operands[1:]:
                    if not self.has(operand, position):
                        break
                else:
                    self._bits[position] = self._result(statement, position)
                    self._registers.update(results_of(statement))

    def has(self, operand: Operand, position: int) -> bool:
        if type(operand) is Register:
            return operand in self._registers and self._origin(operand, position) is not None
        if type(operand) is Vector:
            return all(self.has(item, position) for item in operand.items)
        return self.has(operand.predicate, position) if type(operand) is Not else isinstance(operand, int | Float)

    def bits(self, operand: Operand, position: int, type_name: str) -> int | None:
        if type(operand) is Register:
            origin = self._origin(operand, position) if operand in self._registers else None
            return None if origin is None else self._bits[origin]
        try:
            return literal_bits(operand, TYPES[type_name]) if isinstance(operand, int | Float) else None
        except Refusal:
            return None

    def _result(self, statement: Statement, position: int) -> int | None:
        mnemonic, *_, type_name = statement.opcode.split(".")
        if len(statement.operands) != 2 or type(statement.operands[0]) is not Register or type_name not in TYPES:
            return None
        bits = self.bits(statement.operands[1], position, type_name)
        if bits is not None and mnemonic == "neg" and TYPES[type_name].element.is_float:
            return bits ^ TYPES[type_name].element.sign_bit
        return bits if mnemonic == "mov" else None

    def _origin(self, register: Register, position: int) -> int | None:
        """The position of a statement that gives the register its value, if that is the same constant on every path."""
        origins = [writer for writer, _ in self._flow.origins(self._flow.version(register, position))]
        if not all(origin in self._bits for origin in origins):
            return None
        values = {self._bits[origin] for origin in origins}
        return origins[0] if len(origins) == 1 or (len(values) == 1 and None not in values) else None


@functools.lru_cache(maxsize=4096)
def _is_folded(opcode: str) -> bool:
    return bool(_FOLDED.fullmatch(opcode))
