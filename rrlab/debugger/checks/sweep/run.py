"""Run blocks on one host thread, and hand their trace to the compiled checks slice by slice."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks.sweep import records
from rrlab.debugger.checks.sweep.flows import NamedRange, extents_by_row, neighbours, region_extents
from rrlab.debugger.checks.sweep.records import CELLS, PAGE_SHIFT, PLANES, RANK_PAGES, SIGHTINGS, WORD, Hazard, Need
from rrlab.debugger.checks.sweep.rules import rules_of
from rrlab.debugger.checks.sweep.sightings import MOST_SIGHTINGS
from rrlab.debugger.checks.sweep.steps import see_slice
from rrlab.errors import ReplayError
from rrlab.machine.assemble import Executable
from rrlab.machine.clusters import Blocks
from rrlab.machine.effects import Flight
from rrlab.machine.runtime.block import Machine
from rrlab.machine.runtime.diagnosis import Diagnosis, Trouble
from rrlab.machine.runtime.workers import Run, StartAgain
from rrlab.machine.setup import Setup
from rrlab.machine.state import ACCESSED, BARRIERS, LANES, LOG_RESERVE, TRACED, Allows, Fault, Pause
from rrlab.numerics import native
from rrlab.progress import announce

_ROWS, _ACCESSES = 1 << 16, 1 << 12  # of a slice, which should stay in the processor's cache
_NOTICES_PER_ROW = 3  # at most, taken over a slice
_ALWAYS_KEPT = 1 << 16  # bytes of an area whose reads are kept before anything has written it
_CELLS_PER_EVENT = 1 << 19  # at most, for a copy of all shared memory
_CLOCKS_PER_EVENT = 128
_WORDS_PER_EVENT = 1 << 12
_LEAST_MAILBOX_BITS = 8
_MOST_NEIGHBOURS = 31  # whose edges fit in a word


class Incident(NamedTuple):
    """An access that was out of range, or what stopped the run. Threads are numbered through the cluster."""

    kind: str
    row: int
    cluster: int
    thread: int
    step: int
    message: str
    address: int = 0


class Sweep(Run):
    """After `watch`, `sightings` and `strays` hold what was seen, and `stop` why the run ended early, if it did.

    `unwritten` has the ids of the allocations that nothing has written before the launch. `unwatched` has the arrays
    and regions whose seams there is no room to watch.
    """

    most_rows = _ROWS

    def __init__(
        self, setup: Setup, executable: Executable, blocks: Blocks | None, unwritten: Collection[int] = ()
    ) -> None:
        self.executable, self._rules = executable, rules_of(executable)
        self.extents = extents_by_row(executable.program, setup.launch)
        groups = [] if self.extents else neighbours(executable.program, setup.launch)
        in_order = [each for group in groups for each in group]
        self._neighbours, self.unwatched = in_order[:_MOST_NEIGHBOURS], in_order[_MOST_NEIGHBOURS:]
        self._seams = [  # by the number of the lower neighbour
            self._neighbours.index(lower)
            for group in groups
            for lower, upper in pairwise(group)
            if upper in self._neighbours and lower.addresses.stop <= upper.addresses.start
        ]
        self._unwritten = [setup.launch.allocations[each].base for each in unwritten]
        self._written = list(self._unwritten)  # the areas whose reads are kept from the start
        self._entries = np.empty(_ROWS, TRACED)
        self._accesses = np.empty(_ACCESSES + 2 * LOG_RESERVE + _NOTICES_PER_ROW * _ROWS, ACCESSED)
        self._slice = self._entries.ctypes.data, self._accesses.ctypes.data
        super().__init__(replace(setup, threads=1), executable, blocks)

    @property
    def diagnosis(self) -> Diagnosis:
        return self._diagnosis

    @property
    def sightings(self) -> NDArray[np.void]:
        """In the order in which they were first made."""
        made = self._sightings[:SIGHTINGS][self._sightings["count"][:SIGHTINGS] > 0]
        return made[np.argsort(made["first_entry"], kind="stable")]

    @property
    def has_findings(self) -> bool:
        seen = self.sightings[self.sightings["kind"] < Hazard.UNWRITTEN]
        are_real = (each["kind"] != Hazard.SEAM or self.crossed_by(each["row"]) for each in seen)
        return bool(self.stop or self.strays or any(are_real))

    @property
    def blocks_may_talk(self) -> bool:
        return bool(self._state["publishes"])

    @property
    def is_full(self) -> bool:
        return bool(self._state["sighting_count"] == MOST_SIGHTINGS)

    @property
    def started(self) -> int:
        """How many clusters were."""
        return min(int(self._queue[0]), self._tickets)

    def stray_count(self, row: int) -> int:
        """Of threads, or else of warps."""
        return int(self._table["missed"][row] or sum(machine.strays[row] for machine in self._machines))

    def crossed_by(self, row: int) -> tuple[NamedRange, NamedRange] | None:
        """Two neighbours, if the row touches the ends at which they meet. One that touches all four ends uses both."""
        edges = int(self._table["edges"][row])
        lower = next((each for each in self._seams if edges >> 2 * each & 0b1111 in (0b0110, 0b0111, 0b1110)), None)
        return None if lower is None else (self._neighbours[lower], self._neighbours[lower + 1])

    def maker_of(self, stamp: int) -> tuple[Flight, int]:
        """What kind of work a stamp's access is, and the thread of its column."""
        column = (stamp & (1 << int(self._state["row_shift"])) - 1) >> records.COLUMN_SHIFT
        stream, thread = divmod(column, 1 << int(self._state["thread_bits"]))
        return [Flight.NONE, *self._rules.streams][stream], thread

    def watch(self, report: Callable[[int], None], shown: bool = False) -> None:
        if shown and not native.is_compiled(see_slice):
            announce("Compiling the checks for your processor. It takes about half a minute, only the first time.")
        try:
            self.execute(report)
        except ReplayError:
            if self.stop is None:
                raise

    def _go_to_start(self) -> None:
        super()._go_to_start()
        self.strays: dict[int, Incident] = {}
        self.stop: Incident | None = None
        self._kept: list[NDArray[Any]] = []  # all that compiled code has the address of
        self._views: dict[int, tuple[Any, int]] = {}  # by the id of a machine, its CLUSTER and that one's address
        self._sightings = np.zeros(SIGHTINGS + 1, records.SIGHTING)
        self._stints = np.zeros(0, records.STINT)
        self._table = self._rules.table.copy()
        for row, (_, addresses) in self.extents.items():
            self._table["low"][row], self._table["high"][row] = addresses.start, addresses.stop
        self._areas = self._new_areas()
        self._state, self._address = self._new_record(records.SWEEP, self._constants())
        self._state["scratch"] = self._zeros(self._state["width"])
        self._make_room()

    def _constants(self) -> dict[str, Any]:
        rules, program, table = self._rules, self._program, self._table
        conventions, warps = program.listing.conventions, self._clusters.size * self._clusters.warps
        thread_bits = max((warps * LANES - 1).bit_length(), _LEAST_MAILBOX_BITS * (Flight.SIGNALLED in rules.streams))
        row_shift = records.COLUMN_SHIFT + thread_bits + len(rules.streams).bit_length()
        regions = [(each.start, each.stop) for _, (_, each) in region_extents(self._launch)] if self.extents else []
        self._kept.append(bounds := np.array(regions, np.int64))
        self._kept.append(edges := np.array([(each[0], each[-1]) for _, each in self._neighbours], np.int64))
        return {
            "warps": warps,
            "block_warps": self._clusters.warps,
            "thread_bits": thread_bits,
            "streams": len(rules.streams) + 1,
            "signalled_stream": rules.streams.get(Flight.SIGNALLED, 0),
            "product_stream": rules.streams.get(Flight.PRODUCT, 0),
            "width": len(rules.streams) + 1 << thread_bits if rules.streams else warps * LANES,
            "depth": 1 << min(int(table["pending"].max()) + 2, 63).bit_length(),
            "row_shift": row_shift,
            "time_shift": row_shift + len(table).bit_length(),
            "registers": rules.registers,
            "sum_count": rules.sums,
            "subgroup": program.subgroup,
            "runs_in_step": conventions.runs_in_step,
            "needs_uniform_barriers": conventions.needs_uniform_barriers,
            "has_narrow_scopes": (table["is_narrow"] & table["strength"].any(axis=1)).any(),
            "fences": rules.fences,
            "keeps_readers": rules.has_partial_order,
            "publishes": table["listens"].any(),
            "plain_stores_publish": conventions.hides_atomic_stores and table["waits"].any(),
            "rules": table.ctypes.data,
            "lists": rules.lists.ctypes.data,
            "areas": self._areas.ctypes.data,
            "area_count": len(self._areas),
            "regions": bounds.ctypes.data,
            "region_count": len(bounds),
            "edges": edges.ctypes.data,
            "edge_count": edges.size,
            "seams": sum(2 << 2 * each for each in self._seams),
            "sightings": self._sightings.ctypes.data,
        }

    def _new_areas(self) -> NDArray[np.void]:
        segments = self.memory.segments[self.memory.segments["allows"] & Allows.WRITE != 0]
        areas = np.zeros(len(segments), records.AREA)
        areas["start"], areas["stop"] = segments["base"], segments["base"] + segments["size"]
        areas["pages"] = [self._zeros((size >> PAGE_SHIFT) + 2, records.PAGE) for size in segments["size"]]
        areas["keeps_reads"] = np.isin(areas["start"], self._written) | (segments["size"] <= _ALWAYS_KEPT)
        areas["is_unwritten"] = np.isin(areas["start"], self._unwritten)
        return areas

    def _zeros(self, count: int, dtype: Any = np.int64) -> int:
        """The host gives memory only to the parts that are touched."""
        self._kept.append(np.zeros(count, dtype))
        return int(self._kept[-1].ctypes.data)

    def _new_record(self, dtype: Any, fields: dict[str, Any]) -> tuple[Any, int]:
        address = self._zeros(1, dtype)
        record = self._kept[-1][0]
        for name, value in fields.items():
            record[name] = value
        return record, address

    def _make_room(self) -> None:
        state = self._state
        if state["free"] >= state["free_limit"]:
            spare = _CLOCKS_PER_EVENT * state["width"] + _WORDS_PER_EVENT
            spare += state["keeps_readers"] * _CELLS_PER_EVENT * records.READER.itemsize // WORD
            state["free"] = self._zeros(8 * spare)
            state["free_limit"] = state["free"] + 7 * spare * WORD
        if state["free_cells"] >= state["cells_limit"]:
            state["free_cells"] = self._zeros(PLANES * CELLS)
            state["cells_limit"] = state["free_cells"] + (CELLS - _CELLS_PER_EVENT) * WORD
        if state["stint_count"] >= state["stint_room"]:
            self._stints = np.concatenate([self._stints, np.zeros(len(self._stints) + 1024, records.STINT)])
            state["stints"], state["stint_room"] = self._stints.ctypes.data, len(self._stints) - 4

    def _new_machine(self) -> Machine:
        machine, state = super()._new_machine(), self._state
        block, width, count = machine.block[0], state["width"], len(machine.warps)
        block["watched"], (block["trace"], block["accesses"]) = 1, self._slice
        block["accesses_end"] = block["accesses"] + _ACCESSES * ACCESSED.itemsize
        self._kept.append(warps := np.zeros(count, records.WARP_VIEW))
        warps["lanes"], warps["clocks"][:, 0] = (
            machine.warps["lanes"],
            self._zeros(count * width) + np.arange(count) * width * WORD,
        )
        sizes = {
            **dict.fromkeys(("over", "commits", "released", "narrowly_released"), width),
            "fenced": records.FENCES * width,
            "commit_times": width * state["depth"] * (state["streams"] > 1),
            "cluster_posts": 2 * width,
            "barrier_posts": self._clusters.size * BARRIERS,
            "written": count * state["registers"],
            "sums": 2 * count * state["sum_count"],
            "local": count * LANES * (machine.local.shape[1] // 32 + 1),
        }
        fields = {name: self._zeros(size) for name, size in sizes.items()}
        fields |= {"warps": warps.ctypes.data, "pages": self._zeros(self._clusters.size * RANK_PAGES, records.PAGE)}
        self._views[id(machine)] = self._new_record(records.CLUSTER, fields)
        if len(self._machines) == 1:  # compile on the calling thread, where Ctrl-C arrives
            self._see(machine)
        return machine

    def _attend(self, machine: Machine, pause: Pause) -> None:
        block = machine.block[0]
        block["log_count"] = 0
        self._see(machine)
        if pause == Pause.PRINT:
            self._printer.serve(machine)
        elif pause == Pause.FIRST_STRAY:
            trouble = self._diagnosis.fault(machine)
            stray = self._incident(machine, "out of range", f"It {trouble.what}.", block["fault_lane"])
            self.strays.setdefault(stray.row, stray._replace(address=int(block["fault_value"]) % (1 << 64)))
        elif pause == Pause.FAULT:
            trouble = self._diagnosis.fault(machine)
            kind = "misaligned" if block["fault"] in (Fault.MISALIGNED, Fault.MISALIGNED_IN_IMAGE) else "fault"
            self._end(self._incident(machine, kind, f"It {trouble.what}. {trouble.advice}", block["fault_lane"]))
        elif pause == Pause.DEADLOCK:
            self._end(self._incident(machine, "deadlock", self._diagnosis.deadlock(machine)))

    def _see(self, machine: Machine) -> None:
        block, state, (_, cluster) = machine.block[0], self._state, self._views[id(machine)]
        state["next_entry"], state["next_access"] = self._slice
        while (need := see_slice(self._address, cluster, block["trace"], block["accesses"])) == Need.ROOM:
            self._make_room()
        block["trace"], block["accesses"] = self._slice
        if need == Need.RESTART:
            self._written += self._areas["start"][self._areas["keeps_reads"] != 0].tolist()
            raise StartAgain
        if need == Need.MORE_BITS:
            self._end(self._incident(machine, "limit", "Its threads have met more often than the checks can count."))

    def _give_up(self, machine: Machine, trouble: Trouble, is_waiting: bool) -> None:
        block = machine.block[0]
        stop = self._incident(machine, "waiting" if is_waiting else "limit", str(trouble))
        if is_waiting:
            thread = int(block["polled_warp"] * LANES + block["polled_lane"])
            stop = stop._replace(row=int(block["polled_row"]), thread=thread)
        self._end(stop)

    def _incident(self, machine: Machine, kind: str, message: str, lane: int = 0) -> Incident:
        block, (cluster, _) = machine.block[0], self._views[id(machine)]
        row, warp = int(cluster["last_row"]), max(int(cluster["last_warp"]), 0)
        where = row, int(block["number"]), warp * LANES + int(lane), int(cluster["steps"]) - 1
        return Incident(kind, *where, " ".join(message.split()))

    def _end(self, stop: Incident) -> None:
        self.stop = self.stop or stop
        self._fail(-1, ReplayError(stop.message))
