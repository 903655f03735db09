import numpy as np

import rrlab
from tests.support.kernels import launch_of, output, run

LANE = np.arange(32)


def test_a_warp_reconverges_after_a_branch_and_after_an_uneven_loop():
    body = """
        setp.lt.u32 %p1, %t, 5; @%p1 bra ELSE; activemask.b32 %r1; bra JOIN;
        ELSE: activemask.b32 %r1;
        JOIN: add.u32 %r2, %r2, 1; setp.le.u32 %p1, %r2, %t; @%p1 bra JOIN;
        activemask.b32 %r3; xor.b32 %r1, %r1, %r3; st.global.u32 [%mine], %r1;
    """
    assert run(body).tolist() == [0xFFFFFFE0] * 5 + [0x1F] * 27


def test_shuffles_in_two_branches_meet():
    body = """
        add.u32 %r2, %t, 100; setp.lt.u32 %p1, %t, 16; @%p1 bra LOW;
        shfl.sync.bfly.b32 %r1, %r2, 16, 31, -1; bra DONE;
        LOW: shfl.sync.bfly.b32 %r1, %t, 16, 31, -1;
        DONE: st.global.u32 [%mine], %r1;
    """
    np.testing.assert_array_equal(run(body), np.where(LANE < 16, LANE + 116, LANE - 16))


def test_halves_of_a_warp_reduce_by_themselves():
    body = """
        setp.lt.u32 %p1, %t, 16; selp.b32 %r2, 0xFFFF, 0xFFFF0000, %p1;
        redux.sync.add.u32 %r1, %t, %r2; st.global.u32 [%mine], %r1;
    """
    assert run(body).tolist() == [sum(range(16))] * 16 + [sum(range(16, 32))] * 16


def test_a_block_that_waits_for_a_later_one_lets_it_run():
    body = """
        sub.u32 %r3, %nctaid.x, 1; setp.eq.u32 %p1, %b, %r3; mad.wide.u32 %rd1, %b, 4, %out; @%p1 bra LAST;
        WAIT: ld.acquire.gpu.global.u32 %r1, [%rd1+4]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
        LAST: add.u32 %r1, %r1, 1; st.release.gpu.global.u32 [%rd1], %r1;
    """
    for threads in (1, 3):
        assert run(body, grid=60, words=60, threads=threads).tolist() == list(range(60, 0, -1))


def test_a_long_bounded_poll_is_not_taken_for_a_deadlock():
    body = """
        AGAIN: ld.volatile.global.u32 %r1, [%in]; add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 200000; @%p1 bra AGAIN;
        st.global.u32 [%mine], %r2;
    """
    assert (run(body) == 200_000).all()


def test_recursion_keeps_the_registers_of_each_call():
    declarations = """
        .func (.reg .u32 sum) triangle(.reg .u32 n) {
            .reg .pred done; .reg .u32 less, rest;
            setp.eq.u32 done, n, 0; @done bra END;
            sub.u32 less, n, 1; call (rest), triangle, (less);
            END: add.u32 sum, rest, n; @done mov.u32 sum, 1000; ret;
        }
    """
    got = run("call (%r1), triangle, (%t); st.global.u32 [%mine], %r1;", declarations=declarations)
    np.testing.assert_array_equal(got, 1000 + LANE * (LANE + 1) // 2)


def test_lanes_call_different_functions_through_a_table():
    declarations = """
        .func (.param .u32 y) twice(.param .u32 x) { .reg .u32 v; ld.param.u32 v, [x]; add.u32 v, v, v; st.param.u32 [y], v; }
        .func (.param .u32 y) square(.param .u32 x) { .reg .u32 v; ld.param.u32 v, [x]; mul.lo.u32 v, v, v; st.param.u32 [y], v; }
        .global .u64 table[2] = {twice, square};
    """  # noqa: E501
    body = """
        and.b32 %r1, %t, 1; mov.u64 %rd1, table; mad.wide.u32 %rd1, %r1, 8, %rd1; ld.global.u64 %rd2, [%rd1];
        { .param .u32 x; .param .u32 y; shape: .callprototype (.param .u32 _) _ (.param .u32 _);
          st.param.u32 [x], %t; call (y), %rd2, (x), shape; ld.param.u32 %r2, [y]; }
        st.global.u32 [%mine], %r2;
    """
    np.testing.assert_array_equal(run(body, declarations=declarations), np.where(LANE % 2, LANE**2, 2 * LANE))


def test_scopes_keep_registers_of_one_name_apart():
    body = "{ .reg .u32 x; mov.u32 x, 1; { .reg .u32 x; mov.u32 x, 2; } st.global.u32 [%mine], x; }"
    assert (run(body) == 1).all()


def test_a_lock_taken_in_a_function_is_handed_on():
    declarations = ".func (.reg .u32 old) take(.reg .u64 at) { atom.cas.b32 old, [at], 0, 1; }"
    body = """
        TRY: call (%r1), take, (%in); setp.ne.u32 %p1, %r1, 0; @%p1 bra TRY;
        ld.volatile.global.u32 %r2, [%out]; add.u32 %r2, %r2, 1; st.volatile.global.u32 [%out], %r2;
        atom.exch.b32 %r1, [%in], 0;
    """
    launch = launch_of(body, grid=2, block=256, declarations=declarations)
    assert output(rrlab.replay(launch, max_steps=1_000_000))[0] == 512


def test_blocks_meet_at_the_barrier_of_the_grid():
    body = """
        mov.u32 %r1, %envreg1; mov.u32 %r2, %envreg2; mov.b64 %rd1, {%r2, %r1};
        st.global.u32 [%mine], %i; red.release.gpu.add.u32 [%rd1+4], 1;
        WAIT: ld.acquire.gpu.u32 %r1, [%rd1+4]; setp.lt.u32 %p1, %r1, 1600; @%p1 bra WAIT;
        sub.u32 %r1, 1599, %i; mad.wide.u32 %rd2, %r1, 4, %out; ld.global.u32 %r1, [%rd2]; st.global.u32 [%mine+6400], %r1;
    """  # noqa: E501
    np.testing.assert_array_equal(run(body, grid=50, words=3200)[1600:], np.arange(1600)[::-1])


def test_a_block_that_stores_while_it_waits_still_lets_a_later_one_run():
    body = """
        setp.eq.u32 %p1, %b, 1; @%p1 st.volatile.global.u32 [%in], 7;
        WAIT: st.global.u32 [%mine], %r1; ld.volatile.global.u32 %r1, [%in]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
        st.global.u32 [%mine], %r1;
    """
    assert (output(rrlab.replay(launch_of(body, grid=2), threads=1, max_steps=1_000_000)) == 7).all()
