"""The description of fragments against what cards gave. Nothing here runs the interpreter."""

import numpy as np
import pytest

from rrlab.numerics.layouts import Position, Shape, Slot, mma_layout, moved_layout, wgmma_layout, wmma_layout
from tests.support import vectors
from tests.support.fragments import matrices, product_of

FORMS = [*vectors.forms("instructions.npz"), *vectors.forms("matrices.npz")]


def each_form(is_wanted):
    return pytest.mark.parametrize("form", [*filter(is_wanted, FORMS)], ids=lambda form: form["name"])


def is_product(form):
    return form["name"].startswith(("mma.", "wmma.mma")) and not form["name"].endswith("memory")


@each_form(lambda form: form["family"] == "transfer")
def test_wmma_moves_each_element_between_its_slot_and_its_address(form):
    matrix = form["matrix"]
    layout = wmma_layout(Shape.named(matrix["shape"]), matrix["role"], matrix["type"])
    low, high = vectors.recorded(form).reshape(2, -1).astype(int)
    sources = low + 256 * high - 1
    for slot, (_, row, column) in layout.positions.items():
        line, along = (row, column) if matrix["order"] == "row" else (column, row)
        address = (line * matrix["stride"] + along) * layout.bits // 8
        byte = (slot.lane * layout.registers + slot.register) * max(layout.bits // 8, 4) + slot.low_bit // 8
        assert sources[address] == byte if matrix["role"] == "d" else sources[byte] == address


@each_form(is_product)
def test_the_card_multiplies_the_matrices_that_the_layouts_describe(form):
    product = product_of(form)
    a, b, c = (product.operand(role)[0] for role in "abc")  # the tile of ordinary numbers
    d = product.decoded("d", vectors.recorded(form))[0]
    if product.types["c"] != "s32":
        assert np.abs(a @ b + c - d).max() < 0.01 * np.abs(d).max()
        return
    exact = (a @ (1 - b) + (1 - a) @ b if ".xor" in form["name"] else a @ b) + c
    wanted = exact.clip(-(2**31), 2**31 - 1) if "satfinite" in form["name"] else exact.astype(np.int32)
    np.testing.assert_array_equal(d, wanted)


@each_form(lambda form: form["family"] == "wgmma")
def test_a_warpgroup_holds_a_and_d_as_described(form):
    kinds = form["matrix"]
    shape = Shape(kinds["m"], kinds["n"], kinds["k"])
    lanes = vectors.given(form).reshape(form["grid"], 128, -1)[:1]
    a = matrices(lanes, wgmma_layout(shape, "a", kinds["a"]), kinds["a"])
    # The kernel puts one word of each thread into shared memory, so two warps hold the two registers of an mma's B.
    b = matrices(
        np.dstack([lanes[:, :32, 16:20], lanes[:, 32:64, 16:20]]),
        mma_layout(shape._replace(m=16), "b", kinds["b"]),
        kinds["b"],
    )
    results = vectors.recorded(form).reshape(form["grid"], 128, -1)[:1]
    c, d = (matrices(each, wgmma_layout(shape, "d", kinds["c"]), kinds["c"]) for each in (lanes[..., 20:], results))
    assert np.abs(a @ b + c - d).max() < 0.01 * np.abs(d).max()


@pytest.mark.parametrize("n", [16, 24, 200, 256])
def test_a_wide_warpgroup_result_is_as_in_the_manual(n):
    layout = wgmma_layout(Shape(64, n, 16), "d", "f32")
    assert layout.extent == (1, 64, n)
    for (thread, i, _), position in layout.positions.items():
        assert position == (
            0,
            thread // 32 * 16 + thread % 32 // 4 + i // 2 % 2 * 8,
            i // 4 * 8 + thread % 4 * 2 + i % 2,
        )


@each_form(lambda form: form["name"].startswith(("ldmatrix", "stmatrix")))
def test_a_moved_matrix_has_its_rows_at_the_lanes_addresses(form):
    count = int(form["name"].partition(".x")[2][0])
    given, recorded = (each(form).reshape(-1, 32, 16) for each in (vectors.given, vectors.recorded))
    memory, registers = (given, recorded) if form["name"].startswith("ld") else (recorded, given)
    rows = memory[:, np.arange(8 * count) ^ 5].copy().view(np.uint16)  # the kernel's lane i points at row i ^ 5
    held = matrices(registers, moved_layout(count, transposed=".trans" in form["name"]), "u16")
    np.testing.assert_array_equal(held, rows.reshape(held.shape))


@each_form(lambda form: form["name"].startswith("movmatrix"))
def test_movmatrix_gives_the_transposed_layout(form):
    before = matrices(vectors.given(form).reshape(-1, 32, 4), moved_layout(), "u16")
    after = matrices(vectors.recorded(form).reshape(-1, 32, 4), moved_layout(transposed=True), "u16")
    np.testing.assert_array_equal(after, before)


def test_an_element_is_found_in_all_its_copies():
    layout = wmma_layout(Shape(16, 16, 16), "a", "f16")
    assert layout.slots_of(Position(0, 9, 3)) == [Slot(5, 1, 16), Slot(5, 5, 16)]
