"""Text from a capture reaches the terminal and the plots as text."""

import numpy as np

import rrlab

CODES = b"\x1b]0;title\x07"
PRINTING = f""".version 8.7
.target sm_90
.address_size 64
.extern .func (.param .b32 status) vprintf(.param .b64 text, .param .b64 values);
.global .b8 message[] = {{{", ".join(map(str, CODES))}, 10, 0}};
.entry $k_$_$(.param .u64 out) {{
.reg .b64 %rd; .param .b64 text; .param .b64 values; .param .b32 status;
cvta.global.u64 %rd, message; st.param.b64 [text], %rd; st.param.b64 [values], 0;
call (status), vprintf, (text, values);
ld.param.u64 %rd, [out]; st.u32 [%rd], 1;
}}"""


def test_what_a_kernel_prints_and_is_called(run, tmp_path):
    launch = rrlab.Launch.from_arrays(PRINTING, "$k_$_$", [np.zeros(1, np.uint32)], 1, 1)
    launch.save(tmp_path / "capture", rrlab.Result.from_arrays(launch))
    assert "\\x1b]0;title\\x07\n" in run("replay", tmp_path / "capture", "--map", tmp_path / "map.png", status=1)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
