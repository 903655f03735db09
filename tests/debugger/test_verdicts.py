"""What did not run to its end, or is not of the block, is neither passed nor blamed."""

import numpy as np
import pytest

import rrlab
from rrlab.debugger.probes import provenance
from rrlab.machine import limits
from rrlab.machine.runtime import workers
from tests.debugger.test_probes import BODY, PROBES
from tests.support.kernels import FIRST_LINE, launch_of

UNJUDGED = "could not judge"
LOOP = "mov.u32 %r1, 0; again: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 300; @%p1 bra again;\n"
WAIT = "wait: ld.volatile.global.u32 %r2, [%in]; setp.eq.u32 %p2, %r2, 0; @%p2 bra wait;\n"
UNDEFINED = "st.global.u32 [%mine], %r9;\n"
STORE = "st.global.u32 [%mine], {};"


def test_findings_have_three_outcomes_and_the_truth_of_a_sequence():
    clean, faulty = rrlab.check(launch_of(LOOP)), rrlab.check(launch_of(LOOP + UNDEFINED))
    assert (clean.status, clean.verdict, bool(clean)) == ("passed", "nothing found in 1 block", False)
    assert (faulty.status, faulty.verdict, bool(faulty)) == ("failed", "1 error in 1 block", True)
    cut = rrlab.check(launch_of(LOOP + UNDEFINED), max_steps=100)
    assert (cut.status, cut.passed) == (UNJUDGED, False)
    assert "could not judge: block (0, 0, 0) reached a limit after" in repr(cut)
    proven = rrlab.check(launch_of(UNDEFINED + LOOP), max_steps=100)
    assert proven.status == "failed"
    assert "limit" in proven.verdict


@pytest.mark.parametrize(("limit", "value"), [("RECORDED_STEPS", 99), ("RECORDED_BYTES", 1), ("RECORDING_SECONDS", 0)])
def test_no_default_limit_is_a_pass(limit, value, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    launch = launch_of(STORE.format(1) + LOOP.replace("300", "50000"))
    assert rrlab.check(launch).passed  # which needs no recording, until a value is undefined
    assert rrlab.check(launch_of(STORE.format(1) + LOOP.replace("300", "50000") + UNDEFINED)).status == UNJUDGED
    with pytest.raises(rrlab.Error, match="Could not judge"):
        rrlab.first_divergence(rrlab.debug(launch), rrlab.debug(launch))


def test_a_block_that_waits_in_vain_is_not_judged(monkeypatch):
    monkeypatch.setattr(workers, "_TOTAL_PATIENCE", 1000)
    assert rrlab.check(launch_of(WAIT)).verdict.startswith(f"{UNJUDGED}: block (0, 0, 0) waits on line {FIRST_LINE}")


def test_a_missing_input_is_no_fault_of_the_kernel(tmp_path):
    folder = launch_of("ld.global.u32 %r1, [%in];" + STORE.format("%r1")).save(tmp_path / "capture")
    next(folder.rglob("alloc-0.bin")).unlink()
    findings = rrlab.check(rrlab.open_capture(folder).launches[0])
    assert (findings.status, list(findings)) == (UNJUDGED, [])
    assert "alloc-0.bin" in findings.verdict


def test_no_limit_makes_up_a_fault_or_a_divergence():
    body = "setp.lt.u32 %p1, %t, 32; @!%p1 exit; bar.sync 0; shfl.sync.bfly.b32 %r1, %t, 1, 31, -1;"
    launch = launch_of(body + "bar.red.popc.u32 %r2, 0, %p1;" + STORE.format("%r2"), block=64)
    whole = rrlab.debug(launch)
    for steps in range(1, whole.steps):
        assert {each.kind for each in rrlab.check(launch, max_steps=steps)} <= {"early exit", "unfinished"}
        for runs in ((whole, cut := rrlab.debug(launch, max_steps=steps)), (cut, whole)):
            with pytest.raises(rrlab.Error, match="stops before its end"):
                rrlab.first_divergence(*runs)


@pytest.mark.parametrize(("stop", "options"), [(LOOP, {"max_steps": 100}), (WAIT, {}), ("trap;", {})])
def test_runs_that_stop_early_diverge_only_before_that(stop, options):
    late, early = (
        [rrlab.debug(launch_of(body.format(value)), **options) for value in (1, 2)]
        for body in (stop + STORE, STORE + stop)
    )
    with pytest.raises(rrlab.Error, match="Could not judge"):
        rrlab.first_divergence(*late)
    assert rrlab.first_divergence(*early).values == (1, 2)


DATA = np.random.default_rng(0).integers(1, 1 << 30, 64 * 12, np.uint32)


def dump_of(block, threads=64, partner=1):
    r1 = DATA[block * threads :][:threads]
    r3 = (3 * r1)[np.arange(threads) ^ partner]
    return np.array([r1, 3 * r1, r3, r3 + r1, (r3 + r1) ^ 9])


def compared(dump, block=1, probes=PROBES):
    return rrlab.compare_probes(rrlab.debug(launch_of(BODY, DATA, grid=12, block=64), block), probes, dump)


def test_probes_pass_and_fail():
    assert compared(dump_of(1)).passed
    found = compared(dump_of(1, partner=2))
    assert (found.status, found.verdict, found.first.register) == ("failed", "3 of 5 probes differ", "%r3")


@pytest.mark.parametrize("partner", [1, 2])
def test_the_dump_of_another_block_is_refused(partner):
    with pytest.raises(rrlab.Error, match=r"fits block \(9, 0, 0\) better"):
        compared(dump_of(9, partner=partner))


def test_on_a_grid_too_large_to_search_the_dump_must_show_its_block(monkeypatch):
    monkeypatch.setattr(provenance, "_STEPS", 0)
    assert "nothing in the dump shows that it is of this block" in compared(dump_of(9)).verdict
    assert compared(dump_of(1, partner=2)).status == "failed"


@pytest.mark.parametrize("block", [0, 1])
@pytest.mark.parametrize(("threads", "is_packed"), [(32, True), (32, False), (128, True), (128, False)])
def test_a_block_of_another_size_blames_no_line(block, threads, is_packed):
    own, buffer = dump_of(block, threads), np.zeros((5, 64), np.uint32)
    with pytest.raises(rrlab.Error, match=f"would fit a block of {threads}"):
        compared(own, block)
    if is_packed:
        buffer.ravel()[: own.size] = own.ravel()[: buffer.size]
    else:
        buffer[:, :threads] = own[:, :64]
    try:
        outcome = compared(buffer, block).status
    except rrlab.Error:
        outcome = UNJUDGED
    has_the_same_threads = (block, threads, is_packed) == (0, 128, False)
    assert outcome == ("passed" if has_the_same_threads else UNJUDGED)


def test_a_block_of_another_shape_blames_no_line():
    body = "mov.u32 %r1, %tid.y;\nmad.lo.u32 %r2, %t, 16, %r1;"
    debugger, threads = rrlab.debug(launch_of(body, block=(8, 8))), np.arange(64, dtype=np.uint32)
    found = rrlab.compare_probes(debugger, PROBES[:2], [threads // 16, threads % 16 * 16 + threads // 16])
    assert found.status == UNJUDGED
    assert "%tid.y" in found.verdict


def test_probes_that_were_not_dumped_or_not_reached_are_no_pass():
    assert "all zeros" in compared(np.zeros((5, 64), np.uint32)).verdict
    right, wrong = dump_of(1), dump_of(1)
    right[1] = wrong[1] = 0
    wrong[4] += 1
    assert compared(right).verdict.startswith(f"{UNJUDGED}: the port did not dump")
    assert (compared(wrong).status, compared(wrong).first.register) == ("failed", "%r5")

    debugger = rrlab.debug(launch_of("mov.u32 %r1, 7; setp.eq.u32 %p1, %b, 0; @%p1 exit;\nmov.u32 %r2, 8;"))
    found = rrlab.compare_probes(debugger, PROBES[:2], [[7] * 32, [0] * 32])
    assert found.verdict == f"{UNJUDGED}: no thread of the block gives a value to %r2 on line {FIRST_LINE + 1}"


def test_probes_of_an_unfinished_block_are_not_judged():
    debugger = rrlab.debug(launch_of(LOOP), max_steps=100)
    assert rrlab.compare_probes(debugger, PROBES[:1], [[300] * 32]).status == UNJUDGED
