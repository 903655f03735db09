"""Put what stopped a block into words: where, what, and what to do next."""

from typing import NamedTuple

import numpy as np

from rrlab.capture.launch import Launch
from rrlab.machine import limits
from rrlab.machine.assemble import Executable
from rrlab.machine.clusters import Clusters
from rrlab.machine.runtime.block import Machine, read_string, register_lanes
from rrlab.machine.runtime.image_table import why_unusable, wrong_geometry
from rrlab.machine.state import (
    BARRIERS,
    LANES,
    OFFSET_BITS,
    RANK_SHIFT,
    RANKS,
    UNBOUND,
    WINDOW_SIZE,
    Allows,
    Fault,
    Use,
    Wait,
    window_of,
)
from rrlab.model.launch import explain_address

SOME_BLOCKS = "Run a part of the grid with blocks= (--block)."
_NEAR = 1 << 24  # an address this close to an allocation is described as a miss of it
_LISTED_WAITS = 8
_GIVE_CLUSTER = "If the kernel is meant for clusters, give their size with launch.replace(cluster=)."
_EXITED = "A block must stay until the others are done with its shared memory, as at a last cluster barrier."
_TOLERANCE = 'To read zeros there and drop such stores, pass out_of_range="zero" (--out-of-range zero).'


class Whereabouts(NamedTuple):
    """A generic address, as users know it."""

    memory: str  # such as "alloc 3" or "shared memory"; empty far from any
    offset: int
    space: str | None = None
    allocation: int | None = None
    rank: int | None = None  # of the block whose shared memory it is, in a cluster

    def __str__(self) -> str:
        if self.rank is not None:
            return f"{self.memory} {self.offset:#x} of rank {self.rank}"
        if self.allocation is None:
            return f"{self.memory or 'address'} {self.offset:#x}"
        return f"{self.memory} {'-' if self.offset < 0 else '+'} {abs(self.offset):#x}"


def place_of(launch: Launch, address: int, in_clusters: bool = False) -> Whereabouts:
    if in_clusters and window_of(address) == "shared":
        return Whereabouts("shared memory", address & OFFSET_BITS, "shared", rank=address % WINDOW_SIZE >> RANK_SHIFT)
    if space := window_of(address):
        return Whereabouts(f"{space} memory", address % WINDOW_SIZE, space)
    distances = {
        each.id: max(each.base - address, address - (each.base + each.size - 1), 0)
        for each in launch.allocations.values()
    }
    nearest = min((each for each in distances if distances[each] <= _NEAR), key=distances.__getitem__, default=None)
    if nearest is None:
        return Whereabouts("", address)
    return Whereabouts(f"alloc {nearest}", address - launch.allocations[nearest].base, allocation=nearest)


class Trouble(NamedTuple):
    """What one thread ran into."""

    where: str  # the instruction
    what: str
    thread: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.where} {self.what}\n  in {self.thread}. {self.advice}".rstrip()

    def as_stray(self) -> str:
        """Of an access out of range that was tolerated."""
        return f"{self.where} {self.what}, first in {self.thread}"


class Diagnosis:
    def __init__(self, executable: Executable, launch: Launch) -> None:
        self._executable, self.program, self.launch = executable, executable.program, launch
        self._group = self.program.listing.conventions.group
        self._clusters = Clusters.of(self.program, launch)

    def place(self, address: int) -> Whereabouts:
        return place_of(self.launch, address, self._clusters.size > 1)

    def fault(self, machine: Machine) -> Trouble:
        block = machine.block[0]
        what, advice = self._explain(machine)
        thread = self._thread(machine, block["warp"], block["fault_lane"])
        return Trouble(self.program.where(block["row"]), what, thread, advice)

    def deadlock(self, machine: Machine) -> str:
        waits = [
            (index, *(int(warp[name][group]) for name in ("rows", "masks", "waits", "keys")))
            for index, warp in enumerate(machine.warps)
            for group in range(warp["groups"])
        ]
        waits.sort(key=lambda each: each[3] == Wait.CLUSTER)  # those are held up by the others
        lines = [
            f"{self.program.where(row)} in {self._thread(machine, index, _first_lane(mask))}, with lanes {mask:#010x},"
            f" {self._awaited(machine, index, mask, wait, key)}"
            for index, row, mask, wait, key in waits[:_LISTED_WAITS]
        ]
        more = [f"... and {len(waits) - _LISTED_WAITS} more groups"] if len(waits) > _LISTED_WAITS else []
        return "\n  ".join([f"{self.program.where(waits[0][1])} is in a deadlock: no thread can go on.", *lines, *more])

    def too_long(self, machine: Machine, max_steps: int, stalled: float = 0) -> Trouble:
        """For a block that has passed `max_steps`, or else one of the limits that hold when that is not given."""
        block = machine.block[0]
        advice = "If the loop does end, raise max_steps (--max-steps)."
        if block["steps"] < max_steps:
            advice = f"No block has finished for {stalled:.0f} seconds. " if stalled else ""
            advice += "If the loop does end, set max_steps (--max-steps), which lifts the default limits."
        what = f"is still running after {min(int(block['steps']), max_steps):,} statements"
        return Trouble(self.program.where(block["row"]), what, self._running_thread(machine), advice)

    def too_scattered(self, machine: Machine) -> Trouble:
        what = f"brings the writes of the launch to over {limits.WRITTEN_RANGES:,} separate ranges, which is the limit"
        return Trouble(self.program.where(machine.block["row"][0]), what, self._running_thread(machine), SOME_BLOCKS)

    def endless_wait(self, machine: Machine, remedy: str) -> Trouble:
        """The remedy is for a wait that another block could end."""
        block = machine.block[0]
        address = int(block["polled_address"]) % (1 << 64)
        where = self.program.where(block["polled_row"])
        thread = self._thread(machine, block["polled_warp"], block["polled_lane"])
        if not address:
            return Trouble(where, "waits for ever for threads that have exited or never get there", thread)
        place = self.place(address)
        if place.space == "shared":
            unit = "block" if place.rank is None else "cluster"
            remedy = f"Only its own {unit} can change that; for an mbarrier, check the counts of arrivals and bytes."
        what = f"waits for ever on {place}, which no running block changes{self._argument(place)}"
        return Trouble(where, what, thread, remedy)

    def _explain(self, machine: Machine) -> tuple[str, str]:
        block = machine.block[0]
        fault, value, size = Fault(block["fault"]), int(block["fault_value"]) % (1 << 64), int(block["fault_size"])
        place = self.place(value)
        if fault is Fault.OWN:
            form = self.program.steps[block["row"]].form
            assert form
            failure = form.operation.failure
            assert failure
            what, advice = failure[size] if isinstance(failure, list) else failure
            return what.format(value=value, place=place), advice
        if fault is Fault.ASSERTION:
            return self._assertion(machine), ""
        if fault is Fault.BAD_IMAGE:
            return why_unusable(self.launch, value, Use(size))
        if fault is Fault.WRONG_GEOMETRY:
            return wrong_geometry(self.launch, value, size)
        if fault in (Fault.OUTSIDE_IMAGE, Fault.OUTSIDE_VOLUME, Fault.MISALIGNED_IN_IMAGE):
            x, y = np.array([value], np.uint64).view(np.int32)
            if fault is not Fault.MISALIGNED_IN_IMAGE:
                z = f", z = {size}" if fault is Fault.OUTSIDE_VOLUME else ""
                return f"accesses x = {x}, y = {y}{z}, which is outside its surface", f"A card faults too. {_TOLERANCE}"
            return f"accesses byte {x} of row {y}, which is not a multiple of the access's size", "A card faults too."
        if fault in (Fault.READ, Fault.WRITE):
            verb = "reads" if fault is Fault.READ else "writes"
            number, offset = divmod(value - UNBOUND, WINDOW_SIZE)
            if 0 <= number < len(self.program.memory.buffers):
                name, extent = self.program.memory.buffers[number]
                return f"{verb} {size} bytes at {name} + {offset:#x}, but {name} has {extent:#x} bytes", _TOLERANCE
            why, advice = self._why_outside(machine, value, size)
            return f"{verb} {size} bytes at {place}, but {why}", f"{advice} {_TOLERANCE}".lstrip()
        return {
            Fault.MISALIGNED: (
                f"accesses {place}, which is not a multiple of {size}",
                self.program.listing.conventions.misalignment,
            ),
            Fault.BAD_TARGET: (
                "jumps to a target that does not exist",
                "The index is outside its table, the stack is overwritten, or the pointer is one that the card made.",
            ),
            Fault.BAD_BARRIER: (
                f"names barrier {value} with {size} threads",
                "Barriers are numbered 0 to 15, and count threads in multiples of 32.",
            ),
            Fault.PARTIAL_WARP: (
                f"needs all 32 lanes of the {self._group}, but one has exited or never ran",
                "The result is undefined.",
            ),
            Fault.NOT_SHARED: (f"needs an address in shared memory, but has {place}", ""),
            Fault.OTHER_BLOCK: (f"signals {place}, but writes to another block", "PTX requires both in one block."),
            Fault.SECOND_ARRIVAL: (
                "arrives a second time before the cluster's barrier has opened",
                "A wait belongs between.",
            ),
            Fault.STACK_OVERFLOW: (
                f"overflows the stack of {machine.local.shape[1]:,} bytes",
                "Check that the recursion ends.",
            ),
        }[fault]

    def _assertion(self, machine: Machine) -> str:
        row, warp, lane = (int(machine.block[name][0]) for name in ("row", "warp", "fault_lane"))
        values = [
            int(register_lanes(machine, self._executable, warp, each)[lane]) for each in self.program.steps[row].sources
        ]
        condition, file, function = (read_string(machine, LANES * warp + lane, values[each]) for each in (0, 1, 3))
        return f"fails the assertion `{condition}` of {function} at {file}:{values[2]}"

    def _why_outside(self, machine: Machine, address: int, size: int) -> tuple[str, str]:
        space, offset = window_of(address), address % WINDOW_SIZE
        if space is None:
            advice = explain_address(self.launch, address) or "Check that the capture holds the whole buffer."
            allocation = place_of(self.launch, address).allocation
            if allocation is None:
                return "no allocation is there", advice
            missing = self.launch.allocations[allocation].problem
            extent = "is not usable" if missing else f"has {self.launch.allocations[allocation].size:#x} bytes"
            return f"alloc {allocation} {extent}", advice
        segments = machine.segments[machine.segments["base"] // WINDOW_SIZE == address // WINDOW_SIZE]
        if space == "shared" and (rank := offset >> RANK_SHIFT) >= len(segments):
            if len(segments) > 1:
                return f"the cluster has {len(segments)} blocks", ""
            if rank < RANKS:
                return f"that lies in the block of rank {rank}, and this block runs alone", _GIVE_CLUSTER
        elif space == "shared":
            segments, offset = segments[rank : rank + 1], offset & OFFSET_BITS
            if segments["allows"][0] & Allows.EXITED:
                block = self._clusters.members(int(machine.block["number"][0]))[rank]
                return f"that is block {self._clusters.coordinates(block)}, which has exited", _EXITED
        start = int(segments["base"][0]) & OFFSET_BITS if len(segments) else 0
        end = start + int(segments["size"].sum())
        if start <= offset <= end - size:
            return "that memory does not allow this access", ""
        is_dynamic = space == "shared" and self.program.listing.conventions.has_dynamic_shared
        advice = "Check the launch's dynamic shared size." if is_dynamic else ""
        return f"that memory spans {start:#x} to {end:#x}", advice

    def _argument(self, place: Whereabouts) -> str:
        """Names the pointer that is nearest below a place."""
        below = [
            (each.delta, offset)
            for offset, each in self.launch.pointers.items()
            if each.allocation == place.allocation and each.delta <= place.offset
        ]
        return f"; the argument at offset {max(below)[1]} points there" if below else ""

    def _awaited(self, machine: Machine, index: int, mask: int, wait: int, key: int) -> str:
        alive = int(machine.warps["alive"][index])
        if wait == Wait.CLUSTER:
            late = machine.warps["alive"] & ~machine.warps["cluster_arrived"]
            first = int(np.flatnonzero(late)[0])
            thread = self._thread(machine, first, _first_lane(int(late[first])))
            return f"waits at the cluster's barrier, where {thread} has not arrived"
        if wait != Wait.BARRIER:
            needed = key & alive if wait == Wait.COLLECTIVE else alive
            return f"waits for lanes {needed & ~mask:#010x} of its {self._group}"
        if machine.warps["barrier"][index] < 0:
            return f"waits at barrier {key % BARRIERS} for the rest of its {self._group}"
        arrived, needed = machine.block["arrived"][0, key], machine.block["needed"][0, key]
        return f"waits at barrier {key % BARRIERS}, where {arrived} of {needed} threads have arrived"

    def _running_thread(self, machine: Machine) -> str:
        index = int(machine.block["warp"][0])
        warp = machine.warps[index]
        lane = _first_lane(int(warp["masks"][warp["groups"] - 1])) if warp["groups"] else 0
        return self._thread(machine, index, lane)

    def _thread(self, machine: Machine, warp: int, lane: int) -> str:
        block = self._clusters.coordinates(int(machine.block["number"][0] + machine.warps["distance"][warp]))
        thread = warp % self._clusters.warps * LANES + lane
        return f"block {block}, thread {_coordinates(thread, (*self.launch.block[:2], 1 << 20))}"


def _coordinates(number: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(each) for each in np.unravel_index(number, shape, order="F"))


def _first_lane(mask: int) -> int:
    return (mask & -mask).bit_length() - 1
