"""DPP and the other exchanges among lanes, against models of the rules in AMD's manuals."""

import itertools

import numpy as np
import pytest

import rrlab
from tests.support.effects import broken_declarations
from tests.support.rdna import CLANG, needs_clang, on_both_targets, run, wave_port

pytestmark = needs_clang

MASKS = [0xFFFFFFFF, 0x9B6D3CE4, 0x00000F00, 0]  # EXEC, in a wave each
RANDOM = np.random.default_rng(5)
WORDS, OTHERS = RANDOM.integers(1, 1 << 32, (2, len(MASKS), 32), np.uint32)
OLD = 0xDEADBEEF
CONTROLS = {  # the source of place i in a row, which may lie outside it
    "quad_perm:[3,0,0,2]": lambda i: i // 4 * 4 + [3, 0, 0, 2][i % 4],
    "row_shl:1": lambda i: i + 1,
    "row_shl:15": lambda i: i + 15,
    "row_shr:3": lambda i: i - 3,
    "row_ror:5": lambda i: (i - 5) % 16,
    "row_share:9": lambda i: 9,
    "row_xmask:6": lambda i: i ^ 6,
    "row_mirror": lambda i: 15 - i,
    "row_half_mirror": lambda i: i // 8 * 8 + 7 - i % 8,
}


def exchanged(source_of, fi=False, zero_fills=True, enabled=lambda lane: True):
    """By wave and lane: the word that it gets, or None if it does not write."""
    words = []
    for (wave, mask), lane in itertools.product(enumerate(MASKS), range(32)):
        source = source_of(wave, lane)
        if not (mask >> lane & 1 and enabled(lane)):
            words.append(None)
        elif source is not None and (fi or mask >> source & 1):
            words.append(int(WORDS[wave, source]))
        else:
            words.append(0 if zero_fills else None)
    return words


def in_row(place_of):
    return lambda wave, lane: lane // 16 * 16 + place if 0 <= (place := place_of(lane % 16)) < 16 else None


def assert_results(cases, target, **inputs):
    """The cases are instructions whose result is {d}, with what each lane writes there."""
    names = [f"v{10 + number}" for number in range(len(cases))]
    lines = [f"v_mov_b32 {name}, {OLD}" for name in names] + ["s_mov_b32 exec_lo, s20"]
    lines += [text.format(d=name) for text, name in zip(cases, names, strict=True)]
    found = run("\n".join(lines), {"v1": WORDS, "v2": OTHERS, "s20": MASKS, **inputs}, names, target)
    for (text, words), name in zip(cases.items(), names, strict=True):
        assert found[name].tolist() == [OLD if each is None else each for each in words], text


@on_both_targets
def test_every_dpp_control_with_its_masks_and_flags(target):
    cases = {}
    for (control, place_of), fi, bound in itertools.product(CONTROLS.items(), (0, 1), (0, 1)):
        flags = " bound_ctrl:1" * bound + " fi:1" * fi
        cases[f"v_mov_b32_dpp {{d}}, v1 {control}{flags}"] = exchanged(in_row(place_of), fi, bound)
        cases[f"v_mov_b32_dpp {{d}}, v1 {control} row_mask:0xe bank_mask:0x5{flags}"] = exchanged(
            in_row(place_of), fi, bound, lambda lane: lane in (16, 17, 18, 19, 24, 25, 26, 27)
        )
    for fi in (0, 1):
        cases[f"v_mov_b32_dpp {{d}}, v1 dpp8:[7,7,0,5,2,1,3,6] fi:{fi}"] = exchanged(
            lambda wave, lane: lane // 8 * 8 + [7, 7, 0, 5, 2, 1, 3, 6][lane % 8], fi
        )
    assert_results(cases, target)


@on_both_targets
def test_dpp_moves_only_the_first_source_of_any_encoding(target):
    text = """
        v_add_nc_u32_dpp v3, v1, v2 row_shr:3
        v_add_co_u32_e64_dpp v4, s4, v1, v2 row_shr:3
        v_cmp_lt_u32_dpp vcc_lo, v1, v2 row_shr:3
        v_cmp_lt_u32_e64_dpp s5, v1, v2 row_shr:3
        v_lshlrev_b16_e64_dpp v5, v1, v2 row_shr:3
        v_cmpx_lt_u32_dpp v1, v2 row_shr:3
    """
    inputs = {"v1": WORDS, "v2": OTHERS, "v3": OLD, "v4": OLD, "v5": OLD, "vcc_lo": -1, "exec_lo": MASKS}
    found = run(text, inputs, "v3 v4 v5 s4 s5 vcc_lo exec_lo", target)
    moved = exchanged(in_row(lambda i: i - 3), zero_fills=False)
    writes, a, b = (
        np.array([each is not None for each in moved]),
        np.array([each or 0 for each in moved]),
        OTHERS.ravel(),
    )

    def mask(flags):
        return np.packbits(flags & writes, bitorder="little").view(np.uint32).tolist()

    assert found["v3"].tolist() == found["v4"].tolist() == np.where(writes, (a + b) % 2**32, OLD).tolist()
    assert found["v5"].tolist() == np.where(writes, OLD & 0xFFFF0000 | b << a % 16 & 0xFFFF, OLD).tolist()
    assert found["s4"].tolist() == mask(a + b >= 2**32)
    assert found["vcc_lo"].tolist() == found["s5"].tolist() == found["exec_lo"].tolist() == mask(a < b)


def test_dpp_reads_a_high_half_and_its_own_result():
    high_half = ".long 0x7e0638fa, 0xff016181"  # v_mov_b16_dpp v3.l, v1.h row_xmask:1, which LLVM 19 writes with v129
    found = run(f"{high_half}\n v_mov_b32_dpp v1, v1 row_xmask:1", {"v1": WORDS[0], "v3": 0}, "v1 v3")
    assert found["v1"].tolist() == WORDS[0][np.arange(32) ^ 1].tolist()
    assert found["v3"].tolist() == (found["v1"] >> 16).tolist()


@on_both_targets
def test_permlane(target):
    places, cases = RANDOM.integers(0, 16, 16).tolist(), {}
    low, high = (sum(place << 4 * i for i, place in enumerate(part)) for part in (places[:8], places[8:]))
    for (x, other), fi, bound in itertools.product({"": 0, "x": 16}.items(), (0, 1), (0, 1)):
        flags = f"op_sel:[{fi},{bound}]"
        cases[f"v_permlane{x}16_b32 {{d}}, v1, s4, {high} {flags}"] = exchanged(
            lambda wave, lane, other=other: (lane & 16 ^ other) + places[lane % 16], fi, bound
        )
        cases[f"v_permlane{x}16_b32 {{d}}, v1, -1, 0x76543210 {flags}"] = exchanged(
            lambda wave, lane, other=other: (lane & 16 ^ other) + (lane % 8 if lane & 8 else 15), fi, bound
        )
        if target == "gfx1201":
            cases[f"v_permlane{x}16_var_b32 {{d}}, v1, v2 {flags}"] = exchanged(
                lambda wave, lane, other=other: (lane & 16 ^ other) + int(OTHERS[wave, lane]) % 16, fi, bound
            )
    cases["v_permlane64_b32 {d}, v1"] = [None] * WORDS.size
    assert_results(cases, target, s4=low)


@on_both_targets
def test_permutes_through_lds(target):
    def addressed(wave, lane, offset=0):
        return (int(OTHERS[wave, lane]) + offset) // 4 % 32

    def sender(wave, lane):
        senders = [each for each in range(32) if MASKS[wave] >> each & 1 and addressed(wave, each, 9) == lane]
        return max(senders, default=None)

    cases = {
        "ds_bpermute_b32 {d}, v2, v1": exchanged(addressed),
        "ds_bpermute_b32 {d}, v2, v1 offset:23": exchanged(lambda wave, lane: addressed(wave, lane, 23)),
        "ds_permute_b32 {d}, v2, v1 offset:9": exchanged(sender),
    }
    if target == "gfx1201" and CLANG != "clang-19":  # which does not know it
        cases["ds_bpermute_fi_b32 {d}, v2, v1"] = exchanged(addressed, fi=True)
    assert_results(cases, target)


@on_both_targets
def test_swizzles(target):
    sources = {
        "0": [0] * 32,
        "swizzle(SWAP,16)": [lane ^ 16 for lane in range(32)],
        "swizzle(REVERSE,8)": [lane // 8 * 8 + 7 - lane % 8 for lane in range(32)],
        "swizzle(BROADCAST,4,1)": [lane // 4 * 4 + 1 for lane in range(32)],
        'swizzle(BITMASK_PERM,"01pi0")': [8 + (lane & 4) + (~lane & 2) for lane in range(32)],
        "swizzle(QUAD_PERM,2,1,3,3)": [lane // 4 * 4 + [2, 1, 3, 3][lane % 4] for lane in range(32)],
        "0xc020": [(lane + 1) % 32 for lane in range(32)],
        "0xc478": [lane // 8 * 8 + (lane - 3) % 8 for lane in range(32)],
        "0xe000": [int(f"{lane:05b}"[::-1], 2) for lane in range(32)],
        "0xe010": [lane // 16 * 16 + int(f"{lane % 16:04b}"[::-1], 2) for lane in range(32)],
    }
    cases = {
        f"ds_swizzle_b32 {{d}}, v1 offset:{offset}": exchanged(lambda wave, lane, lanes=lanes: lanes[lane])
        for offset, lanes in sources.items()
    }
    assert_results(cases, target)


@on_both_targets
def test_single_lanes_are_read_and_written_whatever_exec_is(target):
    text = (
        "v_readlane_b32 s4, v1, s6\n v_readfirstlane_b32 s5, v1\n v_writelane_b32 v2, s6, 1\n v_writelane_b32 v2, 7, s6"
    )
    found = run(text, {"v1": WORDS, "v2": OTHERS, "s6": 32 + 17, "exec_lo": MASKS}, "s4 s5 v2", target)
    assert found["s4"].tolist() == WORDS[:, 17].tolist()
    assert found["s5"].tolist() == WORDS[range(4), [0, 2, 8, 0]].tolist()
    expected = OTHERS.copy()
    expected[:, [1, 17]] = 49, 7
    assert found["v2"].tolist() == expected.ravel().tolist()


def test_mbcnt_counts_the_lanes_below():
    text = "v_mbcnt_lo_u32_b32 v3, -1, 0\n v_mbcnt_lo_u32_b32 v4, v1, 5\n v_mbcnt_hi_u32_b32 v5, -1, v4"
    found = run(text, {"v1": WORDS[0]}, "v3 v4 v5")
    assert found["v3"].tolist() == list(range(32))
    below = [5 + (word % (1 << lane)).bit_count() for lane, word in enumerate(WORDS[0].tolist())]
    assert found["v4"].tolist() == found["v5"].tolist() == below


@pytest.mark.parametrize("mask", MASKS[:2])
def test_the_wires_of_exchanges_hold(mask):
    text = """
        v_mov_b32_dpp v3, v1 row_shr:3 bank_mask:0x7
        v_mov_b32_dpp v3, v1 row_shl:2 bound_ctrl:1 fi:1
        v_mov_b32_dpp v3, v1 dpp8:[7,7,0,5,2,1,3,6]
        v_permlanex16_b32 v3, v1, s4, s4
        v_permlane16_var_b32 v3, v1, v2
        ds_bpermute_b32 v3, v2, v1 offset:4
        ds_permute_b32 v3, v2, v1
        ds_swizzle_b32 v3, v1 offset:0xe010
        v_readlane_b32 s5, v1, s4
        v_readfirstlane_b32 s5, v1
        v_writelane_b32 v3, s5, s4
        v_mbcnt_lo_u32_b32 v3, v1, v2
    """
    port = wave_port(text, {"v1": WORDS[0], "v2": OTHERS[0], "s4": 0x9E3779B9, "exec_lo": mask}, ["v3"], "gfx1201")
    assert broken_declarations(port) == []


def test_why_follows_a_word_through_exchanges():
    text = (
        "v_add_nc_u32 v1, 1000, v1\n v_mov_b32_dpp v2, v1 row_xmask:1\n ds_swizzle_b32 v3, v2 offset:swizzle(SWAP,16)"
    )
    debugger = rrlab.debug(wave_port(text, {"v1": np.arange(32)}, ["v3"]))
    debugger.run_to(opcode="s_endpgm")
    assert "19]  19 (0x13)" in repr(debugger.why("v3", 2))
