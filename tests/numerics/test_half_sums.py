"""Tensor-core sums into f16 at the places where a shortcut in the last addition would round wrongly."""

import itertools

import numpy as np
import pytest

from tests.support import matrix_model
from tests.support.kernels import run

LARGEST = 2 - 2.0**-10
_LOADS = "".join(f"ld.global.u32 %r{number}, [%rd0+{128 * number}];" for number in range(8))
BODY = f"""mad.wide.u32 %rd0, %t, 4, %in; mad.wide.u32 %rd0, %b, 1024, %rd0; {_LOADS}
mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {{%r6, %r7}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r6, %r7}};
st.global.u32 [%mine], %r6;"""


def near_ties():
    """A tie, or nearly one, that one low bit in a product or in C decides."""
    for lead, bit, sign, mirror in itertools.product((1, 1.5, 0.25, 0.125), range(12, 25), (1, -1), (1, -1)):
        row = [mirror * each for each in (1, -1, lead, 2.0 ** (np.frexp(lead)[1] - 12), *[0] * 12)]
        yield [*row[:-1], sign * 2.0**-bit], [1] * 15 + [0.5], 0
        yield row, [1] * 16, sign * 2.0**-bit


def beyond_31_bits():
    for step, sign in itertools.product(range(64), (1, -1)):
        yield [sign * LARGEST] * 16, [LARGEST] * 16, sign * (1 + step / 64)


def below_the_least_subnormal():
    for factor in (0.25, 0.5, 0.75, -0.25, -0.5, -0.75):
        yield [2.0**-24] + [0] * 15, [factor] * 16, 0


@pytest.mark.parametrize("profile", ["sm_90", "sm_80"])
@pytest.mark.parametrize("cases", [near_ties, beyond_31_bits, below_the_least_subnormal])
def test_the_sum_is_the_models(cases, profile):
    """Each block has one row, one column and one element of C, repeated all over its matrices."""
    sums = list(cases())
    tiles = np.empty((len(sums), 8, 8, 8), np.float16)
    for tile, (row, column, c) in zip(tiles, sums, strict=True):
        tile[:2], tile[2:4], tile[4], tile[5], tile[6:] = row[:8], row[8:], column[:8], column[8:], c
    got = run(BODY, tiles.view(np.uint32), grid=len(sums), numerics=profile).view(np.float16)[::64]
    expected = [matrix_model.product(profile, *each, dict.fromkeys("abcd", "f16")) for each in sums]
    assert [float(each).hex() for each in got] == [each.hex() for each in expected]
