"""Blackwell's forms that need no tensor memory. They follow the manual and CUDA's headers, and were not measured."""

import numpy as np
from numpy.typing import NDArray

from rrlab.languages.ptx.declare import Modifiers, Trait, having, instruction
from rrlab.machine import access
from rrlab.machine.effects import Effects
from rrlab.machine.program import Failure, require
from rrlab.machine.state import Fault
from rrlab.machine.warp import Warp, each_lane, mask_of
from rrlab.numerics import arithmetic
from rrlab.numerics.floats import (
    exponent_field,
    is_nan,
    is_negative,
    magnitude,
    narrow,
    power_of_two,
    relu,
    saturate,
    widen,
)
from rrlab.numerics.formats import BF16, F16, F32, S32, U8, U16, U32, U64
from rrlab.numerics.lanes import Buffer, Value, constant, interleave, lookup, loop, maximum, minimum, to_integral, where

# The bits of the exponent and of the fraction. These formats have neither infinities nor NaN.
_SMALL = {"e2m1x2": (2, 1), "e2m3x2": (2, 3), "e3m2x2": (3, 2)}
_NO_SCALE = 0xFF  # the NaN of ue8m0


@instruction("{add,sub}{.rnd}{.sat}.f32.half d:f32, a, b:f32", half="f16 bf16")
def mixed_sum(op: Modifiers, a: Value, b: Value) -> Value:
    result = (arithmetic.add if op.mnemonic == "add" else arithmetic.subtract)(widen(a), b, op.rnd or "rn")
    return saturate(result) if op.sat else result


@instruction("fma.rnd{.sat}.f32.half d:f32, a, b, c:f32", half="f16 bf16")
def mixed_fma(op: Modifiers, a: Value, b: Value, c: Value) -> Value:
    result = arithmetic.multiply_add(widen(a), widen(b), c, op.rnd)
    return saturate(result) if op.sat else result


@instruction("cvt.rn.satfinite{.relu}.small.f32 d:b8, a, b", Trait.LOOSE, small="e2m1x2")
@instruction("cvt.rn.satfinite{.relu}.small.f32 d:b16, a, b", Trait.LOOSE, small="e2m3x2 e3m2x2")
@instruction("cvt.rn.satfinite{.relu}.small.{f16x2,bf16x2} d:b8, a", Trait.LOOSE, small="e2m1x2")
@instruction("cvt.rn.satfinite{.relu}.small.{f16x2,bf16x2} d:b16, a", Trait.LOOSE, small="e2m3x2 e3m2x2")
def to_small_floats(op: Modifiers, a: Value, b: Value | None) -> Value:
    """NaN gives the largest value."""
    values = _pairs(a, b)
    codes = _small_code(relu(values) if op.relu else values, op.small).to(U8)
    return codes[1::2] << 4 | codes[::2] if op.small == "e2m1x2" else codes


@instruction("cvt.rn{.relu}.f16x2.small d, a:b8", Trait.LOOSE, small="e2m1x2")
@instruction("cvt.rn{.relu}.f16x2.small d, a:b16", Trait.LOOSE, small="e2m3x2 e3m2x2")
def from_small_floats(op: Modifiers, a: Value) -> Value:
    values = _small_values(op.small)
    table = np.concatenate([values, -values]).astype(np.float16).view(np.uint16)
    codes = interleave([a, a >> a.format.bits // 2]).to(U32) & len(table) - 1
    result = lookup(table, codes).view(F16)
    return relu(result) if op.relu else result


@instruction("cvt.{rz,rp}{.satfinite}.ue8m0x2.f32 d:b16, a, b", Trait.LOOSE)
@instruction("cvt.{rz,rp}{.satfinite}.ue8m0x2.bf16x2 d:b16, a", Trait.LOOSE)
def to_scales(op: Modifiers, a: Value, b: Value | None) -> Value:
    """Powers of two from 2^-127 on, for magnitudes."""
    values = _pairs(a, b)
    code, fraction = exponent_field(values), magnitude(values) & (1 << F32.fraction_bits) - 1
    if op.rp:
        code = where(fraction > where(code == 0, code.like(1 << F32.fraction_bits - 1), 0), code + 1, code)
    return where(is_nan(values), _NO_SCALE, minimum(code, _NO_SCALE - 1 if op.satfinite else _NO_SCALE)).to(U8)


@instruction("cvt.rn.bf16x2.ue8m0x2 d, a:b16", Trait.LOOSE)
def from_scales(a: Value) -> Value:
    code = a.view(U8).to(U16)
    return where(code == _NO_SCALE, BF16.nan, maximum(code << BF16.fraction_bits, 1 << BF16.fraction_bits - 1))


@instruction("cvt.rs{.relu}{.satfinite}.bf16x2.f32 d, a, b, random:b32")
def round_stochastically(op: Modifiers, a: Value, b: Value, random: Value) -> Value:
    """Away from zero, if adding 16 random bits to those that are cut off carries."""
    values = _pairs(a, b)
    rounded = (values.bits + random.view(U16).to(U32) >> 16 << 16).view(F32)
    result = narrow(where(is_nan(values), values, rounded), BF16, "rz", finite=op.satfinite)
    return relu(result) if op.relu else result


@instruction("st.bulk{.weak}{.space} [a], size:u64, #zero", space="shared::cta")
@having(
    Effects(controls=("size",), writes=True, space="shared", is_heavy=True),
    Failure("clears {value:,} bytes, which is not a multiple of 8"),
)
def clear_shared(op: Modifiers, warp: Warp, a: Value, size: Value, zero: int) -> None:
    require(zero == 0, "it can only store zeros")
    warp.fail_in(mask_of(size % U64.size != 0) & warp.mask, Fault.OWN, size)
    starts, sizes = Buffer.holding(access.shared_address(warp, op.space, a)), Buffer.holding(size)
    with each_lane(warp.mask) as lane:
        target, length = access.locate_range(warp, "shared", lane, starts[lane], sizes[lane], U64.size, write=True)
        with loop(length, U64.size) as offset:
            target[offset] = constant(0, U8, U64.size)


def _pairs(a: Value, b: Value | None) -> Value:
    """As f32. Of two operands, `a` goes to the upper half."""
    return widen(a) if b is None else interleave([b, a])


def _small_values(name: str) -> NDArray[np.float64]:
    """Of each code without a sign."""
    exponent_bits, fraction_bits = _SMALL[name]
    field, fraction = np.divmod(np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits)
    exponent = np.maximum(field, 1) + 1 - (1 << exponent_bits - 1)
    return np.asarray(np.ldexp((field > 0) + fraction / (1 << fraction_bits), exponent))


def _small_code(x: Value, name: str) -> Value:
    exponent_bits, fraction_bits = _SMALL[name]
    largest, least_exponent = float(_small_values(name)[-1]), 2 - (1 << exponent_bits - 1)
    size = where(abs(x) < largest, abs(x), largest)
    exponent = maximum(exponent_field(size) - F32.bias, least_exponent)
    last_places = to_integral(size * power_of_two(fraction_bits - exponent, F32), "rn").to(S32)
    code = (exponent - least_exponent << fraction_bits) + last_places
    return where(is_negative(x) & ~is_nan(x), code | 1 << exponent_bits + fraction_bits, code)
