"""A kernel for the stepper's tests, whose every value is plain to see."""

import numpy as np

import rrlab

# out[t] = 1 / in[63 - t], passed through shared memory, for the threads below 40.
PTX = """.version 8.7
.target sm_90
.address_size 64
.file 1 "/home/someone/secret/flip.cu"
.entry flip(.param .u64 in, .param .u64 out) {
  .reg .pred %p; .reg .b32 %t, %a; .reg .b64 %in, %out; .reg .f32 %x, %y, %z;
  .shared .align 4 .b8 tile[256];
  ld.param.u64 %in, [in];
  ld.param.u64 %out, [out];
  mov.u32 %t, %tid.x;
  mad.wide.u32 %in, %t, 4, %in;
  .loc 1 7 0
  ld.global.f32 %x, [%in]; // <img src=x onerror="document.title = 'markup'">
  mov.u32 %a, tile;
  mad.lo.u32 %a, %t, 4, %a;
  st.shared.f32 [%a], %x;
  bar.sync 0;
  mad.lo.s32 %a, %t, -8, %a;
  ld.shared.f32 %y, [%a+252];
  .loc 1 9 0
  rcp.rn.f32 %z, %y;
  mad.wide.u32 %out, %t, 4, %out;
  setp.lt.u32 %p, %t, 40;
  @%p st.global.f32 [%out], %z;
  ret;
}
"""


def line_of(text):
    return next(number for number, line in enumerate(PTX.splitlines(), 1) if text in line)


def flip_launch():
    """in[i] is i - 60, so thread 3 divides by zero."""
    arrays = [np.arange(64, dtype=np.float32) - 60, np.zeros(64, np.float32)]
    return rrlab.Launch.from_arrays(PTX, "flip", arrays, 1, 64)
