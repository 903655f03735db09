"""Operands, EXEC, branches, calls and the first registers, against the rules of AMD's manuals."""

import numpy as np
import pytest

import rrlab
from tests.support.effects import broken_declarations
from tests.support.rdna import assembled, compiled, needs_clang, on_both_targets, port_of, run, wave_port

pytestmark = needs_clang
LANE = np.arange(32)


@on_both_targets
def test_only_the_lanes_of_exec_are_written(target):
    found = run("v_add_nc_u32 v1, 5, v1", {"v1": LANE, "exec_lo": 0xF0}, "v1 exec_lo", target)
    assert found["v1"].tolist() == [lane + 5 * (4 <= lane < 8) for lane in range(32)]
    assert found["exec_lo"].tolist() == [0xF0]


@on_both_targets
def test_a_comparison_gives_zero_in_idle_lanes(target):
    text = "v_cmp_lt_u32 vcc_lo, 5, v1\n v_cndmask_b32 v2, 7, v1, vcc_lo\n v_cmpx_lt_u32 6, v1"
    found = run(text, {"v1": LANE, "v2": 9, "vcc_lo": -1, "exec_lo": [0xF0, 0]}, "v2 vcc_lo exec_lo", target)
    assert found["vcc_lo"].tolist() == [0xC0, 0]
    assert found["exec_lo"].tolist() == [0x80, 0]
    assert found["v2"][3:9].tolist() == [9, 7, 7, 6, 7, 9]


def test_a_mask_is_read_again_when_exec_has_changed():
    text = "v_cmp_lt_u32 s4, 0, v1\n s_mov_b32 exec_lo, 3\n v_cmp_lt_u32 s4, 0, v1\n s_mov_b32 exec_lo, -1\n"
    assert run(text + "v_cndmask_b32 v2, 0, 1, s4", {"v1": LANE}, "v2")["v2"].tolist() == [0, 1] + [0] * 30


def test_all_operands_are_read_before_any_is_written():
    found = run("v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v1, v0", {"v0": 3, "v1": 4}, "v0 v1")
    assert (found["v0"][0], found["v1"][0]) == (4, 3)
    found = run("v_add_co_u32 v1, s4, s4, v1", {"v1": [-1, 1], "s4": 2}, "v1 s4")
    assert (found["v1"][:2].tolist(), found["s4"][0]) == ([1, 3], 0x55555555)


def test_a_result_of_16_bits_leaves_the_other_half():
    found = run("v_lshlrev_b16 v1, 4, v2", {"v1": 0xAAAABBBB, "v2": 0x1234F001}, "v1")
    assert found["v1"][0] == 0xAAAA0010


@on_both_targets
def test_halves_that_an_older_disassembler_does_not_show(target):
    """As newer compilers choose them. LLVM 19 prints the first two without their op_sel."""
    text = """
        .long 0xd5325803, 0x00020501  // v_add_f16_e64 v3.h, v1.h, v2.h
        .long 0xd4320804, 0x00020501  // v_cmp_eq_i16_e64 s4, v1.h, v2.l
        .long 0x64080581              // v_add_f16_e32 v4.l, v1.h, v2.l
    """
    one, two, three, four, five = np.float16([1, 2, 3, 4, 5]).view(np.uint16).tolist()
    found = run(text, {"v1": two << 16 | one, "v2": three << 16 | two, "v3": 7, "v4": 0}, "v3 s4 v4", target)
    assert [each[0] for each in found.values()] == [five << 16 | 7, 2**32 - 1, four]


def test_neg_flips_the_top_bit_of_a_packed_integer():
    found = run("v_pk_add_u16 v1, v1, v2 neg_lo:[0,1]", {"v1": 0x00010001, "v2": 0x00020002}, "v1")
    assert found["v1"][0] == 0x00038003


@pytest.mark.parametrize(
    ("operand", "bits"),
    [("-1", 2**64 - 1), ("0x80000000", 2**31), ("0.5", 0x3FE << 52), ("src_shared_base", 0xF << 44)],
)
def test_constants_of_64_bits(operand, bits):
    found = run(f"s_mov_b64 s[4:5], {operand}", {}, "s4 s5")
    assert int(found["s5"][0]) << 32 | int(found["s4"][0]) == bits


@pytest.mark.parametrize(
    ("logic", "expected"),
    {
        "and": 0b1000,
        "or": 0b1110,
        "xor": 0b0110,
        "nand": ~0b1000,
        "nor": ~0b1110,
        "xnor": ~0b0110,
        "and_not0": 0b0100,
        "or_not0": ~0b0010,
        "and_not1": 0b0010,
        "or_not1": ~0b0100,
    }.items(),
)
def test_saving_exec(logic, expected):
    found = run(f"s_{logic}_saveexec_b32 s4, s4", {"s4": 0b1010, "exec_lo": 0b1100}, "s4 exec_lo scc")
    assert [each[0] for each in found.values()] == [0b1100, expected % 2**32, 1]


_LOOP = """
again:
    v_add_nc_u32 v2, 1, v2
    v_cmpx_lt_u32 v2, v1
    s_cbranch_execnz again
"""


@on_both_targets
def test_a_loop_runs_until_its_last_lane_has_left(target):
    assert run(_LOOP, {"v1": LANE + 1, "v2": 0}, "v2", target)["v2"].tolist() == (LANE + 1).tolist()


@pytest.mark.parametrize("test", ["scc0", "scc1", "vccz", "vccnz", "execz", "execnz"])
def test_branches(test):
    register = {"scc": "scc", "vcc": "vcc_lo", "exe": "exec_lo"}[test[:3]]
    found = run(f"s_cbranch_{test} after\n s_mov_b32 s4, 1\n after:", {"s4": 0, register: [0, 1]}, "s4")
    assert found["s4"].tolist() == ([1, 0] if test.endswith(("1", "nz")) else [0, 1])


_CALLS = """
    s_getpc_b64 s[4:5]
here:
    {extension}
    s_add_u32 s4, s4, twice - here
    s_swappc_b64 s[30:31], s[4:5]
    s_swappc_b64 s[30:31], s[4:5]
    s_call_b64 s[30:31], twice
    s_branch after
twice:
    v_add_nc_u32 v1, v1, v1
    s_setpc_b64 s[30:31]
after:
"""


@pytest.mark.parametrize(("target", "extension"), [("gfx1100", ""), ("gfx1201", "s_sext_i32_i16 s5, s5")])
def test_calls_return_to_where_they_came_from(target, extension):
    assert run(_CALLS.format(extension=extension), {"v1": LANE}, "v1", target)["v1"].tolist() == (8 * LANE).tolist()


def test_registers_are_indexed_while_some_lanes_are_idle():
    """The first instruction leaves large numbers in temporaries."""
    text = """
        v_add3_u32 v9, v9, v9, v9
        s_mov_b32 exec_lo, 6
        v_movrels_b32 v1, v2
        v_movreld_b32 v4, v2
    """
    found = run(text, {"m0": 1, "v1": 0, "v2": 2, "v3": 3, "v5": 0, "v9": 1000}, "v1 v5")
    assert (found["v1"][:4].tolist(), found["v5"][:4].tolist()) == ([0, 3, 3, 0], [0, 2, 2, 0])


def test_a_jump_to_nowhere_is_an_error():
    with pytest.raises(rrlab.Error, match="jumps to 0x7, where no function starts"):
        run("s_mov_b64 s[4:5], 7\n s_swappc_b64 s[30:31], s[4:5]", {}, "")


def test_the_lanes_past_the_last_thread_exist_and_are_idle():
    body = """
        s_load_b64 s[4:5], s[0:1], 0
        v_lshlrev_b32 v1, 2, v0
        v_mov_b32 v2, exec_lo
        global_store_b32 v1, v2, s[4:5]
        s_endpgm
    """
    port = port_of(assembled(body, "gfx1100", 8), [np.zeros(64, np.uint32)], block=35)
    assert rrlab.replay(port).view("arg0").values.tolist() == [2**32 - 1] * 32 + [7] * 3 + [0] * 29


def test_the_mode_register_is_followed():
    text = "s_round_mode 6\n s_denorm_mode 12\n s_getreg_b32 s4, hwreg(HW_REG_MODE, 0, 8)"
    assert run(text, {}, "s4")["s4"].tolist() == [0xC6]
    with pytest.raises(rrlab.Error, match="known only at run time"):
        run("s_cbranch_scc0 on\n s_round_mode 1\n on:\n s_getreg_b32 s4, hwreg(HW_REG_MODE, 0, 2)", {}, "s4")


@on_both_targets
def test_clocks_advance_and_are_noted(target):
    source = """extern "C" __attribute__((global)) void test(unsigned long *times) {
        for (int i = 0; i < 3; i++) times[i] = __builtin_readcyclecounter();
        for (int i = 3; i < 6; i++) times[i] = __builtin_readsteadycounter();
    }"""
    result = rrlab.replay(port_of(compiled(source, target, "-O2"), [np.zeros(6, np.int64)], block=1))
    assert (np.diff(result.view("arg0").values) > 0).all()
    assert any("reads a clock" in note for note in result.notes)


def test_all_that_cannot_run_is_refused_at_once():
    text = "image_load v[0:3], v4, s[0:7] dmask:0xf dim:SQ_RSRC_IMG_1D\n s_getreg_b32 s4, hwreg(HW_REG_HW_ID1)"
    with pytest.raises(rrlab.Error, match=r"(?s)image_load: image instructions are not.*HW_ID1 is not implemented"):
        run(text, {}, "")


def test_effects_are_as_declared():
    text = f"v_cmp_lt_u32 s6, 5, v1\n s_and_saveexec_b32 s7, s6\n v_lshlrev_b16 v3, 4, v1\n {_LOOP}"
    assert broken_declarations(wave_port(text, {"v1": LANE + 1, "v2": 0}, ["v2"])) == []
