"""A small kernel with weights, an arena, a further buffer, a texture and a surface: in NumPy, PTX and GLSL."""

import json
import shutil

import numpy as np
from click.testing import CliRunner

from rrlab.cli import main
from tests.support.captures import Array, Buffer, Call, Pointer, Surface, Texture, texture_created, write_bridge
from tests.support.vulkan import compile_shader

INPUT, OUTPUT, TOTALS, NULL_TEXTURE, WEIGHTS, TEXTURE, SURFACE = range(8, 64, 8)
SIDECAR = {
    "kernel": "demo",
    "block": [8, 2, 1],
    "textures": [NULL_TEXTURE, TEXTURE],
    "surfaces": [[SURFACE, "r32f"]],
    "buffers": [TOTALS],
    "written_buffers": [TOTALS],
}

PTX = """.version 8.0
.target sm_89
.address_size 64
.visible .entry demo(.param .align 8 .b8 p[64]) {
    .reg .b32 %x, %y, %i, %v, %w, %r<2>;
    .reg .b64 %at, %a, %column;
    .reg .f32 %f<6>;
    .reg .pred %inside;
    mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; mad.lo.u32 %x, %r0, 8, %r1;
    mov.u32 %r0, %ctaid.y; mov.u32 %r1, %tid.y; mad.lo.u32 %y, %r0, 2, %r1;
    mad.lo.u32 %i, %y, 16, %x; mul.wide.u32 %at, %i, 4; mul.wide.u32 %column, %x, 4;
    ld.param.u64 %a, [p+8]; add.u64 %a, %a, %at; ld.global.u32 %v, [%a];
    ld.param.u64 %a, [p+40]; add.u64 %a, %a, %column; ld.global.u32 %w, [%a];
    mul.lo.u32 %v, %v, %w;
    ld.param.u64 %a, [p+16]; add.u64 %a, %a, %at; st.global.u32 [%a], %v;
    ld.param.u64 %a, [p+24]; add.u64 %a, %a, %at; ld.global.u32 %w, [%a]; add.u32 %w, %w, %v; st.global.u32 [%a], %w;
    cvt.rn.f32.u32 %f4, %x; fma.rn.f32 %f4, %f4, 0.0625, 0.03125;
    cvt.rn.f32.u32 %f5, %y; fma.rn.f32 %f5, %f5, 0.25, 0.125;
    ld.param.u64 %a, [p+48]; tex.2d.v4.f32.f32 {%f0, %f1, %f2, %f3}, [%a, {%f4, %f5}];
    cvt.rn.f32.u32 %f1, %v; add.f32 %f0, %f0, %f1; mov.b32 %w, %f0;
    shl.b32 %r0, %x, 2; setp.lt.u32 %inside, %x, 15;
    ld.param.u64 %a, [p+56]; @%inside sust.b.2d.b32.trap [%a, {%r0, %y}], {%w};
    ret;
}
"""

GLSL = """#version 460
layout(local_size_x = 16) in;
layout(std430, binding = 0) readonly buffer Parameters { uvec2 args[]; };
layout(std430, binding = 1) readonly buffer Weights { uint weights[]; };
layout(std430, binding = 2) buffer Arena { uint arena[]; };
layout(binding = 3) uniform sampler2D optional;
layout(binding = 4) uniform sampler2D source;
layout(binding = 5, r32f) writeonly uniform image2D picture;
layout(std430, binding = 6) buffer Totals { uint totals[]; };
// declarations
void main() {
    uvec2 at = gl_WorkGroupID.xy * uvec2(8, 2) + uvec2(gl_LocalInvocationIndex % 8, gl_LocalInvocationIndex / 8);
    uint i = at.y * 16 + at.x;
    uint v = arena[args[1].x / 4 + i] * weights[args[5].x / 4 + at.x];
    arena[args[2].x / 4 + i] = v;
    totals[args[3].x / 4 + i] += v;
    vec2 centre = (vec2(at) + 0.5) / vec2(16, 4);
    float texel = args[6].x == 1 && args[4].x == 0 ? textureLod(source, centre, 0).r : -1;
    if (at.x < 15) imageStore(picture, ivec2(at), vec4(texel + textureLod(optional, centre, 0).r + float(v)));
}
"""


def write_capture(root, **options):
    """Two frames with the same inputs, so the second finds its own outputs already there, as in a still scene."""
    random = np.random.default_rng(6)
    weights, arena, totals = (random.integers(1, 100, size, np.uint32) for size in (600, 256, 66))
    texels = random.integers(1, 100, (4, 16)).astype(np.float32)
    products = arena[16:80].reshape(4, 16) * weights[4:20]
    picture = np.where(np.arange(16) < 15, texels + products, 0).astype(np.float32)
    calls = []
    for _ in range(2):
        new_arena, new_totals = arena.copy(), totals.copy()
        new_arena[128:192] = products.ravel()
        new_totals[2:] += products.ravel()
        in_arena = Buffer(0x7F0000000000, arena.nbytes, arena, new_arena)
        args = {
            INPUT: Pointer(in_arena, 64),
            OUTPUT: Pointer(in_arena, 512),
            TOTALS: Pointer(Buffer(0x7F0000100000, totals.nbytes, totals, new_totals), 8),
            WEIGHTS: Pointer(Buffer(0x7F0000200000, weights.nbytes, weights), 16),  # the largest, and not the arena
            TEXTURE: Texture(0x7F1000, Array(16, 4, 1, 32, texels)),
            SURFACE: Surface(0x7F2000, Array(16, 4, 1, 32, picture)),
        }
        calls.append(Call("demo", args, (2, 2, 1), (8, 2, 1), log_before=[texture_created(0x7F1000)]))
        arena, totals = new_arena, new_totals
    write_bridge(root, calls, **options)
    (root / "ptx").mkdir()
    (root / "ptx" / "demo.ptx").write_text(PTX)
    return root


def write_shader(folder, edits=None, name="demo", **sidecar):
    """The port, with pieces of its text and keys of its sidecar replaced."""
    glsl = GLSL
    for old, new in (edits or {}).items():
        assert old in glsl
        glsl = glsl.replace(old, new)
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(SIDECAR | sidecar))
    return shutil.copy(compile_shader(glsl), folder / f"{name}.spv")


def command(*arguments, status=0):
    """Runs `rrlab`, checks its exit status, and returns what it printed; with --json, the document."""
    result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    assert "Traceback" not in result.output, result.output
    assert result.exit_code == status, result.output
    assert status != 2 or "IDENTICAL" not in result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output
