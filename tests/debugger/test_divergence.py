import re
from dataclasses import replace

import numpy as np
import pytest

import rrlab
from tests.support.kernels import FIRST_LINE, launch_of
from tests.support.recordings import capture_path

LOAD = "mad.wide.u32 %rd1, %t, 4, %in; ld.global.u32 %r1, [%rd1];"


def debug(*lines, data=(0,) * 64, block=64, **options):
    return rrlab.debug(launch_of("\n".join(lines), data, block=block), **options)


def test_equal_runs_do_not_diverge():
    assert rrlab.first_divergence(debug(LOAD), debug(LOAD)) is None


def test_two_inputs_part_at_the_load():
    data = np.zeros(64, np.uint32)
    data[40] = 7
    a, b = debug("", LOAD), debug("", LOAD, data=data)
    found = rrlab.first_divergence(a, b)
    assert (found.line, found.thread, found.register, found.values) == (FIRST_LINE + 1, 40, "%r1", (0, 7))
    a.goto(found.step)
    assert (a.statement, a.warp) == (found.statement, 1)
    assert "%r1 differs" in repr(found)


def test_fusion_shows_in_the_sum_and_not_in_the_product():
    lines = (LOAD, "mul.f32 %r2, %r1, %r1;", "add.f32 %r3, %r2, 0fCB801000;", "st.global.u32 [%mine], %r3;")
    data = np.full(64, 4097, np.float32)  # whose square is 1 more than the nearest f32
    found = rrlab.first_divergence(debug(*lines, data=data, fuse=False), debug(*lines, data=data, fuse=True))
    assert (found.line, found.register, found.values, found.paths_part) == (FIRST_LINE + 2, "%r3", (0.0, 1.0), None)


def test_a_difference_that_a_loop_overwrites_is_found():
    loop = "mov.u32 %r1, 0; again: setp.eq.u32 %p1, %r1, 3; selp.u32 %r2, {}, 0, %p1; add.u32 %r1, %r1, 1;"
    end = "setp.lt.u32 %p2, %r1, 9; @%p2 bra again;"
    assert rrlab.first_divergence(debug(loop.format(5), end), debug(loop.format(6), end)).values == (5, 6)


def test_an_edit_may_move_lines_and_rename_registers():
    a = debug("mov.u32 %r1, 0x3C003C00;", "add.f16x2 %r2, %r1, %r1;")
    b = debug("", "", "mov.u32 %r5, 0x3C003C00;", "mul.f16x2 %r6, %r5, %r5;")
    found = rrlab.first_divergence(a, b)
    assert (found.line, found.register, found.values, found.bits) == (FIRST_LINE + 1, "%r2", (2, 1), (0x4000, 0x3C00))


def test_a_shuffle_that_waited_is_blamed_itself():
    lines = "setp.eq.u32 %p1, %t, 0; @%p1 shfl.sync.idx.b32 %r1, %t, {}, 31, -1;\n"
    lines += "@!%p1 shfl.sync.idx.b32 %r2, %t, 0, 31, -1;"
    found = rrlab.first_divergence(debug(lines.format(3)), debug(lines.format(4)))
    assert (found.line, found.thread, found.values) == (FIRST_LINE, 0, (3, 4))


def test_control_flow():
    lines = "setp.eq.u32 %p1, %t, {}; setp.eq.u32 %p2, %t, 35;\n@{} bra over;\nmov.u32 %r1, 1; over:"
    a = debug(lines.format(37, "%p1"))
    guard = rrlab.first_divergence(a, debug(lines.format(37, "%p2")))
    assert (guard.register, guard.line, guard.thread, guard.paths_part) == (None, FIRST_LINE + 1, 35, guard.step)
    assert "control flow parts" in guard._repr_html_()
    predicate = rrlab.first_divergence(a, debug(lines.format(38, "%p1")))
    assert (predicate.register, predicate.thread, predicate.values) == ("%p1", 37, (1, 0))
    assert predicate.paths_part == predicate.step + 2


def test_two_profiles_of_a_network_layer_part_at_a_function_or_a_product():
    launch = rrlab.open_capture(capture_path("window_f16")).launches[0]
    found = rrlab.first_divergence(rrlab.debug(launch, numerics="sm_90"), rrlab.debug(launch, numerics="ideal"))
    assert "mma" in found.statement or "approx" in found.statement
    assert found.values[0] == pytest.approx(found.values[1], rel=0.01)


@pytest.mark.parametrize(
    ("edited", "values"),
    [
        ("st.global.u32 [%mine], %r2;", (1, 2)),
        ("st.shared.u32 [cell], %r1;", (1, 0)),
        ("red.global.max.u32 [%mine], %t;", (1, 0)),
    ],
)
def test_a_difference_that_only_a_store_shows(edited, values):
    start = ".shared .u32 cell; mov.u32 %r1, 1; mov.u32 %r2, 2;"
    found = rrlab.first_divergence(debug(start, "st.global.u32 [%mine], %r1;"), debug(start, edited))
    assert (found.line, found.thread, found.register, found.memory) == (FIRST_LINE + 1, 0, None, "alloc 1 + 0x0")
    assert found.values == values


@pytest.mark.parametrize("padding", ["", "mov.u32 %r1, 1;"])
def test_stored_pointers_into_moved_allocations_are_equal(padding):
    body = "st.global.u64 [%in+8], %mine;"
    launch, other = (launch_of(each + body, [0] * 64, block=1) for each in ("", padding))
    allocations = {key: replace(each, base=each.base + 4096) for key, each in other.allocations.items()}
    args = (np.frombuffer(other.args, np.uint64) + np.uint64(4096)).tobytes()
    assert (
        rrlab.first_divergence(rrlab.debug(launch), rrlab.debug(replace(other, allocations=allocations, args=args)))
        is None
    )


def build(*changes, extra=""):
    """out[t] = (in[t] ** 2 of the next thread, plus 3) / 2, through shared memory."""
    text = f"""{LOAD} .shared .f32 tile[65]; mov.u32 %r5, tile; mad.lo.u32 %r5, %t, 4, %r5; {extra}
    mul.f32 %r2, %r1, %r1;
    st.shared.f32 [%r5], %r2; bar.sync 0; ld.shared.f32 %r3, [%r5+4];
    add.f32 %r4, %r3, 0f40400000;
    mul.f32 %r6, %r4, 0f3F000000;
    st.global.f32 [%mine], %r6;"""
    for old, new in changes:
        text = text.replace(old, new)
    return debug(text, data=np.arange(5, 69, dtype=np.float32), block=32)


def test_other_builds_are_followed_back_from_their_outputs():
    swapped, extra = ("%r4, 0f3F000000", "0f3F000000, %r4"), "mov.u32 %r7, 0;"
    assert rrlab.first_divergence(build(), build(swapped, extra=extra)) is None

    a, b = build(), build(swapped, ("[%r5+4]", "[%r5]"), extra=extra)
    found = rrlab.first_divergence(a, b)
    assert (found.line, found.thread, found.register, found.values) == (FIRST_LINE + 3, 0, "%r4", (39, 28))
    assert re.search(r"a takes +36 .*thread 1,.*\n +b takes +25 .*thread 0,", repr(found))
    b.goto(found.other_step)
    assert b.statement == found.statement

    found = rrlab.first_divergence(build(), build(("%r1, %r1", "%r1, 0f40000000"), extra=extra))
    assert (found.line, found.thread, found.values) == (FIRST_LINE + 1, 1, (36, 12))


def test_an_output_that_one_build_never_writes():
    lazy = build(("st.global.f32 [%mine], %r6;", ""))
    assert rrlab.first_divergence(build(), lazy).values == (19.5, 0)
    found = rrlab.first_divergence(lazy, build())
    assert (found.memory, found.values) == ("alloc 1 + 0x0", (0, 19.5))
    assert "as the block found it" in repr(found)


def test_unlike_runs_are_refused():
    with pytest.raises(rrlab.Error, match=r"run to the end\. In b"):
        rrlab.first_divergence(debug(LOAD), debug("trap;"))
    with pytest.raises(rrlab.Error, match="different sizes"):
        rrlab.first_divergence(debug(LOAD), debug(LOAD, block=32))
    with pytest.raises(rrlab.Error, match="two Debuggers"):
        rrlab.first_divergence(debug(LOAD), None)


@pytest.mark.parametrize(("name", "mnemonic"), [("temporal_filter", "tex"), ("wmma_gemm", "wmma.mma")])
def test_outputs_are_followed_back_through_surfaces_and_products(name, mnemonic):
    a = rrlab.debug(rrlab.open_capture(capture_path(name)).launches[0])
    longer = a.text.replace("ret;", "membar.cta; ret;")
    assert rrlab.first_divergence(a, rrlab.debug(a.launch, ptx=longer)) is None
    assert rrlab.first_divergence(a, rrlab.debug(a.launch, ptx=longer, numerics="ideal")).statement.startswith(mnemonic)
