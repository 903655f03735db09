"""Copies through tensor maps: the card's recordings, whole kernels, what the debugger sees, and misuse."""

import tarfile
import zlib

import numpy as np
import pytest

import rrlab
from tests.support import tensor_maps
from tests.support.clusters import SYNC
from tests.support.effects import broken_declarations
from tests.support.kernels import HEADER
from tests.support.vectors import DATA

COPIES = [case for case in tensor_maps.cases() if case["does"] != "nothing"]
GROUPS = sorted({(case["does"], len(case["shape"])) for case in COPIES})
MATRIX = np.arange(1, 40 * 48 + 1, dtype=np.float32).reshape(40, 48)[:, :45]
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"
FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
WAIT = "again: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra again;"
EXPECT = "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024;"
# A box of 8 x 32 from row 35 and column -4 of one map, to row 2 and column 20 of the other.
MOVE = f"""{EXPECT} @%p0 {LOAD} [tile], [%from, {{-4, 35}}], [bar]; {WAIT}
@%p0 {STORE} [%to, {{20, 2}}], [tile]; {FINISH}"""


def launch_of(body, source=None, *, declarations="", grid=1, block=32, **options):
    """`%from` and `%to` are the addresses of two maps, and `%p0` holds in the first thread."""
    ptx = f"""{HEADER}{declarations}.entry k(.param .align 64 .b8 source[128], .param .align 64 .b8 target[128]) {{
    .shared .align 1024 .b8 tile[8192]; .shared .align 8 .b64 bar; .reg .pred %p<4>; .reg .b32 %t, %r<4>;
    .reg .b64 %from, %to, %rd<4>; cvta.param.u64 %from, source; cvta.param.u64 %to, target; mov.u32 %t, %tid.x;
    setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; bar.sync 0;
    {body} }}"""
    target = rrlab.TensorMap(np.full((40, 48), -1, np.float32)[:, :45], (8, 32), swizzle=128)
    source = source or rrlab.TensorMap(MATRIX, (8, 32), swizzle=128)
    return rrlab.Launch.from_arrays(ptx, "k", [source, target], grid, block, **options)


def moved():
    expected = np.full((40, 45), -1, np.float32)
    expected[2:10, 20:] = 0
    expected[2:7, 24:] = MATRIX[35:, :21]
    return expected


def check_recorded(cases):
    for case in cases:
        if case["crc"] is None:
            with pytest.raises(rrlab.Error, match="A card faults too"):
                tensor_maps.replayed(case)
        else:
            assert zlib.crc32(tensor_maps.replayed(case)) == case["crc"], case


def test_a_sample_of_copies_gives_the_cards_bytes():
    check_recorded([case for case in COPIES if case["does"] in ("load", "store", "add")][::5])


@pytest.mark.sweep
@pytest.mark.parametrize(("does", "rank"), GROUPS)
def test_every_copy_gives_the_cards_bytes(does, rank):
    check_recorded(case for case in COPIES if (case["does"], len(case["shape"])) == (does, rank))


@pytest.mark.parametrize(("program", "count"), [("tma", 9), ("aligned", 8)])
def test_a_recorded_program_gives_the_cards_bytes(tmp_path, program, count):
    """Maps by value and in memory, multicast, and parameters that are aligned as maps are."""
    with tarfile.open(DATA / "maps_and_parameters.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    launches = rrlab.open_capture(tmp_path / program).launches
    assert [rrlab.compare(each.recorded, rrlab.replay(each)).identical for each in launches] == [True] * count


def test_the_declared_effects_hold():
    cases = [case for case in COPIES if case["crc"] is not None and case["does"] in ("load", "store", "add")]
    others = set()
    for case in cases[::40]:
        assert broken_declarations(tensor_maps.launch_of(case), others) == [], case
        others = {form for form in others if "at" not in [each.name for each in form.operands]}


def test_a_box_is_filled_on_loading_and_clipped_on_storing():
    """As on a card, the chunk in which a row ends is written whole."""
    result = rrlab.replay(launch_of(MOVE))
    np.testing.assert_array_equal(result.view("arg1"), moved())
    writes = result.writes.of_buffer(1)
    assert [*zip(writes.start, writes.stop, strict=True)] == [(192 * row + 80, 192 * row + 192) for row in range(2, 10)]


def test_why_follows_an_element_through_both_copies_and_the_swizzle():
    story = repr(rrlab.why(launch_of(MOVE), "arg1", (5, 31)))
    assert "arg0[38, 7]" in story


def test_the_checks_find_nothing_in_a_sound_kernel():
    assert list(rrlab.check(launch_of(MOVE))) == []


def test_the_checks_find_a_tile_that_is_read_while_it_is_loaded():
    body = f"{EXPECT} @%p0 {LOAD} [tile], [%from, {{0, 0}}], [bar]; ld.shared.u32 %r0, [tile+512]; {WAIT}"
    assert any("race" in each.kind for each in rrlab.check(launch_of(body, block=64)))


@pytest.mark.parametrize(
    "store", [f"{STORE} [%to, {{0, 0}}], [%r0]", "cp.async.bulk.global.shared::cta.bulk_group [%rd0], [%r0], 128"]
)
@pytest.mark.parametrize(("step", "kinds"), [(0, set()), (1024, {"race"})], ids=["the same bytes", "other bytes"])
def test_lanes_that_store_to_one_place_race_only_with_other_bytes(store, step, kinds):
    body = f"""mad.lo.u32 %r0, %t, 1024, tile; mul.lo.u32 %r1, %t, 8; ld.u64 %rd0, [%to]; bar.sync 0;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar], 2048; {LOAD} [%r0], [%from, {{0, %r1}}], [bar]; {WAIT}
    mad.lo.u32 %r0, %t, {step}, tile; {store}; {FINISH}"""
    assert {each.kind for each in rrlab.check(launch_of(body, block=2))} == kinds


def test_blame_names_a_copy_of_the_wrong_box():
    launch = launch_of(MOVE)
    found = rrlab.blame(launch, rrlab.open_port(launch, launch.defaults.ptx.replace("-4, 35", "-4, 34")))
    assert "-4, 34" in repr(found.suspects[0])


def test_a_map_may_be_copied_changed_and_published_or_be_a_constant():
    """The copy in global memory has 37 rows."""
    body = f"""mad.wide.u32 %rd0, %t, 4, %from; ld.u32 %r0, [%rd0]; mad.lo.u32 %r1, %t, 4, tile;
    st.shared.u32 [%r1+4096], %r0; bar.warp.sync -1;
    @%p0 tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [tile+4096], 1, 37; bar.warp.sync -1;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [kept], [tile+4096], 128;
    bar.warp.sync -1; fence.proxy.tensormap::generic.acquire.gpu [kept], 128; prefetch.tensormap [kept];
    cp.async.bulk.prefetch.tensor.2d.L2.global [kept, {{0, 0}}]; {MOVE.replace("%from", "kept")}"""
    expected = moved()
    expected[4:7, 24:] = 0
    launch = launch_of(body, declarations=".global .align 128 .b8 kept[128];")
    np.testing.assert_array_equal(rrlab.replay(launch).view("arg1"), expected)
    assert broken_declarations(launch) == []

    constant = f".const .align 64 .b8 kept[128] = {{{', '.join(map(str, launch.args[48:176]))}}};"
    launch = launch_of(MOVE.replace("%from", "kept"), declarations=constant)
    np.testing.assert_array_equal(rrlab.replay(launch).view("arg1"), moved())


def test_each_lane_may_move_a_box_of_its_own_and_all_reductions_count():
    body = f"""setp.lt.u32 %p2, %t, 5; mul.lo.u32 %r0, %t, 8; mad.lo.u32 %r1, %t, 1024, tile;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [bar], 5120; @%p2 {LOAD} [%r1], [%from, {{0, %r0}}], [bar]; {WAIT}
    @%p2 {STORE.replace("cp.", "cp.reduce.")}.add [%to, {{0, %r0}}], [%r1]; {FINISH}"""
    result = rrlab.replay(launch_of(body, grid=500), threads=4)
    np.testing.assert_array_equal(result.view("arg1")[:, :32], 500 * MATRIX[:, :32] - 1)


@pytest.mark.parametrize(
    ("copy", "receivers"),
    [
        (f"{LOAD}.multicast::cluster [tile], [%from, {{0, 3}}], [bar], 13", [0, 2, 3]),
        (f"{LOAD} [%r2], [%from, {{0, 3}}], [%r3]", [2]),
    ],
    ids=["multicast", "to another block"],
)
def test_one_block_may_load_for_others(copy, receivers):
    mask = sum(1 << rank for rank in receivers)
    body = f"""mov.u32 %r0, %cluster_ctarank; setp.eq.and.u32 %p2, %r0, 1, %p0; {SYNC}
    mapa.shared::cluster.u32 %r2, tile, 2; mapa.shared::cluster.u32 %r3, bar, 2; @%p2 {copy};
    shr.u32 %r1, {mask}, %r0; and.b32 %r1, %r1, 1; setp.eq.u32 %p3, %r1, 0; @%p3 bra done; {EXPECT} {WAIT}
    mul.lo.u32 %r0, %r0, 8; @%p0 {STORE} [%to, {{0, %r0}}], [tile]; {FINISH} done: {SYNC}"""
    launch, expected = launch_of(body, grid=4, cluster=4), np.full((5, 8, 45), -1, np.float32)
    expected[receivers, :, :32] = MATRIX[3:11, :32]
    np.testing.assert_array_equal(rrlab.replay(launch).view("arg1"), expected.reshape(40, 45))
    assert "arg0[5, 9]" in repr(rrlab.why(launch, "arg1", (18, 9)))


def test_a_tensor_that_is_larger_than_its_memory_faults_or_is_tolerated():
    launch = launch_of(MOVE.replace("35", "38"))
    launch = launch.replace(args={48 + 36: np.uint32(99)})
    with pytest.raises(rrlab.Error, match=r"reads 112 bytes at alloc 0 \+ 0x1e00"):
        rrlab.replay(launch)
    assert rrlab.replay(launch, out_of_range="zero").view("arg1")[2:6, 24].values.tolist() == [1825, 1873, 0, 0]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            f"cvta.shared.u64 %rd0, tile; {LOAD} [tile], [%rd0, {{0, 0}}], [bar]",
            "from shared memory.*__grid_constant__",
        ),
        (f"{LOAD} [tile], [%from+64, {{0, 0}}], [bar]", "finds no valid tensor map at param memory"),
        (f"{LOAD} [tile], [%from+16, {{0, 0}}], [bar]", "not a multiple of 64"),
        (f"{LOAD.replace('2d', '3d')} [tile], [%from, {{0, 0, 0}}], [bar]", "whose rank is 2"),
        (f"{LOAD} [tile], [%from, {{0, 0, 0}}], [bar]", "takes 2 coordinates, not 3"),
        (f"{LOAD} [tile], [%from, {{3, 0}}], [bar]", "starts at byte 12 of a row"),
        (f"{LOAD} [tile+64], [%from, {{0, 0}}], [bar]", "not a multiple of 128"),
        (f"{LOAD} [tile+7680], [%from, {{0, 0}}], [bar]", "writes 1,?024 bytes at shared memory"),
        (f"{STORE} [%to, {{0, -1}}], [tile]", "negative coordinate"),
        (f"{STORE.replace('cp.', 'cp.reduce.')}.inc [%to, {{0, 0}}], [tile]", "cannot reduce the type"),
        ("tensormap.replace.tile.elemtype.shared::cta.b1024.b32 [tile], 13", "elemtype is below 13"),
    ],
)
def test_misuse_is_explained(statement, message):
    with pytest.raises(rrlab.Error, match=f"(?s){message}"):
        rrlab.replay(launch_of(f"st.shared.u32 [tile], 0; {statement};", block=1))
