"""Rewrite the statements whose bits NVIDIA's assembler changes: it folds constants, and may contract products.

Every statement still writes its own registers, so a contracted product is there to be looked at, rounded.
"""

import re
from typing import NamedTuple, TypeAlias

from rrlab.languages.ptx.fusion.constants import Constants
from rrlab.languages.ptx.fusion.contract import Term, contract
from rrlab.languages.ptx.fusion.flow import Flow
from rrlab.languages.ptx.fusion.products import Product
from rrlab.languages.ptx.syntax import Float, Function, Operand
from rrlab.machine.registers import TYPES, Register

Instruction: TypeAlias = tuple[str, tuple[Operand, ...]]

_FOLDABLE = re.compile(r"((ex2|lg2|rcp|rsqrt|sqrt|sin|cos)\.approx|div\.(approx|full))(\.ftz)?\.f32")


class Assembler(NamedTuple):
    fuse: bool = False
    has_function_unit: bool = False  # without one, the functions are correctly rounded and a quotient is no product


def rewrite(function: Function, assembler: Assembler) -> dict[int, list[Instruction]]:
    """By the index of a statement, the instructions that run in its place."""
    opcodes = {statement.opcode for statement in function.statements}
    foldable = set(filter(_FOLDABLE.fullmatch, opcodes)) if assembler.has_function_unit else set()
    if not foldable and not assembler.fuse:
        return {}
    rewriter = _Rewriter(Flow(function))
    rewriter.fold(foldable)
    if assembler.fuse:
        for position, term in contract(rewriter.flow, rewriter.constants, assembler.has_function_unit).items():
            rewriter.fuse(position, term)
    return {rewriter.flow.indices[position]: each for position, each in rewriter.instructions.items()}


class _Rewriter:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.constants = flow, Constants(flow)
        self.instructions: dict[int, list[Instruction]] = {}
        self._kept: dict[Product, tuple[Operand, ...]] = {}

    def fold(self, opcodes: set[str]) -> None:
        for position, (opcode, operands, *_) in enumerate(self.flow.statements):
            if opcode in opcodes and operands and self.constants.has(operands[-1], position):
                self.instructions[position] = [(f"rrlab.folded.{opcode}", operands)]

    def fuse(self, position: int, term: Term) -> None:
        opcode, (result, *sources), *_ = self.flow.statements[position]
        mnemonic, modifiers = opcode.split(".", 1)
        subtracted = 1 if mnemonic == "sub" else None  # which side
        signs = ".minus_product" if term.negated != (subtracted == term.side) else ""
        signs += ".minus_c" if subtracted == 1 - term.side else ""
        operands = (result, *self._factors(term.product, position), sources[1 - term.side])
        self.instructions[position] = [(f"rrlab.fma{signs}.{modifiers}", operands)]

    def _factors(self, product: Product, user: int) -> tuple[Operand, ...]:
        """Operands that hold the two factors when the user runs."""
        statement = self.flow.statements[product.position]
        sources = statement.operands[1:]
        if product.arithmetic.mnemonic == "mul" and all(self._lasts(each, product.position, user) for each in sources):
            return sources
        if product not in self._kept:
            type_name = f"b{TYPES[product.arithmetic.type].bits}"
            self._kept[product] = kept = Register("factor", type_name), Register("factor", type_name)
            own = self.instructions.setdefault(product.position, [(statement.opcode, statement.operands)])
            own.insert(0, (f"rrlab.factors.{own[0][0].removeprefix('rrlab.')}", (*kept, *sources)))
        return self._kept[product]

    def _lasts(self, operand: Operand, start: int, end: int) -> bool:
        flow = self.flow
        if type(operand) is not Register:
            return isinstance(operand, int | Float)
        return flow.blocks[start] == flow.blocks[end] and flow.version(operand, start) == flow.version(operand, end)
