import numpy as np
import pytest

import rrlab
from tests.support import vectors
from tests.support.kernels import launch_of
from tests.support.recordings import CASES, capture_path

LANE = np.arange(32)
LOOP = """\
    .shared .u32 total; mov.u32 %r1, 0;
    AGAIN: add.u32 %r1, %r1, 1;
    st.global.u32 [%mine], %r1;
    red.shared.add.u32 [total], 1;
    setp.lt.u32 %p1, %r1, 3000;
    @%p1 bra AGAIN;
"""


@pytest.mark.parametrize("case", CASES)
def test_a_debugged_block_gives_the_bytes_of_a_fast_one(case):
    launch = rrlab.open_capture(capture_path(case)).launches[0]
    block = tuple(size - 1 for size in launch.grid)
    debugger, fast = rrlab.debug(launch, block), rrlab.replay(launch, blocks=[block])
    debugger.goto(debugger.steps)
    assert debugger.error is None
    assert rrlab.compare(fast, debugger.result).identical
    for key, buffer in fast.buffers.items():
        np.testing.assert_array_equal(debugger.memory(key), buffer)


def test_every_step_has_the_same_state_from_wherever_it_is_reached():
    debugger = rrlab.debug(launch_of(LOOP))
    at_store = np.flatnonzero(debugger.timeline.line == 7)
    for turn in (2999, 0, 1500, 1499, 2998, 820, 819):
        debugger.goto(at_store[turn])
        assert (debugger.register("%r1") == turn + 1).all()
        assert (debugger.memory(1, "u32") == turn).all()
        assert debugger.memory("shared", "u32").item() == 32 * turn


def test_breaks_on_lines_opcodes_conditions_and_writes():
    debugger, moves = rrlab.debug(launch_of(LOOP)), []
    debugger.cursor.listeners.append(lambda: moves.append(debugger.line))
    assert debugger.run_to(opcode="red.add")
    assert debugger.statement == "red.shared.add.u32 [total], 1"
    assert debugger.run_to(9, condition=lambda each: each.register("%r1")[0] == 40)
    assert (debugger.operands(), debugger.register("%r1")[5]) == (["%r1"], 40)
    assert debugger.run_to(write=(1, 4 * 9 + 3), backwards=True)
    assert not debugger.run_to(write=(1, 4 * 9), thread=8)
    assert debugger.run_to(write=("shared", 0x400))
    debugger.breakpoints.add(6)
    assert debugger.resume()
    debugger.forward()
    assert debugger.changed() == ["%r1"]
    debugger.breakpoints.clear()
    assert not debugger.resume()
    assert debugger.step == debugger.steps
    assert moves[:-1] == [8, 9, 7, 8, 6, 7]


def test_divergent_lanes_show_in_the_mask():
    body = "setp.lt.u32 %p1, %t, 36; @%p1 bra END;\nmov.u32 %r1, 7;\nEND: ret;"
    debugger = rrlab.debug(launch_of(body, block=40))
    assert debugger.run_to(6)
    assert (debugger.warp, debugger.mask) == (1, 0xF0)
    debugger.forward()
    assert debugger.register("%r1").values.tolist() == [0] * 36 + [7] * 4
    assert debugger.register("%p1").sum() == 36


def test_a_register_reads_in_any_format():
    debugger = rrlab.debug(launch_of("mov.b32 %r1, 0xC0003C00; add.f16x2 %r2, %r1, %r1;"))
    debugger.goto(debugger.steps)
    assert debugger.register("%r2")[0].values.tolist() == [2, -4]
    assert debugger.register("%r1", "hex")[3] == "0xc0003c00"
    assert debugger.register("%r1", "s32")[0] == 0xC0003C00 - (1 << 32)
    assert debugger.register("%r1", "e4m3")[0].values.tolist() == [0, 1.5, 0, -2]


def test_each_thread_has_its_own_local_memory():
    debugger = rrlab.debug(launch_of(".local .u32 own; st.local.u32 [own], %t;", block=(8, 1, 8)))
    debugger.goto(debugger.steps)
    assert debugger.memory("local", "u32", count=1, thread=(3, 0, 0)).item() == 3
    assert debugger.memory("local", "u32", count=1, thread=45).item() == 5


def test_running_to_the_first_nan_passes_constants_and_idle_lanes():
    body = """mov.f32 %r1, 0fFF800000; cvt.rn.f32.u32 %r2, %t; setp.ne.u32 %p1, %t, 0;
        @%p1 rcp.rn.f32 %r3, %r2;
        rcp.rn.f32 %r4, %r2;
        mul.f32 %r5, %r4, %r2;"""
    debugger = rrlab.debug(launch_of(body))
    assert debugger.run_to_nonfinite()
    assert debugger.line == 7
    debugger.goto(0)
    assert debugger.run_to_nonfinite(infinities=False)
    assert debugger.line == 8
    assert not debugger.run_to_nonfinite()


def test_a_block_that_faults_can_be_stepped_up_to_the_fault():
    debugger = rrlab.debug(launch_of("mad.wide.u32 %rd1, %t, 4, %in;\nld.global.u32 %r1, [%rd1];"))
    debugger.resume()
    assert (debugger.line, "thread (1, 0, 0)" in debugger.error) == (6, True)
    assert np.diff(debugger.register("%rd1")).tolist() == [4] * 31


def test_an_endless_loop_and_a_wait_for_an_earlier_block_are_reported():
    assert "still running" in rrlab.debug(launch_of("SPIN: bra SPIN;"), max_steps=5000).error
    body = """setp.eq.u32 %p1, %b, 0; @%p1 st.volatile.global.u32 [%in], 9;
        WAIT: ld.volatile.global.u32 %r1, [%in]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT; st.global.u32 [%mine], %r1;"""
    launch = launch_of(body, grid=2)
    assert "earlier_first=True" in rrlab.debug(launch, (1, 0)).error
    assert rrlab.debug(launch, (1, 0), earlier_first=True).error is None
    assert rrlab.why(launch, "arg1", 40).links[0].value == 9


def products():
    forms = [form for file in ("instructions.npz", "matrices.npz", "asynchronous.npz") for form in vectors.forms(file)]
    chosen = [form for form in forms if "mma." in form["name"] or form["name"].startswith("wgmma")]
    return [form for form in chosen if not any(word in form["name"] for word in ("load", "store", "b1", "satfinite"))][
        ::4
    ]


@pytest.mark.parametrize("form", products(), ids=lambda form: form["name"])
def test_a_hook_sees_matrices_that_multiply_out(form):
    seen = []
    rrlab.debug(vectors.launch_of(form), numerics="ideal").walk(
        on_matrix=lambda _, each: seen.append(each) or len(seen) > 7
    )
    assert seen
    for each in seen:
        a, b, c, d = (each[name].values.astype(float) for name in "ABCD")
        with np.errstate(all="ignore"):
            bound = 2e-3 * (abs(a) @ abs(b) + abs(c)) + 1e-6
            checked = np.isfinite(bound) & np.isfinite(d) & (bound < 1e6)
            assert (abs(a @ b + c - d) <= bound)[checked].all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda each: each.goto(10**6), "no step"),
        (lambda each: each.register("%r11"), "Did you mean %r1"),
        (lambda each: each.register("%r1", "f64"), "too few"),
        (lambda each: each.memory("global"), "no memory"),
        (lambda each: each.memory("local", thread=32), "no thread"),
        (lambda each: each.matrices(), "no matrix product"),
        (lambda each: each.run_to("mma"), "opcode= as text"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(rrlab.Error, match=message):
        call(rrlab.debug(launch_of(LOOP)))
