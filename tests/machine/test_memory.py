import numpy as np
import pytest

import rrlab
from tests.support.kernels import launch_of, output, run

LANE = np.arange(32)


def test_undefined_registers_read_as_zero_in_every_block():
    body = """
        mov.u32 %r1, 7; add.u32 %r2, %r1, 1; setp.eq.u32 %p1, %b, 0;
        @%p1 mov.u32 %r3, %r2;
        add.u32 %r5, %r3, %r4; mov.u32 %r4, 100; st.global.u32 [%mine], %r5;
    """
    assert run(body, grid=3, threads=1).tolist() == [8] * 32 + [0] * 64


@pytest.mark.parametrize("space", ["shared", "local"])
def test_unwritten_memory_reads_as_zero_in_every_block(space):
    body = f"""
        .{space} .align 4 .b8 cell[4];
        ld.{space}.u32 %r1, [cell]; st.{space}.u32 [cell], 5; add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1;
    """
    assert (run(body, grid=3, threads=1) == 1).all()


def test_one_generic_load_can_reach_every_space():
    declarations = ".const .u32 fixed[2] = {0, 30}; .global .u32 table[] = {1, 40};"
    body = """
        .shared .u32 near; .local .u32 own;
        st.shared.u32 [near], 10; st.local.u32 [own], %t;
        and.b32 %r1, %t, 7; mov.u64 %rd1, %in;
        setp.eq.u32 %p1, %r1, 1; @%p1 cvta.shared.u64 %rd1, near;
        setp.eq.u32 %p1, %r1, 2; @%p1 cvta.local.u64 %rd1, own;
        setp.eq.u32 %p1, %r1, 3; @%p1 cvta.const.u64 %rd1, fixed+4;
        setp.eq.u32 %p1, %r1, 4; @%p1 mov.u64 %rd1, table[1];
        ld.u32 %r2, [%rd1]; st.u32 [%mine], %r2;
    """
    expected = [[99, 10, lane, 30, 40, 99, 99, 99][lane % 8] for lane in LANE]
    assert run(body, [99], declarations=declarations).tolist() == expected


def test_parameters_can_be_read_through_their_address():
    body = "mov.b64 %rd1, in; add.s64 %rd1, %rd1, 16; ld.param.u64 %rd2, [%rd1+-8]; st.global.u32 [%rd2], 3;"
    assert run(body)[0] == 3


def test_dynamic_shared_memory_follows_the_static():
    body = """
        .shared .u32 fixed; st.shared.u32 [fixed], 1; st.shared.u32 [more], 2; st.shared.u32 [more+60], 4;
        ld.shared.u32 %r1, [fixed]; ld.shared.u32 %r2, [more+60]; add.u32 %r1, %r1, %r2; st.global.u32 [%mine], %r1;
    """
    assert run(body, declarations=".extern .shared .align 16 .b8 more[];", shared=64)[0] == 5


def test_narrow_loads_extend_as_their_type_says():
    body = "ld.global.s8 %r1, [%in]; ld.global.u8 %r2, [%in]; st.global.v2.u32 [%out], {%r1, %r2};"
    assert run(body, [0xF0])[:2].tolist() == [0xFFFFFFF0, 0xF0]


def test_an_asynchronous_copy_reads_only_its_source_size():
    body = """
        .shared .align 16 .b8 tile[16]; st.shared.v4.u32 [tile], {9, 9, 9, 9};
        cp.async.cg.shared.global [tile], [%in], 16, 6; cp.async.wait_all;
        ld.shared.v4.u32 {%r1, %r2, %r3, %r4}, [tile]; st.global.v4.u32 [%out], {%r1, %r2, %r3, %r4};
    """
    assert run(body, [0x11223344, 0x55667788])[:4].tolist() == [0x11223344, 0x7788, 0, 0]


def test_a_result_knows_which_block_wrote_each_byte():
    body = "and.b32 %r1, %i, 5; setp.ne.u32 %p1, %r1, 0; @%p1 st.global.u16 [%mine+2], 0;"
    writes = rrlab.replay(launch_of(body, grid=700, block=96)).writes
    byte = np.arange(700 * 96 * 4)
    expected = np.where((byte % 4 >= 2) & (byte // 4 & 5 != 0), byte // (96 * 4), -1)
    np.testing.assert_array_equal(writes.of_buffer(1).owners(byte), expected)
    assert len(writes.of_buffer(0)) == 0


def test_chosen_blocks_run_alone_and_the_launch_stays_as_it_was():
    launch = launch_of("st.global.u32 [%mine], 1;", grid=4)
    result = rrlab.replay(launch, blocks=[(2, 0), (0, 0, 0)])
    assert output(result).reshape(4, 32).max(axis=1).tolist() == [1, 0, 1, 0]
    assert result.blocks.tolist() == [0, 2]
    assert not launch.allocations[1].read().any()


def test_out_of_range_accesses_can_be_tolerated_and_are_listed():
    body = (
        "mad.wide.u32 %rd1, %t, 4, %in;\nld.global.u32 %r1, [%rd1];\nadd.u32 %r1, %r1, 1; st.global.u32 [%mine+8], %r1;"
    )
    result = rrlab.replay(launch_of(body, [5, 6, 7]), out_of_range="zero")
    assert output(result).tolist() == [0, 0, 6, 7, 8] + [1] * 27
    read, write = result.notes
    assert ":6: ld.global.u32 reads 4 bytes at alloc 0 + 0xc" in read
    assert "thread (3, 0, 0)" in read
    assert ":7: st.global.u32 writes 4 bytes at alloc 1 + 0x80" in write


def test_atomics_whose_order_matters_run_in_block_order():
    body = "atom.global.add.u32 %r1, [%in], 1; st.global.u32 [%mine], %r1;"
    result = rrlab.replay(launch_of(body, grid=500, block=64))
    np.testing.assert_array_equal(output(result), np.arange(500 * 64))
    assert "order" in result.notes[0]


def test_reductions_from_several_threads_lose_nothing():
    assert run("red.global.add.u32 [%out], 1;", grid=20_000, words=1, threads=4)[0] == 20_000 * 32
