"""Which element of a matrix each lane's registers hold.

docs/reference/matrices.md has the same as tables, and the evidence.

Number a lane's elements through its registers, low bits first. In every layout, each set bit of the lane's number and
of the element's number moves a fixed step: "r8" is eight rows down, "c2" two columns right, "m1" the next matrix, and
"r0" nowhere, which makes copies. A is M x K, B is K x N, and C and D are M x N.
"""

import re
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from rrlab.numerics.formats import FORMATS, Format

ELEMENT_BITS = {name: element.bits for name, element in FORMATS.items()} | {"tf32": 32, "s4": 4, "u4": 4, "b1": 1}

FRAGMENT_LAYOUTS = ("rdna4", "rdna3", "nvidia")  # of cooperative matrices
COOPERATIVE_SIDES = (8, 16, 32)


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    @staticmethod
    def named(word: str) -> "Shape":
        """From the like of m16n8k16."""
        return Shape(*map(int, re.findall(r"\d+", word)))

    @property
    def stored(self) -> "Shape":
        """That of a dense product whose A is what a sparse A stores."""
        return self._replace(k=self.k // 2)


class Position(NamedTuple):
    matrix: int  # 0, but for the instructions that work on several
    row: int
    column: int


class Slot(NamedTuple):
    lane: int  # up to 127 in a warpgroup
    register: int
    low_bit: int


@dataclass(frozen=True)
class Layout:
    """A fragment of `count` elements a lane, each of `bits` bits. The steps are listed from the lowest bit up."""

    bits: int
    count: int
    lane_steps: tuple[str, ...]
    element_steps: tuple[str, ...]
    is_packed: bool = True  # into registers of 32 bits; if not, each element has its own

    @property
    def lanes(self) -> int:
        return 1 << len(self.lane_steps)

    @property
    def per_register(self) -> int:
        return _per_register(self.bits) if self.is_packed else 1

    @property
    def registers(self) -> int:
        return self.count // self.per_register

    @property
    def extent(self) -> Position:
        """The numbers of matrices, rows and columns."""
        return Position(*(last + 1 for last in self.position(self.lanes - 1, self.count - 1)))

    @property
    def transposed(self) -> "Layout":
        swap = str.maketrans("rc", "cr")
        lanes, elements = (
            tuple(step.translate(swap) for step in each) for each in (self.lane_steps, self.element_steps)
        )
        return replace(self, lane_steps=lanes, element_steps=elements)

    def position(self, lane: int, element: int) -> Position:
        moved, number = dict.fromkeys("mrc", 0), element * self.lanes + lane
        for bit, step in enumerate(self.lane_steps + self.element_steps):
            if number >> bit & 1:
                moved[step[0]] += int(step[1:])
        return Position(*moved.values())

    @cached_property
    def positions(self) -> dict[Slot, Position]:
        """What every slot holds, in the order of registers, then lanes, then bits."""
        return {
            Slot(lane, register, part * self.bits): self.position(lane, register * self.per_register + part)
            for register in range(self.registers)
            for lane in range(self.lanes)
            for part in range(self.per_register)
        }

    def slots_of(self, position: Position) -> list[Slot]:
        """More than one where the fragment has copies."""
        return [slot for slot, held in self.positions.items() if held == position]


def mma_layout(shape: Shape, role: str, type_name: str, order: str | None = None) -> Layout:
    """The role is a, b, c or d. Only m8n8k4 on f16 has a choice of `order`, row or col, for A and B."""
    bits = ELEMENT_BITS[type_name]
    if role == "b":
        opposite = "col" if order == "row" else "row"
        return mma_layout(Shape(shape.n, shape.m, shape.k), "a", type_name, opposite).transposed
    if shape == (8, 8, 4) and bits < 64:
        return _layout(bits, *_FOUR_PRODUCTS[(order or "row") if role == "a" else type_name])
    if role == "a":
        return _factor(bits, shape.k, before_k=_doubling("r", 8, shape.m))
    return _accumulator(bits, shape)


def wmma_layout(shape: Shape, role: str, type_name: str) -> Layout:
    """As measured on sm_90. The order in memory makes no difference."""
    bits = ELEMENT_BITS[type_name]
    if shape.n > shape.m:  # the card multiplies the transposes
        return wmma_layout(Shape(shape.n, shape.m, shape.k), {"a": "b", "b": "a"}.get(role, role), type_name).transposed
    if role == "a":
        layout = _factor(bits, shape.k, _doubling("r", 8, min(shape.m, 16)), _doubling("r", 16, shape.m))
    elif role == "b":
        layout = _factor(bits, shape.k, after_k=_doubling("r", 8, shape.n)).transposed
    else:
        return _accumulator(bits, shape)
    copies = ("r0",) * (4 - len(layout.element_steps)) if type_name == "f16" else ()
    return replace(layout, count=layout.count << len(copies), element_steps=layout.element_steps + copies)


def wgmma_layout(shape: Shape, role: str, type_name: str) -> Layout:
    """Of A or D. Each of the four warps has sixteen rows."""
    layout = mma_layout(shape._replace(m=16), role, type_name)
    count = layout.count if role == "a" else shape.n // 2
    return replace(layout, count=count, lane_steps=(*layout.lane_steps, "r16", "r32"))


def metadata_layout(shape: Shape, type_name: str) -> Layout:
    """Of a sparse product, whose K counts the zeros too. Each value of the selector is one matrix.

    An element is the position of one stored element of A among four. For tf32 it is a nibble that chooses among two,
    and for integers of 4 bits it places a pair.
    """
    bits = ELEMENT_BITS[type_name]
    layout = _layout(4 if bits == 32 else 2, *_METADATA[max(bits, 8), shape.k * bits])
    return replace(layout, lane_steps=(*layout.lane_steps, "r1", "r2", "r4", *_doubling("r", 16, shape.m).split()))


def moved_layout(matrices: int = 1, *, transposed: bool = False) -> Layout:
    """Of ldmatrix and stmatrix, whose rows are those in memory. movmatrix turns one of the two into the other."""
    layout = _layout(16, _PAIRS_IN_ROWS, f"c1 {_doubling('m', 1, matrices)}")
    return layout.transposed if transposed else layout


class RadeonProduct(NamedTuple):
    """A dense WMMA instruction, with AMD's names for its types."""

    a: str
    b: str
    sums: str
    k: int = 16


RADEON_BITS = {"f32": 32, "i32": 32, "f16": 16, "bf16": 16, "fp8": 8, "bf8": 8, "iu8": 8, "iu4": 4}

_RDNA3_PRODUCTS = {
    f"v_wmma_{sums}_16x16x16_{factors}": RadeonProduct(factors, factors, sums)
    for sums, each in {"f32": "f16 bf16", "f16": "f16", "bf16": "bf16", "i32": "iu8 iu4"}.items()
    for factors in each.split()
}
_RDNA4_PRODUCTS = {
    **_RDNA3_PRODUCTS,
    **{f"v_wmma_f32_16x16x16_{a}_{b}": RadeonProduct(a, b, "f32") for a in ("fp8", "bf8") for b in ("fp8", "bf8")},
    "v_wmma_i32_16x16x32_iu4": RadeonProduct("iu4", "iu4", "i32", 32),
}
RADEON_PRODUCTS = {"rdna3": _RDNA3_PRODUCTS, "rdna4": _RDNA4_PRODUCTS}  # by chip and mnemonic


@cache
def radeon_layout(chip: str, product: RadeonProduct, role: str, lanes: int = 32) -> Layout:
    """On rdna3, a C or D of 16 bits has the layout of one of 32, and takes half of each register."""
    if role in "cd":
        later, elements = _RADEON_SUMS[chip, lanes]
        return _layout(32 if chip == "rdna3" else RADEON_BITS[product.sums], f"c1 c2 c4 c8 {later}", elements)
    bits = RADEON_BITS[product.a]
    later, elements = ("r0 " * (lanes // 32), "c1 c2 c4 c8") if chip == "rdna3" else _RDNA4_A[bits, product.k, lanes]
    layout = _layout(bits, f"r1 r2 r4 r8 {later}", elements)
    return layout if role == "a" else layout.transposed


class CooperativeMatrix(NamedTuple):
    """The type of a shader's matrix, on the chip that one of FRAGMENT_LAYOUTS names. Its use is a, b or c."""

    chip: str
    use: str
    rows: int
    columns: int
    element: Format

    @property
    def name(self) -> str:
        """As `rrlab.fragments` takes it."""
        return f"coopmat.{self.chip}.{self.use}.{self.rows}x{self.columns}.{self.element}"

    @property
    def evidence(self) -> str:
        if self.chip == "nvidia":
            return "measured on sm_90's Vulkan for the shapes and types that it has, and else inferred"
        if self.rows == self.columns == 16:
            return "published in the source of Mesa's RADV; not measured"
        return "inferred: RADV has only 16 x 16"

    @property
    def layout(self) -> Layout:
        """In a subgroup of 32."""
        layout = _nvidia_layout(self) if self.chip == "nvidia" else _radv_layout(self)
        return replace(layout, bits=self.element.bits, is_packed=False)

    @property
    def halves(self) -> tuple[range, range]:
        """In a subgroup of 64, which elements of `layout` lanes 0 to 31 hold, and which the others."""
        every = range(self.layout.count)
        if self.chip != "rdna3":
            return every[: len(every) // 2], every[len(every) // 2 :]
        return (every[::2], every[1::2]) if self.use == "c" else (every, every)


def cooperative_product_name(a: CooperativeMatrix, b: CooperativeMatrix, c: CooperativeMatrix, d: Format) -> str:
    """As `rrlab.fragments` takes it. The types are in the order of PTX's mma."""
    return f"coopmat.{a.chip}.m{a.rows}n{b.columns}k{a.columns}.{d}.{a.element}.{b.element}.{c.element}"


def _nvidia_layout(matrix: CooperativeMatrix) -> Layout:
    """The lanes are those of mma, but the elements go along the rows first."""
    _, use, rows, columns, element = matrix
    if use == "b":
        return _nvidia_layout(matrix._replace(use="a", rows=columns, columns=rows)).transposed
    in_fours = use == "a" and element.bits == 8 and columns >= 16
    return _factor(8 if in_fours else 16, columns, after_k=_doubling("r", 8, rows))


def _radv_layout(matrix: CooperativeMatrix) -> Layout:
    """Lanes go down A's rows first, and along the others' columns. RADV has only 16 x 16; the rest is by analogy."""
    down, along = _doubling("r", 1, matrix.rows).split(), _doubling("c", 1, matrix.columns).split()
    first, rest = (down, along) if matrix.use == "a" else (along, down)
    spare = _LANE_BITS - len(first)
    if matrix.chip == "rdna4":
        later = rest[::-1][:spare]
    elif matrix.use == "c":
        later = rest[:spare]
    else:
        later = ["r0"] * spare
    return _layout(matrix.element.bits, " ".join(first + later), " ".join(step for step in rest if step not in later))


_LANE_BITS = 5
_PAIRS_IN_ROWS = "c2 c4 r1 r2 r4"
_FOUR_PRODUCTS = {  # the steps of lanes and of elements in mma.m8n8k4: for A by its order, and for C by its type
    "row": ("r1 r2 m1 m2 r4", "c1 c2"),
    "col": ("c1 c2 m1 m2 r4", "r1 r2"),
    "f16": ("r1 r2 m1 m2 r4", "c1 c2 c4"),
    "f32": ("r1 c2 m1 m2 r4", "c1 r2 c4"),
}
_METADATA = {  # by the bits of an element and of a dense row: the steps of the lane's lowest two bits, and of elements
    (32, 256): ("m1 m2", "c1 c2 r8"),
    (32, 512): ("c4 m1", "c1 c2 r8"),
    (16, 256): ("m1 m2", "c1 c2 c4 r8"),
    (16, 512): ("c8 m1", "c1 c2 c4 r8"),
    (8, 256): ("r8 m1", "c1 c2 c4 c8"),
    (8, 512): ("r8 c16", "c1 c2 c4 c8"),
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
_RADEON_SUMS = {  # the same by (chip, lanes)
    ("rdna3", 32): ("r1", "r2 r4 r8"),
    ("rdna3", 64): ("r1 r2", "r4 r8"),
    ("rdna4", 32): ("r8", "r1 r2 r4"),
    ("rdna4", 64): ("r8 r4", "r1 r2"),
}


def _factor(bits: int, depth: int, before_k: str = "", after_k: str = "") -> Layout:
    """Across the lanes, a register is eight rows of four runs along k."""
    run = _per_register(bits)
    elements = f"{_doubling('c', 1, run)} {before_k} {_doubling('c', 4 * run, depth)} {after_k}"
    return _layout(bits, f"c{run} c{2 * run} r1 r2 r4", elements)


def _accumulator(bits: int, shape: Shape) -> Layout:
    return _layout(bits, _PAIRS_IN_ROWS, f"c1 {_doubling('r', 8, shape.m)} {_doubling('c', 8, shape.n)}")


def _layout(bits: int, lanes: str, elements: str) -> Layout:
    return Layout(bits, 1 << len(elements.split()), tuple(lanes.split()), tuple(elements.split()))


def _doubling(axis: str, first: int, stop: int) -> str:
    """Steps that start at `first` and double while they are below `stop`."""
    return " ".join(f"{axis}{first << power}" for power in range(stop.bit_length()) if first << power < stop)


def _per_register(bits: int) -> int:
    return max(32 // bits, 1)
