"""Functions of each element of a Value."""

from llvmlite import ir

from rrlab.numerics.lanes.emitter import builder, call_intrinsic
from rrlab.numerics.lanes.values import Value, aligned, broadcast

_INTEGRAL = {"rn": "rint", "rz": "trunc", "rm": "floor", "rp": "ceil"}


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    a, b = (broadcast(value, condition.count) for value in aligned(if_true, if_false))
    return Value(builder().select(condition.ir, a.ir, b.ir), a.format, a.count)


def minimum(a: Value, b: Value | float) -> Value:
    """Of floats, `b` when either is NaN."""
    return where(a < b, a, b)


def maximum(a: Value, b: Value | float) -> Value:
    """Of floats, `b` when either is NaN."""
    return where(a > b, a, b)


def clamp(value: Value, lowest: Value | float, highest: Value | float) -> Value:
    return minimum(maximum(value, lowest), highest)


def fused_multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    return _intrinsic("fma", *aligned(a, b, c))


def to_integral(value: Value, mode: str) -> Value:
    """Round a float to a whole number: rn, rz, rm or rp."""
    return _intrinsic(_INTEGRAL[mode], value)


def library_function(name: str, value: Value) -> Value:
    """The C library's sqrt, exp2, log2, sin, cos or tanh."""
    return _intrinsic(name, value)


def count_ones(value: Value) -> Value:
    return _intrinsic("ctpop", value)


def reverse_bits(value: Value) -> Value:
    return _intrinsic("bitreverse", value)


def leading_zeros(value: Value) -> Value:
    return _count_zeros("ctlz", value)


def trailing_zeros(value: Value) -> Value:
    return _count_zeros("cttz", value)


def _count_zeros(name: str, value: Value) -> Value:
    zero_is_undefined = ir.IntType(1)(0)
    return Value(call_intrinsic(name, value.ir.type, value.ir, zero_is_undefined), value.format, value.count)


def _intrinsic(name: str, *operands: Value) -> Value:
    first = operands[0]
    return Value(call_intrinsic(name, first.ir.type, *(each.ir for each in operands)), first.format, first.count)
