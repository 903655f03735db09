"""Arithmetic, logic, comparison and conversion."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.languages.spirv import grammar
from rrlab.languages.spirv.builder import Builder, components, componentwise, lowers
from rrlab.languages.spirv.module import Instruction
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import Effects, Execution, Flags, Undefined, Wire, whole
from rrlab.machine.operations import bits
from rrlab.machine.operations.integers import add, multiply, subtract
from rrlab.machine.program import Form, Operation, require
from rrlab.numerics import arithmetic
from rrlab.numerics.comparison import RELATIONS, compare_floats
from rrlab.numerics.floats import (
    as_wide,
    canonical,
    flush,
    integer_to_odd_double,
    is_finite,
    is_infinite,
    is_nan,
    narrow,
    overflows_fp8,
    replace_bits,
    widen,
)
from rrlab.numerics.formats import E4M3, F16, F32, PRED, Format, decode, signed, unsigned
from rrlab.numerics.integers import high_product
from rrlab.numerics.lanes import Value, count_ones, reverse_bits, to_integral, where

ORDER_TESTS = {"LessThan": "lt", "LessThanEqual": "le", "GreaterThan": "gt", "GreaterThanEqual": "ge"}
_ROUNDINGS = {"RTE": "rn", "RTZ": "rz", "RTP": "rp", "RTN": "rm"}
_CONVERTS = Effects(bits.converted, stays_in_lane=True)
_CONTRACTING = frozenset(("AllowContract", "Fast"))


def _numbers(run: Execution, operand: str) -> NDArray[Any]:
    element = run.operands[operand].type.element
    return decode(run.values(operand).astype(f"u{element.size}"), element)


def undefined_where(what: str, test: Callable[..., Any]) -> Effects:
    """For a lanewise operation. `test` takes the numbers in all its inputs, as arrays."""

    def lanes(run: Execution) -> Flags:
        with np.errstate(invalid="ignore"):
            return np.asarray(test(*(_numbers(run, name) for name, each in run.operands.items() if each.is_read)))

    return Effects(undefined=Undefined(what, lanes, is_elementwise=True))


def declared_as(effects: Effects, function: Callable[..., Value]) -> Callable[..., Value]:
    """The same function over lanes, with other effects."""
    return meaning(effects)(functools.partial(function))


def _reuse(operation: Operation, *names: str, takes: str = "") -> None:
    def rule(code: Builder, instruction: Instruction) -> list[Scalar]:
        element = code.type(instruction.type).format
        return [code.apply(operation, element, *each) for each in components(code, instruction, takes)]

    lowers(*names)(rule)


# Integers.

componentwise("OpIAdd", takes="uu")(add)
componentwise("OpISub", takes="uu")(subtract)
componentwise("OpIMul", takes="uu")(multiply)


@componentwise("OpSNegate", takes="s")
def negate(a: Value) -> Value:
    return -a


_DIVIDES = undefined_where("divides by zero", lambda a, b: b == 0)
_DIVIDES_SIGNED = undefined_where(
    "divides by zero, or the least integer by -1", lambda a, b: (b == 0) | (b == -1) & (a == np.iinfo(a.dtype).min)
)
# Only Vulkan's maintenance8 defines these, and drivers without it differ.
_OF_NATURALS = undefined_where("takes a remainder by zero, or with a negative operand", lambda a, b: (a < 0) | (b <= 0))


@componentwise("OpUDiv", takes="uu")
@meaning(_DIVIDES)
def quotient(a: Value, b: Value) -> Value:
    return arithmetic.integer_division(a, b)[0]


@componentwise("OpUMod", takes="uu")
@meaning(_DIVIDES)
def remainder(a: Value, b: Value) -> Value:
    return arithmetic.integer_division(a, b)[1]


componentwise("OpSDiv", takes="ss")(declared_as(_DIVIDES_SIGNED, quotient))
componentwise("OpSRem", takes="ss")(declared_as(_OF_NATURALS, remainder))


@componentwise("OpSMod", takes="ss")
@meaning(_OF_NATURALS)
def modulo(a: Value, b: Value) -> Value:
    """With the sign of `b`."""
    rest = remainder(a, b)
    return where((rest != 0) & (rest ^ b < 0), rest + b, rest)


def _carry(a: Value, b: Value) -> Value:
    return (a + b < a).to(a.format)


def _borrow(a: Value, b: Value) -> Value:
    return (a < b).to(a.format)


@lowers("OpIAddCarry", "OpISubBorrow", "OpUMulExtended", "OpSMulExtended")
def in_two_parts(code: Builder, instruction: Instruction) -> list[Scalar]:
    functions = {"OpIAddCarry": (add, _carry), "OpISubBorrow": (subtract, _borrow)}.get(instruction.name)
    a, b = (
        [each.signed if instruction.name == "OpSMulExtended" else each.unsigned for each in code.scalars(operand)]
        for operand in instruction.operands
    )
    return [
        code.compute(each, *pair) for each in functions or (multiply, high_product) for pair in zip(a, b, strict=True)
    ]


# Bits and booleans.

_reuse(bits.INVERT, "OpNot", takes="u")
_reuse(bits.INVERT, "OpLogicalNot")
_reuse(bits.COMBINE["and"], "OpBitwiseAnd", takes="uu")
_reuse(bits.COMBINE["or"], "OpBitwiseOr", takes="uu")
_reuse(bits.COMBINE["xor"], "OpBitwiseXor", takes="uu")
_reuse(bits.COMBINE["and"], "OpLogicalAnd")
_reuse(bits.COMBINE["or"], "OpLogicalOr")
_reuse(bits.COMBINE["xor"], "OpLogicalNotEqual")
_reuse(bits.RESIZE, "OpUConvert", "OpConvertUToPtr", takes="u")
_reuse(bits.RESIZE, "OpSConvert", takes="s")
_reuse(bits.MOVE, "OpArithmeticFenceEXT")


@lowers("OpAny", "OpAll")
def any_or_all(code: Builder, instruction: Instruction) -> list[Scalar]:
    operation = bits.COMBINE["or" if instruction.name == "OpAny" else "and"]
    return [functools.reduce(functools.partial(code.apply, operation, PRED), code.scalars(instruction.operands[0]))]


def _is_too_far(run: Execution) -> Flags:
    return np.greater_equal(run.values("b").view(np.uint64), whole(run, "a").width)


def _shifts(flow: Callable[[Execution, bool], Iterator[Wire]]) -> Effects:
    undefined = Undefined("shifts by the width or more", _is_too_far)
    return Effects(lambda run: flow(run, True), undefined=undefined, stays_in_lane=True)


@componentwise("OpShiftLeftLogical", takes="uu")
@meaning(_shifts(bits.shifted_left))
def shift_left(a: Value, b: Value) -> Value:
    return a << bits.wrapped_amount(a, b)


@componentwise("OpShiftRightLogical", takes="uu")
@componentwise("OpShiftRightArithmetic", takes="su")
@meaning(_shifts(bits.shifted_right))
def shift_right(a: Value, b: Value) -> Value:
    return a >> bits.wrapped_amount(a, b)


def _field_outside(offset: str, count: str) -> Undefined:
    def lanes(run: Execution) -> Flags:
        return np.asarray(run.values(offset) + run.values(count) > whole(run, "a").width)

    return Undefined("names a field that ends outside the value", lanes)


def _inserted(run: Execution) -> Iterator[Wire]:
    return bits.field_inserted(run, "a", "b", run.values("c"), run.values("e"))


@componentwise("OpBitFieldInsert", takes="uuuu")
@meaning(Effects(_inserted, undefined=_field_outside("c", "e")))
def insert_field(a: Value, b: Value, c: Value, e: Value) -> Value:
    return bits.insert_field(a, b, c, e)


@componentwise("OpBitFieldUExtract", takes="uuu")
@componentwise("OpBitFieldSExtract", takes="suu")
@meaning(Effects(lambda run: bits.extracted(run, run.values("b"), run.values("c")), undefined=_field_outside("b", "c")))
def extract_field(a: Value, b: Value, c: Value) -> Value:
    return bits.extract_field(a, b, c)


@componentwise("OpBitReverse", takes="u")
def reverse(a: Value) -> Value:
    return reverse_bits(a)


@componentwise("OpBitCount", takes="u")
def count(form: Form, a: Value) -> Value:
    return count_ones(a).to(form.operand("d").type.element)


# Comparisons.


@componentwise("OpIEqual", takes="uu")
@componentwise("OpLogicalEqual")
def equal(a: Value, b: Value) -> Value:
    return a == b


@componentwise("OpINotEqual", takes="uu")
def unequal(a: Value, b: Value) -> Value:
    return a != b


def _declare_tests(name: str, test: str, of_integers: bool) -> None:
    def ordered(a: Value, b: Value, ftz: bool) -> Value:
        return compare_floats(test, flush(a, ftz), flush(b, ftz))

    def unordered(a: Value, b: Value, ftz: bool) -> Value:
        return compare_floats(f"{test}u", flush(a, ftz), flush(b, ftz))

    componentwise(f"OpFOrd{name}")(ordered)
    componentwise(f"OpFUnord{name}")(unordered)
    for sign in "su" if of_integers else ():
        componentwise(f"Op{sign.upper()}{name}", takes=2 * sign)(lambda a, b: RELATIONS[test](a, b))


for _name, _test in {**ORDER_TESTS, "Equal": "eq", "NotEqual": "ne"}.items():
    _declare_tests(_name, _test, of_integers=_name in ORDER_TESTS)


@componentwise("OpIsNan")
def is_not_a_number(a: Value) -> Value:
    return is_nan(a)


@componentwise("OpIsInf")
def is_an_infinity(a: Value) -> Value:
    return is_infinite(a)


# Floats.


@componentwise("OpFNegate")
def float_negation(a: Value, ftz: bool) -> Value:
    return flush(-a, ftz)


def float_sum(a: Value, b: Value, rounding: str, ftz: bool) -> Value:
    return arithmetic.add(a, b, rounding, ftz)


def float_difference(a: Value, b: Value, rounding: str, ftz: bool) -> Value:
    return arithmetic.subtract(a, b, rounding, ftz)


@componentwise("OpFMul", "OpVectorTimesScalar")
def float_product(a: Value, b: Value, rounding: str, ftz: bool) -> Value:
    return arithmetic.multiply(a, b, rounding, ftz)


@componentwise("OpExtInst.Fma", "OpFmaKHR")
def fused(a: Value, b: Value, c: Value, rounding: str, ftz: bool) -> Value:
    return arithmetic.multiply_add(a, b, c, rounding, ftz)


@componentwise("OpFDiv")
def float_quotient(a: Value, b: Value, rounding: str, ftz: bool) -> Value:
    return arithmetic.divide(a, b, rounding, ftz)


def may_contract(code: Builder, instruction: Instruction) -> bool:
    """With `fuse`, unless NoContraction or the fast-math flags, its own or those of its type, forbid it."""
    decorations = code.decorations(instruction)
    if not code.fuse or "NoContraction" in decorations:
        return False
    if "FPFastMathMode" not in decorations and not code.fast_math:
        return True
    (flags,) = decorations.get("FPFastMathMode") or [code.fast_math.get(code.type(instruction.type).format, 0)]
    return not _CONTRACTING.isdisjoint(grammar.flags_of("FPFastMathMode", flags))


@lowers("OpFAdd", "OpFSub")
def add_floats(code: Builder, instruction: Instruction) -> list[Scalar]:
    """A product that is an operand is not rounded, if both may contract."""
    subtracts = instruction.name == "OpFSub"
    for side, operand in enumerate(instruction.operands if code.fuse else ()):
        product = code.definitions[operand]
        is_product = product.name in ("OpFMul", "OpVectorTimesScalar")
        if is_product and may_contract(code, product) and may_contract(code, instruction):
            addends = code.scalars(instruction.operands[1 - side])
            sums = []
            for (a, b), c in zip(components(code, product), addends, strict=True):
                if subtracts:
                    a, c = (code.compute(negate, a), c) if side else (a, code.compute(negate, c))
                sums.append(code.compute(fused, a, b, c))
            return sums
    return [code.compute(float_difference if subtracts else float_sum, *each) for each in components(code, instruction)]


def _float_rest(a: Value, b: Value, mode: str, rounding: str, ftz: bool) -> Value:
    """As Vulkan defines its precision: a - b * whole(a / b), each operation rounded."""
    times = to_integral(as_wide(float_quotient(a, b, rounding, ftz)), mode)
    times = narrow(times, a.format) if a.format.bits < 32 else times
    return float_difference(a, float_product(b, times, rounding, ftz), rounding, ftz)


@componentwise("OpFRem")
def float_remainder(a: Value, b: Value, rounding: str, ftz: bool) -> Value:
    return _float_rest(a, b, "rz", rounding, ftz)


@componentwise("OpFMod")
def float_modulo(a: Value, b: Value, rounding: str, ftz: bool) -> Value:
    return _float_rest(a, b, "rm", rounding, ftz)


# Conversions.


def _narrowed(wide: Value, target: Format, rounding: str, saturates: bool) -> Value:
    """e4m3 has no infinity, and overflows to NaN."""
    if target is not E4M3 or saturates:
        return narrow(wide, target, rounding, finite=saturates)
    overflows = overflows_fp8(wide, target) if rounding == "rn" else ~is_finite(wide)
    return replace_bits(overflows, target.nan, narrow(wide, target, rounding, finite=True))


@meaning(_CONVERTS)
def _float_to_float(form: Form, a: Value, rounding: str, ftz: bool, flushes_result: bool, saturates: bool) -> Value:
    target, wide = form.operand("d").type.element, as_wide(flush(a, ftz))
    if target.bits >= wide.format.bits:
        return flush(canonical(widen(wide, target)) if target is F32 else widen(wide, target), flushes_result)
    return flush(_narrowed(wide, target, rounding, saturates), flushes_result)


@meaning(_CONVERTS)
def _integer_to_float(form: Form, a: Value, rounding: str, saturates: bool) -> Value:
    target = form.operand("d").type.element
    if target.bits == 8:
        return _narrowed(integer_to_odd_double(a), target, rounding, saturates)
    return arithmetic.integer_as_float(a, target, rounding)


@lowers("OpFConvert", "OpConvertSToF", "OpConvertUToF")
def to_float(code: Builder, instruction: Instruction) -> list[Scalar]:
    decorations, element = code.decorations(instruction), code.type(instruction.type).format
    named = [_ROUNDINGS[grammar.name_of("FPRoundingMode", each)] for each in decorations.get("FPRoundingMode", ())]
    saturates = "SaturatedToLargestFloat8NormalConversionEXT" in decorations
    takes = {"OpConvertSToF": "s", "OpConvertUToF": "u"}.get(instruction.name, "")
    return [
        converted(code, each, element, *named, saturates=saturates) for (each,) in components(code, instruction, takes)
    ]


def converted(code: Builder, a: Scalar, element: Format, rounding: str = "", *, saturates: bool = False) -> Scalar:
    """A float or an integer as a float, by default rounded as the shader's float controls say."""
    require(element.is_float and a.format is not PRED, f"it cannot convert {a.format} to {element}")
    mode = code.float_mode(element)
    operation = operation_of(
        _float_to_float if a.format.is_float else _integer_to_float,
        rounding=rounding or mode.rounding,
        ftz=code.float_mode(a.format).ftz,
        flushes_result=mode.ftz,
        saturates=saturates,
    )
    return code.apply(operation, element, a)


def _does_not_fit(run: Execution) -> Flags:
    target = run.operands["d"].type.element
    with np.errstate(invalid="ignore"):
        numbers = np.trunc(_numbers(run, "a").astype(np.float64))
        return ~((numbers >= float(target.lowest)) & (numbers < float(target.highest + 1)))


@meaning(Effects(bits.converted, undefined=Undefined("converts a float that the integer cannot hold", _does_not_fit)))
def _float_to_integer(form: Form, a: Value) -> Value:
    """It clamps, and NaN gives 0."""
    return arithmetic.clamped_to_integer(to_integral(as_wide(a), "rz"), form.operand("d").type.element, nan=0)


@lowers("OpConvertFToS", "OpConvertFToU")
def to_integer(code: Builder, instruction: Instruction) -> list[Scalar]:
    element = (signed if instruction.name == "OpConvertFToS" else unsigned)(code.type(instruction.type).format.bits)
    return [code.compute(_float_to_integer, each, result=element) for (each,) in components(code, instruction)]


@componentwise("OpQuantizeToF16")
@meaning(_CONVERTS)
def quantise(a: Value) -> Value:
    return canonical(widen(flush(narrow(a, F16))))
