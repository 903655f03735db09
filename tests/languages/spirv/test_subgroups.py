"""Subgroup operations and barriers: against a model for both sizes, against lavapipe, and against a card."""

import functools
from pathlib import Path

import numpy as np
import pytest

import rrlab
from tests.support import subgroups
from tests.support.effects import broken_declarations
from tests.support.shaders import assembled, compiled, glsl, needs_compilers, run_on_cpu, run_on_device, shader_launch
from tests.support.subgroups import BLOCKS, FAMILIES, WINDING_BLOCKS
from tests.support.vulkan import needs_vulkan

RECORDED = np.load(Path(__file__).parents[2] / "data" / "subgroups.npz")
SIZES = pytest.mark.parametrize("size", [32, 64])
EACH_FAMILY = pytest.mark.parametrize(
    "family",
    ["votes", "moves", "sums", *(pytest.param(each, marks=pytest.mark.sweep) for each in ("integers", "floats"))],
)


def differing(cases, results, expected, is_compared):
    return [
        case.expression
        for case, differs in zip(cases, (results != expected) & is_compared, strict=True)
        if differs.any()
    ]


@functools.cache
def modelled(family, size):
    return subgroups.modelled(FAMILIES[family], size)


@functools.cache
def run_family(family, size):
    module = RECORDED[f"{family}.module"].tobytes()
    return run_on_cpu(module, subgroups.arrays(len(FAMILIES[family])), BLOCKS, subgroup=size)[-1]


def small(main, declarations="", width=128):
    declarations = f"layout(binding = 0) coherent buffer B {{ uint x[]; }}; {declarations}"
    return compiled(glsl(declarations, main, width=width, extensions=subgroups.EXTENSIONS))


def numbers(count=128):
    return np.arange(1000, 1000 + count, dtype="u4")


def findings(module, size):
    return rrlab.check(shader_launch(module, [numbers()], subgroup=size), progress=False)


@SIZES
@EACH_FAMILY
def test_operations_equal_the_model(family, size):
    cases = FAMILIES[family]
    assert not differing(cases, run_family(family, size), *modelled(family, size))


@EACH_FAMILY
def test_operations_equal_the_card(family):
    cases = FAMILIES[family]
    _, is_defined = modelled(family, 32)
    assert not differing(cases, run_family(family, 32), RECORDED[family], is_defined)


@needs_compilers
@needs_vulkan
@SIZES
def test_quads_equal_lavapipe(size):
    cases = subgroups.IN_QUADS
    module, arrays = subgroups.shader(cases, extensions=""), subgroups.arrays(len(cases))
    results, expected = run_on_cpu(module, arrays, BLOCKS, subgroup=size), run_on_device(module, arrays, BLOCKS)
    assert not differing(cases, results[-1], expected[-1], subgroups.modelled(cases, size)[1])


def test_invocations_reconverge_as_on_the_card():
    results = run_on_cpu(RECORDED["winding.module"].tobytes(), subgroups.winding_arrays(), WINDING_BLOCKS)
    np.testing.assert_array_equal(results[-1], RECORDED["winding"])


@needs_compilers
@SIZES
@pytest.mark.parametrize("flags", [(), ("-Os",)])
def test_only_converged_invocations_take_part(size, flags):
    module, arrays = subgroups.winding_shader(*flags), subgroups.winding_arrays()
    np.testing.assert_array_equal(
        run_on_cpu(module, arrays, WINDING_BLOCKS, subgroup=size)[-1], subgroups.winding_modelled(size)
    )


@SIZES
def test_the_debugger_runs_to_the_same_result(size):
    arrays = subgroups.winding_arrays()
    debugger = rrlab.debug(shader_launch(RECORDED["winding.module"].tobytes(), arrays, WINDING_BLOCKS, subgroup=size))
    assert debugger.error is None
    _, seen = debugger.launch.pointers.values()
    expected = subgroups.winding_modelled(size)[0]
    for thread in (103, 0, 40):  # which seeks back and forth
        assert debugger.why_stored(seen.allocation, seen.delta + 4 * thread, "u32").links[0].bits == expected[thread]


@needs_compilers
@SIZES
@pytest.mark.parametrize(
    "delay",
    ["for (uint k = 0u; k < 70u * x[0]; k++) n++;", "for (uint k = 0u; k < 5u; k++) n += atomicOr(x[0], 0u) * 14u;"],
    ids=["long loop", "polling"],
)
def test_lanes_that_yield_are_not_overtaken(size, delay):
    main = f"uint n = 0u; if (i % 64u == 1u) {{ {delay} }} x[i + 1u] = subgroupAdd(n + 1u);"
    (x,) = run_on_cpu(small(main), [numbers(129)], subgroup=size)
    np.testing.assert_array_equal(x[1:], np.where(np.arange(128) % 64 < size, 70_000, 0) + size)


@needs_compilers
@SIZES
def test_a_subgroup_that_waits_lets_the_others_run(size):
    main = "if (i < 64u) while (atomicOr(x[128], 0u) != 7u); else atomicExchange(x[128], 7u); x[i] = subgroupAdd(1u);"
    assert run_on_cpu(small(main), [numbers(129)], subgroup=size)[0].tolist() == [size] * 128 + [7]


def mirrored(between):
    """Each subgroup reverses its part of shared memory three times, adding 1 each time."""
    step = f"uint v = held[i ^ gl_SubgroupSize - 1u]; {between} held[i] = v + 1u; {between}"
    main = f"held[i] = x[i]; {between} for (uint k = 0u; k < 3u; k++) {{ {step} }} x[i] = held[i];"
    return small(main, "shared uint held[128];")


@needs_compilers
@SIZES
@pytest.mark.parametrize("between", ["", "subgroupBarrier();"])
def test_a_subgroup_runs_in_step_and_only_its_barrier_excuses_that(size, between):
    (x,) = run_on_cpu(mirrored(between), [numbers()], subgroup=size)
    np.testing.assert_array_equal(x, numbers().reshape(-1, size)[:, ::-1].ravel() + 3)
    assert {each.kind for each in findings(mirrored(between), size)} == (set() if between else {"race"})


@needs_compilers
@SIZES
@pytest.mark.parametrize(
    ("barrier", "distance", "races"),
    [
        ("subgroupBarrier();", "gl_SubgroupSize", True),
        ("barrier();", "gl_SubgroupSize", False),
        ("subgroupMemoryBarrierShared();", "1u", True),
        ("if (i % 2u == 0u) subgroupBarrier(); else subgroupBarrier();", "1u", True),
        ("if (i % 2u == 0u) subgroupBarrier(); else subgroupBarrier();", "(gl_SubgroupSize - 2u)", False),
    ],
)
def test_a_barrier_orders_those_that_meet_at_it(size, barrier, distance, races):
    module = small(f"held[i] = x[i]; {barrier} x[i] = held[i ^ {distance}];", "shared uint held[128];")
    assert any(each.kind == "race" for each in findings(module, size)) == races


@needs_compilers
@SIZES
def test_a_barrier_opens_without_those_that_have_exited(size):
    main = "if (i % 64u >= 20u) return; held[i] = x[i]; barrier(); x[i] = held[i ^ 64u] + subgroupAdd(1u);"
    module, threads = small(main, "shared uint held[128];"), np.arange(128)
    expected = np.where(threads % 64 < 20, numbers()[threads ^ 64] + 20, numbers())
    np.testing.assert_array_equal(run_on_cpu(module, [numbers()], subgroup=size)[0], expected)
    assert [each.kind for each in findings(module, size)] == ["early exit"]


@needs_compilers
@pytest.mark.parametrize(
    ("size", "expression", "thread", "sources"),
    [
        (32, "subgroupShuffleXor(x[i], 17u)", 35, [50]),
        (64, "subgroupShuffleXor(x[i], 33u)", 67, [98]),
        (64, "subgroupShuffleXor(x[i], 33u)", 98, [67]),
        (32, "subgroupClusteredAdd(x[i], 4u)", 37, range(36, 40)),
        (64, "subgroupExclusiveAdd(x[i])", 34, range(34)),
    ],
)
def test_why_follows_values_across_lanes(size, expression, thread, sources):
    launch = shader_launch(small(f"x[i] = {expression};"), [numbers()], subgroup=size)
    (pointer,) = launch.pointers.values()
    explanation = rrlab.debug(launch).why_stored(pointer.allocation, pointer.delta + 4 * thread, "u32")
    loaded = {link.value - 1000 for link in explanation.links if link.step is None and link.memory}
    assert loaded == set(sources)


@needs_compilers
@SIZES
@pytest.mark.parametrize(
    ("main", "fails"),
    [
        ("if (i % 2u == 0u) x[i] = subgroupShuffleXor(i, 1u);", True),
        ("if (i % 2u == 0u) x[i] = subgroupShuffleXor(i, 2u);", False),
        ("x[i] = subgroupShuffleUp(i, 1u);", True),
        ("uint v = subgroupShuffleUp(i, 1u); if (gl_SubgroupInvocationID > 0u) x[i] = v;", False),
        ("uint v; if (i != 1u) v = i; v = subgroupAdd(v); if (i == gl_SubgroupSize - 1u) x[i] = v;", True),
    ],
)
def test_an_undefined_value_is_found_if_it_is_stored(size, main, fails):
    assert any(each.severity == "error" for each in findings(small(main), size)) == fails


@pytest.mark.sweep
def test_effects_hold():
    seen = set()
    for family in ("votes", "moves", "sums"):
        module, arrays = RECORDED[f"{family}.module"].tobytes(), subgroups.arrays(len(FAMILIES[family]))
        assert not broken_declarations(shader_launch(module, arrays, BLOCKS), seen)


_ASSEMBLY = """
    OpCapability Shader
    OpCapability Groups
    OpCapability GroupNonUniformArithmetic
    OpCapability QuadControlKHR
    OpExtension "SPV_AMD_shader_ballot"
    OpExtension "SPV_KHR_quad_control"
    OpMemoryModel Logical GLSL450
    OpEntryPoint GLCompute %main "main" %x %index
    OpExecutionMode %main LocalSize 128 1 1
    OpDecorate %index BuiltIn LocalInvocationIndex
    OpDecorate %array ArrayStride 4
    OpDecorate %block Block
    OpMemberDecorate %block 0 Offset 0
    OpDecorate %x DescriptorSet 0
    OpDecorate %x Binding 0
    %void = OpTypeVoid
    %function = OpTypeFunction %void
    %bool = OpTypeBool
    %uint = OpTypeInt 32 0
    %zero = OpConstant %uint 0
    %workgroup = OpConstant %uint 2
    %subgroup = OpConstant %uint 3
    %limit = OpConstant %uint 1006
    %array = OpTypeRuntimeArray %uint
    %block = OpTypeStruct %array
    %to_block = OpTypePointer StorageBuffer %block
    %to_uint = OpTypePointer StorageBuffer %uint
    %to_input = OpTypePointer Input %uint
    %x = OpVariable %to_block StorageBuffer
    %index = OpVariable %to_input Input
    %main = OpFunction %void None %function
    %start = OpLabel
    %i = OpLoad %uint %index
    %place = OpAccessChain %to_uint %x %zero %i
    %own = OpLoad %uint %place
    %low = OpULessThan %bool %own %limit
    {}
    OpStore %place %result
    OpReturn
    OpFunctionEnd"""
_QUAD_VOTE = "%vote = OpGroupNonUniformQuad{}KHR %bool %low\n%result = OpSelect %uint %vote %own %zero"


@needs_compilers
@SIZES
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (_QUAD_VOTE.format("All"), lambda x, size: np.where(x < 1004, x, 0)),
        (_QUAD_VOTE.format("Any"), lambda x, size: np.where(x < 1008, x, 0)),
        (
            "%result = OpGroupIAddNonUniformAMD %uint %subgroup InclusiveScan %own",
            lambda x, size: x.reshape(-1, size).cumsum(axis=1).ravel(),
        ),
    ],
    ids=["quad all", "quad any", "AMD"],
)
def test_rarer_opcodes(size, text, expected):
    (x,) = run_on_cpu(assembled(_ASSEMBLY.format(text)), [numbers()], subgroup=size)
    np.testing.assert_array_equal(x, expected(numbers(), size))


@needs_compilers
def test_another_scope_is_refused():
    module = assembled(_ASSEMBLY.format("%result = OpGroupNonUniformIAdd %uint %workgroup Reduce %own"))
    with pytest.raises(rrlab.Error, match="OpGroupNonUniformIAdd: its scope is Workgroup"):
        run_on_cpu(module, [numbers()])
