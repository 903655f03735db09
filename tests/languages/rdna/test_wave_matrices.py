"""WMMA, with operands that are laid out by the formulas of AMD's manuals."""

import ml_dtypes
import numpy as np
import pytest

import rrlab
from rrlab.layouts import live
from rrlab.widgets import FragmentViewer
from tests.support.effects import broken_declarations
from tests.support.rdna import needs_clang, on_both_targets, run, wave_port

pytestmark = needs_clang

DTYPES = {
    "f32": np.float32,
    "i32": np.int32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
    "iu8": np.uint8,
    "iu4": np.uint8,
}
FORMS = ["f32_16x16x16_f16", "f32_16x16x16_bf16", "f16_16x16x16_f16", "bf16_16x16x16_bf16"]
FORMS += ["i32_16x16x16_iu8", "i32_16x16x16_iu4"]
LATER_FORMS = [f"f32_16x16x16_{a}_{b}" for a in ("fp8", "bf8") for b in ("fp8", "bf8")] + ["i32_16x16x32_iu4"]
LANE = np.arange(32)[:, None]
OLD = 0x12345678


def words_of(elements, name):
    """From [lane][element] to [register][lane]."""
    held = np.ascontiguousarray(elements.astype(DTYPES[name]))
    return (held[:, ::2] & 15 | held[:, 1::2] << 4 if name == "iu4" else held).view(np.uint32).T


def factor(rows, name, target):
    """Of A, or of B transposed."""
    depth, item = rows.shape[1], np.arange(rows.shape[1] // 2)
    if target == "gfx1100":
        return words_of(rows[LANE % 16, np.arange(depth)], name)
    k = item // 4 * 8 + LANE // 16 * 4 + item % 4 if name.endswith("f16") else LANE // 16 * depth // 2 + item
    return words_of(rows[LANE % 16, k], name)


def sums(matrix, name, target, half=0):
    item = np.arange(8)
    if target == "gfx1201":
        return words_of(matrix[LANE // 16 * 8 + item, LANE % 16], name)
    held = matrix[2 * item + LANE // 16, LANE % 16]
    if name.endswith("32"):
        return words_of(held, name)
    return held.astype(DTYPES[name]).view(np.uint16).T.astype(np.uint32) << 16 * half | OLD & 0xFFFF0000 >> 16 * half


class Products:
    """Instructions for one wave, each with registers of its own."""

    def __init__(self, target):
        self.target, self.inputs, self.lines, self.expected = target, {}, [], {}

    def registers(self, words):
        first = 1 + len(self.inputs)
        self.inputs |= {f"v{first + number}": each for number, each in enumerate(words)}
        return f"v[{first}:{first + len(words) - 1}]"

    def add(self, form, a, b, c, d, modifiers="", half=0):
        of_sums, _, *factors = form.split("_")
        wanted = sums(d, of_sums, self.target, half)
        result = self.registers(np.full_like(wanted, OLD))
        self.expected |= dict(zip(list(self.inputs)[-len(wanted) :], wanted, strict=True))
        of_a = self.registers(factor(a, factors[0], self.target))
        of_b = self.registers(factor(b.T, factors[-1], self.target))
        of_c = c if isinstance(c, str) else self.registers(sums(c, of_sums, self.target, half))
        self.lines.append(f"v_wmma_{form} {result}, {of_a}, {of_b}, {of_c} {modifiers}")
        return self

    def port(self):
        return wave_port("\n".join(self.lines), self.inputs, list(self.expected), self.target)

    def check(self, exec_lo=-1, **options):
        found = run("\n".join(self.lines), {**self.inputs, "exec_lo": exec_lo}, self.expected, self.target, **options)
        for name, words in self.expected.items():
            assert found[name].tolist() == words.tolist(), (name, self.lines)


def small(depth=16, low=-3):
    """A, B and C, whose product is exact in every type."""
    random = np.random.default_rng(depth)
    return [random.integers(low, 4, shape) for shape in ((16, depth), (depth, 16), (16, 16))]


@pytest.mark.parametrize(("target", "forms"), [("gfx1100", FORMS), ("gfx1201", FORMS + LATER_FORMS)])
def test_every_dense_form_whatever_exec_is(target, forms):
    products = Products(target)
    for form in forms:
        a, b, c = small(32 if "x32" in form else 16)
        products.add(form, a, b, c, a @ b + c, "neg_lo:[1,1,0]" if form[0] == "i" else "")
    products.check(exec_lo=0xF0)


@on_both_targets
def test_signs_and_constants(target):
    (a, b, c), by_k = small(), np.resize([-1, 1], 16)
    products = Products(target)
    products.add(FORMS[0], a, b, c, a * by_k @ b - c, "neg_lo:[1,0,1]")
    products.add(FORMS[2], a, b, c, a * -by_k @ b - abs(c), "neg_lo:[0,0,1] neg_hi:[0,1,1]")
    products.add(FORMS[0], a, b, "0.5", a @ b + 0.5).add(FORMS[2], a, b, "-2.0", a @ b - 2)
    products.add(FORMS[4], a, b, "-7", a @ b - 7, "neg_lo:[1,1,0]")
    if target == "gfx1100":
        products.add(FORMS[2], a, b, c, a @ b + c, "op_sel:[0,0,1]", half=1)
        products.add(FORMS[2], a, b, "1.0", a @ b + 1, "op_sel:[0,0,1]", half=1)
    products.check()


def test_integers_are_signed_by_neg_lo_and_wrap_or_clamp():
    (a, b, c), products = small(), Products("gfx1201")
    c = np.where(c > 0, 2**31 - 5, 5 - 2**31)
    products.add(FORMS[4], a, b, c, a % 256 @ b + c, "neg_lo:[0,1,0]")
    products.add(FORMS[5], a, b, c, np.clip(a @ (b % 16) + c, -(2**31), 2**31 - 1), "neg_lo:[1,0,0] clamp")
    products.check()


MMA = """
.version 8.0
.target sm_89
.address_size 64
.entry mma(.param .u64 words) {
  .reg .b32 %r<12>; .reg .b64 %p;
  ld.param.u64 %p, [words]; mov.u32 %r0, %laneid; mad.wide.u32 %p, %r0, 48, %p;
  ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%p]; ld.global.v2.b32 {%r4, %r5}, [%p+16];
  ld.global.v4.b32 {%r8, %r9, %r10, %r11}, [%p+32];
  mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r8, %r9, %r10, %r11}, {%r0, %r1, %r2, %r3}, {%r4, %r5},
    {%r8, %r9, %r10, %r11};
  st.global.v4.b32 [%p+32], {%r8, %r9, %r10, %r11};
  ret;
}
"""


@on_both_targets
@pytest.mark.parametrize("numerics", ["sm_89", "sm_90"])
def test_sums_have_the_bits_of_mma(target, numerics):
    random = np.random.default_rng(1)
    a, b, c = (random.normal(size=(16, side)) * 2.0 ** random.integers(-4, 4, (16, side)) for side in (16, 8, 8))
    row, pair, item = LANE // 4, LANE % 4 * 2, np.arange(8)
    places = row + item[:4] // 2 * 8, pair + item[:4] % 2
    of_a = words_of(a[row + item // 2 % 2 * 8, pair + item % 2 + item // 4 * 8], "f16")
    of_b = words_of(b[pair + item[:4] % 2 + item[:4] // 2 * 8, row], "f16")
    words = np.vstack([of_a, of_b, of_b, words_of(c[places], "f32")]).T.copy()
    result = rrlab.replay(rrlab.Launch.from_arrays(MMA, "mma", [words], 1, 32), numerics=numerics, progress=False)
    d = np.zeros((16, 8), np.float32)
    d[places] = result.view("arg0").values[:, 8:].view(np.float32)

    if target == "gfx1201":  # as kernels do, give each lane eight neighbours in k
        order = np.r_[0:4, 8:12, 4:8, 12:16]
        a, b = a[:, order], b[order]
    Products(target).add(FORMS[0], a, *(np.tile(each, 2) for each in (b, c, d))).check(numerics=numerics)


@pytest.mark.parametrize(
    ("target", "form", "half", "name"),
    [
        ("gfx1100", FORMS[2], 1, "rdna3.wave32.v_wmma_f16_16x16x16_f16.opsel"),
        ("gfx1201", FORMS[0], 0, "rdna4.wave32.v_wmma_f32_16x16x16_f16"),
        ("gfx1201", FORMS[5], 0, "rdna4.wave32.v_wmma_i32_16x16x16_iu4"),
    ],
)
def test_the_debugger_and_the_viewer_have_the_matrices(target, form, half, name):
    a, b, c = small(low=0)
    products = Products(target).add(form, a, b, c, a @ b + c, "op_sel:[0,0,1]" * half, half)
    debugger = rrlab.debug(products.port())
    assert live.run_to_matrix(debugger, backwards=False)
    viewer = FragmentViewer(debugger)
    assert viewer.instruction == rrlab.fragments(products.lines[0]).instruction == name
    for role, matrix in zip("ABCD", (a, b, c, a @ b + c), strict=True):
        assert (debugger.matrices()[role].values == matrix).all()
        assert (live.LiveFragment(debugger, rrlab.fragments(name, role)).values() == matrix.ravel()).all()
    assert broken_declarations(products.port()) == []
    assert any("v_wmma" in note for note in rrlab.replay(products.port()).notes) == (form[0] == "f")


def test_why_passes_over_a_product_that_kept_a_half():
    a, b, c = small()
    debugger = rrlab.debug(Products("gfx1100").add(FORMS[2], a, b, c, a @ b + c).port())
    debugger.run_to(opcode="s_endpgm")
    made, kept = (repr(debugger.why("v1", 0, part=part, dtype=np.float16)) for part in (0, 1))
    assert "... and 9 more" in made  # of 16 pairs of factors and C
    assert "(0x1234)  as the block found it" in kept


def test_unequal_copies_are_a_finding_on_rdna3():
    a, b, c = small()
    products = Products("gfx1100").add(FORMS[0], a, b, c, a @ b + c)
    assert "copies" not in repr(rrlab.check(products.port()))
    products.inputs["v12"] = products.inputs["v12"] ^ (np.arange(32, dtype=np.uint32) == 20)
    assert "copies in the two halves of the wave differ" in repr(rrlab.check(products.port()))
    products.check()


def test_sparse_products_are_refused_by_name():
    with pytest.raises(rrlab.Error, match=r"(?s)v_swmmac_f32_16x16x32_f16.*sparse"):
        run("v_swmmac_f32_16x16x32_f16 v[0:7], v[8:11], v[12:19], v20", {}, "v0", "gfx1201")
