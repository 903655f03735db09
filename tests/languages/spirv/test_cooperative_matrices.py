"""Cooperative matrices, against an H200's Vulkan, against NumPy, and against the formulas of RADV's layouts."""

from pathlib import Path

import numpy as np
import pytest

import rrlab
from tests.support import matrix_model
from tests.support.cooperative import DTYPES, EXTENSIONS, RECORDED, TRIALS, Case, buffers, coopmat
from tests.support.effects import broken_declarations
from tests.support.shaders import compiled, glsl, needs_compilers, run_on_cpu, shader_launch

RECORDING = np.load(Path(__file__).parents[2] / "data" / "cooperative.npz")
QUICK = (Case(16, 16, 16, "f16", "f32"),)
ROWS, COLUMNS = "gl_CooperativeMatrixLayoutRowMajor", "gl_CooperativeMatrixLayoutColumnMajor"


def shader(declarations, main):
    return compiled(glsl(declarations, main, extensions=EXTENSIONS))


def numbered(rows, columns, dtype=np.float16):
    return np.arange(rows * columns).reshape(rows, columns).astype(dtype)


@pytest.mark.parametrize("case", RECORDED, ids=str)
def test_nvidia_layouts_are_the_cards(case):
    for number, (use, (element, rows, columns)) in enumerate(case.matrices.items()):
        low, high = RECORDING[f"{case} {number + 4}"][: 2 * rows * columns].reshape(2, 32, -1).astype(int)
        held = rrlab.fragments(f"coopmat.nvidia.{use}.{rows}x{columns}.{element}").elements
        assert np.array_equal((held.row * columns + held.column)[..., 0], low + 64 * high), use


@pytest.mark.parametrize(
    "case", [each if each in QUICK else pytest.param(each, marks=pytest.mark.sweep) for each in RECORDED], ids=str
)
def test_products_and_fragments_are_the_cards(case):
    recorded = [RECORDING[f"{case} {number}"] for number in range(7)]
    arrays = [*recorded[:3], *map(np.zeros_like, recorded[3:])]
    results = run_on_cpu(RECORDING[f"{case} module"].tobytes(), arrays, TRIALS, "sm_90", fragments="nvidia")
    for ours, cards in zip(results, recorded, strict=True):
        np.testing.assert_array_equal(ours, cards)


def radv_positions(chip, use, subgroup):
    """The row and the column of [lane][element], for 16 x 16."""
    quarter, outer = np.divmod(np.arange(subgroup)[:, None], 16)
    if chip == "rdna4":
        inner = np.array([0, 8, 4, 12])[quarter] + np.arange(256 // subgroup)
    else:
        inner = np.arange(0, 16, subgroup // 16) + quarter if use == "c" else np.arange(16)
    return (outer, inner) if use == "a" else (inner, outer)


@needs_compilers
@pytest.mark.parametrize("subgroup", [32, 64])
@pytest.mark.parametrize("chip", ["rdna3", "rdna4"])
def test_radv_layouts(chip, subgroup):
    case = Case(16, 16, 16, "f16", "f32")
    arrays = case.arrays()
    results = run_on_cpu(case.module(subgroup), arrays, TRIALS, fragments=chip, subgroup=subgroup)
    for matrices, fragments, use in zip(arrays, results[4:], "abc", strict=False):
        expected = matrices[:, *radv_positions(chip, use, subgroup)].ravel()
        np.testing.assert_array_equal(fragments[: expected.size], expected)
    np.testing.assert_array_equal(results[3][-1], modelled(case, "ideal", *(each[-1] for each in arrays[:3])))


@needs_compilers
def test_a_subgroup_of_64_has_no_findings():
    case = Case(16, 16, 16, "f16", "f32")
    findings = rrlab.check(shader_launch(case.module(64), case.arrays(), subgroup=64))
    assert findings.verdict == "nothing found in 1 block"


@needs_compilers
@pytest.mark.parametrize("subgroup", [32, 64])
@pytest.mark.parametrize("between", ["", "subgroupBarrier();"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("coopMatStore(m, tile, 0, 16, ROWS);", "x0[i] = tile[255 - i];"),
        ("coopMatStore(m, tile, 0, 16, ROWS);", "coopMatLoad(m, tile, 0, 16, ROWS);"),
        ("tile[255 - i] = x0[i];", "coopMatLoad(m, tile, 0, 16, ROWS);"),
        ("tile[i] = x0[i]; coopMatLoad(m, x0, 0, 16, ROWS);", "x0[i] = tile[i ^ 1];"),
    ],
)
def test_matrix_instructions_are_no_barriers(first, second, between, subgroup):
    main = f"{coopmat('f32', 16, 16, 'c')} m; coopMatLoad(m, x0, 0, 16, ROWS); {first} {between} {second}"
    declarations = f"{buffers('float')} shared float tile[256]; const int ROWS = {ROWS};"
    module = compiled(glsl(declarations, main, width=subgroup, extensions=f"{EXTENSIONS} KHR_shader_subgroup_basic"))
    findings = rrlab.check(shader_launch(module, [numbered(16, 16, np.float32) + 1], subgroup=subgroup))
    assert {each.kind for each in findings} == (set() if between else {"race"})


def modelled(case, profile, a, b, c):
    types = dict(zip("abcd", [case.factors] * 2 + [case.sums] * 2, strict=True))
    a, b, c = (each.astype(float).tolist() for each in (a, b.T, c))
    return [[matrix_model.product(profile, x, y, c[i][j], types) for j, y in enumerate(b)] for i, x in enumerate(a)]


@needs_compilers
@pytest.mark.parametrize(
    ("case", "profile", "chip"),
    [
        (Case(8, 8, 8, "f16", "f16"), "sm_80", "rdna3"),
        (Case(16, 16, 16, "e4m3", "f32"), "ideal", "rdna4"),
        pytest.param(Case(8, 32, 32, "f16", "f32"), "sm_89", "rdna4", marks=pytest.mark.sweep),
        pytest.param(Case(32, 8, 16, "e5m2", "f16"), "sm_120", "nvidia", marks=pytest.mark.sweep),
    ],
    ids=str,
)
def test_sums_follow_the_profile(case, profile, chip):
    arrays = case.arrays()
    d = run_on_cpu(case.module(), arrays, TRIALS, profile, fragments=chip)[3]
    np.testing.assert_array_equal(d[-1], modelled(case, profile, *(each[-1] for each in arrays[:3])))


@needs_compilers
@pytest.mark.sweep
def test_sums_in_bf16_are_rounded_once():
    case = Case(16, 16, 16, "bf16", "bf16")
    a, b, c, *outputs = case.arrays()
    a[:], b[:], c[:] = (np.random.default_rng(seed).integers(-30, 30, a.shape) for seed in range(3))
    exact = a.astype(np.float32) @ b.astype(np.float32) + c.astype(np.float32)
    d = run_on_cpu(case.module(), [a, b, c, *outputs], TRIALS)[3]
    np.testing.assert_array_equal(d.view(np.uint16), exact.astype(d.dtype).view(np.uint16))


@needs_compilers
@pytest.mark.sweep
@pytest.mark.parametrize("case", [Case(16, 16, 16, "s8", "s32", True), Case(16, 16, 16, "u8", "u32", True)], ids=str)
def test_integer_sums_saturate(case):
    a, b, c, *_ = arrays = case.arrays()
    exact, limits = a.astype(int) @ b.astype(int) + c, np.iinfo(DTYPES[case.sums])
    assert (exact > limits.max).any()
    np.testing.assert_array_equal(run_on_cpu(case.module(), arrays, TRIALS)[3], exact.clip(limits.min, limits.max))


MOVES = f"""
{coopmat("f16", 16, 16, "a")} m[2];
coopMatLoad(m[0], x0, 2, 3, {ROWS});
coopMatStore(m[0], staged, 0, 8, {COLUMNS});
barrier();
coopMatLoad(m[x2[0]], staged, 0, 8, {ROWS});
coopMatStore(m[1], x1, 0, 16, {ROWS});
coopMatLoad(m[0], x0, 1, 0, {ROWS});
coopMatStore(m[0], x1, 256 + x2[0], 17, {ROWS});
"""


def moves():
    module = shader(buffers("uvec4", "float16_t", "uint") + "shared uint staged[128];", MOVES)
    return module, [numbered(25, 16), np.zeros(256 + 17 * 16, np.float16), np.ones(1, np.uint32)]


@needs_compilers
@pytest.mark.parametrize("chip", ["rdna3", "rdna4"])
def test_strides_count_the_elements_of_the_array_and_may_be_zero_or_odd(chip):
    module, arrays = moves()
    source, stored = arrays[0].ravel(), run_on_cpu(module, arrays, fragments=chip)[1]
    np.testing.assert_array_equal(stored[:256].reshape(16, 16), source[16:].reshape(16, 24)[:, :16].T)
    np.testing.assert_array_equal(stored[256:].reshape(16, 17), [[0, *source[8:24]]] * 16)


@needs_compilers
def test_effects_are_as_declared():
    assert broken_declarations(shader_launch(*moves(), fragments="rdna3")) == []
    case = Case(16, 16, 16, "f16", "f32")
    assert broken_declarations(shader_launch(case.module(), case.arrays(), fragments="rdna3")) == []


@needs_compilers
def test_a_misaligned_matrix_is_a_finding():
    assert "not aligned as Vulkan asks" in str(rrlab.check(shader_launch(*moves())))


@needs_compilers
def test_a_matrix_that_ends_outside_its_binding_is_a_fault_or_zeros():
    module, (source, *others) = moves()
    launch = shader_launch(module, [source[:24], *others])
    with pytest.raises(rrlab.Error, match="binding 0"):
        rrlab.replay(launch, progress=False)
    result = rrlab.replay(launch, out_of_range="zero", progress=False)
    at = list(launch.pointers.values())[1]
    stored = np.frombuffer(result.buffers[at.allocation], np.float16, 256, at.delta).reshape(16, 16)
    np.testing.assert_array_equal(stored[:, 15], [*source.ravel()[376:384], *[0] * 8])


@needs_compilers
def test_a_buffer_reference_is_a_place_for_matrices():
    declarations = buffers("Floats", "float")
    main = f"{coopmat('f32', 16, 16, 'c')} m; coopMatLoad(m, x0[0].at, 4, 16, {COLUMNS});"
    main += f"coopMatStore(m, x1, 0, 16, {ROWS});"
    module = shader("layout(buffer_reference) buffer Floats { float at[]; };" + declarations, main)
    arrays = [np.zeros(1, np.uint64), np.zeros((16, 16), np.float32), np.arange(260, dtype=np.float32)]
    launch = shader_launch(module, arrays)
    at = list(launch.pointers.values())[2]
    arrays[0][0] = launch.allocations[at.allocation].base + at.delta
    np.testing.assert_array_equal(run_on_cpu(module, arrays)[1], arrays[2][4:].reshape(16, 16).T)


@needs_compilers
def test_arithmetic_and_conversions_keep_each_element_in_its_place():
    """NVIDIA's layout of A differs between 8 and 16 bits."""
    small, half, integer = (coopmat(each, 16, 32, "a") for each in ("s8", "f16", "s32"))
    main = f"""
    {small} s; coopMatLoad(s, x0, 0, 32, {ROWS});
    {half} h = -({half}(s) * 3.0hf + {half}(1.0hf)) / {half}(2.0hf);
    coopMatStore(h, x1, 0, 32, {ROWS});
    coopMatStore({integer}(h) * 5 - {integer}(s), x2, 0, 32, {ROWS});
    """
    s = np.random.default_rng(0).integers(-128, 128, (16, 32), np.int8)
    arrays = [s, np.zeros(s.shape, np.float16), np.zeros(s.shape, np.int32)]
    module = shader(buffers("int8_t", "float16_t", "int"), main)
    _, halves, integers = run_on_cpu(module, arrays, fragments="nvidia")
    np.testing.assert_array_equal(halves, -(3.0 * s + 1) / 2)
    np.testing.assert_array_equal(integers, 5 * np.trunc(halves) - s)
    assert broken_declarations(shader_launch(module, arrays, fragments="nvidia")) == []


@needs_compilers
def test_only_a_shader_that_indexes_fragments_gets_the_note():
    case = Case(16, 16, 16, "f16", "f32")
    indexing = rrlab.replay(shader_launch(case.module(), case.arrays(), fragments="rdna3"), progress=False)
    assert any('fragments="rdna3"' in note for note in indexing.notes)
    assert not any("layout" in note for note in rrlab.replay(shader_launch(*moves()), progress=False).notes)


@needs_compilers
def test_unequal_copies_on_rdna3_are_a_finding():
    a, b, c = (coopmat(each, 16, 16, use) for each, use in (("f16", "a"), ("f16", "b"), ("f32", "c")))
    main = f"""{a} a = {a}(1.0hf); a[3] = float16_t(i % uint(x0[256]));
    coopMatStore(coopMatMulAdd(a, {b}(1.0hf), {c}(0.0)), x0, 0, 16, {ROWS});"""
    module = shader(buffers("float"), main)
    for period, is_found in ((16, False), (32, True)):
        launch = shader_launch(module, [np.full(257, period, np.float32)], fragments="rdna3")
        assert ("copies" in str(rrlab.check(launch))) == is_found


@needs_compilers
@pytest.mark.parametrize(
    ("case", "reason"),
    [(Case(64, 16, 16, "f16", "f32"), "its matrix is 64x16"), (Case(8, 8, 8, "f32", "f32"), "f32 times f32")],
)
def test_other_forms_are_refused_by_name(case, reason):
    with pytest.raises(rrlab.Error, match=reason):
        run_on_cpu(case.module(), case.arrays())


@needs_compilers
def test_the_debugger_shows_a_shaders_matrices_and_where_they_came_from():
    case = Case(16, 16, 16, "f16", "f32")
    a, b, *_ = arrays = [each[::-1].copy() for each in case.arrays()]
    launch = shader_launch(case.module(), arrays)
    debugger = rrlab.debug(launch)
    viewer = rrlab.widgets.FragmentViewer(debugger, "A")

    debugger.run_to(opcode="OpCooperativeMatrixLoadKHR")
    assert viewer.instruction == "coopmat.rdna4.a.16x16.f16"
    np.testing.assert_array_equal(np.frombuffer(viewer._sheet["values"]), a[0].ravel())

    debugger.run_to(opcode="OpCooperativeMatrixMulAddKHR")
    viewer.matrix = "B"
    assert viewer.instruction == "coopmat.rdna4.m16n16k16.f32.f16.f16.f32"
    assert viewer.fragment.slots_of(9, 3) == [(19, 1, 0)]
    np.testing.assert_array_equal(np.frombuffer(viewer._sheet["values"]), b[0].ravel())
    np.testing.assert_array_equal(debugger.matrices().B, b[0])
    start = list(launch.pointers.values())[1].delta
    np.testing.assert_array_equal(debugger.origins("B").offset, start + 2 * numbered(16, 16, int))


def test_a_wrong_name_says_what_a_right_one_is():
    with pytest.raises(rrlab.Error, match=r"coopmat\.nvidia\.b\.16x8\.f16"):
        rrlab.fragments("coopmat.rdna2.a.16x16.f16")


@pytest.fixture(scope="module")
def original():
    return rrlab.example_capture("k_enc2").launches[0]


def replayed(original, name, numerics):
    port = rrlab.open_port(original, rrlab.example_port("k_enc2") / f"{name}.spv")
    return rrlab.replay(port, numerics=numerics, progress=False)


def test_the_example_port_gives_the_cards_bytes_and_the_faulty_one_does_not(original):
    assert rrlab.compare(original.recorded, replayed(original, "correct", "sm_90")).identical
    assert not rrlab.compare(original.recorded, replayed(original, "faulty", "sm_90")).identical


@pytest.mark.sweep
def test_the_example_port_equals_the_ideal_reference(original):
    model = rrlab.reference(original, variant="vendor", numerics="ideal")
    assert rrlab.compare(model, replayed(original, "correct", "ideal")).identical
