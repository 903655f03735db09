"""A module from a stranger runs, or ends in an rrlab.Error that says why."""

import numpy as np
import pytest

import rrlab
from rrlab.languages.spirv import builder
from tests.fuzz.interpreter import fuzz
from tests.support import core_shaders as shaders
from tests.support.shaders import needs_compilers, run_on_cpu

pytestmark = needs_compilers


def run(module):
    return run_on_cpu(module, [np.zeros(4, np.uint32)])[0]


def doubling(depth, leaf):
    """Structures %t0 to %t{depth}, each of two of the one before."""
    lines = (f"%t{level + 1} = OpTypeStruct %t{level} %t{level}" for level in range(depth))
    return "\n".join([f"%t0 = OpTypeStruct {leaf}", *lines])


def calls(depth, times):
    """Functions %f0 to %f{depth}, each of which calls the one before."""
    return "\n".join(
        f"%f{level} = OpFunction %void None %procedure\n%l{level} = OpLabel\n"
        + "".join(f"%r{level}_{each} = OpFunctionCall %void %f{level - 1}\n" for each in range(times if level else 0))
        + "OpReturn\nOpFunctionEnd"
        for level in range(depth + 1)
    )


def variable(storage, count):
    return f"""%count = OpConstant %u32 {count}
%array = OpTypeArray %u32 %count
%to_array = OpTypePointer {storage} %array
%large = OpVariable %to_array {storage}"""


@pytest.mark.parametrize(
    ("declarations", "body", "message"),
    [
        (doubling(70, "%u32"), "%x = OpUndef %t70", "nested more than 64 deep"),
        (doubling(20, "%u32"), "%x = OpUndef %t20", "1,048,576 scalars, and the limit is 65,536"),
        (doubling(60, ""), "%x = OpUndef %t60", "more than 524,288 parts"),
        (calls(70, 1), "%x = OpFunctionCall %void %f70", "calls are nested more than 64 deep"),
        ("", "%x = OpFunctionCall %void %main", "it is recursive"),
        (variable("Workgroup", 1 << 30), "%x = OpCopyObject %to_array %large", "shared variables pass 262,144 bytes"),
        (variable("Private", 1 << 30), "%x = OpCopyObject %to_array %large", "variables pass 1,048,576 bytes"),
        (
            "%u16 = OpTypeInt 16 0",
            "%a = OpUConvert %u16 %i\n%b = OpQuantizeToF16 %u32 %a\nOpStore %own %b",
            "has operands of the wrong types",
        ),
        ("", "OpBranch %nowhere\n%never = OpLabel", "Check the module with spirv-val"),
    ],
    ids=["types", "scalars", "empty", "calls", "recursion", "shared", "local", "operands", "branch"],
)
def test_a_limit_is_named(declarations, body, message):
    with pytest.raises(rrlab.Error, match=message):
        run(shaders.assembly(declarations, body))


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        (calls(60, 2), "%x = OpFunctionCall %void %f60"),
        (doubling(10, "%u32") + "\n%null = OpConstantNull %t10", "%x = OpCompositeConstruct %t10" + " %null" * 60_000),
    ],
    ids=["inlining", "composite"],
)
def test_work_that_takes_no_step_is_limited(monkeypatch, declarations, body):
    monkeypatch.setattr(builder, "MOST_WORK", 20_000)
    with pytest.raises(rrlab.Error, match="limit of 20,000 operands and scalars"):
        run(shaders.assembly(declarations, body))


def test_a_module_that_is_cut_anywhere_is_refused():
    module = shaders.phis()
    for length in range(len(module)):
        with pytest.raises(rrlab.Error, match=r"not SPIR-V|cut short"):
            run(module[:length])


@pytest.mark.parametrize("numbers", [range(40), pytest.param(range(40, 200), marks=pytest.mark.sweep)])
def test_damaged_modules_run_or_are_refused(numbers):
    outcomes = fuzz(600, numbers, "shaders")
    assert outcomes.total() == len(numbers)
    assert {"ran", "refused"} <= set(outcomes) <= {"ran", "stopped", "refused"}
