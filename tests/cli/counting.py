"""A launch that adds each element's index to it in two blocks of four threads, and ports of it."""

import numpy as np

import rrlab

_PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry NAME(.param .u64 p) {
  .reg .u64 %p; .reg .u32 %i, %b, %n, %v; .reg .pred %wrong;
  mov.u32 %b, %ctaid.x; mov.u32 %n, %ntid.x; mov.u32 %i, %tid.x; mad.lo.u32 %i, %b, %n, %i;
  ld.param.u64 %p, [p]; mad.wide.u32 %p, %i, 4, %p;
  ld.global.u32 %v, [%p]; add.u32 %v, %v, %i;
  setp.eq.u32 %wrong, %i, WRONG; @%wrong add.u32 %v, %v, 1;
  st.global.u32 [%p], %v;
}"""


def _code(name, wrong_at=None):
    return _PTX.replace("NAME", name).replace("WRONG", str(99 if wrong_at is None else wrong_at))


def write_capture(folder, is_recorded=True):
    launch = rrlab.Launch.from_arrays(_code("count"), "count", [np.full(8, 10, np.uint32)], 2, 4)
    recorded = rrlab.replay(launch).replace({"arg0": np.arange(10, 18, dtype=np.uint32)}) if is_recorded else None
    launch.save(folder, recorded)
    return folder


def write_port(folder, wrong_at=None):
    (folder / "port.ptx").write_text(_code("ported", wrong_at))
    return folder / "port.ptx"
