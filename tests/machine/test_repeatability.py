"""By default a replay gives the bytes of blocks that run one by one, however many cores there are."""

import numpy as np
import pytest

import rrlab
from rrlab.machine.runtime import workers
from tests.support.image_kernels import image_launch, operands_of
from tests.support.kernels import launch_of, output

GRID = 3000
BLOCKS = np.arange(GRID)


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(workers, "core_count", lambda: 8)


def order_note(run):
    return next((note for note in run.notes if "order of threads" in note), "")


def one_thread_each(body):
    return rrlab.replay(launch_of(body, grid=GRID, block=1))


def test_sums_mixed_with_maxima():
    run = one_thread_each("red.global.add.u32 [%out], 1; mul.lo.u32 %r1, %b, 2; red.global.max.u32 [%out], %r1;")
    assert output(run)[0] == 2 * (GRID - 1)
    assert "rising order" in order_note(run)


def test_sums_that_a_plain_load_watches():
    run = one_thread_each("red.global.add.u32 [%in], 1; ld.global.u32 %r1, [%in]; st.global.u32 [%mine], %r1;")
    np.testing.assert_array_equal(output(run), BLOCKS + 1)


def test_a_counter_of_volatile_accesses():
    body = "ld.volatile.u32 %r1, [%in]; st.global.u32 [%mine], %r1; add.u32 %r1, %r1, 1; st.volatile.u32 [%in], %r1;"
    np.testing.assert_array_equal(output(one_thread_each(body)), BLOCKS)


def test_what_ran_before_the_first_signal_is_not_run_twice():
    body = """
        ld.global.u32 %r1, [%mine]; setp.ge.u32 %p1, %b, 2000; @%p1 atom.global.add.u32 %r1, [%in], 1;
        add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1;
    """
    np.testing.assert_array_equal(output(one_thread_each(body)), np.maximum(BLOCKS - 1999, 1))


def test_reductions_on_a_surface():
    statement = "sured.b.add.2d.u32.trap [h, {x,y}], 1; sured.b.max.2d.u32.trap [h, {x,y}], a"
    surface = rrlab.Surface(np.zeros((1, 1, 1), np.uint32))
    run = rrlab.replay(image_launch(statement, surface, operands_of(a=BLOCKS.repeat(32) * 64)))
    assert run.surfaces[0].item() == 64 * (GRID - 1)
    assert "rising order" in order_note(run)


@pytest.mark.parametrize(
    "body",
    [
        "setp.eq.u64 %p1, %in, 0; @%p1 red.global.add.u32 [%in], 1;",
        ".shared .u32 x; atom.shared.add.u32 %r1, [x], 1;",
        "ld.relaxed.gpu.global.u32 %r1, [%in]; st.global.u32 [%mine], %r1;",
    ],
)
def test_blocks_that_signal_nothing_use_every_core(body, monkeypatch):
    pools, make = [], workers.ThreadPoolExecutor
    monkeypatch.setattr(workers, "ThreadPoolExecutor", lambda size, name: pools.append(size) or make(size, name))
    assert (order_note(one_thread_each(body)), pools) == ("", [8])


def test_threads_that_are_asked_for_are_used_with_a_note():
    run = rrlab.replay(launch_of("red.global.add.u32 [%out], 1;", grid=GRID), threads=3)
    assert output(run)[0] == 32 * GRID
    assert "on 3 threads in no fixed order" in order_note(run)
