"""The assembler tracks lower bounds of f32 values, and takes a comparison that a bound settles as true, even for a NaN.

Such a comparison becomes its unordered form, which differs from it only for a NaN.
"""

import math
import re

import numpy as np

from rrlab.languages.ptx.fusion.flow import Constants, Flow, Instruction
from rrlab.languages.ptx.syntax import Operand
from rrlab.machine.registers import Register

_COMPARISON = re.compile(r"setp\.(ge|gt|le|lt)(\.ftz)?\.f32")
_BOUNDED = re.compile(r"abs\.f32|mov\.[bf]32|selp\.f32|(add|sub|mul|min|max|(ex2|sin|cos)\.approx)(\.ftz)?\.f32")


def may_settle(opcodes: set[str]) -> bool:
    return any(map(_COMPARISON.fullmatch, opcodes))


def settle_comparisons(flow: Flow, constants: Constants) -> dict[int, list[Instruction]]:
    """By position, the instructions that run in a statement's place."""
    bounds = _Bounds(flow, constants)
    instructions: dict[int, list[Instruction]] = {}
    for position, (opcode, operands, *_) in enumerate(flow.statements):
        if len(operands) == 3 and (found := _COMPARISON.fullmatch(opcode)):
            test = found[1]
            greater, lesser = operands[1:] if test in ("ge", "gt") else operands[:0:-1]
            margin = bounds.lowest(greater, position) - bounds.literal(lesser, position)
            if margin > 0 or (margin == 0 and test in ("ge", "le")):
                instructions[position] = [(opcode.replace(f".{test}.", f".{test}u."), operands)]
    return instructions


class _Bounds:
    """NaN stands for a number that is not known."""

    def __init__(self, flow: Flow, constants: Constants) -> None:
        self._flow, self._constants = flow, constants
        self._lowest: dict[int, float] = {}  # of each statement's result
        bounded = set(filter(_BOUNDED.fullmatch, {each.opcode for each in flow.statements}))
        for position, (opcode, operands, _, guard, _) in enumerate(flow.statements):
            if opcode in bounded and guard is None and operands and type(operands[0]) is Register:
                self._lowest[position] = self._result(opcode.partition(".")[0], operands[1:], position)

    def literal(self, operand: Operand, position: int) -> float:
        bits = self._constants.bits(operand, position, "f32")
        return math.nan if bits is None else float(np.uint32(bits & 0xFFFFFFFF).view(np.float32))

    def lowest(self, operand: Operand, position: int) -> float:
        if type(operand) is Register:
            return self._lowest.get(self._flow.version(operand, position)[0], math.nan)
        return self.literal(operand, position)

    def _result(self, mnemonic: str, sources: tuple[Operand, ...], position: int) -> float:
        match mnemonic, sources:
            case "abs" | "ex2", _:
                return 0
            case "sin" | "cos", _:
                return -1
            case "mul", (a, b) if a is b:
                return 0
            case "mov", (a,):
                return self.lowest(a, position)
            case "add", (a, b):
                return self.lowest(a, position) + self.lowest(b, position)
            case "sub", (a, b):
                return self.lowest(a, position) - self.literal(b, position)
            case "min" | "max" | "selp", (a, b, *_):  # max has a better one, but gives no NaN unless both are
                return float(np.minimum(self.lowest(a, position), self.lowest(b, position)))
        return math.nan
