"""Recorded registers as matrices, by rrlab.numerics.layouts."""

from typing import NamedTuple

import numpy as np

from rrlab.numerics.layouts import Shape, mma_layout, wmma_layout
from tests.support import vectors
from tests.support.matrix_model import DTYPES


class Product(NamedTuple):
    """A recorded product: for each of the roles a, b, c and d, its type, its layout, and where its bytes start."""

    form: dict
    types: dict
    layouts: dict
    starts: dict

    def operand(self, role):
        return self.decoded(role, vectors.given(self.form))

    def decoded(self, role, data):
        data = data.reshape(self.form["grid"], 32, -1)[..., self.starts[role] :]
        return matrices(data, self.layouts[role], self.types[role])


def product_of(form):
    described, words = form["matrix"], form["name"].split(".")
    shape = Shape.named(next(word for word in words if word[0] == "m" and word[1].isdigit()))
    types = {role: described.get(role, described["c"]) for role in "abcd"}
    orders = dict(zip("ab", (word for word in words if word in ("row", "col")), strict=True))
    if words[0] == "wmma":
        layouts = {role: wmma_layout(shape, role, types[role]) for role in "abcd"}
    else:
        layouts = {role: mma_layout(shape, role, types[role], orders.get(role)) for role in "abcd"}
    a, b = (layouts[role].count * layouts[role].bits // 8 for role in "ab")
    if form["family"] == "product":  # eight registers of each operand, used or not
        a = b = 64 if types["a"] == "f64" else 32
    return Product(form, types, layouts, {"a": 0, "b": a, "c": a + b, "d": 0})


def matrices(data, layout, kind):
    """From bytes [tile, lane, byte] to numbers [tile, matrix, row, column]. Of copies, the first counts."""
    values = _numbers(np.ascontiguousarray(data[..., : layout.count * layout.bits // 8]), layout.bits, kind)
    result = np.zeros((len(data), *layout.extent), values.dtype)
    for slot, position in reversed(layout.positions.items()):
        element = slot.register * layout.per_register + slot.low_bit // layout.bits
        result[(slice(None), *position)] = values[:, slot.lane, element]
    return result


def _numbers(data, bits, kind):
    if kind == "tf32":
        data = data.view(np.uint32) & np.uint32(0xFFFFE000)
    if kind in DTYPES:
        with np.errstate(invalid="ignore"):
            return data.view(DTYPES[kind]).astype(np.float64)
    weights = 1 << np.arange(bits, dtype=np.int64)
    weights[-1] *= -1 if kind[0] == "s" else 1
    return np.unpackbits(data, axis=-1, bitorder="little").reshape(*data.shape[:-1], -1, bits) @ weights
