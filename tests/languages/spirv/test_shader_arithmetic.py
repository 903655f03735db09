"""What Vulkan defines to the bit: against lavapipe, and against NumPy or exact numbers where lavapipe cannot tell."""

import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import rrlab
from tests.support.effects import broken_declarations
from tests.support.expressions import differences, evaluated, table_of
from tests.support.shaders import assembled, needs_compilers, run_on_device, shader_launch
from tests.support.vulkan import needs_vulkan

pytestmark = [needs_compilers, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def integers(dtype):
    """All pairs of some edges, and then any bits."""
    limits = np.iinfo(dtype)
    rows = np.random.default_rng(1).integers(limits.min, limits.max, (128, 16), dtype, endpoint=True)
    edges = [0, 1, 2, 7, limits.max, limits.max - 1, limits.min, -1 if limits.min else limits.max // 2 + 1]
    rows[:64, :2] = np.array(list(itertools.product(edges, edges)), dtype)
    return rows


def floats(dtype):
    """All pairs of some edges, and then any bits, and then numbers of one size."""
    limits, random = np.finfo(dtype), np.random.default_rng(2)
    rows = integers(f"u{limits.bits // 8}").view(dtype)[64:]
    rows = np.concatenate([rows] * 4 + [rows, random.normal(0, 9, (192, 16)).astype(dtype)])
    edges = [0, 0.5, 1, 2.5, limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf]
    edges = [*edges, *(-float(each) for each in edges)]
    rows[:256, :2] = np.array(list(itertools.product(edges, edges)), dtype)
    return rows


def assert_as_on_lavapipe(expressions, operands, result=None, **options):
    expected = evaluated(expressions, operands, result, run_on_device, **options)
    assert not differences(evaluated(expressions, operands, result, **options), expected)


INTEGERS = [
    *("a + b", "a - b", "a * b", "-a", "~a", "a & b", "a | b", "a ^ b", "min(a, b)", "max(a, b)"),
    *("a < b", "a <= b", "a > b", "a >= b", "a == b", "a != b", "clamp(a, min(b, c), max(b, c))"),
    *("a / (b == T(0) || b == T(-1) ? T(3) : b)", "max(a, T(0)) % max(b, T(1))"),
    *("a << (b & T(7))", "a >> (b & T(7))", "any(lessThan(u, v))", "all(lessThan(u, v))"),
    *("int8_t(a)", "uint16_t(a)", "int64_t(a) >> 20", "uint64_t(a) >> 40"),
]


@needs_vulkan
@pytest.mark.parametrize("dtype", ["i4", "u1", *map(sweep, ["u4", "i1", "i2", "u2", "i8", "u8"])])
def test_integers_are_lavapipes(dtype):
    assert_as_on_lavapipe(INTEGERS + (["abs(a)", "sign(a)"] if "i" in dtype else []), integers(dtype))


def test_a_modulus_has_the_sign_of_the_divisor():
    """Lavapipe gives that of the dividend, as Vulkan allows."""
    rows = integers("i4")[64:]
    assert not differences(evaluated(["a % b"], rows), {"a % b": rows[:, 0] % rows[:, 1]})


FIELD = "int(b & 15), int(c & 15)"
BITS = [
    *("bitCount(a)", "bitfieldReverse(a)", "findLSB(a)", "findMSB(a)", "findMSB(int(a))"),
    *(f"bitfieldExtract(a, {FIELD})", f"bitfieldExtract(int(a), {FIELD})", f"bitfieldInsert(a, x(3), {FIELD})"),
    *("uaddCarry(a, b, high)", "high", "usubBorrow(a, b, high)", "high + 0"),
    *("(umulExtended(a, b, high, low), high)", "low", "(imulExtended(int(a), int(b), top, bottom), top)", "bottom"),
    *(f"floatBitsToUint(unpackHalf2x16(a & 0xBFFFBFFF | 0x4000400).{each})" for each in "xy"),
    *(f"pack{each}(unpack{each}(a))" for each in ("Snorm4x8", "Unorm4x8", "Snorm2x16", "Unorm2x16")),
    "unpackDouble2x32(packDouble2x32(uvec2(a, b >> 2))).y",
]


@needs_vulkan
def test_bits_carries_and_packing_are_lavapipes():
    assert_as_on_lavapipe(BITS, integers("u4"), declarations="uint high, low; int top, bottom;")


def exact_floats(a, b, c):
    kept = np.where(np.isinf(a) | np.isnan(a), 0, np.frexp(a)[1])
    powers = np.resize(np.arange(-60, 68) * (np.finfo(a.dtype).maxexp // 32 or 1), len(a))
    return {
        "a + b": a + b,
        "a - b": a - b,
        "a * b": a * b,
        "a / b": a / b,
        "-a": -a,
        "abs(a)": abs(a),
        "sqrt(a)": np.sqrt(a),
        "floor(a)": np.floor(a),
        "ceil(a)": np.ceil(a),
        "trunc(a)": np.trunc(a),
        "round(a)": np.rint(a),
        "roundEven(a)": np.rint(a),
        "fract(a)": a - np.floor(a),
        "mod(a, b)": a - b * np.floor(a / b),
        "sign(a)": (a > 0) * 1 - (a < 0),
        "step(a, b)": ~(b < a),
        "min(a, c)": np.fmin(a, c),
        "max(a, c)": np.fmax(a, c),
        "modf(a, whole)": np.modf(a)[0],
        "whole": np.modf(a)[1],
        "frexp(a, power)": np.frexp(a)[0],
        "power": kept,
        f"ldexp(a, (int(i % 128) - 60) * {powers[61]})": np.ldexp(a, powers),
        "a < b": a < b,
        "a >= b": a >= b,
        "a == b": a == b,
        "a != b": a != b,
        "isnan(a)": np.isnan(a),
        "isinf(a)": np.isinf(a),
        "float16_t(a)": a.astype("f2"),
        "float32_t(a)": a.astype("f4"),
    }


@pytest.mark.parametrize("dtype", ["f4", sweep("f2"), sweep("f8")])
def test_floats_round_correctly_with_subnormals_and_infinities(dtype):
    rows = floats(dtype)
    rows[np.isnan(rows)] = np.nan  # NumPy's fmin hands a signalling one on
    expected = exact_floats(*rows.T[:3])
    assert not differences(evaluated(expected, rows, declarations="T whole; int power;"), expected)


@needs_vulkan
@pytest.mark.parametrize("dtype", ["f4", sweep("f8")])
def test_floats_are_lavapipes(dtype):
    expressions = [
        *(
            "a + b",
            "a * b",
            "a / b",
            "sqrt(abs(a))",
            "floor(a)",
            "roundEven(abs(a))",
            "fract(a)",
            "sign(a)",
            "step(a, b)",
        ),
        *("min(a, b)", "max(a, b)", "clamp(a, T(-2), T(3))", "modf(a, whole)", "whole", "frexp(a, power)", "power"),
        *(
            "int(a) ^ 1",
            "uint(abs(a))",
            "int64_t(a * 1e9) >> 12",
            "floatBitsToInt(float(a))",
            "floatBitsToUint(float(a))",
        ),
        *("packSnorm4x8(vec4(u) / 8) >> 8", "packUnorm4x8(vec4(u) / 8) >> 8", "packSnorm2x16(vec2(u) / 8) >> 16"),
        "packUnorm2x16(vec2(u) / 8) & 0xFFFF",
    ]
    assert_as_on_lavapipe(expressions, floats(dtype)[-192:], declarations="T whole; int power;")


def test_unpacking_divides_and_packing_rounds_to_even():
    words = integers("u4")[:, 0].copy()
    parts = {"Snorm4x8": "i1", "Unorm4x8": "u1", "Snorm2x16": "i2", "Unorm2x16": "u2"}
    expected = {
        f"unpack{name}(a).y": np.maximum(words.view(dtype).reshape(128, -1)[:, 1] / np.iinfo(dtype).max, -1)
        for name, dtype in parts.items()
    }
    expected["unpackHalf2x16(packHalf2x16(vec2(0, uintBitsToFloat(a)))).y"] = words.view("f4").astype("f2")
    assert not differences(evaluated(expected, words, "f4"), expected)


@pytest.mark.parametrize("dtype", ["i4", sweep("u4"), sweep("f4")])
def test_the_functions_of_three_operands_sort(dtype):
    rows = floats(dtype)[-128:] if dtype == "f4" else integers(dtype)
    expected = dict(zip(("min3(a, b, c)", "mid3(a, b, c)", "max3(a, b, c)"), np.sort(rows[:, :3]).T, strict=True))
    assert not differences(evaluated(expected, rows, extensions="AMD_shader_trinary_minmax"), expected)


def test_integer_dot_products_wrap_or_saturate():
    rows = integers("u4")
    rows[::2, 2] = np.resize([0x7FFFFF00, 0x80000100, 0xFFFFFF00], 64)
    expected = {}
    for first, second in ("ii", "uu", "iu"):
        a, b = (rows[:, n].copy().view(f"{sign}1").reshape(-1, 4).astype(int) for n, sign in enumerate(first + second))
        dot, limits, cast = (a * b).sum(axis=1), np.iinfo(f"{first}4"), {"i": "int", "u": "uint"}
        words = f"{cast[first]}(a)", f"{cast[second]}(b)"
        packed, vectors = ", ".join(words), ", ".join(f"unpack8({each})" for each in words)
        total = np.clip(dot + rows[:, 2].astype(f"{first}4"), limits.min, limits.max)
        expected |= {f"dotPacked4x8EXT({packed})": dot, f"dotEXT({vectors})": dot}
        expected[f"dotPacked4x8AccSatEXT({packed}, {cast[first]}(c))"] = total
        expected[f"dotAccSatEXT({vectors}, {cast[first]}(c))"] = total
    expected["dotEXT(u, v)"] = (rows[:, :4] * rows[:, 4:8]).sum(axis=1, dtype="u4")
    assert not differences(evaluated(expected, rows, extensions="EXT_integer_dot_product"), expected)


NARROW = {
    "bfloat16_t": ml_dtypes.bfloat16,
    "floate4m3_t": ml_dtypes.float8_e4m3fn,
    "floate5m2_t": ml_dtypes.float8_e5m2,
}
NARROW_EXTENSIONS = "EXT_bfloat16 EXT_float_e4m3 EXT_float_e5m2"


def test_every_half_converts_to_bf16_and_fp8_and_back():
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    wide, whole = halves.astype("f4"), np.arange(1 << 16) - 1000
    expected = {f"{name}(a)": wide.astype(dtype) for name, dtype in NARROW.items()}
    expected |= {f"{name}(int(i) - 1000)": whole.astype("f4").astype(dtype) for name, dtype in NARROW.items()}
    for name, limit in (("floate4m3_t", 448), ("floate5m2_t", 57344)):
        expected[f"(saturatedConvertEXT(s{name}, a), s{name})"] = np.clip(wide, -limit, limit).astype(NARROW[name])
    declarations = "floate4m3_t sfloate4m3_t; floate5m2_t sfloate5m2_t;"
    found = evaluated(expected, halves, "f4", declarations=declarations, extensions=NARROW_EXTENSIONS)
    assert not differences(found, expected)


def test_a_dot_product_of_bf16_rounds_each_step():
    rows = floats("f4")[-32:].astype(ml_dtypes.bfloat16)
    expected = {"dot(bf16vec2(a, b), bf16vec2(c, x(3)))": rows[:, 0] * rows[:, 2] + rows[:, 1] * rows[:, 3]}
    assert not differences(evaluated(expected, rows, "f4", extensions="EXT_bfloat16"), expected)


def towards_zero(exact, dtype):
    nearest = dtype(max(min(exact, Fraction(float(np.finfo(dtype).max))), Fraction(float(np.finfo(dtype).min))))
    return np.nextafter(nearest, dtype(0)) if abs(Fraction(float(nearest))) > abs(exact) else nearest


def float_control(mode, capability, bits):
    return (
        f'spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [{capability}], {mode}, {bits});'
    )


@pytest.mark.parametrize("dtype", [np.float16, sweep(np.float32), sweep(np.float64)])
def test_rounding_towards_zero_cuts_the_exact_result(dtype):
    rows = floats(dtype)
    rows = np.resize(rows[(np.isfinite(rows[:, :3]) & (rows[:, :3] != 0)).all(axis=1)], (384, 16))
    functions = {
        "a + b": lambda a, b, c: a + b,
        "a * b": lambda a, b, c: a * b,
        "a / b": lambda a, b, c: a / b,
        "fma(a, b, c)": lambda a, b, c: a * b + c,
    }
    found = evaluated(functions, rows, declarations=float_control(4463, 4468, 8 * rows.itemsize))
    for text, function in functions.items():
        expected = [towards_zero(function(*map(Fraction, row[:3].tolist())), dtype) for row in rows]
        np.testing.assert_array_equal(found[text], expected, text)


def test_flushing_reaches_operands_and_results_of_its_width_only():
    tiny, least = 2.0**-130, 2.0**-126
    rows = np.resize(np.array([tiny, least, 2.0**-20, 1], "f4"), (32, 4))
    expected = {"a + b": least, "b * 0.5": 0, "-a": -0.0, "abs(a)": 0, "ceil(a)": 0, "a > 0": 0, "max(a, -1)": 0}
    expected |= {"sqrt(a)": 0, "b * 1.5 - b": 0, "a": tiny, "float16_t(c)": 2.0**-20, "ldexp(b, -1)": 0}
    found = evaluated(expected, rows, declarations=float_control(4460, 4465, 32))
    assert not differences(found, {text: np.full(32, value) for text, value in expected.items()})


def on_three_floats(body, *operands, modes="", decorations="", fuse=False):
    """%d, from %a, %b and %c."""
    loads = "".join(
        f"%p{x} = OpAccessChain %pointer %buffer %0 %{n}\n%{x} = OpLoad %f32 %p{x}\n" for n, x in enumerate("abc")
    )
    module = assembled(f"""
        OpCapability Shader
        OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main "main" %buffer
        OpExecutionMode %main LocalSize 1 1 1
        {modes}
        {decorations}
        OpDecorate %buffer DescriptorSet 0
        OpDecorate %buffer Binding 0
        OpDecorate %floats ArrayStride 4
        OpMemberDecorate %block 0 Offset 0
        %void = OpTypeVoid
        %function = OpTypeFunction %void
        %f16 = OpTypeFloat 16
        %f16x2 = OpTypeVector %f16 2
        %f32 = OpTypeFloat 32
        %u32 = OpTypeInt 32 0
        %0 = OpConstant %u32 0
        %1 = OpConstant %u32 1
        %2 = OpConstant %u32 2
        %contract = OpConstant %u32 0x10000
        %floats = OpTypeRuntimeArray %f32
        %block = OpTypeStruct %floats
        %blocks = OpTypePointer StorageBuffer %block
        %pointer = OpTypePointer StorageBuffer %f32
        %buffer = OpVariable %blocks StorageBuffer
        %main = OpFunction %void None %function
        %start = OpLabel
        {loads}{body}
        OpStore %pa %d
        OpReturn
        OpFunctionEnd
    """)
    launch = shader_launch(module, [np.resize(np.array(operands, "f4"), 3)])
    (place,) = launch.pointers.values()
    return np.frombuffer(rrlab.replay(launch, fuse=fuse, progress=False).buffers[place.allocation], "f4")[0]


THROUGH_HALF = "%h = OpFConvert %f16 %a\n%d = OpFConvert %f32 %h"
HALF_DOT = "%h = OpFConvert %f16 %a\n%v = OpCompositeConstruct %f16x2 %h %h\n%d = OpFDot2MixAcc32VALVE %f32 %v %v %c"


@pytest.mark.parametrize(
    ("body", "decorations", "operands", "expected"),
    [
        (THROUGH_HALF, "", [2051], 2052),
        (THROUGH_HALF, "OpDecorate %h FPRoundingMode RTZ", [2051], 2050),
        (THROUGH_HALF, "OpDecorate %h FPRoundingMode RTZ", [1e9], 65504),
        ("%d = OpQuantizeToF16 %f32 %a", "", [2051], 2052),
        ("%d = OpQuantizeToF16 %f32 %a", "", [1e-6], 0),
        ("%d = OpQuantizeToF16 %f32 %a", "", [-1e9], -np.inf),
        ("%d = OpFRem %f32 %a %b", "", [-7, 4], -3),
        ("%d = OpFMod %f32 %a %b", "", [-7, 4], 1),
        (HALF_DOT, "", [2047, 0, 3], 2 * 2047**2 + 3),
        ("%d = OpFmaKHR %f32 %a %b %c", "", [4097, 4097, 2**-30], 16785410),
    ],
)
def test_instructions_that_glsl_cannot_spell(body, decorations, operands, expected):
    assert on_three_floats(body, *operands, decorations=decorations) == expected


@pytest.mark.parametrize(
    ("options", "is_fused"),
    [
        ({"fuse": False}, False),
        ({}, True),
        ({"decorations": "OpDecorate %m NoContraction"}, False),
        ({"decorations": "OpDecorate %d FPFastMathMode NotNaN"}, False),
        ({"modes": "OpExecutionModeId %main FPFastMathDefault %f32 %0"}, False),
        ({"modes": "OpExecutionModeId %main FPFastMathDefault %f32 %contract"}, True),
    ],
)
def test_a_product_contracts_only_where_all_allow_it(options, is_fused):
    body = "%m = OpFMul %f32 %a %b\n%d = OpFSub %f32 %c %m"
    assert on_three_floats(body, 4097, 4097, 4097**2 - 1, **{"fuse": True} | options) == (-1 if is_fused else 0)


@pytest.mark.parametrize("dtype", [sweep("i4"), "u4", "f4"])
def test_operations_keep_to_their_effects(dtype):
    rows = floats(dtype)[-32:] if dtype == "f4" else integers(dtype)[-32:]
    expressions = {"i4": INTEGERS, "u4": BITS, "f4": list(exact_floats(*floats("f4").T[:3]))}[dtype]
    declarations = "uint high, low; int top, bottom, power; float whole;"
    assert not broken_declarations(shader_launch(*table_of(expressions, rows, declarations=declarations)))
