"""Run the blocks of a launch on several host threads, at a pace that lets Ctrl-C and the limits be heard."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrlab.comparison.spans import Spans
from rrlab.errors import ReplayError
from rrlab.machine import limits
from rrlab.machine.assemble import Executable
from rrlab.machine.clusters import Blocks, Clusters
from rrlab.machine.program import Program
from rrlab.machine.runtime.block import Machine, build_machine
from rrlab.machine.runtime.diagnosis import SOME_BLOCKS, Diagnosis, Trouble
from rrlab.machine.runtime.image_table import ImageTable
from rrlab.machine.runtime.memory import Memory
from rrlab.machine.runtime.printing import Printer, Printout
from rrlab.machine.runtime.reads import CannotSplit, ReadLog, is_private
from rrlab.machine.runtime.reductions import Reductions
from rrlab.machine.runtime.repeatability import reduction_rows, signalling_rows
from rrlab.machine.runtime.scheduler import run_blocks
from rrlab.machine.runtime.writes import TooScattered, WriteLog, empty_into
from rrlab.machine.setup import Setup
from rrlab.machine.state import LOG_LENGTH, LOG_RESERVE, Fault, Pause
from rrlab.machine.superinstructions import superinstructions_of
from rrlab.model.contents import InMemory
from rrlab.model.memory import pointer_to
from rrlab.numerics.native import check_float_mode
from rrlab.options import core_count, positive

_SLICE_SECONDS = 0.02
_FIRST_BUDGET, _LEAST_BUDGET = 1 << 15, 1 << 6
_MOST_BUDGET, _MOST_OF_HEAVY = 1 << 19, 1 << 15  # a kernel may turn from its lightest rows to its heaviest at any time
_LONGEST_COUNTED = 5.0  # seconds of one slice; more is rrlab's own work, such as merging the write log
_ALL = 1 << 62
_FIRST_PATIENCE = 64  # idle turns before a block is parked
_TOTAL_PATIENCE = 1 << 23  # idle turns of all blocks together before the wait counts as endless
_LEAST_BORROWED = 1 << 22  # bytes
_TICKETS_TO_BORROW = 32  # for each thread, so that a new start loses little


class Totals(NamedTuple):
    """What a run of blocks leaves behind, apart from memory."""

    runs: NDArray[np.int64]  # for each row, how often a warp ran it
    strays: NDArray[np.int64]  # for each row, how often it went out of range
    first_strays: Mapping[int, tuple[int, str]]  # by row: the lowest block, and what happened there
    printout: Printout

    @classmethod
    def joined(cls, parts: Sequence["Totals"]) -> "Totals":
        """Of successive ranges of blocks."""
        printout = Printout()
        for part in parts:
            printout.extend(part.printout)
        return cls(
            np.sum([part.runs for part in parts], axis=0),
            np.sum([part.strays for part in parts], axis=0),
            {row: stray for part in reversed(parts) for row, stray in part.first_strays.items()},
            printout,
        )

    def stray_notes(self) -> list[str]:
        return [
            f"Out of range in {self.strays[row]:,} executions: {text}."
            for row, (_, text) in sorted(self.first_strays.items())
        ]


class Pace:
    """A row takes from a nanosecond to a millisecond, so the budget of rows follows the thread's processor time."""

    def __init__(self, program: Program, stalled: float = 0.0) -> None:
        is_heavy = any(form.operation.effects.is_heavy for form in program.forms)
        self._most = _MOST_OF_HEAVY if is_heavy else _MOST_BUDGET
        self.budget = _FIRST_BUDGET
        self.stalled = stalled  # seconds since a block finished
        self._last: float | None = None

    def note_slice(self, has_finished_a_block: bool) -> None:
        """Call it on the running thread whenever the scheduler has returned."""
        now = time.thread_time()
        seconds, self._last = now - (self._last or now), now
        self.stalled = 0.0 if has_finished_a_block else self.stalled + min(seconds, _LONGEST_COUNTED)
        if seconds > 4 * _SLICE_SECONDS:
            self.budget = max(int(self.budget * _SLICE_SECONDS / seconds), _LEAST_BUDGET)
        elif seconds < _SLICE_SECONDS:
            self.budget = min(2 * self.budget, self._most)


@dataclass
class _Worker:
    pace: Pace
    spare: list[Machine]
    parked: deque[Machine] = field(default_factory=deque)


class StartAgain(Exception):
    """A block has signalled to others while several ran at once, or has touched memory that was not ready for it."""


class Run:
    """Workers claim blocks in rising order. A block that waits for another is parked while others start.

    A cluster is claimed, run and parked as one, so any of its blocks in `blocks` stands for all.
    With `is_apart`, the other blocks run elsewhere: reads are noted, and a wait for another block ends the run.
    With `may_borrow`, large arrays are not copied until a block writes to one, and then the run starts again.
    """

    most_rows = _ALL  # between two calls of `_attend`

    def __init__(
        self,
        setup: Setup,
        executable: Executable,
        blocks: Blocks | None,
        log: WriteLog | None = None,
        *,
        is_apart: bool = False,
        may_borrow: bool = False,
    ) -> None:
        self._setup, self._executable, self._log, self._is_apart = setup, executable, log, is_apart
        program, launch = self._program, self._launch = executable.program, setup.launch
        self._max_steps = setup.max_steps or limits.BLOCK_STEPS
        self._max_seconds = math.inf if setup.max_steps else limits.STALL_SECONDS
        self._is_partial = blocks is not None
        clusters = self._clusters = Clusters.of(program, launch)
        self.total = math.prod(launch.grid) if blocks is None else len(clusters.firsts(blocks)) * clusters.size
        if self.total > limits.BLOCKS:
            raise ReplayError(
                f"{launch.kernel} has {self.total:,} blocks to run, and the limit is {limits.BLOCKS:,}. {SOME_BLOCKS}"
            )
        self._tickets = self.total // clusters.size
        self.threads = min(positive("threads", setup.threads, core_count()), self._tickets, limits.HOST_THREADS)
        if clusters.size > 1:
            blocks = clusters.firsts(blocks)
        if isinstance(blocks, range):
            blocks = np.arange(blocks.start, blocks.stop)
        self._chosen = np.array(() if blocks is None else blocks, np.int64)  # a read-only one is another type to Numba
        self._diagnosis = Diagnosis(executable, launch)
        self._signals = np.array(signalling_rows(program) if setup.threads is None else [], np.intp)
        self._lock = threading.Lock()
        self._is_in_order = False
        can_reduce = self.threads > 1 and reduction_rows(program) and not (setup.tolerant or is_apart)
        self.reductions = Reductions(program, self.threads) if can_reduce else None
        self.borrowed = self._borrowable() if may_borrow else set()
        self._go_to_start()

    def execute(self, report: Callable[[int], None]) -> None:
        """Run all blocks. The calling thread only compiles and reports how many have started, and hears Ctrl-C."""
        self._super = superinstructions_of(self._executable)
        while self._super.compile_one():
            pass
        while True:
            with suppress(StartAgain):
                self._run_workers(report)
                break
            self._go_to_start()
        if self.reductions:
            self.reductions.combine()
        self._super.remember(self._counted("runs"))

    def totals(self) -> Totals:
        runs = self._super.all_runs(self._counted("runs"), self._counted("super_runs"))
        return Totals(runs, self._counted("strays"), self._first_strays, self._printer.printout)

    def reads(self) -> Spans:
        """The device addresses that blocks which ran apart may have read."""
        sampled = [(store.address, store.address + store.rows.size) for store in self.memory.images.sampled]
        ranges = [(start % (1 << 64), stop % (1 << 64)) for start, stop in (*self._printer.reads, *sampled)]
        others = Spans.of(*np.array(ranges, np.uint64).view(np.int64).reshape(-1, 2).T)
        return Spans.union(
            [others.where(others.start < others.stop), *(log.spans() for log in self._read_logs.values())]
        )

    def _counted(self, what: str) -> NDArray[np.int64]:
        return np.asarray(np.sum([getattr(machine, what) for machine in self._machines], axis=0))

    def _borrowable(self) -> set[int]:
        """Of a file, only written pages are copied anyway. A run that goes on out of range would lose its write."""
        if self._setup.tolerant or self._program.memory.patches or self._tickets < _TICKETS_TO_BORROW * self.threads:
            return set()
        large = (each for each in self._launch.allocations.values() if each.size >= _LEAST_BORROWED)
        return {each.id for each in large if isinstance(each.contents, InMemory)}

    def _go_to_start(self) -> None:
        program, launch = self._program, self._launch
        self.memory = Memory(launch, program.memory, ImageTable(launch, program, self._setup.profile), self.borrowed)
        self._queue = np.array([0, self._tickets], np.int64)
        self._printer = Printer(self._executable)
        if self._log:
            self._log.start(self.memory)
        if self.reductions:
            self.reductions.start(self.memory)
        self._machines: list[Machine] = []
        self._read_logs: dict[int, ReadLog] = {}  # by id of the machine
        self._first_strays: dict[int, tuple[int, str]] = {}  # by row: the lowest block, and what happened there
        self._failure: tuple[int, BaseException] | None = None  # of the lowest block, so that it is always the same

    def _run_workers(self, report: Callable[[int], None]) -> None:
        first = self._new_machine()
        run_blocks(first, self._queue, self._chosen, 0, 0)  # compile here, where Ctrl-C arrives
        self._room = max(min(limits.STARTED_BLOCKS, limits.STARTED_BYTES // first.size), 1)
        self.threads = 1 if self._is_in_order else min(self.threads, self._room)
        workers = [_Worker(Pace(self._program), [] if number else [first]) for number in range(self.threads)]
        pool = ThreadPoolExecutor(self.threads, "rrlab")
        try:
            self._await([pool.submit(self._work, each) for each in workers], report)
            parked = sorted((machine for each in workers for machine in each.parked), key=_block_number)
            if parked and not self._failure:
                last = _Worker(Pace(self._program, max(each.pace.stalled for each in workers)), [], deque(parked))
                self._await([pool.submit(self._finish, last)], report)
        except BaseException as error:
            self._fail(-1, error)
            pool.shutdown(wait=False)  # one may be sorting its writes for seconds
            raise
        pool.shutdown()
        if self._failure:
            raise self._failure[1]
        for machine in self._machines:
            self._empty_log(machine)

    def _await(self, jobs: list[Future[None]], report: Callable[[int], None]) -> None:
        while wait(jobs, timeout=0.1, return_when="FIRST_EXCEPTION").not_done:
            for job in jobs:
                if job.done():
                    job.result()
            started = min(int(self._queue[0]), self._tickets)
            report(started * self._clusters.size)
            self._super.compile_one(self._counted("runs") * (self._tickets / max(started, 1)))
        for job in jobs:
            job.result()

    def _work(self, worker: _Worker) -> None:
        """Leaves parked the blocks that still wait when no more can start."""
        check_float_mode()
        while self._start_more(worker, self._room // self.threads):
            while worker.parked and self._drive(worker.parked[0], worker.pace):
                worker.spare.append(worker.parked.popleft())

    def _finish(self, worker: _Worker) -> None:
        """Let the parked blocks take turns until all have finished, or until none has moved for long."""
        parked, patience = worker.parked, _FIRST_PATIENCE
        while not self._failure:
            before = len(parked), sum(map(_progress, parked))
            for _ in range(len(parked)):
                machine = parked.popleft()
                (worker.spare if self._drive(machine, worker.pace, patience=patience) else parked).append(machine)
            is_stuck = before == (len(parked), sum(map(_progress, parked)))
            if self._start_more(worker, self._room) or not is_stuck:
                patience = _FIRST_PATIENCE
            elif not parked:
                return
            elif patience * len(parked) * self._clusters.size < _TOTAL_PATIENCE:
                patience *= 4
            else:
                first = min(parked, key=_block_number)
                self._give_up(first, self._diagnosis.endless_wait(first, self._remedy(parked)), is_waiting=True)

    def _remedy(self, parked: deque[Machine]) -> str:
        """For blocks that wait for ever on global memory."""
        if self._is_partial:
            return "Only some blocks were run; add those that it waits for, or run the whole grid."
        if self._queue[0] >= self._tickets:
            return "If another launch was to write it, a capture cannot show that; set the flag or null the pointer."
        return f"{len(parked) * self._clusters.size:,} blocks wait, and no more can be kept at once."

    def _start_more(self, worker: _Worker, room: int) -> bool:
        """Run new blocks: one if others are parked, or else until one waits. Returns whether any could start."""
        pace, spare, parked = worker.pace, worker.spare, worker.parked
        if self._queue[0] >= self._queue[1] or len(parked) >= room:
            return False
        machine = spare.pop() if spare else self._new_machine()
        (spare if self._drive(machine, pace, new_blocks=1 if parked else _ALL) else parked).append(machine)
        return True

    def _new_machine(self) -> Machine:
        machine = build_machine(self._executable, self._launch, self.memory, self._setup.tolerant)
        self._machines.append(machine)
        if self.threads > 1 and not self._is_in_order:
            machine.block["readers"] = self.memory.readers.ctypes.data
        if reductions := self.reductions:
            reductions.restrict(machine)
        if self._is_apart:
            self._read_logs[id(machine)] = ReadLog(machine)
        return machine

    def _drive(self, machine: Machine, pace: Pace, new_blocks: int = 0, patience: int = _FIRST_PATIENCE) -> bool:
        """Run until the machine has no block left (True), or its block waits (False)."""
        block, max_steps = machine.block[0], self._max_steps
        block["patience"] = patience
        while True:
            number = block["number"]
            if self._failure and self._failure[0] <= number:
                block["number"] = -1
                return True
            rows, operands = self._super.table
            budget = min(pace.budget, max_steps + 1, self.most_rows)
            quickest = machine._replace(rows=rows, operands=operands)
            pause = run_blocks(quickest, self._queue, self._chosen, budget, new_blocks)
            new_blocks = _ALL if new_blocks == _ALL else 0
            pace.note_slice(pause == Pause.FINISHED or 0 <= number != block["number"])
            self._attend(machine, pause)
            if pause == Pause.FINISHED:
                return True
            if block["steps"] > max_steps or pace.stalled > self._max_seconds:
                self._give_up(machine, self._diagnosis.too_long(machine, max_steps, pace.stalled), is_waiting=False)
            elif pause == Pause.WAITING:
                return False

    def _attend(self, machine: Machine, pause: Pause) -> None:
        """Do what the scheduler has stopped for."""
        number, reductions = _block_number(machine), self.reductions
        if self.threads > 1 and len(self._signals) and not reductions and machine.runs[self._signals].any():
            self._is_in_order = True
            self._fail(-1, StartAgain())
        if self._is_apart:
            self._watch(machine, pause)
        if pause == Pause.FIRST_STRAY:
            self._note_stray(machine)
        elif pause == Pause.PRINT:
            self._printer.serve(machine)
        elif pause == Pause.FAULT and (allocation := self._borrowed_target(machine)) is not None:
            is_early = self._queue[0] * _TICKETS_TO_BORROW <= 4 * self._tickets
            self.borrowed = self.borrowed - {allocation} if is_early else set()
            self._fail(-1, StartAgain())
        elif pause == Pause.FAULT and reductions:
            self._learn(reductions, machine)
        elif pause == Pause.FAULT:
            self._fail(number, ReplayError(f"{self._diagnosis.fault(machine)}{self._last_words(machine)}"))
        elif pause == Pause.DEADLOCK:
            self._fail(number, ReplayError(self._diagnosis.deadlock(machine)))
        if machine.block["log_count"][0] > LOG_LENGTH - LOG_RESERVE:
            self._empty_log(machine)

    def _learn(self, reductions: Reductions, machine: Machine) -> None:
        """Only from the first fault, since others may have its cause. After a real failure, the plain way decides."""
        with self._lock:
            if self._failure and self._failure[0] < 0:
                return
            if self._failure or not reductions.learn(machine):
                self.reductions = None
            self._queue[1], self._failure = 0, (-1, StartAgain())

    def _empty_log(self, machine: Machine) -> None:
        try:
            empty_into(self._log, machine)
        except TooScattered:
            raise ReplayError(str(self._diagnosis.too_scattered(machine))) from None

    def _borrowed_target(self, machine: Machine) -> int | None:
        """The borrowed allocation that a faulting block tried to write."""
        block, allocations = machine.block[0], self._launch.allocations
        pointer = pointer_to(int(block["fault_value"]) % (1 << 64), (allocations[each] for each in self.borrowed))
        return pointer.allocation if pointer and block["fault"] == Fault.WRITE else None

    def _watch(self, machine: Machine, pause: Pause) -> None:
        self._read_logs[id(machine)].collect()
        address, row = int(machine.block["polled_address"][0]), int(machine.block["polled_row"][0])
        if pause == Pause.WAITING and address and not is_private(address):
            raise CannotSplit(f"{self._program.where(row)} waits for another block")

    def _give_up(self, machine: Machine, trouble: Trouble, is_waiting: bool) -> None:
        """On a block that might have gone on. One that waits may not be the one at fault."""
        self._fail(-1 if is_waiting else _block_number(machine), ReplayError(str(trouble)))

    def _fail(self, number: int, error: BaseException) -> None:
        if isinstance(error, ReplayError) and number >= 0:
            error.block = int(number)
        with self._lock:
            self._queue[1] = 0
            if not self._failure or number < self._failure[0]:
                self._failure = number, error

    def _last_words(self, machine: Machine) -> str:
        printed = self._printer.printout.text(int(machine.block["running"][0]))
        return printed and f"\nThe block had printed:\n{printed[-2000:].rstrip()}"

    def _note_stray(self, machine: Machine) -> None:
        row, stray = int(machine.block["row"][0]), (_block_number(machine), self._diagnosis.fault(machine).as_stray())
        with self._lock:
            self._first_strays[row] = min(stray, self._first_strays.get(row, stray))


def _block_number(machine: Machine) -> int:
    return int(machine.block["number"][0])


def _progress(machine: Machine) -> int:
    return int(machine.block["progress"][0] + machine.block["stores"][0])
