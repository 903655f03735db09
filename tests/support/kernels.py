"""Run a few lines of PTX."""

import numpy as np

import rrlab

HEADER = ".version 8.7\n.target sm_90\n.address_size 64\n"
# It is one line, so that the body starts on line 5 when there are no declarations.
_OPENING = (
    ".visible .entry k(.param .u64 in, .param .u64 out) { .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>; "
    ".reg .b64 %rd<8>, %in, %out, %mine; .reg .b32 %t, %b, %i; ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; "
    "mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %i, %ntid.x; mad.lo.u32 %i, %b, %i, %t; "
    "mad.wide.u32 %mine, %i, 4, %out;\n"
)
FIRST_LINE = 5


def launch_of(body, data=(0,), *, grid=1, block=32, words=None, declarations="", shared=0):
    """The body has `%in`, `%out`, the indices `%t`, `%b` and `%i`, and `%mine`, which points at out[%i]."""
    data = np.asarray(data, None if isinstance(data, np.ndarray) else np.uint32)
    out = np.zeros(words or np.prod(grid) * np.prod(block), np.uint32)
    return rrlab.Launch.from_arrays(
        f"{HEADER}{declarations}{_OPENING}{body}\n}}", "k", [data, out], grid, block, shared
    )


def output(result):
    return result.buffers[1].view(np.uint32)


def run(body, data=(0,), *, numerics="sm_90", threads=None, fuse=None, **shape):
    """The words of `out` afterwards."""
    launch = launch_of(body, data, **shape)
    return output(rrlab.replay(launch, numerics=numerics, threads=threads, fuse=fuse, progress=False))


def apply(statement, *columns, result=np.uint32, numerics="sm_90"):
    """Apply a statement over the registers d, a, b and c to arrays, whose element sizes are the registers'."""
    count = len(columns[0])
    arrays = [np.resize(column, -(-count // 32) * 32) for column in columns]
    arrays.append(np.zeros(len(arrays[0]), result))
    names = [*"abc"[: len(columns)], "d"]
    widths = {name: 8 * array.itemsize for name, array in zip(names, arrays, strict=True)}
    text = f"{HEADER}.entry k({', '.join(f'.param .u64 {name}s' for name in names)}) {{ .reg .b32 %i;"
    text += "mad.lo.u32 %i, %ctaid.x, 32, %tid.x;"
    for name, width in widths.items():
        text += f".reg .b{width} {name}; .reg .b64 %{name}; ld.param.u64 %{name}, [{name}s];"
        text += f"mad.wide.u32 %{name}, %i, {width // 8}, %{name}; ld.global.b{width} {name}, [%{name}];"
    text += f"\n{statement};\nst.global.b{widths['d']} [%d], d; }}"
    launch = rrlab.Launch.from_arrays(text, "k", arrays, len(arrays[0]) // 32, 32)
    return rrlab.replay(launch, numerics=numerics, progress=False).buffers[len(columns)].view(result)[:count]
