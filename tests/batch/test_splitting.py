"""Splitting one launch by block range. Threads stand in for workers: each task has its own memory all the same."""

import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rrlab
from rrlab.model.writes import Patch
from tests.support.image_kernels import image_launch, operands_of
from tests.support.kernels import HEADER, launch_of, output
from tests.support.scaling import Watched, assert_same

VPRINTF = ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 a); "
ONLY_FIRST_THREAD = "setp.ne.u32 %p1, %t, 0; @%p1 ret;"


def pattern(text):
    return f"{VPRINTF} .global .b8 pattern[] = {{{', '.join(map(str, text.encode()))}, 0}}; "


def both(launch, pool, capsys, **keywords):
    """The split replay, once it has proved the same as one in block order; and why it was not split, if it was not."""
    split = rrlab.replay(launch, executor=pool, threads=1, **keywords)
    assert_same(rrlab.replay(launch, threads=1, **keywords), split)
    return split, capsys.readouterr().err.partition("runs in this process: ")[2].partition("\n")[0]


@pytest.mark.parametrize("name", ["window_f16", "window_fp8", "temporal_filter", "k_enc2", "m_enc1"])
def test_a_split_replay_has_the_cards_bytes(name, pool, capsys):
    launch = rrlab.example_capture(name).launches[0]
    split, obstacle = both(launch, pool, capsys)
    assert obstacle == ""
    assert rrlab.compare(launch.recorded, split).identical


def test_a_pickled_launch_has_the_very_same_formats():
    launch = rrlab.example_capture("temporal_filter").launches[0]
    copied = pickle.loads(pickle.dumps(launch)).images
    assert [copied[key].format.element is each.format.element for key, each in launch.images.items()] == [True] * len(
        copied
    )


def test_chosen_blocks_and_options_reach_the_workers(pool, capsys, monkeypatch):
    launch = rrlab.example_capture("temporal_filter").launches[0]
    monkeypatch.chdir(launch.defaults.ptx.parent)
    texture = next(offset for offset, image in launch.images.items() if image.kind == "texture")
    options = {"ptx": "ptx", "numerics": "ideal", "fuse": True, "samplers": {texture: "point,wrap,normalized"}}
    split, obstacle = both(launch, pool, capsys, blocks=[(0, 0), (1, 1), (1, 2)], **options)
    assert (obstacle, split.blocks.tolist()) == ("", [0, 3, 5])


def test_printed_text_strays_and_overlapping_stores_join_in_block_order(pool, capsys):
    body = """.local .align 8 .b8 list[8]; st.local.u32 [list], %b; cvta.local.u64 %rd1, list;
        setp.eq.u32 %p1, %t, 0; @%p1 call (%r1), vprintf, (pattern, %rd1);
        mad.wide.u32 %rd2, %b, 4, %in; ld.global.u32 %r2, [%rd2]; mov.u32 %r3, %clock;
        st.global.u32 [%mine], %r3; st.global.u32 [%out], %b;"""
    launch = launch_of(body, range(5), grid=40, declarations=pattern("%d,"))
    split, obstacle = both(launch, pool, capsys, out_of_range="zero")
    assert obstacle == ""
    assert split.printed == "".join(f"{block}," for block in range(40))
    assert output(split)[0] == 39
    assert any("Out of range in 35 executions" in note and "block (5, 0, 0)" in note for note in split.notes)


def test_the_limit_on_printed_text_is_for_all_workers_together(pool, capsys):
    launch = launch_of("call (%r1), vprintf, (pattern, %in);", grid=8, declarations=pattern("%9999d"))
    split, obstacle = both(launch, pool, capsys)
    assert (obstacle, len(split.printed)) == ("", 105 * 9999)


def test_blocks_may_read_what_they_write_themselves(pool, capsys):
    body = "ld.global.cg.u32 %r1, [%mine]; add.u32 %r1, %r1, %i; st.u32 [%mine], %r1; ld.volatile.u32 %r1, [%mine];"
    split, obstacle = both(launch_of(body, grid=20), pool, capsys)
    assert (obstacle, output(split).tolist()) == ("", list(range(640)))


# In each, block b leaves b + 1 somewhere only if it sees what the block before it did.
_PREVIOUS = ONLY_FIRST_THREAD + "mad.wide.u32 %rd1, %b, 16, %out;"
_NEXT = "add.u32 %r1, %r1, 1; st.global.u32 [%rd1+16], %r1;"
_SHARED = ".shared .align 16 .b8 tile[16];"
COMMUNICATING = {
    "load": (f"{_PREVIOUS} ld.global.u32 %r1, [%rd1]; {_NEXT}", "reads what another writes, at alloc 1 + 0x"),
    "generic load of a byte": (f"{_PREVIOUS} ld.u8 %r1, [%rd1]; {_NEXT}", "reads what another writes"),
    "asynchronous copy": (
        f"{_SHARED} {_PREVIOUS} cp.async.ca.shared.global [tile], [%rd1], 16; ld.shared.u32 %r1, [tile]; {_NEXT}",
        "reads what another writes",
    ),
    "module variable": (
        f"{_PREVIOUS} ld.global.u32 %r1, [count]; {_NEXT} st.global.u32 [count], %r1;",
        "writes a variable of the module",
    ),
    "atomic": (f"{_PREVIOUS} atom.global.add.u32 %r1, [%in], 1; {_NEXT}", "atom.global.add.u32 is atomic"),
    "reduction": (f"{ONLY_FIRST_THREAD} red.global.add.u32 [%out+256], 1;", "red.global.add.u32 is atomic"),
    "wait": (
        f"{_PREVIOUS} again: ld.volatile.global.u32 %r1, [%rd1]; setp.ne.u32 %p2, %r1, %b; @%p2 bra again; {_NEXT}",
        "ld.volatile.global.u32 waits for another block",
    ),
    "trap": (
        f"{_PREVIOUS} ld.global.u32 %r1, [%rd1]; setp.ne.u32 %p2, %r1, %b; @%p2 trap; {_NEXT}",
        "a block failed",
    ),
}


@pytest.mark.parametrize(("body", "reason"), COMMUNICATING.values(), ids=COMMUNICATING)
def test_blocks_that_communicate_are_not_split(body, reason, pool, capsys):
    split, obstacle = both(launch_of(body, grid=16, declarations=".global .u32 count = 0;"), pool, capsys)
    assert reason in obstacle
    assert output(split)[64] == 16


def test_a_read_is_seen_after_many_others_and_under_another_blocks_store(pool, capsys):
    """Every block stores the word, the first included, which then reads it."""
    body = """st.global.u32 [%out], %b; setp.ne.u32 %p1, %b, 0; @%p1 ret; mad.wide.u32 %rd1, %t, 8, %in; mov.u32 %r1, 0;
        again: ld.global.u32 %r2, [%rd1]; add.u32 %r1, %r1, 1; setp.lt.u32 %p2, %r1, 20000; @%p2 bra again;
        ld.global.u32 %r2, [%out];"""
    assert both(launch_of(body, range(64), grid=4), pool, capsys)[1].endswith("at alloc 1 + 0x0.")


def test_printf_reads_memory_too(pool, capsys):
    body = f"""{ONLY_FIRST_THREAD} .local .align 8 .b8 list[8]; st.local.u64 [list], %out; cvta.local.u64 %rd1, list;
        call (%r1), vprintf, (pattern, %rd1); add.u32 %r2, %b, 97; st.global.u8 [%out], %r2;"""
    split, _ = both(launch_of(body, grid=4, declarations=pattern("%s")), pool, capsys)
    assert split.printed == "abc"


@pytest.mark.parametrize(
    "statement",
    [
        "suld.b.1d.b32.trap {a}, [h, {x}]; add.u32 a, a, 1; sust.b.1d.b32.trap [h, {x}], {a}",
        "sured.b.add.1d.u32.trap [h, {x}], b",
    ],
)
def test_blocks_that_communicate_through_a_surface_are_not_split(statement, pool, capsys):
    operands = operands_of(x=np.arange(128) % 32 * 4, b=1)
    split, obstacle = both(image_launch(statement, rrlab.Surface(np.zeros(32, np.uint32)), operands), pool, capsys)
    assert obstacle
    assert split.surfaces[0].ravel().tolist() == [4] * 32


def test_a_texture_may_read_a_surface(pool, capsys):
    text = f"""{HEADER}.entry k(.param .u64 t, .param .u64 s) {{ .reg .b64 t1, s1; .reg .b32 x, a, b, c, d;
        ld.param.u64 t1, [t]; ld.param.u64 s1, [s]; mov.u32 x, 0; tex.1d.v4.u32.s32 {{a, b, c, d}}, [t1, {{x}}];
        add.u32 a, a, 1; sust.b.1d.b32.trap [s1, {{x}}], {{a}}; }}"""
    texels = np.zeros(1, np.uint32)
    launch = rrlab.Launch.from_arrays(text, "k", [rrlab.Texture(texels), rrlab.Surface(texels)], 5, 1)
    split, obstacle = both(launch, pool, capsys)
    assert (obstacle, split.surfaces[8].item()) == ("a block reads what another writes, in a surface.", 5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 23), st.integers(0, 23)), min_size=2, max_size=12))
def test_any_pattern_of_loads_and_stores_gives_what_block_order_gives(moves):
    body = f"""{ONLY_FIRST_THREAD} mad.wide.u32 %rd1, %b, 8, %in; ld.global.v2.u32 {{%r1, %r2}}, [%rd1];
        mad.wide.u32 %rd2, %r1, 4, %out; mad.wide.u32 %rd3, %r2, 4, %out;
        ld.global.u32 %r3, [%rd2]; mad.lo.u32 %r3, %r3, 3, %b; add.u32 %r3, %r3, 1; st.global.u32 [%rd3], %r3;"""
    words = [0] * 24
    for block, (source, target) in enumerate(moves):
        words[target] = 3 * words[source] + block + 1
    with ThreadPoolExecutor(2) as pool:
        split = rrlab.replay(launch_of(body, moves, grid=len(moves), words=24), threads=1, executor=pool)
    assert output(split).tolist() == words


def test_a_fault_is_that_of_the_lowest_block(pool):
    with pytest.raises(rrlab.Error, match=r"aborts the kernel\n  in block \(9, 0, 0\)"):
        rrlab.replay(launch_of("setp.ge.u32 %p1, %b, 9; @%p1 trap;", grid=30), executor=pool)


def test_workers_send_back_only_what_was_written():
    launch = launch_of("st.global.u32 [%mine], %i;", grid=16, words=1 << 22)
    with Watched() as pool:
        assert output(rrlab.replay(launch, executor=pool))[:513].tolist() == [*range(512), 0]
    assert len(pool.futures) == 8
    assert max(len(pickle.dumps(each.result())) for each in pool.futures) < 4000


@given(st.lists(st.tuples(st.integers(0, 2000), st.sampled_from([1, 2, 7, 255, 256, 700])), max_size=20))
@settings(deadline=None)
def test_a_patch_copies_its_ranges_and_nothing_else(ranges):
    source, expected, found = np.arange(3000).astype(np.uint8) | 1, np.zeros(3000, np.uint8), np.zeros(3000, np.uint8)
    for start, length in ranges:
        expected[start : start + length] = source[start : start + length]
    start, length = np.array(ranges, np.int64).reshape(-1, 2).T
    Patch.cut(source, start, start + length).apply(found)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(("name", "blocks"), [("k_enc2", None), ("m_enc1", [(0, 0), (3, 1), (2, 2)])])
def test_a_split_reference_is_the_same(name, blocks):
    launch = rrlab.example_capture(name).launches[0]
    with Watched() as pool:
        assert_same(rrlab.reference(launch, blocks=blocks), rrlab.reference(launch, blocks=blocks, executor=pool))
    assert len(pool.futures) > 2


def test_a_registered_reference_runs_here(pool, capsys, monkeypatch):
    monkeypatch.setattr("rrlab.dlss.custom._models", {})
    rrlab.register_reference(
        "k", lambda _: {"arg1": np.full(64, threading.current_thread() is threading.main_thread())}
    )
    assert output(rrlab.reference(launch_of("", grid=2), executor=pool)).all()
    assert "ran in this process" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "message"), [(os.remove, "cannot find"), (lambda path: os.utime(path, (1, 1)), "sees another")]
)
@pytest.mark.parametrize("pattern", ["replay/*/alloc-0.bin", "ptx/*"])
def test_a_worker_that_sees_other_files_is_refused(damage, message, pattern, tmp_path):
    root = shutil.copytree(rrlab.example_capture().path, tmp_path / "capture")
    file = min(root.glob(pattern))
    with (
        ThreadPoolExecutor(1, initializer=damage, initargs=[file]) as pool,
        pytest.raises(rrlab.Error, match=f"The worker on .* {message} .*{file.name}"),
    ):
        rrlab.replay(rrlab.open_capture(root).launches[0], executor=pool)


def test_an_interrupt_cancels_the_tasks_that_have_not_started():
    release = threading.Event()
    with Watched() as pool:
        blockers = [pool.submit(release.wait, 60) for _ in range(2)]
        with (
            mock.patch("rrlab.executors.time", **{"sleep.side_effect": KeyboardInterrupt}),
            pytest.raises(KeyboardInterrupt),
        ):
            rrlab.replay(launch_of("", grid=8), executor=pool)
        release.set()
    assert [each.cancelled() for each in pool.futures[len(blockers) :]] == [True] * 8


def test_unusable_executors_are_named(pool):
    launch = rrlab.example_capture("k_enc2").launches[0]
    pool.shutdown()
    for call in (rrlab.replay, rrlab.reference, lambda *given, **more: rrlab.validate(*given, launch.recorded, **more)):
        with pytest.raises(rrlab.Error, match=r"executor= takes .* not a int"):
            call(launch, executor=4)
        with pytest.raises(rrlab.Error, match="takes no more tasks"):
            call(launch, executor=pool)
