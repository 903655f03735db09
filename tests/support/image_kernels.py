"""A kernel around one statement on an image, for a card and for the interpreter alike."""

import numpy as np

import rrlab
from tests.support.kernels import HEADER

# A thread's operands are the eight words x, y, u, v, a, b, c, d, and its results are the last four. The registers
# ha to hd hold the low halves of those, and ab and cd their pairs, for a statement that names them.
_KERNEL = """.entry k(.param .u64 image, .param .u64 in, .param .u64 out) {
.reg .b64 h, from, to, ab, cd; .reg .b32 i, x, y, u, v, a, b, c, d; .reg .b16 ha, hb, hc, hd; .reg .pred p;
ld.param.u64 h, [image]; ld.param.u64 from, [in]; ld.param.u64 to, [out];
mov.u32 i, %ctaid.x; mov.u32 x, %tid.x; mad.lo.u32 i, i, 32, x; mad.wide.u32 from, i, 32, from;
ld.global.v4.b32 {x, y, u, v}, [from]; ld.global.v4.b32 {a, b, c, d}, [from+16]; mad.wide.u32 to, i, 16, to;
STATEMENT
st.global.v4.b32 [to], {a, b, c, d}; }"""


def kernel_text(statement):
    lines = [f"{statement};"]
    if "{ha" in statement:
        lines = [*(f"cvt.u16.u32 h{r}, {r};" for r in "abcd"), *lines, *(f"cvt.u32.u16 {r}, h{r};" for r in "abcd")]
    if "{ab" in statement or " ab" in statement:
        lines = ["mov.b64 ab, {a, b}; mov.b64 cd, {c, d};", *lines, "mov.b64 {a, b}, ab; mov.b64 {c, d}, cd;"]
    return HEADER + _KERNEL.replace("STATEMENT", " ".join(lines))


def operands_of(**columns):
    """[threads, 8] words, from f32 or integer columns named x, y, u, v, a, b, c and d."""
    words = np.zeros((max(np.size(column) for column in columns.values()), 8), np.uint32)
    for name, given in columns.items():
        column = np.asarray(given)
        words[:, "xyuvabcd".index(name)] = (
            column.astype(np.float32).view(np.uint32) if column.dtype.kind == "f" else column
        )
    return words


def image_launch(statement, image, operands):
    """The last warp is filled up with copies of the last thread."""
    padded = np.pad(operands, ((0, -len(operands) % 32), (0, 0)), "edge")
    arguments = [image, padded, np.zeros((len(padded), 4), np.uint32)]
    return rrlab.Launch.from_arrays(kernel_text(statement), "k", arguments, len(padded) // 32, 32)


def results(run):
    return run.buffers[1].view(np.uint32).reshape(-1, 4)
