"""What Vulkan defines only within a tolerance, and what it leaves undefined."""

import functools

import numpy as np
import pytest

import rrlab
from tests.support.expressions import differences, evaluated, table_of
from tests.support.shaders import needs_compilers, run_on_cpu, run_on_device, shader_launch
from tests.support.vulkan import needs_vulkan

pytestmark = [needs_compilers, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def rounded_functions(a, b, c):
    return {
        "exp2(a)": np.exp2(a),
        "log2(a)": np.log2(a),
        "inversesqrt(a)": 1 / np.sqrt(a),
        "atan(a, b)": np.arctan2(a, b),
        **{f"{name}(a)": getattr(np, name)(a) for name in ("sin", "cos", "tanh", "sinh", "cosh")},
        **{f"a{name}(a)": getattr(np, f"arc{name}")(a) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    }


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f2", marks=pytest.mark.sweep)])
def test_functions_round_correctly_under_the_ideal_profile(dtype):
    random = np.random.default_rng(3)
    rows = (random.normal(size=(1024, 3)) * 2.0 ** random.integers(-20, 6, (1024, 3))).astype(dtype)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, np.finfo(dtype).max]
    rows[:64, 0], rows[:64, 1] = np.repeat(edges, 8), np.tile(edges, 8)
    expected = rounded_functions(*rows.T.astype("f8"))
    assert not differences(evaluated(expected, rows), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), pytest.param("f2", 2e-3, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("numerics", ["ideal", pytest.param("sm_90", marks=pytest.mark.sweep)])
def test_derived_functions_are_close(dtype, tolerance, numerics):
    rows = np.random.default_rng(4).uniform(0.1, 1.3, (64, 2)).astype(dtype)
    a, b = rows.T.astype("f8")
    expected = {"exp(a)": np.exp(a), "log(a)": np.log(a), "pow(a, b)": a**b, "tan(a)": np.tan(a), "sin(a)": np.sin(a)}
    found = evaluated(expected, rows, run=functools.partial(run_on_cpu, numerics=numerics))
    for text, values in expected.items():
        np.testing.assert_allclose(found[text], values, tolerance, tolerance, err_msg=text)


def test_functions_give_the_bits_of_cudas_intrinsics():
    spelt = {
        "exp(a)": "mul.f32 %d, %a, 0f3FB8AA3B; ex2.approx.f32 %d, %d;",
        "log(a)": "lg2.approx.f32 %d, %a; mul.f32 %d, %d, 0f3F317218;",
        "pow(a, a)": "lg2.approx.f32 %d, %a; mul.f32 %d, %d, %a; ex2.approx.f32 %d, %d;",
        "tanh(a)": "tanh.approx.f32 %d, %a;",
        "inversesqrt(a)": "rsqrt.approx.f32 %d, %a;",
    }
    body = "".join(f"{each} st.global.f32 [%p + {4 * n}], %d;" for n, each in enumerate(spelt.values()))
    ptx = f""".version 8.0 .target sm_90 .address_size 64
        .entry k(.param .u64 rows) {{ .reg .f32 %a, %d; .reg .u64 %p; .reg .u32 %i;
        ld.param.u64 %p, [rows]; mov.u32 %i, %tid.x; mad.wide.u32 %p, %i, {4 * len(spelt)}, %p;
        ld.global.f32 %a, [%p]; {body} ret; }}"""
    rows = np.random.default_rng(5).uniform(0, 9, (256, len(spelt))).astype("f4")
    launch = rrlab.Launch.from_arrays(ptx, "k", [rows], 1, 256)
    (written,) = rrlab.replay(launch, numerics="sm_90", progress=False).buffers.values()
    expected = dict(zip(spelt, np.frombuffer(written, "f4", rows.size).reshape(rows.shape).T, strict=True))
    assert not differences(evaluated(spelt, rows, run=functools.partial(run_on_cpu, numerics="sm_90")), expected)


def _elements(expression, columns, rows):
    return [f"({expression})[{column}][{row}]" for column in range(columns) for row in range(rows)]


FORMULAS = [
    *("dot(u, v)", "length(u)", "length(a)", "distance(u, v)", "normalize(u).z", "radians(a)", "degrees(a)"),
    *(f"cross(u.xyz, v.xyz).{each}" for each in "xyz"),
    *("faceforward(u, v, p).y", "reflect(u, v).w", "refract(normalize(u), normalize(v), 1 + abs(a)).y"),
    *("mix(a, b, c)", "smoothstep(a, a + 2, b)", "(mat4x2(u, v) * p).y", "(u.xy * mat4x2(p, q)).z"),
    *_elements("mat2x3(u, v.xy) * mat4x2(p, q)", 4, 3),
    *_elements("transpose(outerProduct(u.xy, v.xyz) * c)", 2, 3),
    *("determinant(mat2(u))", "determinant(mat3(u, v, p.x))", "determinant(mat4(u, v, p, q))"),
    *_elements("inverse(mat2(u) + mat2(5))", 2, 2),
    *_elements("inverse(mat3(u, v, p.x) + mat3(5))", 3, 3),
    *_elements("inverse(mat4(u, v, p, q) + mat4(5))", 1, 4),
]
NORMAL = np.random.default_rng(6).normal(size=(64, 16)).astype("f4")


def fusing(module, arrays, grid):
    launch = shader_launch(module, arrays, grid)
    written = rrlab.replay(launch, fuse=True, progress=False).buffers[list(launch.pointers.values())[1].allocation]
    return None, np.frombuffer(written, "f4", arrays[1].size).reshape(arrays[1].shape)


@needs_vulkan
@pytest.mark.parametrize("run", [run_on_cpu, fusing])
def test_formulas_are_close_to_lavapipes(run):
    expected = evaluated(FORMULAS, NORMAL, run=run_on_device)
    for text, values in evaluated(FORMULAS, NORMAL, run=run).items():
        np.testing.assert_allclose(values, expected[text], 1e-5, 1e-5, err_msg=text)


def test_formulas_round_and_contract_as_if_spelt_out():
    spelt = {
        "dot(u.xyz, v.xyz)": "a * x(4) + b * x(5) + c * x(6)",
        "mix(a, b, c)": "a * (1 - c) + b * c",
        "cross(u.xyz, v.xyz).z": "a * x(5) - x(4) * b",
    }
    plain, fused = (evaluated([*spelt, *spelt.values()], NORMAL, run=run) for run in (run_on_cpu, fusing))
    for formula, text in spelt.items():
        assert plain[formula].tobytes() == plain[text].tobytes() != fused[text].tobytes() == fused[formula].tobytes()


# With a = -1, b = 0 and c = NaN in one row, and 0.5, 0.75 and 0.875 in all others.
UNDEFINED = [
    *("sqrt(a)", "log(b)", "inversesqrt(b)", "pow(a, b)", "asin(2 * a)", "acosh(a + 1)", "atanh(a)", "atan(b, b)"),
    *("min(a, c)", "clamp(a, 0.25, b)", "smoothstep(0, b, a)", "inverse(mat2(b))[0][0]", "frexp(c, power)"),
    *("ldexp(a, int(a * -200))", "uint(a)", "1 / int(4 * b)", "int(a) % 3", "1 << int(4 * a)"),
    "dotAccSatEXT(ivec2(65536, 0), ivec2(int(a) * 65536, 0), 0)",
]


@pytest.mark.parametrize("is_defined", [True, False])
def test_undefined_results_are_findings(is_defined):
    rows = np.tile(np.array([0.5, 0.75, 0.875], "f4"), (32, 1))
    if not is_defined:
        rows[5] = -1, 0, np.nan
    table = table_of(UNDEFINED, rows, declarations="int power;", extensions="EXT_integer_dot_product")
    findings = rrlab.check(shader_launch(*table))
    assert len(findings) == (0 if is_defined else len(UNDEFINED)), findings
