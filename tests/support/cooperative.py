"""Shaders that multiply cooperative matrices and show their fragments, and the recorder of what a card makes of them.

usage: python -m tests.support.cooperative prepare FILE    compiles them, which needs glslang
       python -m tests.support.cooperative record FILE     adds what an NVIDIA card's Vulkan gives
"""

import sys
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.support.matrix_model import DTYPES as FLOATS
from tests.support.shaders import compiled, glsl, run_on_device

DTYPES = FLOATS | {"s8": np.int8, "u8": np.uint8, "s32": np.int32, "u32": np.uint32}
GLSL_TYPES = {"f16": "float16_t", "bf16": "bfloat16_t", "f32": "float", "e4m3": "floate4m3_t", "e5m2": "floate5m2_t"}
GLSL_TYPES |= {"s8": "int8_t", "u8": "uint8_t", "s32": "int", "u32": "uint"}
EXTENSIONS = (
    "KHR_cooperative_matrix KHR_memory_scope_semantics EXT_shader_explicit_arithmetic_types EXT_bfloat16 "
    "EXT_float_e4m3 EXT_float_e5m2 EXT_control_flow_attributes EXT_buffer_reference"
)
TRIALS = 4


def coopmat(element, rows, columns, use):
    name = {"a": "A", "b": "B"}.get(use, "Accumulator")
    return f"coopmat<{GLSL_TYPES[element]}, gl_ScopeSubgroup, {rows}, {columns}, gl_MatrixUse{name}>"


def buffers(*types):
    """Called x0, x1 and so on."""
    return "\n".join(f"layout(binding = {n}) buffer X{n} {{ {each} x{n}[]; }};" for n, each in enumerate(types))


class Case(NamedTuple):
    """Each workgroup multiplies x0, x1 and x2 into x3, and stores its fragments of them in x4, x5 and x6."""

    m: int
    n: int
    k: int
    factors: str
    sums: str
    saturates: bool = False

    def __str__(self):
        return f"m{self.m}n{self.n}k{self.k}.{self.factors}.{self.sums}" + (".saturating" if self.saturates else "")

    @property
    def matrices(self):
        m, n, k, factors, sums, _ = self
        return {"a": (factors, m, k), "b": (factors, k, n), "c": (sums, m, n)}

    def module(self, subgroup=32):
        lines = ["uint w = gl_WorkGroupID.x;"]
        for number, (use, (element, rows, columns)) in enumerate(self.matrices.items()):
            lines += [
                f"{coopmat(element, rows, columns, use)} {use};",
                f"coopMatLoad({use}, x{number}, w * {rows * columns}, {columns}, gl_CooperativeMatrixLayoutRowMajor);",
                f"for (int e = 0; e < {use}.length(); e++) x{number + 4}[i * {use}.length() + e] = {use}[e];",
            ]
        flags = ", gl_MatrixOperandsSaturatingAccumulation" if self.saturates else ""
        lines += [f"c = coopMatMulAdd(a, b, c{flags});"]
        lines += [f"coopMatStore(c, x3, w * {self.m * self.n}, {self.n}, gl_CooperativeMatrixLayoutRowMajor);"]
        types = [GLSL_TYPES[element] for element, _, _ in self.matrices.values()]
        return compiled(
            glsl(buffers(*types, types[2], *types), "\n".join(lines), width=subgroup, extensions=EXTENSIONS)
        )

    def arrays(self):
        """The first two trials hold the low and the high six bits of each element's number, and so show the layouts."""
        random, inputs = np.random.default_rng(0), []
        for element, rows, columns in self.matrices.values():
            array, numbers = _random(random, element, (TRIALS, rows, columns)), np.arange(rows * columns)
            array.view(f"u{array.itemsize}")[:2] = np.reshape([numbers % 64, numbers // 64], (2, rows, columns))
            inputs.append(array)
        return [*inputs, np.zeros_like(inputs[2]), *(np.zeros(4 * each.size, each.dtype) for each in inputs)]


def _random(random, element, shape):
    if element in FLOATS:
        numbers = random.normal(size=shape) * 2.0 ** random.integers(-3, 4, shape)
        return numbers.astype(DTYPES[element])
    limits = ml_dtypes.iinfo(DTYPES[element])
    if limits.bits == 8:
        return random.integers(limits.min, limits.max, shape, DTYPES[element], endpoint=True)
    return (limits.max + random.integers(-(1 << 19), 1 << 17, shape)).astype(DTYPES[element])  # many sums overflow


RECORDED = [  # all that sm_90 offers; a card may hang on any other
    *(Case(16, n, k, "f16", sums) for n, k in ((16, 16), (8, 16), (8, 8)) for sums in ("f16", "f32")),
    Case(16, 16, 16, "bf16", "f32"),
    *(Case(16, n, 32, factors, sums) for n in (16, 8) for factors, sums in (("s8", "s32"), ("u8", "u32"))),
]


def record(path):
    from rrlab.devices.vulkan.device import find_adapters

    found = dict(np.load(path))
    offer = next(each.offer for each in find_adapters() if "NVIDIA" in each.offer.name)
    print(offer)
    for case in RECORDED:
        print(case, flush=True)
        arrays = [found[f"{case} {number}"] for number in range(7)]
        results = run_on_device(found[f"{case} module"].tobytes(), arrays, TRIALS, subgroup=32, device="NVIDIA")
        found |= {f"{case} {number}": each for number, each in enumerate(results)}
        np.savez_compressed(path, **found | {"device": f"{offer.name}, {offer.driver}"})


def prepare(path):
    found = {f"{case} module": np.frombuffer(case.module(), np.uint8) for case in RECORDED}
    for case in RECORDED:
        found |= {f"{case} {number}": each.view(f"u{each.itemsize}") for number, each in enumerate(case.arrays())}
    np.savez_compressed(path, **found)


if __name__ == "__main__":
    {"prepare": prepare, "record": record}[sys.argv[1]](sys.argv[2])
