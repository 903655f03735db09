"""Atomic operations in buffers, in shared memory and through buffer references."""

import numpy as np
import pytest

import rrlab
from tests.support.effects import broken_declarations
from tests.support.shaders import compiled, glsl, needs_compilers, run_on_cpu, run_on_device, shader_launch
from tests.support.vulkan import needs_vulkan

pytestmark = needs_compilers

EXTENSIONS = (
    "EXT_shader_explicit_arithmetic_types EXT_shader_atomic_int64 EXT_shader_atomic_float EXT_shader_atomic_float2 "
    "KHR_memory_scope_semantics EXT_buffer_reference NV_shader_atomic_fp16_vector"
)
UPDATES = {"Add": np.add, "Min": np.minimum, "Max": np.maximum, "Exchange": lambda old, new: new}
LOGIC = {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor}


def updating(names, dtype, is_shared):
    """Each operation has a cell, which 32 invocations update. The shader keeps what each of them found."""
    target, count = "cells" if not is_shared else "near", len(names)
    declarations = f"""#define T {np.dtype(dtype).name}_t
        layout(binding = 0) buffer Cells {{ T cells[]; }};
        layout(binding = 1) buffer Operands {{ T operands[]; }};
        shared T near[{count}];"""
    main = "".join(
        f"operands[{32 * n} + i] = atomic{name}({target}[{n}], operands[{32 * n} + i]);" for n, name in enumerate(names)
    )
    if is_shared:
        main = f"if (i < {count}) near[i] = cells[i]; barrier(); {main} barrier(); if (i < {count}) cells[i] = near[i];"
    random = np.random.default_rng(7)
    if np.dtype(dtype).kind == "f":
        values = random.normal(size=(count, 33)).astype(dtype)
    else:
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (count, 33), dtype)
    return compiled(glsl(declarations, main, extensions=EXTENSIONS)), [values[:, 0].copy(), values[:, 1:].copy()]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("dtype", "is_shared"),
    [
        ("i4", False),
        ("u8", True),
        ("f4", False),
        *(
            pytest.param(*each, marks=pytest.mark.sweep)
            for each in [("u4", True), ("i8", False), ("f2", True), ("f8", False)]
        ),
    ],
)
def test_lanes_take_effect_from_the_lowest_up(dtype, is_shared):
    functions = UPDATES if "f" in dtype else UPDATES | LOGIC
    module, arrays = updating(functions, dtype, is_shared)
    for function, first, operands, last, found in zip(
        functions.values(), *arrays, *run_on_cpu(module, arrays), strict=True
    ):
        expected = [first]
        for operand in operands:
            expected.append(function(expected[-1], operand))
        assert [*found, last] == expected


@needs_vulkan
def test_what_does_not_depend_on_the_order_is_lavapipes():
    module, arrays = updating(["Add", "Min", "Max", *LOGIC], "i4", False)
    np.testing.assert_array_equal(run_on_cpu(module, arrays)[0], run_on_device(module, arrays)[0])


def test_atomics_keep_to_their_effects():
    assert not broken_declarations(shader_launch(*updating(UPDATES | LOGIC, "i4", False)))


WORDS = "layout(binding = 0) coherent buffer Words { uint words[]; };"


def test_blocks_draw_tickets_in_the_same_order_every_time():
    module = compiled(glsl(WORDS, "words[1 + atomicAdd(words[0], 1)] = i;"))
    (words,) = run_on_cpu(module, [np.zeros(1 + 6400, "u4")], 200)
    assert words.tolist() == [6400, *range(6400)]


def test_a_loop_of_compare_and_swap_loses_no_update():
    main = """uint seen = atomicLoad(words[0], gl_ScopeDevice, 0, 0), old;
        do { old = seen; seen = atomicCompSwap(words[0], old, old + i); } while (seen != old);"""
    module = compiled(glsl(WORDS, main, width=64, extensions=EXTENSIONS))
    assert run_on_cpu(module, [np.zeros(1, "u4")], 4)[0] == sum(range(256))


def test_a_subgroup_waits_for_a_release_of_a_later_one():
    main = """
        if (i == 0) {
            while (atomicLoad(words[0], gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquire) == 0);
            words[2] = words[1];
        } else if (i == 32) {
            words[1] = 42;
            atomicStore(words[0], 1u, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsRelease);
        }"""
    module, arrays = compiled(glsl(WORDS, main, width=64, extensions=EXTENSIONS)), [np.zeros(3, "u4")]
    assert run_on_cpu(module, arrays)[0].tolist() == [1, 42, 42]
    assert not rrlab.check(shader_launch(module, arrays))


def test_pairs_of_halves_add_through_a_buffer_reference():
    declarations = """layout(buffer_reference) buffer Pair { f16vec2 pair; };
        layout(push_constant) uniform Push { Pair far; };"""
    module, arrays = (
        compiled(glsl(declarations, "atomicAdd(far.pair, f16vec2(1, i));", extensions=EXTENSIONS)),
        [np.zeros(2, "f2")],
    )
    (place,) = (launch := shader_launch(module, arrays)).pointers.values()
    address = launch.allocations[place.allocation].base + place.delta
    assert run_on_cpu(module, arrays, push_constants=address.to_bytes(8, "little"))[0].tolist() == [32, 496]


def test_an_atomic_outside_its_buffer_is_a_fault():
    with pytest.raises(rrlab.Error, match="OpAtomicIAdd"):
        run_on_cpu(compiled(glsl(WORDS, "atomicAdd(words[i], 1);")), [np.zeros(31, "u4")])
