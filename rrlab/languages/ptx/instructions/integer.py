"""Integer arithmetic, with its carry chains and dot products."""

from rrlab.languages.ptx.declare import Modifiers, instruction
from rrlab.numerics.arithmetic import integer_division
from rrlab.numerics.formats import S32, S64
from rrlab.numerics.integers import carried_sum, distance, fields, high_product, low_24, saturated, widened
from rrlab.numerics.lanes import Value, maximum, minimum

INTEGERS = "u16 u32 u64 s16 s32 s64"
PACKED = "u16x2 s16x2"
CHAINED = "u32 s32 u64 s64"
WORDS = "u32 s32"


@instruction("{add,sub}.type d, a, b", type=INTEGERS)
@instruction("add.type d, a, b", type=PACKED)
def add(op: Modifiers, a: Value, b: Value) -> Value:
    return a + b if op.mnemonic == "add" else a - b


@instruction("{add,sub}.sat.s32 d, a, b")
def add_saturating(op: Modifiers, a: Value, b: Value) -> Value:
    return saturated(add(op, a.to(S64), b.to(S64)), S32)


@instruction("mul.{hi,lo}.type d, a, b", type=INTEGERS)
@instruction("mul.wide.type d:wide, a, b", type="u16 u32 s16 s32")
def mul(op: Modifiers, a: Value, b: Value) -> Value:
    return _product(op, a, b)


@instruction("mad.{hi,lo}.type d, a, b, c", type=INTEGERS)
@instruction("mad.hi.sat.s32 d, a, b, c")
@instruction("mad.wide.type d:wide, a, b, c:wide", type="u16 u32 s16 s32")
def mad(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    """`c` is added after the half has been taken."""
    product = _product(op, a, b)
    return saturated(product.to(S64) + c.to(S64), S32) if op.sat else product + c


@instruction("mul24.{hi,lo}.type d, a, b", type=WORDS)
@instruction("mad24.{hi,lo}.type d, a, b, c", type=WORDS)
@instruction("mad24.hi.sat.s32 d, a, b, c")
def mad24(op: Modifiers, a: Value, b: Value, c: Value | None) -> Value:
    """The high half is bits 16 to 47 of the 48-bit product."""
    product = (widened(low_24(a)) * widened(low_24(b)) >> (16 if op.hi else 0)).to(a.format)
    if c is None:
        return product
    return saturated(product.to(S64) + c.to(S64), S32) if op.sat else product + c


@instruction("sad.type d, a, b, c", type=INTEGERS)
def sad(a: Value, b: Value, c: Value) -> Value:
    return c + distance(a, b)


@instruction("{div,rem}.type d, a, b", type=INTEGERS)
def div(op: Modifiers, a: Value, b: Value) -> Value:
    return integer_division(a, b)[0 if op.mnemonic == "div" else 1]


@instruction("{abs,neg}.{s16,s32,s64} d, a")
def negate(op: Modifiers, a: Value) -> Value:
    return abs(a) if op.mnemonic == "abs" else -a


@instruction("{min,max}.type d, a, b", type=f"{INTEGERS} {PACKED}")
@instruction("{min,max}.relu.{s16x2,s32} d, a, b")
def extreme(op: Modifiers, a: Value, b: Value) -> Value:
    result = minimum(a, b) if op.mnemonic == "min" else maximum(a, b)
    return maximum(result, 0) if op.relu else result


@instruction("dp4a.atype.btype d:u32, a:atype, b:btype, c:u32", atype=WORDS, btype=WORDS)
@instruction("dp2a.{hi,lo}.atype.btype d:u32, a:atype, b:btype, c:u32", atype=WORDS, btype=WORDS)
def dot_product(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    """Four bytes by four bytes, or two halfwords by the high or low two bytes."""
    ways = 4 if op.mnemonic == "dp4a" else 2
    for x, y in zip(fields(a, 32 // ways), fields(b, 8)[2 if op.hi else 0 :], strict=False):
        c += x.bits * y.bits
    return c


@instruction("{add,sub}.cc.type d, a, b; =carry:pred", type=CHAINED)
@instruction("{addc,subc}{.cc}.type d, a, b; +carry:pred", type=CHAINED)
def add_with_carry(op: Modifiers, a: Value, b: Value, carry: Value | None) -> tuple[Value, Value | None]:
    """A subtraction adds the complement, so its flag is set if there was no borrow. Code that mixes both sees that."""
    if op.mnemonic.startswith("add"):
        total, carry_out = carried_sum(a.bits, b.bits, carry)
    else:
        total, carry_out = carried_sum(a.bits, ~b.bits, a == a if carry is None else carry)
    return total, carry_out if op.cc else carry


@instruction("mad.{hi,lo}.cc.type d, a, b, c; =carry:pred", type=CHAINED)
@instruction("madc.{hi,lo}{.cc}.type d, a, b, c; +carry:pred", type=CHAINED)
def mad_with_carry(op: Modifiers, a: Value, b: Value, c: Value, carry: Value | None) -> tuple[Value, Value | None]:
    total, carry_out = carried_sum(_product(op, a, b).bits, c.bits, carry)
    return total, carry_out if op.cc else carry


def _product(op: Modifiers, a: Value, b: Value) -> Value:
    if op.lo:
        return a * b
    return high_product(a, b) if op.hi else widened(a) * widened(b)
