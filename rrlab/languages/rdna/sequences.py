"""Find the estimates that compilers refine to an exact quotient or square root.

Such a result is the same whatever a card's estimate is, so it is neither the profile's business nor approximated.
A sequence is known by what is computed from the estimate, whatever the registers, the order and the other operands.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rrlab.languages.rdna.syntax import RdnaInstruction, RdnaOperand, RdnaStatement

_LONGEST = 600  # instructions, as a scheduler interleaves many sequences
_MOVES = re.compile(r"[sv]_(mov|readfirstlane|xor|and|bitset0)_b\d\d")  # logic stands for a change of sign
_ACCUMULATES = re.compile(r"[sv]_(fmac|bitset0)_\w+")
_OPERATIONS = {
    "fma": r"fma(c|ak|mk|_mix)?_f\d\d",
    "mul": r"mul_f\d\d",
    "add": r"add_f32",
    "trunc": r"trunc_f32",
    "compare": r"cmp_\w+_f32",
    "div_fmas": r"div_fmas_f\d\d",
    "to_integer": r"cvt_u32_f32",
    "integer_add": r"add(_nc|_co)?_[iu]32",
    "low_product": r"mul_(lo_u32|i32)",
    "high_product": r"mul_hi_u32",
}
_OPERATION = re.compile("|".join(f"[sv]_(?P<{name}>{pattern})" for name, pattern in _OPERATIONS.items()))


class _Term(NamedTuple):
    """An operation, and those of its operands that depend on the estimate."""

    operation: str
    operands: tuple["_Term", ...]

    def parts(self) -> Iterator["_Term"]:
        yield self
        for operand in self.operands:
            yield from operand.parts()


def _of(operation: str, *operands: _Term) -> _Term:
    return _Term(operation, tuple(sorted(operands)))


def _corrected(value: _Term, reciprocal: _Term) -> _Term:
    """One step of Newton's: the value, plus its residual times the reciprocal."""
    return _of("fma", _of("fma", value), reciprocal, value)


_ESTIMATE = _of("estimate")
_PRODUCT = _of("mul", _ESTIMATE)


def _quotients() -> Iterator[_Term]:
    """Of f32, f64 and f16, and of integers of 32, 64 and up to 24 bits."""
    once = _corrected(_ESTIMATE, _ESTIMATE)
    twice = _corrected(once, once)
    for quotient, reciprocal in ((_corrected(_of("mul", once), once), once), (_of("mul", twice), twice)):
        yield _of("div_fmas", _of("fma", quotient), reciprocal, quotient)
    quotient = _corrected(_PRODUCT, _ESTIMATE)
    yield _of("add", _of("mul", _of("fma", quotient), _ESTIMATE), quotient)
    whole = _of("to_integer", _PRODUCT)
    yield _of("high_product", _of("low_product", whole), whole)
    yield _of("to_integer", _of("fma", _of("trunc", _of("mul", _PRODUCT)), _PRODUCT))
    yield _of("compare", _of("fma", _of("trunc", _PRODUCT)))


def _root_by_iteration() -> _Term:
    """The root and half its reciprocal start as products, and are corrected alike."""
    better = _of("fma", _PRODUCT, _of("fma", _PRODUCT, _PRODUCT), _PRODUCT)
    return _of("fma", _of("fma", better, better), better, better)


_ENDS = {
    "rcp": frozenset(_quotients()),
    "rsqrt": frozenset([_root_by_iteration()]),
    "sqrt": frozenset([_of("fma", _of("integer_add", _ESTIMATE), _ESTIMATE)]),  # it tries the neighbours
}
_PARTS = {name: frozenset(part for end in ends for part in end.parts()) for name, ends in _ENDS.items()}


def is_refined(function: str, result: RdnaOperand, following: Iterable[RdnaInstruction]) -> bool:
    """Whether the instructions after an estimate make it exact, before any other one uses it."""
    held = dict.fromkeys(result.registers[:1], _ESTIMATE) if function in _ENDS else {}
    for instruction in itertools.islice(following, _LONGEST):
        if not held:
            break
        for statement, term in [(each, _computed(each, held)) for each in instruction.statements if each.operands]:
            if term in _ENDS[function]:
                return True
            written = statement.operands[0].registers
            for register in written:
                held.pop(register, None)
            if term in _PARTS[function]:
                held.update(dict.fromkeys(written[:1], term))
            elif _ESTIMATE in term.operands:
                return False
    return False


def _computed(statement: RdnaStatement, held: dict[str, _Term]) -> _Term:
    """A pair of registers goes by its first."""
    sources = statement.operands[0 if _ACCUMULATES.fullmatch(statement.mnemonic) else 1 :]
    operands = [held[each.registers[0]] for each in sources if each.registers and each.registers[0] in held]
    if len(operands) == 1 and _MOVES.fullmatch(statement.mnemonic):
        return operands[0]
    found = _OPERATION.fullmatch(statement.mnemonic) if operands else None
    return _of((found and found.lastgroup) or "other", *operands)
