"""What the assembler contracts and folds, against what cards gave."""

import numpy as np
import pytest

import rrlab
from tests.support import kernels, vectors
from tests.support.recordings import capture_path

SEQUENCES = [form for form in vectors.forms("instructions.npz") if form["family"] == "fusion"]
RECORDED = vectors.forms("fusion.npz")
BEYOND_THE_MODEL = {"f16 loops 3"}  # docs/reference/fusion.md says where it is unsure


@pytest.mark.parametrize("form", SEQUENCES + RECORDED, ids=lambda form: form["name"])
def test_a_kernel_gives_the_bytes_of_the_drivers_code(form, request):
    if form["name"] in BEYOND_THE_MODEL:
        request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))
    np.testing.assert_array_equal(vectors.replayed(form, fuse=True), vectors.recorded(form))


@pytest.mark.parametrize("case", ["axpy_stride", "window_f16", "window_fp8"])
def test_a_launch_gives_the_bytes_of_the_drivers_code(case):
    launch = rrlab.open_capture(capture_path(case), numerics="sm_90", fuse=True, dump="dump-fused").launch()
    run = rrlab.replay(launch)
    for key, recorded in launch.recorded.buffers.items():
        np.testing.assert_array_equal(run.buffers[key], recorded)
    assert any("model of a compiler" in note for note in run.notes)
    assert not rrlab.compare(launch.recorded, rrlab.replay(launch, fuse=False)).identical


@pytest.mark.parametrize(
    "form", [form for form in RECORDED if form["family"] == "folding"], ids=lambda form: form["name"]
)
def test_constants_are_folded_without_fusion_too(form):
    np.testing.assert_array_equal(vectors.replayed(form, fuse=False), vectors.recorded(form))


@pytest.mark.parametrize(("factor", "is_fused"), [("ld.param.f32 %r2, [scale]", True), ("mov.b32 %r2, %r1", False)])
def test_a_kernel_parameter_takes_its_product_past_a_branch(factor, is_fused):
    """4097 * 4097 is 16785409, which f32 rounds to 16785408."""
    ptx = f"""{kernels.HEADER}.entry k(.param .u64 data, .param .f32 scale) {{
        .reg .b32 %r<4>; .reg .b64 %rd; .reg .pred %p;
        ld.param.u64 %rd, [data]; ld.global.f32 %r1, [%rd]; {factor}; mul.f32 %r3, %r1, %r2;
        setp.eq.u32 %p, %r1, 0; @%p ret; sub.f32 %r3, %r3, 16785408.0; st.global.f32 [%rd], %r3; }}"""
    launch = rrlab.Launch.from_arrays(ptx, "k", [np.float32([4097]), np.float32(4097)], 1, 1)
    for fuse in (True, False, True):
        assert rrlab.replay(launch, fuse=fuse).buffers[0].view(np.float32)[0] == (fuse and is_fused)


@pytest.mark.parametrize(
    "statement",
    ["add.f32 %r3, %r2", "add.f32 %rd1, %r2, %r1", "add.f32 %r3, %r2, [%in]", "neg.f32 %r3", "div.full.f32 2.0", "mov"],
)
def test_a_malformed_statement_is_refused_by_its_own_name(statement):
    with pytest.raises(rrlab.Error, match=f":{kernels.FIRST_LINE}: {statement.split()[0]}"):
        kernels.run(f"mul.f32 %r2, %r1, %r1; {statement}; st.global.b32 [%mine], %r3;", fuse=True)


def test_a_debug_build_contracts_nothing():
    launch = rrlab.open_capture(capture_path("axpy_stride")).launches[0]
    text = rrlab.find_modules(launch.defaults.ptx)[0].text.replace(".target sm_75", ".target sm_75, debug")
    assert rrlab.compare(launch.recorded, rrlab.replay(launch, text, fuse=True)).identical


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("neg.f32 %r2, %r0; selp.f32 %r3, %r2, %r1, %p0", 0xFF800123),
        ("abs.f32 %r2, %r1; mov.f32 %r1, 0.0; selp.f32 %r3, 1.0, %r2, !%p0", 0x7FC00005),
        ("abs.f32 %r2, %r0; neg.f32 %r2, %r2; mov.b32 %r4, %r2; slct.f32.s32 %r3, %r4, %r1, %t", 0xFF800123),
        ("mul.f32 %r2, %r0, %r1; neg.f32 %r2, %r2; selp.f32 %r3, 0f7F800000, %r2, !%p0", 0xFFFFFFFF),
        ("neg.f32 %r3, %r0; selp.f32 %r2, %r3, %r1, %p0", 0x7FFFFFFF),
        ("neg.f32 %r2, %r0; selp.b32 %r3, %r2, %r1, %p0", 0x7FFFFFFF),
        ("neg.ftz.f32 %r2, %r0; selp.f32 %r3, %r2, %r1, %p0", 0x7FFFFFFF),
    ],
)
def test_a_selection_changes_only_the_sign_of_a_nan(statements, expected):
    """As the machine code of ptxas 13.0 does. The fourth is how lgammaf(fabsf(x)) ends."""
    body = f"ld.global.v2.f32 {{%r0, %r1}}, [%in]; setp.eq.u32 %p0, %t, 0; {statements}; st.global.f32 [%out], %r3;"
    assert kernels.run(body, [0x7F800123, 0xFFC00005], block=1)[0] == expected
    assert kernels.run(body, [0x7F800123, 0xFFC00005], block=1, numerics="ideal")[0] == 0x7FFFFFFF


@pytest.mark.parametrize(
    ("statements", "holds"),
    [
        ("abs.f32 %r1, %r0; setp.ge.f32 %p0, %r1, 0.0", True),
        ("mul.f32 %r1, %r0, %r0; add.f32 %r1, %r1, 0.5; mov.f32 %r2, 0.0; setp.lt.f32 %p0, %r2, %r1", True),
        ("sin.approx.ftz.f32 %r1, %r0; sub.f32 %r1, %r1, -2.0; setp.ge.ftz.f32 %p0, %r1, 0.0", True),
        ("ex2.approx.f32 %r1, %r0; setp.gt.f32 %p0, %r1, 0.0", False),
        ("abs.f32 %r1, %r0; setp.le.f32 %p0, %r1, 0f7F800000", False),
        ("abs.f32 %r1, %r0; add.rn.f32 %r1, %r1, 1.0; setp.ge.f32 %p0, %r1, 0.0", False),
        ("abs.ftz.f32 %r1, %r0; setp.ge.f32 %p0, %r1, 0.0", False),
        ("fma.rn.f32 %r1, %r0, %r0, 1.0; setp.ge.f32 %p0, %r1, 0.0", False),
    ],
)
def test_a_comparison_that_a_lower_bound_settles_holds_for_a_nan(statements, holds):
    """The machine code of ptxas 13.0 has no comparison for the first three."""
    body = f"ld.global.f32 %r0, [%in]; {statements}; @%p0 st.global.u32 [%out], 1;"
    assert kernels.run(body, [0x7FC00000], block=1)[0] == holds
    assert not kernels.run(body, [0x7FC00000], block=1, numerics="ideal")[0]


_LOOP = "mov.u32 %r8, 0; mov.f32 %r3, 0.0; again: mad.wide.u32 %rd1, %r8, 4, %in; ld.global.f32 %r0, [%rd1];"
_COUNT = "add.u32 %r8, %r8, 1; setp.lt.u32 %p1, %r8, 4;"


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (f"setp.ne.u32 %p0, %r8, 0; @%p0 add.f32 %r3, %r3, %r1; mul.f32 %r1, %r0, 2.5; {_COUNT} @%p1 bra again", 17.5),
        (f"mul.f32 %r1, %r0, 2.5; {_COUNT} @!%p1 bra end; mov.f32 %r2, %r1; bra again; end: add.f32 %r3, %r2, %r0", 18),
        (
            f"mul.f32 %r1, %r0, 2.5; {_COUNT} @!%p1 bra end; mov.b64 %rd2, {{%r1, %r0}}; bra again;"
            "end: mov.b64 {%r2, %r4}, %rd2; add.f32 %r3, %r2, %r0",
            18,
        ),
    ],
    ids=["itself", "a copy", "packed"],
)
def test_the_product_of_an_earlier_iteration_is_added_as_it_was(statements, expected):
    """Nothing writes its register before the loop. The machine code of ptxas 13.0 has no fma for the first two."""
    body = f"{_LOOP} {statements}; st.global.f32 [%out], %r3;"
    assert kernels.run(body, np.float32([1, 2, 4, 8]), block=1, fuse=True).view(np.float32)[0] == expected


def test_a_product_contracts_past_a_branch_that_would_leave_it_unwritten():
    """As in the machine code of ptxas 13.0."""
    body = """ld.global.f32 %r0, [%in]; setp.ne.u32 %p0, %t, 0; @%p0 bra skip; mul.f32 %r1, %r0, 4097.0;
        skip: sub.f32 %r3, %r1, 16785408.0; st.global.f32 [%out], %r3;"""
    assert kernels.run(body, np.float32([4097]), block=1, fuse=True).view(np.float32)[0] == 1


@pytest.mark.parametrize(
    ("skipped", "then", "expected"),
    [
        ("mul.f32 a, b, 2.5", "add.f32 r, a, b", 10),
        ("neg.f32 a, b", "selp.f32 r, a, b, p", 3),
        ("mov.f32 a, 1.0", "mul.f32 r, b, 2.0; mul.f32 r, r, a; add.f32 r, r, b", 49),
    ],
)
def test_a_parameter_keeps_its_argument_where_its_only_write_is_skipped(skipped, then, expected):
    function = f""".func (.reg .f32 r) f(.reg .f32 a, .reg .f32 b) {{
        .reg .pred p; setp.gt.f32 p, b, 0.0; @p bra skip; {skipped}; skip: {then}; }}"""
    body = "ld.global.v2.f32 {%r0, %r1}, [%in]; call (%r3), f, (%r0, %r1); st.global.f32 [%out], %r3;"
    words = kernels.run(body, np.float32([3, 7]), block=1, fuse=True, declarations=function)
    assert words.view(np.float32)[0] == expected
