"""Past each limit comes a refusal that names it, and below it a kernel runs."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rrlab
from rrlab.machine import limits
from tests.support.endless import LOOPS, endless_launch
from tests.support.kernels import launch_of, output, run
from tests.support.system_calls import VPRINTF, string

BY_VALUE = ".func take(.param .b8 data[200000]) { ret; } "
REFUSED = {
    "shared": (".shared .b8 x[262145]; st.shared.u8 [x], 1;", {}, "262,145 bytes, and the limit is 262,144"),
    "dynamic shared": (".shared .b8 x[16]; st.shared.u8 [x], 1;", {"shared": 262129}, "262,145 bytes of shared"),
    "alignment": (".shared .align 1073741824 .b8 x[1]; st.shared.u8 [x], 1;", {}, "the limit is 262,144"),
    "local": (".local .b8 x[1048577]; st.local.u8 [x], 1;", {}, "local variables of a thread .* limit is 1,048,576"),
    "block": (".local .b8 x[1048576]; st.local.u8 [x], 1;", {"block": 1024}, "registers and local memory in a block"),
    "global": ("st.global.u8 [x], 1;", {"declarations": ".global .b8 x[1073741825]; "}, r"\.global variables take"),
    "const": ("ld.const.u8 %r1, [x];", {"declarations": ".const .b8 x[16777217]; "}, r"\.const variables take"),
    "by value": (".param .b8 x[200000]; call take, (x);", {"declarations": BY_VALUE}, "pass by value .* limit"),
    "grid": ("ret;", {"grid": (1, 65536), "words": 1}, r"grid of \(1, 65536, 1\)"),
}


@pytest.mark.parametrize("call", [rrlab.replay, rrlab.debug, rrlab.check])
@pytest.mark.parametrize(("body", "shape", "message"), REFUSED.values(), ids=REFUSED)
def test_too_much_is_refused_before_it_runs(body, shape, message, call):
    with pytest.raises(rrlab.Error, match=message):
        call(launch_of(body, **shape))


@pytest.mark.parametrize(
    ("limit", "body", "message"),
    [
        ("REGISTER_FILE_BYTES", "ret;", "registers of a warp"),
        ("FORMS", "".join(f"pmevent {number};" for number in range(6)), "different forms"),
        ("CALL_TARGETS", "mov.u64 %rd1, f;" + 9 * "call f;", "through pointers"),
    ],
)
def test_limits_on_the_size_of_a_program(limit, body, message, monkeypatch):
    monkeypatch.setattr(limits, limit, 6)
    with pytest.raises(rrlab.Error, match=message):
        run(body, declarations=f".func f() {{ ret; }} .const .b8 {limit}; ")


def test_a_chain_of_a_thousand_calls_runs():
    chain = ".func (.reg .u32 y) f0(.reg .u32 x) { mov.u32 y, x; }"
    for number in range(1, 1001):
        chain += f".func (.reg .u32 y) f{number}(.reg .u32 x) {{ call (y), f{number - 1}, (x); add.u32 y, y, 2; }}"
    got = run("call (%r1), f1000, (%t); st.global.u32 [%mine], %r1;", declarations=chain)
    np.testing.assert_array_equal(got, np.arange(32) + 2000)


def test_a_function_returns_to_callers_by_name_and_by_pointer():
    functions = """
        .func (.reg .u32 y) inner(.reg .u32 x) { add.u32 y, x, 1; }
        .func (.reg .u32 y) outer(.reg .u32 x) { call (y), inner, (x); mul.lo.u32 y, y, 3; }
    """
    body = """
        shape: .callprototype (.reg .u32 _) _ (.reg .u32 _); mov.u64 %rd1, outer;
        call (%r1), inner, (%t); call (%r1), outer, (%r1); call (%r1), %rd1, (%r1), shape; st.global.u32 [%mine], %r1;
    """
    np.testing.assert_array_equal(run(body, declarations=functions), 3 * (3 * (np.arange(32) + 2) + 1))


@pytest.mark.parametrize("grid", [(2**31 - 1, 1, 1), (2**31 - 1, 65535, 65535)])
def test_of_the_largest_grids_only_chosen_blocks_run(grid):
    launch = launch_of("st.global.u32 [%out], %b;", grid=grid, words=1)
    with pytest.raises(rrlab.Error, match=r"blocks to run, and the limit is 67,108,864.*blocks="):
        rrlab.replay(launch)
    last = [size - 1 for size in grid]
    assert output(rrlab.replay(launch, blocks=[last])) == output(rrlab.debug(launch, last).result) == 2**31 - 2


@pytest.mark.parametrize("name", LOOPS)
def test_an_endless_loop_ends_by_default(name, monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05)
    with pytest.raises(rrlab.Error, match=r"(?s):6: \S+ is still running .* in block .*set max_steps"):
        rrlab.replay(endless_launch(name), numerics="sm_90")


def test_a_run_may_outlast_the_limit_on_time_while_blocks_finish_or_with_max_steps(monkeypatch):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.05)
    body = "AGAIN: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, {}; @%p1 bra AGAIN; st.global.u32 [%mine], %r1;"
    assert (run(body.format(1000), grid=30_000, threads=1) == 1000).all()
    long = launch_of(body.format(30_000_000))
    assert (output(rrlab.replay(long, max_steps=10**30)) == 30_000_000).all()
    with pytest.raises(rrlab.Error, match="still running"):
        rrlab.replay(long)


def test_where_ranges_must_be_kept_rewriting_fills_no_log_but_scattering_does(monkeypatch):
    """A run on threads in no fixed order could not be repeated to find the blocks."""
    monkeypatch.setattr(limits, "WRITTEN_RANGES", 4096)
    body = "and.b32 %r1, %i, {}; mad.wide.u32 %rd1, %r1, 8, %out; atom.global.exch.b32 %r2, [%rd1], 1;"
    written = rrlab.replay(launch_of(body.format(1023), grid=4096), threads=2).writes.of_buffer(1)
    np.testing.assert_array_equal([written.start, written.block], [np.arange(1024) * 8, np.arange(1024) // 32])
    with pytest.raises(rrlab.Error, match=r"(?s):5: atom.global.exch.b32 .* over 4,096 separate ranges.*blocks="):
        run(body.format(65535), grid=4096, threads=2)
    assert run(body.format(65535), grid=4096)[::2].all()


@pytest.mark.parametrize("threads", [1, 5])
def test_the_start_of_what_is_printed_is_kept(threads, monkeypatch):
    monkeypatch.setattr(limits, "PRINTED_CHARACTERS", 999)
    body = ".local .u32 x; st.local.u32 [x], %i; cvta.local.u64 %rd1, x; call (%r1), vprintf, (pattern, %rd1);"
    launch = launch_of(body, grid=60, declarations=VPRINTF + string("pattern", "%5d"))
    result = rrlab.replay(launch, threads=threads)
    assert result.printed == "".join(f"{number:5}" for number in range(200))
    assert "the rest was dropped" in "".join(result.notes)


def test_conversions_beyond_a_cards_32_are_printed_as_they_stand():
    launch = launch_of("call (%r1), vprintf, (text, %out);", block=1, declarations=VPRINTF + string("text", 34 * "%d"))
    assert rrlab.replay(launch).printed == 32 * "0" + "%d%d"


def test_a_captured_variable_must_have_its_declared_size():
    launch = launch_of("ld.const.u32 %r1, [x+4];", declarations=".const .u32 x[2]; ")
    allocations = {**launch.allocations, 0: dataclasses.replace(launch.allocations[0], variable="x")}
    with pytest.raises(rrlab.Error, match="x has 8 bytes, but the capture holds 4"):
        rrlab.replay(dataclasses.replace(launch, allocations=allocations))


AT_THE_LIMITS = """
import resource, rrlab
from tests.support.kernels import launch_of, output
from tests.support.system_calls import HEAP
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
declarations = HEAP + ".global .u32 big[268435456]; .func deep() { .local .u32 x[131072]; st.local.u32 [x], 1; } "
body = '''.shared .u32 tile[65536]; st.shared.u32 [tile+262140], 1; st.global.u32 [big+1073741820], 1;
    call (%rd1), malloc, (4); st.u32 [%rd1], %i; ld.u32 %r1, [%rd1]; st.global.u32 [%mine], %r1;
    setp.eq.u32 %p1, %i, 99999; @%p1 call deep;'''
launch = launch_of(body, grid=24, block=1024, declarations=declarations)
print(output(rrlab.replay(launch, threads=64)).tolist() == list(range(24 * 1024)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a limit on address space.")
@pytest.mark.sweep
def test_a_kernel_at_the_limits_runs_in_8_gib_of_address_space():
    command = [sys.executable, "-c", AT_THE_LIMITS]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr
