"""Record tests/data/sparse.npz on an sm_90 card: python -m tests.hardware.record_sparse FILE [ROUNDS]

It has the forms of mma.sp that ptxas accepts, and wgmma.mma_async.sp on the same operands, with bare registers as in
record_matrices. The metadata are the last of A's eight registers.
"""

import itertools
import re
import sys

import numpy as np

from tests.hardware import record_matrices
from tests.hardware.record_matrices import KERNEL, bits_of, listed, moves, operands

_RISING = (0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110)
_FALLING = (0b0001, 0b0010, 0b0011, 0b0110, 0b0111, 0b1011)


def _with_metadata(a, c, rounds, is_ordered):
    data = operands(a, c, rounds)
    choices = (0b0100, 0b1110) if a == "tf32" else _RISING if is_ordered else _RISING + _FALLING
    nibbles = np.random.default_rng(1).choice(np.array(choices, np.uint8), (len(data), 32, 4, 2))
    data[:, :, 28:32] = nibbles[..., 0] | nibbles[..., 1] << 4
    return data


def _form(opcode, k, a, b, c, selector, rounds):
    is_wgmma, depth = opcode.startswith("wgmma"), k * bits_of(a)
    counts = {"a": depth // 128, "b": depth // 128, "c": bits_of(c) // 8, "d": bits_of(c) // 8}
    block = 128 if is_wgmma else 32
    lines = [f"mad.lo.u32 %i, %b, {block}, %t;"]
    lines += [f"mad.wide.u32 %in, %i, 96, %in; mad.wide.u32 %out, %i, {4 * counts['d']}, %out;"]
    lines += [moves(True, role, counts[role], 4, f"%in+{32 * n}") for n, role in enumerate("abc")]
    lines += ["ld.global.b32 %v, [%in+28];"]
    of_a, of_b, of_c, of_d = (listed(role, counts[role]) for role in "abcd")
    if is_wgmma:  # the first warp's B becomes four core matrices
        scales = "" if c == "s32" else ", 1, 1, 0" if bits_of(a) == 16 else ", 1, 1"
        lines += [".shared .align 128 .b8 tile[512]; mov.u32 %s, tile; mad.lo.u32 %i, %t, 4, %s;"]
        lines += ["setp.lt.u32 %more, %t, 32;", *(f"@%more st.shared.b32 [%i+{128 * n}], b{n};" for n in range(4))]
        lines += ["shr.u32 %s, %s, 4; cvt.u64.u32 %q, %s; or.b64 %q, %q, 0x80000; fence.proxy.async; bar.sync 0;"]
        lines += [f"wgmma.fence.sync.aligned; {opcode} {of_c}, {of_a}, %q, %v, {selector}, 1{scales};"]
        lines += ["wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"]
    else:
        lines += [f"{opcode} {of_d}, {of_a}, {of_b}, {of_c}, %v, {selector};"]
    lines += [moves(False, "c" if is_wgmma else "d", counts["d"], 4, "%out")]
    data = _with_metadata(a, c, rounds * (1 if c != "s32" else 2), is_ordered=".sp.sync.aligned.m16" not in opcode)
    ptx = KERNEL.format(bits=32, body="\n".join(lines)).replace("sm_90", "sm_90a")
    form = {"name": f"{opcode} {selector}", "family": "sparse", "ptx": ptx, "grid": len(data) * 32 // block}
    matrix = {"shape": re.search(r"m\d+n8k\d+", opcode)[0], "a": a, "b": b, "c": c, "d": c, "selector": selector}
    return form | {"block": block, "matrix": matrix}, data, len(data) * 32 * 4 * counts["d"]


def candidates(rounds):
    fp8, bytes_, nibbles = (itertools.product(each, each) for each in (("e4m3", "e5m2"), ("s8", "u8"), ("s4", "u4")))
    types = [("f16", "f16", "f16"), *((a, a, "f32") for a in ("f16", "bf16", "tf32"))]
    types += [(a, b, c) for a, b in fp8 for c in ("f32", "f16")] + [(a, b, "s32") for a, b in (*bytes_, *nibbles)]
    turns = itertools.count()
    for (a, b, c), depth in itertools.product(types, (256, 512)):
        k, suffix = depth // bits_of(a), ".satfinite" if c == "s32" and a[0] == "s" else ""
        for selector in range((1024 if bits_of(a) > 8 else 512) // depth):
            for variant in ("sp", "sp::ordered_metadata")[:: 1 if next(turns) % 2 else -1][: 1 if rounds == 1 else 2]:
                opcode = f"mma.{variant}.sync.aligned.m16n8k{k}.row.col{suffix}.{c}.{a}.{b}.{c}"
                yield _form(opcode, k, a, b, c, selector, rounds)
            if depth == 512 and bits_of(a) >= 8:
                opcode = f"wgmma.mma_async.sp.sync.aligned.m64n8k{k}{suffix}.{c}.{a}.{b}"
                yield _form(opcode, k, a, b, c, selector, rounds)


if __name__ == "__main__":
    record_matrices.record(sys.argv[1], candidates(int(sys.argv[2]) if sys.argv[2:] else 1))
