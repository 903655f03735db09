"""Races in shared memory: note every access with what its thread knew to be over, and then compare them."""

from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.checks import fragments
from rrlab.debugger.checks.barriers import Barriers
from rrlab.debugger.checks.clocks import Clocks
from rrlab.debugger.checks.conflicts import NEVER, TOUCH, WIDEST, unordered_pairs
from rrlab.debugger.checks.history import Access, Event, History, operands_of
from rrlab.debugger.operands import layout_in_memory
from rrlab.machine.program import Step
from rrlab.machine.state import LANES, WINDOWS, Kind

_STRONG = {"atom", "red", "volatile", "relaxed", "acquire", "release", "mbarrier"}
_WARPGROUP = 4  # warps

_ASYNCHRONOUS = (
    "Bulk copies and wgmma count as over once they are issued, so a missing wait or proxy fence for one is not found."
)
_FLAGS = (
    "Every atomic or volatile access counts as handing over all that came before it, because the kernel has fences "
    "or acquires. Whether they stand in the right places is not judged."
)
_VOLATILE = "Two accesses that are both volatile or atomic are never reported, so their order is not judged."


class _Copy(NamedTuple):
    """A cp.async that some threads have not waited for."""

    touches: NDArray[np.void]
    groups: NDArray[np.int64]  # for each touch, how many groups its thread had committed before


def find_races(history: History) -> None:
    """Reports the faults of barriers too."""
    watcher = _Watcher(history)
    for event in history.events(rows=np.array([_matters(step) for step in history.program.steps])):
        if event.active:
            watcher.see(event)
    if not watcher.touches:
        return
    touches = np.concatenate(watcher.touches)
    pairs = unordered_pairs(touches, np.array(watcher.clocks.all))
    rows = history.trace.entries["row"][touches["entry"][pairs]]
    for both in np.unique(rows, axis=0):
        alike = pairs[(rows == both).all(axis=1)]
        first, second = touches[alike[alike[:, 1].argmin()]]
        _report(history, first, second, count=len(np.unique(alike[:, 1])))


def _report(history: History, first: np.void, second: np.void, count: int) -> None:
    line = history.event(int(first["entry"])).step.statement.line
    place = history.place(WINDOWS["shared"] + int(max(first["offset"], second["offset"])))
    is_pending = first["finish"] > second["entry"]
    message = (
        f"It {'writes' if second['writes'] else 'reads'} {place}, which thread {first['thread']} "
        f"{'writes' if first['writes'] else 'reads'} on line {line}, "
        + ("with no wait for that copy between them." if is_pending else "with no barrier between them.")
    )
    event = history.event(int(second["entry"]))
    history.report("race", "error", event, second["thread"], message, count=count, other_line=line)


class _Watcher:
    def __init__(self, history: History) -> None:
        self._history, self.clocks = history, Clocks(history.warps)
        self._barriers = Barriers(history, self.clocks)
        self.touches: list[NDArray[np.void]] = []
        self._copies: list[list[_Copy]] = [[] for _ in range(history.warps)]
        self._commits = np.zeros(history.warps * LANES, np.int64)
        opcodes = {step.statement.opcode for step in history.program.steps}
        self._hands_over = any(map(_orders_memory, opcodes))

    def see(self, event: Event) -> None:
        self._barriers.see(event)
        form = event.step.form
        if form is None:
            return
        words = {form.op.mnemonic, *form.op.words}
        if "cp" in words and "bulk" not in words:
            self._follow_copies(event, words)
        for number, access in enumerate(event.accesses):
            self._note(event, access, words, is_last=number == len(event.accesses) - 1)
        self._synchronise(event, words)

    def _note(self, event: Event, access: Access, words: set[str], is_last: bool) -> None:
        inside = access.is_shared
        if not inside.any():
            return
        size, pieces = min(access.size, WIDEST), -(-access.size // WIDEST)
        threads = (event.warp * LANES + access.lanes[inside]).repeat(pieces)
        touches = np.zeros(len(threads), TOUCH)
        touches["entry"] = touches["finish"] = event.entry
        touches["thread"], touches["size"], touches["writes"] = threads, size, access.writes
        touches["clock"], touches["warp_met"] = self.clocks.held[threads], self.clocks.warp_met[event.warp]
        touches["offset"] = ((access.addresses[inside] - WINDOWS["shared"])[:, None] + np.arange(pieces) * size).ravel()
        if "bulk" in words:
            is_strong = ("reduce" in words and access.writes) or (is_last and access.size < WIDEST)
        else:
            is_strong = bool(words & _STRONG) and "init" not in words
        touches["strong"] = is_strong
        if access.writes and not is_strong:
            touches["data"][:, :size] = self._data(event, access, words)[inside].reshape(-1, size)
            if "cp" in words and "bulk" not in words:
                touches["finish"] = NEVER
                self._copies[event.warp].append(_Copy(touches, self._commits[threads]))
        self.touches.append(touches)
        if words & {"bulk", "mma_async"}:
            self._history.tally.note(_ASYNCHRONOUS)
        if "volatile" in words:
            self._history.tally.note(_VOLATILE)

    def _data(self, event: Event, access: Access, words: set[str]) -> NDArray[np.uint8]:
        """What each lane writes. For a copy, where it comes from stands for that."""
        assert event.step.form
        op, operands = event.step.form.op, operands_of(event.step)
        if "cp" in words:
            sources = np.zeros((LANES, access.size // 4), np.uint32)  # which stands for zeros
            for read in event.accesses:
                if not read.writes and len(read.lanes):
                    sources[read.lanes] = read.addresses[:, None] + np.arange(0, access.size, 4)
            return sources[access.lanes].view(np.uint8)
        registers = np.array([self._history.bytes(event, item) for item in operands.get("b") or operands["count"]])
        if layout := layout_in_memory(op):
            start = sum(
                len(each.lanes) * each.size for each in takewhile(lambda each: each is not access, event.accesses)
            )
            image = fragments.stored(layout, registers)[start : start + len(access.lanes) * access.size]
            return image.reshape(-1, access.size)
        if "mbarrier" in words:
            return np.tile(registers[0, access.lanes], 2)
        return np.hstack(list(registers[:, access.lanes, : access.size // len(registers)]))

    def _follow_copies(self, event: Event, words: set[str]) -> None:
        if "commit_group" in words:
            self._commits[event.threads] += 1
        elif words & {"wait_group", "wait_all", "mbarrier"}:
            assert event.step.form
            left = event.step.form.binding("pending").value if "wait_group" in words else -1
            for touches, groups in self._copies[event.warp]:
                threads = touches["thread"].astype(np.int64)
                is_over = (event.active >> threads % LANES & 1 == 1) & (groups < self._commits[threads] - (left or 0))
                touches["finish"][is_over & (touches["finish"] == NEVER)] = event.entry
            self._copies[event.warp] = [
                copy for copy in self._copies[event.warp] if (copy.touches["finish"] == NEVER).any()
            ]

    def _synchronise(self, event: Event, words: set[str]) -> None:
        """All but barriers and warp-wide statements."""
        clocks, threads, entry = self.clocks, event.threads, event.entry
        if "mma_async" in words:
            clocks.post([("warpgroup", event.warp // _WARPGROUP)], threads, entry)
        elif "warpgroup_caught_up" in words:
            clocks.collect([("warpgroup", event.warp // _WARPGROUP)], threads)
        elif {"barrier", "cluster"} <= words:
            clocks.post(["cluster"], threads, entry)
        elif "cluster_arrived" in words:
            clocks.collect(["cluster"], threads)
        elif event.accesses and any(word.startswith("mbarrier") for word in words):
            last = event.accesses[-1]
            if words & {"test_wait", "try_wait"}:
                succeeded = self._history.bytes(event, event.step.results[0], after=True)[last.lanes, 0] != 0
                for address in set(last.addresses[succeeded].tolist()):
                    clocks.collect([address], event.warp * LANES + last.lanes[succeeded & (last.addresses == address)])
            elif not words & {"init", "inval"}:
                clocks.post(set(last.addresses.tolist()), threads, entry)
        elif event.accesses and self._hands_over and words & _STRONG:
            places = set(event.accesses[-1].addresses.tolist())
            if not words & {"st", "red"}:
                clocks.collect(places, threads)
            if "ld" not in words:
                clocks.post(places, threads, entry)
            if self.touches:
                self._history.tally.note(_FLAGS)


def _matters(step: Step) -> bool:
    """Whether a row may access memory or order accesses."""
    if step.form is None or step.kind is not Kind.COMPUTE:
        return step.kind not in (Kind.BRANCH, Kind.SWITCH)
    op = step.form.op
    return op.mnemonic in ("cp", "barrier", "rrlab") or any(each.shape == "[" for each in op.definition.parameters)


def _orders_memory(opcode: str) -> bool:
    mnemonic, *words = opcode.split(".")
    if mnemonic in ("fence", "membar"):
        return "proxy" not in words and "mbarrier_init" not in words
    return mnemonic in ("ld", "atom") and ("acquire" in words or "acq_rel" in words)
