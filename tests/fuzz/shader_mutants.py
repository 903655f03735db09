"""Damaged copies of our own SPIR-V modules. Most damage keeps instructions whole, to get past the reader."""

import functools
import random

import numpy as np

from rrlab.languages.spirv.lower import lower
from rrlab.languages.spirv.pipeline import Pipeline
from tests.fuzz.mutation import mutated
from tests.support import core_shaders
from tests.support.shaders import compiled, glsl, shader_launch

_EDGES = (0, 1, 2, 3, 4, 8, 16, 31, 32, 33, 64, 255, 1024, 65535, 1 << 20, (1 << 31) - 1, 1 << 31, (1 << 32) - 1)
_ARITHMETIC = glsl(
    "layout(binding = 0) buffer A { vec4 a[]; }; layout(binding = 1) buffer B { uint b[]; }; shared uint count;",
    """
mat2 m = inverse(mat2(a[i]));
a[i] = fma(sqrt(a[i]), vec4(m[0], unpackHalf2x16(b[i])), vec4(f16vec4(exp2(a[i])) * 2.0hf));
b[i] = atomicAdd(count, findMSB(b[i])) + atomicCompSwap(b[0], i, uint(a[i].x)) + bitfieldExtract(b[i], 3, 4);
if (subgroupAny(i > 3)) b[i] += subgroupShuffle(subgroupInclusiveAdd(i), i ^ 1) + subgroupBallot(i > 2).x;
""",
    width=64,
    extensions="EXT_shader_explicit_arithmetic_types KHR_shader_subgroup_vote KHR_shader_subgroup_shuffle "
    "KHR_shader_subgroup_arithmetic KHR_shader_subgroup_ballot",
)
_MATRICES = glsl(
    "layout(binding = 0) buffer A { float16_t a[]; }; layout(binding = 1) buffer C { float c[]; };",
    """
coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> x;
coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> y;
coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> z;
coopMatLoad(x, a, 0, 16, 0); coopMatLoad(y, a, 256, 16, 1); coopMatLoad(z, c, 0, 16, 0);
z = coopMatMulAdd(x, y, z);
z[i & 3] += z.length();
coopMatStore(z, c, 0, 16, 0);
""",
    extensions="EXT_shader_explicit_arithmetic_types KHR_cooperative_matrix KHR_memory_scope_semantics",
)


@functools.cache
def _seeds():
    return [*core_shaders.all_modules(), compiled(_ARITHMETIC), compiled(_MATRICES)]


def damaged(module, rng):
    words, instructions, at = np.frombuffer(module, "<u4").tolist(), [], 5
    while at < len(words):
        instructions.append(words[at : at + (words[at] >> 16)])
        at += words[at] >> 16
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        at, other = rng.randrange(len(instructions)), rng.choice(instructions)
        one = instructions[at]
        place = rng.randrange(1, max(len(one), 2))
        alike = rng.choice([each for each in instructions if each[0] == one[0]])
        match rng.randrange(10):
            case 0:
                del instructions[at]
            case 1:
                instructions.insert(at, list(other))
            case 2:
                one[0] = rng.choice((other[0], one[0] + rng.randint(-4, 4)))
            case 3:
                one[place:] = rng.choice(([], one[place:] * 2))
            case 4 | 5:
                one[-1 if len(one) > 1 else 1 :] = [rng.choice(_EDGES)]
            case 6:
                one[place : place + 1] = [rng.randrange(words[3])]
            case _:
                one[place : place + 1] = alike[place : place + 1]
    body = [word for head, *rest in instructions for word in ((len(rest) + 1) << 16 | head & 0xFFFF, *rest)]
    data = np.array([*words[:5], *body], "<u4").tobytes()
    return mutated(data, rng) if rng.random() < 0.05 else data


def listing(code):
    return lower(code.module, Pipeline(), False, {}, {}).listing.text


def mutant(number):
    """A launch, the options of its replay, and how to run it. Reading the module may raise rrlab.Error already."""
    rng = random.Random(number)
    arrays = [core_shaders.random_words(1024, seed) & rng.choice((3, 0xFFFFFFFF)) for seed in range(3)]
    launch = shader_launch(damaged(rng.choice(_seeds()), rng), arrays, 2, subgroup=rng.choice((32, 32, 64)))
    assert listing(launch.code)
    options = {"numerics": "ideal", "out_of_range": rng.choice(("error", "zero"))}
    return launch, options, rng.choices(("block", "grid", "debug", "check"), (6, 2, 1, 1))[0]
