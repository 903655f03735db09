"""Integer arithmetic, with its carries, dot products and sums of differences. `clamp` saturates the exact result."""

from collections.abc import Callable, Iterator

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import chain, computed, instruction, lowers
from rrlab.languages.rdna.instructions.bits import shift_left, shift_right, short_immediate
from rrlab.languages.rdna.instructions.control import nonzero
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.effects import Effects, Execution, Relation, Wire, inputs, part_of, whole
from rrlab.machine.operations.bits import COMBINE
from rrlab.machine.operations.integers import add, multiply, multiply_add, subtract
from rrlab.machine.program import Form, require
from rrlab.machine.registers import Type
from rrlab.numerics.formats import PRED, S32, S64, U8, U16, U32, U64, Format
from rrlab.numerics.integers import carried_sum, distance, fields, high_product, low_24, saturated, widened
from rrlab.numerics.lanes import Value, interleave, maximum, minimum, where


def _saturating(function: Callable[..., Value]) -> Callable[..., Value]:
    """The same function of operands that are too wide to wrap, and then the nearest result that fits."""

    def saturating(form: Form, a: Value, b: Value, c: Value | None) -> Value:
        exact = function(*(each.to(S64) for each in (a, b, c) if each is not None))
        return saturated(exact, form.operand("d").type.element)

    return saturating


def _fitted(exact: Value, element: Format, saturates: bool) -> Value:
    return saturated(exact, element) if saturates else exact.to(element)


# Sums and differences.


def _carry(a: Value, b: Value, c: Value | None) -> Value:
    return carried_sum(a, b, c)[1]


def _borrow(a: Value, b: Value, c: Value | None) -> Value:
    return a < b if c is None else where(c, a <= b, a < b)


def _sum_overflows(a: Value, b: Value) -> Value:
    return (a + b < a) ^ (b < 0)


def _difference_overflows(a: Value, b: Value) -> Value:
    return (a - b > a) ^ (b < 0)


_SATURATED_SUM, _SATURATED_DIFFERENCE = _saturating(add), _saturating(subtract)

instruction("s_add_nc_u64 d, a, b")(add)
instruction("s_add{,_co}_u32 d, a, b", flag=_carry)(add)
instruction("s_add{,_co}_i32 d, a, b", flag=_sum_overflows)(add)
instruction("v_add_nc_{u,i}{16,32} d, a, b", "v_pk_add_{u,i}16 d, a, b", clamped=_SATURATED_SUM)(add)
instruction("v_add_co_u32 d, flag:mask, a, b", flag=_carry, clamped=_SATURATED_SUM)(add)

instruction("s_sub_nc_u64 d, a, b")(subtract)
instruction("s_sub{,_co}_u32 d, a, b", flag=_borrow)(subtract)
instruction("s_sub{,_co}_i32 d, a, b", flag=_difference_overflows)(subtract)
instruction("v_sub_nc_{u,i}{16,32} d, a, b", "v_pk_sub_{u,i}16 d, a, b", clamped=_SATURATED_DIFFERENCE)(subtract)
instruction("v_subrev_nc_u32 d, b, a", clamped=_SATURATED_DIFFERENCE)(subtract)
instruction("v_sub_co_u32 d, flag:mask, a, b", flag=_borrow, clamped=_SATURATED_DIFFERENCE)(subtract)
instruction("v_subrev_co_u32 d, flag:mask, b, a", flag=_borrow, clamped=_SATURATED_DIFFERENCE)(subtract)

chain("v_add3_u32", add, add)
chain("v_xad_u32", COMBINE["xor"], add)
chain("v_lshl_add_u32", shift_left, add)
chain("v_add_lshl_u32", add, shift_left)


@instruction("s_{addc,add_co_ci}_u32 d, a, b; c=scc", "v_add_co_ci_u32 d, flag:mask, a, b, c:mask", flag=_carry)
def add_with_carry(a: Value, b: Value, c: Value, clamp: bool) -> Value:
    total, carry = carried_sum(a, b, c)
    return where(carry, U32.highest, total) if clamp else total


@instruction("s_{subb,sub_co_ci}_u32 d, a, b; c=scc", flag=_borrow)
@instruction(
    "v_sub_co_ci_u32 d, flag:mask, a, b, c:mask", "v_subrev_co_ci_u32 d, flag:mask, b, a, c:mask", flag=_borrow
)
def subtract_with_borrow(a: Value, b: Value, c: Value, clamp: bool) -> Value:
    difference = a - b - c.to(U32)
    return where(_borrow(a, b, c), 0, difference) if clamp else difference


@lowers("s_addk{,_co}_i32")
def add_immediate(code: WaveBuilder) -> None:
    operands = code.read(0, S32), short_immediate(code)
    code.assign("scc", code.apply(operation_of(_sum_overflows), PRED, *operands))
    code.write(0, code.apply(operation_of(add), S32, *operands))


def _shifted_sum_carries(a: Value, b: Value, c: Value) -> Value:
    return (a.to(U64) << b.to(U64)) + c.to(U64) > U32.highest


@lowers("s_lshl{amount=1,2,3,4}_add_u32")
def shift_and_add(code: WaveBuilder, amount: str) -> None:
    a, b, c = code.read(1), Scalar.of(int(amount)), code.read(2)
    code.assign("scc", code.apply(operation_of(_shifted_sum_carries), PRED, a, b, c))
    code.write(0, code.apply(operation_of(add), U32, code.apply(operation_of(shift_left), U32, a, b), c))


@instruction("s_abs_i32 d, a", flag=nonzero)
def absolute(a: Value) -> Value:
    return abs(a)


@instruction("s_absdiff_i32 d, a, b", flag=nonzero)
def absolute_difference(a: Value, b: Value) -> Value:
    """The difference wraps first."""
    return abs(a - b)


# Products.

instruction("s_mul_{i32,u64} d, a, b", "v_mul_lo_u{16,32} d, a, b", "v_pk_mul_lo_u16 d, a, b")(multiply)
instruction("s_mul_hi_{u,i}32 d, a, b", "v_mul_hi_{u,i}32 d, a, b")(high_product)
instruction("v_{,pk_}mad_{u,i}16 d, a, b, c", clamped=_saturating(multiply_add))(multiply_add)


@lowers("s_mulk_i32")
def multiply_immediate(code: WaveBuilder) -> None:
    code.write(0, code.apply(operation_of(multiply), S32, code.read(0, S32), short_immediate(code)))


@instruction("v_mul_hi_{u32_u24,i32_i24} d, a, b")
def high_product_24(a: Value, b: Value) -> Value:
    return high_product(low_24(a), low_24(b))


@instruction("v_mul_{u32_u24,i32_i24} d, a, b")
def multiply_24(a: Value, b: Value, clamp: bool) -> Value:
    return multiply_add_24(a, b, a.like(0), clamp)


@instruction("v_mad_{u32_u24,i32_i24} d, a, b, c")
def multiply_add_24(a: Value, b: Value, c: Value, clamp: bool) -> Value:
    return multiply_add_words(low_24(a), low_24(b), c, clamp)


@instruction("v_mad_u32_u16 d:u32, a, b, c:u32", "v_mad_i32_i16 d:i32, a, b, c:i32")
def multiply_add_words(a: Value, b: Value, c: Value, clamp: bool) -> Value:
    return _fitted(a.to(S64) * b.to(S64) + c.to(S64), c.format, clamp)


def _bit_64(a: Value, b: Value, c: Value) -> Value:
    """Of the exact result: its carry, or its sign."""
    product = widened(a) * widened(b)
    return (product + c < 0) ^ _sum_overflows(product, c) if c.format.is_signed else _carry(product, c, None)


def _carried_upwards(run: Execution) -> Iterator[Wire]:
    """Compilers use it for 32 bits too, and then leave the high word of `c` unwritten."""
    low, high = (part_of(whole(run, "d"), part, 2) for part in range(2))
    for source in inputs(run):
        yield Wire(Relation.COMPUTE, low, source._replace(width=32))
        yield Wire(Relation.COMPUTE, high, source)


def _saturated_wide(a: Value, b: Value, c: Value) -> Value:
    product = widened(a) * widened(b)
    limit = where(c < 0, c.like(c.format.lowest), c.format.highest)
    return where(_sum_overflows(product, c), limit, product + c)


@instruction(
    "v_mad{,_co}_u64_u32 d:u64, flag:mask, a, b, c:u64",
    "v_mad{,_co}_i64_i32 d:i64, flag:mask, a, b, c:i64",
    flag=_bit_64,
    clamped=_saturated_wide,
)
@meaning(Effects(_carried_upwards, stays_in_lane=True))
def multiply_add_wide(a: Value, b: Value, c: Value) -> Value:
    return widened(a) * widened(b) + c


def _dot(a: Value, b: Value, c: Value, width: int, clamp: bool) -> Value:
    products = (x.signed * y.signed for x, y in zip(fields(a, width), fields(b, width), strict=True))
    return _fitted(sum(products, a.signed.like(0)).to(S64) + c.to(S64), c.format, clamp)


@lowers("v_dot4_{kind=u32_u,i32_iu}{width=8}", "v_dot8_{kind=u32_u,i32_iu}{width=4}")
def dot_product(code: WaveBuilder, kind: str, width: str) -> None:
    """In the mixed forms, neg_lo says which factors are signed."""
    is_mixed = kind == "i32_iu"
    require(not (is_mixed and code.chosen("neg_lo", 3)), "neg_lo is not implemented for its addend")
    a, b = (code.read(at, S32 if is_mixed and code.chosen("neg_lo", at) else U32) for at in (1, 2))
    c = code.read(3, S32 if is_mixed else U32)
    code.write(0, computed(code, _dot, c.type, {"a": a, "b": b, "c": c}, width=int(width)))


# Extremes.


@instruction("s_min_{u,i}32 d, a, b", flag=lambda a, b: a < b)
@instruction("v_min_{u,i}{16,32} d, a, b", "v_pk_min_{u,i}16 d, a, b")
def least(a: Value, b: Value) -> Value:
    return minimum(a, b)


@instruction("s_max_{u,i}32 d, a, b", flag=lambda a, b: a >= b)
@instruction("v_max_{u,i}{16,32} d, a, b", "v_pk_max_{u,i}16 d, a, b")
def greatest(a: Value, b: Value) -> Value:
    return maximum(a, b)


chain("v_min3_{u,i}{16,32}", least, least)
chain("v_max3_{u,i}{16,32}", greatest, greatest)
chain("v_minmax_{u,i}32", least, greatest)
chain("v_maxmin_{u,i}32", greatest, least)


@instruction("v_med3_{u,i}{16,32} d, a, b, c")
def median(a: Value, b: Value, c: Value) -> Value:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


# Averages and sums of absolute differences.


@instruction("v_lerp_u8 d:u32, a:u32, b:u32, c:u32")
def average_bytes(a: Value, b: Value, c: Value) -> Value:
    """The lowest bit of each byte of `c` rounds up."""
    x, y, rounding = (each.view(U8).to(U16) for each in (a, b, c))
    return (x + y + (rounding & 1) >> 1).to(U8).view(U32)


def _distances(a: Value, b: Value, width: int, is_masked: bool) -> Value:
    """A masked sum leaves out the fields in which `b` is zero."""
    pairs = zip(fields(a, width), fields(b, width), strict=True)
    return sum((where(y == 0, 0, distance(x, y)) if is_masked else distance(x, y) for x, y in pairs), a.like(0))


@instruction("v_{how=sad}_u{width=8,16,32} d:u32, a:u32, b:u32, c:u32")
@instruction("v_{how=msad,sad_hi}_u{width=8} d:u32, a:u32, b:u32, c:u32")
def add_distances(how: str, width: str, a: Value, b: Value, c: Value, clamp: bool) -> Value:
    total = _distances(a, b, int(width), is_masked=how == "msad")
    return _fitted((total << 16 if how == "sad_hi" else total).to(S64) + c.to(S64), c.format, clamp)


@instruction("v_{how=qsad,mqsad}_pk_u16_u8 d:u64, a:u64, b:u32, c:u64")
def add_sliding_distances(how: str, a: Value, b: Value, c: Value, clamp: bool) -> Value:
    """Each quarter of the result is for a window of `a` that starts one byte further."""
    totals = interleave([_distances((a >> 8 * at).to(U32), b, 8, is_masked=how == "mqsad") for at in range(4)])
    return _fitted(totals + c.view(U16).to(U32), U16, clamp).view(U64)


@lowers("v_mqsad_u32_u8")
def add_sliding_distances_to_words(code: WaveBuilder) -> None:
    a, b, results = code.read(1, U64), code.read(2), []
    for at, c in enumerate(code.words(3)):
        window = code.resized(code.apply(operation_of(shift_right), U64, a, Scalar.of(8 * at)), U32)
        results.append(computed(code, add_distances, Type(U32), {"a": window, "b": b, "c": c}, how="msad", width="8"))
    code.write_words(0, results)
