"""Record kernels that the driver contracts and folds: python -m tests.hardware.record_fusion [SEEDS] [FILE.npz]

It needs a card, and rewrites tests/data/fusion.npz. With more seeds and another file, it measures the model.
"""

import collections
import itertools
import json
import sys
from pathlib import Path

import numpy as np

from tests.hardware.gpu import run_on_gpu
from tests.support import random_kernels, vectors

# Over the inputs a, b, c and e, with the results d and f. A guarded store ends a basic block.
_SPLIT = "@p st.global.f32 [o+16], e;"
SEQUENCES = {
    "factor redefined": "mul.f32 x, a, b; mov.f32 a, e; add.f32 d, x, a;",
    "lone product first": "mul.f32 x, a, b; mul.f32 y, c, e; add.f32 f, x, a; add.f32 d, x, y;",
    "shared product": "mul.f32 x, a, b; mul.f32 y, c, e; add.f32 d, x, y; sub.f32 f, y, x;",
    "dead use": "mul.f32 x, a, b; add.f32 d, x, c; mul.f32 y, x, e;",
    "guarded in place": "mul.f32 d, a, b; @p add.f32 d, d, c;",
    "times minus one": "mul.f32 x, a, b; mul.f32 y, x, 0fBF800000; add.f32 d, y, c;",
    "packed and unpacked": "mul.f32 x, a, b; mov.b64 w, {x, e}; mov.b64 {y, f}, w; add.f32 d, y, c;",
    "split": f"mul.f32 x, a, b; {_SPLIT} add.f32 d, x, c;",
    "constant guard": f"mov.pred p, -1; mul.f32 x, a, b; {_SPLIT} add.f32 d, x, c;",
    "split by division": "mul.f32 x, a, b; div.rn.f32 y, c, e; add.f32 d, x, y;",
    "literal factor": f"mul.f32 x, a, 1.7; {_SPLIT} add.f32 d, x, c;",
    "factor in constant memory": f"ld.const.f32 y, [table+4]; mul.f32 x, a, y; {_SPLIT} add.f32 d, x, c;",
    "reciprocal first": "rcp.approx.f32 x, a; mul.f32 y, c, e; add.f32 d, x, y;",
    "quotient": "div.full.f32 x, a, b; sub.f32 d, c, x; div.full.f32 y, a, 13.0; add.f32 f, y, c;",
    "folded divisor": "mov.u32 t, 1000; cvt.rn.f32.u32 y, t; div.full.f32 d, a, y; div.approx.ftz.f32 f, a, 0.77;",
    "folded extremes": "div.full.f32 d, a, 0f7F500000; div.approx.f32 f, a, 0f7E900000;",
    "folded functions": "add.f32 y, 13.0, 13.0; sin.approx.f32 d, y; lg2.approx.ftz.f32 f, y;",
    "folded subnormals": "ex2.approx.f32 d, 0fC3020001; sin.approx.f32 f, 0f00000013;",
    "folded but for fma": "mov.f32 y, 3.3; fma.rn.f32 y, y, y, y; sin.approx.f32 d, y; tanh.approx.f32 f, 0.8;",
}


def sequence_kernel(body):
    return f""".version 8.7
.target sm_90
.address_size 64
.const .f32 table[2] = {{1.5, 2.7}};
.visible .entry k(.param .u64 in, .param .u64 out) {{
.reg .f32 a, b, c, d, e, f, x, y; .reg .b64 i, o, w; .reg .b32 t; .reg .pred p;
ld.param.u64 i, [in]; ld.param.u64 o, [out]; mov.u32 t, %tid.x; setp.gt.u32 p, t, 7;
mad.wide.u32 i, t, 16, i; mad.wide.u32 o, t, 32, o; ld.global.v4.f32 {{a, b, c, e}}, [i]; mov.f32 f, 0.0;
{body}
st.global.v2.f32 [o], {{d, f}}; ret;
}}"""


def kernels(seeds):
    """The name, family, type and text of each."""
    for name, body in SEQUENCES.items():
        yield name, "folding" if name.startswith("folded") else "sequence", "f32", sequence_kernel(body)
    for type_name, shape, seed in itertools.product(random_kernels.TYPES, random_kernels.SHAPES, range(seeds)):
        yield f"{type_name} {shape} {seed}", shape, type_name, random_kernels.kernel(type_name, shape, seed)


def record(seeds, file):
    arrays = {type_name: random_kernels.operands(type_name) for type_name in random_kernels.TYPES}
    index = []
    for name, family, type_name, ptx in kernels(seeds):
        arrays[name] = run_on_gpu(ptx, arrays[type_name], random_kernels.OUTPUT_BYTES, 1, random_kernels.LANES)
        launch = {"ptx": ptx, "grid": 1, "block": random_kernels.LANES, "input": type_name, "output": name}
        index.append({"name": name, "family": family, **launch})
    np.savez_compressed(file, index=json.dumps(index), **arrays)


def report(file):
    matches = collections.defaultdict(list)
    for form in vectors.forms(file):
        matches[form["family"]].append(np.array_equal(vectors.replayed(form, fuse=True), vectors.recorded(form)))
    for family, each in matches.items():
        print(f"{family}: {sum(each)} of {len(each)}")


if __name__ == "__main__":
    path = Path(sys.argv[2]).resolve() if sys.argv[2:] else vectors.DATA / "fusion.npz"
    record(int(sys.argv[1]) if sys.argv[1:] else 4, path)
    report(path)
