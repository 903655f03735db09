"""Comparisons of integers and floats, against NumPy's."""

import operator

import numpy as np
import pytest

from tests.support.rdna import CLANG, needs_clang, on_both_targets, run

pytestmark = needs_clang

RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
SCALAR_RELATIONS = {name.replace("ne", "lg"): each for name, each in RELATIONS.items()}
ORDERED = SCALAR_RELATIONS | {"lg": lambda a, b: (a < b) | (a > b)}
FLOAT_TESTS = {
    **ORDERED,
    **{f"n{name}": lambda a, b, test=test: ~test(a, b) for name, test in ORDERED.items()},
    "o": lambda a, b: ~np.isnan(a) & ~np.isnan(b),
    "u": lambda a, b: np.isnan(a) | np.isnan(b),
}
CONSTANT_TESTS = {"f": lambda a, b: np.zeros(len(a), bool), "t": lambda a, b: np.ones(len(a), bool)}


def dtype_of(kind):
    return np.dtype(f"{kind[0]}{int(kind[1:]) // 8}")


def samples(kind):
    """Of floats, one of each class in the order of v_cmp_class, and then the ends of some classes."""
    dtype = dtype_of(kind)
    if kind[0] != "f":
        top = 1 << 8 * dtype.itemsize - 1
        return np.array([0, 1, 2, top >> 7, top - 1, top, top + 1, 2 * top - 1], f"u{dtype.itemsize}").view(dtype)
    info = np.finfo(dtype)
    positive = [0, info.smallest_subnormal, info.tiny, np.inf]
    ends = [info.tiny - info.smallest_subnormal, info.max, -info.max, -1.5, 1.5, -np.nan]
    values = np.array([np.inf, np.nan, *(-np.array(positive[::-1], dtype)), *positive, *ends], dtype)
    values.view(f"u{dtype.itemsize}")[0] += 1
    return values


def all_pairs(first, second):
    return np.repeat(first, len(second)), np.tile(second, len(first))


def placed(file, number, values):
    """The operand, and the inputs that hold it. Above 16 bits lies a pattern that must not count."""
    bits = values.view(f"u{values.itemsize}").astype(np.uint64) | np.uint64(0xA5A50000 if values.itemsize == 2 else 0)
    inputs = {f"{file}{number + at}": (bits >> np.uint64(32 * at)).astype(np.uint32) for at in (0, 1)}
    half = ".l" if values.itemsize == 2 and file == "v" and CLANG != "clang-19" else ""
    return f"{file}[{number}:{number + 1}]" if values.itemsize == 8 else f"{file}{number}{half}", inputs


def outcomes(mnemonics, a, b, target, before="", second=None):
    """For each mnemonic, whether it holds of each pair."""
    file = mnemonics[0][0]
    (x, first_inputs), (y, second_inputs) = placed(file, 4, a), placed(file, 6, b)
    lines = [before]
    for at, mnemonic in enumerate(mnemonics):
        if file == "s":
            lines += [f"{mnemonic} {x}, {second or y}", "s_cselect_b32 vcc_lo, -1, 0"]
        elif "cmpx" in mnemonic:
            lines += [f"{mnemonic} {x}, {y}", "s_mov_b32 vcc_lo, exec_lo", "s_mov_b32 exec_lo, -1"]
        else:
            lines += [f"{mnemonic} vcc_lo, {x}, {y}"]
        lines += [f"v_cndmask_b32 v{10 + at}, 0, 1, vcc_lo"]
    found = run("\n".join(lines), first_inputs | second_inputs, [f"v{10 + at}" for at in range(len(mnemonics))], target)
    return {name: each[:: 32 if file == "s" else 1] != 0 for name, each in zip(mnemonics, found.values(), strict=True)}


def wrong(families, tests, kind, target):
    a, b = all_pairs(samples(kind), samples(kind))
    with np.errstate(invalid="ignore"):
        wanted = {f"{family}_{name}_{kind}": test(a, b) for family in families for name, test in tests.items()}
    return [name for name, each in outcomes(list(wanted), a, b, target).items() if (each != wanted[name]).any()]


@pytest.mark.parametrize("kind", ["u16", "i16", "u32", "i32", "u64", "i64", "f16", "f32", "f64"])
def test_vector_comparisons(kind):
    tests = (FLOAT_TESTS if kind[0] == "f" else RELATIONS) | ({} if kind in ("u16", "i16") else CONSTANT_TESTS)
    assert wrong(("v_cmp", "v_cmpx"), tests, kind, "gfx1100") == []


@pytest.mark.parametrize("kind", ["u32", "i32", "u64", "f16", "f32"])
def test_scalar_comparisons(kind):
    tests = {"eq": operator.eq, "lg": operator.ne} if kind == "u64" else SCALAR_RELATIONS
    assert wrong(("s_cmp",), FLOAT_TESTS if kind[0] == "f" else tests, kind, "gfx1201") == []


@pytest.mark.parametrize(("kind", "number"), [("u32", 0xFFFE), ("i32", -2)])
def test_an_immediate_is_extended_as_the_sign_of_the_comparison_says(kind, number):
    a = np.array([-3, -2, -1, 0, 0xFFFD, 0xFFFE, 0xFFFF]).astype(dtype_of(kind))
    found = outcomes([f"s_cmpk_{name}_{kind}" for name in SCALAR_RELATIONS], a, a, "gfx1100", second="0xfffe")
    assert [each.tolist() for each in found.values()] == [test(a, number).tolist() for test in RELATIONS.values()]


@on_both_targets
@pytest.mark.parametrize("kind", ["f16", "f32", "f64"])
def test_classes_do_not_depend_on_the_flush_mode(kind, target):
    masks = (1 << np.arange(10)).astype(np.uint16 if kind == "f16" else np.uint32)
    mnemonics = [f"v_cmp_class_{kind}", f"v_cmpx_class_{kind}"]
    classes = np.eye(10, dtype=bool)[[*range(10), 7, 8, 3, 3, 8, 1]]
    for found in outcomes(mnemonics, *all_pairs(samples(kind), masks), target, before="s_denorm_mode 0").values():
        assert found.tolist() == classes.ravel().tolist()


@pytest.mark.parametrize(("kind", "mode"), [("f32", 0b1100), ("f16", 0b0011), ("f64", 0b0011)])
def test_flushed_subnormals_equal_zero(kind, mode):
    a = samples(kind)
    found = outcomes([f"v_cmp_eq_{kind}"], a, np.zeros_like(a), "gfx1100", before=f"s_denorm_mode {mode}")
    assert np.flatnonzero(found[f"v_cmp_eq_{kind}"][: len(a)]).tolist() == [4, 5, 6, 7, 10]


def test_modifiers_and_constants_of_floats():
    text = "v_cmp_lt_f32 s4, -|v1|, -2.0\n v_cmp_class_f32 s5, -v1, 8\n v_cmpx_gt_f32 |v1|, 0.5"
    found = run(text, {"v1": np.float32([-3, 3, -1, 0.25])}, "s4 s5 exec_lo")
    assert [each[0] for each in found.values()] == [0x33333333, 0xAAAAAAAA, 0x77777777]
