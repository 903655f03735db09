"""Shaders for the core of the front end. The tests check their results, and the fuzzer damages them."""

import subprocess
from pathlib import Path

import numpy as np

from tests.support.shaders import assembled, compiled, glsl

SLANG = Path(__file__).parents[1] / "data" / "spirv"

CONTROL = glsl(
    """
layout(binding = 0) buffer In { uint given[]; };
layout(binding = 1) buffer Out { uvec4 made[]; };
struct Pair { uint a; uvec2 b; bool is_odd; };
shared Pair pairs[64];
uint calls = 3;
const uint table[5] = uint[](3, 1, 4, 1, 5);

uint search(uint x, inout uint steps, out bool is_found) {
    calls++;
    is_found = true;
    for (uint n = 0; n < 9; n++) {
        if ((x >> n & 3) == 1) continue;
        for (uint m = n; ; m++) {
            steps += m;
            if ((x >> m & 7) == 7) return m;
            if (m > n + (x & 3)) break;
        }
    }
    is_found = false;
    return x;
}
uint pick(uint list[4], uint at) { list[at & 3] += 7; return list[at >> 2 & 3]; }
Pair pair_of(uint x) { return Pair(x, uvec2(x >> 3, x * 5), (x & 1) == 1); }
""",
    """
uint x = given[i], a = x, b = ~x, steps = 0, own = gl_LocalInvocationIndex;
bool is_found, goes_on = (x & 16) != 0;
for (uint n = 0; n < (x & 7); n++) { uint kept = a; a = b; b = kept + n; }
switch (x % 7) {
    case 0: a += search(x, steps, is_found);
    case 3: b ^= 5; break;
    default: if (goes_on && search(b, steps, is_found) > 4) break; a *= 3;
    case 1: case 5: b -= search(search(a, steps, is_found), steps, is_found); if (is_found) b++;
}
uint last;
do { last = a; a = a * 3 + 1; if ((a & 3) == 0) continue; steps++; } while ((a & 48) != 0 && steps < 40);
uvec4 v = uvec4(a, b, last, steps);
v[x >> 8 & 3] += table[x % 5];
v.zx = v.xy + pick(uint[](a, b, x, calls), x >> 4);
pairs[own] = pair_of(v[x >> 10 & 3]);
barrier();
Pair other = pairs[63 - own];
if (x % 11 == 0) return;
made[i] = v + uvec4(other.a, other.b, other.is_odd ? gl_NumWorkGroups[x % 3] : made.length());
""",
    width=64,
)


def layouts(rule):
    """Copies from a buffer under one layout rule to one under another, whole and by parts."""
    return glsl(
        f"""
struct Inner {{ uint8_t a; i16vec3 b; mat2x3 m; uint64_t c; }};
struct Outer {{ float16_t h; Inner inner[2]; vec3 v; float f[3]; mat3x2 n[2]; u8vec3 bytes; double d; }};
layout(binding = 0, {rule}, row_major) buffer In {{ uint8_t first; Outer given[]; }};
layout(binding = 1, scalar) buffer Out {{ Outer made[]; }};
layout(binding = 2) buffer Parts {{ vec4 parts[]; }};
layout(binding = 2) buffer Words {{ uint words[]; }};
""",
        """
made[i] = given[i];
given[i].inner[i & 1].m[i >> 1 & 1] = given[i].v;
parts[i] = vec4(given[i].n[i & 1][i % 3], given[i].inner[1].m[1][i % 3], given[i].f[i % 3]);
words[4 * i + 3] ^= given.length();
""",
        width=8,
        extensions="EXT_shader_explicit_arithmetic_types EXT_scalar_block_layout",
    )


CONSTANTS = glsl(
    """
layout(constant_id = 0) const int COUNT = 2;
layout(constant_id = 3) const int LAST = 3;
layout(constant_id = 1) const bool IS_WIDE = false;
layout(constant_id = 2) const float SCALE = 1;
const ivec2 BOTH = ivec2(COUNT * 3 - 20, IS_WIDE ? COUNT << 2 : -COUNT).yx;
layout(binding = 0) buffer Out { int made[]; };
shared int wide[COUNT * 4 / 3];
""",
    """
int own[COUNT];
own[0] = BOTH.y / 3;
if (COUNT > 3) own[LAST] = 9;
made[0] = own[0];
made[1] = COUNT > 3 ? own[LAST] : BOTH.x;
made[2] = wide.length();
made[3] = int(SCALE * 4);
made[4] = BOTH.x;
""",
    width=1,
)

BUFFER_ARRAY = glsl(
    """
layout(binding = 0) buffer In { uint bias; uint given[]; } all[3];
layout(binding = 1) buffer Out { uint made[]; };
""",
    """
uint which = made[i];
made[i] = all[nonuniformEXT(which)].given[1] + 100 * all[nonuniformEXT(which)].given.length() + all[2].bias;
""",
    width=4,
    extensions="EXT_nonuniform_qualifier",
)

ZEROED = glsl(
    "layout(binding = 0) buffer Out { uint made[]; }; shared uint counts[401] = {};",
    "counts[400 - gl_LocalInvocationID.x] += i + 1; barrier(); made[i] = counts[305 + i % 96] + counts[i];",
    width=96,
    extensions="EXT_null_initializer",
)

OVERLAID = glsl(
    """
layout(binding = 0) buffer Out { uint made[]; };
shared Words { uint words[8]; };
shared Halves { layout(offset = 4) uint16_t halves[14]; };
""",
    "words[i] = made[i]; barrier(); made[i] = halves[i];",
    width=8,
    extensions="EXT_shared_memory_block EXT_shader_explicit_arithmetic_types",
)

REFERENCES = glsl(
    """
layout(buffer_reference) buffer Node;
layout(buffer_reference, buffer_reference_align = 16) buffer Node { Node next; uint value; };
layout(binding = 0) buffer Out { Node first; uint made[]; };
""",
    """
Node node = first + i;
for (made[i] = 0; uint64_t(node) != 0; node = node.next) made[i] += node.value;
""",
    width=4,
    extensions="EXT_buffer_reference2 EXT_shader_explicit_arithmetic_types",
)

PRINTS = glsl(
    "",
    'debugPrintfEXT("%u: %d, %.2v2f, %lx 100%% %s\\n", i, -int(i), vec2(i, 0.5), uint64_t(i) << 40);',
    width=2,
    extensions="EXT_debug_printf EXT_shader_explicit_arithmetic_types",
)


def assembly(declarations, body, head=""):
    """Four invocations, with their index in %i and a pointer to their word of binding 0 in %own."""
    return assembled(f"""
OpCapability Shader
OpCapability VariablePointers
OpCapability ReplicatedCompositesEXT
OpExtension "SPV_EXT_replicated_composites"
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %index %buffer
{head}
OpExecutionMode %main LocalSize 4 1 1
OpDecorate %index BuiltIn LocalInvocationIndex
OpDecorate %buffer DescriptorSet 0
OpDecorate %buffer Binding 0
OpDecorate %words ArrayStride 4
OpDecorate %to_word ArrayStride 4
OpDecorate %block Block
OpMemberDecorate %block 0 Offset 0
%void = OpTypeVoid
%procedure = OpTypeFunction %void
%bool = OpTypeBool
%true = OpConstantTrue %bool
%u32 = OpTypeInt 32 0
{chr(10).join(f"%c{number} = OpConstant %u32 {number}" for number in range(5))}
%words = OpTypeRuntimeArray %u32
%block = OpTypeStruct %words
%to_block = OpTypePointer StorageBuffer %block
%to_word = OpTypePointer StorageBuffer %u32
%to_input = OpTypePointer Input %u32
%index = OpVariable %to_input Input
%buffer = OpVariable %to_block StorageBuffer
{declarations}
%main = OpFunction %void None %procedure
%start = OpLabel
%i = OpLoad %u32 %index
%own = OpAccessChain %to_word %buffer %c0 %i
{body}
OpReturn
OpFunctionEnd
""")


def phis():
    """A loop that swaps two phis, and whose condition is a phi that its own back edge replaces."""
    return assembly(
        "",
        """
OpBranch %loop
%loop = OpLabel
%goes_on = OpPhi %bool %true %start %is_early %loop
%n = OpPhi %u32 %c0 %start %next %loop
%a = OpPhi %u32 %c1 %start %b %loop
%b = OpPhi %u32 %c2 %start %a %loop
%next = OpIAdd %u32 %n %c1
%is_early = OpULessThan %bool %n %i
OpLoopMerge %end %loop None
OpBranchConditional %goes_on %loop %end
%end = OpLabel
%high = OpShiftLeftLogical %u32 %n %c4
%result = OpIAdd %u32 %high %a
OpStore %own %result
""",
    )


def pointers():
    """Word i becomes word 4 + i, or 8 + i for i < 2, plus 3 from a replicated array."""
    return assembly(
        """
%array = OpTypeArray %u32 %c4
%twin = OpTypeArray %u32 %c4
%threes = OpConstantCompositeReplicateEXT %array %c3
""",
        """
%near = OpPtrAccessChain %to_word %own %c4
%far = OpPtrAccessChain %to_word %near %c4
%is_low = OpULessThan %bool %i %c2
%chosen = OpSelect %to_word %is_low %far %near
OpCopyMemory %own %chosen
%copied = OpCopyLogical %twin %threes
%three = OpCompositeExtract %u32 %copied 2
%word = OpLoad %u32 %own
%sum = OpIAdd %u32 %word %three
OpStore %own %sum
""",
    )


def optimised(module, *flags):
    return subprocess.run(["spirv-opt", *flags, "-", "-o", "-"], input=module, capture_output=True, check=True).stdout


def all_modules():
    texts = (CONTROL, layouts("std140"), CONSTANTS, BUFFER_ARRAY, ZEROED, OVERLAID, REFERENCES, PRINTS)
    built = [*map(compiled, texts), compiled(CONTROL, "-gVS"), optimised(compiled(CONTROL), "-O"), phis(), pointers()]
    return built + [path.read_bytes() for path in sorted(SLANG.glob("*.spv"))]


def random_words(count, seed=0):
    return np.random.default_rng(seed).integers(0, 1 << 32, count, np.uint32)
