"""Whatever goes wrong, the error says where."""

import dataclasses
import subprocess
import sys

import pytest

import rrlab
from tests.support.kernels import launch_of, run

RECURSION = ".func f() { call f; } "
CASES = {
    "read": (
        "mad.wide.u32 %rd1, %i, 4, %in;\nld.global.u32 %r1, [%rd1];",
        {"data": [0] * 81, "grid": 9},
        [":6: ld.global.u32 reads 4 bytes at alloc 0 + 0x144", "has 0x144 bytes", "block (2, 0, 0), thread (17, 0, 0)"],
    ),
    "write": ("st.global.u8 [%out+-1], 0;", {}, [":5: st.global.u8 writes 1 bytes at alloc 1 - 0x1"]),
    "straddling": ("ld.global.u64 %rd1, [%in];", {}, ["reads 8 bytes at alloc 0 + 0x0", "has 0x4 bytes"]),
    "null": ("ld.u32 %r1, [0];", {}, ["address 0x0", "no allocation"]),
    "shared": (".shared .u32 x; st.shared.u32 [x+4], 1;", {}, ["shared memory 0x404", "0x400 to 0x404"]),
    "local": (".local .u32 x; ld.local.u32 %r1, [x+64];", {}, ["local memory 0x40"]),
    "constant": ("cvta.const.u64 %rd1, c; st.u32 [%rd1], 1;", {"declarations": ".const .u32 c = 1; "}, ["not allow"]),
    "misaligned": ("ld.global.u32 %r1, [%out+2];", {}, ["alloc 1 + 0x2", "not a multiple of 4"]),
    "trap": ("setp.eq.u32 %p1, %i, 40; @%p1 trap;", {"grid": 2}, [":5: trap", "block (1, 0, 0), thread (8, 0, 0)"]),
    "barriers": (
        "shr.u32 %r1, %t, 5;\nbar.sync %r1;",
        {"block": 64},
        [":6: bar.sync is in a deadlock", "thread (32, 0, 0)", "barrier 1, where 32 of 64"],
    ),
    "collective": (
        "setp.eq.u32 %p1, %t, 0; @%p1 bar.warp.sync -1;\nbar.sync 0;",
        {},
        ["deadlock", ":5: bar.warp.sync", "waits for lanes 0xfffffffe"],
    ),
    "wait": (
        "WAIT: ld.volatile.global.u32 %r1, [%out+8]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;",
        {"grid": 3},
        [":5: ld.volatile.global.u32 waits for ever on alloc 1 + 0x8", "argument at offset 8", "block (0, 0, 0)"],
    ),
    "barrier number": ("bar.sync 16;", {}, ["barrier 16"]),
    "jump table": ("list: .branchtargets L; brx.idx %t, list; L: ret;", {}, ["does not exist", "thread (1, 0, 0)"]),
    "stack": ("call f;", {"declarations": RECURSION}, ["overflows the stack"]),
    "partial warp": ("movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r2;", {"block": 20}, ["all 32 lanes"]),
    "instruction": ("frobnicate.u32 %r1;\naddd.u32 %r1, 1, 1;", {}, [":5: frobnicate", ":6: addd", "Did you mean add"]),
    "modifier": ("add.wrap.u32 %r1, %r1, 1;", {}, [":5: add.wrap.u32", "modifier .wrap"]),
    "combination": ("add.sat.u32 %r1, %r1, 1;", {}, ["no form with these modifiers"]),
    "operands": ("add.u32 %r1, 1;", {}, ["it takes d, a, b"]),
    "width": ("add.u32 %r1, %rd1, 1;", {}, ["%rd1 is a .b64 register"]),
    "vector": ("ld.global.v4.u32 {%r1, %r2}, [%out];", {}, ["takes 4 registers"]),
    "guard": ("@%r1 ret;", {}, [":5:"]),
    "external": ("call g;", {"declarations": ".extern .func g(); "}, ["g is not defined"]),
    "opaque register": (".reg .texref h; mov.u64 h, 0;", {}, [":5:", "cannot be a .texref"]),
    "syntax": ("add.u32 %r1 %r2;", {}, [":5:"]),
    "predicate in memory": ("ld.u8 %r1, [x];", {"declarations": ".global .pred x = 1; "}, ["only a register"]),
    "block size": ("ret;", {"block": 1025}, ["1,025 threads"]),
    "shared size": ("ret;", {"shared": 1 << 30}, ["shared memory"]),
}


@pytest.mark.parametrize(("body", "shape", "parts"), CASES.values(), ids=CASES)
def test_an_error_names_its_place_and_cause(body, shape, parts):
    with pytest.raises(rrlab.Error) as caught:
        run(body, **shape)
    assert [part for part in parts if part not in str(caught.value)] == [], str(caught.value)


def test_an_endless_loop_ends_at_the_limit():
    with pytest.raises(
        rrlab.Error, match=r"(?s):6: bra is still running after 1,000,000 .* block \(0, 0, 0\).*max_steps"
    ):
        rrlab.replay(launch_of("\nSPIN: bra SPIN;", grid=5), max_steps=1_000_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": [(1, 0)]}, "outside the grid"),
        ({"blocks": (0, 0)}, "list of"),
        ({"blocks": []}, "empty"),
        ({"threads": 0}, "positive"),
        ({"numerics": "sm90"}, "Did you mean sm_90"),
        ({"out_of_range": True}, "zero"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.replay(launch_of("ret;"), **options)


def test_arguments_that_are_too_short_are_refused():
    with pytest.raises(rrlab.Error, match="8 bytes of arguments, and the kernel takes 16"):
        rrlab.replay(dataclasses.replace(launch_of("ret;"), args=bytes(8)))


@pytest.mark.parametrize("case", ["read", "barriers", "modifier", "syntax"])
def test_the_command_exits_with_status_2(case, tmp_path):
    body, shape, parts = CASES[case]
    launch_of(body, **shape).save(tmp_path / "capture")
    done = subprocess.run(
        [sys.executable, "-m", "rrlab", "replay", tmp_path / "capture"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert parts[0] in done.stderr
    assert "Traceback" not in done.stderr
