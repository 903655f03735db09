"""Rewrite the statements whose bits NVIDIA's assembler changes: it folds what it can, and may contract products.

Every statement still writes its own registers, so a contracted product is there to be looked at, rounded.
"""

import re
from collections import Counter
from typing import NamedTuple

from rrlab.languages.ptx.fusion.bounds import may_settle, settle_comparisons
from rrlab.languages.ptx.fusion.flow import Constants, Flow, Instruction
from rrlab.languages.ptx.fusion.products import Multiplication, Multiplications, arithmetic_of, branches, only_computes
from rrlab.languages.ptx.fusion.signs import may_select_signs, select_signs
from rrlab.languages.ptx.syntax import Float, Function, Operand
from rrlab.machine.registers import TYPES, Register

_FOLDABLE = re.compile(r"((ex2|lg2|rcp|rsqrt|sqrt|sin|cos)\.approx|div\.(approx|full))(\.ftz)?\.f32")


class Term(NamedTuple):
    """An operand of an addition, and the product that it holds."""

    product: Multiplication
    side: int  # 0 or 1
    negated: bool


def contract(flow: Flow, constants: Constants, has_function_unit: bool) -> dict[int, Term]:
    """By the position of an add or sub, the term that is not rounded."""
    products = Multiplications(flow, constants, has_function_unit)
    additions = _additions(flow, products, _stretches(flow, constants))
    chosen: dict[int, Term] = {}
    for position, terms in additions.items():
        lone = [term for term in terms if term.product.uses == 1]
        if lone and not lone[0].product.arithmetic.type.endswith("x2"):  # packed types get no head start
            chosen[position] = lone[0]

    # A product with several uses is contracted only while it may still vanish altogether.
    absorbed = Counter(term.product for terms in additions.values() for term in terms)
    shared = {product for product, count in absorbed.items() if count == product.uses}
    for position, winner in chosen.items():
        shared -= {term.product for term in additions[position] if term is not winner}
    for position, terms in additions.items():
        if position not in chosen and (rivals := [term for term in terms if term.product in shared]):
            chosen[position] = winner = min(rivals, key=lambda term: term.product.uses)
            shared -= {term.product for term in terms if term is not winner}
    return chosen


def _additions(flow: Flow, products: Multiplications, stretches: list[int]) -> dict[int, list[Term]]:
    """The terms that each add and sub could absorb, in the order of the statements."""
    additions = {}
    for position, statement in enumerate(flow.statements):
        if not statement.opcode.startswith(("add", "sub")) or position not in products.live:
            continue
        if (addition := arithmetic_of(statement)) is None or addition.mode:
            continue
        terms = [
            Term(product, side, negated)
            for side, (product, negated) in enumerate(
                products.behind(each, position) for each in statement.operands[1:]
            )
            if product
            and (product.travels or stretches[product.position] == stretches[position])
            and (product.arithmetic.type, product.arithmetic.ftz) == (addition.type, addition.ftz)
        ]
        if len(terms) == 1 or (terms and terms[0].product is not terms[1].product):
            additions[position] = terms
    return additions


def _stretches(flow: Flow, constants: Constants) -> list[int]:
    """Number the basic blocks as the assembler sees them, by position."""
    stretches, splits = [], 0
    for position, (opcode, _, _, guard, _) in enumerate(flow.statements):
        is_skipped = guard is not None and not only_computes(opcode) and not constants.has(guard, position)
        if is_skipped or branches(opcode):
            splits += 1
        stretches.append(flow.blocks[position] + splits)
    return stretches


class Ptxas(NamedTuple):
    fuse: bool = False
    has_function_unit: bool = False  # without one, the functions are correctly rounded and a quotient is no product
    optimises: bool = True  # as all but a debug build does


def rewrite(function: Function, assembler: Ptxas) -> dict[int, list[Instruction]]:
    """By the index of a statement, the instructions that run in its place."""
    opcodes = {statement.opcode for statement in function.statements}
    foldable = set(filter(_FOLDABLE.fullmatch, opcodes)) if assembler.has_function_unit else set()
    changes_nans = assembler.has_function_unit and assembler.optimises
    folds_signs, settles = changes_nans and may_select_signs(opcodes), changes_nans and may_settle(opcodes)
    if not (foldable or folds_signs or settles or assembler.fuse):
        return {}
    rewriter = _Rewriter(Flow(function))
    rewriter.fold(foldable)
    if folds_signs:
        rewriter.instructions |= select_signs(rewriter.flow)
    if settles:
        rewriter.instructions |= settle_comparisons(rewriter.flow, rewriter.constants)
    if assembler.fuse:
        for position, term in contract(rewriter.flow, rewriter.constants, assembler.has_function_unit).items():
            rewriter.fuse(position, term)
    return {rewriter.flow.indices[position]: each for position, each in rewriter.instructions.items()}


class _Rewriter:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.constants = flow, Constants(flow)
        self.instructions: dict[int, list[Instruction]] = {}
        self._kept: dict[Multiplication, tuple[Operand, ...]] = {}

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

    def _factors(self, product: Multiplication, user: int) -> tuple[Operand, ...]:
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
