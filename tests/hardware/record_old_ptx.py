"""Record tests/data/old_ptx.npz on a card: python -m tests.hardware.record_old_ptx FILE

Each kernel has an old header, and those of the statements below that ptxas accepts under it.
"""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.hardware.record_asynchronous import record, save
from tests.hardware.record_matrices import is_accepted

HEADERS = [(1.3, "sm_13"), (1.4, "sm_10"), (1.4, "sm_13"), (2.3, "sm_13"), (2.3, "sm_20"), (5.0, "sm_35")]
# Over the f32 a, b and c and the f64 x and y, with a result in d, n or z.
STATEMENTS = [
    *(f"{name}.f32 d, a, b" for name in ("add", "sub.rz", "mul", "mul.rn", "add.sat", "min", "max")),
    *(f"{name}.f32 d, a, b" for name in ("div", "div.approx", "div.full", "div.rn")),
    *(f"{name}.f32 d, a" for name in ("abs", "neg", "mov", "rcp.rn", "sqrt.rn")),
    *(f"{name}{how}.f32 d, a" for name in "rcp sqrt rsqrt sin cos lg2 ex2".split() for how in ("", ".approx")),  # noqa: SIM905
    *(f"{name}.f32 d, a, b, c" for name in ("mad", "mad.sat", "mad.rn", "fma.rn", "slct.f32")),
    *("set.gt.u32.f32 n, a, b", "set.eq.f32.f32 d, a, b", "setp.lt.f32 p, a, b; selp.f32 d, a, c, p"),
    *(f"cvt.{how}f32.f32 d, a" for how in ("", "sat.", "rpi.", "rmi.")),
    *("cvt.rpi.s32.f32 n, a", "cvt.rpi.s64.f32 z, a", "cvt.rmi.s64.f32 z, a", "cvt.f64.f32 z, a"),
    *("cvt.rn.f32.f64 d, x", "cvt.rp.f32.f64 d, x", "cvt.rp.f16.f32 h, a; cvt.f32.f16 d, h"),
    *("add.f64 z, x, y", "mad.f64 z, x, y, y", "div.f64 z, x, y", "rcp.f64 z, x", "sqrt.f64 z, x"),
    *("mul24.lo.s32 n, t, -77", "mov.u16 h, %tid.x; cvt.u32.u16 n, h", "mov.u16 h, %ntid.x; cvt.u32.u16 n, h"),
    *(f"setp.ne.u32 p, t, 40; vote.{mode}.pred p, p; selp.u32 n, 1, 2, p" for mode in ("all", "any", "uni")),
    "setp.lt.f32 p, a, b; vote.ballot.b32 n, p",
    *(f"shfl.{mode}.b32 n|p, t, 3, {0 if mode == 'up' else 31}" for mode in ("up", "down", "bfly", "idx")),
]
_EDGES = np.array([3, 0x807FFFFF, 0x00800001, 0x80000000, 0x3F800801, 0xBE800000, 0xC3020000, 0x7F000000], np.uint32)


def _operands():
    singles = np.array([(a, b, a ^ 0x80000001, 0) for a, b in itertools.product(_EDGES, _EDGES)], np.uint32)
    return np.hstack([singles, (np.abs(singles[:, :2].view(np.float32)) * np.float64(1.0001) + 1e-60).view(np.uint32)])


def _kernel(version, target, statements):
    data, parameters = _operands(), [".param .u64 in", ".param .u64 out"]
    start = f"({', '.join(parameters)}) {{" if version >= 1.4 else f"{{ {'; '.join(parameters)};"
    lines = [
        f".version {version}\n.target {target}\n{'.address_size 64' * (version >= 2.3)}\n.entry k {start}",
        ".reg .f32 a, b, c, d; .reg .f64 x, y; .reg .b64 i, o, z; .reg .b32 t, n; .reg .b16 h; .reg .pred p;",
        "ld.param.u64 i, [in]; ld.param.u64 o, [out]; cvt.u32.u16 t, %tid.x; mul.wide.u32 z, t, 8; add.u64 o, o, z;",
        "mul.wide.u32 z, t, 32; add.u64 i, i, z; ld.global.v4.f32 {a, b, c, d}, [i];",
    ]
    for number, statement in enumerate(statements):
        result = statement.rpartition("; ")[2].split()[1][0]
        doubles = "ld.global.v2.f64 {x, y}, [i+16]; " if ", x" in statement else ""
        place = f"[o+{8 * len(data) * number}]"
        lines.append(f"{doubles}{statement}; st.global.b{64 if result == 'z' else 32} {place}, {result};")
    launch = {"grid": 1, "block": len(data), "data": data.view(np.uint8), "size": 8 * len(data) * len(statements)}
    return {"name": f"{version} {target}", "family": "old", "ptx": "\n".join([*lines, "exit; }\n"])} | launch


def kernels():
    with ThreadPoolExecutor() as pool:
        for version, target in HEADERS:
            wanted = [each for each in STATEMENTS if target != "sm_10" or "f64" not in each]
            verdicts = pool.map(is_accepted, [[_kernel(version, target, [each])] for each in wanted])
            yield _kernel(version, target, list(itertools.compress(wanted, verdicts)))


if __name__ == "__main__":
    save(sys.argv[1], [(kernel, record(kernel)) for kernel in kernels()])
