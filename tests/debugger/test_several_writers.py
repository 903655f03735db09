"""`why` explains the value that is there, and names who else wrote the element."""

import numpy as np
import pytest

import rrlab
from rrlab.debugger import symptom
from tests.support.kernels import FIRST_LINE, launch_of

ONE_THREAD = "setp.ne.u32 %p1, %t, 0; @%p1 exit; add.u32 %r1, %b, 1;\n"


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(
    ("store", "value"),
    [
        ("red.global.add.u32 [%out], %r1;", 36),
        ("sub.u32 %r1, 20, %r1; atom.global.max.u32 %r2, [%out], %r1;", 19),
        ("atom.global.exch.b32 %r2, [%out], %r1;", 8),
        ("st.global.u32 [%out], %r1;", 8),
        ("ld.global.u32 %r2, [%out]; add.u32 %r2, %r2, %r1; st.global.u32 [%out], %r2;", 36),
    ],
)
def test_the_last_of_several_blocks_is_explained(store, value, is_given, monkeypatch):
    monkeypatch.setattr(symptom, "_QUICK_STEPS", 0)  # as on a large grid
    launch = launch_of(ONE_THREAD + store, grid=(8,))
    found = rrlab.why(launch, "arg1", 0, run=rrlab.replay(launch, threads=1) if is_given else None)
    assert (found.block, found.chain[0].value) == ((7, 0, 0), value)
    assert found.notes[0].startswith("Other blocks write this element too: (0, 0, 0), (1, 0, 0)")
    assert found.notes[0] in repr(found)


def test_blocks_that_store_the_same_value_are_named():
    launch = launch_of(ONE_THREAD + "st.global.u32 [%out], 5;", grid=2)
    found = rrlab.why(launch, "arg1", 0, run=rrlab.replay(launch))
    assert found.block == (1, 0, 0)
    assert "(0, 0, 0)" in found.notes[0]


def test_the_block_that_won_a_race_in_the_given_replay_is_explained():
    launch = launch_of(ONE_THREAD + "st.global.u32 [%out], %r1;", grid=4)
    run = rrlab.replay(launch)
    run.buffers[1][0] = 3
    assert rrlab.why(launch, "arg1", 0, run=run).block == (2, 0, 0)


def test_every_lane_of_an_atomic_goes_into_the_sum():
    launch = launch_of(
        "add.u32 %r1, %t, 1;\natom.global.add.u32 %r2, [%out], %r1;\nst.global.u32 [%mine+4], %r2;", words=40
    )
    total = rrlab.why(launch, "arg1", 0)
    assert (total.thread, total.links[0].value) == (31, 32 * 33 // 2)
    assert sorted(link.value for link in total.links if link.parent == 0) == list(range(33))
    assert f"line {FIRST_LINE + 1} in threads 0, 1, 2" in total.notes[0]
    ticket = rrlab.why(launch, "arg1", 4)
    assert [link.value for link in ticket.links if link.parent == 1] == [0, 3, 2, 1]


@pytest.mark.parametrize(
    ("stores", "line"),
    [
        ("st.global.u32 [%mine], 0x10001;\nst.global.u16 [%mine+2], 7;", 1),
        ("st.global.u16 [%mine+2], 7;\nst.global.u16 [%mine], 1;", 1),
        ("mov.u16 %h1, 1; mov.u16 %h2, 7; st.global.v2.u16 [%mine], {%h1, %h2};", 0),
    ],
)
def test_each_part_of_an_element_has_its_own_past(stores, line):
    found = rrlab.why(launch_of(stores), "arg1", 3)
    assert (found.links[0].value, found.debugger.line) == (0x70001, FIRST_LINE + line)
    assert sorted(link.value for link in found.links if link.parent == 0) == [1, 7]


def test_parts_of_an_element_from_two_blocks():
    body = ONE_THREAD + "mad.wide.u32 %rd1, %r1, 1, %out; st.global.u8 [%rd1], %r1;"
    found = rrlab.why(launch_of(body, grid=2), "arg1", 0)
    assert (found.block, found.chain[0].value) == ((1, 0, 0), 0x020100)


def test_a_value_that_stepping_cannot_give_is_said():
    launch = launch_of(ONE_THREAD + "red.global.add.u32 [%out], %r1;", grid=8)
    found = rrlab.why(launch, "arg1", 0, run=rrlab.replay(launch, blocks=[(1,), (3,)]))
    assert "The replay holds 6 (0x6), but block (3, 0, 0) leaves 10 (0xa)" in found.notes[0]

    loop = "mov.u32 %r1, 0; again: add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1; setp.lt.u32 %p1, %r1, 99;"
    launch = launch_of(loop + "@%p1 bra again;")
    found = rrlab.why(launch, "arg1", 0, run=rrlab.replay(launch), max_steps=50)
    assert "The replay holds 99" in found.notes[0]
    assert "stops before its end" in found.notes[0]


def test_a_click_in_the_workbench_goes_to_the_last_store():
    launch = launch_of(ONE_THREAD + "red.global.add.u32 [%out], %r1;", grid=8, words=1)
    bench = rrlab.explore(launch, "replay", {"arg1": np.array([35], np.uint32)})
    bench.detail.element = (0,)
    assert (bench.debugger.block, bench.explanation.chain[0].value) == ((7, 0, 0), 36)
    assert "of block (7, 0, 0)" in bench.stepper._landmark["text"]
    assert "It gives the expected value" in bench.stepper._landmark["text"]
    bench.stepper._shown = True
    assert "Other blocks" in bench.stepper._chain["notes"][0]
