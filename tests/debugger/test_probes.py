"""The port is a few lines of NumPy, with a planted fault."""

import json

import numpy as np
import pytest

import rrlab
from tests.support.kernels import FIRST_LINE, launch_of

BODY = """mad.wide.u32 %rd1, %i, 4, %in; ld.global.u32 %r1, [%rd1];
mul.lo.u32 %r2, %r1, 3;
shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1;
add.u32 %r4, %r3, %r1;
xor.b32 %r5, %r4, 9;
st.global.u32 [%mine], %r5;"""
DATA = np.arange(128, dtype=np.uint32) ** 2
PROBES = [[FIRST_LINE + number, f"%r{number + 1}"] for number in range(5)]


def port(probes, partner=1):
    r1 = DATA[64:]
    r3 = (3 * r1)[np.arange(64) ^ partner]
    values = {"%r1": r1, "%r2": 3 * r1, "%r3": r3, "%r4": r3 + r1, "%r5": (r3 + r1) ^ 9}
    return np.array([values[register] for _, register in probes])


@pytest.fixture(scope="module")
def debugger():
    return rrlab.debug(launch_of(BODY, DATA, grid=2, block=64), (1,))


def test_from_a_wrong_element_to_the_wrong_statement(debugger):
    explanation = debugger.why_stored(1, 4 * 70, "u32")
    probes = rrlab.propose_probes(explanation)
    assert json.loads(json.dumps(probes)) == PROBES
    assert rrlab.compare_probes(explanation, probes, port(probes)).first is None
    found = rrlab.compare_probes(explanation, probes, port(probes, partner=2))
    assert [each.register for each in found.differences] == ["%r3", "%r4", "%r5"]
    assert (found.first.thread, found.first.expected, found.first.actual) == (0, 3 * 65**2, 3 * 66**2)
    assert "shfl.sync.bfly" in repr(found)
    assert rrlab.propose_probes(found.why()) == PROBES[:3]
    assert rrlab.propose_probes(explanation, 2)[-1] == PROBES[-1]


def test_a_sidecar_in_any_order_and_a_dump_in_any_form(debugger, tmp_path):
    words = port(PROBES[::-1], partner=2)
    (tmp_path / "k.json").write_text(json.dumps({"kernel": "k", "probes": PROBES[::-1]}))
    words.tofile(tmp_path / "debug.bin")
    for dump in (tmp_path / "debug.bin", words.tobytes(), words.ravel(), words.tolist(), words.view(np.float32)):
        found = rrlab.compare_probes(debugger, tmp_path / "k.json", dump)
        assert (found.first.probe, found.first.register, found.first.threads) == (2, "%r3", 64)
        assert (found.data["expected"] == port(PROBES[::-1])).all()


def test_a_probe_holds_the_last_turn_of_each_thread_and_zero_where_the_line_never_ran():
    body = """mov.u32 %r1, 0; mov.u32 %r2, 5; setp.eq.u32 %p1, %t, 0; @%p1 bra over; again:
    add.u32 %r1, %r1, 1;
    setp.lt.u32 %p2, %r1, %t; @%p2 bra again; over: mov.u32 %r1, 99;
    @%p1 mov.u32 %r2, 6;
    cvt.u16.u32 %h1, %t;"""
    probes = [[FIRST_LINE + 1, "%r1"], [FIRST_LINE + 3, "%r2"], [FIRST_LINE + 3, "%p1"], [FIRST_LINE + 4, "%h1"]]
    debugger, threads = rrlab.debug(launch_of(body, block=40)), np.arange(40)
    for skipped in (0, 5):
        dump = np.array([threads, np.where(threads, skipped, 6), -1 * (threads == 0), threads + 0x10000], np.int32)
        assert rrlab.compare_probes(debugger, probes, dump).first is None
    dump[0, 0] = 1
    assert "never gets there" in repr(rrlab.compare_probes(debugger, probes, dump))


def test_values_that_a_loop_overwrites_are_proposed_last():
    body = """mov.u32 %r1, 0; mov.u32 %r3, 0; again: setp.eq.u32 %p1, %r1, 0;
    add.u32 %r2, %r1, %t;
    @%p1 mov.u32 %r3, %r2;
    add.u32 %r1, %r1, 1; setp.lt.u32 %p2, %r1, 4; @%p2 bra again; st.global.u32 [%mine], %r3;"""
    explanation = rrlab.debug(launch_of(body)).why_stored(1, 0, "u32")
    assert [FIRST_LINE + 1, "%r2"] not in rrlab.propose_probes(explanation, 2)
    assert [FIRST_LINE + 1, "%r2"] in rrlab.propose_probes(explanation)


@pytest.mark.parametrize(
    ("probes", "dump", "message"),
    [
        (PROBES, bytes(8), "takes 1,280"),
        (PROBES, np.zeros((64, 5), np.uint32), "takes 1,280"),
        (PROBES, np.zeros((5, 64)), "float64"),
        (PROBES, "no such file", "Cannot read"),
        (PROBES, None, "A dump is"),
        ([[1, "%r1"]], bytes(256), "starts on line 1"),
        ([[FIRST_LINE, "%r99"]], bytes(256), "no register"),
        ([FIRST_LINE, "%r1"], bytes(256), "A probe is"),
        ([], b"", "at least one"),
        (__file__, b"", "not JSON"),
    ],
)
def test_bad_input_is_named(debugger, probes, dump, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.compare_probes(debugger, probes, dump)
