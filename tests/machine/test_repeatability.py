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


@pytest.mark.parametrize(
    ("update", "kind", "ufunc"),
    [
        ("add", "u32", np.add),
        ("add", "u64", np.add),
        ("min", "s32", np.minimum),
        ("max", "u64", np.maximum),
        ("xor", "b32", np.bitwise_xor),
        ("and", "b64", np.bitwise_and),
    ],
)
def test_a_histogram_and_a_counter_use_every_core(update, kind, ufunc, monkeypatch):
    pools, make = [], workers.ThreadPoolExecutor
    monkeypatch.setattr(workers, "ThreadPoolExecutor", lambda size, name: pools.append(size) or make(size, name))
    size = int(kind[1:]) // 8
    dtype, value = np.dtype(f"{'i' if kind[0] == 's' else 'u'}{size}"), "%r2" if size == 4 else "%rd2"
    before = np.random.default_rng(0).integers(0, 256, 7 * size, np.uint8).view(dtype)
    body = f"""
        mul.lo.u32 %r2, %i, 2654435761; mul.wide.u32 %rd2, %r2, 4000000007; rem.u32 %r1, %i, 7;
        mad.wide.u32 %rd1, %r1, {size}, %in; atom.global.{update}.{kind} {value[:-1]}3, [%rd1], {value};
        red.add.u32 [%out], 1;
    """
    run = rrlab.replay(launch_of(body, before, grid=GRID, words=1))
    threads, expected = np.arange(32 * GRID, dtype=np.uint32), before.copy()
    values = threads * 2654435761
    ufunc.at(expected, threads % 7, (values if size == 4 else values.astype(np.uint64) * 4000000007).view(dtype))
    np.testing.assert_array_equal(run.view("arg0"), expected)
    assert (output(run).item(), run.notes, set(pools)) == (32 * GRID, (), {8})


@pytest.mark.parametrize("bins", [1, 50_000])
def test_a_race_beside_a_histogram_gets_its_note(bins):
    body = f"mul.lo.u32 %r1, %i, 7; rem.u32 %r1, %r1, {bins}; mad.wide.u32 %rd1, %r1, 4, %out; red.add.u32 [%rd1], 1;"
    assert rrlab.replay(launch_of(body, grid=GRID)).notes == ()
    assert "If they race" in rrlab.replay(launch_of(f"{body} st.global.u32 [%in], %b;", grid=GRID)).notes[0]


def test_a_thread_may_start_just_after_another_has_met_the_first_reduction(monkeypatch):
    learn = workers.Reductions.learn

    def learn_before_a_start(reductions, machine):
        has_learnt = learn(reductions, machine)
        reductions.restrict(machine)
        return has_learnt

    monkeypatch.setattr(workers.Reductions, "learn", learn_before_a_start)
    assert output(rrlab.replay(launch_of("red.global.add.u32 [%out], 1;", grid=GRID, words=1))).item() == 32 * GRID


def test_a_reduction_out_of_range_is_an_error():
    with pytest.raises(rrlab.Error, match=r"block \(100, 0, 0\)"):
        rrlab.replay(launch_of("red.global.add.u32 [%mine], 1;", grid=GRID, words=3200))


def test_threads_that_are_asked_for_are_used_with_a_note():
    run = rrlab.replay(launch_of("red.global.inc.u32 [%out], 1000000;", grid=GRID), threads=3)
    assert output(run)[0] == 32 * GRID
    assert "on 3 threads in no fixed order" in order_note(run)
