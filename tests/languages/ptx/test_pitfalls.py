"""What other emulators have been reported to get wrong. The right values follow from the manual."""

import numpy as np
import pytest

from tests.support.kernels import apply, run

f16, f32, u16, u32, u64 = np.float16, np.float32, np.uint16, np.uint32, np.uint64
CASES = {
    "f32 fma rounds once": ("fma.rn.f32 d, a, b, c", [f32(4097), f32(4097), f32(2**-30)], f32(16785410)),
    "f16 fma rounds once": ("fma.rn.f16 d, a, b, c", [f16(683), f16(3), f16(2**-24)], f16(2050)),
    "e4m3 rounds once": ("cvt.rn.satfinite.e4m3x2.f32 d, a, a", [f32(1.0625001)], u16(0x3939)),  # 1.125 twice
    "mad.hi adds to the high half": ("mad.hi.u32 d, a, b, c", [u32(1 << 31), u32(6), u32(10)], u32(13)),
    "prmt replicates signs": ("prmt.b32 d, a, b, c", [u32(0x7F80), u32(0), u32(0x0198)], u32(0x807F00FF)),
    ".ftz flushes operands": ("mul.ftz.f32 d, a, b", [f32(2**-130), f32(2**100)], f32(0)),
    ".ftz flushes results": ("mul.ftz.f32 d, a, b", [f32(2**-100), f32(2**-30)], f32(0)),
    ".sat of a float": ("add.sat.f32 d, a, b", [f32(0.75), f32(0.75)], f32(1)),
    ".sat of a half": ("mul.sat.f16 d, a, b", [f16(-2), f16(3)], f16(0)),
    ".sat of an integer": ("add.sat.s32 d, a, b", [u32(0x7FFFFFFF), u32(1)], u32(0x7FFFFFFF)),
    ".sat of a conversion": ("cvt.sat.u16.u32 d, a", [u32(70000)], u16(65535)),
    "popc.b64 gives 32 bits": ("popc.b64 d, a", [u64(0xFF << 50 | 1)], u32(9)),
    "clz.b64 gives 32 bits": ("clz.b64 d, a", [u64(1 << 20)], u32(43)),
}


@pytest.mark.parametrize("numerics", ["ideal", "sm_90"])
@pytest.mark.parametrize(("statement", "operands", "expected"), CASES.values(), ids=CASES)
def test_a_statement_gives_the_right_value(statement, operands, expected, numerics):
    got = apply(statement, *(np.array([each]) for each in operands), result=expected.dtype, numerics=numerics)
    assert got.tobytes() == expected.tobytes()


def test_a_shuffle_stays_in_its_segment_and_says_so():
    body = "shfl.sync.down.b32 %r1|%p1, %t, 3, 0x181F, -1; @%p1 add.u32 %r1, %r1, 100; st.global.u32 [%mine], %r1;"
    assert run(body).tolist() == [lane + 103 if lane % 8 < 5 else lane for lane in range(32)]
