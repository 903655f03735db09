"""Planted faults of each kind, and their corrected twins."""

import numpy as np
import pytest

import rrlab
from tests.support.kernels import FIRST_LINE, launch_of

# %r1 is the thread's own word of shared memory, and %r2 that of the thread 32 further on.
SHARED = (
    ".shared .align 16 .b8 s[2048]; .shared .align 8 .b64 m; mov.u32 %r0, s; mad.lo.u32 %r1, %t, 4, %r0; "
    "xor.b32 %r2, %t, 32; mad.lo.u32 %r2, %r2, 4, %r0; setp.lt.u32 %p1, %t, 32; setp.eq.u32 %p0, %t, 0; "
)
OUT = "st.global.u32 [%mine], %r3;"


def check(*lines, block=64, **options):
    return rrlab.check(launch_of(SHARED + "\n".join(lines), np.arange(256, dtype=np.uint32), block=block, **options))


def brief(findings):
    """Lines count from the first of the body."""
    return [(each.kind, each.severity, each.line - FIRST_LINE) for each in findings]


def races(findings):
    return [(each.other_line - FIRST_LINE, each.line - FIRST_LINE) for each in findings if each.kind == "race"]


def test_an_undefined_register_is_followed_to_the_output():
    (found,) = check("@%p1 mov.u32 %r4, 1;", "add.u32 %r3, %r4, 1;", OUT, grid=3)
    assert brief([found]) == [("undefined register", "error", 1)]
    assert (found.block, found.thread, found.count) == ((0, 0, 0), 32, 96)
    assert "%r4" in found.message
    assert "add.u32" in found.statement
    assert found.reaches == (f"128 bytes from alloc 1 + 0x80, stored on line {FIRST_LINE + 2}",)


@pytest.mark.parametrize(
    ("way", "size"),
    [
        ("mov.u32 %r3, %r4;", 4),
        ("shfl.sync.idx.b32 %r3, %r4, 5, 31, -1;", 128),
        ("shfl.sync.idx.b32 %r3, %r4, 6, 31, -1;", 0),
        ("redux.sync.add.u32 %r3, %r4, -1;", 128),
        ("selp.b32 %r3, %r4, 0, %p2;", 0),
        ("selp.b32 %r3, 0, %r4, %p2;", 4),
        ("and.b32 %r3, %r4, 0xFF00;", 1),
        ("shr.u32 %r3, %r4, 16;", 2),
        ("shl.b32 %r3, %r4, 12;", 3),
        ("prmt.b32 %r3, %r4, %t, 0x4540;", 1),
        ("mov.b32 {%h0, %h1}, %r4; mov.b32 %r5, {%h0, 0}; add.f16x2 %r3, %r5, %r5;", 2),
        ("cvt.rn.f16x2.f32 %r3, %r4, %t;", 2),
        ("cvt.u32.u8 %r3, %r4;", 1),
        ("st.shared.u32 [%r1], %r4; bar.sync 0; ld.shared.u32 %r3, [s+20];", 128),
        ("st.shared.u32 [%r1], %r4; bar.sync 0; ld.shared.u32 %r3, [s+24];", 0),
        (".local .b32 l; st.local.u32 [l], %r4; ld.local.u32 %r3, [l];", 4),
        ("st.global.u32 [%mine], %r4; ld.global.u32 %r3, [%mine];", 4),
        ("st.global.u32 [%mine], %r4; mov.u32 %r3, 0;", 0),
        ("st.shared.u32 [s], 0; bar.sync 0; red.shared.add.u32 [s], %r4; bar.sync 0; ld.shared.u32 %r3, [s];", 128),
        (
            "st.global.u32 [%mine], %r4; cp.async.ca.shared.global [%r1], [%mine], 4; cp.async.wait_all;"
            "ld.shared.u32 %r3, [%r1];",
            4,
        ),
        ("@%p0 shfl.sync.idx.b32 %r3, %t, 5, 31, -1; @!%p0 shfl.sync.idx.b32 %r3, %r4, 0, 31, -1;", 4),
        ("movmatrix.sync.aligned.m8n8.trans.b16 %r3, %r4;", 4),
        # Lane 5 holds part of row 1 of A, which makes 8 halves of D, and of column 1 of B, which makes 8 in %r3.
        ("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r3, %r5}, {%r4, %t}, {%t}, {%t, %t};", 16),
        ("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r3, %r5}, {%t, %r4}, {%t}, {%t, %t};", 0),
        ("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r3, %r5}, {%t, %t}, {%r4}, {%t, %t};", 16),
        ("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r3, %r5}, {%t, %t}, {%t}, {%r4, %t};", 4),
        (
            "mad.lo.u32 %r5, %t, 16, %r0; stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r5], {%r4}; bar.warp.sync -1;"
            "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r3}, [%r5];",
            4,
        ),
    ],
)
def test_only_the_bytes_that_depend_on_an_undefined_value_are_reached(way, size):
    findings = check("setp.ne.u32 %p2, %t, 5; @%p2 mov.u32 %r6, 1;", "mov.u32 %r4, %r6;", way, OUT, block=32)
    assert brief(findings) == [("undefined register", "error" if size else "note", 1)]
    assert [int(each.split()[0]) for each in findings[0].reaches] == [size] * bool(size)
    assert findings.passed == (not size)


def test_undefined_values_rank_by_what_they_reach():
    findings = check("mov.u32 %r5, %r6;", "@%p5 bra over; over:", "mov.u32 %r3, %r7;", OUT)
    assert [each[1:] for each in brief(findings)] == [("error", 2), ("warning", 1), ("note", 0)]


def test_the_registers_of_one_statement_make_one_finding():
    (found,) = check("add.u32 %r3, %r4, %r5;", OUT)
    assert (found.message, found.count) == ("It reads %r4, %r5, which the thread has not written.", 64)


def test_unwritten_shared_memory_is_followed_through_wmma():
    (found,) = check(
        "@%p0 st.shared.v4.u32 [s], {0, 0, 0, 0}; bar.sync 0;",  # the first half of row 0
        "wmma.load.c.sync.aligned.row.m16n16k16.shared.f16 {%r3, %r4, %r5, %r6}, [s], 16;",
        "wmma.store.d.sync.aligned.col.m16n16k16.global.f16 [%out], {%r3, %r4, %r5, %r6}, 16;",
        block=32,
        words=128,
    )
    assert found.reaches[0].startswith("496 bytes from alloc 1 + 0x2,")


def test_a_register_of_a_function_is_undefined_at_each_call():
    function = ".func (.reg .b32 y) f(.reg .pred c) { .reg .b32 v; @c mov.b32 v, 1; mov.b32 y, v; ret; }"
    (found,) = check("call (%r3), f, (1);", "call (%r3), f, (%p1);", OUT, declarations=function)
    assert (found.severity, found.thread, found.count) == ("error", 32, 32)


def test_unwritten_shared_memory():
    (found,) = check("@%p1 st.shared.u32 [%r1], %t; bar.sync 0;", "ld.shared.u32 %r3, [%r2];", OUT)
    assert brief([found]) == [("unwritten shared memory", "error", 1)]
    assert (found.thread, found.count) == (0, 32)
    assert found.reaches[0].startswith("128 bytes from alloc 1 + 0x0")


def test_unwritten_shared_memory_reaches_one_row_through_wgmma():
    findings = check(
        "mad.lo.u32 %r5, %t, 16, %r0; setp.ne.u32 %p2, %t, 16; @%p2 st.shared.v4.u32 [%r5], {0, 0, 0, 0}; bar.sync 0;",
        "fence.proxy.async; cvt.u64.u32 %rd1, %r0; shr.u64 %rd1, %rd1, 4; or.b64 %rd1, %rd1, 0x1000080000;",
        "wgmma.fence.sync.aligned; "
        "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r4, %r3}, %rd1, %rd1, 0, 1, 1, 0, 0;",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" + OUT,
        block=128,
    )
    assert brief(findings) == [("unwritten shared memory", "error", 2)]
    assert findings[0].reaches[0].startswith("16 bytes from alloc 1 + 0x0")  # row 8, in lanes 0 to 3


def test_every_access_out_of_range_is_found():
    findings = check("ld.global.u32 %r3, [%mine+16];", "st.shared.u32 [%r1+4096], %r3;")
    assert brief(findings) == [("out of range", "error", 0), ("out of range", "error", 1)]
    assert [(each.thread, each.count) for each in findings] == [(60, 4), (0, 64)]
    assert "alloc 1 + 0x100" in findings[0].message


def test_a_misaligned_access_stops_the_block():
    findings = check("setp.eq.u32 %p2, %t, 37;", "@%p2 ld.global.u32 %r3, [%mine+2];")
    assert brief(findings) == [("misaligned", "error", 1)]
    assert findings[0].thread == 37
    assert "not checked" in findings.notes[-1]


WRITE, READ = "st.shared.u32 [%r1], %t;", "ld.shared.u32 %r3, [%r2];"
NEIGHBOUR = "xor.b32 %r2, %r1, 4;"
INIT = "@%p0 mbarrier.init.shared.b64 [m], 32; bar.sync 0;"
WAIT = "again: mbarrier.try_wait.parity.shared.b64 %p3, [m], 0; @!%p3 bra again;"
COPY = "mad.wide.u32 %rd1, %t, 4, %in; cp.async.ca.shared.global [%r1], [%rd1], 4; cp.async.commit_group;"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ((WRITE, READ), [(1, 0)]),
        ((WRITE, "bar.sync 0;", READ), []),
        ((WRITE, "bar.sync 0;", READ, "st.shared.u32 [%r1], 99;"), [(3, 2)]),
        ((WRITE, "bar.sync 0;", READ, WRITE), []),  # it stores what is there
        ((WRITE, "bar.warp.sync -1;", READ), [(2, 0)]),
        ((NEIGHBOUR + WRITE, READ), [(0, 1)]),
        ((NEIGHBOUR + WRITE, "bar.warp.sync -1;", READ), []),
        ((NEIGHBOUR + WRITE, "and.b32 %r4, %t, 30; shl.b32 %r4, 3, %r4; bar.warp.sync %r4;", READ), []),
        ((NEIGHBOUR + WRITE, "and.b32 %r4, %t, 1; shl.b32 %r4, 0x55555555, %r4; bar.warp.sync %r4;", READ), [(0, 2)]),
        (("st.shared.u32 [s], %t;",), [(0, 0)]),
        (("st.shared.u32 [s], 7;", "ld.shared.u32 %r3, [s];"), []),
        (("add.u32 %r4, %r0, %t; st.shared.u8 [%r4], %t;", "ld.shared.u8 %r3, [%r4];"), []),
        (("@%p0 st.shared.u32 [s], 0; bar.sync 0;", "atom.shared.add.u32 %r3, [s], 1;"), []),
        (("@%p0 st.shared.u32 [s], 0;", "atom.shared.add.u32 %r3, [s], 1;"), [(0, 1)]),
        (("red.shared.add.u32 [s], 1;", "ld.shared.u32 %r3, [s];"), [(0, 1)]),
        (("@%p1 " + WRITE, "@%p1 bar.arrive 1, 64; @!%p1 bar.sync 1, 64;", "@!%p1 " + READ), []),
        (("@%p1 " + WRITE, "@!%p1 bar.arrive 1, 64; @%p1 bar.sync 1, 64;", "@!%p1 " + READ), [(0, 2)]),
        (("@%p1 " + WRITE, "@%p1 bar.sync 1, 32; @!%p1 bar.sync 2, 32;", "@!%p1 " + READ), [(0, 2)]),
        ((INIT, "@%p1 " + WRITE, "@%p1 mbarrier.arrive.shared.b64 _, [m];", WAIT, "@!%p1 " + READ), []),
        ((INIT, "@%p1 mbarrier.arrive.shared.b64 _, [m];", "@%p1 " + WRITE, WAIT, "@!%p1 " + READ), [(2, 4)]),
        ((COPY, "cp.async.wait_group 0; bar.sync 0;", READ), []),
        ((COPY, "cp.async.wait_group 1; bar.sync 0;", READ), [(0, 2)]),
        ((COPY, "ld.shared.u32 %r3, [%r1];"), [(0, 1)]),
        (
            (
                "@%p0 st.shared.u32 [m], 0; bar.sync 0; @%p1 " + WRITE,
                "@%p1 red.release.cta.shared.add.u32 [m], 1;",
                "spin: ld.acquire.cta.shared.u32 %r4, [m]; setp.lt.u32 %p2, %r4, 32; @%p2 bra spin;",
                "@!%p1 " + READ,
            ),
            [],
        ),
    ],
)
def test_races(lines, expected):
    assert sorted(races(check(*lines))) == expected


def test_order_carries_over_from_one_barrier_to_the_next():
    findings = check(
        "setp.ge.u32 %p2, %t, 64; @%p1 " + WRITE,
        "@!%p2 bar.sync 1, 64; @!%p1 bar.sync 2, 64;",
        "@%p2 ld.shared.u32 %r3, [s];",
        block=96,
    )
    assert list(findings) == []


def test_volatile_accesses_are_not_in_order():
    findings = check("st.volatile.shared.u32 [%r1], %t;", "ld.volatile.shared.u32 %r3, [%r2];")
    assert brief(findings) == [("race", "warning", 0)]


@pytest.mark.parametrize(("stay", "gone"), [(32, 32), (40, 24), (64, 0)])
def test_threads_that_leave_before_a_barrier(stay, gone):
    findings = check(f"{WRITE} setp.ge.u32 %p2, %t, {stay}; @%p2 exit;", "bar.sync 0;", READ)
    assert [(each.kind, each.line, each.other_line, each.thread, each.count) for each in findings] == [
        ("early exit", FIRST_LINE + 1, FIRST_LINE, stay, gone)
    ] * bool(gone)


def test_a_warp_that_takes_no_part_in_a_named_barrier_may_leave():
    assert list(check("@%p1 exit;", "bar.sync 1, 32;")) == []


def test_lanes_at_different_aligned_barriers():
    assert brief(check("@%p0 bar.sync 0;", "@!%p0 bar.sync 0;", block=32)) == [("parted warp", "warning", 1)]
    assert list(check("@%p0 barrier.sync 0;", "@!%p0 barrier.sync 0;", block=32)) == []


def test_a_block_that_waits_for_an_earlier_one():
    body = "again: ld.volatile.global.u32 %r1, [%out]; setp.ne.u32 %p1, %r1, %b; @%p1 bra again; bar.sync 0;"
    launch = launch_of(body + "st.volatile.global.u32 [%out], 1;", grid=2)
    assert list(rrlab.check(launch)) == list(rrlab.check(launch, [(1,)], earlier_first=True)) == []
    assert [(each.kind, each.block) for each in rrlab.check(launch, [(1,)], max_steps=999)] == [
        ("unfinished", (1, 0, 0))
    ]


def test_a_deadlock_is_a_finding():
    assert [each.kind for each in check("@%p1 bar.sync 1;", "@!%p1 bar.sync 2;")] == ["deadlock"]


def test_the_whole_grid_is_checked_unless_blocks_are_named():
    launch = launch_of("setp.eq.u32 %p1, %b, 7; @%p1 st.global.u32 [%mine], %r3;", grid=40)
    whole, part = rrlab.check(launch), rrlab.check(launch, [(6,), (8,)])
    assert [each.block for each in whole] == [(7, 0, 0)]
    assert "the whole grid" in whole.notes[0]
    assert part.passed
    assert "2 of 40 blocks" in part.notes[0]
    assert [each.block for each in rrlab.check(launch, blocks=[(7,)])] == [(7, 0, 0)]
    assert len(rrlab.check(launch, blocks="all").blocks) == 40
    with pytest.raises(rrlab.Error, match="outside the grid"):
        rrlab.check(launch, blocks=[(40,)])
    with pytest.raises(rrlab.Error, match="takes a Launch"):
        rrlab.check("capture")


def test_reprs_show_the_statement_as_text():
    findings = check("mov.u32 %r3, /* <b> */ %r4;", OUT)
    assert "1 error in 1 block" in repr(findings)
    assert "%r4" in repr(findings[0])
    assert "<b> */" not in findings._repr_html_()


def test_a_comment_in_a_statement_does_not_control_the_terminal():
    findings = rrlab.check(launch_of("st.global.u32 [%mine], /* \x1b[2J */ %r1;", np.zeros(32, np.uint32), block=32))
    assert "/* \\x1b[2J */" in repr(findings[0])
