"""The functions of GLSL.std.450 that work on each component, its packing, and AMD's functions of three operands.

Those that are formulas of sums and products are in `algebra`.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from rrlab.languages.spirv.builder import Builder, componentwise, lowers
from rrlab.languages.spirv.instructions import memory
from rrlab.languages.spirv.instructions.arithmetic import converted, declared_as, undefined_where
from rrlab.languages.spirv.instructions.composites import regrouped
from rrlab.languages.spirv.module import Instruction
from rrlab.machine.building import Scalar, meaning
from rrlab.machine.effects import Effects, Undefined
from rrlab.machine.program import Form
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import (
    as_wide,
    flush,
    is_negative,
    narrow,
    split_exponent,
    widen,
    with_sign_of,
)
from rrlab.numerics.formats import F16, F32, F64, S8, S16, U8, U16, U32, Format
from rrlab.numerics.functions import approximate_quotient, from_unit
from rrlab.numerics.integers import find_lsb, find_msb
from rrlab.numerics.lanes import (
    Value,
    clamp,
    library_function,
    maximum,
    minimum,
    to_integral,
    where,
)
from rrlab.numerics.profiles import Aspect, Profile

_TRINARY = "OpExtInst.SPV_AMD_shader_trinary_minmax"
_NORMALISED = {"Snorm4x8": S8, "Unorm4x8": U8, "Snorm2x16": S16, "Unorm2x16": U16}


def _like(a: Value, wide: Value, rounding: str = "rn", ftz: bool = False) -> Value:
    """A result in the format of the operand `a`."""
    if wide.format is a.format:
        return flush(arithmetic.with_nan_rule(wide, a), ftz)
    return flush(narrow(wide, a.format, rounding), ftz)


# Signs, whole numbers and exponents.


@componentwise("OpExtInst.FAbs")
def float_magnitude(a: Value, ftz: bool) -> Value:
    return flush(abs(a), ftz)


@componentwise("OpExtInst.SAbs", takes="s")
def integer_magnitude(a: Value) -> Value:
    return abs(a)


@componentwise("OpExtInst.FSign")
def float_sign(a: Value, ftz: bool) -> Value:
    x = as_wide(flush(a, ftz))
    return _like(a, where(x > 0, 1, where(x < 0, -1, x.like(0))))


@componentwise("OpExtInst.SSign", takes="s")
def integer_sign(a: Value) -> Value:
    return clamp(a, -1, 1)


def _whole(a: Value, ftz: bool, mode: str) -> Value:
    return _like(a, to_integral(as_wide(flush(a, ftz)), mode))


_truncated = componentwise("OpExtInst.Trunc")(functools.partial(_whole, mode="rz"))
componentwise("OpExtInst.Round", "OpExtInst.RoundEven")(functools.partial(_whole, mode="rn"))
componentwise("OpExtInst.Floor")(functools.partial(_whole, mode="rm"))
componentwise("OpExtInst.Ceil")(functools.partial(_whole, mode="rp"))


@componentwise("OpExtInst.Fract")
def fraction(a: Value, rounding: str, ftz: bool) -> Value:
    return arithmetic.subtract(a, _whole(a, ftz, "rm"), rounding, ftz)


def _signed_fraction(a: Value, ftz: bool) -> Value:
    x = as_wide(flush(a, ftz))
    return _like(a, with_sign_of(where(abs(x) == math.inf, 0, x - to_integral(x, "rz")), x))


_OF_FINITE = undefined_where("takes the exponent of infinity or NaN", lambda a: ~np.isfinite(a))


@meaning(_OF_FINITE)
def _significand(a: Value, ftz: bool) -> Value:
    return _like(a, split_exponent(flush(a, ftz))[0])


@meaning(_OF_FINITE)
def _exponent(form: Form, a: Value, ftz: bool) -> Value:
    return split_exponent(flush(a, ftz))[1].to(form.operand("d").type.element)


@lowers("OpExtInst.Modf", "OpExtInst.ModfStruct", "OpExtInst.Frexp", "OpExtInst.FrexpStruct")
def in_two_parts(code: Builder, instruction: Instruction) -> list[Scalar]:
    """The second part goes through a pointer, or is the second member of the result."""
    number, *pointers = instruction.operands
    target = memory.pointer(code, pointers[0]) if pointers else None
    element = (target.type if target else code.type(instruction.type).members[1].type).format
    first, second = (_signed_fraction, _truncated) if "Modf" in instruction.name else (_significand, _exponent)
    firsts = [code.compute(first, each) for each in code.scalars(number)]
    seconds = [code.compute(second, each, result=element) for each in code.scalars(number)]
    if target is None:
        return firsts + seconds
    memory.store(code, target, seconds)
    return firsts


_TOO_HIGH = Undefined(
    "scales by a power of two that its type cannot hold",
    lambda run: np.greater(
        run.values("b").astype(f"i{run.operands['b'].type.element.size}"), run.operands["a"].type.element.bias + 1
    ),
)


@componentwise("OpExtInst.Ldexp", takes=".s")
@meaning(Effects(undefined=_TOO_HIGH))
def scaled(a: Value, b: Value, rounding: str, ftz: bool) -> Value:
    return _like(a, arithmetic.times_power_of_two(flush(a, ftz), b, rounding), rounding, ftz)


# The least, the greatest and the middle.


@componentwise("OpExtInst.NMin")
@componentwise("OpExtInst.UMin", takes="uu")
@componentwise("OpExtInst.SMin", takes="ss")
def least(a: Value, b: Value, ftz: bool) -> Value:
    return arithmetic.extreme(flush(a, ftz), flush(b, ftz), greatest=False) if a.format.is_float else minimum(a, b)


@componentwise("OpExtInst.NMax")
@componentwise("OpExtInst.UMax", takes="uu")
@componentwise("OpExtInst.SMax", takes="ss")
def greatest(a: Value, b: Value, ftz: bool) -> Value:
    return arithmetic.extreme(flush(a, ftz), flush(b, ftz), greatest=True) if a.format.is_float else maximum(a, b)


@componentwise("OpExtInst.NClamp")
@componentwise("OpExtInst.UClamp", takes="uuu")
@componentwise("OpExtInst.SClamp", takes="sss")
@meaning(undefined_where("clamps with a lower bound above the upper", lambda a, b, c: b > c))
def clamped(a: Value, b: Value, c: Value, ftz: bool) -> Value:
    return least(greatest(a, b, ftz), c, ftz)


# These give what NMin, NMax and NClamp give, which a device need not for a NaN.
_OF_NUMBERS = undefined_where("takes the least or greatest of a NaN", lambda a, b: np.isnan(a) | np.isnan(b))
_BETWEEN_NUMBERS = undefined_where(
    "clamps a NaN, or with a lower bound above the upper", lambda a, b, c: np.isnan(a) | ~(b <= c)
)
componentwise("OpExtInst.FMin")(declared_as(_OF_NUMBERS, least))
componentwise("OpExtInst.FMax")(declared_as(_OF_NUMBERS, greatest))
componentwise("OpExtInst.FClamp")(declared_as(_BETWEEN_NUMBERS, clamped))


def _least_of_three(a: Value, b: Value, c: Value, ftz: bool) -> Value:
    return least(least(a, b, ftz), c, ftz)


def _greatest_of_three(a: Value, b: Value, c: Value, ftz: bool) -> Value:
    return greatest(greatest(a, b, ftz), c, ftz)


def _middle(a: Value, b: Value, c: Value, ftz: bool) -> Value:
    return clamped(c, least(a, b, ftz), greatest(a, b, ftz), ftz)


for _first, _function in {1: _least_of_three, 4: _greatest_of_three, 7: _middle}.items():
    for _number, _takes in enumerate(("", "uuu", "sss"), _first):
        componentwise(f"{_TRINARY}.{_number}", takes=_takes)(_function)


@componentwise("OpExtInst.Step")
def step(a: Value, b: Value, ftz: bool) -> Value:
    edge, x = (as_wide(flush(each, ftz)) for each in (a, b))
    return _like(a, where(x < edge, 0, x.like(1)))


# What a card's function unit computes. The profile decides the bits, as for PTX's .approx and CUDA's __expf.


def _unit_function(instruction: str, name: str, effects: Effects | None = None) -> Callable[..., Value]:
    function = meaning(effects or Effects(), Aspect.FUNCTIONS)(functools.partial(from_unit, name))
    return componentwise(f"OpExtInst.{instruction}")(function)


_OF_POSITIVE = undefined_where("takes a number that is not above zero", lambda a: a <= 0)

inverse_square_root = _unit_function("InverseSqrt", "rsqrt", _OF_POSITIVE)
_unit_function("Log2", "lg2", _OF_POSITIVE)
_unit_function("Exp2", "ex2")
_unit_function("Sin", "sin")
_unit_function("Cos", "cos")
_unit_function("Tanh", "tanh")


@componentwise("OpExtInst.Exp")
@meaning(aspect=Aspect.FUNCTIONS)
def exponential(a: Value, profile: Profile, ftz: bool) -> Value:
    return _like(a, from_unit("ex2", as_wide(flush(a, ftz)) * math.log2(math.e), profile, ftz), ftz=ftz)


@componentwise("OpExtInst.Log")
@meaning(_OF_POSITIVE, Aspect.FUNCTIONS)
def logarithm(a: Value, profile: Profile, ftz: bool) -> Value:
    return _like(a, from_unit("lg2", as_wide(flush(a, ftz)), profile, ftz) * math.log(2), ftz=ftz)


_HAS_POWER = undefined_where(
    "raises a negative number to a power, or zero to one that is not positive",
    lambda a, b: (a < 0) | (a == 0) & (b <= 0),
)


@componentwise("OpExtInst.Pow")
@meaning(_HAS_POWER, Aspect.FUNCTIONS)
def raised(a: Value, b: Value, profile: Profile, ftz: bool) -> Value:
    base, power = (as_wide(flush(each, ftz)) for each in (a, b))
    return _like(a, from_unit("ex2", power * from_unit("lg2", base, profile, ftz), profile, ftz), ftz=ftz)


@componentwise("OpExtInst.Tan")
@meaning(aspect=Aspect.FUNCTIONS)
def tangent(a: Value, profile: Profile, ftz: bool) -> Value:
    sine, cosine = (from_unit(name, as_wide(flush(a, ftz)), profile, ftz) for name in ("sin", "cos"))
    return _like(a, approximate_quotient(sine, cosine, profile, full=False, ftz=ftz), ftz=ftz)


# What is the same under every profile: worked out in f64, and rounded.


@componentwise("OpExtInst.Sqrt")
@meaning(undefined_where("takes the root of a negative number", lambda a: a < 0))
def square_root(a: Value, rounding: str, ftz: bool) -> Value:
    return arithmetic.square_root(a, rounding, ftz)


def _in_f64(instruction: str, function: Callable[[Value], Value], effects: Effects | None = None) -> None:
    @componentwise(f"OpExtInst.{instruction}")
    @meaning(effects or Effects())
    def rounded(a: Value, ftz: bool) -> Value:
        return _like(a, function(widen(flush(a, ftz), F64)), ftz=ftz)


def _odd_logarithm(x: Value, argument: Value) -> Value:
    """For a function that is x near zero, where its argument has lost the digits of x."""
    return where(abs(x) < 2.0**-14, x, with_sign_of(library_function("log", argument), x))


def _root(x: Value) -> Value:
    return library_function("sqrt", x)


_WITHIN_ONE = undefined_where("takes a number outside [-1, 1]", lambda a: abs(a) > 1)

_in_f64("Asin", functools.partial(library_function, "asin"), _WITHIN_ONE)
_in_f64("Acos", functools.partial(library_function, "acos"), _WITHIN_ONE)
_in_f64("Atan", functools.partial(library_function, "atan"))
_in_f64("Sinh", functools.partial(library_function, "sinh"))
_in_f64("Cosh", functools.partial(library_function, "cosh"))
_in_f64("Asinh", lambda x: _odd_logarithm(x, abs(x) + _root(x * x + 1)))
_in_f64(
    "Acosh",
    lambda x: library_function("log", x + _root(x - 1) * _root(x + 1)),
    undefined_where("takes a number below 1", lambda a: a < 1),
)
_in_f64(
    "Atanh",
    lambda x: where(abs(x) > 1, math.nan, _odd_logarithm(x, _root((1 + x) / (1 - x)))),
    undefined_where("takes a number outside (-1, 1)", lambda a: abs(a) >= 1),
)


@componentwise("OpExtInst.Atan2")
@meaning(undefined_where("takes the angle of (0, 0)", lambda a, b: (a == 0) & (b == 0)))
def angle(a: Value, b: Value, ftz: bool) -> Value:
    y, x = (widen(flush(each, ftz), F64) for each in (a, b))
    slope = where(abs(y) == abs(x), (y != 0).to(F64), abs(y / x))  # also for two zeros, or two infinities
    acute = library_function("atan", slope)
    return _like(a, with_sign_of(where(is_negative(x), math.pi - acute, acute), y), ftz=ftz)


# Bits and packing.


@componentwise("OpExtInst.FindILsb", takes="u")
def find_lowest(form: Form, a: Value) -> Value:
    return find_lsb(a, form.operand("d").type.element)


@componentwise("OpExtInst.FindUMsb", takes="u")
@componentwise("OpExtInst.FindSMsb", takes="s")
def find_highest(form: Form, a: Value) -> Value:
    return find_msb(a, form.operand("d").type.element)


def _normalise(form: Form, a: Value) -> Value:
    return arithmetic.normalised(a, form.operand("d").type.element)


def _denormalise(a: Value) -> Value:
    return maximum(a.to(F32) / a.format.highest, -1)


def _declare_packing(name: str, element: Format) -> None:
    @lowers(f"OpExtInst.Pack{name}")
    def pack(code: Builder, instruction: Instruction) -> list[Scalar]:
        parts = [
            converted(code, each, element) if element.is_float else code.compute(_normalise, each, result=element)
            for each in code.scalars(instruction.operands[0])
        ]
        return regrouped(code, parts, U32)

    @lowers(f"OpExtInst.Unpack{name}")
    def unpack(code: Builder, instruction: Instruction) -> list[Scalar]:
        return [
            converted(code, each, F32) if element.is_float else code.compute(_denormalise, each, result=F32)
            for each in regrouped(code, code.scalars(instruction.operands[0]), element)
        ]


for _name, _element in {**_NORMALISED, "Half2x16": F16}.items():
    _declare_packing(_name, _element)


@lowers("OpExtInst.PackDouble2x32", "OpExtInst.UnpackDouble2x32")
def same_bits(code: Builder, instruction: Instruction) -> list[Scalar]:
    return regrouped(code, code.scalars(instruction.operands[0]), code.type(instruction.type).format)
