"""wgmma, mbarrier and bulk copies."""

import numpy as np
import pytest

import rrlab
from tests.support import vectors
from tests.support.kernels import FIRST_LINE, launch_of, output, run

SHARED = ".shared .align 1024 .b8 tile[32768]; .shared .align 8 .b64 bar; "
SIGNALS = "mbarrier::complete_tx::bytes"
FETCH = f"cp.async.bulk.shared::cluster.global.{SIGNALS}"
SEND = "cp.async.bulk.global.shared::cta.bulk_group"
INIT = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [bar], {}; bar.sync 0;"
WAIT = "again: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra again;"
PRODUCT = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
D = "{%r0, %r1, %r2, %r3}"
FORMS = vectors.forms("asynchronous.npz")


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form["name"])
def test_a_kernel_gives_the_cards_bytes(form):
    np.testing.assert_array_equal(vectors.replayed(form), vectors.recorded(form))


def test_a_warp_may_overwrite_what_its_warpgroup_has_waited_for():
    body = f"""mad.lo.u32 %r4, %t, 4, tile; st.shared.u32 [%r4], 0x3C003C00; bar.sync 0;
    mov.b32 %r5, 0x3C003C00; wgmma.fence.sync.aligned;
    {PRODUCT} {D}, {{%r5, %r5, %r5, %r5}}, 0x80040, 0, 1, 1, 0;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    st.shared.u32 [%r4], 0; st.global.u32 [%mine], %r0;"""
    assert (run(body, grid=3, block=128, declarations=SHARED).view(np.float32) == 16).all()


@pytest.mark.parametrize(
    "meeting",
    [
        "mbarrier.arrive.shared.b64 %rd0, [bar];"
        "again: mbarrier.test_wait.shared.b64 %p1, [bar], %rd0; @!%p1 bra again;",
        f"cp.async.mbarrier.arrive.noinc.shared.b64 [bar]; {WAIT}",
        "barrier.cluster.arrive; barrier.cluster.wait;",
    ],
)
def test_no_thread_passes_before_all_have_arrived(meeting):
    body = f"""{INIT.format(80)} barrier.cluster.arrive; barrier.cluster.wait;
    red.shared.add.u32 [tile], 1; {meeting} ld.shared.u32 %r0, [tile]; st.global.u32 [%mine], %r0;"""
    assert (run(body, grid=5, block=80, declarations=SHARED, threads=1) == 80).all()


def test_every_lane_copies_its_own_range_and_the_writes_are_logged():
    data = np.arange(8192, dtype=np.uint32)
    body = f"""{INIT.format(32)} mad.lo.u32 %r0, %t, 16, 16; mad.lo.u32 %r1, %t, 1024, tile;
    mad.wide.u32 %rd0, %t, 1024, %in; mad.wide.u32 %rd1, %t, 1024, %out;
    {FETCH} [%r1], [%rd0], %r0, [bar]; mbarrier.arrive.expect_tx.shared.b64 _, [bar], %r0; {WAIT}
    {SEND} [%rd1], [%r1], %r0; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""
    result = rrlab.replay(launch_of(body, data, words=8192, declarations=SHARED), progress=False)
    np.testing.assert_array_equal(output(result), np.where(data % 256 < 4 * (data // 256 + 1), data, 0))
    writes = result.writes.of_buffer(1)
    assert [*zip(writes.start, writes.stop, strict=True)] == [(1024 * n, 1040 * n + 16) for n in range(32)]


def test_bulk_reductions_of_many_blocks_all_count():
    body = f"""mad.lo.u32 %r0, %t, 4, tile; st.shared.u32 [%r0], %t; bar.sync 0; setp.eq.u32 %p0, %t, 0;
    @%p0 {SEND.replace("cp.", "cp.reduce.")}.add.u32 [%out], [tile], 128;"""
    np.testing.assert_array_equal(run(body, grid=3000, words=32, declarations=SHARED, threads=4), 3000 * np.arange(32))


def test_a_tolerated_copy_reads_zeros_and_drops_stores_beyond_the_end():
    body = f"""{INIT.format(1)} st.shared.u32 [tile+16], 9; {FETCH} [tile], [%in], 64, [bar];
    {SEND} [%out], [tile], 0x7FFFFFF0;"""
    launch = launch_of(body, [1, 2, 3, 4], block=1, words=8, declarations=SHARED)
    assert output(rrlab.replay(launch, out_of_range="zero", progress=False)).tolist() == [1, 2, 3, 4, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{INIT.format(33)} mbarrier.arrive.shared.b64 _, [bar]; {WAIT}", "for ever on shared memory 0x.*counts"),
        (f"{INIT.format(32)} mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16; {WAIT}", "try_wait.* waits for ever"),
        (
            f"{PRODUCT} {D}, 64, 64, 0, 1, 1, 0, 0; wgmma.wait_group.sync.aligned 0;",
            "wait_group.* for ever for threads",
        ),
        (f"{PRODUCT} {D}, 64, 0x3000, 0, 1, 1, 0, 0;", "reads 16 bytes at shared memory 0x30000"),
        (f"{PRODUCT} {D}, 64, 64, 0, 2, 1, 0, 0;", "scales of A and B are 1 or -1"),
        (f"{PRODUCT} {{%r0, %r1}}, 64, 64, 0, 1, 1, 0, 0;", "D takes 4 registers, not 2"),
        (INIT.format(0), "expects 0 arrivals"),
        ("mbarrier.arrive.shared.b64 _, [bar];", "more arrivals than the mbarrier at shared memory"),
        ("mbarrier.init.b64 [%out], 1;", "needs an address in shared memory, but has alloc 1"),
        (f"{SEND} [%out], [tile], 24;", "moves 24 bytes"),
        (f"{SEND} [%out+8], [tile], 16;", "not a multiple of 16"),
        (f"{SEND} [%out], [tile], 144;", "writes 144 bytes at alloc 1"),
        (f"{FETCH} [tile], [%in], 32, [bar];", "reads 32 bytes at alloc 0"),
        (f"{FETCH} [tile+32768], [%out], 32, [bar];", "writes 32 bytes at shared memory 0x8"),
    ],
)
def test_misuse_is_explained(body, message):
    with pytest.raises(rrlab.Error, match=f"(?s){message}"):
        run(f"st.shared.u32 [tile], 0; {body}", declarations=SHARED)


def test_features_that_are_left_out_are_named_all_at_once_before_the_run():
    refused = {
        "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile], 32": "Blackwell's tensor memory",
        "multimem.ld_reduce.add.u32 %r0, [%in]": "memory that spans several GPUs",
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, %rd0": "cluster launch control",
    }
    with pytest.raises(rrlab.Error) as caught:
        run("trap; " + "".join(f"{statement};\n" for statement in refused), declarations=SHARED)
    lines = str(caught.value).splitlines()
    for number, (line, (statement, feature)) in enumerate(zip(lines, refused.items(), strict=True), FIRST_LINE):
        assert f":{number}: {statement.split()[0]}: rrlab does not implement {feature}" in line
