"""Record what the manual leaves to the card: python -m tests.hardware.record_semantics

It needs a card and nvcc, and rewrites tests/data/semantics.npz.
"""

import itertools
import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from rrlab.machine.registers import TYPES
from tests.hardware.gpu import run_on_gpu
from tests.support import sweep
from tests.support.kernels import launch_of
from tests.support.vectors import DATA

THREADS = 128
_OPERANDS = "mad.wide.u32 %rd1, %t, 32, %in; mad.wide.u32 %rd2, %t, 32, %out;"


def carry_chains():
    for first, second in itertools.product(("add", "sub"), ("addc", "subc", "madc.lo")):
        more = ", %r1" * second.startswith("mad")
        body = f"""{_OPERANDS} ld.global.u32 %r1, [%rd1]; ld.global.u32 %r2, [%rd1+8];
            {first}.cc.u32 %r3, %r1, %r2; {second}.cc.u32 %r4, %r2, %r1{more}; addc.u32 %r5, 0, 0; subc.u32 %r6, 0, 0;
            st.global.v4.u32 [%rd2], {{%r3, %r4, %r5, %r6}};"""
        yield f"{first}.cc {second}.cc", body, ("u32", "u32")


def atomics():
    """Each thread has its own cell, and stores the old value beside the new."""
    forms = [f"{name}.{kind}" for name in ("add", "min", "max") for kind in ("u32", "s32", "u64")]
    forms += ["min.s64", "max.s64", "inc.u32", "dec.u32", "add.f32", "add.f64", "exch.b64", "cas.b16", "cas.b64"]
    forms += [f"{name}.b{bits}" for name in ("and", "or", "xor") for bits in (32, 64)]
    forms += [f"add.noftz.{kind}" for kind in ("f16", "f16x2", "bf16", "bf16x2")]
    for form, space in itertools.product(forms, ("global", "shared")):
        kind = form.rpartition(".")[2]
        bits = TYPES[kind].bits
        body = f""".shared .align 8 .b8 cells[{8 * THREADS}]; .reg .b{bits} old, x, y; {_OPERANDS}
            ld.global.b{bits} x, [%rd1]; ld.global.b{bits} y, [%rd1+8]; mov.u64 %rd3, cells;
            mad.wide.u32 %rd3, %t, 8, %rd3;
            {"mov.u64 %rd3, %rd2;" * (space == "global")} st.{space}.b{bits} [%rd3], x;
            atom.{space}.{form} old, [%rd3], y{", 5" * ("cas" in form)};
            ld.volatile.{space}.b{bits} x, [%rd3]; st.global.b{bits} [%rd2+8], x; st.global.b{bits} [%rd2+16], old;"""
        yield f"atom.{space}.{form}", body, (kind, kind)
    vectors = [f"{name}.noftz.v2.{kind}" for name in ("add", "min", "max") for kind in ("f16x2", "bf16x2")]
    for form in ("add.v2.f32", *vectors):
        body = f"""{_OPERANDS} ld.global.u32 %r1, [%rd1]; ld.global.u32 %r2, [%rd1+8];
            st.global.v2.u32 [%rd2], {{%r1, %r2}};
            atom.global.{form} {{%r3, %r4}}, [%rd2], {{%r2, %r1}}; st.global.v2.u32 [%rd2+8], {{%r3, %r4}};"""
        yield f"atom.global.{form}", body, (form.rpartition(".")[2],) * 2


def single_cases():
    names = ["%reserved_smem_offset_" + each for each in ("begin", "end", "cap", "0", "1")]
    names += ["%total_smem_size", "%aggr_smem_size", "%dynamic_smem_size", "%cluster_nctarank", "%lanemask_le", "few"]
    reads = "".join(
        f"mov.u32 %r1, {name}; st.global.u32 [%out+{4 * number}], %r1;" for number, name in enumerate(names)
    )
    bodies = {
        "special registers": f".shared .b8 few[300]; st.volatile.shared.u8 [few], 0; {reads}",
        "lanes that store to one address": """shr.u32 %r1, %t, 3; mad.wide.u32 %rd1, %r1, 4, %out;
            st.global.u32 [%rd1], %t;""",
        "lanes that store to one shared address": """.shared .u32 cells[32]; shr.u32 %r1, %t, 3; mov.u32 %r2, cells;
            mad.lo.u32 %r2, %r1, 4, %r2; st.shared.u32 [%r2], %t; bar.sync 0; ld.shared.u32 %r1, [%r2];
            st.global.u32 [%mine], %r1;""",
        "lanes that exchange at one address": """shr.u32 %r1, %t, 3; mad.wide.u32 %rd1, %r1, 4, %out;
            atom.global.exch.b32 %r1, [%rd1+1024], %t; st.global.u32 [%mine], %r1;""",
        "a shuffle from an exited lane": """ld.global.u32 %r2, [%in+8]; add.u32 %r2, %r2, %t; and.b32 %r1, %t, 16;
            setp.ne.u32 %p1, %r1, 0; @%p1 exit; shfl.sync.down.b32 %r1, %r2, 8, 31, 0xFFFF;
            st.global.u32 [%mine], %r1;""",
        "an elected lane": """and.b32 %r1, %t, 31; setp.lt.u32 %p1, %r1, 5; @%p1 exit; elect.sync %r1|%p2, 0xFFFFFFE0;
            @%p2 add.u32 %r1, %r1, 100; st.global.u32 [%mine], %r1;""",
    }
    for name, body in bodies.items():
        yield name, body, ("u32", "u32")


def kernels():
    for name, body, kinds in (*carry_chains(), *atomics(), *single_cases()):
        yield (
            name,
            launch_of(body).defaults.ptx,
            " ".join(kinds),
            sweep.operands(kinds)[3 :: sweep.THREADS // THREADS - 1],
        )
    source = Path(__file__).with_name("control.cu")
    for case, name in re.findall(r"CASE == (\d+)  // (.*)", source.read_text()):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["nvcc", "-ptx", "-arch=sm_90", f"-DCASE={case}", source.resolve()], cwd=folder, check=True)
            ptx = Path(folder, "control.ptx").read_text()
        yield name, ptx, "noise", np.random.default_rng(0).integers(1 << 32, size=1024, dtype=np.uint32)


if __name__ == "__main__":
    index, arrays = [], {}
    for name, ptx, key, data in kernels():
        arrays[key] = np.ascontiguousarray(data).view(np.uint8).ravel()
        arrays[f"out/{name}"] = run_on_gpu(ptx, arrays[key], 32 * THREADS, 1, THREADS)
        form = {"name": name, "family": "semantics", "ptx": ptx, "grid": 1, "block": THREADS}
        index.append(form | {"input": key, "output": f"out/{name}"})
    np.savez_compressed(DATA / "semantics.npz", index=json.dumps(index), **arrays)
