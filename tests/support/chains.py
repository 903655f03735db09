"""Two frames of three kernels, each of which adds 1 to what the one before it wrote."""

import numpy as np

from rrlab import Region
from tests.support.captures import Buffer, Call, Pointer
from tests.support.kernels import HEADER

KERNELS = ("top", "mid", "end")
COUNT = 96
REGIONS = {"*": [Region("in", 0, "u32", COUNT), Region("out", 8, "u32", COUNT)]}
PTX = HEADER + "".join(
    f".entry {kernel}(.param .u64 in, .param .u64 out) {{ .reg .b32 %i, %v; .reg .b64 %in, %out;\n"
    "ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; mad.lo.u32 %i, %ctaid.x, 32, %tid.x;\n"
    "mad.wide.u32 %in, %i, 4, %in; mad.wide.u32 %out, %i, 4, %out;\n"
    "ld.global.u32 %v, [%in]; add.u32 %v, %v, 1; st.global.u32 [%out], %v; }\n"
    for kernel in KERNELS
)


def chain(run, arena=False, faults=()):
    """The calls of one run, whose number decides its addresses and, in an arena, the order and the gaps.

    `faults` gives, by kernel and frame, an element that comes out one too large.
    """
    random = np.random.default_rng(run)
    starts = random.permutation(4) * 1024 + 64 * run if arena else np.arange(4) * 1024
    memory = random.integers(1, 256, 4096 + 256 * run, np.uint8)
    tensors = [memory[start : start + 4 * COUNT].view(np.uint32) for start in starts]
    for tensor in tensors:
        tensor[:] = 0
    calls = []
    for frame in (1, 2):
        tensors[0][:] = np.random.default_rng(100 + frame).integers(1 << 31, size=COUNT)
        for layer, kernel in enumerate(KERNELS):
            before = memory.copy()
            tensors[layer + 1][:] = tensors[layer] + 1
            if (kernel, frame) in faults:
                tensors[layer + 1][faults[kernel, frame]] += 1
            whole = Buffer(run << 40, memory.size, before, memory.copy())
            pointers = [
                Pointer(whole, int(at)) if arena else _alone(whole, int(at)) for at in starts[layer : layer + 2]
            ]
            calls.append(Call(kernel, {0: pointers[0], 8: pointers[1]}, grid=(COUNT // 32, 1, 1)))
    return calls


def _alone(whole, start):
    part = slice(start, start + 4 * COUNT)
    return Pointer(Buffer(whole.base + start, 4 * COUNT, whole.before[part], whole.after[part]))
