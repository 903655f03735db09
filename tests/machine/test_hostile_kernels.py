"""Operands chosen to lead outside the emulated machine end in an error, or in a defined value."""

import os

import pytest

import rrlab
from tests.fuzz.interpreter import fuzz
from tests.support.kernels import launch_of, run
from tests.support.system_calls import ASSERTFAIL, HEAP, VPRINTF, string

DECLARATIONS = (
    f"{VPRINTF}{ASSERTFAIL}{HEAP}{string('text', '%s %*d %.*f')}.shared .align 1024 .b8 tile[1024]; "
    ".func smash() { .local .u32 x; st.local.u32 [x+-16], 99; } "
    ".func bend() { .local .u64 x; st.local.u64 [x+-8], -4096; } .func outer() { .local .u32 x; call bend; } "
)
SEND = "cp.async.bulk.global.shared::cta.bulk_group"
PRODUCT = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, %r3}"
POINTER = "shape: .callprototype _ (); mov.u64 %rd1, smash;"
STOPPED = {
    "last address": ("ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [-16];", "no allocation"),
    "last shared address": ("mov.u32 %r1, -16; st.shared.v2.u64 [%r1], {0, 0};", "shared memory 0xfffffff0"),
    "a neighbour's stack": (".local .u32 x; st.local.u32 [x+16], 1;", "local memory 0x10"),
    "beyond the parameters": ("ld.param.u64 %rd1, [out+8];", "param memory 0x10"),
    "writing a parameter": ("cvta.param.u64 %rd1, out; st.u32 [%rd1], 1;", "does not allow"),
    "reading code": ("mov.u64 %rd1, smash; ld.u32 %r1, [%rd1];", "function memory"),
    "return address": ("call smash;", "does not exist"),
    "saved frame": ("call outer;", "local memory"),
    "stack pointer": ("stackrestore.u64 -16; call smash;", "local memory"),
    "stack pointer and alloca": ("stackrestore.u64 -16; alloca.u64 %rd1, 99999;", "overflows the stack"),
    "alloca's size": ("alloca.u64 %rd1, -1;", "overflows the stack"),
    "alloca's alignment": ("alloca.u64 %rd1, 16, -1;", "power of two"),
    "between functions": (f"{POINTER} add.u64 %rd1, %rd1, 8; call %rd1, shape;", "does not exist"),
    "beyond the functions": (f"{POINTER} add.u64 %rd1, %rd1, 0x1000000000; call %rd1, shape;", "does not exist"),
    "calling the kernel": ("call k, (%in, %out);", "is a kernel"),
    "jump table": ("list: .branchtargets L; brx.idx -1, list; L: ret;", "does not exist"),
    "jump table and a wide index": ("list: .branchtargets L; brx.idx %gridid, list; L: ret;", "32-bit"),
    "barrier number": ("bar.arrive -1, 32;", "barrier 4294967295"),
    "barrier count": ("bar.sync 0, -32;", "deadlock"),
    "bulk size": (f"{SEND} [%out], [tile], -16;", "reads 4294967280 bytes"),
    "bulk address": (f"{SEND} [-16], [tile], 32;", "no allocation"),
    "descriptor": (f"{PRODUCT}, -1, -1, 1, 1, 1, 0, 0;", "shared memory"),
    "mbarrier": ("mbarrier.arrive.b64 %rd1, [%out];", "needs an address in shared memory"),
    "malloc": ("call (%rd1), malloc, (0x7FFFFFFFFFFFFFF0); st.u32 [%rd1], 1;", "no allocation"),
    "assertion": ("call __assertfail, (-1, 8, 1, %out, 1);", "fails the assertion ``"),
}


@pytest.mark.parametrize(("body", "message"), STOPPED.values(), ids=STOPPED)
def test_it_is_stopped(body, message):
    with pytest.raises(rrlab.Error, match=message):
        run(body, declarations=DECLARATIONS)


@pytest.mark.parametrize(
    ("statement", "result"),
    [
        ("div.s32 %r1, -2147483648, -1", 1 << 31),
        ("div.s64 %rd1, 0x8000000000000000, -1; shr.u64 %rd1, %rd1, 32; cvt.u32.u64 %r1, %rd1", 1 << 31),
        ("rem.s64 %rd1, 0x8000000000000000, -1; cvt.u32.u64 %r1, %rd1", 0),
        ("shl.b32 %r1, 1, -1", 0),
        ("shr.s32 %r1, -8, -1", 0xFFFFFFFF),
        ("shfl.sync.idx.b32 %r1, %t, -1, 31, -1", 31),
        (".local .u32 x; st.local.u32 [x], %t; ld.local.u32 %r1, [0]; sub.u32 %r1, %r1, %t", 0),
        (".local .u32 x; st.local.u32 [0], %t; ld.local.u32 %r1, [x]; sub.u32 %r1, %r1, %t", 0),
    ],
)
def test_it_has_a_value(statement, result):
    assert (run(f"{statement}; st.global.u32 [%mine], %r1;") == result).all()


def test_printf_reads_nothing_where_there_is_no_memory():
    body = "call (%r1), vprintf, (text, %in); call (%r1), vprintf, (-1, -1); call (%r1), vprintf, (text, -8);"
    launch = launch_of(body, [0xFFFFFFFF] * 2 + [1 << 30, 7, 1 << 31], block=1, declarations=DECLARATIONS)
    assert rrlab.replay(launch).printed == f" {7:9999} 0.000000(null) 0 0"


@pytest.mark.skipif(os.name != "posix", reason="The fuzzer guards its buffers with mprotect.")
@pytest.mark.sweep
def test_the_first_mutants_of_the_fuzzer():
    outcomes = fuzz(seconds=600, numbers=range(150))
    assert outcomes.keys() == {"ran", "stopped", "refused"}
    assert outcomes.total() == 150
