"""Races in shared memory: note every access with what its thread knew to be over, and then compare them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.debugger.cells import TracedExecution
from rrlab.debugger.checks.barriers import Barriers, Clocks
from rrlab.debugger.checks.conflicts import NEVER, TOUCH, WIDEST, unordered_pairs
from rrlab.debugger.checks.history import Event, History, lanes_in, shared_offsets
from rrlab.machine.effects import LANE, MEMORY, Mailbox, Order, Strength
from rrlab.machine.program import Step
from rrlab.machine.state import LANES, WINDOWS, Kind

_WARPGROUP = 4  # warps

_ASYNCHRONOUS = (
    "Bulk copies and wgmma count as over once they are issued, so a missing wait or proxy fence for one is not found."
)
_FLAGS = (
    "Every atomic or volatile access counts as handing over all that came before it, because the kernel has fences "
    "or acquires. Whether they stand in the right places is not judged."
)
_VOLATILE = "Two accesses that are both volatile or atomic are never reported, so their order is not judged."


class _PendingCopy(NamedTuple):
    """An asynchronous copy that some threads have not waited for."""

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
    earlier = history.event(int(first["entry"]))
    place = history.name_at(WINDOWS["shared"] + int(max(first["offset"], second["offset"])))
    is_pending = first["finish"] > second["entry"]
    message = (
        f"It {'writes' if second['writes'] else 'reads'} {place}, which thread {first['thread']} "
        f"{'writes' if first['writes'] else 'reads'} on {history.cited(earlier)}, "
        + ("with no wait for that copy between them." if is_pending else "with no barrier between them.")
    )
    event = history.event(int(second["entry"]))
    history.report("race", "error", event, second["thread"], message, count=count, other_line=earlier.step.origin.line)


class _Watcher:
    def __init__(self, history: History) -> None:
        self._history, self.clocks = history, Clocks(history.warps)
        self._barriers = Barriers(history, self.clocks)
        self.touches: list[NDArray[np.void]] = []
        self._copies: list[list[_PendingCopy]] = [[] for _ in range(history.warps)]
        self._commits = np.zeros(history.warps * LANES, np.int64)
        self._hands_over = bool(history.program.rows_where(lambda effects: Order.FENCES in effects.order))

    def see(self, event: Event) -> None:
        self._barriers.see(event)
        if event.step.form is None:
            return
        self._follow_copies(event)
        for number in range(len(event.accesses)):
            self._note(event, number)
        self._synchronise(event)

    def _note(self, event: Event, number: int) -> None:
        access, effects = event.accesses[number], event.step.effects
        lanes, offsets = shared_offsets(access)
        if not (len(lanes) and access.size):
            return
        size, pieces = min(access.size, WIDEST), -(-access.size // WIDEST)
        threads = (event.warp * LANES + lanes).repeat(pieces)
        touches = np.zeros(len(threads), TOUCH)
        touches["entry"] = touches["finish"] = event.entry
        touches["thread"], touches["size"], touches["writes"] = threads, size, access.writes
        touches["clock"], touches["warp_met"] = self.clocks.held[threads], self.clocks.warp_met[event.warp]
        touches["offset"] = (offsets[:, None] + np.arange(pieces) * size).ravel()
        signals = Order.POSTS in effects.order and effects.mailbox is Mailbox.ADDRESS
        is_signal = signals and number == len(event.accesses) - 1
        is_strong = is_signal or (effects.strength is not Strength.WEAK and access.writes == effects.writes)
        touches["strong"] = is_strong
        if access.writes and not is_strong:
            touches["data"][:, :size] = self._data(event, number)[lanes].reshape(-1, size)
            if Order.STARTS_COPY in effects.order:
                touches["finish"] = NEVER
                self._copies[event.warp].append(_PendingCopy(touches, self._commits[threads]))
        self.touches.append(touches)
        if Order.RUNS_AHEAD in effects.order:
            self._history.log.note(_ASYNCHRONOUS)
        if effects.strength is Strength.VOLATILE:
            self._history.log.note(_VOLATILE)

    def _data(self, event: Event, number: int) -> NDArray[np.uint8]:
        """What each lane writes in one access. For a copy of memory, where it comes from stands for that."""
        player = self._history.player
        run, data = TracedExecution(player, event.entry), np.zeros((LANES, event.accesses[number].size), np.uint8)
        for _, target, source, lanes, _ in run.wires:
            if target[:2] != (MEMORY, number) or not lanes.any():
                continue
            size, start = int(min(source.width, target.width)) // 8, int(target.low) // 8
            if source.operand == MEMORY:
                words = event.accesses[source.item].addresses[:, None] + np.arange(0, size, 4)
                held = words.astype(np.uint32).view(np.uint8)
            else:
                held = player.register_bytes(run.sources[source.operand].items[source.item], event.entry, event.warp)
            rows = np.reshape(LANE if source.lane is None else source.lane, (-1, 1))
            data[lanes, start : start + size] = held[rows, np.reshape(source.low, (-1, 1)) // 8 + np.arange(size)][
                lanes
            ]
        return data

    def _follow_copies(self, event: Event) -> None:
        form, order = event.step.form, event.step.effects.order
        if Order.COMMITS_COPIES in order:
            self._commits[event.threads] += 1
        elif Order.AWAITS_COPIES in order:
            assert form
            left = next((each.value for each in form.operands if each.name == "pending"), -1) or 0
            for touches, groups in self._copies[event.warp]:
                threads = touches["thread"].astype(np.int64)
                is_over = (event.active >> threads % LANES & 1 == 1) & (groups < self._commits[threads] - left)
                touches["finish"][is_over & (touches["finish"] == NEVER)] = event.entry
            self._copies[event.warp] = [
                copy for copy in self._copies[event.warp] if (copy.touches["finish"] == NEVER).any()
            ]

    def _synchronise(self, event: Event) -> None:
        """All but barriers and warp-wide statements."""
        clocks, threads, effects = self.clocks, event.threads, event.step.effects
        if Order.MEETS in effects.order:
            self._meet(event)
            return
        if effects.mailbox is not Mailbox.ADDRESS:
            place = effects.mailbox, event.warp // _WARPGROUP if effects.mailbox is Mailbox.WARPGROUP else 0
            if Order.POSTS in effects.order:
                clocks.post([place], threads, event.entry)
            else:
                clocks.collect([place], threads)
            return
        if not event.accesses:
            return
        lanes, addresses, *_ = event.accesses[-1]
        if Order.POSTS in effects.order:
            clocks.post(set(addresses[lanes].tolist()), threads, event.entry)
        elif Order.COLLECTS in effects.order:
            lanes = lanes & self._history.player.register(event.step.results[0], event.entry + 1)[event.warp]
            for address in set(addresses[lanes].tolist()):
                clocks.collect([address], event.warp * LANES + LANE[lanes & (addresses == address)])
        elif self._hands_over and effects.strength is not Strength.WEAK and Order.RUNS_AHEAD not in effects.order:
            places = set(addresses[lanes].tolist())
            if event.step.results:
                clocks.collect(places, threads)
            if effects.writes:
                clocks.post(places, threads, event.entry)
            if self.touches:
                self._history.log.note(_FLAGS)

    def _meet(self, event: Event) -> None:
        run, threads = TracedExecution(self._history.player, event.entry), event.threads
        if "others" in run.operands:
            others = lanes_in(int(run.values("others")[event.lanes[0]]))
            threads = np.concatenate([threads, (event.warp ^ 1) * LANES + others])
        self.clocks.meet(threads, event.entry, is_whole_warp=len(threads) == len(event.lanes) == LANES)


def _matters(step: Step) -> bool:
    """Whether a row may access memory or order accesses."""
    if step.kind is not Kind.COMPUTE:
        return step.kind not in (Kind.BRANCH, Kind.SWITCH, Kind.MEET)
    return bool(step.effects.reads or step.effects.writes or step.effects.order)
