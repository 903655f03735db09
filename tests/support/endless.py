"""Loops that never end, each on one line, which is the second of its body."""

from tests.support.kernels import launch_of
from tests.support.system_calls import HEAP, VPRINTF, string

_SHARED = ".shared .align 1024 .b8 tile[32768]; "
_FOUR = "{%r0, %r1, %r2, %r3}"
_MMA = f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {_FOUR}, {{%r4, %r4, %r4, %r4}}, {{%r4, %r4}}, {_FOUR};"
_WIDE = ", ".join(f"d{number}" for number in range(128))
_POLL = "ld.volatile.global.u32 %r1, [%in];"
_SCATTER = "mad.lo.u32 %r1, %r1, 1664525, %i; add.u32 %r1, %r1, 1013904223; shr.u32 %r2, %r1, 10;"
_LARGE = {"grid": 1 << 20, "words": 1024}

# The body of each loop, and the shape of its launch.
LOOPS = {
    "plain": ("", {}),
    "divergent": ("add.u32 %r1, %r1, 1; setp.eq.u32 %p1, %r1, %t; @%p1 bra SPIN; and.b32 %r1, %r1, 31;", {}),
    "32 warps": ("add.u32 %r1, %r1, 1;", {"block": 1024}),
    "barriers": ("bar.sync 0;", {"block": 1024}),
    "stores": ("st.global.u32 [%mine], %t;", {"grid": 2}),
    "scattered stores": (f"{_SCATTER} mad.wide.u32 %rd1, %r2, 4, %out; st.global.u32 [%rd1], %t;", {"words": 1 << 22}),
    "atomics": ("atom.global.add.u32 %r1, [%out], 1;", {"grid": 2}),
    "mma": (_MMA, {"block": 128}),
    "mma of NaNs": (f"mov.b32 %r4, 0x7E007E00; {_MMA}", {}),
    "wgmma": (
        f".reg .b32 d<128>; wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {{{_WIDE}}}, 64, 64, 1, 1, 1, 0, 0;",
        {"block": 128, "shared": 32768},
    ),
    "bulk copies": (
        "cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 32768;",
        {"declarations": _SHARED, "words": 8192},
    ),
    "printf": ("call (%r1), vprintf, (pattern, %in);", {"declarations": VPRINTF + string("pattern", "%d\n")}),
    "malloc": ("call (%rd1), malloc, (0);", {"declarations": HEAP}),
    "every block of a large grid": ("", _LARGE),
    "polling": (_POLL, {}),
    "polling in a large grid": (_POLL, _LARGE),
    "polling and storing in a large grid": (f"{_POLL} st.global.u32 [%out], %b;", _LARGE),
    "polling around mma in a large grid": (_POLL + 20 * _MMA, _LARGE),
}


def endless_launch(name):
    body, shape = LOOPS[name]
    return launch_of(f"\nSPIN: {body} bra SPIN;", **shape)
