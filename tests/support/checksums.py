"""Checksums of the approximate functions, for groups of 2^23 operands that share their top nine bits."""

import numpy as np

import rrlab
from tests.support.kernels import launch_of
from tests.support.vectors import DATA

RECORDED = dict(np.load(DATA / "function_checksums.npz"))
_MIX = "".join(
    f"mul.lo.u64 %rd1, %rd1, {factor}; shr.u64 %rd2, %rd1, 32; xor.b64 %rd1, %rd1, %rd2;"
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93)
)


def checksums(opcode, groups):
    """Each is a sum of hashes of operand and result; for f64, of their high words."""
    apply = f"{opcode} %r2, %r1;"
    if opcode.endswith("f64"):
        apply = f"mov.b64 %rd1, {{0, %r1}}; {opcode} %rd1, %rd1; mov.b64 {{_, %r2}}, %rd1;"
    body = f"""
        mad.wide.u32 %rd1, %b, 4, %in; ld.global.u32 %r1, [%rd1]; mad.lo.u32 %r1, %r1, {1 << 23}, %t;
        NEXT: {apply} mov.b64 %rd1, {{%r2, %r1}}; {_MIX} add.u64 %rd3, %rd3, %rd1;
        add.u32 %r1, %r1, 32; add.u32 %r3, %r3, 32; setp.lt.u32 %p1, %r3, {1 << 23}; @%p1 bra NEXT;
        mad.wide.u32 %rd1, %b, 8, %out; red.global.add.u64 [%rd1], %rd3;
    """
    launch = launch_of(body, list(groups), grid=len(groups), words=2 * len(groups))
    return rrlab.replay(launch, numerics="sm_90", progress=False).buffers[1].view(np.uint64)


if __name__ == "__main__":  # all 2^32 operands of every function: some minutes of processor time
    for name, recorded in RECORDED.items():
        np.testing.assert_array_equal(checksums(name, range(512)), recorded)
        print(f"{name}: all 512 groups match")
