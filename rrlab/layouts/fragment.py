"""One matrix spread over the registers of a warp, and the lookups both ways."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from rrlab.display import Summary, Table, count_text, shape_text
from rrlab.errors import Error
from rrlab.numerics.layouts import Layout, Slot

Numbers = NDArray[np.int64]
EMPTY = -1
_MOST_TABLE_COLUMNS = 16


@dataclass(frozen=True, eq=False, repr=False)
class Fragment:
    """An element is (row, column), or (matrix, row, column) among several. A slot is (lane, register, low_bit).

    `slots` and `elements` hold every answer as labelled arrays; `slots_of` and `element_in` give one.
    """

    instruction: str
    matrix: str
    type: str
    shape: tuple[int, ...]
    evidence: str
    held: Numbers  # [lane][register][part]: the element's number in row-major order, or EMPTY
    bits: int
    notes: Sequence[str] = ()
    offsets: Numbers | None = None

    @cached_property
    def slots(self) -> xr.Dataset:
        """`lane`, `register` and `low_bit` of each element, and a weight's byte `offset`. Copies add a dimension."""
        held = self.held.ravel()
        order = np.argsort(held, kind="stable")[np.count_nonzero(held == EMPTY) :].reshape(*self.shape, -1)
        lane, register, part = np.unravel_index(order, self.held.shape)
        dims = (*self._dims, "copy")
        found = xr.Dataset({"lane": (dims, lane), "register": (dims, register), "low_bit": (dims, part * self.bits)})
        if self.offsets is not None:
            found["offset"] = self._dims, self.offsets.copy()
        return self._labelled(found.squeeze("copy") if found.sizes["copy"] == 1 else found)

    @cached_property
    def elements(self) -> xr.Dataset:
        """The element in each lane, register and part, low bits first. Bits that hold none have -1."""
        dims, is_used = ("lane", "register", "part"), self.held != EMPTY
        numbers = np.where(is_used, self.held, 0)
        arrays = dict(zip(self._dims, np.unravel_index(numbers, self.shape), strict=True))
        if self.offsets is not None:
            arrays["offset"] = self.offsets.ravel()[numbers]
        found = xr.Dataset({name: (dims, np.where(is_used, array, EMPTY)) for name, array in arrays.items()})
        return self._labelled(found).assign_coords(low_bit=("part", self.bits * np.arange(found.sizes["part"])))

    def slots_of(self, *element: int) -> list[Slot]:
        """More than one where the fragment has copies."""
        number = np.ravel_multi_index(_inside(self._dims, element, self.shape), self.shape)
        found = np.argwhere(self.held == number).tolist()
        return [Slot(lane, register, part * self.bits) for lane, register, part in found]

    def element_in(self, lane: int, register: int, bit: int = 0) -> tuple[int, ...] | None:
        """The element that has this bit, or None if the instruction does not use it."""
        lanes, registers, parts = self.held.shape
        _inside(("lane", "register", "bit"), (lane, register, bit), (lanes, registers, parts * self.bits))
        number = self.held[lane, register, bit // self.bits]
        return None if number == EMPTY else tuple(map(int, np.unravel_index(number, self.shape)))

    def element_at(self, offset: int) -> tuple[int, ...] | None:
        """The element of a weight that has this byte, or None if the byte belongs to something else."""
        if self.offsets is None:
            raise Error(f"Only weights have byte offsets, and {self.instruction} is an instruction.")
        found = np.argwhere((self.offsets <= offset) & (offset < self.offsets + self.bits // 8)).tolist()
        return tuple(found[0]) if found else None

    def __repr__(self) -> str:
        return self.describe().text()

    def _repr_html_(self) -> str:
        return self.describe().html()

    @property
    def _dims(self) -> tuple[str, ...]:
        return ("matrix", "row", "column")[-len(self.shape) :]

    def _labelled(self, dataset: xr.Dataset) -> xr.Dataset:
        dataset = dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
        return dataset.assign_attrs(instruction=self.instruction, matrix=self.matrix, type=self.type, bits=self.bits)

    def describe(self) -> Summary:
        lanes, registers, parts = self.held.shape
        shown = [(register, part * self.bits) for register, part in np.argwhere((self.held != EMPTY).any(0)).tolist()]
        notes = list(self.notes)
        if len(shown) > _MOST_TABLE_COLUMNS:
            notes.append(
                f"The table has a lane's first {_MOST_TABLE_COLUMNS} elements; .elements has all {len(shown)}."
            )
            del shown[_MOST_TABLE_COLUMNS:]
        heads = [f"r{register}" + (f"[{bit + self.bits - 1}:{bit}]" if parts > 1 else "") for register, bit in shown]
        rows = [
            [lane, *(",".join(map(str, self.element_in(lane, *place) or "-")) for place in shown)]
            for lane in range(lanes)
        ]
        facts = [
            ("elements", f"{shape_text(self.shape)} of {self.type}"),
            ("held in", f"{lanes} lanes, {count_text(registers, 'register')} each"),
            ("evidence", self.evidence),
        ]
        table = Table(f"{', '.join(self._dims)} in each lane".capitalize(), ["lane", *heads], rows)
        return Summary("Fragment", f"{self.matrix} of {self.instruction}", facts, [table], notes)


def spread(layout: Layout) -> tuple[tuple[int, ...], Numbers]:
    """The shape of a layout's matrix, and the number of the element in each [lane][register][part]."""
    extent = layout.extent
    by_lane = np.array([layout.position(lane, 0) for lane in range(layout.lanes)])
    by_element = np.array([layout.position(0, element) for element in range(layout.count)])
    numbers = (by_lane[:, None] + by_element) @ (extent.row * extent.column, extent.column, 1)
    return tuple(extent if extent.matrix > 1 else extent[1:]), numbers.reshape(layout.lanes, layout.registers, -1)


def _inside(names: Sequence[str], index: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
    try:
        whole = tuple(map(operator.index, index))
    except TypeError:
        whole = ()
    if len(whole) != len(names):
        raise Error(f"Give the integers ({', '.join(names)}), not {tuple(index)}.")
    for name, number, size in zip(names, whole, sizes, strict=True):
        if not 0 <= number < size:
            raise Error(f"There is no {name} {number}; they go from 0 to {size - 1}.")
    return whole
