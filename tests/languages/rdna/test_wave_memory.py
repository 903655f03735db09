"""Loads and stores, against slices of bytes."""

import numpy as np
import pytest

import rrlab
from tests.support.effects import broken_declarations
from tests.support.rdna import assembled, compiled, needs_clang, on_both_targets, port_of, run, wave_port

pytestmark = needs_clang

LANE = np.arange(32)
BYTES = np.random.default_rng(0).integers(256, size=4096, dtype=np.uint8)
WORDS = np.random.default_rng(1).integers(1 << 32, size=(32, 4), dtype=np.uint32)
DATA = {f"v{10 + number}": WORDS[:, number] for number in range(4)}
ODD = 19 * LANE + 1  # every alignment, and room for 16 bytes
RAW = 0x31004000  # the last word of a descriptor

# All families reach the byte at v1.
SETUP = f"""
v_add_co_u32 v2, vcc_lo, s98, v1
v_add_co_ci_u32 v3, vcc_lo, s99, 0, vcc_lo
s_mov_b64 s[4:5], s[98:99]
s_mov_b32 s6, 4096
s_mov_b32 s7, {RAW}
"""
LOADS = {
    "global": "global_load_{kind} {data}, v1, s[98:99]",
    "flat": "flat_load_{kind} {data}, v[2:3]",
    "buffer": "buffer_load_{kind} {data}, v1, s[4:7], s20 offen",
    "ds": "ds_load_{kind} {data}, v1",
    "scratch": "scratch_load_{kind} {data}, v1, off",
}
STORES = {
    "global": "global_store_{kind} v[2:3], {data}, off",
    "flat": "flat_store_{kind} v[2:3], {data}",
    "buffer": "buffer_store_{kind} {data}, v1, s[4:7], s20 offen",
    "ds": "ds_store_{kind} v1, {data}",
    "scratch": "scratch_store_{kind} v1, {data}, off",
}


def registers(first, count, file="v"):
    return f"{file}{first}" if count == 1 else f"{file}[{first}:{first + count - 1}]"


def names(first, count, file="v"):
    return [f"{file}{first + number}" for number in range(count)]


def rows(found, first, count, file="v"):
    return np.column_stack([found[name] for name in names(first, count, file)])


def at(data, addresses, dtype, count=1):
    return data[np.reshape(addresses, (-1, 1)) + np.arange(count * np.dtype(dtype).itemsize)].view(dtype)


def spelled(family, kind):
    """LDS puts d16 last."""
    if family != "ds" or "d16" not in kind:
        return kind
    half, _, element = kind.rpartition("_")
    return f"{element}_{half}"


def every_width(family):
    """Lines that store v[10:13] and load it back in each way, and what each register then has."""
    text = SETUP + STORES[family].format(kind="b128", data="v[10:13]") + "\n"
    expected = {}

    def load(kind, wanted):
        nonlocal text
        first = 20 + len(expected)
        text += f"v_mov_b32 v{first}, v13\n"
        text += LOADS[family].format(kind=spelled(family, kind), data=registers(first, wanted.shape[1])) + " offset:0\n"
        expected.update(zip(names(first, wanted.shape[1]), wanted.astype(np.uint32).T, strict=True))

    for kind, dtype in (("i8", "i1"), ("u8", "u1"), ("i16", "i2"), ("u16", "u2")):
        value = WORDS.view(dtype)[:, :1].astype(np.uint32)
        load(kind, value)
        if kind != "i16":
            kind = "b16" if kind == "u16" and family != "ds" else kind
            load(f"d16_{kind}", WORDS[:, 3:] & 0xFFFF0000 | value & 0xFFFF)
            load(f"d16_hi_{kind}", WORDS[:, 3:] & 0xFFFF | value << 16)
    for count in (1, 2, 3, 4):
        load(f"b{32 * count}", WORDS[:, :count])

    held = WORDS.view(np.uint8).copy()
    stores = [("b96", 11, 3, 4, 12), ("b64", 12, 2, 8, 8), ("b32", 10, 1, 0, 4), ("b16", 11, 1, 4, 2)]
    stores += [("b8", 12, 1, 8, 1), ("d16_hi_b16", 13, 1, 14, 2), ("d16_hi_b8", 10, 1, 2, 1)]
    for kind, first, count, start, size in stores:
        text += STORES[family].format(kind=spelled(family, kind), data=registers(first, count)) + " offset:1\n"
        held[:, 1 : 1 + size] = WORDS.view(np.uint8)[:, start : start + size]
        load("b128", held.view(np.uint32))
    return text, {"v1": ODD % 200 if family == "scratch" else ODD, "s20": 0, **DATA}, expected


@on_both_targets
@pytest.mark.parametrize("family", LOADS)
def test_every_width_at_any_address(family, target):
    text, inputs, expected = every_width(family)
    found = run(text, inputs, expected, target, BYTES)
    assert [name for name in expected if (found[name] != expected[name]).any()] == []
    untouched = np.ones(len(BYTES), bool)
    untouched[ODD[:, None] + np.arange(16)] = family in ("ds", "scratch")
    assert (found["memory"][untouched] == BYTES[untouched]).all()


@pytest.mark.parametrize("addresses", [12 * LANE + 1, LANE // 8 * 13])
def test_lds_lanes_side_by_side_or_at_one_place(addresses):
    text = "ds_store_b96 v1, v[10:12]\n ds_load_b96 v[20:22], v2"
    found = run(text, {"v1": 12 * LANE + 1, "v2": addresses, **DATA}, names(20, 3))
    held = np.append(np.uint8(0), WORDS[:, :3].copy().view(np.uint8))
    assert (rows(found, 20, 3) == at(held, addresses, "u4", 3))[addresses > 0].all()


def test_pairs_lane_forms_and_wrapping_in_lds():
    text = """
    ds_store_2addr_b32 v1, v10, v11 offset0:1 offset1:3
    ds_store_2addr_stride64_b64 v1, v[10:11], v[12:13] offset0:2 offset1:4
    ds_load_b32 v20, v1 offset:4
    ds_load_b32 v21, v2 offset:4108
    ds_load_2addr_stride64_b32 v[22:23], v1 offset0:8 offset1:4
    ds_load_2addr_b64 v[24:27], v3 offset1:128
    ds_store_addtid_b32 v13 offset:3000
    ds_load_b32 v28, v4
    ds_load_addtid_b32 v29 offset:3000
    ds_load_2addr_b32 v[1:2], v1 offset0:3 offset1:1
    """
    inputs = {"v1": 16 * LANE, "v2": 16 * LANE - 4096, "v3": 16 * LANE + 1024, "v4": 4 * LANE + 3008, "m0": 0x70008}
    found = run(text, inputs | DATA, [*names(20, 10), "v1", "v2"])
    assert (rows(found, 20, 10) == WORDS[:, [0, 1, 2, 0, 0, 1, 2, 3, 3, 3]]).all()
    assert (rows(found, 1, 2) == WORDS[:, [1, 0]]).all()


@on_both_targets
def test_scratch_is_each_lanes_own_in_all_modes_and_flat_reaches_it_and_lds(target):
    text = """
    scratch_store_b32 off, v10, off offset:40
    scratch_load_b32 v20, off, s20 offset:-8
    scratch_load_b32 v21, v1, off offset:24
    scratch_load_b32 v22, v1, s20 offset:-24
    s_mov_b64 s[4:5], src_private_base
    s_mov_b64 s[6:7], src_shared_base
    v_mov_b32 v2, s5
    flat_load_b32 v23, v[1:2] offset:24
    v_mov_b32 v4, s7
    flat_store_b32 v[3:4], v11 offset:8
    ds_load_b32 v24, v3 offset:8
    """
    found = run(text, {"v1": 16, "s20": 48, "v3": 4 * LANE, **DATA}, names(20, 5), target)
    assert (rows(found, 20, 5) == WORDS[:, [0, 0, 0, 0, 1]]).all()


def test_scalar_loads_drop_the_low_bits_of_each_part():
    text = """
    s_add_u32 s4, s98, 67
    s_addc_u32 s5, s99, 0
    s_load_b512 s[32:47], s[4:5], 0x7
    s_load_b96 s[48:50], s[4:5], s20 offset:-0x8
    s_load_b32 s51, s[4:5], -0x40
    s_load_i8 s52, s[4:5], 0x2
    s_load_u16 s53, s[4:5], s20
    s_mov_b32 s6, 24
    s_buffer_load_b128 s[56:59], s[4:7], s20 offset:0x4
    """
    found = run(text, {"s20": 15, "s7": RAW}, [*names(32, 22, "s"), *names(56, 4, "s")], "gfx1201", BYTES)
    parts = [(68, "u4", 16), (68, "u4", 3), (0, "u4", 1), (69, "i1", 1), (80, "u2", 1)]
    assert (rows(found, 32, 22, "s") == np.hstack([at(BYTES, *each).astype(np.uint32) for each in parts])).all()
    assert rows(found, 56, 4, "s").tolist() == [[*at(BYTES, 80, "u4", 2)[0], 0, 0]]


TRANSPOSING = "global_load_tr_b128 v[20:23], v1, s[98:99]\n global_load_addtid_b32 v24, s[98:99] offset:6"


def test_a_transposing_load_of_bytes_gives_the_fragment_of_a_matrix():
    """With the addresses that kernels for gfx12 use for a B of 16 x 16, whose rows lie in order."""
    row, column = LANE // 16 * 8 + LANE // 8 % 2 * 4 + LANE % 4, LANE // 4 % 2 * 8
    text, inputs = "global_load_tr_b64 v[20:21], v1, s[98:99]", {"v1": 16 * row + column}
    found = rows(run(text, inputs, names(20, 2), "gfx1201", BYTES), 20, 2).view("u1")
    assert (found == BYTES[:256].reshape(2, 8, 16).transpose(0, 2, 1).reshape(32, 8)).all()
    assert broken_declarations(wave_port(text, inputs, names(20, 2), "gfx1201", BYTES)) == []


def test_global_loads_that_transpose_or_go_by_lane():
    found = run(TRANSPOSING, {"v1": 48 * LANE}, names(20, 5), "gfx1201", BYTES)
    blocks = at(BYTES, 48 * LANE, "u2", 8).reshape(4, 8, 8)
    assert (rows(found, 20, 4).view("u2").reshape(4, 8, 8) == blocks.transpose(0, 2, 1)).all()
    assert (found["v24"] == at(BYTES, 4 * LANE + 6, "u4").ravel()).all()


IN_BUFFER = """
s_mov_b32 s4, s98
s_or_b32 s5, s99, s21
buffer_load_b128 v[20:23], v[1:2], s[4:7], s20 idxen offen offset:4
buffer_store_b128 v[10:13], v[1:2], s[4:7], s20 idxen offen offset:4
"""


@pytest.mark.parametrize(
    ("check", "stride", "records", "index", "offset", "is_inside"),
    [
        (3, 0, 404, 0, 20 * LANE, lambda index, end: 8 + end <= 404),
        (0, 24, 20, LANE, LANE % 8 * 4, lambda index, end: (index < 20) & (end <= 24)),
        (1, 40, 20, LANE, LANE % 8 * 3, lambda index, end: (index < 20) & (end > 0)),
        (2, 16, 1, LANE, 0, lambda index, end: end > 0),
        (2, 16, 0, LANE, 0, lambda index, end: end < 0),
    ],
)
def test_words_outside_a_buffer_read_as_zero_and_are_not_written(check, stride, records, index, offset, is_inside):
    inputs = {"v1": index, "v2": offset, "s20": 8, "s21": stride << 16, "s6": records, "s7": check << 28 | 0x4000}
    found = run(IN_BUFFER, inputs | DATA, names(20, 4), memory=BYTES)
    index, offsets = np.resize(index, (32, 1)), np.resize(offset, (32, 1)) + 4 + 4 * np.arange(4)
    addresses, inside = 8 + index * stride + offsets, is_inside(index, offsets + 4)
    assert (rows(found, 20, 4) == np.where(inside, at(BYTES, addresses, "u4").reshape(32, 4), 0)).all()
    expected = BYTES.copy()
    expected[addresses[inside][:, None] + np.arange(4)] = WORDS[inside][:, None].view(np.uint8)
    assert (found["memory"] == expected).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ds_load_b96 v[20:22], v1 offset:4085", "shared"),
        ("scratch_store_b32 off, v1, off offset:253", "local"),
        ("global_load_b32 v20, v1, s[98:99] offset:4093", "reads"),
        ("global_atomic_add_u32 v1, v1, s[98:99] offset:2", "not a multiple of 4"),
        ("s_mov_b32 s5, -1\n buffer_load_b32 v20, off, s[4:7], 0", "swizzled"),
        ("buffer_load_format_x v20, off, s[4:7], 0", "buffer_load_format_x: accesses that convert texels"),
        ("ds_load_b32 v20, v1 gds", "gds is not implemented"),
    ],
)
def test_errors(text, message):
    with pytest.raises(rrlab.Error, match=message):
        run(text, {"v1": 0}, [], memory=BYTES)


@pytest.mark.parametrize(("target", "policy"), [("gfx1100", "glc"), ("gfx1201", "scope:SCOPE_DEV")])
def test_a_block_that_waits_for_a_later_one_lets_it_run(target, policy):
    text = f"""
    s_load_b64 s[4:5], s[0:1], 0
    v_mov_b32 v1, 0
    v_mov_b32 v2, {"s2" if target == "gfx1100" else "ttmp9"}
    global_atomic_add_u32 v1, v2, s[4:5]
    wait:
    global_load_b32 v3, v1, s[4:5] {policy}
    v_cmp_eq_u32 vcc_lo, 0, v3
    s_cbranch_vccnz wait
    s_endpgm
    """
    port = port_of(assembled(text, target, 8), [np.zeros(1, np.uint32)], grid=2)
    assert rrlab.replay(port, threads=1, progress=False).view("arg0").values.tolist() == [32]


def test_a_wave_that_waits_in_lds_lets_the_others_run():
    text = """
    s_load_b64 s[4:5], s[0:1], 0
    v_mov_b32 v1, 0
    ds_store_b32 v1, v1
    s_barrier
    v_lshrrev_b32 v2, 5, v0
    ds_add_u32 v1, v2
    wait:
    ds_load_b32 v3, v1
    v_cmp_eq_u32 vcc_lo, 0, v3
    s_cbranch_vccnz wait
    global_store_b32 v1, v3, s[4:5]
    s_endpgm
    """
    port = port_of(assembled(text, "gfx1100", 8), [np.zeros(1, np.uint32)], block=64)
    assert rrlab.replay(port, progress=False).view("arg0").values.tolist() == [32]


@pytest.mark.parametrize(("distance", "races"), [(12, 0), (11, 1)])
def test_races_between_unaligned_accesses_are_exact(distance, races):
    text = f"""
    v_mad_u32_u24 v1, v0, 24, 3
    v_lshrrev_b32 v2, 5, v0
    v_mad_i32_i24 v1, v2, {distance - 24 * 32}, v1
    v_mov_b32 v3, -1
    v_mov_b32 v4, v0
    ds_store_b96 v1, v[2:4]
    s_endpgm
    """
    findings = rrlab.check(port_of(assembled(text, "gfx1100", 8), [np.zeros(1, np.uint32)], block=64))
    assert [each.kind for each in findings] == ["race"] * races


@pytest.mark.parametrize(("partner", "races"), [(16, 0), (32, 1)])
def test_a_wave_needs_no_barrier_to_read_what_it_has_stored(partner, races):
    text = f"""
    v_lshlrev_b32 v1, 2, v0
    v_xor_b32 v2, {4 * partner}, v1
    ds_store_b32 v1, v0
    ds_load_b32 v3, v2
    s_endpgm
    """
    findings = rrlab.check(port_of(assembled(text, "gfx1100", 8), [np.zeros(1, np.uint32)], block=64))
    assert len([each for each in findings if each.kind == "race"]) == races


def test_why_follows_a_byte_through_every_kind_of_memory():
    text = f"""{SETUP}
    buffer_load_b96 v[10:12], v1, s[4:7], s20 offen
    ds_store_b96 v1, v[10:12]
    ds_load_u16_d16_hi v13, v1 offset:9
    scratch_store_d16_hi_b8 off, v13, off offset:3
    scratch_load_u8 v14, off, off offset:3
    global_store_b8 v0, v14, s[98:99] offset:2048
    """
    explanation = repr(rrlab.why(wave_port(text, {"v1": ODD, "s20": 0, "v13": 0}, [], memory=BYTES), "arg2", 2050))
    assert f"arg2[{ODD[2] + 9}]" in explanation


PACKED = """
struct __attribute__((packed)) Record { signed char tag; int values[3]; short last; };
__attribute__((device, noinline)) int total(const Record *record) {
    return record->tag + record->values[0] + record->values[2] + record->last;
}
extern "C" __attribute__((global)) void test(const Record *records, int *totals) {
    __attribute__((shared)) Record staged[32];
    int thread = __builtin_amdgcn_workitem_id_x();
    staged[thread] = records[thread];
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    __builtin_amdgcn_s_barrier();
    Record own = staged[31 - thread];
    __atomic_fetch_add(totals + thread % 4, total(&own) + total(staged + thread) + total(records + thread), 0);
}
"""


@pytest.mark.parametrize(("target", "level"), [("gfx1100", "-O0"), ("gfx1201", "-O2")])
def test_packed_records_through_generic_pointers(target, level):
    port = port_of(compiled(PACKED, target, level), [BYTES[: 32 * 15], np.zeros(4, np.int32)])
    tag, values, last = (BYTES[: 32 * 15].view("i1,3i4,i2")[f"f{number}"] for number in range(3))
    totals = tag.astype(np.int64) + values[:, 0] + values[:, 2] + last
    expected = (totals[::-1] + 2 * totals).reshape(8, 4).sum(axis=0).astype(np.int32)
    assert (rrlab.replay(port, progress=False).view("arg1").values == expected).all()


def test_effects_fit_the_handlers():
    seen, cut_off = set(), {"v1": 0, "v2": 20 * LANE, "s20": 8, "s21": 0, "s6": 44, "s7": RAW, **DATA}
    cases = [every_width("ds")[:2], (IN_BUFFER, cut_off), (TRANSPOSING, {"v1": 48 * LANE})]
    for text, inputs in cases:
        assert broken_declarations(wave_port(text, inputs, [], "gfx1201", BYTES), seen) == []
