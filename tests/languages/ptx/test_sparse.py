"""mma.sp and wgmma.mma_async.sp: the recorded forms, and what the debugger and the lookups say of them."""

import numpy as np
import pytest

import rrlab
from tests.support import vectors
from tests.support.effects import broken_declarations
from tests.support.kernels import launch_of, run

FORMS = vectors.forms("sparse.npz")
SAMPLE = list({(each["block"], each["matrix"]["a"][1:]): each for each in FORMS}.values())  # one for each kind
FOUR = "{%r0, %r1, %r2, %r3}"
PRODUCT = f"mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32 {FOUR}, {FOUR}, {FOUR}, {FOUR}"


def name_of(form):
    return form["name"]


@pytest.mark.parametrize(
    "form", [each if each in SAMPLE else pytest.param(each, marks=pytest.mark.sweep) for each in FORMS], ids=name_of
)
def test_a_form_gives_the_cards_bytes(form):
    np.testing.assert_array_equal(vectors.replayed(form), vectors.recorded(form))


@pytest.mark.parametrize("form", SAMPLE[::2], ids=name_of)
def test_the_declared_effects_hold(form):
    assert broken_declarations(vectors.launch_of(form), numerics="sm_90") == []


@pytest.mark.parametrize("form", SAMPLE[1::2], ids=name_of)
def test_the_debuggers_matrices_multiply_to_the_ideal_result(form):
    debugger = rrlab.debug(vectors.launch_of(form), numerics="ideal")
    debugger.run_to(opcode=form["name"].split()[0])
    a, b, c, d = (debugger.matrices()[name] for name in "ABCD")
    factors = [each.values.astype(np.float64) for each in (a, b)]
    if form["matrix"]["a"] == "tf32":
        factors = [(each.values.view(np.uint32) >> 13 << 13).view(np.float32).astype(np.float64) for each in (a, b)]
    exact = np.einsum("ms,msn->mn", factors[0], factors[1][a.picks.values]) + c.values
    if form["matrix"]["c"] == "s32":
        exact = exact.clip(-(2**31), 2**31 - 1) if "satfinite" in form["name"] else exact.astype(np.int64).astype("i4")
    np.testing.assert_allclose(d.values, exact, rtol=2**-10 if form["matrix"]["c"] == "f16" else 2**-23)


def test_the_lookups_have_the_stored_elements_and_the_metadata():
    """As the figures of the PTX manual have them."""
    opcode = "mma.sp.m16n8k32.f32.f16.f16.f32"
    assert [rrlab.fragments(opcode, name).shape for name in "ABCE"] == [(16, 16), (32, 8), (16, 8), (2, 16, 16)]
    assert rrlab.fragments(opcode, "E").slots_of(1, 9, 10) == [(7, 0, 20)]
    assert rrlab.fragments("wgmma.mma_async.sp.m64n8k64.s32.s8.s8", "E").slots_of(25, 17) == [(39, 0, 2)]


@pytest.mark.parametrize(("metadata", "is_defined"), [(0x4E9C8D44, True), (0x44444441, False), (0, False)])
def test_metadata_that_do_not_rise_are_a_finding(metadata, is_defined):
    zeros = "".join(f"mov.u32 %r{number}, 0;" for number in range(4))
    report = rrlab.check(launch_of(f"{zeros} {PRODUCT}, {metadata}, 0; st.global.u32 [%mine], %r0;"))
    assert ("metadata that PTX does not define" not in repr(report)) == is_defined


def test_a_selector_beyond_the_last_is_refused():
    with pytest.raises(rrlab.Error, match="its selector must be below 2"):
        run(f"{PRODUCT}, %r4, 2;")
