"""The dense WMMA instructions of RDNA 3 and RDNA 4, in the steps of numerics/layouts.py.

See docs/guides/fragments.md.
"""

from typing import NamedTuple

import numpy as np

from rrlab.errors import Error, suggestion
from rrlab.layouts.fragment import EMPTY, Fragment, spread
from rrlab.numerics.layouts import Layout


class _Form(NamedTuple):
    a: str
    b: str
    sums: str
    k: int = 16


_BITS = {"f32": 32, "i32": 32, "f16": 16, "bf16": 16, "fp8": 8, "bf8": 8, "iu8": 8, "iu4": 4}
_RDNA3 = {
    f"v_wmma_{sums}_16x16x16_{factors}": _Form(factors, factors, sums)
    for sums, each in {"f32": "f16 bf16", "f16": "f16", "bf16": "bf16", "i32": "iu8 iu4"}.items()
    for factors in each.split()
}
_RDNA4 = {
    **_RDNA3,
    **{f"v_wmma_f32_16x16x16_{a}_{b}": _Form(a, b, "f32") for a in ("fp8", "bf8") for b in ("fp8", "bf8")},
    "v_wmma_i32_16x16x32_iu4": _Form("iu4", "iu4", "i32", 32),
}
_FORMS = {"rdna3": _RDNA3, "rdna4": _RDNA4}
_WAVES = {"wave32": 32, "wave64": 64}
_EVIDENCE = {
    "rdna3": "published in AMD's matrix instruction calculator; not measured",
    "rdna4": "published in AMD's RDNA4 ISA guide, section 7.12.2; not measured",
}
# By (bits, K, lanes): the steps of the lane's bits above its lowest four, and those of the element's.
_RDNA4_A = {
    (16, 16, 32): ("c4", "c1 c2 c8"),
    (16, 16, 64): ("c4 c8", "c1 c2"),
    (8, 16, 32): ("c8", "c1 c2 c4"),
    (8, 16, 64): ("c8 c4", "c1 c2"),
    (4, 16, 32): ("c8", "c1 c2 c4"),
    (4, 16, 64): ("c8", "c1 c2 c4"),
    (4, 32, 32): ("c16", "c1 c2 c4 c8"),
    (4, 32, 64): ("c16 c8", "c1 c2 c4"),
}
_SUMS = {
    ("rdna3", 32): ("r1", "r2 r4 r8"),
    ("rdna3", 64): ("r1 r2", "r4 r8"),
    ("rdna4", 32): ("r8", "r1 r2 r4"),
    ("rdna4", 64): ("r8 r4", "r1 r2"),
}

EXAMPLES = tuple(f"{chip}.{wave}.{name}" for chip, forms in _FORMS.items() for wave in _WAVES for name in forms)


def fragment(instruction: str, matrix: str) -> Fragment:
    chip, lanes, form, opsel = _read(instruction)
    type_name = {"A": form.a, "B": form.b}.get(matrix, form.sums)
    bits, notes = _BITS[type_name], []
    if matrix in "AB":
        copied = "r0 " * (lanes // 32), "c1 c2 c4 c8"
        layout = _layout(bits, "r1 r2 r4 r8", *(copied if chip == "rdna3" else _RDNA4_A[bits, form.k, lanes]))
        shape, held = spread(layout if matrix == "A" else layout.transposed)
        if chip == "rdna3":
            notes.append("Every sixteen lanes must hold the same copy of the matrix.")
        if layout.lanes < lanes:
            held = np.concatenate([held, np.full_like(held, EMPTY)])
            notes.append("Lanes 32 to 63 are not read.")
    else:
        shape, held = spread(_layout(32 if chip == "rdna3" else bits, "c1 c2 c4 c8", *_SUMS[chip, lanes]))
        if chip == "rdna3" and bits == 16:
            unused = np.full_like(held, EMPTY)
            held = np.concatenate([unused, held] if opsel else [held, unused], axis=-1)
            notes.append("A register holds one element: in its low half, or with .opsel (OPSEL[2]) in its high half.")
    return Fragment(instruction, matrix, type_name, shape, _EVIDENCE[chip], held, bits, notes)


def _read(instruction: str) -> tuple[str, int, _Form, bool]:
    """From CHIP{.WAVE}.MNEMONIC{.opsel}."""
    chip, *words = instruction.lower().split(".")
    if chip not in _FORMS:
        raise Error(f"{instruction}: start with rdna3. or rdna4., as in {EXAMPLES[0]}.")
    lanes = _WAVES[words.pop(0)] if words and words[0] in _WAVES else 32
    name, forms = ".".join(words).removesuffix(".opsel"), _FORMS[chip]
    if name not in forms:
        raise Error(f"{name!r} is not a dense WMMA instruction of {chip}.{suggestion(name, forms)}")
    opsel = words[-1] == "opsel"
    if opsel and (chip, _BITS[forms[name].sums]) != ("rdna3", 16):
        raise Error(f"{instruction}: .opsel applies only to the 16-bit results of rdna3.")
    return chip, lanes, forms[name], opsel


def _layout(bits: int, first_lanes: str, later_lanes: str, elements: str) -> Layout:
    steps = tuple(elements.split())
    return Layout(bits, 1 << len(steps), tuple(f"{first_lanes} {later_lanes}".split()), steps)
