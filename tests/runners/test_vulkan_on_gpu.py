"""What d4r's network stages need and Debian's lavapipe lacks. Each test skips on a device that does not offer it.

The matrix tests need glslang 16 or later. Their values are small integers, so every sum is exact in any order.
"""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest

from rrlab import Error
from rrlab.capture.dispatch import Dispatch, Lut, OutBuf
from rrlab.runners.dispatching import run_dispatch
from tests.support.vulkan import compute_shader, default_device, needs_vulkan, stored

pytestmark = needs_vulkan

TYPES = {
    "f16": ("float16_t", np.float16),
    "f32": ("float", np.float32),
    "i8": ("int8_t", np.int8),
    "i32": ("int", np.int32),
    "e4m3": ("floate4m3_t", ml_dtypes.float8_e4m3fn),
    "e5m2": ("floate5m2_t", ml_dtypes.float8_e5m2),
}
SMALL_TYPES = "EXT_shader_explicit_arithmetic_types EXT_float_e4m3 EXT_float_e5m2"


def require(feature):
    if feature not in default_device().features:
        pytest.skip(f"needs a GPU with {feature}")
    version = subprocess.run(["glslangValidator", "--version"], capture_output=True, text=True, check=True).stdout
    if int(re.search(r"Glslang Version: \d+:(\d+)", version)[1]) < 16:
        pytest.skip("needs glslang 16 or later")


def run(folder, shader, inputs, output_bytes, subgroup):
    """The bytes of the binding after the inputs'."""
    storage = [Lut(stored(folder / f"in{index}", values)) for index, values in enumerate(inputs)]
    output = OutBuf(folder / "out", output_bytes)
    dispatch = Dispatch(stored(folder / "param", bytes(4)), storage=(*storage, output))
    assert run_dispatch(shader, dispatch, subgroup=subgroup).notes == ()
    return output.out.read_bytes()


def shuffling_shader():
    return compute_shader(
        "layout(binding = 1) buffer O { uvec4 o[]; };",
        "uint lane = gl_SubgroupInvocationID, warp = gl_SubgroupID;"
        "o[32 * warp + lane] = uvec4(gl_SubgroupSize, subgroupShuffleXor(100 * warp + lane, 17),"
        "                            subgroupBallot(lane % 3 == 0).x, subgroupAdd(lane));",
        width=128,
        extensions="KHR_shader_subgroup_shuffle KHR_shader_subgroup_ballot KHR_shader_subgroup_arithmetic",
    )


def test_subgroups_of_32_behave_as_warps(tmp_path):
    if 32 not in default_device().subgroup_sizes:
        pytest.skip("needs a GPU with subgroups of 32")
    words = np.frombuffer(run(tmp_path, shuffling_shader(), [], 128 * 16, 32), "<u4").reshape(128, 4)
    assert words.tolist() == [
        [32, 100 * warp + (lane ^ 17), 0x49249249, 496] for warp in range(4) for lane in range(32)
    ]


def product_shader(m, n, k, factors, sums, width):
    factor, total = TYPES[factors][0], TYPES[sums][0]
    rows = "gl_CooperativeMatrixLayoutRowMajor"
    return compute_shader(
        f"layout(binding = 1) buffer A {{ {factor} a[]; }}; layout(binding = 2) buffer B {{ {factor} b[]; }};"
        f"layout(binding = 3) buffer C {{ {total} c[]; }}; layout(binding = 4) buffer D {{ {total} d[]; }};",
        f"coopmat<{factor}, gl_ScopeSubgroup, {m}, {k}, gl_MatrixUseA> x; coopMatLoad(x, a, 0, {k}, {rows});"
        f"coopmat<{factor}, gl_ScopeSubgroup, {k}, {n}, gl_MatrixUseB> y; coopMatLoad(y, b, 0, {n}, {rows});"
        f"coopmat<{total}, gl_ScopeSubgroup, {m}, {n}, gl_MatrixUseAccumulator> z; coopMatLoad(z, c, 0, {n}, {rows});"
        f"coopMatStore(coopMatMulAdd(x, y, z), d, 0, {n}, {rows});",
        width=width,
        extensions=f"KHR_cooperative_matrix KHR_memory_scope_semantics {SMALL_TYPES}",
    )


@pytest.mark.parametrize(
    ("factors", "sums"),
    [("f16", "f32"), ("f16", "f16"), ("i8", "i32"), ("e4m3", "f32"), ("e4m3", "f16"), ("e5m2", "f32")],
)
def test_a_cooperative_product_equals_numpys(tmp_path, factors, sums):
    require("shaderFloat8CooperativeMatrix" if factors.startswith("e") else "cooperativeMatrix")
    device, types = default_device(), f"{factors}*{factors}+{sums}->{sums}"
    shapes = [tuple(map(int, each.split()[0].split("x"))) for each in device.matrix_products if each.endswith(types)]
    if not shapes:
        pytest.skip(f"needs a GPU with {types}")
    m, n, k = max(shapes)
    subgroup = 32 if 32 in device.subgroup_sizes else device.subgroup_sizes[0]
    a, b, c = (np.random.default_rng(seed).integers(-4, 5, size) for seed, size in enumerate([(m, k), (k, n), (m, n)]))
    factor, total = TYPES[factors][1], TYPES[sums][1]
    inputs = a.astype(factor), b.astype(factor), c.astype(total)

    data = run(tmp_path, product_shader(m, n, k, factors, sums, subgroup), inputs, inputs[2].nbytes, subgroup)
    np.testing.assert_array_equal(np.frombuffer(data, total).reshape(m, n), a @ b + c)


def test_a_shape_that_the_device_lacks_is_named(tmp_path):
    require("cooperativeMatrix")
    subgroup = default_device().subgroup_sizes[0]
    with pytest.raises(Error, match=r"lacks .* the matrix product 24x40x56 f16\*f16\+f32->f32"):
        run(tmp_path, product_shader(24, 40, 56, "f16", "f32", subgroup), [bytes(4)] * 3, 4, subgroup)


def widening_shader(name):
    buffers = (
        f"layout(binding = 1) buffer A {{ {TYPES[name][0]} a[]; }}; layout(binding = 2) buffer O {{ float o[]; }};"
    )
    return compute_shader(buffers, "o[i] = float(a[i]);", width=256, extensions=SMALL_TYPES)


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_every_fp8_code_has_its_value(tmp_path, name):
    require("shaderFloat8")
    codes = np.arange(256, dtype=np.uint8)
    values = np.frombuffer(run(tmp_path, widening_shader(name), [codes], 1024, 32), "<f4")
    expected = codes.view(TYPES[name][1]).astype(np.float32)
    finite = np.isfinite(expected)  # by default, a shader need not preserve the others
    np.testing.assert_array_equal(values[finite], expected[finite])
