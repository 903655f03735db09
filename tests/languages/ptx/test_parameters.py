"""Parameters that are aligned to more than 16 bytes lie where the chip's constant bank puts them."""

import numpy as np
import pytest

import rrlab
from tests.support.kernels import HEADER, output

VALUES = np.arange(100, 132, dtype=np.uint32)


def kernel(alignment, more=""):
    """It stores a word of the structure, the parameter after it, and the low bits of the structure's address."""
    return f"""{HEADER}.entry k(.param .u64 .ptr .align 256 unused, .param .u64 out, // .align 4,
    .param .align {alignment} .b8 s[128], .param .u32 last{more}) {{ .reg .b32 %r<4>; .reg .b64 %rd<2>;
    ld.param.u32 %r0, [s+4]; ld.param.u32 %r1, [last]; cvta.param.u64 %rd1, s; cvt.u32.u64 %r2, %rd1;
    and.b32 %r2, %r2, {alignment - 1}; ld.param.u64 %rd0, [out]; st.global.v4.u32 [%rd0], {{%r0, %r1, %r2, 0}}; }}"""


def launch_with(ptx, *by_value):
    return rrlab.Launch.from_arrays(ptx, "k", [VALUES, np.zeros(4, np.uint32), *by_value], 1, 1)


# The offsets are those that ptxas 13.0 writes into cubins for sm_90, sm_80 and sm_100.
@pytest.mark.parametrize(
    ("alignment", "offset"), [(32, 16), (64, 48), (128, 112), (32, 32), (64, 32), (128, 32), (64, 64), (128, 128)]
)
def test_the_size_of_the_arguments_tells_their_layout(alignment, offset):
    launch = launch_with(kernel(alignment), bytes(offset - 16) + VALUES.tobytes() + bytes([7, 0, 0, 0]))
    assert output(rrlab.replay(launch)).tolist() == [101, 7, 0, 0]
    port = rrlab.open_port(launch, kernel(alignment, more=", .param .u64 scratch"))
    assert output(rrlab.replay(port)).tolist() == [101, 7, 0, 0]


@pytest.mark.parametrize(("alignment", "offset"), [(16, 16), (32, 16), (64, 48), (128, 112)])
def test_from_arrays_lays_them_out_as_sm_90_does(alignment, offset):
    launch = launch_with(kernel(alignment), VALUES.tobytes(), np.uint32(7))
    assert launch.args[offset:] == VALUES.tobytes() + bytes([7, 0, 0, 0])
    assert output(rrlab.replay(launch)).tolist() == [101, 7, 0, 0]
