"""Kernels that are each bound by one thing, to show any cliff: python -m tests.benchmarks.kernels"""

import math

import numpy as np

from tests.benchmarks.timing import best_times, print_head, print_row, replay_job
from tests.support.kernels import launch_of

_WORDS = 1 << 21
_TILE = ".shared .align 16 .b32 tile[4096];"
_LOAD = "mad.wide.u32 %rd0, %r0, 4, %in; ld.global.u32 %r1, [%rd0];"
_STORE = "mad.wide.u32 %rd1, %r0, 4, %out; st.global.u32 [%rd1], %i;"
_HASH = "mul.lo.u32 %r0, %i, 2654435761; shr.u32 %r0, %r0, 11;"
_TRANSPOSE = "and.b32 %r0, %i, 1023; shr.u32 %r1, %i, 10; mad.lo.u32 %r0, %r0, 2048, %r1;"


def for_each_word(body, block=256):
    return launch_of(body, np.arange(_WORDS, dtype=np.uint32), grid=_WORDS // block, block=block)


def looped(body, before="", turns=1000, grid=16, block=256, declarations=_TILE):
    """%r15 counts the turns."""
    before = f"mov.u32 %r0, 0; mov.u32 %r15, 0; {before}"
    loop = f"{before} L: {body} add.u32 %r15, %r15, 1; setp.lt.u32 %p7, %r15, {turns}; @%p7 bra L;"
    return launch_of(f"{loop} st.global.u32 [%mine], %r0;", grid=grid, block=block, declarations=declarations)


def _global_memory():
    return {
        "global memory: a copy": for_each_word(f"mov.u32 %r0, %i; {_LOAD} st.global.u32 [%mine], %r1;"),
        "random loads": for_each_word(f"{_HASH} {_LOAD} st.global.u32 [%mine], %r1;"),
        "four stores side by side from each thread": launch_of(
            "mad.wide.u32 %rd0, %i, 16, %out;" + "".join(f"st.global.u32 [%rd0+{4 * n}], %i;" for n in range(4)),
            grid=_WORDS // 1024,
            block=256,
            words=_WORDS,
        ),
        "stores down columns": for_each_word(_TRANSPOSE + _STORE),
        "random stores": for_each_word(_HASH + _STORE),
        "a histogram by atomics": for_each_word(
            f"{_HASH} shr.u32 %r0, %r0, 13; mad.wide.u32 %rd0, %r0, 4, %out; red.global.add.u32 [%rd0], 1;"
        ),
    }


def _shared_memory():
    mine = "mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 4, %r1; st.shared.u32 [%r1], %t; bar.sync 0;"
    product = "ld.shared.f32 %r3, [%r1+{0}]; ld.shared.f32 %r4, [%r2+{1}]; fma.rn.f32 %r0, %r3, %r4, %r0;"
    corner = (
        "mov.u32 %r3, tile; and.b32 %r1, %t, 240; and.b32 %r2, %t, 15; "
        "mad.lo.u32 %r1, %r1, 4, %r3; mad.lo.u32 %r2, %r2, 4, %r3; "
        "mad.lo.u32 %r3, %t, 8, %r3; st.shared.v2.u32 [%r3], {0, 0}; bar.sync 0;"
    )
    halving = (
        "setp.lt.u32 %p0, %t, {0}; @%p0 ld.shared.u32 %r2, [%r1+{1}]; @%p0 add.u32 %r0, %r0, %r2; "
        "@%p0 st.shared.u32 [%r1], %r0; bar.sync 0;"
    )
    return {
        "shared memory: a tiled product": looped(
            "".join(product.format(4 * k, 1024 + 64 * k) for k in range(16)), corner, turns=100
        ),
        "stores 33 words apart": looped(
            "st.shared.u32 [%r1], %r15;" * 4, "mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 132, %r1;", block=96
        ),
        "a reduction with barriers": looped(
            "".join(halving.format(512 >> level, 2048 >> level) for level in range(10)), mine, turns=25, block=1024
        ),
        "local memory": looped(
            "and.b32 %r1, %r15, 63; mad.wide.u32 %rd1, %r1, 4, %rd0; ld.local.u32 %r0, [%rd1]; "
            "add.u32 %r0, %r0, %t; st.local.u32 [%rd1], %r0;",
            ".local .b32 own[64]; mov.u64 %rd0, own;" + "".join(f"st.local.u32 [own+{4 * n}], 0;" for n in range(64)),
        ),
    }


def _divergence():
    collatz = (
        "mov.u32 %r2, 0; add.u32 %r0, %i, 2; L: and.b32 %r1, %r0, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra EVEN; "
        "mad.lo.u32 %r0, %r0, 3, 1; bra NEXT; EVEN: shr.u32 %r0, %r0, 1; "
        "NEXT: add.u32 %r2, %r2, 1; setp.ne.u32 %p0, %r0, 1; @%p0 bra L; st.global.u32 [%mine], %r2;"
    )
    labels = ", ".join(f"WAY{lane}" for lane in range(32))
    ways = "".join(f"WAY{lane}: add.u32 %r0, %r0, {lane}; xor.b32 %r0, %r0, %t; bra MET;" for lane in range(32))
    shuffle = "shfl.sync.bfly.b32 %r1, %r0, {}, 31, -1; add.u32 %r0, %r0, %r1;"
    return {
        "divergence: Collatz sequences": launch_of(collatz, grid=256, block=256),
        "each lane its own way": looped(
            f"brx.idx %r1, WAYS; {ways} MET:", f"and.b32 %r1, %t, 31; WAYS: .branchtargets {labels};", turns=50
        ),
        "shuffles": looped("".join(shuffle.format(1 << level) for level in range(5)), turns=400),
    }


def kernels():
    small = launch_of("st.global.u32 [%mine], %i;", grid=1_000_000, block=32)
    return _global_memory() | _shared_memory() | _divergence() | {"a million blocks of one warp": small}


def warp_statements(launch):
    return replay_job(launch)().statements * math.prod(launch.grid) * math.prod(launch.block) // 32


def main():
    print_head("Kernel", "One thread", "For each statement of a warp", "Two threads")
    for name, launch in kernels().items():
        times = best_times({threads: replay_job(launch, threads=threads) for threads in (1, 2)}, rounds=3)
        each = times[1] / warp_statements(launch)
        print_row(name, f"{times[1] * 1e3:,.0f} ms", f"{each * 1e9:.0f} ns", f"{times[2] * 1e3:,.0f} ms")


if __name__ == "__main__":
    main()
