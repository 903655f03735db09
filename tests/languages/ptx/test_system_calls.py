import numpy as np
import pytest

import rrlab
from rrlab.machine.runtime.printing import format_like_c
from tests.support.kernels import launch_of, output, run
from tests.support.system_calls import ASSERTFAIL, HEAP, VPRINTF, string

PRINT = """
    .local .align 8 .b8 list[16]; st.local.u32 [list], %i; st.local.f64 [list+8], 0.5;
    cvta.local.u64 %rd1, list; setp.lt.u32 %p1, %t, 2; @%p1 call (%r1), vprintf, (pattern, %rd1);
    st.global.u32 [%mine], %r1;
"""


def test_printf_comes_out_in_block_order_and_returns_its_count():
    launch = launch_of(PRINT, grid=300, declarations=VPRINTF + string("pattern", "%d: %.2f\n"))
    result = rrlab.replay(launch, threads=4)
    assert result.printed == "".join(f"{32 * block + lane}: 0.50\n" for block in range(300) for lane in (0, 1))
    assert output(result)[:3].tolist() == [2, 2, 0]


@pytest.mark.parametrize(
    ("pattern", "arguments", "text"),  # as C defines them
    [
        ("%d|%5u|%-4x|%#o|%#x", np.array([-3, -3, 255, 8, 0], "i4"), "-3|4294967293|ff  |010|0"),
        ("%hd|%c|%%|%+05d|%.3d", np.array([70000, 122, 42, 7], "i4"), "4464|z|%|+0042|007"),
        ("%lld|%lu|%p|%p", np.array([-1 << 40, -1, 0, 0x1234]), "-1099511627776|18446744073709551615|(nil)|0x1234"),
        ("%8.3f|%e|%g|%a|%.0f", np.array([3.14159, 1e-7, 1e21, 1.5, 2.5]), "   3.142|1.000000e-07|1e+21|0x1.8p+0|2"),
        ("%f|%F|%6g", np.array([-np.nan, np.inf, -np.inf]), "-nan|INF|  -inf"),
    ],
)
def test_conversions(pattern, arguments, text):
    assert format_like_c(pattern, arguments.tobytes(), str)[0] == text


def test_a_failed_assertion_gives_its_message_and_what_was_printed():
    strings = {"pattern": "seen %d\n", "message": "x < 3", "file": "a.cu", "function": "void k()"}
    declarations = VPRINTF + ASSERTFAIL + "".join(string(*each) for each in strings.items())
    body = PRINT + "setp.eq.u32 %p1, %i, 35; @%p1 call __assertfail, (message, file, 17, function, 1);"
    assert run(body, declarations=declarations)[0] == 1
    with pytest.raises(rrlab.Error, match=r"(?s)`x < 3` of void k\(\) at a.cu:17.*\(1, 0, 0\), thread \(3.*seen 33"):
        run(body, grid=2, declarations=declarations)


def test_malloc_gives_each_thread_its_own_memory():
    body = """
        call (%rd1), malloc, (20); st.u32 [%rd1+16], %i; bar.sync 0; ld.u32 %r1, [%rd1+16]; call free, (%rd1);
        st.global.u32 [%mine], %r1;
    """
    np.testing.assert_array_equal(run(body, grid=3, block=64, declarations=HEAP), np.arange(192))
