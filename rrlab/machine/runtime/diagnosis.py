"""Put what stopped a block into words: where, what, and what to do next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rrlab.capture.launch import Launch, explain_address
from rrlab.machine import limits
from rrlab.machine.assemble import Program
from rrlab.machine.images import Use
from rrlab.machine.runtime.image_table import why_unusable
from rrlab.machine.runtime.machine import Machine
from rrlab.machine.runtime.peek import lanes_of, read_string
from rrlab.machine.state import LANES, WINDOW_SIZE, Fault, Wait
from rrlab.machine.windows import window_of

SOME_BLOCKS = "Run a part of the grid with blocks= (--block)."
_NEAR = 1 << 24  # an address this close to an allocation is described as a miss of it
_LISTED_WAITS = 8
_TOLERANCE = 'To read zeros there and drop such stores, pass out_of_range="zero" (--out-of-range zero).'


@dataclass(frozen=True)
class Diagnosis:
    program: Program
    launch: Launch
    is_partial: bool

    def fault(self, machine: Machine) -> str:
        block = machine.block[0]
        what, advice = self._explain(machine)
        thread = self._thread(machine, block["warp"], block["fault_lane"])
        return f"{self.program.where(block['row'])} {what}\n  in {thread}. {advice}".rstrip()

    def stray(self, machine: Machine) -> str:
        block = machine.block[0]
        thread = self._thread(machine, block["warp"], block["fault_lane"])
        return f"{self.program.where(block['row'])} {self._explain(machine)[0]}, first in {thread}"

    def deadlock(self, machine: Machine) -> str:
        waits = [
            (index, *(int(warp[name][group]) for name in ("rows", "masks", "waits", "keys")))
            for index, warp in enumerate(machine.warps)
            for group in range(warp["groups"])
        ]
        lines = [
            f"{self.program.where(row)} in {self._thread(machine, index, _first_lane(mask))}, with lanes {mask:#010x},"
            f" {self._awaited(machine, index, mask, wait, key)}"
            for index, row, mask, wait, key in waits[:_LISTED_WAITS]
        ]
        more = [f"... and {len(waits) - _LISTED_WAITS} more groups"] if len(waits) > _LISTED_WAITS else []
        return "\n  ".join([f"{self.program.where(waits[0][1])} is in a deadlock: no thread can go on.", *lines, *more])

    def too_long(self, machine: Machine, max_steps: int, stalled: float = 0) -> str:
        """For a block that has passed `max_steps`, or else one of the limits that hold when that is not given."""
        block = machine.block[0]
        advice = "If the loop does end, raise max_steps (--max-steps)."
        if block["steps"] < max_steps:
            advice = f"No block has finished for {stalled:.0f} seconds. " * (stalled > 0)
            advice += "If the loop does end, set max_steps (--max-steps), which lifts the default limits."
        return (
            f"{self.program.where(block['row'])} is still running after {min(int(block['steps']), max_steps):,} "
            f"statements\n  in {self._running_thread(machine)}. {advice}"
        )

    def too_scattered(self, machine: Machine) -> str:
        return (
            f"{self.program.where(machine.block['row'][0])} brings the writes of the launch to over "
            f"{limits.WRITTEN_RANGES:,} separate ranges, which is the limit\n  in {self._running_thread(machine)}. "
            f"{SOME_BLOCKS}"
        )

    def endless_wait(self, parked: Sequence[Machine], all_started: bool) -> str:
        machine = min(parked, key=lambda each: each.block["number"][0])
        block = machine.block[0]
        address = int(block["polled_address"]) % (1 << 64)
        where = self.program.where(block["polled_row"])
        thread = self._thread(machine, block["polled_warp"], block["polled_lane"])
        if not address:
            return f"{where} waits for ever for threads that have exited or never get there\n  in {thread}."
        if window_of(address) == "shared":
            advice = "Only its own block can change that; for an mbarrier, check the counts of arrivals and bytes."
        elif self.is_partial:
            advice = "Only some blocks were run; add those that it waits for, or run the whole grid."
        elif all_started:
            advice = "If another launch was to write it, a capture cannot show that; set the flag or null the pointer."
        else:
            advice = f"{len(parked):,} blocks wait, and no more can be kept at once."
        return (
            f"{where} waits for ever on {self.place(address)}, which no running "
            f"block changes{self._argument(address)}\n  in {thread}. {advice}"
        )

    def _explain(self, machine: Machine) -> tuple[str, str]:
        block = machine.block[0]
        fault, value, size = Fault(block["fault"]), int(block["fault_value"]) % (1 << 64), int(block["fault_size"])
        if fault is Fault.ASSERTION:
            return self._assertion(machine), ""
        if fault is Fault.BAD_IMAGE:
            return why_unusable(self.launch, value, Use(size))
        if fault in (Fault.OUTSIDE_IMAGE, Fault.MISALIGNED_IN_IMAGE):
            x, y = np.array([value], np.uint64).view(np.int32)
            if fault is Fault.OUTSIDE_IMAGE:
                return f"accesses x = {x}, y = {y}, which is outside its surface", f"A card faults too. {_TOLERANCE}"
            return f"accesses byte {x} of row {y}, which is not a multiple of the access's size", "A card faults too."
        if fault in (Fault.READ, Fault.WRITE):
            verb = "reads" if fault is Fault.READ else "writes"
            why, advice = self._why_outside(machine, value, size)
            return f"{verb} {size} bytes at {self.place(value)}, but {why}", f"{advice} {_TOLERANCE}".lstrip()
        return {
            Fault.MISALIGNED: (
                f"accesses {self.place(value)}, which is not a multiple of {size}",
                "A card faults too.",
            ),
            Fault.TRAP: ("aborts the kernel", ""),
            Fault.BAD_TARGET: (
                "jumps to a target that does not exist",
                "The index is outside its table, the stack is overwritten, or the pointer is one that the card made.",
            ),
            Fault.BAD_BARRIER: (
                f"names barrier {value} with {size} threads",
                "Barriers are numbered 0 to 15, and count threads in multiples of 32.",
            ),
            Fault.PARTIAL_WARP: (
                "needs all 32 lanes of the warp, but one has exited or never ran",
                "PTX leaves that open.",
            ),
            Fault.NOT_SHARED: (f"needs an address in shared memory, but has {self.place(value)}", ""),
            Fault.MBARRIER_COUNT: (f"expects {value:,} arrivals", "An mbarrier counts from 1 to 1,048,575."),
            Fault.MBARRIER_OVERRUN: (
                f"brings more arrivals than the mbarrier at {self.place(value)} has pending",
                "Check that it is initialised, and with which count.",
            ),
            Fault.BULK_SIZE: (f"moves {value:,} bytes, which is not a multiple of 16", "PTX leaves that open."),
            Fault.OTHER_BLOCK: (
                f"asks for block {value} of its cluster",
                "rrlab does not implement clusters of several blocks.",
            ),
            Fault.STACK_OVERFLOW: (
                f"overflows the stack of {machine.local.shape[1]:,} bytes",
                "Check that the recursion ends.",
            ),
        }[fault]

    def _assertion(self, machine: Machine) -> str:
        row, warp, lane = (int(machine.block[name][0]) for name in ("row", "warp", "fault_lane"))
        values = [int(lanes_of(machine, self.program, warp, each)[lane]) for each in self.program.steps[row].sources]
        condition, file, function = (read_string(machine, LANES * warp + lane, values[each]) for each in (0, 1, 3))
        return f"fails the assertion `{condition}` of {function} at {file}:{values[2]}"

    def _why_outside(self, machine: Machine, address: int, size: int) -> tuple[str, str]:
        space, offset = window_of(address), address % WINDOW_SIZE
        if space is None:
            advice = explain_address(self.launch, address) or "Check that the capture holds the whole buffer."
            allocation = self._nearest_allocation(address)
            if allocation is None:
                return "no allocation is there", advice
            missing = self.launch.allocations[allocation].problem
            extent = "is not usable" if missing else f"has {self.launch.allocations[allocation].size:#x} bytes"
            return f"alloc {allocation} {extent}", advice
        segments = machine.segments[machine.segments["base"] // WINDOW_SIZE == address // WINDOW_SIZE]
        start = int(segments["base"][0]) % WINDOW_SIZE if len(segments) else 0
        end = start + int(segments["size"].sum())
        if start <= offset <= end - size:
            return "that memory does not allow this access", ""
        advice = "Check the launch's dynamic shared size." if space == "shared" else ""
        return f"that memory spans {start:#x} to {end:#x}", advice

    def place(self, address: int) -> str:
        space, offset = window_of(address), address % WINDOW_SIZE
        if space:
            return f"{space} memory {offset:#x}"
        allocation = self._nearest_allocation(address)
        if allocation is None:
            return f"address {address:#x}"
        offset = address - self.launch.allocations[allocation].base
        return f"alloc {allocation} {'-' if offset < 0 else '+'} {abs(offset):#x}"

    def _nearest_allocation(self, address: int) -> int | None:
        distances = {
            each.id: max(each.base - address, address - (each.base + each.size - 1), 0)
            for each in self.launch.allocations.values()
        }
        return min((each for each in distances if distances[each] <= _NEAR), key=distances.__getitem__, default=None)

    def _argument(self, address: int) -> str:
        """Names the pointer that is nearest below the address."""
        allocation = self._nearest_allocation(address)
        if allocation is None:
            return ""
        delta = address - self.launch.allocations[allocation].base
        pointers = [
            (each.delta, offset) for offset, each in self.launch.pointers.items() if each.allocation == allocation
        ]
        below = [pointer for pointer in pointers if pointer[0] <= delta]
        return f"; the argument at offset {max(below)[1]} points there" if below else ""

    def _awaited(self, machine: Machine, index: int, mask: int, wait: int, key: int) -> str:
        alive = int(machine.warps["alive"][index])
        if wait != Wait.BARRIER:
            return f"waits for lanes {(key if wait == Wait.COLLECTIVE else alive) & alive & ~mask:#010x} of its warp"
        if machine.warps["barrier"][index] < 0:
            return f"waits at barrier {key} for the rest of its warp"
        block = machine.block[0]
        return f"waits at barrier {key}, where {block['arrived'][key]} of {block['needed'][key]} threads have arrived"

    def _running_thread(self, machine: Machine) -> str:
        index = int(machine.block["warp"][0])
        warp = machine.warps[index]
        lane = _first_lane(int(warp["masks"][warp["groups"] - 1])) if warp["groups"] else 0
        return self._thread(machine, index, lane)

    def _thread(self, machine: Machine, warp: int, lane: int) -> str:
        block = _coordinates(machine.block["number"][0], self.launch.grid)
        return f"block {block}, thread {_coordinates(warp * LANES + lane, (*self.launch.block[:2], 1 << 20))}"


def _coordinates(number: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(each) for each in np.unravel_index(number, shape, order="F"))


def _first_lane(mask: int) -> int:
    return (mask & -mask).bit_length() - 1
