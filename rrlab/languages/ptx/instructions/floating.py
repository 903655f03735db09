"""Floating-point arithmetic: what IEEE 754 defines, and what PTX leaves to the chip."""

from rrlab.languages.ptx.declare import Modifiers, instruction
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import (
    flush,
    is_finite,
    is_infinite,
    is_nan,
    is_tiny,
    is_zero,
    relu,
    saturate,
    with_sign_of,
)
from rrlab.numerics.formats import F64
from rrlab.numerics.functions import approximate, approximate_quotient, correctly_rounded, quotient_factors
from rrlab.numerics.lanes import Value, where
from rrlab.numerics.profiles import Aspect, Profile

HALVES = "f16 f16x2"
BRAINS = "bf16 bf16x2"
_OPERATIONS = {"add": arithmetic.add, "sub": arithmetic.subtract, "mul": arithmetic.multiply}


@instruction("{add,sub,mul}{.rnd}{.ftz}{.sat}.f32 d, a, b")
@instruction("{add,sub,mul}{.rnd}{.ftz}.f32x2 d, a, b")
@instruction("{add,sub,mul}{.rnd}.f64 d, a, b")
@instruction("{add,sub,mul}{.rn}{.ftz}{.sat}.type d, a, b", type=HALVES)
@instruction("{add,sub,mul}{.rn}.type d, a, b", type=BRAINS)
def binary(op: Modifiers, a: Value, b: Value) -> Value:
    result = _OPERATIONS[op.mnemonic](a, b, op.rnd or "rn", op.ftz)
    return saturate(result) if op.sat else result


@instruction("{fma,mad}.rnd{.ftz}{.sat}.f32 d, a, b, c")
@instruction("fma.rnd{.ftz}.f32x2 d, a, b, c")
@instruction("{fma,mad}.rnd.f64 d, a, b, c")
@instruction("fma.rn{.ftz}{.sat,.relu}.type d, a, b, c", type=HALVES)
@instruction("fma.rn{.relu}.type d, a, b, c", type=BRAINS)
def fma(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    result = arithmetic.multiply_add(a, b, c, op.rnd or "rn", op.ftz)
    return saturate(result) if op.sat else relu(result) if op.relu else result


@instruction("div.rnd{.ftz}.f32 d, a, b")
@instruction("div.rnd.f64 d, a, b")
def div(op: Modifiers, a: Value, b: Value) -> Value:
    return arithmetic.divide(a, b, op.rnd, op.ftz)


@instruction("{rcp,sqrt}.rnd{.ftz}.f32 d, a")
@instruction("{rcp,sqrt}.rnd.f64 d, a")
def unary(op: Modifiers, a: Value) -> Value:
    if op.mnemonic == "rcp":
        return arithmetic.divide(a.like(1), a, op.rnd, op.ftz)
    return arithmetic.square_root(a, op.rnd, op.ftz)


@instruction("{abs,neg}{.ftz}.type d, a", type=f"f32 {HALVES}")
@instruction("{abs,neg}.type d, a", type=f"f64 {BRAINS}")
def change_sign(op: Modifiers, a: Value) -> Value:
    return arithmetic.with_nan_rule(flush(abs(a) if op.mnemonic == "abs" else -a, op.ftz), a)


@instruction("copysign.{f32,f64} d, a, b")
def copysign(a: Value, b: Value) -> Value:
    return with_sign_of(b, a)


@instruction("{min,max}{.ftz}{.NaN}.type d, a, b", type=f"f32 {HALVES}")
@instruction("{min,max}{.ftz}{.NaN}.xorsign.abs.type d, a, b", type=f"f32 {HALVES}")
@instruction("{min,max}{.NaN}.type d, a, b", type=BRAINS)
@instruction("{min,max}{.NaN}.xorsign.abs.type d, a, b", type=BRAINS)
@instruction("{min,max}.f64 d, a, b")
@instruction("{min,max}{.ftz}{.NaN}{.abs}.f32 d, a, b, c")
def extreme(op: Modifiers, a: Value, b: Value, c: Value | None) -> Value:
    result, *others = (flush(abs(x) if op.abs else x, op.ftz) for x in (a, b, c) if x is not None)
    for other in others:
        result = arithmetic.extreme(result, other, greatest=op.mnemonic == "max", keep_nan=op.NaN)
    if op.xorsign:
        return where(is_nan(result), result, with_sign_of(result, a.bits ^ b.bits))
    return result


@instruction("testp.property.{f32,f64} p:pred, a", property="finite infinite number notanumber normal subnormal")
def testp(op: Modifiers, a: Value) -> Value:
    """Zeros count as normal."""
    is_subnormal = is_tiny(a) & ~is_zero(a)
    return {
        "finite": is_finite(a),
        "infinite": is_infinite(a),
        "number": ~is_nan(a),
        "notanumber": is_nan(a),
        "normal": is_finite(a) & ~is_subnormal,
        "subnormal": is_subnormal,
    }[op.property]


@instruction("{ex2,lg2,rcp,rsqrt,sqrt,sin,cos}.approx{.ftz}.f32 d, a", Aspect.FUNCTIONS)
@instruction("tanh.approx.{f32,f16,f16x2,bf16,bf16x2} d, a", Aspect.FUNCTIONS)
@instruction("ex2.approx.{f16,f16x2} d, a", Aspect.FUNCTIONS)
@instruction("ex2.approx.ftz.{bf16,bf16x2} d, a", Aspect.FUNCTIONS)
@instruction("rcp.approx.ftz.f64 d, a", Aspect.FUNCTIONS)
@instruction("rsqrt.approx{.ftz}.f64 d, a", Aspect.FUNCTIONS)
def approximate_function(op: Modifiers, profile: Profile, a: Value) -> Value:
    return approximate(op.mnemonic, a, profile, op.ftz)


@instruction("div.{approx,full}{.ftz}.f32 d, a, b", Aspect.FUNCTIONS)
def approximate_div(op: Modifiers, profile: Profile, a: Value, b: Value) -> Value:
    return approximate_quotient(a, b, profile, full=op.full, ftz=op.ftz)


# What the assembler makes of some statements. fusion/rewrite.py decides where; PTX cannot name these.


@instruction("rrlab.fma{.minus_product}{.minus_c}{.ftz}{.sat}.type d, a, b, c", type=f"f32 {HALVES}")
@instruction("rrlab.fma{.minus_product}{.minus_c}.type d, a, b, c", type=f"f64 {BRAINS}")
def contracted(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    result = arithmetic.multiply_add(-a if op.minus_product else a, b, -c if op.minus_c else c, ftz=op.ftz)
    if result.format is F64:  # a NaN keeps its sign
        return arithmetic.with_nan_rule(result, b, c, a)
    return saturate(result) if op.sat else result


@instruction("rrlab.{abs,neg}.f32 d, a")
def change_sign_bit(op: Modifiers, a: Value) -> Value:
    return abs(a) if op.abs else -a


@instruction("rrlab.factors.mul{.ftz}.type d, q, a, b", type=f"f32 f64 {HALVES} {BRAINS}")
def factors_of_product(a: Value, b: Value) -> tuple[Value, Value]:
    return a, b


@instruction("rrlab.factors{.folded}.div.{approx,full}{.ftz}.f32 d, q, a, b", Aspect.FUNCTIONS)
def factors_of_quotient(op: Modifiers, a: Value, b: Value) -> tuple[Value, Value]:
    return quotient_factors(a, b, full=op.full, ftz=op.ftz, folded=op.folded)


@instruction("rrlab.factors.rcp.approx.f32 d, q, a", Aspect.FUNCTIONS)
def factors_of_reciprocal(a: Value) -> tuple[Value, Value]:
    return quotient_factors(a.like(1), a, full=True, ftz=False)


@instruction("rrlab.folded.div.{approx,full}{.ftz}.f32 d, a, b", Aspect.FUNCTIONS)
def quotient_by_constant(op: Modifiers, a: Value, b: Value) -> Value:
    return arithmetic.multiply(*quotient_factors(a, b, full=op.full, ftz=op.ftz, folded=True), ftz=op.ftz)


@instruction("rrlab.folded.name.approx{.ftz}.f32 d, a", Aspect.FUNCTIONS, name="ex2 lg2 rcp rsqrt sqrt sin cos")
def function_of_constant(op: Modifiers, a: Value) -> Value:
    if op.name == "ex2" and not op.ftz:
        half = correctly_rounded("ex2", a * 0.5, ftz=True)
        return where(a < -126, half * half, correctly_rounded("ex2", a))
    return correctly_rounded(op.name, a, op.ftz or op.name in ("sin", "cos"))
