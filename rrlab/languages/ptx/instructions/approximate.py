"""The floating-point instructions whose bits PTX leaves to the chip."""

from rrlab.languages.ptx.declare import Modifiers, instruction
from rrlab.numerics.functions import approximate, approximate_quotient
from rrlab.numerics.lanes import Value
from rrlab.numerics.profiles import Aspect, Profile


@instruction("{ex2,lg2,rcp,rsqrt,sqrt,sin,cos}.approx{.ftz}.f32 d, a", Aspect.FUNCTIONS)
@instruction("tanh.approx.{f32,f16,f16x2,bf16,bf16x2} d, a", Aspect.FUNCTIONS)
@instruction("ex2.approx.{f16,f16x2} d, a", Aspect.FUNCTIONS)
@instruction("ex2.approx.ftz.{bf16,bf16x2} d, a", Aspect.FUNCTIONS)
@instruction("rcp.approx.ftz.f64 d, a", Aspect.FUNCTIONS)
@instruction("rsqrt.approx{.ftz}.f64 d, a", Aspect.FUNCTIONS)
def function(op: Modifiers, profile: Profile, a: Value) -> Value:
    return approximate(op.mnemonic, a, profile, op.ftz)


@instruction("div.{approx,full}{.ftz}.f32 d, a, b", Aspect.FUNCTIONS)
def div(op: Modifiers, profile: Profile, a: Value, b: Value) -> Value:
    return approximate_quotient(a, b, profile, full=op.full, ftz=op.ftz)
