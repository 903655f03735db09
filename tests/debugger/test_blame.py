"""Each port has one line changed on purpose, so the line that blame must name is known beforehand."""

from pathlib import Path

import numpy as np
import pytest

import rrlab
from tests.support.ports import edited
from tests.support.shaders import compiled, needs_compilers

PORTS = Path(__file__).parents[1] / "data" / "ports"
HEAD = """#version 460
layout(local_size_x = 8, local_size_y = 8) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int width; int height; };
layout(std430, binding = 3) readonly buffer In { float pixels[]; };
layout(std430, binding = 4) readonly buffer Taps { float taps[]; };
layout(std430, binding = 5) writeonly buffer Out { float result[]; };
shared float weights[25];
"""
GOOD = (
    HEAD
    + """int reflected(int at, int size) {
    int inside = abs(at);
    return min(inside, 2 * size - 2 - inside);
}
void main() {
    if (gl_LocalInvocationIndex < 25)
        weights[gl_LocalInvocationIndex] = taps[gl_LocalInvocationIndex];
    barrier();
    int x = int(gl_GlobalInvocationID.x), y = int(gl_GlobalInvocationID.y);
    if (x >= width || y >= height) return;
    float sum = 0;
    for (int j = 0; j < 5; j++) {
        int row = reflected(y + j - 2, height);
        for (int i = 0; i < 5; i++) {
            float pixel = pixels[row * width + reflected(x + i - 2, width)];
            sum += weights[5 * j + i] * pixel;
        }
    }
    float bounded = clamp(sum, -2.0, 2.0);
    float gain = 0.5 + bounded * 0.21;
    result[y * width + x] = sum * gain;
}
"""
)
REORDERED = GOOD.replace("int j = 0; j < 5; j++", "int j = 4; j >= 0; j--")


@pytest.fixture(scope="module")
def blur():
    return rrlab.open_capture(PORTS / "blur" / "capture").launches[0]


@pytest.fixture
def shader(blur, tmp_path):
    def port(old="", new="", source=GOOD, flags=("-g",), launch=blur):
        assert not old or source.count(old) == 1
        (path := tmp_path / "port.spv").write_bytes(compiled(source.replace(old, new), *flags))
        return rrlab.open_port(launch, path, grid=(4, 3), bindings={0: "args", 3: 0, 4: 8, 5: 16})

    return port


def line_of(text, source=GOOD):
    return source[: source.index(text)].count("\n") + 1


def ptx_port(launch, name):
    return rrlab.open_port(launch, PORTS / "blur" / "ptx" / name / "port.ptx", grid=(4, 3), block=(8, 8))


@needs_compilers
@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ("0.21", "0.12", "constant", "multiplies by 0.12; the original by 0.21"),
        ("-2.0, 2.0", "-2.0, 1.0", "constant", "1.0; the original uses 2.0"),
        ("5 * j + i", "5 * i + j", "address", "; the original uses arg1["),
        ("- 2 - inside", "- 1 - inside", "address", "20, where 19 would be right"),
        ("y + j - 2, height", "y + j - 2, width", "address", "heals with an address 4 bytes higher"),
        ("int i = 0; i < 5", "int i = 0; i < 4", "condition", "adds 20 terms, and the original 25"),
        ("x >= width ||", "x >= width - 1 ||", "missing store", ", 28] is never stored"),
        ("0.5 + bounded", "0.5 - bounded", "value", "subtracts"),
        (
            "= sum * gain;",
            "= unpackHalf2x16(packHalf2x16(vec2(sum))).x * gain;",
            "rounding",
            "f16 here; the original keeps f32",
        ),
    ],
)
def test_a_planted_line_comes_first_and_is_confirmed(blur, shader, old, new, kind, words):
    found = rrlab.blame(blur, shader(old, new))
    first = found.suspects[0]
    assert (found.status, first.source.line, first.kind, first.confirmed) == ("failed", line_of(old), kind, True)
    assert words in first.message
    assert len({each.source.line for each in found.suspects}) == len(found.suspects)


@needs_compilers
def test_a_suspect_leads_to_both_debuggers(blur, shader):
    first = rrlab.blame(blur, shader("0.21", "0.12")).suspects[0]
    port, original = first.debug_port(), first.debug_original()
    assert (port.source.line, port.warp) == (line_of("0.21"), first.thread // 32)
    assert "0f3E570A3D" in original.statement  # 0.21
    (bounded,) = original.operands()
    assert port.variable("bounded")[first.thread] == original.register(bounded)[first.original_thread]


@needs_compilers
def test_a_correct_port_has_no_suspects(blur, shader):
    for port in (shader(), ptx_port(blur, "good")):
        found = rrlab.blame(blur, port)
        assert (found.passed, found.suspects) == (True, [])


@needs_compilers
def test_another_order_of_sums_is_called_so(blur, shader):
    found = rrlab.blame(blur, shader(source=REORDERED))
    assert not found.passed
    assert "only in the order of sums" in found.verdict
    assert not any("fuse" in note for note in found.notes)
    assert rrlab.blame(blur, shader(source=REORDERED), atol=1e-5).passed


def short_pair(tmp_path, statements, expression):
    """Both make y of x[0] to x[3], and the shader has the push constants `low` and `high`, 3 and 5."""
    loads = "".join(f"ld.f32 %x{i}, [%p+{4 * i}];\n" for i in range(4))
    ptx = f""".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 x, .param .u64 y) {{
        .reg .f32 %x<4>, %y; .reg .b64 %p; .reg .b16 %h;
        ld.param.u64 %p, [x];\n{loads}{statements}
        ld.param.u64 %p, [y]; st.f32 [%p], %y; }}"""
    source = f"""#version 460
        layout(binding = 0) buffer X {{ float x[]; }}; layout(binding = 1) buffer Y {{ float y; }};
        layout(push_constant) uniform P {{ float low, high; }};
        void main() {{ y = {expression}; }}"""
    (path := tmp_path / "short.spv").write_bytes(compiled(source, "-g"))
    launch = rrlab.Launch.from_arrays(ptx, "k", [np.float32([4097, 4097, 9, 0.3]), np.zeros(1, np.float32)], 1, 1)
    return launch, rrlab.open_port(launch, path, bindings={0: 0, 1: 8}, push=list(np.float32([3, 5])))


@needs_compilers
def test_a_shader_that_only_lacks_contraction_is_told_so(tmp_path):
    """4097 * 4097 is odd and above 2**24, so it is rounded unless the addition is part of an fma."""
    found = rrlab.blame(*short_pair(tmp_path, "fma.rn.f32 %y, %x0, %x1, %x2;", "x[0] * x[1] + x[2]"))
    assert not found.passed
    assert any("passes with fuse=True" in note for note in found.notes)


@needs_compilers
def test_a_push_constant_goes_by_its_name(tmp_path):
    found = rrlab.blame(*short_pair(tmp_path, "mul.f32 %y, %x3, 3.0;", "x[3] * high"))
    assert "high = 5.0" in found.suspects[0].message


@needs_compilers
def test_a_maximum_names_the_value_that_wins(tmp_path):
    found = rrlab.blame(*short_pair(tmp_path, "max.f32 %y, %x3, %x2; max.f32 %y, %y, %x0;", "max(x[3], x[2])"))
    assert "the original picks arg0[0] = 4097.0" in found.suspects[0].message


@needs_compilers
def test_the_matching_step_is_the_operation_and_not_its_rounding(tmp_path):
    original = "sqrt.rn.f32 %y, %x3;\ncvt.rn.f16.f32 %h, %y;\ncvt.f32.f16 %y, %h;"
    found = rrlab.blame(*short_pair(tmp_path, original, "unpackHalf2x16(packHalf2x16(vec2(exp2(x[3])))).x"))
    assert found.suspects[0].debug_original().statement.startswith("sqrt")


@needs_compilers
@pytest.mark.parametrize("tolerance", [{}, {"atol": 1e-5}])
def test_rounding_is_not_blamed_beside_a_real_bug(blur, shader, tolerance):
    first = rrlab.blame(blur, shader("0.21", "0.2", REORDERED), **tolerance).suspects[0]
    assert (first.source.line, first.kind) == (line_of("0.21"), "constant")
    assert first.confirmed or not tolerance


@needs_compilers
def test_one_element(blur, shader):
    port = shader("- 2 - inside", "- 1 - inside")
    found = rrlab.blame(blur, port, "arg2", (3, 28))
    assert (found.suspects[0].element, found.suspects[0].source.line) == ("arg2[3, 28]", line_of("- 2 - inside"))
    right = rrlab.blame(blur, port, "arg2", (3, 3))
    assert (right.passed, right.suspects) == (False, [])
    assert "that element is right" in right.verdict


@needs_compilers
def test_a_missing_barrier_is_a_race(blur, shader):
    source = GOOD.replace("gl_LocalInvocationIndex", "(63 - gl_LocalInvocationIndex)")
    found = rrlab.blame(blur, shader("barrier();", "", source))
    assert line_of("weights[(63", source) in [each.source.line for each in found.suspects if each.kind == "race"][:2]


@needs_compilers
def test_a_port_that_was_only_wrong_on_the_device(blur, shader):
    observed = edited(blur.recorded, "arg2", (5, 5), lambda bits: bits + 1000)
    found = rrlab.blame(blur, shader(), observed=observed)
    assert (found.status, found.suspects) == ("failed", [])
    assert "right on the CPU, though it was wrong on the device" in found.verdict
    assert rrlab.blame(blur, shader(), observed=blur.recorded).passed
    assert rrlab.blame(blur, shader("barrier();", ""), observed=observed).suspects[0].kind == "race"


@needs_compilers
def test_stores_out_of_range_fail_although_the_output_is_right(blur, shader):
    port = shader("y >= height", "y > height")
    found = rrlab.blame(blur, port)
    assert (found.status, found.suspects[0].source.line) == ("failed", line_of("y >= height"))
    assert rrlab.blame(blur, port, out_of_range="zero").passed


@needs_compilers
def test_a_stray_store(blur, shader):
    source = GOOD.replace("readonly buffer Taps", "buffer Taps")
    found = rrlab.blame(blur, shader("    float gain", "    if (x + y == 48) taps[24] = 9.0;\n    float gain", source))
    assert (found.suspects[0].kind, found.suspects[0].source.line) == ("stray store", line_of("    float gain"))
    assert "stores arg1[4, 4], which the original leaves alone" in found.verdict


@needs_compilers
def test_an_endless_port_is_not_judged(blur, shader):
    found = rrlab.blame(blur, shader("i < 5; i++", "i < 5; i += width / 99"), max_steps=20_000)
    assert (found.status, found.comparison) == ("could not judge", None)


@needs_compilers
def test_without_lines_a_suspect_is_an_instruction(blur, shader):
    first = rrlab.blame(blur, shader("0.21", "0.12", flags=("-g0",))).suspects[0]
    assert (first.source, first.confirmed, first.place) == (None, True, f"port.spv:{first.line}")
    assert "OpFMul" in first.statement
    assert "0.12" in first.statement


@pytest.mark.parametrize(("name", "line"), [("bug-2", 20), ("bug-3", 24), ("bug-4", 25), ("bug-5", 27)])
def test_cuda_ports(blur, name, line):
    assert rrlab.blame(blur, ptx_port(blur, name)).suspects[0].source.line == line


def from_arrays(blur, ptx, grid, block, pixels=None):
    arrays = [blur.view(name).values for name in ("arg0", "arg1", "arg2")]
    arguments = [arrays[0] if pixels is None else pixels, *arrays[1:], np.int32(29), np.int32(21)]
    return rrlab.Launch.from_arrays(ptx, "blur", arguments, grid, block)


def test_two_builds_that_were_recorded_apart(blur):
    ptx = PORTS / "blur" / "ptx" / "bug-4" / "port.ptx"
    assert rrlab.blame(blur, from_arrays(blur, ptx, (4, 3), (8, 8)), fuse=False).suspects[0].source.line == 25
    with pytest.raises(rrlab.Error, match="other inputs behind the pointer at argument offset 0"):
        rrlab.blame(blur, from_arrays(blur, ptx, (4, 3), (8, 8), blur.view("arg0").values + 1))


def test_outputs_of_unknown_type(blur):
    arguments = [blur.allocations[key].read() for key in range(3)]
    launch = rrlab.Launch.from_arrays(
        blur.defaults.ptx, "blur", [*arguments, np.int32(29), np.int32(21)], blur.grid, blur.block
    )
    for each in (launch, rrlab.open_capture(PORTS / "blur" / "capture", regions={}).launches[0]):
        found = rrlab.blame(each, ptx_port(each, "bug-4"), numerics="sm_90", fuse=False)
        assert "multiplies by 0.2100001; the original by 0.21" in found.suspects[0].message


def test_bad_arguments(blur):
    port = ptx_port(blur, "good")
    for arguments, options, message in [
        ((blur, "port.spv"), {}, "takes the port as a Launch"),
        ((blur, port, "arg2"), {}, "its output and its index"),
        ((blur, port), {"observed": "folder"}, "observed= takes a Result"),
        ((blur, port), {"atol": -1}, "atol must be"),
    ]:
        with pytest.raises(rrlab.Error, match=message):
            rrlab.blame(*arguments, **options)


def test_the_example_layer_reads_its_biases_in_the_wrong_layout():
    launch, folder = rrlab.example_capture("k_enc2").launches[0], rrlab.example_port("k_enc2")
    first = rrlab.blame(launch, rrlab.open_port(launch, folder / "faulty.spv")).suspects[0]
    assert first.source.text == "int query = 2 * i + half_of_subgroup();"
    assert (first.kind, first.stage) == ("address", "scores")
