"""The processor's own conversions between f16 and f32. Use them only if `has_half_conversions()`."""

from llvmlite import ir

from rrlab.numerics.formats import F16, F32
from rrlab.numerics.lanes.emitter import builder, ir_type
from rrlab.numerics.lanes.values import Value


def half_to_single(value: Value) -> Value:
    halves = builder().bitcast(value.ir, _half_type(value.count))
    return Value(builder().fpext(halves, ir_type(F32, value.count)), F32, value.count)


def single_to_half(value: Value) -> Value:
    halves = builder().fptrunc(value.ir, _half_type(value.count))
    return Value(builder().bitcast(halves, ir_type(F16, value.count)), F16, value.count)


def _half_type(count: int | None) -> ir.Type:
    return ir.HalfType() if count is None else ir.VectorType(ir.HalfType(), count)
