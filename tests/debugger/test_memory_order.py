"""Order between blocks and for work in flight, with each part of the protocol taken out in turn."""

import dataclasses

import numpy as np
import pytest

import rrlab
from rrlab.machine import superinstructions
from tests.support import rdna
from tests.support.clusters import RING, in_clusters
from tests.support.kernels import FIRST_LINE, launch_of
from tests.support.shaders import compiled, glsl, needs_compilers, shader_launch


def kinds(launch, **options):
    return [(each.kind, each.severity) for each in rrlab.check(launch, **options)]


RACE, WARNING = [("race", "error")], [("race", "warning")]
UNFENCED, UNFENCED_WARNING = [("missing fence", "error")], [("missing fence", "warning")]
# Block 0 waits for block 1, which comes later, and so is parked. out[0] is the flag and out[1] the data.
MESSAGE = """setp.eq.u32 %p0, %b, 0; @%p0 bra RECEIVE;
st.global.u32 [%out+4], 7; {send} ret;
RECEIVE: {poll} %r1, [%out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra RECEIVE;
{then} %r2, [%out+4]; st.global.u32 [%out+8], %r2;"""


@pytest.mark.parametrize(
    ("send", "poll", "then", "expected"),
    [
        ("st.release.gpu.u32 [%out], 1;", "ld.acquire.gpu.u32", "ld.u32", []),
        ("red.release.gpu.add.u32 [%out], 1;", "ld.relaxed.gpu.u32", "fence.acq_rel.gpu; ld.u32", []),
        ("membar.gl; st.volatile.u32 [%out], 1;", "ld.volatile.u32", "ld.cg.u32", []),
        ("membar.gl; st.cg.u32 [%out], 1;", "ld.cg.u32", "membar.gl; ld.u32", []),
        ("st.relaxed.gpu.u32 [%out], 1;", "ld.acquire.gpu.u32", "ld.u32", RACE),
        ("st.relaxed.gpu.u32 [%out], 1; membar.gl;", "ld.acquire.gpu.u32", "ld.u32", RACE),
        ("membar.cta; st.relaxed.gpu.u32 [%out], 1;", "ld.acquire.gpu.u32", "ld.u32", RACE),
        ("membar.gl; st.u32 [%out], 1;", "ld.acquire.gpu.u32", "ld.u32", RACE),
        ("st.release.gpu.u32 [%out], 1;", "ld.acquire.cta.u32", "membar.gl; ld.u32", RACE),
        ("st.release.gpu.u32 [%out], 1;", "ld.relaxed.gpu.u32", "ld.u32", UNFENCED_WARNING),
        ("st.release.gpu.u32 [%out], 1;", "ld.relaxed.gpu.u32", "membar.cta; ld.u32", UNFENCED_WARNING),
        ("fence.cluster; st.relaxed.gpu.u32 [%out], 1;", "ld.acquire.gpu.u32", "ld.u32", RACE),
        ("st.release.cluster.u32 [%out], 1;", "ld.acquire.gpu.u32", "ld.u32", RACE),
    ],
)
def test_a_message_between_blocks(send, poll, then, expected):
    assert kinds(launch_of(MESSAGE.format(send=send, poll=poll, then=then), grid=2, block=1, words=4)) == expected


@pytest.mark.parametrize(("broken", "expected"), [(-1, []), (2, RACE)])
def test_order_carries_over_from_block_to_block(broken, expected):
    """Each block waits for the flag of the one before it, and the last reads what the first wrote."""
    body = f"""setp.eq.u32 %p0, %b, 0; @%p0 st.global.u32 [%out+32], 7; @%p0 bra SEND;
    WAIT: ld.acquire.gpu.u32 %r1, [%mine+-4]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
    SEND: setp.ne.s32 %p2, %b, {broken}; @%p2 membar.gl; st.relaxed.gpu.u32 [%mine], 1;
    setp.eq.u32 %p3, %b, 5; @%p3 ld.global.u32 %r2, [%out+32];"""
    assert kinds(launch_of(body, grid=6, block=1, words=9)) == expected


def test_the_first_guess_of_a_compare_and_swap_is_no_race():
    body = """ld.global.u32 %r1, [%out]; AGAIN: mov.u32 %r2, %r1; add.u32 %r3, %r2, 3;
    atom.global.cas.b32 %r1, [%out], %r2, %r3; setp.ne.u32 %p0, %r1, %r2; @%p0 bra AGAIN;"""
    assert kinds(launch_of(body, grid=3, block=4)) == []


def test_a_large_array_that_only_the_last_block_writes():
    body = "ld.global.u32 %r1, [%in]; setp.eq.u32 %p0, %b, 9; @%p0 st.global.u32 [%in], 5;"
    (found,) = rrlab.check(launch_of(body, np.zeros(1 << 16, np.uint32), grid=10, block=1))
    assert (found.kind, found.block) == ("race", (9, 0, 0))
    assert "of block (" in found.message


def test_a_byte_races_with_the_vector_that_holds_it():
    body = "setp.eq.u32 %p0, %b, 0; @%p0 st.global.v4.u32 [%out], {{1, 2, 3, 4}}; @!%p0 st.global.u8 [%out+{}], 9;"
    assert [kinds(launch_of(body.format(at), grid=2, block=1, words=8)) for at in (15, 16)] == [RACE, []]


def test_two_missing_barriers_are_two_findings():
    exchange = "st.shared.u32 [%r1+{0}], %t;\nld.shared.u32 %r3, [%r2+{0}];\nbar.sync 0;\n"
    start = ".shared .b32 s[128]; mov.u32 %r0, s; mad.lo.u32 %r1, %t, 4, %r0; xor.b32 %r2, %r1, 128;\n"
    assert kinds(launch_of(start + exchange.format(0) + exchange.format(256), block=64)) == RACE * 2


def test_a_store_that_runs_into_the_next_region():
    arena = np.zeros(96, np.uint32)
    ptx = launch_of("st.global.u32 [%mine], %t;").defaults.ptx
    regions = rrlab.Region("next", 0, "u32", 32, offset=256), rrlab.Region("own", 8, "u32", 32)
    launch = dataclasses.replace(
        rrlab.Launch.from_arrays(ptx, "k", [arena, arena[32:]], 1, 32), declared_regions=regions
    )
    launches = launch, launch.replace(block=33)
    assert [kinds(each) for each in launches] == [[], [("out of range", "warning")]]


@pytest.mark.parametrize("is_fused", [False, True])
def test_steps_are_counted_over_many_slices(is_fused, monkeypatch):
    for name in ("_TO_FIND_FOR_A_STEP", "_TO_COMPILE", "_TO_COMPILE_FOR_A_STEP"):
        monkeypatch.setattr(superinstructions, name, 0 if is_fused else 1 << 40)
    loop = f"mov.u32 %r1, {int(is_fused)}; L: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 70000; @%p1 bra L;\n"
    launch = launch_of(loop + "st.global.u32 [%out], %t;")
    rrlab.replay(launch)
    (found,), debugger = rrlab.check(launch), rrlab.debug(launch)
    debugger.goto(found.step)
    assert (found.kind, found.line, debugger.line) == ("race", FIRST_LINE + 1, FIRST_LINE + 1)


def test_unwritten_takes_only_allocations():
    with pytest.raises(rrlab.Error, match="ids of allocations"):
        rrlab.check(launch_of("ret;"), unwritten=["out"])


@pytest.mark.parametrize(
    ("body", "may_race"),
    [
        ("ld.global.u32 %r1, [%mine]; st.global.u32 [%mine], %i;", False),
        ("ld.global.u32 %r1, [%in]; st.global.u32 [%mine], %r1;", False),
        ("ld.global.u32 %r1, [%mine+128]; st.global.u32 [%mine], %r1;", True),
        ("st.global.u32 [%mine+4], %i; st.global.u32 [%mine], %i;", True),
    ],
)
def test_a_replay_says_if_its_blocks_may_race(body, may_race):
    launch = launch_of(body, grid=64, words=65 * 32)
    assert any("If they race" in each for each in rrlab.replay(launch, threads=2).notes) == may_race
    assert not rrlab.replay(launch, threads=1).notes


def shader_kinds(declarations, main, *, grid=1, width=32, subgroup=32, extensions=""):
    module = compiled(glsl(declarations, main, width=width, extensions=extensions), "-g")
    return kinds(shader_launch(module, [np.zeros(256, np.uint32)], grid, subgroup=subgroup))


@needs_compilers
@pytest.mark.parametrize(
    ("fence", "expected"), [("memoryBarrierBuffer();", []), ("memoryBarrierShared();", RACE), ("", RACE)]
)
def test_the_last_workgroup_of_a_shader(fence, expected):
    main = f"""o[1 + gl_WorkGroupID.x] = 5; {fence}
    if (atomicAdd(o[0], 1) == 3) o[9] = o[1] + o[2] + o[3] + o[4];"""
    assert shader_kinds("layout(binding = 0) coherent buffer Out { uint o[]; };", main, grid=4, width=1) == expected


@needs_compilers
@pytest.mark.parametrize(
    ("subgroup", "between", "expected"), [(64, "", WARNING), (64, "subgroupBarrier();", []), (32, "", RACE)]
)
def test_a_shader_that_relies_on_its_subgroup_running_in_step(subgroup, between, expected):
    declarations = "layout(binding = 0) buffer Out { uint o[]; }; shared uint s[64];"
    main, extensions = f"s[i] = i; {between} o[i] = s[i ^ 32];", "KHR_shader_subgroup_basic"
    assert shader_kinds(declarations, main, width=64, subgroup=subgroup, extensions=extensions) == expected


HIP_MESSAGE = """extern "C" __attribute__((global)) void test(int* o) {{
  if (__builtin_amdgcn_workgroup_id_x()) {{
    o[1] = 7;
    __hip_atomic_store(o, 1, {}, __HIP_MEMORY_SCOPE_AGENT);
  }} else {{
    while (!__hip_atomic_load(o, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT));
    o[2] = o[1];
  }}
}}"""


@rdna.needs_clang
@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(("order", "expected"), [("__ATOMIC_RELEASE", []), ("__ATOMIC_RELAXED", RACE)])
def test_a_message_between_workgroups_of_hip(target, order, expected):
    code = rdna.compiled(HIP_MESSAGE.format(order), target, "-O2")
    assert kinds(rdna.port_of(code, [np.zeros(4, np.int32)], grid=2, block=1)) == expected


@pytest.mark.parametrize(
    ("access", "expected"),
    [("ld.shared.u32 %r4, [%r1];", []), ("st.shared.u32 [%r1], %t;", RACE)],
    ids=["load", "store"],
)
def test_a_finished_product_vouches_for_the_loads_before_it(access, expected):
    """As where one thread of a warpgroup frees a stage, from which all have loaded their part of A."""
    body = f"""mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 16, %r0; st.shared.v4.u32 [%r1], {{0, 0, 0, 0}};
        st.shared.v4.u32 [%r1+2048], {{0, 0, 0, 0}}; fence.proxy.async; bar.sync 0; mov.u32 %r4, 0; {access}
        add.u32 %r2, %r0, 2048; cvt.u64.u32 %rd1, %r2; shr.u64 %rd1, %rd1, 4; or.b64 %rd1, %rd1, 0x1000080000;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {{%r5, %r6}}, {{%r4, %r4, %r4, %r4}}, %rd1, 0, 1, 1, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [%r0+1600], 7;"""
    assert kinds(launch_of(body, block=128, declarations=".shared .align 128 .b8 tile[4096];")) == expected


PRODUCT = "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r5, %r6}, {%r4, %r4, %r4, %r4}, %rd1, 1, 1, 1, 0;"
FENCE, COMMIT, WAIT = (
    "wgmma.fence.sync.aligned;",
    "wgmma.commit_group.sync.aligned;",
    "wgmma.wait_group.sync.aligned 0;",
)
NEW_FACTOR, NEW_SUM = "add.u32 %r4, %r4, 1;", "add.u32 %r5, %r5, 1;"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([FENCE, PRODUCT, COMMIT, WAIT, NEW_FACTOR, NEW_SUM, FENCE, PRODUCT], []),
        ([FENCE, PRODUCT, COMMIT, WAIT, PRODUCT], []),
        ([FENCE, PRODUCT, COMMIT, "add.u32 %r7, %r4, 1;"], []),
        ([FENCE, PRODUCT, COMMIT, NEW_FACTOR], WARNING),
        ([FENCE, PRODUCT, COMMIT, NEW_SUM], RACE),
        ([PRODUCT], UNFENCED_WARNING),
        ([FENCE, PRODUCT, COMMIT, WAIT, NEW_SUM, PRODUCT], UNFENCED_WARNING),
        ([FENCE, PRODUCT, COMMIT, WAIT, NEW_FACTOR, PRODUCT], UNFENCED_WARNING),
    ],
)
def test_the_registers_of_a_product(steps, expected):
    start = """mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 16, %r0; st.shared.v4.u32 [%r1], {0, 0, 0, 0};
        fence.proxy.async; bar.sync 0; mov.u32 %r4, 0; mov.u32 %r5, 0; mov.u32 %r6, 0;
        cvt.u64.u32 %rd1, %r0; shr.u64 %rd1, %rd1, 4; or.b64 %rd1, %rd1, 0x1000080000;"""
    body = "\n".join([start, *steps, COMMIT, WAIT, "st.global.u32 [%mine], %r5;"])
    assert kinds(launch_of(body, block=128, declarations=".shared .align 128 .b8 tile[2048];")) == expected


BULK_LOAD = """mbarrier.init.shared.b64 [bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;
cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%out], 16, [bar];
COPYING: mbarrier.try_wait.parity.shared.b64 %p2, [bar], 0; @!%p2 bra COPYING;"""
TILE_AND_BARRIER = ".shared .align 16 .b32 tile[32]; .shared .align 8 .b64 bar;"


@pytest.mark.parametrize(
    ("fence", "expected"),
    [
        ("fence.proxy.async;", []),
        ("fence.proxy.async.global;", []),
        ("fence.proxy.async.shared::cta;", UNFENCED_WARNING),
        ("membar.gl;", UNFENCED_WARNING),
    ],
)
@pytest.mark.parametrize("who", ["the same thread", "the sender", "the receiver"])
def test_a_bulk_copy_of_what_was_stored_to_global_memory(who, fence, expected):
    sent, received = (fence, "") if who == "the sender" else ("", fence)
    message = f"""setp.eq.u32 %p0, %b, 0; @%p0 bra RECEIVE;
    st.global.u32 [%out], 7; {sent} st.release.gpu.u32 [%out+16], 1; ret;
    RECEIVE: ld.acquire.gpu.u32 %r1, [%out+16]; setp.eq.u32 %p1, %r1, 0; @%p1 bra RECEIVE; {received}"""
    start, grid = (f"st.global.u32 [%out], 7; {fence}", 1) if who == "the same thread" else (message, 2)
    assert kinds(launch_of(start + BULK_LOAD, grid=grid, block=1, words=8, declarations=TILE_AND_BARRIER)) == expected


@pytest.mark.parametrize(
    ("before", "expected"),
    [("", UNFENCED), ("fence.cta;", UNFENCED), ("bar.sync 0;", UNFENCED), ("fence.cluster;", []), ("membar.gl;", [])],
)
def test_a_relaxed_arrival_in_a_cluster_releases_nothing(before, expected):
    meeting = f"{before} barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
    assert kinds(in_clusters(*RING[:3], meeting, *RING[4:])) == expected


def test_a_relaxed_arrival_is_enough_to_wait_for_readers():
    assert kinds(in_clusters(*RING[:5], "barrier.cluster.arrive.relaxed; barrier.cluster.wait;", RING[6])) == []


@pytest.mark.parametrize(("scope", "expected"), [("", UNFENCED), (".release.cta", UNFENCED), (".release.cluster", [])])
def test_an_arrival_at_the_mbarrier_of_another_block(scope, expected):
    launch = in_clusters(
        "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [bar], 40; fence.mbarrier_init.release.cluster;",
        "barrier.cluster.arrive.relaxed; barrier.cluster.wait;",
        "st.shared::cluster.u32 [%far], %i; mapa.shared::cluster.u32 %r0, bar, %next;",
        f"mbarrier.arrive{scope}.shared::cluster.b64 _, [%r0];",
        "WAIT: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p1, [bar], 0; @!%p1 bra WAIT;",
        "ld.shared.u32 %r1, [%own]; barrier.cluster.arrive.relaxed; barrier.cluster.wait;",
    )
    assert kinds(launch) == expected


@pytest.mark.parametrize(
    ("scope", "grid", "expected"), [("cta", 4, RACE), ("cluster", 4, []), ("cluster", 8, RACE), ("gpu", 8, [])]
)
def test_the_scope_of_atomics_in_clusters(scope, grid, expected):
    assert kinds(in_clusters(f"red.{scope}.global.add.u32 [%out], 1;", grid=grid)) == expected


@pytest.mark.parametrize(
    ("arrival", "expected"),
    [
        ("mbarrier.arrive", []),
        ("mbarrier.arrive.relaxed.cta", UNFENCED),
        ("fence.cta; mbarrier.arrive.relaxed.cta", []),
    ],
)
def test_a_relaxed_arrival_in_a_block_releases_nothing(arrival, expected):
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [bar], 1; bar.sync 0; @!%p0 bra WAIT;
    st.shared.u32 [tile], 7; {arrival}.shared.b64 _, [bar];
    WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra WAIT; ld.shared.u32 %r1, [tile];"""
    assert kinds(launch_of(body, block=64, declarations=TILE_AND_BARRIER)) == expected


@pytest.mark.parametrize("absent", range(8))
def test_one_reader_of_many_that_does_not_arrive(absent):
    """Warps 0 to 6 read a word, which warp 7 overwrites once they have arrived."""
    count = 32 * (7 if absent == 7 else 6)
    body = f"""setp.eq.u32 %p0, %t, 224; @%p0 mbarrier.init.shared.b64 [bar], {count}; @%p0 st.shared.u32 [tile], 1;
    bar.sync 0; shr.u32 %r0, %t, 5; setp.eq.u32 %p1, %r0, 7; @%p1 bra WAIT;
    ld.shared.u32 %r1, [tile]; setp.ne.u32 %p2, %r0, {absent}; @%p2 mbarrier.arrive.shared.b64 _, [bar]; ret;
    WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra WAIT; @%p0 st.shared.u32 [tile], 2;"""
    findings = rrlab.check(launch_of(body, block=256, declarations=TILE_AND_BARRIER))
    assert [each.kind for each in findings] == ([] if absent == 7 else ["race"])


@needs_compilers
@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("memoryBarrierBuffer(); barrier();", []),
        ("groupMemoryBarrier(); barrier();", []),
        ("barrier();", UNFENCED_WARNING),
        ("memoryBarrierShared(); barrier();", UNFENCED_WARNING),
        ("memoryBarrierBuffer();", RACE),
    ],
)
def test_the_barrier_of_a_shader_is_only_for_shared_memory(between, expected):
    main = f"o[i] = i + 1; {between} o[64 + i] = o[i ^ 32] + o[i];"
    assert shader_kinds("layout(binding = 0) coherent buffer Out { uint o[]; };", main, width=64) == expected


TWO_ARRAYS = """extern "C" __attribute__((global)) void test(int* o, int turns) {{
  __attribute__((shared)) int a[64], b[64];
  int t = __builtin_amdgcn_workitem_id_x(), *from = a, *to = b;
  a[t] = o[t], b[t] = o[63 - t];
  SYNC;
  {}
}}""".replace("SYNC", '__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); __builtin_amdgcn_s_barrier()')
IN_TURN = """for (int turn = 0; turn < turns; turn++) {
    to[t] = from[t] + (t > turn ? from[t - turn - 1] : 0);
    __builtin_amdgcn_s_barrier();
    int* last = to; to = from; from = last;
  }
  o[t] = from[t];"""
OUT_OF_RANGE = [("out of range", "warning")]


@rdna.needs_clang
@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("o[t] = a[t ^ 1] + b[t ^ 2];", []),
        (IN_TURN, []),
        ("o[t] = a[t + 1] + b[t ^ 2];", OUT_OF_RANGE),
        ("o[t] = a[t ^ 1] + b[t - 1];", OUT_OF_RANGE),
    ],
    ids=["right", "in turn", "after", "before"],
)
def test_an_index_of_hip_that_runs_into_the_next_array(target, use, expected):
    code = rdna.compiled(TWO_ARRAYS.format(use), target, "-O2", "-g")
    findings = rrlab.check(rdna.port_of(code, [np.arange(64, dtype=np.int32), np.int32(4)], block=64))
    assert [(each.kind, each.severity) for each in findings] == expected
    assert all("the end of a and the start of b" in each.message for each in findings)
    assert not any("shared arrays" in each for each in findings.notes)


@rdna.needs_clang
def test_hip_without_debug_information_says_that_its_arrays_are_not_judged():
    code = rdna.compiled(TWO_ARRAYS.format("o[t] = a[t + 1] + b[t ^ 2];"), "gfx1100", "-O2")
    findings = rrlab.check(rdna.port_of(code, [np.arange(64, dtype=np.int32), np.int32(4)], block=64))
    assert any("Not judged" in each and "shared arrays" in each for each in findings.notes)


def two_regions(block):
    arena, regions = np.zeros(64, np.uint32), (rrlab.Region("own", 0, "u32", 32), rrlab.Region("next", 8, "u32", 32))
    launch = rrlab.Launch.from_arrays(None, "test", [arena, arena[32:]], 1, block)
    return dataclasses.replace(launch, declared_regions=regions)


@rdna.needs_clang
@pytest.mark.parametrize(("block", "expected"), [(32, []), (33, OUT_OF_RANGE)])
def test_a_store_of_hip_that_runs_into_the_next_region(block, expected):
    source = """extern "C" __attribute__((global)) void test(int* own, int* next) {
      own[__builtin_amdgcn_workitem_id_x()] = 1;
    }"""
    assert kinds(rrlab.open_port(two_regions(block), rdna.compiled(source, "gfx1201", "-O2"))) == expected


@needs_compilers
@pytest.mark.parametrize(("count", "expected"), [(32, []), (33, OUT_OF_RANGE)])
def test_a_store_of_a_shader_that_runs_into_the_next_region(count, expected, tmp_path):
    source = glsl("layout(binding = 0) buffer Out { uint o[]; };", f"if (i < {count}) o[i] = 1;", width=64)
    (tmp_path / "port.spv").write_bytes(compiled(source, "-g"))
    assert kinds(rrlab.open_port(two_regions(64), tmp_path / "port.spv", bindings={0: 0})) == expected


@needs_compilers
@pytest.mark.parametrize(("lengths", "is_judged"), [((32, 0, 32), True), ((32,) * 31, True), ((32,) * 32, False)])
def test_seams_beside_an_empty_region_and_beyond_the_last_that_is_watched(lengths, is_judged, tmp_path):
    starts, arena = np.cumsum([0, *lengths[:-1]]), np.zeros(sum(lengths), np.uint32)
    regions = [rrlab.Region(f"r{number}", 8 * number, "u32", length) for number, length in enumerate(lengths)]
    launch = rrlab.Launch.from_arrays(None, "test", [arena[start:] for start in starts], 1, 64)
    launch = dataclasses.replace(launch, declared_regions=tuple(regions))
    store = f"if (i < 33) o[{starts[-2] - 32 * (0 in lengths)} + i] = 1;"  # one word into the last region
    source = glsl("layout(binding = 0) buffer Out { uint o[]; };", store, width=64)
    (tmp_path / "port.spv").write_bytes(compiled(source, "-g"))
    findings = rrlab.check(rrlab.open_port(launch, tmp_path / "port.spv", bindings={0: 0}))
    assert [(each.kind, each.severity) for each in findings] == (OUT_OF_RANGE if is_judged else [])
    assert any("Not judged" in each and "r31" in each for each in findings.notes) != is_judged
