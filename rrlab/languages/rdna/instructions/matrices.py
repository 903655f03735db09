"""WMMA, the matrix products of a wave. They ignore EXEC."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from rrlab.languages.rdna.builder import WaveBuilder
from rrlab.languages.rdna.declare import lowers
from rrlab.machine.building import Scalar
from rrlab.machine.effects import Bits, Effects, Execution, Product, Relation, Wire, lanewise
from rrlab.machine.operations.matrices import HeldMatrix, multiplied, unequal_copies
from rrlab.machine.operations.warps import in_registers
from rrlab.machine.program import Operation, require
from rrlab.machine.state import Kind
from rrlab.numerics.formats import BF16, E4M3, E5M2, F16, F32, S32, U16, U32, Format, signed, unsigned
from rrlab.numerics.fragments import nibbles_as_bytes
from rrlab.numerics.lanes import Value
from rrlab.numerics.layouts import RADEON_BITS, RADEON_PRODUCTS, Layout, radeon_layout
from rrlab.numerics.profiles import Aspect, Profile

_FORMATS = {"f32": F32, "i32": S32, "f16": F16, "bf16": BF16, "fp8": E4M3, "bf8": E5M2}
_POSITIONS = {"d": 0, "a": 1, "b": 2, "c": 3}


@lowers(*RADEON_PRODUCTS["rdna4"])
def wmma(code: WaveBuilder) -> None:
    chip, mnemonic = "rdna3" if code.generation == 11 else "rdna4", code.statement.mnemonic
    require(mnemonic in RADEON_PRODUCTS[chip], "RDNA 3 does not have it")
    code.require_operands(4)
    form, code.guard = RADEON_PRODUCTS[chip][mnemonic], None
    sums = _FORMATS[form.sums]
    (of_a, a), (of_b, b) = _factor(code, "a", form.a), _factor(code, "b", form.b)
    d = code.words(0)
    operands = {"a": a, "b": b, "c": _addend(code, sums, len(d))}
    for role, words in (*operands.items(), ("d", d)):
        wanted = radeon_layout(chip, form, role).registers
        require(len(words) == wanted, f"{role.upper()} takes {wanted} registers, not {len(words)}")
    require(code.operands[0].is_vector, "D takes vector registers")

    half = None
    if chip == "rdna3" and sums.bits == 16:
        require(not any(code.numbers("op_sel")[:2]), "op_sel is implemented only for C and D")
        half, operands["e"] = code.chosen("op_sel", _POSITIONS["c"]), d
    saturates = not sums.is_float and code.flag("clamp")
    code.emit(_product(chip, mnemonic, of_a, of_b, half, saturates), d, **operands)


def _signs(code: WaveBuilder, role: str) -> tuple[bool, bool]:
    return bool(code.chosen("neg_lo", _POSITIONS[role])), bool(code.chosen("neg_hi", _POSITIONS[role]))


def _factor(code: WaveBuilder, role: str, type_name: str) -> tuple[Format, list[Scalar]]:
    """neg_lo and neg_hi negate the halves of each register. Of integers, neg_lo says that they are signed."""
    words, (low, high), bits = code.words(_POSITIONS[role]), _signs(code, role), RADEON_BITS[type_name]
    if type_name not in _FORMATS:
        require(not high, "neg_hi is not defined for integers")
        return signed(bits) if low else unsigned(bits), words
    element = _FORMATS[type_name]
    if bits == 8:
        require(not (low or high), "neg_lo and neg_hi are not defined for factors of 8 bits")
        return element, words
    return element, [code.with_signs(word.view(element, 2), (False, False), (low, high)).view(U32) for word in words]


def _addend(code: WaveBuilder, element: Format, count: int) -> list[Scalar]:
    """neg_hi takes its magnitude, and neg_lo then negates it. A constant stands for every element."""
    position, packed = _POSITIONS["c"], 32 // element.bits
    if code.operands[position].registers:
        words = code.words(position)
    else:
        bits = code.word(position, element).number
        assert bits is not None
        words = [Scalar.of(bits if packed == 1 else (bits & 0xFFFF) * 0x10001)] * count
    negated, absolute = _signs(code, "c")
    require(element.is_float or not (negated or absolute), "neg_lo and neg_hi are not defined for an integer C")
    signs = (absolute,) * packed, (negated,) * packed
    return [code.with_signs(word.view(element, packed), *signs).view(U32) for word in words]


@functools.cache
def _product(chip: str, mnemonic: str, of_a: Format, of_b: Format, half: int | None, saturates: bool) -> Operation:
    """With a `half`, C and D have one element in that half of each register, and D keeps the other half of `e`."""
    form = RADEON_PRODUCTS[chip][mnemonic]
    of_sums = _FORMATS[form.sums]
    formats = {"a": of_a, "b": of_b, "c": of_sums, "d": of_sums}
    layouts = {role: radeon_layout(chip, form, role) for role in formats}

    def factor(role: str, words: list[Value]) -> HeldMatrix:
        layout, element = _in_order_of_sums(layouts[role]), formats[role]
        if element.bits == 4:
            element = signed(8) if element.is_signed else unsigned(8)
            words, layout = nibbles_as_bytes(words, element), replace(layout, bits=8)
        return HeldMatrix(words, layout, element)

    def meaning(profile: Profile, a: list[Value], b: list[Value], c: list[Value], e: list[Value]) -> list[Value]:
        layout = layouts["c"]
        if half is not None:
            c, layout = [(word >> 16 * half).to(U16) for word in c], replace(layout, bits=16, is_packed=False)
        addend = HeldMatrix(c, layout, of_sums)
        d = multiplied(factor("a", a), factor("b", b), addend, layout, of_sums, profile, saturates=saturates)
        if half is None:
            return d
        return [new.to(U32) << 16 * half | old & 0xFFFF0000 >> 16 * half for new, old in zip(d, e, strict=True)]

    a, b, c, d = (in_registers(role, layouts[role], element) for role, element in formats.items())
    if half:
        c, d = c._replace(low=c.low + 16), d._replace(low=d.low + 16)
    product = Product(a, b, c, d)
    effects = Effects(
        lanewise if half is None else functools.partial(_kept, low=16 - 16 * half),
        undefined=unequal_copies({role: layouts[role] for role in "ab"}, "wave") if chip == "rdna3" else None,
        product=lambda run: product,
        fragments=f"{chip}.wave32.{mnemonic}" + (".opsel" if half else ""),
        formats={role: element for role, element in formats.items() if element.bits >= 8},
    )
    return Operation(meaning, effects, Kind.ALIGNED, Aspect.SUMS if of_sums.is_float else None)


def _in_order_of_sums(layout: Layout) -> Layout:
    """With each lane's elements as neighbours in k, which is how kernels fill them.

    The same order in A and B gives the same products. This one also groups them as the mma that a port replaces does.
    """
    axis = layout.element_steps[0][0]
    along_k = tuple(f"{axis}{1 << bit}" for bit in range(len(layout.element_steps)))
    *first, last = layout.lane_steps
    upper_lanes = last if last[1:] == "0" else f"{axis}{layout.count}"
    return replace(layout, lane_steps=(*first, upper_lanes), element_steps=along_k)


def _kept(run: Execution, low: int) -> Iterator[Wire]:
    for item in range(len(run.operands["d"].widths)):
        yield Wire(Relation.COPY, Bits("d", item, low, 16), Bits("e", item, low, 16))
