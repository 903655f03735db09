"""Stepping, `why`, the checks and blame, where blocks reach into each other's shared memory."""

import numpy as np
import pytest

import rrlab
from rrlab.widgets import stepper_data
from tests.support.clusters import RING, in_clusters, ring_result
from tests.support.kernels import FIRST_LINE

PRODUCT, STORE, LOAD = FIRST_LINE + 1, FIRST_LINE + 2, FIRST_LINE + 4
INPUTS = np.arange(1000, 1320).reshape(8, 40)


def changed(index, line):
    return in_clusters(*RING[:index], line, *RING[index + 1 :])


def test_a_debugger_stays_on_its_block_until_it_goes_to_a_step_of_another():
    debugger = rrlab.debug(in_clusters(*RING), (6, 0))
    assert debugger.run_to(LOAD, thread=33)
    assert (debugger.block, debugger.warp) == ((6, 0, 0), 1)
    np.testing.assert_array_equal(debugger.register("%r0"), INPUTS[6])
    np.testing.assert_array_equal(debugger.memory("shared", "u32", count=40), 3 * INPUTS[6])
    far = int(debugger.register("%far")[0])
    np.testing.assert_array_equal(debugger.memory("shared", "u32", far, 40), 3 * INPUTS[7])
    debugger.forward(10**6)
    assert (debugger.block, debugger.step) == ((6, 0, 0), debugger.steps)
    np.testing.assert_array_equal(debugger.register("%r2"), ring_result()[240:280])
    debugger.back(10**6)
    assert (debugger.block, int(debugger.timeline["rank"][debugger.step])) == ((6, 0, 0), 2)
    assert debugger.run_to(write=("shared", far))
    assert (debugger.block, debugger.line) == ((7, 0, 0), STORE)
    assert debugger.result.blocks.tolist() == [4, 5, 6, 7]


def test_why_follows_a_value_into_the_block_that_made_it():
    found = rrlab.why(in_clusters(*RING), "arg1", 7 * 40 + 35)
    assert (found.block, found.thread, found.notes) == ((7, 0, 0), 35, ())
    assert [(link.block[0], link.thread, link.where) for link in found.chain] == [
        (7, 35, "arg1[315]"),
        (7, 35, "%r2"),
        (4, 35, "shared memory 0x48c of rank 0"),
        (4, 35, "%r1"),
        (4, 35, "%r0"),
        (4, 35, "arg0[195]"),
    ]
    assert "35 of block (4, 0, 0)" in repr(found)


def test_the_stepper_shows_the_registers_of_its_block():
    debugger = rrlab.debug(in_clusters(*RING), (2, 0))
    debugger.run_to(PRODUCT)
    scene = stepper_data.scene(debugger, 0, "u32")
    first_lanes = {group["title"]: group["registers"][0]["values"][0] for group in scene["groups"]}
    assert first_lanes == {"will write": ["3240"], "reads": ["1080"], "last step wrote": ["1080"]}
    assert scene["group"] == "block (2, 0, 0), warp 0"


def test_probes_and_divergences_are_of_the_right_block():
    debugger = rrlab.debug(in_clusters(*RING), (5, 0))
    assert rrlab.compare_probes(debugger, [[PRODUCT, "%r1"]], (3 * INPUTS[5]).astype(np.uint32)).passed
    data = INPUTS.ravel().copy()
    data[6 * 40 + 9] = 0
    other = rrlab.debug(debugger.launch.replace({"arg0": data}), (5, 0))
    found = rrlab.first_divergence(debugger, other)
    assert (found.register, found.thread) == ("%r0", 9)
    assert "(6, 0, 0)" in repr(found)


def test_a_right_kernel_passes_the_checks_cluster_by_cluster():
    findings = rrlab.check(changed(2, f"{RING[2]} bar.sync 0;"), [(5, 0), (6, 0)])
    assert findings.passed, findings
    assert list(findings) == []
    assert list(findings.blocks) == [(x, 0, 0) for x in range(4, 8)]


def test_a_barrier_of_the_block_does_not_order_a_cluster():
    findings = rrlab.check(changed(3, "bar.sync 0;"), [(0, 0)])
    assert {each.kind for each in findings} == {"race"}
    assert all(each.thread < 40 for each in findings)
    assert any("of block (" in each.message for each in findings if each.kind == "race")


def test_a_read_from_a_block_that_has_exited_is_found():
    (finding,) = rrlab.check(changed(5, ""), [(0, 0)])
    assert finding.line == LOAD
    assert "which has exited" in finding.message


@pytest.mark.parametrize(("index", "line"), [(1, "mul.lo.u32 %r1, %r0, 5;"), (4, "xor.b32 %r3, %rank, 2;")])
def test_blame_names_a_line_on_either_side_of_the_exchange(index, line):
    lines = [*RING[:4], "xor.b32 %r3, %rank, 1;", "mapa.shared::cluster.u32 %far, %own, %r3;", *RING[4:]]
    launch, changed = in_clusters(*lines), in_clusters(*lines[:index], line, *lines[index + 1 :])
    found = rrlab.blame(launch, rrlab.open_port(launch, changed.defaults.ptx))
    assert (found.suspects[0].line, found.suspects[0].confirmed) == (FIRST_LINE + index, True), found
    assert found.suspects[0].thread < 40
