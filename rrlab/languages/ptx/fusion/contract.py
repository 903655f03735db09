"""Choose the additions that NVIDIA's assembler turns into an fma. docs/reference/fusion.md has the evidence."""

from collections import Counter
from typing import NamedTuple

from rrlab.languages.ptx.fusion.constants import Constants
from rrlab.languages.ptx.fusion.flow import Flow
from rrlab.languages.ptx.fusion.products import Product, Products, arithmetic_of, branches, only_computes


class Term(NamedTuple):
    """An operand of an addition, and the product that it holds."""

    product: Product
    side: int  # 0 or 1
    negated: bool


def contract(flow: Flow, constants: Constants, has_function_unit: bool) -> dict[int, Term]:
    """By the position of an add or sub, the term that is not rounded."""
    products = Products(flow, constants, has_function_unit)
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


def _additions(flow: Flow, products: Products, stretches: list[int]) -> dict[int, list[Term]]:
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
