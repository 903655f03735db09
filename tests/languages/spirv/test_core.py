"""Control flow, layouts, constants and pointers, against lavapipe or values that are worked out here."""

from dataclasses import replace

import numpy as np
import pytest

import rrlab
from rrlab.languages.spirv.pipeline import Descriptor
from tests.support import core_shaders as shaders
from tests.support.shaders import compiled, glsl, needs_compilers, run_on_cpu, run_on_device, shader_launch
from tests.support.vulkan import needs_vulkan

pytestmark = needs_compilers

BUILDS = {
    **{f"1.{minor}": lambda text, minor=minor: compiled(text, "-V", target=f"spirv1.{minor}") for minor in range(7)},
    "-g": lambda text: compiled(text, "-g"),
    "-g for 1.0": lambda text: compiled(text, "-g", target="vulkan1.0"),
    "-gVS": lambda text: compiled(text, "-gVS"),
    "stripped": lambda text: compiled(text, "-g0"),
    "with phis": lambda text: shaders.optimised(compiled(text), "--ssa-rewrite"),
    "optimised": lambda text: shaders.optimised(compiled(text), "-O"),
    "optimised -gVS": lambda text: shaders.optimised(compiled(text, "-gVS"), "-O"),
    "big-endian": lambda text: np.frombuffer(compiled(text), "<u4").astype(">u4").tobytes(),
}


def words(*numbers):
    return np.array(numbers, np.uint32)


@needs_vulkan
@pytest.mark.parametrize("build", BUILDS)
def test_control_flow_gives_lavapipes_bytes(build):
    arrays = [shaders.random_words(256), np.zeros((256, 4), np.uint32)]
    expected = run_on_device(compiled(shaders.CONTROL), arrays, 4)[1]
    assert expected.any(axis=1).sum() > 200
    np.testing.assert_array_equal(run_on_cpu(BUILDS[build](shaders.CONTROL), arrays, 4)[1], expected)


@needs_vulkan
@pytest.mark.parametrize("rule", ["std140", "std430", "scalar"])
def test_layouts_give_lavapipes_bytes(rule):
    arrays = [shaders.random_words(1024) & 0x3BFF3BFF, np.zeros(512, np.uint32), np.zeros(32, np.uint32)]
    module = compiled(shaders.layouts(rule))
    for ours, theirs, before in zip(run_on_cpu(module, arrays), run_on_device(module, arrays), arrays, strict=True):
        assert (theirs != before).any()
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("constants", "expected"), [((), [-4, -2, 2, 4, -2]), (((0, 5), (1, True), (2, 2.5)), [-1, 9, 6, 10, 20])]
)
def test_specialisation_sizes_arrays_and_may_leave_an_index_outside_in_dead_code(constants, expected):
    (made,) = run_on_cpu(compiled(shaders.CONSTANTS), [np.zeros(5, np.int32)], constants=constants)
    assert made.tolist() == expected


@pytest.mark.parametrize("constant", [(0, 1.5), (0, 1 << 32), (2, 1e99)])
def test_a_specialisation_that_does_not_fit_is_refused(constant):
    with pytest.raises(rrlab.Error, match="is not a value of type"):
        run_on_cpu(compiled(shaders.CONSTANTS), [np.zeros(5, np.int32)], constants=(constant,))


def replayed_with_buffer_array(choices, elements=(0, 1, 2)):
    launch = shader_launch(
        compiled(shaders.BUFFER_ARRAY), [choices, words(1, 2, 3), words(4, 5, 6, 7), words(8, 9, 10)]
    )
    made, *given = (parts for _, parts in launch.code.pipeline.bindings)
    bindings = (*((Descriptor(0, 0, each), given[each]) for each in elements), (Descriptor(0, 1), made))
    code = replace(launch.code, pipeline=replace(launch.code.pipeline, bindings=bindings))
    buffers = rrlab.replay(replace(launch, code=code), progress=False).buffers
    return np.frombuffer(buffers[made[0].allocation], np.uint32, 4, made[0].offset).tolist()


def test_each_lane_chooses_from_an_array_of_buffers():
    assert replayed_with_buffer_array(words(2, 0, 1, 0)) == [218, 211, 314, 211]
    assert replayed_with_buffer_array(words(2, 0, 2, 0), elements=(0, 2)) == [218, 211, 218, 211]


@pytest.mark.parametrize("choice", [1, 3])
def test_an_unbound_element_of_an_array_of_buffers_is_a_fault(choice):
    with pytest.raises(rrlab.Error, match="reads 4 bytes at an unbound element of binding 0"):
        replayed_with_buffer_array(words(0, 0, choice, 0), elements=(0, 2))


def test_shared_memory_is_zeroed_before_any_subgroup_starts():
    arrays, i = [np.zeros(192, np.uint32)], np.arange(192)
    (made,) = run_on_cpu(compiled(shaders.ZEROED), arrays, 2)
    np.testing.assert_array_equal(made, i // 96 * 96 + 96 - i % 96)
    assert not rrlab.check(shader_launch(compiled(shaders.ZEROED), arrays, 2), progress=False)


def test_shared_blocks_overlap():
    given = shaders.random_words(8)
    np.testing.assert_array_equal(run_on_cpu(compiled(shaders.OVERLAID), [given])[0], given.view(np.uint16)[2:10])


def test_buffer_references_follow_a_list():
    module, nodes, head = compiled(shaders.REFERENCES), np.zeros((4, 2), np.uint64), np.zeros(3, np.uint64)
    launch = shader_launch(module, [head, nodes])
    pointer = list(launch.pointers.values())[1]
    head[0] = start = launch.allocations[pointer.allocation].base + pointer.delta
    nodes[:] = [[start + 32, 1], [0, 10], [start + 16, 100], [start, 1000]]
    assert run_on_cpu(module, [head, nodes])[0].view(np.uint32)[2:].tolist() == [111, 10, 110, 1111]


def test_phis_change_all_at_once():
    assert run_on_cpu(shaders.phis(), [words(0, 0, 0, 0)])[0].tolist() == [0x12, 0x21, 0x32, 0x41]


def test_variable_pointers_copies_and_replicated_composites():
    (made,) = run_on_cpu(shaders.pointers(), [np.arange(12, dtype=np.uint32) * 10])
    assert made[:4].tolist() == [83, 93, 63, 73]


def test_a_variable_pointer_walks_back_from_the_end_of_its_buffer():
    body = """
%end = OpAccessChain %to_word %buffer %c0 %c4
%held = OpSelect %to_word %true %end %own
%back = OpNot %u32 %i
%mirrored = OpPtrAccessChain %to_word %held %back
OpStore %mirrored %i"""
    assert run_on_cpu(shaders.assembly("", body), [words(9, 9, 9, 9)])[0].tolist() == [3, 2, 1, 0]


def test_an_index_outside_a_vector_is_a_finding():
    declarations = "%vector = OpTypeVector %u32 3\n%held = OpConstantComposite %vector %c4 %c2 %c3"
    module = shaders.assembly(declarations, "%x = OpVectorExtractDynamic %u32 %held %i\nOpStore %own %x")
    assert run_on_cpu(module, [words(9, 9, 9, 9)])[0].tolist() == [4, 2, 3, 4]
    (finding,) = rrlab.check(shader_launch(module, [words(9, 9, 9, 9)]), progress=False)
    assert "indexes outside" in str(finding)


def test_debug_printf_prints():
    launch = shader_launch(compiled(shaders.PRINTS), [])
    printed = rrlab.replay(launch, progress=False).printed
    assert printed == "0: 0, 0.00, 0.50, 0 100% %s\n1: -1, 1.00, 0.50, 10000000000 100% %s\n"
    assert not rrlab.check(launch, progress=False)


def test_what_only_another_entry_point_uses_is_not_refused():
    declarations = """
%query = OpTypeRayQueryKHR
%paint = OpFunction %void None %procedure
%only = OpLabel
OpKill
OpFunctionEnd"""
    module = shaders.assembly(declarations, "OpStore %own %i", head='OpEntryPoint Fragment %paint "paint"')
    assert run_on_cpu(module, [words(9, 9, 9, 9)])[0].tolist() == [0, 1, 2, 3]
    with pytest.raises(rrlab.Error, match="OpTypeRayQueryKHR: rrlab does not implement"):
        run_on_cpu(shaders.assembly(declarations, "%used = OpUndef %query"), [words(9, 9, 9, 9)])


def test_a_uniform_buffer_and_push_constants():
    text = glsl(
        """layout(binding = 0) uniform In { uint list[3]; }; layout(binding = 1) buffer Out { uint made[]; };
        layout(push_constant) uniform Push { layout(offset = 4) uint scales[3]; };""",
        "made[i] = list[i] * scales[2 - i];",
        width=3,
    )
    arrays, push = [np.arange(1, 13, dtype=np.uint32), words(0, 0, 0)], words(0, 100, 10, 1).tobytes()
    assert run_on_cpu(compiled(text), arrays, push_constants=push)[1].tolist() == [1, 50, 900]


@pytest.mark.parametrize("name", ["tally.spv", "tally-debug.spv"])
def test_slangs_modules_give_what_their_source_says(name):
    items = np.random.default_rng(0).integers(0, 200, (128, 8), np.int32)
    raw, seen = shaders.random_words((128, 2)), []
    for i, (*weights, kind, _, upper, lower, _) in enumerate(items.tolist()):
        own = i % 64
        x = weights[own % 3] + upper - 3 * lower
        for _ in range([own % 5, own % 7, own % 7, 0][kind % 4]):
            x += 0 if x > 500 else weights[1] if kind % 4 else x
        seen.append(-x if kind % 4 == 3 else x)
    _, sums, after = run_on_cpu((shaders.SLANG / name).read_bytes(), [items, np.zeros((2, 64), np.int32), raw], 2)
    np.testing.assert_array_equal(sums, np.reshape(seen, (2, 64))[:, ::-1])
    np.testing.assert_array_equal(after, np.stack([np.full(128, 128), raw[:, 1] + 1], 1))
