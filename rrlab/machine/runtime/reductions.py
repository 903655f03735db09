"""Run histograms and counters on all cores, with the bytes that any order of blocks gives.

An atomic operation on integers whose result nobody reads is a *reduction*. If an allocation sees nothing but reductions
of one kind, each machine can work on a copy of its own, and the copies are combined in the end. The segments'
permissions enforce that. A fault tells of another such allocation, or shows that the order of blocks matters after all.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rrlab.machine import limits
from rrlab.machine.program import Program
from rrlab.machine.runtime.block import Machine, view_of
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.repeatability import reduction_rows
from rrlab.machine.state import REFUSES_REDUCTIONS, Allows, Fault, Reduction

_COMBINE = {"and": np.bitwise_and, "or": np.bitwise_or, "min": np.minimum, "max": np.maximum}


class Reductions:
    """Of one run. What it has learnt outlasts a new start, and the copies do not."""

    def __init__(self, program: Program, threads: int) -> None:
        self._rows, self._room = reduction_rows(program), limits.STARTED_BYTES // (2 * threads)
        self._kinds: dict[int, Reduction] = {}  # by the base of a segment

    def start(self, memory: Memory) -> None:
        self._shared = {int(each["base"]): each for each in memory.segments if each["allows"] & Allows.WRITE}
        self._copies: dict[int, list[NDArray[np.uint8]]] = {base: [] for base in self._kinds}
        logged = (self._shared[base] for base in self._kinds if self._shared[base]["position"] >= 0)
        ranges = sorted((each["position"], each["position"] + each["size"]) for each in logged)
        memory.reduced = np.array(ranges, np.int64).reshape(-1, 2)

    def restrict(self, machine: Machine) -> None:
        machine.block["lock"] = machine.block["own_lock"].ctypes.data
        for segment in machine.segments:
            if (base := int(segment["base"])) in self._copies:  # another thread may have learnt more since the start
                copy = np.zeros(2 * segment["size"], np.uint8)[: segment["size"]]  # its marks follow
                copy[:] = view_of(segment)
                self._copies[base].append(copy)
                segment["host"] = copy.ctypes.data
                segment["allows"] |= Allows.ONLY_REDUCTIONS | REFUSES_REDUCTIONS & ~self._kinds[base].refusal
            elif base in self._shared:
                segment["allows"] |= REFUSES_REDUCTIONS

    def learn(self, machine: Machine) -> bool:
        """From a fault. Returns False unless it was the first reduction in some memory, which then gets copies."""
        block = machine.block[0]
        if block["fault"] != Fault.WRITE or (kind := self._rows.get(int(block["row"]))) is None:
            return False
        for base, segment in self._shared.items():
            is_inside = 0 <= int(block["fault_value"]) - base < segment["size"]
            if is_inside and base not in self._kinds and segment["size"] <= self._room:
                self._kinds[base] = kind
                self._room -= int(segment["size"])
                return True
        return False

    def combine(self) -> None:
        for base, kind in self._kinds.items():
            total = _elements(view_of(self._shared[base]), base, kind)
            before = total.copy()
            for copy in (_elements(each, base, kind) for each in self._copies[base]):
                if kind.update == "add":
                    total += copy - before
                elif kind.update == "xor":
                    total ^= copy ^ before
                else:
                    _COMBINE[kind.update](total, copy, out=total)


def _elements(data: NDArray[np.uint8], base: int, kind: Reduction) -> NDArray[Any]:
    """Those at aligned addresses."""
    size = kind.element.size
    aligned = data[-base % size :]
    return aligned[: len(aligned) // size * size].view(f"{'i' if kind.element.is_signed else 'u'}{size}")
