"""What the assembler makes of some statements. compiler/rewrite.py decides where; PTX cannot name these."""

from rrlab.languages.ptx.declare import Modifiers, instruction
from rrlab.languages.ptx.instructions.floating import BRAINS, HALVES
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import is_tiny, saturate
from rrlab.numerics.formats import F64
from rrlab.numerics.functions import correctly_rounded, quotient_factors
from rrlab.numerics.lanes import Value, where
from rrlab.numerics.profiles import Aspect


@instruction("rrlab.fma{.minus_product}{.minus_c}{.ftz}{.sat}.type d, a, b, c", type=f"f32 {HALVES}")
@instruction("rrlab.fma{.minus_product}{.minus_c}.type d, a, b, c", type=f"f64 {BRAINS}")
def contracted(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    result = arithmetic.multiply_add(-a if op.minus_product else a, b, -c if op.minus_c else c, ftz=op.ftz)
    if result.format is F64:  # a NaN keeps its sign
        return arithmetic.with_nan_rule(result, b, c, a)
    return saturate(result) if op.sat else result


@instruction("rrlab.factors.mul{.ftz}.type d, q, a, b", type=f"f32 f64 {HALVES} {BRAINS}")
def factors_of_product(a: Value, b: Value) -> tuple[Value, Value]:
    return a, b


@instruction("rrlab.factors{.folded}.div.{approx,full}{.ftz}.f32 d, q, a, b", Aspect.FUNCTIONS)
def factors_of_quotient(op: Modifiers, a: Value, b: Value) -> tuple[Value, Value]:
    return (_folded_factors if op.folded else quotient_factors)(a, b, full=op.full, ftz=op.ftz)


@instruction("rrlab.factors.rcp.approx.f32 d, q, a", Aspect.FUNCTIONS)
def factors_of_reciprocal(a: Value) -> tuple[Value, Value]:
    return quotient_factors(a.like(1), a, full=True, ftz=False)


@instruction("rrlab.folded.div.{approx,full}{.ftz}.f32 d, a, b", Aspect.FUNCTIONS)
def quotient_by_constant(op: Modifiers, a: Value, b: Value) -> Value:
    return arithmetic.multiply(*_folded_factors(a, b, full=op.full, ftz=op.ftz), ftz=op.ftz)


@instruction("rrlab.folded.name.approx{.ftz}.f32 d, a", Aspect.FUNCTIONS, name="ex2 lg2 rcp rsqrt sqrt sin cos")
def function_of_constant(op: Modifiers, a: Value) -> Value:
    if op.name == "ex2" and not op.ftz:
        half = correctly_rounded("ex2", a * 0.5, ftz=True)
        return where(a < -126, half * half, correctly_rounded("ex2", a))
    return correctly_rounded(op.name, a, op.ftz or op.name in ("sin", "cos"))


def _folded_factors(a: Value, b: Value, *, full: bool, ftz: bool) -> tuple[Value, Value]:
    """Scaled as for the unit, but with a correctly rounded reciprocal."""
    scale = b.like(1) if ftz else where(is_tiny(b), b.like(2.0**24), 1)
    if full:
        scale = where(abs(b) > 2.0**126, 0.25, scale)
    return arithmetic.multiply(a, scale, ftz=ftz), correctly_rounded("rcp", b * scale, ftz=True)
