"""Floating-point arithmetic whose every bit is defined."""

import functools
from collections.abc import Callable

from rrlab.languages.rdna import arithmetic
from rrlab.languages.rdna.arithmetic import amended, in_format, is_signalling, number, settled
from rrlab.languages.rdna.declare import Meaning, chain, instruction
from rrlab.languages.rdna.mode import FormatMode
from rrlab.machine.program import Form
from rrlab.numerics.arithmetic import extreme, times_power_of_two
from rrlab.numerics.floats import as_wide, flush, is_nan, is_zero, quieted, replace_bits, split_exponent
from rrlab.numerics.formats import F32
from rrlab.numerics.lanes import Value, to_integral, where

_TOWARDS = {"trunc": "rz", "floor": "rm", "ceil": "rp", "rndne": "rn"}
_LOWEST_F32 = -(2 - 2.0**-F32.fraction_bits) * 2.0**F32.bias

instruction("{s,v}_add_{f16,f32} d, a, b", "v_{add_f64,pk_add_f16} d, a, b")(arithmetic.add)
instruction("{s,v}_mul_{f16,f32} d, a, b", "v_{mul_f64,pk_mul_f16} d, a, b")(arithmetic.multiply)
instruction(
    "v_{fma_f16,fma_f32,fma_f64,pk_fma_f16} d, a, b, c",
    "{v_fmaak_f16,v_fmaak_f32,s_fmaak_f32,v_fmamk_f16,v_fmamk_f32,s_fmamk_f32} d, a, b, c",
    "{s_fmac_f16,s_fmac_f32,v_fmac_f16,v_fmac_f32,v_pk_fmac_f16} d, a, b; c=d",
)(arithmetic.multiply_add)


@instruction("{s,v}_sub_{f16,f32} d, a, b", "v_subrev_{f16,f32} d, b, a")
def subtract(a: Value, b: Value, mode: FormatMode) -> Value:
    return arithmetic.add(a, -b, mode)


# Whole numbers and exponents.


@instruction("{s,v}_{how=trunc,floor,ceil,rndne}_{f16,f32} d, a", "v_{how=trunc,floor,ceil,rndne}_f64 d, a")
def whole(how: str, a: Value, mode: FormatMode) -> Value:
    return settled(in_format(to_integral(as_wide(flush(a, mode.ftz)), _TOWARDS[how]), a.format, mode), mode, a)


@instruction("v_fract_{f16,f32,f64} d, a")
def fraction(a: Value, mode: FormatMode) -> Value:
    """It stays below 1, even for a tiny negative number."""
    part = subtract(a, whole("floor", a, mode), mode)
    return replace_bits(part.bits == a.format.one, a.format.one - 1, part)


@instruction("v_ldexp_{f32,f64} d, a, b:i32", "v_ldexp_f16 d, a, b:i16")
def scaled(a: Value, b: Value, mode: FormatMode) -> Value:
    return settled(in_format(times_power_of_two(flush(a, mode.ftz), b, mode.rounding), a.format, mode), mode, a)


@instruction("v_frexp_mant_{f16,f32,f64} d, a")
def significand(a: Value, mode: FormatMode) -> Value:
    return settled(in_format(split_exponent(flush(a, mode.ftz))[0], a.format, mode), mode, a)


@instruction("v_frexp_exp_i32_{f32,f64} d:i32, a", "v_frexp_exp_i16_f16 d:i16, a")
def exponent(form: Form, a: Value, ftz: bool) -> Value:
    return split_exponent(flush(a, ftz))[1].to(form.operand("d").type.element)


# The least, the greatest and the middle. RDNA 4's `_num` forms pass over a signalling NaN too.


@instruction(
    "{s,v}_{which=min,max}{num=,_num}_{f16,f32} d, a, b",
    "v_{which=min,max}{num=,_num}_f64 d, a, b",
    "v_pk_{which=min,max}{num=,_num}_f16 d, a, b",
)
def extreme_number(which: str, num: str, a: Value, b: Value, mode: FormatMode) -> Value:
    """Of a NaN and a number, the number."""
    usual = extreme(flush(a, mode.ftz), flush(b, mode.ftz), greatest=which == "max")

    def with_nan() -> Value:
        result = where(is_nan(usual), quieted(a) if mode.is_ieee else a, usual)
        return _first_signalling(a, b, result) if mode.is_ieee and not num else result

    return amended(usual, is_nan(a) | is_nan(b), with_nan)


@instruction("{s,v}_{which=min,max}imum_{f16,f32} d, a, b", "v_{which=min,max}imum_f64 d, a, b")
@instruction("v_pk_{which=min,max}imum_f16 d, a, b")
def extreme_or_nan(which: str, a: Value, b: Value, ftz: bool) -> Value:
    usual = extreme(flush(a, ftz), flush(b, ftz), greatest=which == "max")
    return amended(usual, is_nan(a) | is_nan(b), lambda: _first_signalling(a, b, where(is_nan(a), a, b)))


def _first_signalling(a: Value, b: Value, otherwise: Value) -> Value:
    return where(is_signalling(a), quieted(a), where(is_signalling(b), quieted(b), otherwise))


def _declare_chains(meaning_of: Callable[[str], Meaning], ending: str = "", suffix: str = "") -> None:
    least, greatest = meaning_of("min"), meaning_of("max")
    for name, first, other, second in (("min", least, "max", greatest), ("max", greatest, "min", least)):
        chain(f"v_{name}{ending}3{suffix}_{{f16,f32}}", first, first)
        chain(f"v_{name}{ending}{other}{ending}{suffix}_{{f16,f32}}", first, second)


_declare_chains(lambda which: functools.partial(extreme_number, which, ""))
_declare_chains(lambda which: functools.partial(extreme_number, which, "_num"), suffix="_num")
_declare_chains(lambda which: functools.partial(extreme_or_nan, which), ending="imum")


@instruction("v_med3{num=,_num}_{f16,f32} d, a, b, c")
def middle(num: str, a: Value, b: Value, c: Value, mode: FormatMode) -> Value:
    """The greater of the two that remain without the greatest. With a NaN among them, the least."""
    a, b, c = (flush(each, mode.ftz) for each in (a, b, c))
    least = functools.partial(extreme_number, "min", num, mode=mode)
    x, y, z = map(as_wide, (a, b, c))
    drops_a = (x >= y) & (x >= z)
    usual = extreme(where(drops_a, b, a), where(drops_a | (y >= z), c, b), greatest=True)
    return amended(usual, is_nan(a) | is_nan(b) | is_nan(c), lambda: least(least(a, b), c))


# What Direct3D 9 needed.


@instruction("v_mul_dx9_zero_f32 d, a, b")
def multiply_dx9(a: Value, b: Value, mode: FormatMode) -> Value:
    """Zero times anything is +0."""
    return where(_has_zero(a, b, mode), 0, arithmetic.multiply(a, b, mode))


@instruction("v_fma_dx9_zero_f32 d, a, b, c", "v_fmac_dx9_zero_f32 d, a, b; c=d")
def multiply_add_dx9(a: Value, b: Value, c: Value, mode: FormatMode) -> Value:
    """It always flushes."""
    mode = mode._replace(ftz=True)
    has_zero = _has_zero(a, b, mode)
    return arithmetic.multiply_add(where(has_zero, 0, a), where(has_zero, 0, b), c, mode)


@instruction("v_mullit_f32 d, a, b, c")
def multiply_for_lighting(a: Value, b: Value, c: Value, mode: FormatMode) -> Value:
    return where((b > _LOWEST_F32) & (flush(c, mode.ftz) > 0), multiply_dx9(a, b, mode), _LOWEST_F32)


def _has_zero(a: Value, b: Value, mode: FormatMode) -> Value:
    return is_zero(flush(a, mode.ftz)) | is_zero(flush(b, mode.ftz))


@instruction("v_cube{what=id,sc,tc,ma}_f32 d, a, b, c")
def cube(what: str, a: Value, b: Value, c: Value, mode: FormatMode) -> Value:
    """Of a direction: the face of a cube that it meets, two coordinates on that, or twice its major component."""
    x, y, z = (flush(each, mode.ftz) for each in (a, b, c))
    on_x, on_y, on_z = {
        "id": [where(each < 0, number(2 * axis + 1, a), 2 * axis) for axis, each in enumerate((x, y, z))],
        "sc": [where(x < 0, z, -z), x, where(z < 0, -x, x)],
        "tc": [-y, where(y < 0, -z, z), -y],
        "ma": [x, y, z],
    }[what]
    chosen = where((abs(z) >= abs(x)) & (abs(z) >= abs(y)), on_z, where(abs(y) >= abs(x), on_y, on_x))
    return arithmetic.add(chosen, chosen, mode) if what == "ma" else chosen
