"""Build code objects from assembly or HIP with clang, and run single instructions on chosen registers."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import rrlab

TARGETS = ("gfx1100", "gfx1201")
CLANG = os.environ.get("RRLAB_TEST_CLANG", "clang-19")

needs_clang = pytest.mark.skipif(
    not (os.environ.get("CI") or shutil.which(CLANG)), reason="needs clang-19, lld-19 and llvm-19 (Debian has them)"
)
on_both_targets = pytest.mark.parametrize("target", TARGETS)

_FOLDER = tempfile.TemporaryDirectory()
_KERNEL = """
.text
.globl test
.p2align 8
.type test,@function
test:
{body}
.rodata
.p2align 6
.amdhsa_kernel test
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_wavefront_size32 1
  .amdhsa_next_free_vgpr 256
  .amdhsa_next_free_sgpr 106
  .amdhsa_float_denorm_mode_32 3
  .amdhsa_group_segment_fixed_size 4096
  .amdhsa_private_segment_fixed_size 256
  .amdhsa_enable_private_segment 1
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.target: amdgcn-amd-amdhsa--{target}
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: test, .symbol: test.kd, .kernarg_segment_size: {size}, .kernarg_segment_align: 8, .wavefront_size: 32,
     .group_segment_fixed_size: 4096, .private_segment_fixed_size: 256, .sgpr_count: 106, .vgpr_count: 256,
     .max_flat_workgroup_size: 1024}}
...
.end_amdgpu_metadata
"""


def _built(name, text, *options):
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    (folder / name).write_text(text, encoding="utf-8")
    done = subprocess.run([CLANG, *options, name, "-o", "port.hsaco"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "port.hsaco"


@functools.cache
def assembled(body, target, arguments_size=24):
    """The path of an object with the kernel `test`. It finds its arguments at s[0:1], and keeps subnormals."""
    text = _KERNEL.format(body=body, target=target, size=arguments_size)
    return _built("port.s", text, "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib")


@functools.cache
def compiled(source, target, *options):
    """The path of an object from HIP that needs no header of ROCm's. Nothing is contracted."""
    fixed = "-x hip --cuda-device-only -nogpuinc -nogpulib --no-gpu-bundle-output -ffp-contract=off -c"
    return _built("port.cu", source, *fixed.split(), "-fdebug-compilation-dir=.", f"--offload-arch={target}", *options)


def port_of(code, arguments, grid=1, block=32, kernel="test", shared=0):
    return rrlab.open_port(rrlab.Launch.from_arrays(None, kernel, arguments, grid, block, shared), code)


def wave_port(text, inputs, outputs, target="gfx1100", memory=None):
    """A port that sets the registers of `inputs`, runs some lines of assembly, and stores those named in `outputs`.

    Inputs are 32-bit arrays or integers. A vector register takes one element for each lane, and any other register
    one for each wave; they are repeated as needed. `scc` and `exec_lo` count as registers. The lines may use all up
    to s99 and v249. `memory` is an array whose address is in s[98:99], and which is the region "arg2".
    """
    words = {name: _as_words(values) for name, values in inputs.items()}
    waves = max([1, *(-(-len(each) // 32) if _is_vector(name) else len(each) for name, each in words.items())])
    given = np.zeros((waves, max(len(words), 1), 32), np.uint32)
    for row, (name, each) in enumerate(words.items()):
        given[:, row] = np.resize(each, (waves, 32 if _is_vector(name) else 1))

    block = "ttmp9" if target.startswith("gfx12") else "s2"
    lines = ["s_load_b128 s[100:103], s[0:1], 0", "s_load_b64 s[98:99], s[0:1], 16", "v_lshlrev_b32 v250, 2, v0"]
    for register, count in (("v251", len(words)), ("v252", len(outputs))):
        lines += [f"v_mad_u32_u24 {register}, {block}, {128 * count}, v250"]
    for name in sorted(words, key=lambda name: name in ("scc", "exec_lo") and 1 + (name == "exec_lo")):
        row = list(words).index(name)
        lines += [f"v_add_nc_u32 v253, {128 * row}, v251", "global_load_b32 v253, v253, s[100:101]"]
        if _is_vector(name):
            lines += [f"v_mov_b32 {name}, v253"]
        else:
            lines += [
                "v_readfirstlane_b32 s104, v253",
                "s_cmp_lt_u32 0, s104" if name == "scc" else f"s_mov_b32 {name}, s104",
            ]
    lines += [text, "s_mov_b32 s104, exec_lo", "s_cselect_b32 s105, 1, 0", "s_mov_b32 exec_lo, -1"]
    for row, name in enumerate(outputs):
        lines += [f"v_mov_b32 v254, { {'exec_lo': 's104', 'scc': 's105'}.get(name, name) }"]
        lines += [f"v_add_nc_u32 v253, {128 * row}, v252", "global_store_b32 v253, v254, s[102:103]"]
    results = np.zeros((waves, max(len(outputs), 1), 32), np.uint32)
    return port_of(assembled("\n".join([*lines, "s_endpgm"]), target), [given, results, memory], waves)


def run(text, inputs, outputs, target="gfx1100", memory=None, **options):
    """The registers named in `outputs` after `wave_port` has run, as u32, and "memory" if that was given.

    A vector register has an element for each lane of each wave, and any other one for each wave.
    """
    outputs = outputs.split() if isinstance(outputs, str) else list(outputs)
    result = rrlab.replay(wave_port(text, inputs, outputs, target, memory), progress=False, **options)
    stored = result.view("arg1").values
    found = {
        name: stored[:, row].ravel() if _is_vector(name) else stored[:, row, 0] for row, name in enumerate(outputs)
    }
    return found if memory is None else found | {"memory": result.view("arg2").values}


def _is_vector(name):
    return re.fullmatch(r"v\d+", name) is not None


def _as_words(values):
    values = np.atleast_1d(values)
    if isinstance(values.flat[0], np.int64):
        return values.astype(np.uint32).ravel()
    return np.ascontiguousarray(values).view(np.uint32).ravel()
