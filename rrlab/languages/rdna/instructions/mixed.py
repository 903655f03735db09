"""Sums of products whose operands have different float formats: v_fma_mix, and the dot products."""

from rrlab.languages.rdna.arithmetic import amended, in_format, multiply_add, settled, settled_sum
from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import computed, lowers, type_named
from rrlab.languages.rdna.instructions.conversion import FP8
from rrlab.languages.rdna.mode import FormatMode
from rrlab.machine.building import Scalar, meaning, operation_of
from rrlab.machine.program import require
from rrlab.machine.registers import Type
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import flush, magnitude, narrow, round_to_odd, two_sum, widen
from rrlab.numerics.formats import BF16, F16, F32, F64, Format
from rrlab.numerics.lanes import Value, where
from rrlab.numerics.profiles import Aspect

_BELOW_F16 = (1 << F32.fraction_bits - F16.fraction_bits) - 1  # the bits of an f32 that an f16 has no room for


@lowers("v_fma_mix{half=lo,hi}_f16", "v_fma_mix_f32")
def mix(code: WaveBuilder, half: str = "") -> None:
    """op_sel_hi says which sources are f16, and op_sel which half of those."""
    require(len(code.operands) == 4 and code.operands[0].is_vector, "it takes a vector register and 3 sources")
    code.option("op_sel")
    sources = [code.read(position, F16 if code.chosen("op_sel_hi", position) else F32) for position in (1, 2, 3)]
    flushed = frozenset(each.format for each in sources if code.modes.flushes(each.format))
    element = F16 if half else F32
    operation = operation_of(_mixed, element=element, mode=code.modes.of(element), flushed=flushed)
    result = code.modified(code.apply(operation, element, *sources))
    code.assign(code.operands[0].registers[0], result, half=int(half == "hi"))


def _mixed(a: Value, b: Value, c: Value, element: Format, mode: FormatMode, flushed: frozenset[Format]) -> Value:
    """There is one rounding, also to f16, where the manual's pseudocode has two."""
    a, b, c = (flush(each, each.format in flushed) for each in (a, b, c))
    x, y, z = map(widen, (a, b, c))
    single = arithmetic.multiply_add(x, y, z, mode.rounding, mode.ftz and element is F32)
    result = in_format(single, element, mode)
    if element is F16 and mode.rounding == "rn":

        def rounded_once() -> Value:
            return flush(narrow(round_to_odd(*two_sum(x.to(F64) * y.to(F64), z.to(F64))), F16), mode.ftz)

        result = amended(result, _may_be_tie(single), rounded_once)
    return settled_sum(result, mode._replace(ftz=False), a, b, c)


def _may_be_tie(single: Value) -> Value:
    """Between two f16 values. Only then can a second rounding go wrong."""
    dropped = single.bits & _BELOW_F16
    is_subnormal = (abs(single) < 2.0 ** (1 - F16.bias)) & (magnitude(single) != 0)
    return dropped == where(is_subnormal, 0, dropped.like(_BELOW_F16 // 2 + 1))


@lowers("v_dot2{,acc}_{total=f32}_{first=f16,bf16}", "v_dot2_{total=f16}_f16", "v_dot2_{total=bf16}_bf16")
@lowers("v_dot4_{total=f32}_{first=fp8,bf8}_{second=fp8,bf8}")
def dot(code: WaveBuilder, total: str, first: str = "", second: str = "") -> None:
    """For the addend, neg_hi stands for `abs`."""
    accumulates, result = "acc" in code.statement.mnemonic, type_named(total)
    code.require_operands(3 if accumulates else 4)
    if second:
        a, b = code.word(1).view(FP8[first], 4), code.word(2).view(FP8[second], 4)
    else:
        a, b = (_pair(code, position, type_named(first or total).element, result) for position in (1, 2))
    c = code.read(0 if accumulates else 3, result)
    c = code.with_signs(c, (bool(code.chosen("neg_hi", 3)),), (bool(code.chosen("neg_lo", 3)),))
    saturates = result.element is F16 and code.modes.saturates_f16
    code.write(0, code.modified(computed(code, _dot, result, {"a": a, "b": b, "c": c}, saturates_f16=saturates)))


def _pair(code: WaveBuilder, position: int, element: Format, result: Type) -> Scalar:
    """With a result of 16 bits, op_sel is only for that and the addend, and signs are for both halves."""
    if result.element is F32:
        return code.read(position, Type(element, 2))
    operand = code.operands[position]
    pair = code.pair(position, element).view(element, 2)
    return code.with_signs(pair, (operand.is_absolute,) * 2, (operand.is_negated,) * 2)


@meaning(aspect=Aspect.SUMS)
def _dot(a: Value, b: Value, c: Value, saturates_f16: bool) -> Value:
    """The products are added in f32, the lowest first, whatever MODE says. A card's last bits differ from that."""
    mode, ways = FormatMode(ftz=c.format is BF16), len(a) // len(c)
    total = widen(c)
    for x, y in zip(widen(a).split(ways), widen(b).split(ways), strict=True):
        total = multiply_add(x, y, total, mode)
    return settled(in_format(total, c.format, mode), mode._replace(saturates=saturates_f16), total)
