"""Atomic operations, against a loop over the lanes."""

import numpy as np
import pytest

from tests.support.effects import broken_declarations
from tests.support.rdna import needs_clang, on_both_targets, run, wave_port

pytestmark = needs_clang

LANE = np.arange(32)
PLACES = 8  # of 8 bytes, for each instruction. Four lanes share one
TYPES = {"u32": "u4", "i32": "i4", "b32": "u4", "f32": "f4", "u64": "u8", "i64": "i8", "b64": "u8", "f64": "f8"}
TYPES |= {"f16": "f2"}
MODELS = {
    "add": lambda old, b, c: old + b,
    "pk_add": lambda old, b, c: old + b,
    "sub": lambda old, b, c: old - b,
    "rsub": lambda old, b, c: b - old,
    "inc": lambda old, b, c: np.where(old >= b, 0, old + 1),
    "dec": lambda old, b, c: np.where((old == 0) | (old > b), b, old - 1),
    "and": lambda old, b, c: old & b,
    "or": lambda old, b, c: old | b,
    "xor": lambda old, b, c: old ^ b,
    "cond_sub": lambda old, b, c: np.where(old >= b, old - b, old),
    "mskor": lambda old, b, c: old & ~b | c,
    "wrap": lambda old, b, c: np.where(old >= b, old - b, old + c),
    **dict.fromkeys(("min", "min_num"), lambda old, b, c: np.fmin(old, b)),
    **dict.fromkeys(("max", "max_num"), lambda old, b, c: np.fmax(old, b)),
    **dict.fromkeys(("swap", "storexchg"), lambda old, b, c: b),
    **dict.fromkeys(("cmpswap", "cmpstore"), lambda old, b, c: np.where(old == c, b, old)),
    **dict.fromkeys(("csub", "sub_clamp"), lambda old, b, c: old - np.minimum(old, b)),
}
WITH_TWO = ("cmpswap", "cmpstore", "mskor", "wrap")
CASES = {
    ("global", "gfx1100"): "add_u32 sub_u64 inc_u32 dec_u32 min_i32 max_u32 min_u64 max_i64 and_b32 or_b64 xor_b32 "
    "swap_b64 cmpswap_b32 cmpswap_b64 cmpswap_f32 csub_u32 add_f32 min_f32",
    ("global", "gfx1201"): "add_u32 sub_clamp_u32 cond_sub_u32 max_num_f32 pk_add_f16",
    ("flat", "gfx1100"): "add_f32 cmpswap_b64",
    ("buffer", "gfx1201"): "add_u32 cmpswap_b64",
    ("ds", "gfx1100"): "rsub_u32 add_u64 mskor_b64 wrap_b32 cmpstore_b32 storexchg_b32 add_f32 max_f64",
    ("ds", "gfx1201"): "min_num_f32 pk_add_f16 sub_clamp_u32",
}
SETUP = """
v_add_co_u32 v2, vcc_lo, s98, v1
v_add_co_ci_u32 v3, vcc_lo, s99, 0, vcc_lo
s_mov_b64 s[4:5], s[98:99]
s_mov_b32 s7, 0x31004000
"""


def registers(first, count):
    return f"v{first}" if count == 1 else f"v[{first}:{first + count - 1}]"


def lines_of(family, target, name, kind, first, offset):
    """The data are in the registers from `first` on, and the old value takes their place."""
    size, parts = 2 if kind.endswith("64") else 1, 2 if name in WITH_TWO else 1
    old, data, place = registers(first, size), registers(first, size * parts), f"offset:{offset}"
    returning = f"{place} " + ("glc" if target == "gfx1100" else "th:TH_ATOMIC_RETURN")
    if family != "ds":
        operands = {"global": f"{old}, v1, {data}, s[98:99]", "flat": f"{old}, v[2:3], {data}"}
        return f"{family}_atomic_{name}_{kind} {operands.get(family, f'{data}, v1, s[4:7], s20 offen')} {returning}\n"
    data = ", ".join(registers(first + part * size, size) for part in range(parts))
    return f"""
    global_load_b64 v[4:5], v1, s[98:99] {place}
    ds_store_b64 v1, v[4:5] {place}
    ds_{name}_rtn_{kind} {old}, v1, {data} {place}
    ds_load_b64 v[4:5], v1 {place}
    global_store_b64 v1, v[4:5], s[98:99] {place}
    """


def prepared(family, target):
    """The text, its inputs and memory, and what it should give."""
    random, cases = np.random.default_rng(0), CASES[family, target].split()
    memory = np.zeros((len(cases), PLACES, 8), np.uint8)
    text, inputs, expected = SETUP, {"v1": LANE % PLACES * 8, "s6": memory.size, "s20": 0}, {"memory": memory.copy()}
    for number, case in enumerate(cases):
        name, _, kind = case.rpartition("_")
        dtype, size, first = np.dtype(TYPES[kind]), 8 if kind.endswith("64") else 4, 10 + 4 * number
        pool = [0, 1, 2, -1, -(1 << 8 * dtype.itemsize - 1)] if dtype.kind != "f" else [0.1, 1.5, -3.3, 700]
        if dtype.kind == "f" and name[:3] in ("min", "max"):
            pool += [np.nan]
        held, b, c = (random.choice(pool, (count, size // dtype.itemsize)).astype(dtype) for count in (PLACES, 32, 32))
        memory[number, :, :size], old = held.view(np.uint8), np.zeros_like(b)
        for lane in LANE:
            old[lane] = held[lane % PLACES]
            held[lane % PLACES] = MODELS[name](old[lane], b[lane], c[lane])
        expected["memory"][number, :, :size] = held.view(np.uint8)
        inputs |= {f"v{first + word}": each for word, each in enumerate(np.hstack([b, c]).view(np.uint32).T)}
        expected |= {f"v{first + word}": each for word, each in enumerate(old.view(np.uint32).T)}
        text += lines_of(family, target, name, kind, first, 8 * PLACES * number)
    return text, inputs, memory.ravel(), expected


@pytest.mark.parametrize(("family", "target"), CASES)
def test_lanes_take_effect_from_the_lowest_up(family, target):
    text, inputs, memory, expected = prepared(family, target)
    found = run(text, inputs, [name for name in expected if name != "memory"], target, memory)
    assert [name for name in expected if (found[name] != expected[name].ravel()).any()] == []


@on_both_targets
def test_forms_without_a_result_and_lanes_outside_a_buffer(target):
    text = f"""{SETUP}
    global_atomic_add_u32 v1, v10, s[98:99]
    flat_atomic_add_u32 v[2:3], v10
    buffer_atomic_add_u32 v10, v1, s[4:7], s20 offen
    buffer_atomic_add_u32 v11, v1, s[4:7], s20 offen {"glc" if target == "gfx1100" else "th:TH_ATOMIC_RETURN"}
    ds_store_b32 v1, v10
    ds_add_u32 v1, v10
    ds_load_b32 v12, v1
    """
    inputs = {"v1": 4 * LANE, "v10": LANE, "v11": 100, "s6": 42, "s20": 0}
    found = run(text, inputs, "v10 v11 v12", target, np.zeros(32, np.uint32))
    assert (found["memory"] == np.where(LANE < 10, 3 * LANE + 100, 2 * LANE)).all()
    assert (found["v11"] == np.where(LANE < 10, 3 * LANE, 0)).all()
    assert (found["v10"] == LANE).all()
    assert (found["v12"] == 2 * LANE).all()


COUNTERS = """
ds_store_2addr_b32 v1, v10, v11 offset0:3 offset1:4
ds_append v20 offset:4
ds_consume v21 offset:8
ds_storexchg_2addr_rtn_b32 v[22:23], v1, v10, v11 offset0:3 offset1:4
ds_store_b64 v2, v[10:11]
ds_condxchg32_rtn_b64 v[24:25], v2, v[12:13]
ds_load_b64 v[26:27], v2
"""
COUNTED = {"v1": 0, "v2": 64 + 8 * LANE, "v10": 50, "v11": 70, "v12": 5, "v13": 1 << 31 | 6, "m0": 8, "exec_lo": 0x7C}


def test_counters_and_exchanges_in_lds():
    found = run(COUNTERS, COUNTED, [f"v{number}" for number in range(20, 28)])
    assert [each[2] for each in found.values()] == [50, 70, 55, 65, 50, 70, 50, 6]
    assert found["v20"][2:7].tolist() == [50] * 5


def test_only_sums_in_lds_flush_as_the_mode_says_and_bf16_rounds_to_even():
    text = """
    s_denorm_mode 12
    ds_store_b32 v1, v10
    ds_add_f32 v1, v10
    ds_load_b32 v20, v1
    global_atomic_add_f32 v1, v10, s[98:99]
    ds_store_b32 v1, v11
    ds_pk_add_bf16 v1, v12
    ds_load_b32 v21, v1
    """
    inputs = {"v1": 4 * LANE, "v10": 1, "v11": 0x3F813F80, "v12": 0x3B803B80}
    found = run(text, inputs, "v20 v21", "gfx1201", np.ones(32, np.uint32))
    assert [set(each.tolist()) for each in found.values()] == [{0}, {0x3F823F80}, {2}]


def test_effects_fit_the_handlers():
    text, inputs, memory, _ = prepared("buffer", "gfx1201")
    seen = set()
    assert broken_declarations(wave_port(text, inputs | {"s6": 100}, [], "gfx1201", memory), seen) == []
    assert broken_declarations(wave_port(COUNTERS, COUNTED, []), seen) == []
