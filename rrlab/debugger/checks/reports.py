"""Put what a sweep has seen into words, with one finding for each cause."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from rrlab.debugger.checks.findings import Finding, FindingLog, Severity
from rrlab.debugger.checks.sweep.flows import region_extents
from rrlab.debugger.checks.sweep.records import WRITES, Fence, Hazard
from rrlab.debugger.checks.sweep.run import Incident, Sweep
from rrlab.debugger.names import SourceMap, place_name
from rrlab.machine.clusters import Clusters
from rrlab.machine.effects import Flight
from rrlab.machine.program import Origin
from rrlab.machine.setup import Setup
from rrlab.machine.state import LANES, window_of
from rrlab.model.memory import allocation_at
from rrlab.text import printable

# For two accesses: the kind of finding, its severity, and how its message ends.
_PAIRS: dict[Hazard, tuple[str, Severity, str]] = {
    Hazard.RACE: ("race", "error", "with no barrier between them."),
    Hazard.IN_FLIGHT: (
        "race",
        "error",
        "and that may be in flight: it takes a wait, and between threads a barrier.",
    ),
    Hazard.NARROW_SCOPE: ("race", "error", "but the scope of one of them does not reach the other."),
    Hazard.VOLATILE: ("race", "warning", "with no barrier between them. Being volatile does not put them in order."),
    Hazard.IN_STEP: ("race", "warning", "with no barrier between them. That relies on the {group} running in step."),
    Hazard.NO_ACQUIRE: (
        "missing fence",
        "warning",
        "but no fence or acquire follows the read of their flag.",
    ),
    Hazard.STALE: (
        "missing fence",
        "error",
        "but no fence or acquire follows the read of their flag, and a cache may hold the older value.",
    ),
}
_NO_PROXY_FENCE = "with no proxy fence between them, which such a read needs."
_FENCES: dict[Fence, tuple[Severity, str]] = {
    Fence.SHARED_PROXY: ("error", _NO_PROXY_FENCE),
    Fence.GLOBAL_PROXY: ("warning", _NO_PROXY_FENCE),
    Fence.CLUSTER: ("error", "but nothing releases that write with the scope of the cluster."),
    Fence.BLOCK: ("error", "but only a relaxed arrival lies between them, which releases nothing."),
    Fence.BUFFERS: ("warning", "but their barrier is only for shared memory. Put memoryBarrierBuffer() before it."),
}
_OF_TWO_ACCESSES = (*_PAIRS, Hazard.NO_FENCE)
_BY_OTHER_ROW = (Hazard.EARLY_EXIT, Hazard.RESULT_IN_FLIGHT, Hazard.OPERAND_IN_FLIGHT)  # whose cause that is
_WHERE = ["row", "cluster", "thread", "step"]
_BETWEEN_BLOCKS = "and nothing orders them: blocks hand data over only by a fence and then an atomic or volatile flag."


def _words_for(pair: np.void) -> tuple[str, Severity, str]:
    if pair["kind"] == Hazard.NO_FENCE:
        return "missing fence", *_FENCES[Fence(pair["detail"])]
    return _PAIRS[Hazard(pair["kind"])]


def _verb(stamp: int) -> str:
    return "writes" if stamp & WRITES else "reads"


class Reporter:
    def __init__(self, setup: Setup, sweep: Sweep, source_map: SourceMap, log: FindingLog) -> None:
        self._sweep, self._source_map, self._log, self._launch = sweep, source_map, log, setup.launch
        self._program = sweep.executable.program
        self._conventions = self._program.listing.conventions
        self._clusters = Clusters.of(self._program, setup.launch)

    def report(self, only_faults: bool = False) -> None:
        sweep = self._sweep
        sightings = sweep.sightings[: 0 if only_faults else None]
        for group in self._by_cause([each for each in sightings if each["kind"] in _OF_TWO_ACCESSES]):
            self._report_pair(group)
        for each in sightings:
            if words := self._describe(each):
                cause = self._origin(each["other_row"]) if each["kind"] in _BY_OTHER_ROW else None
                self._add(*words, each[_WHERE].item(), cause, **self._rest([each]))
        for stray in sweep.strays.values():
            if missing := self._unusable_allocation(stray.address):
                self._log.gaps.append(f"{self._cited(stray.row)} needs {missing}")
            else:
                self._add(stray.kind, "error", stray.message, stray[1:5], count=sweep.stray_count(stray.row))
        if sweep.is_full:
            self._log.gaps.append("there are more findings than can be kept")
        if sweep.stop:
            self._report_stop(sweep.stop)

    def _by_cause(self, pairs: Sequence[np.void]) -> list[list[np.void]]:
        """Races of one kind have one cause if they share a line or their first place, or follow the same barrier."""
        groups: list[tuple[set[Hashable], list[np.void]]] = []
        for pair in pairs:
            sort = _words_for(pair)[:2], self._is_apart(pair)
            marks: set[Hashable] = {(sort, mark) for mark in self._marks(pair)}
            same = [group for group in groups if not marks.isdisjoint(group[0])]
            groups = [group for group in groups if marks.isdisjoint(group[0])]
            members = [each for _, earlier in same for each in earlier]
            groups.append((marks.union(*(known for known, _ in same)), [*members, pair]))
        return [sorted(members, key=lambda each: int(each["first_entry"])) for _, members in groups]

    def _marks(self, pair: np.void) -> Iterator[Hashable]:
        for row in (pair["row"], pair["other_row"]):
            yield self._source_map.line_of(self._origin(row)) or self._origin(row)
        place = self._sweep.diagnosis.place(int(pair["address"]))
        yield place
        yield place.memory, pair["barrier_row"] >= 0 and self._origin(pair["barrier_row"])

    def _is_apart(self, pair: np.void) -> bool:
        return bool(pair["cluster"] != pair["other_cluster"])

    def _report_pair(self, group: list[np.void]) -> None:
        first = group[0]
        kind, severity, ending = _words_for(first)
        if first["kind"] == Hazard.RACE and self._is_apart(first):
            ending = _BETWEEN_BLOCKS
        own, theirs = _verb(first["stamp"]), _verb(first["other_stamp"])
        message = (
            f"It {own} {self._name_at(first['address'])}, which {self._other_party(first)} {theirs} on "
            f"{self._cited(first['other_row'])}, {ending.format(group=self._conventions.group)}"
        )
        self._add(kind, severity, message, first[_WHERE].item(), **self._rest(group))

    def _other_party(self, pair: np.void) -> str:
        flight, thread = self._sweep.maker_of(int(pair["other_stamp"]))
        effects = self._program.steps[pair["other_row"]].effects
        block, own = self._clusters.thread_at(int(pair["other_cluster"]), 0 if flight is Flight.SIGNALLED else thread)
        if flight is Flight.SIGNALLED:
            return f"a copy in the cluster of block {block}" if self._is_apart(pair) else "a copy"
        is_joint = flight is Flight.PRODUCT or effects.moves_matrix
        lanes = max(self._program.subgroup, LANES)
        who = f"{self._conventions.group} {own // lanes}" if is_joint else f"thread {own}"
        return f"{who} of block {block}" if self._is_apart(pair) or self._clusters.size > 1 else who

    def _describe(self, seen: np.void) -> tuple[str, Severity, str] | None:
        """The sightings that are not of two accesses."""
        is_uniform = self._conventions.needs_uniform_barriers
        other = self._cited(seen["other_row"]) if seen["other_row"] >= 0 else ""
        match Hazard(seen["kind"]):
            case Hazard.RESULT_IN_FLIGHT:
                return "race", "error", f"It uses a result of the product on {other} before the wait for that."
            case Hazard.OPERAND_IN_FLIGHT:
                return "race", "warning", f"It changes a factor of the product on {other} before the wait for that."
            case Hazard.NO_PRODUCT_FENCE:
                return (
                    "missing fence",
                    "warning",
                    "No fence for products lies between it and the writes to its registers.",
                )
            case Hazard.SEAM if crossed := self._sweep.crossed_by(int(seen["row"])):
                lower, upper = (printable(each.name) for each in crossed)
                touches = f"It {_verb(seen['stamp'])} both the end of {lower} and the start of {upper}"
                return "out of range", "warning", f"{touches}, so its index seems to run from one into the other."
            case Hazard.BAD_MEMBERMASK:
                lane = seen["thread"] % LANES
                return "bad membermask", "error", f"Lane {lane} runs it, but is not in its mask {seen['detail']:#010x}."
            case Hazard.EARLY_EXIT:
                return "early exit", "error" if is_uniform else "warning", self._early_exit(seen)
            case Hazard.PARTED_WARP:
                message = f"Other lanes of the warp wait on {other}, but this form needs all on one statement."
                return "parted warp", "warning", message
            case Hazard.DIVERGENT_BARRIER:
                rule = (
                    "All threads of a workgroup must reach the same barrier, through the same calls."
                    if is_uniform
                    else "This form needs the whole block on one statement, though a card may let them pass."
                )
                message = f"Other threads wait at the barrier on {other}. {rule}"
                return "divergent barrier", "error" if is_uniform else "warning", message
            case Hazard.NEIGHBOUR:
                return self._neighbour(seen)
            case Hazard.UNWRITTEN_GLOBAL:
                message = f"It reads {self._name_at(seen['address'])}, which nothing has written."
                return "unwritten global memory", "error", message
        return None

    def _early_exit(self, seen: np.void) -> str:
        leaving = self._program.steps[seen["other_row"]]
        how = f"on {self._cited(seen['other_row'])}" if leaving.role.is_the_users else f"at {leaving.origin.opcode}"
        if self._conventions.needs_uniform_barriers:
            return (
                f"Some threads never reach this barrier; the first of them returned {how}. "
                "All threads of a workgroup must reach it, so let them stay and skip only their work."
            )
        return (
            f"Barrier {seen['detail']} opens without some of its threads, the first of which exited {how}. "
            "A card allows that, but a shader's barrier does not."
        )

    def _neighbour(self, seen: np.void) -> tuple[str, Severity, str]:
        address, verb = int(seen["address"]), _verb(seen["stamp"])
        name, own = self._sweep.extents[int(seen["row"])]
        place = self._name_at(address)
        if window_of(address) == "shared":
            side = "before" if self._sweep.diagnosis.place(address).offset < own.start % (1 << 32) else "after"
            message = f"It {verb} {place}, which lies {side} the array {printable(name)} that its address is made from."
            return "out of range", "error", message
        region = next(each.name for _, each in region_extents(self._launch) if address in each.addresses)
        message = f"It {verb} {place}, in the region {region}, through the argument that points to {name}."
        return "out of range", "warning", message

    def _report_stop(self, stop: Incident) -> None:
        block, _ = self._clusters.thread_at(stop.cluster, stop.thread)
        if stop.kind == "limit":
            self._log.gaps.append(
                f"block {block} reached a limit after {stop.step + 1:,} steps, which max_steps= lifts"
            )
        elif stop.kind == "waiting":
            self._log.gaps.append(f"block {block} waits on {self._cited(stop.row)} for what no thread that ran does")
        if stop.kind in ("limit", "waiting"):
            self._add("unfinished", "warning", stop.message, stop[1:5])
        else:
            self._add(stop.kind, "error", stop.message, stop[1:5])
        self._log.note(f"Block {block} stopped early, and what would have run afterwards is not checked.")

    def _unusable_allocation(self, address: int) -> str | None:
        """An access to an allocation whose file is damaged is no fault of the kernel's."""
        found = allocation_at(address, self._launch.allocations.values())
        return f"alloc {found.id}, which is left out: {found.problem}" if found and found.problem else None

    def _rest(self, group: Sequence[np.void]) -> dict[str, Any]:
        """The fields of a finding that tell of its other statements."""
        rest: dict[str, Any] = {"count": sum(int(each["count"]) for each in group)}
        if group[0]["other_row"] >= 0:
            own, other, *more = (self._origin(each[name]) for each in group for name in ("row", "other_row"))
            rest["other_line"], rest["other_source"] = other.line, self._source_map.line_of(other)
            rest["other_statement"] = printable(self._program.listing.instruction(other))
            rest["further_lines"] = tuple(sorted({each.line for each in more} - {own.line, other.line}))
        return rest

    def _add(
        self, kind: str, severity: Severity, message: str, where: Sequence[Any], cause: Hashable = None, **rest: Any
    ) -> None:
        row, cluster, thread, step = where
        origin = self._origin(row)
        own = (
            origin.line,
            printable(self._program.listing.instruction(origin)),
            *self._clusters.thread_at(cluster, thread),
        )
        self._log.add(Finding(kind, severity, *own, step, message, self._source_map.line_of(origin), **rest), cause)

    def _origin(self, row: int) -> Origin:
        return self._program.steps[row].origin

    def _cited(self, row: int) -> str:
        return self._source_map.cited(self._origin(row))

    def _name_at(self, address: int) -> str:
        return place_name(self._program.listing, self._sweep.diagnosis.place(int(address)), int(address))
