"""`rrlab.fragments` against the formulas of the PTX manual and of AMD's documents. See docs/guides/fragments.md."""

import itertools

import numpy as np
import pytest

import rrlab
from rrlab.languages.ptx.declare import DEFINITIONS
from rrlab.layouts.lookup import AMD_EXAMPLES, PTX_MNEMONICS, WEIGHT_NAMES, matrices_of

MMA = "mma.m16n8k16.f32.f16.f16.f32"


def bits(number, *positions):
    """Verilog's {number[p], number[q], ...}."""
    return sum((number >> position & 1) << place for place, position in enumerate(reversed(positions)))


def places(fragment):
    slots = fragment.slots
    return np.stack([slots.lane, slots.register, slots.low_bit // fragment.bits])


def stacked(*arrays):
    return np.stack(np.broadcast_arrays(*arrays))


def declared_forms():
    """Every shape and type that the interpreter declares, but only a few of wgmma's widths."""
    for definition in (each for mnemonic in PTX_MNEMONICS for each in DEFINITIONS[mnemonic]):
        if not definition.syntax.startswith(("wgmma.{", "wgmma.wait")):
            choices = [sorted(place.words) for place in definition.places if not place.optional]
            choices = [words[::13] if len(words) > 16 else words for words in choices]
            for words in itertools.product(*choices):
                yield ".".join([definition.syntax.partition(".")[0], *words])


def test_every_declared_form_has_each_element_in_a_slot():
    for opcode in [*set(declared_forms()), *AMD_EXAMPLES]:
        for matrix in matrices_of(opcode):
            fragment = rrlab.fragments(opcode, matrix)
            assert np.unique(fragment.held[fragment.held >= 0]).size == np.prod(fragment.shape), (opcode, matrix)


def test_mma_follows_the_ptx_manual():
    lane, i = np.indices((32, 8))
    a, b, d = (rrlab.fragments(MMA, matrix).elements for matrix in "ABD")
    assert (a.row.data.reshape(32, 8) == lane // 4 + 8 * np.isin(i, (2, 3, 6, 7))).all()
    assert (a.column.data.reshape(32, 8) == lane % 4 * 2 + i % 2 + 8 * (i >= 4)).all()
    lane, i = np.indices((32, 4))
    assert (b.row.data.reshape(32, 4) == lane % 4 * 2 + i % 2 + 8 * (i >= 2)).all()
    assert (b.column.data.reshape(32, 4) == lane // 4).all()
    assert (d.row.data.reshape(32, 4) == lane // 4 + 8 * (i >= 2)).all()
    assert (d.column.data.reshape(32, 4) == lane % 4 * 2 + i % 2).all()


def test_lookups_go_both_ways_from_a_pasted_statement():
    a = rrlab.fragments("  @!%p1 mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32{%f1, %f2}, ...;", "a")
    assert a.slots_of(9, 3) == [(5, 1, 16)]
    assert [a.element_in(5, 1, bit) for bit in (15, 16, 31)] == [(9, 2), (9, 3), (9, 3)]
    assert "r1[31:16]" in repr(a)
    assert ">9,3</td>" in a._repr_html_()


def test_several_matrices_and_warpgroups():
    assert rrlab.fragments("ldmatrix.m8n8.x4.b16").slots_of(2, 1, 3) == [(5, 2, 16)]
    assert rrlab.fragments("ldmatrix.m8n8.x4.trans.b16").slots_of(2, 3, 1) == [(5, 2, 16)]
    wide = rrlab.fragments("wgmma.mma_async.m64n24k16.f32.f16.f16", "D")
    assert (wide.shape, wide.slots_of(63, 23)) == ((64, 24), [(127, 11, 0)])


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize(("form", "size"), [("f32_16x16x16_f16", 16), ("i32_16x16x16_iu8", 8), ("i32_16x16x16_iu4", 4)])
def test_rdna3_copies_a_and_b_to_every_sixteen_lanes(form, size, lanes):
    a, b = (rrlab.fragments(f"rdna3.wave{lanes}.v_wmma_{form}", matrix) for matrix in "AB")
    for i, k in np.ndindex(16, 16):
        expected = [(lane, k * size // 32, k * size % 32) for lane in range(i, lanes, 16)]
        assert a.slots_of(i, k) == b.slots_of(k, i) == expected
    assert a.slots.sizes["copy"] == lanes // 16


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize("form", ["f32_16x16x16_f16", "f16_16x16x16_f16", "bf16_16x16x16_bf16.opsel"])
def test_rdna3_results_take_a_register_each(form, lanes):
    d, (i, j), half = rrlab.fragments(f"rdna3.wave{lanes}.v_wmma_{form}", "D"), np.indices((16, 16)), "opsel" in form
    assert (places(d) == stacked(16 * i % lanes + j, 16 * i // lanes, half)).all()
    assert (d.element_in(0, 0, 0 if half else 16) is None) == (d.bits == 16)


@pytest.mark.parametrize(
    ("form", "lanes", "lane", "vgpr", "start"),
    [
        ("f32_16x16x16_f16", 32, [2], [3, 1], [0]),
        ("bf16_16x16x16_bf16", 64, [3, 2], [1], [0]),
        ("f32_16x16x16_fp8_bf8", 32, [3], [2], [1, 0]),
        ("i32_16x16x16_iu8", 64, [2, 3], [], [1, 0]),
        ("i32_16x16x16_iu4", 32, [3], [], [2, 1, 0]),
        ("i32_16x16x16_iu4", 64, [3], [], [2, 1, 0]),
        ("i32_16x16x32_iu4", 32, [4], [3], [2, 1, 0]),
        ("i32_16x16x32_iu4", 64, [3, 4], [], [2, 1, 0]),
    ],
)
def test_rdna4_factors_follow_the_isa_guide(form, lanes, lane, vgpr, start):
    """The lists are the bits of k in the guide's table."""
    a, b = (rrlab.fragments(f"rdna4.wave{lanes}.v_wmma_{form}", matrix) for matrix in "AB")
    i, k = np.indices(a.shape)
    expected = stacked(16 * bits(k, *lane) + i, bits(k, *vgpr), bits(k, *start))
    assert (places(a) == expected).all()
    assert (places(b) == expected.swapaxes(1, 2)).all()
    assert a.elements.sizes["lane"] == lanes


@pytest.mark.parametrize(("form", "packed"), [("f32_16x16x16_f16", 1), ("f16_16x16x16_f16", 2)])
def test_rdna4_results_follow_the_isa_guide(form, packed):
    row, column = np.indices((16, 16))
    narrow, wide = (places(rrlab.fragments(f"rdna4.wave{lanes}.v_wmma_{form}", "D")) for lanes in (32, 64))
    assert (narrow == stacked(row // 8 * 16 + column, row % 8 // packed, row % packed)).all()
    assert (wide == stacked(row // 4 % 2 * 32 + row // 8 * 16 + column, row % 4 // packed, row % packed)).all()


@pytest.mark.parametrize(
    ("operands", "chip"),
    [
        ("", "rdna4.wave32"),
        ("v[0:7], v[8:11], v[12:15], 0", "rdna4.wave32"),
        ("v[0:3], v[4:5], v[6:7], 0", "rdna4.wave64"),
        ("v[0:7], v[8:15], v[8:15], 0", "rdna3.wave32"),
        ("v[0:3], v[8:15], v[8:15], 0", "rdna3.wave64"),
    ],
)
def test_a_wmma_statement_tells_its_chip_and_its_wave(operands, chip):
    found = rrlab.fragments(f"  v_wmma_f32_16x16x16_f16 {operands}")
    assert found.instruction == f"{chip}.v_wmma_f32_16x16x16_f16"


@pytest.mark.parametrize(("tile", "mma"), [("k-tile", MMA), ("m-tile", "mma.m16n8k32.f32.e4m3.e4m3.f32")])
def test_a_tile_is_two_b_fragments(tile, mma):
    weights, b = rrlab.fragments(tile, "W").elements, rrlab.fragments(mma, "B").elements
    assert (weights.row.data == np.hstack([b.row, b.row])).all()
    assert (weights.column.data == np.hstack([b.column, b.column + 8])).all()
    assert (weights.offset == 16 * weights.lane + 4 * weights.register + weights.low_bit // 8).all()


@pytest.mark.parametrize("layer", WEIGHT_NAMES)
def test_every_weight_is_found_at_its_offset(layer):
    for name in matrices_of(layer):
        weight = rrlab.fragments(layer, name)
        last = tuple(size - 1 for size in weight.shape)
        assert weight.element_at(int(weight.slots.offset[last]) + weight.bits // 8 - 1) == last
        assert weight.element_in(*weight.slots_of(*last)[0]) == last
        assert weight.element_at(-1) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rrlab.fragments("add.f32"), "has no fragments"),
        (lambda: rrlab.fragments(None), "is a string"),
        (lambda: rrlab.fragments("mma.m16n8k17.f32.f16.f16.f32"), "m16n8k17"),
        (lambda: rrlab.fragments("wgmma.fence"), "has no fragments"),
        (lambda: rrlab.fragments("wgmma.mma_async.m64n8k16.f32.f16.f16", "B"), "It has A, C, D"),
        (lambda: rrlab.fragments("rdna2.v_wmma_f32_16x16x16_f16"), "start with rdna3"),
        (lambda: rrlab.fragments("rdna3"), "names no instruction"),
        (lambda: rrlab.fragments("rdna3.v_wmma_f32_16x16x16_fp8_fp8"), "not a dense WMMA instruction of rdna3"),
        (lambda: rrlab.fragments("rdna4.v_wmma_f16_16x16x16_f16.opsel"), "applies only"),
        (lambda: rrlab.fragments(MMA).slots_of(-1, 0), "no row -1"),
        (lambda: rrlab.fragments(MMA).slots_of(1.5, 0), r"integers \(row, column\)"),
        (lambda: rrlab.fragments(MMA).element_in(0, 4), "no register 4"),
        (lambda: rrlab.fragments(MMA).element_at(0), "Only weights"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(rrlab.Error, match=message):
        call()
