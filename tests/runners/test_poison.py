import numpy as np
import pytest

from rrlab.runners.poison import poisoned
from tests.support.kernels import launch_of

START = np.arange(100, 164, dtype=np.uint32)


@pytest.mark.parametrize(
    ("update", "is_spared"),
    [
        ("ld.global.u32 %r1, [%rd1]; add.u32 %r1, %r1, 1; st.global.u32 [%rd1], %r1;", False),
        ("red.global.add.u32 [%rd1], 1;", True),
    ],
)
def test_in_one_buffer_only_what_is_never_read_is_poisoned(update, is_spared):
    body = f"mad.wide.u32 %rd1, %i, 4, %in; {update} st.global.u32 [%rd1+128], %i;"
    launch, notes = poisoned(launch_of(body, START, grid=2, block=16))
    updated, overwritten = launch.allocations[0].read().view("<u4").reshape(2, 32)
    assert (updated == START[:32]).all()
    assert (overwritten == (START[32:] if is_spared else ~np.arange(32, dtype=np.uint32))).all()
    assert notes[0].startswith(f"Poisoned {0 if is_spared else 128} of the 256 bytes written in alloc 0. The kernel")
